//! Lays out elementwise nests and plain reductions, so that neighbouring threads read neighbouring
//! memory, as many bytes at a time as they can.

use std::cmp::Reverse;

use super::strides::{self, SECTOR_BYTES, Walk, traffic};
use super::{FEWEST_STEPS, Grid, Planner, Spread, Sums, WARP, longest_loop, power_within};
use crate::nest::{Nest, Var, points};

/// The independent loads that a thread should have in flight, and the side of a register tile.
const UNROLL: usize = 4;
/// So many threads, each with its widest load, read a whole cache line.
const LINE_OF_RUNS: usize = 8;
/// Narrower than this, a reduction is one thread's: its elements share a few cache lines anyway.
const NARROWEST_TOGETHER: usize = 4;
/// A wider reduction is taken in parts, which spread over the cores.
const WIDEST_TOGETHER: usize = 256;
/// A thread takes several points only while this share of enough threads remains.
const SCARCE: usize = 4;

impl Planner<'_> {
    pub(super) fn elementwise(&self, nest: &Nest) -> Grid {
        let Some((&last, others)) = nest.axes.split_last() else { return Grid::PLAIN };
        let spare = points(&nest.axes) * SCARCE / self.enough_threads();
        let reads = strides::reads(nest, last, |_| true);
        let along = self.along(last, &[&reads[..], &strides::stores(nest, last)].concat(), spare);

        // In a transpose, each thread reads a whole sector across the direction of its stores.
        let across = others.iter().rev().find_map(|&axis| {
            let mut pairs = strides::reads(nest, axis, |_| true).into_iter().zip(&reads);
            let (walk, _) = pairs.find(|(own, other)| own.stride == 1 && other.stride > 1)?;
            Some(self.beside(along, axis, SECTOR_BYTES / walk.size, spare))
        });
        Grid { spreads: [across, Some(along)], ..Grid::PLAIN }
    }

    pub(super) fn reduction(&mut self, nest: &mut Nest) -> Grid {
        // Along a short axis, a warp reaches into the next one.
        let cost = |&axis: &Var| {
            traffic(&strides::reduced_reads(nest, axis)) * (2 * UNROLL).div_ceil(axis.extent)
        };
        let mut axes = nest.axes.clone();
        axes.sort_by_cached_key(|axis| Reverse(cost(axis)));
        let across_threads = axes.last().map_or(usize::MAX, cost);
        nest.axes = axes;

        let longest = longest_loop(nest);
        let vars = nest.loops.iter().find(|vars| points(vars) == longest);
        let Some(&inner) = vars.and_then(|vars| vars.last()) else { return Grid::PLAIN };
        let walks = strides::reduced_reads(nest, inner);
        let work = points(&nest.axes).saturating_mul(longest);
        // How many copies a thread can have before too few threads remain, even in parts.
        let spare = work / (self.enough_threads() / SCARCE * FEWEST_STEPS);

        let mut run = self.widest_run(&walks).min(self.most_copies);
        if inner.extent != longest || !strides::starts_at_multiple(nest, inner, run) {
            run = dividing(run, inner);
        }
        let to_fill = self.enough_threads().div_ceil(points(&nest.axes)).next_power_of_two();
        let runs = longest / run;
        let width = power_within((runs / UNROLL).max(runs.min(LINE_OF_RUNS)));
        let width = width.min(to_fill.clamp(WARP, WIDEST_TOGETHER));
        // A small nest waits for latency, so it wants threads more than it wants whole sectors.
        let is_small =
            work <= self.enough_threads() * FEWEST_STEPS && to_fill >= NARROWEST_TOGETHER;
        let gains =
            traffic(&walks) < across_threads || (is_small && longest >= UNROLL * FEWEST_STEPS);
        let best =
            if gains && width >= NARROWEST_TOGETHER && longest >= FEWEST_STEPS { width } else { 1 };
        match self.prefer(best, [1, 1, 2, 8, WARP, 2 * WARP]) {
            1 => self.alone(nest, spare),
            width => self.together(nest, width, run, spare),
        }
    }

    fn alone(&self, nest: &Nest, spare: usize) -> Grid {
        let mut grid = Grid::PLAIN;
        if let Some((&last, others)) = nest.axes.split_last() {
            let along = self.along(last, &strides::reduced_reads(nest, last), spare);
            let block =
                sharing_axis(nest, others).map(|axis| self.beside(along, axis, UNROLL, spare));
            grid.spreads = [block, Some(along)];
        }
        let is_long = longest_loop(nest) >= FEWEST_STEPS;
        Grid { sums: Sums::Alone { partials: self.partials(grid.copies(), is_long) }, ..grid }
    }

    fn together(&mut self, nest: &mut Nest, width: usize, run: usize, spare: usize) -> Grid {
        for position in 0..nest.loops.len() {
            nest.flatten(&nest.loops[position].clone(), self.vars);
        }
        let run = self.prefer(run, [1, 2, 4].into_iter().filter(|&run| run <= self.most_copies));
        let block = sharing_axis(nest, &nest.axes).map(|axis| {
            let most = (self.most_copies / run).min(axis.extent).min(UNROLL);
            Spread::runs(axis, self.prefer(power_within(most.min(spare / run)), [most]))
        });
        let is_long = longest_loop(nest) >= width * run * UNROLL;
        let partials = self.partials(run * block.map_or(1, |block| block.run), is_long);
        let sums = Sums::Together { width, run, partials };
        let grid = Grid { team: width, spreads: [block, None], sums };
        // A team of one warp has no barrier to wait at, but a core holds too few teams that small.
        let rows = grid.groups(nest).next_power_of_two();
        Grid { team: (width * rows).min(width.max(UNROLL * WARP)), ..grid }
    }

    /// The running results that a thread with so many copies already should keep for each.
    fn partials(&self, copies: usize, is_long: bool) -> usize {
        let most = power_within((self.most_copies.min(2 * UNROLL * UNROLL) / copies).min(UNROLL));
        self.prefer(if is_long { most } else { 1 }, [1, most])
    }

    /// The spread of the last axis, with no more than `spare` copies.
    fn along(&self, axis: Var, walks: &[Walk], spare: usize) -> Spread {
        let run = self.widest_run(walks).min(power_within(spare.min(self.most_copies)));
        let best = if axis.extent.is_multiple_of(run) || axis.extent < WARP * run {
            Spread::runs(axis, dividing(run, axis))
        } else {
            // No row is aligned, so narrow loads must be side by side across threads.
            Spread::streams(axis, run.min(UNROLL))
        };
        let others = [1, 2, 4].map(|run| Spread::runs(axis, run)).into_iter();
        let others = others.chain([Spread::streams(axis, 3)]);
        self.prefer(best, others.filter(|spread| spread.copies() <= self.most_copies))
    }

    /// The spread of a second axis, with runs of at most `wanted`.
    fn beside(&self, first: Spread, axis: Var, wanted: usize, spare: usize) -> Spread {
        let most = (self.most_copies / first.copies()).min(wanted).min(axis.extent);
        let best = power_within(most.min(spare / first.copies()));
        Spread::runs(axis, self.prefer(best, [most.min(UNROLL)]))
    }

    /// The elements that fill one access to the widest of the arrays that are walked in order.
    fn widest_run(&self, walks: &[Walk]) -> usize {
        let sizes = walks.iter().filter(|walk| walk.stride == 1).map(|walk| walk.size);
        sizes.max().map_or(1, |size| power_within(self.gpu.access_bytes / size))
    }
}

/// The longest run, up to this power of two, that a variable has a whole number of.
fn dividing(run: usize, var: Var) -> usize {
    1 << run.trailing_zeros().min(var.extent.trailing_zeros())
}

/// The shortest axis along which some read of a reduction stays, so that a block shares it. The
/// shortest, since then the shared operand is the largest.
fn sharing_axis(nest: &Nest, axes: &[Var]) -> Option<Var> {
    let shares = |&axis: &Var| strides::reduced_reads(nest, axis).iter().any(|w| w.stride == 0);
    axes.iter().copied().filter(shares).min_by_key(|axis| axis.extent)
}
