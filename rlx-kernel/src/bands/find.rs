//! Finds the runs of nests in which each row of a result needs only that row of the earlier ones.

use rustc_hash::FxHashMap;

use super::Work;
use crate::lowering::Lowering;
use crate::memory::Memory;
use crate::nest::{Affine, Atom, Nest, Var, points};
use crate::schedule::BufferId;
use crate::target::Machine;

/// Bounds the code of one kernel, and the search.
const MAX_NESTS: usize = 12;
/// A product joins a run only if what it rereads for each band, such as the keys of an attention
/// head, is at most this many rows' worth. A layer's weights do better with all rows at once.
const MAX_REREAD_ROWS: usize = 256;

/// The first and last positions in the work that use each buffer which it alone uses.
pub(super) type Lifetimes = FxHashMap<BufferId, (usize, usize)>;

/// Neighbouring nests that take the same rows.
pub(super) struct Run {
    pub rows: usize,
    /// For each nest, the axes that number its rows, innermost first.
    pub axes: Vec<Vec<Var>>,
    /// The ascending products of those axes' extents, from 1 to `rows`. Each divides the next.
    pub radices: Vec<usize>,
    /// The buffers that nothing outside the run uses.
    pub private: Vec<BufferId>,
}

/// How the nests so far use a buffer.
#[derive(Clone, Copy)]
struct Use {
    is_written: bool,
    is_by_rows: bool,
}

impl Run {
    /// The runs that begin at position `start`, those with the most rows first.
    pub fn all(
        work: &[Work],
        start: usize,
        lifetimes: &Lifetimes,
        lowering: &Lowering<'_>,
    ) -> Vec<Run> {
        let nests = work[start..].iter().take(MAX_NESTS).map_while(Work::nest);
        let nests: Vec<&Nest> = nests.take_while(|nest| is_plain(nest)).collect();
        let [first, _, ..] = nests[..] else { return Vec::new() };
        let run = |outer: usize| {
            let mut run = Run::longest(&nests, &first.axes[..outer], lowering);
            let span = start..start + run.axes.len();
            let written = nests[..run.axes.len()].iter().flat_map(|nest| nest.written());
            run.private = written.map(|write| write.0).collect();
            run.private.retain(|buffer| {
                let is_within = |&(first, last): &(usize, usize)| {
                    first < last && span.contains(&first) && span.contains(&last)
                };
                lifetimes.get(buffer).is_some_and(is_within)
            });
            run.private.sort_unstable();
            run.private.dedup();
            (!run.private.is_empty()).then_some(run)
        };
        (1..=first.axes.len()).rev().filter_map(run).collect()
    }

    /// `outer` are the axes that number the first nest's rows.
    fn longest(nests: &[&Nest], outer: &[Var], lowering: &Lowering<'_>) -> Run {
        let (rows, memory) = (points(outer), &lowering.memory);
        let mut run = Run { rows, axes: Vec::new(), radices: vec![1], private: Vec::new() };
        let mut uses: FxHashMap<BufferId, Use> = FxHashMap::default();
        for nest in nests {
            let axes_of = |(buffer, index)| row_axes(nest, index, memory.elements(buffer), rows);
            let link = match run.axes.is_empty() {
                true => nest.written().next(),
                false => nest.reads().find(|read| uses.get(&read.0).is_some_and(|u| u.is_written)),
            };
            let Some((link, axes)) = link.and_then(|link| Some((link.0, axes_of(link)?))) else {
                break;
            };
            let reads = nest.reads().map(|read| (read, false));
            let own: Vec<(BufferId, Use)> = (reads.chain(nest.written().map(|w| (w, true))))
                .map(|(access, is_written)| {
                    let is_by_rows = axes_of(access).as_ref() == Some(&axes);
                    (access.0, Use { is_written, is_by_rows })
                })
                .collect();
            let conflicts = |(buffer, own): &(BufferId, Use)| {
                uses.get(buffer).is_some_and(|earlier| earlier.and(*own).crosses_rows())
            };
            let most = match lowering.machine {
                Machine::Cpu(_) => MAX_REREAD_ROWS * (memory[link].ty.bytes() / rows),
                // A team has one row, so it would share nothing that it rereads.
                Machine::Gpu(_) => 0,
            };
            let wants_all_rows = |(buffer, bytes)| bytes > most || memory.literal(buffer).is_some();
            if own.iter().any(conflicts)
                || reread(nest, &axes, memory).any(wants_all_rows)
                || !run.refine(&axes)
            {
                break;
            }
            for (buffer, own) in own {
                uses.entry(buffer).and_modify(|all| *all = all.and(own)).or_insert(own);
            }
            run.axes.push(axes);
        }
        run
    }

    /// Adds a nest's way to number the rows, unless it cuts across those of the others.
    fn refine(&mut self, axes: &[Var]) -> bool {
        let mut radices = self.radices.clone();
        radices.extend((1..=axes.len()).map(|count| points(&axes[..count])));
        radices.sort_unstable();
        radices.dedup();
        let is_chain = radices.windows(2).all(|pair| pair[1].is_multiple_of(pair[0]));
        if is_chain {
            self.radices = radices;
        }
        is_chain
    }
}

impl Use {
    fn and(self, other: Use) -> Use {
        let is_written = self.is_written || other.is_written;
        Use { is_written, is_by_rows: self.is_by_rows && other.is_by_rows }
    }

    fn crosses_rows(self) -> bool {
        self.is_written && !self.is_by_rows
    }
}

/// Whether each point writes elements of its own.
fn is_plain(nest: &Nest) -> bool {
    nest.ordered.is_empty() && nest.writes.iter().all(|write| write.guard.is_none())
}

/// The axes, innermost first, that number the row which an index is in, if some do.
fn row_axes(nest: &Nest, index: &Affine, elements: usize, rows: usize) -> Option<Vec<Var>> {
    let width = elements.is_multiple_of(rows).then_some(elements / rows)?;
    let mut axes = Vec::new();
    while points(&axes) < rows {
        let stride = (width * points(&axes)) as i64;
        axes.push(index.parts().iter().find_map(|part| match part.0 {
            Atom::Var(var) if part.1 == stride && nest.axes.contains(&var) => Some(var),
            _ => None,
        })?);
    }
    (points(&axes) == rows && index.without(&axes).is_within(width)).then_some(axes)
}

/// What a nest's reductions read that is the same for neighbouring rows, with its size in bytes.
pub(super) fn reread<'n>(
    nest: &'n Nest,
    axes: &'n [Var],
    memory: &'n Memory,
) -> impl Iterator<Item = (BufferId, usize)> + 'n {
    let reduced = nest.loops.concat();
    nest.reads().filter_map(move |(buffer, index)| {
        let mut vars: Vec<Var> = index.vars().collect();
        let is_reread = !vars.contains(&axes[0]) && vars.iter().any(|var| reduced.contains(var));
        vars.retain(|var| !axes.contains(var));
        vars.sort_unstable();
        vars.dedup();
        let elements = vars.iter().fold(1usize, |count, var| count.saturating_mul(var.extent));
        let elements = elements.min(memory.elements(buffer));
        is_reread.then(|| (buffer, elements * memory.dtype(buffer).size()))
    })
}
