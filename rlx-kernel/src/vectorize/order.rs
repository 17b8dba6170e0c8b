//! Orders the copies of straight-line code, so that they interleave but few values are live.
//!
//! A load waits for its first reader. The statements are then cut into stretches, and each stretch
//! is finished for one group of copies before the next group starts. This moves the accesses of one
//! lane past those of another, which is sound because no lane reads what another writes.

use rustc_hash::FxHashMap;

use super::analysis::{Analysis, Form};
use super::folds::Fold;
use super::grid::{Grid, Position};
use super::shape::Shape;
use crate::ir::{Array, Expr, Stmt, Val};

/// What is done once for each position of a shape.
#[derive(Clone, Copy)]
pub enum Work<'k> {
    /// A statement that holds no block.
    Stmt(&'k Stmt),
    /// Adds a copy to a fold of the enclosing region.
    Fold(Fold),
}

/// Some work, after the loads that it is the first to read.
type Step<'k> = Vec<(Work<'k>, Shape)>;

/// Gives every copy of some work, in the order to emit them.
pub fn interleave<'k>(
    analysis: &Analysis<'k>,
    grid: &Grid,
    work: impl Iterator<Item = Work<'k>>,
) -> Vec<(Work<'k>, Position)> {
    let steps = sink_loads(analysis, work);
    let mut ordered = Vec::new();
    for stretch in stretches(analysis, grid, &steps) {
        let positions = grid.positions(shape_of(stretch));
        for group in positions.chunks(group_size(positions.len(), analysis.vector_bytes)) {
            for step in stretch {
                for at in group {
                    let due = step.iter().filter(|(_, shape)| at.is_first_for(*shape));
                    ordered.extend(due.map(|&(work, _)| (work, at.clone())));
                }
            }
        }
    }
    ordered
}

/// How many copies go side by side. Eight chains keep two pipes of latency 4 busy, but each has
/// about three temporaries; and where there are several groups, the other groups' inputs are live.
fn group_size(copies: usize, vector_bytes: usize) -> usize {
    let has_32_registers = vector_bytes >= 64;
    let (most_in_one_group, most_in_each) = if has_32_registers { (8, 6) } else { (4, 4) };
    if copies <= most_in_one_group {
        copies
    } else {
        copies.div_ceil(copies.div_ceil(most_in_each))
    }
}

fn shape_of(steps: &[Step<'_>]) -> Shape {
    steps.iter().flatten().fold(Shape::default(), |all, &(_, shape)| all | shape)
}

fn sink_loads<'k>(analysis: &Analysis<'k>, work: impl Iterator<Item = Work<'k>>) -> Vec<Step<'k>> {
    let mut steps = Vec::new();
    let mut waiting: FxHashMap<Val, (Work<'k>, Shape)> = FxHashMap::default();
    let mut loads = Vec::new();
    let mut loads_from: FxHashMap<Array, Vec<Val>> = FxHashMap::default();
    for work in work {
        let (reads, extra_shape) = match work {
            Work::Stmt(stmt) => (stmt.reads(), Shape::default()),
            Work::Fold(fold) => (vec![fold.value], Shape::of_axis(fold.axis)),
        };
        let mut step: Step<'k> = reads.iter().filter_map(|value| waiting.remove(value)).collect();
        let item = (work, analysis.shapes.of_all(reads) | extra_shape);
        match work {
            Work::Stmt(Stmt::Let(value, Expr::Load(access))) => {
                waiting.insert(*value, item);
                loads.push(*value);
                loads_from.entry(access.array).or_default().push(*value);
            }
            Work::Stmt(Stmt::Store(access, _)) => {
                let earlier = loads_from.remove(&access.array).unwrap_or_default();
                steps.extend(earlier.iter().filter_map(|load| Some(vec![waiting.remove(load)?])));
                step.push(item);
            }
            _ => step.push(item),
        }
        steps.push(step);
    }
    steps.extend(loads.iter().filter_map(|load| Some(vec![waiting.remove(load)?])));
    steps
}

/// Cuts wherever that needs no more registers than going on.
///
/// A cut makes all copies of what the stretch has computed live at once. Going on keeps what the
/// groups share, such as the operands of an unrolled product, live until the last group.
fn stretches<'s, 'k>(
    analysis: &Analysis<'k>,
    grid: &Grid,
    steps: &'s [Step<'k>],
) -> Vec<&'s [Step<'k>]> {
    let Some(&outermost) = grid.nesting(shape_of(steps)).first() else {
        return vec![steps];
    };
    let registers = |value: Val| match analysis.form(value) {
        Form::Affine(_) | Form::PerLane => 0,
        Form::Scalar if analysis.kernel.ty(value).scalar == analysis.kernel.index => 0,
        Form::Scalar if analysis.is_constant(value) => 0,
        Form::Scalar | Form::Vector => grid.copies(analysis.shapes.of(value)),
    };
    let mut stretches = Vec::new();
    let (mut start, mut defined, mut freed, mut shared) = (0, 0, 0, 0);
    for (position, step) in steps.iter().enumerate() {
        for &(work, _) in step {
            let Work::Stmt(stmt) = work else { continue };
            defined += stmt.results().into_iter().map(registers).sum::<usize>();
            let mut dying = stmt.reads();
            dying.retain(|&value| analysis.is_last_reader(stmt, value));
            dying.sort_unstable();
            dying.dedup();
            for value in dying {
                freed += registers(value);
                shared +=
                    if analysis.shapes.of(value).has(outermost) { 0 } else { registers(value) };
            }
        }
        if defined <= freed + shared || position + 1 == steps.len() {
            stretches.push(&steps[start..=position]);
            (start, defined, freed, shared) = (position + 1, 0, 0, 0);
        }
    }
    stretches
}
