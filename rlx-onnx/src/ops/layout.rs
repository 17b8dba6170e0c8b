//! The ops that reshape, repeat, join and split tensors.

use rlx_ir::wording::counted;
use rlx_ir::{Builder, TensorType, Value, common_shape, other_axes};

use super::axes::{self, axis_of};
use crate::Result;
use crate::error::{ensure, invalid};
use crate::file::extents;
use crate::import::Call;

pub fn reshape(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    let wanted = call.known_ints(b, 1, "the shape")?;
    let ty = b.ty(x);
    let shape = resolve_shape(ty, &wanted, call.flag("allowzero", false)?).ok_or_else(|| {
        invalid!("expected a shape for the {} elements of {ty}, found {wanted:?}", ty.elements())
    })?;
    Ok(b.reshape(x, &shape)?)
}

/// `wanted`, in which one -1 takes up the rest, and a 0 copies an extent unless `zero_is_zero`.
fn resolve_shape(ty: &TensorType, wanted: &[i64], zero_is_zero: bool) -> Option<Vec<usize>> {
    let open_axis = wanted.iter().position(|&extent| extent == -1);
    let resolve = |(axis, &extent): (usize, &i64)| match extent {
        0 if !zero_is_zero => ty.shape.get(axis).copied(),
        _ if open_axis == Some(axis) => Some(1),
        _ => usize::try_from(extent).ok(),
    };
    let mut shape: Vec<usize> = wanted.iter().enumerate().map(resolve).collect::<Option<_>>()?;
    let mut elements = shape.iter().try_fold(1, |product: usize, &n| product.checked_mul(n))?;
    if let Some(axis) = open_axis {
        shape[axis] = ty.elements().checked_div(elements)?;
        elements *= shape[axis];
    }
    (elements == ty.elements()).then_some(shape)
}

pub fn flatten(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    let (named, rank) = (call.attribute("axis", 1)?, b.ty(x).rank());
    let axis = if named == rank as i64 { rank } else { axis_of(b, x, named)? };
    as_matrix(b, x, axis)
}

/// `x` with the axes before `axis` merged into one, and the others into a second.
pub fn as_matrix(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    let (outer, inner) = b.shape(x).split_at(axis);
    let shape = [outer.iter().product(), inner.iter().product()];
    Ok(b.reshape(x, &shape)?)
}

pub fn squeeze(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    let ty = b.ty(x);
    let removed = match call.listed(b, "axes", 1)? {
        Some(named) if !named.is_empty() => axes::distinct(&named, ty.rank())?,
        _ => (0..ty.rank()).filter(|&axis| ty.shape[axis] == 1).collect(),
    };
    for &axis in &removed {
        ensure!(ty.shape[axis] == 1, "expected an extent of 1 in axis {axis}, found {ty}");
    }
    let kept = other_axes(ty.rank(), &removed).into_iter();
    let shape: Vec<usize> = kept.map(|axis| ty.shape[axis]).collect();
    Ok(b.reshape(x, &shape)?)
}

pub fn unsqueeze(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    let named = call.required_list(b, "axes", 1)?;
    let mut added = axes::distinct(&named, b.ty(x).rank() + named.len())?;
    added.sort_unstable();
    let mut shape = b.shape(x).to_vec();
    for axis in added {
        shape.insert(axis, 1);
    }
    Ok(b.reshape(x, &shape)?)
}

pub fn transpose(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    let rank = b.ty(x).rank();
    let permutation = match call.optional("perm")? {
        Some(named) => axes::distinct(named, rank)?,
        None => (0..rank).rev().collect(),
    };
    Ok(b.transpose(x, &permutation)?)
}

pub fn expand(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    let wanted = extents(&call.known_ints(b, 1, "the shape")?, "the shape")?;
    let shape = common_shape([b.shape(x), &wanted]).ok_or_else(|| {
        invalid!("expected a shape that broadcasts with {}, found {wanted:?}", b.ty(x))
    })?;
    Ok(b.broadcast_to(x, &shape)?)
}

pub fn tile(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    let repeats = extents(&call.known_ints(b, 1, "the repeats")?, "the repeats")?;
    let ty = b.ty(x);
    ensure!(
        repeats.len() == ty.rank(),
        "expected a count for each axis of {ty}, found {repeats:?}"
    );
    repeats.into_iter().enumerate().try_fold(x, |x, (axis, copies)| repeat_axis(b, x, axis, copies))
}

/// Copies of `x`, end to end along `axis`.
pub fn repeat_axis(b: &mut Builder, x: Value, axis: usize, copies: usize) -> Result<Value> {
    if copies == 1 {
        return Ok(x);
    }
    let shape = b.shape(x).to_vec();
    let mut stacked_shape = shape.clone();
    stacked_shape.insert(axis, copies);
    let own_axes: Vec<usize> = (0..=shape.len()).filter(|&other| other != axis).collect();
    let stacked = b.broadcast(x, &stacked_shape, &own_axes)?;
    merge_axes(b, stacked, axis)
}

/// `x` with `axis` and the one after it as one.
pub fn merge_axes(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    let mut shape = b.shape(x).to_vec();
    let outer = shape.remove(axis);
    shape[axis] *= outer;
    Ok(b.reshape(x, &shape)?)
}

pub fn concat(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let axis = axis_of(b, call.input(0)?, call.required("axis")?)?;
    Ok(b.concat(&call.inputs_from(0)?, axis)?)
}

pub fn split(b: &mut Builder, call: &mut Call) -> Result<Vec<Value>> {
    let x = call.input(0)?;
    let axis = axis_of(b, x, call.attribute("axis", 0)?)?;
    let (extent, count) = (b.shape(x)[axis], call.node.outputs.len());
    let sizes = match call.listed(b, "split", 1)? {
        Some(sizes) => extents(&sizes, "the split")?,
        None => even_sizes(call, extent, count)?,
    };
    ensure!(sizes.len() == count, "expected {}, found {sizes:?}", counted(count, "size"));
    parts(b, x, axis, &sizes)
}

/// `x` cut along `axis` into parts of these sizes.
pub fn parts(b: &mut Builder, x: Value, axis: usize, sizes: &[usize]) -> Result<Vec<Value>> {
    let total = sizes.iter().fold(0, |total: usize, &size| total.saturating_add(size));
    ensure!(
        total == b.shape(x)[axis],
        "expected sizes that add up to axis {axis} of {}, found {sizes:?}",
        b.ty(x)
    );
    let mut end = 0;
    let part = |&size| {
        end += size;
        Ok(b.slice_axis(x, axis, end - size..end)?)
    };
    sizes.iter().map(part).collect()
}

/// Equal sizes. With `num_outputs`, the last ones may fall short.
fn even_sizes(call: &mut Call, extent: usize, count: usize) -> Result<Vec<usize>> {
    ensure!(count > 0, "expected outputs, found none");
    match call.optional::<i64>("num_outputs")? {
        Some(stated) => ensure!(stated == count as i64, "expected {stated} outputs, found {count}"),
        None => ensure!(extent.is_multiple_of(count), "{count} equal parts cannot make {extent}"),
    }
    let size = extent.div_ceil(count);
    Ok((0..count).map(|part| size.min(extent.saturating_sub(part * size))).collect())
}
