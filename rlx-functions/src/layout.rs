//! Moves elements: padding that may be negative, stacks and tiles.

use rlx_ir::{Builder, Padding, Result, SliceRange, Value};

use crate::ensure;

/// As [`Padding`], but a negative count at an end removes elements there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Margin {
    /// The count before the first element.
    pub before: i64,
    /// The count after the last.
    pub after: i64,
    /// The count between each two, which is added before the ends are trimmed.
    pub between: usize,
}

/// Surrounds `x` with copies of the scalar `fill`, or trims it. There is a margin for each axis.
pub fn pad(b: &mut Builder, x: Value, fill: Value, margins: &[Margin]) -> Result<Value> {
    let grow = |&Margin { before, after, between }: &Margin| Padding {
        before: before.max(0) as usize,
        after: after.max(0) as usize,
        between,
    };
    let grown = b.pad(x, fill, &margins.iter().map(grow).collect::<Vec<_>>())?;
    let trim = |(&extent, margin): (&usize, &Margin)| {
        let [start, cut] = [margin.before, margin.after].map(|n| n.min(0).unsigned_abs() as usize);
        SliceRange::from(start.min(extent)..extent.saturating_sub(cut))
    };
    let ranges: Vec<SliceRange> = b.shape(grown).iter().zip(margins).map(trim).collect();
    b.slice(grown, &ranges)
}

/// `x` with a new axis of extent 1.
pub fn insert_axis(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    let mut shape = b.shape(x).to_vec();
    ensure!(axis <= shape.len(), "{} has no place for an axis {axis}", b.ty(x));
    shape.insert(axis, 1);
    b.reshape(x, &shape)
}

/// The part of `x` at one index of an axis, without that axis.
pub fn at_index(b: &mut Builder, x: Value, axis: usize, index: usize) -> Result<Value> {
    let part = b.slice_axis(x, axis, index..index.saturating_add(1))?;
    let mut shape = b.shape(part).to_vec();
    shape.remove(axis);
    b.reshape(part, &shape)
}

/// Joins `parts` along a new axis.
pub fn stack(b: &mut Builder, parts: &[Value], axis: usize) -> Result<Value> {
    let parts = parts.iter().map(|&part| insert_axis(b, part, axis));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    b.concat(&parts, axis)
}

/// Repeats the whole of `x` along each axis.
pub fn tile(b: &mut Builder, x: Value, counts: &[usize]) -> Result<Value> {
    let shape = b.shape(x).to_vec();
    ensure!(counts.len() == shape.len(), "expected a count for each axis of {}", b.ty(x));
    let pairs: Vec<usize> = counts.iter().zip(&shape).flat_map(|(&n, &own)| [n, own]).collect();
    let own_axes: Vec<usize> = (0..shape.len()).map(|axis| 2 * axis + 1).collect();
    let repeated = b.broadcast(x, &pairs, &own_axes)?;
    b.reshape(repeated, &pairs.chunks(2).map(|pair| pair[0] * pair[1]).collect::<Vec<_>>())
}

/// Undoes a transposition by `permutation`.
pub(crate) fn transpose_back(b: &mut Builder, x: Value, permutation: &[usize]) -> Result<Value> {
    let mut axes = permutation.to_vec();
    axes.sort_unstable();
    ensure!(axes.iter().copied().eq(0..axes.len()), "{permutation:?} is not an order of axes");
    axes.sort_unstable_by_key(|&axis| permutation[axis]);
    b.transpose(x, &axes)
}

/// Makes the axes of `x` the first ones of `shape`, and repeats it along the others.
pub(crate) fn broadcast_leading(b: &mut Builder, x: Value, shape: &[usize]) -> Result<Value> {
    let axes: Vec<usize> = (0..b.shape(x).len()).collect();
    b.broadcast(x, shape, &axes)
}
