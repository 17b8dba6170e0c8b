//! How a nest lies on a GPU's threads, as plain data.

use crate::nest::{Nest, Var};

/// The threads of a launch, and what each of them computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Grid {
    /// The threads in a piece.
    pub team: usize,
    /// The axes along which a thread takes more than one point, or a team has a tile.
    pub spreads: [Option<Spread>; 2],
    pub sums: Sums,
}

/// How the points of one axis are dealt out. A thread has each `repeat` and `lane` of
///
///     ((block * repeats + repeat) * members + member) * run + lane
///
/// The last block may reach past the end of the axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Spread {
    pub axis: Var,
    pub repeats: usize,
    pub members: usize,
    pub run: usize,
}

/// How threads take a nest's reductions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sums {
    /// Each thread takes its own, with so many running results.
    Alone { partials: usize },
    /// `width` neighbouring threads have the same points, and take turns at `run` elements. Each
    /// has `partials` such runs under way. Every loop has at most one variable.
    Together { width: usize, run: usize, partials: usize },
    /// The spreads are a product's rows and columns. The team puts `depth` steps of its
    /// [operands](super::operands) in shared memory at a time.
    Staged { depth: usize },
}

impl Grid {
    /// A thread for each point.
    pub const PLAIN: Grid = Grid { team: 1, spreads: [None; 2], sums: Sums::Alone { partials: 1 } };

    /// One for each axis that is not ordered, the last axis first. A thread's number has a digit for
    /// the member of each of these, from the lowest digit up, and then one for the block of each.
    pub fn all_spreads(&self, nest: &Nest) -> Vec<Spread> {
        let free = nest.axes.iter().rev().filter(|axis| !nest.ordered.contains(axis));
        let spread = |&axis: &Var| {
            let own = self.spreads.into_iter().flatten().find(|spread| spread.axis == axis);
            own.unwrap_or(Spread::runs(axis, 1))
        };
        free.map(spread).collect()
    }

    /// The number of threads, where those that have the same points count as one.
    pub fn groups(&self, nest: &Nest) -> usize {
        self.all_spreads(nest).iter().map(|spread| spread.members * spread.blocks()).product()
    }

    pub fn pieces(&self, nest: &Nest) -> usize {
        self.groups(nest).div_ceil(self.team / self.sums.width())
    }

    /// The points of one thread.
    pub fn copies(&self) -> usize {
        self.spreads.iter().flatten().map(Spread::copies).product()
    }

    /// What a launch's label says of it.
    pub fn describe(&self) -> Vec<String> {
        let sizes = |size: fn(&Spread) -> usize| {
            let sizes = self.spreads.iter().flatten().map(size).filter(|&size| size > 1);
            sizes.map(|size| size.to_string()).collect::<Vec<_>>().join("x")
        };
        let of_team = match self.sums {
            Sums::Alone { .. } => None,
            Sums::Together { width, .. } => Some(format!("{width} threads together")),
            Sums::Staged { .. } => Some(format!("shared tiles {}", sizes(Spread::tile))),
        };
        let of_thread = (self.copies() > 1).then(|| format!("{} a thread", sizes(Spread::copies)));
        of_team.into_iter().chain(of_thread).collect()
    }
}

impl Spread {
    /// Each thread takes `run` neighbouring points.
    pub fn runs(axis: Var, run: usize) -> Spread {
        Spread { axis, repeats: 1, members: 1, run }
    }

    /// Each thread takes one point from each of `repeats` equal parts of the last axis.
    pub fn streams(axis: Var, repeats: usize) -> Spread {
        Spread { axis, repeats, members: axis.extent.div_ceil(repeats), run: 1 }
    }

    pub fn copies(&self) -> usize {
        self.repeats * self.run
    }

    /// The points in a block.
    pub fn tile(&self) -> usize {
        self.copies() * self.members
    }

    pub fn blocks(&self) -> usize {
        self.axis.extent.div_ceil(self.tile())
    }
}

impl Sums {
    /// The threads that share one reduction.
    pub fn width(self) -> usize {
        if let Sums::Together { width, .. } = self { width } else { 1 }
    }

    /// The elements of a reduction that its threads take side by side.
    pub fn step(self) -> usize {
        if let Sums::Together { width, run, .. } = self { width * run } else { 1 }
    }
}
