//! Builds a value anew where a loop replaces most of it, as a stencil does its interior. The block is
//! then computed straight into its place, where an update would store it and copy it.
//!
//!     update(x: f32[100], u: f32[98], 1)   =>   concat(x[..1], u, x[99..])

use rlx_ir::{Builder, Op, Result, Value};

use crate::rewrite::{Site, shallow, splat};
use crate::sparse::combination;

pub(crate) fn rebuild_interiors(site: &Site<'_>, out: &mut Builder) -> Result<Option<Vec<Value>>> {
    if !matches!(site.op, Op::Scan(_) | Op::While(_))
        || !site.op.contains(|op| *op == Op::DynamicUpdate)
    {
        return Ok(None);
    }
    out.push(site.op.map_graphs(|body| shallow(body, &mut rebuild))?, site.operands).map(Some)
}

fn rebuild(site: &Site<'_>, out: &mut Builder) -> Result<Option<Vec<Value>>> {
    let (Op::DynamicUpdate, &[x, block, ref starts @ ..]) = (site.op, site.operands) else {
        return Ok(None);
    };
    let (shape, inner) = (out.shape(x).to_vec(), out.shape(block).to_vec());
    // The conversion saturates, and so clamps from below.
    let start = |(axis, &start): (usize, &Value)| {
        Some((splat(out, start)?.to_f64()[0] as usize).min(shape[axis] - inner[axis]))
    };
    let Some(corner) = starts.iter().enumerate().map(start).collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let is_most = out.ty(block).elements() > out.ty(x).elements() / 2;
    if !is_most || combination(&*out, site.operands).is_some() {
        return Ok(None);
    }
    let mut strips = vec![x];
    for axis in 0..shape.len() {
        strips.push(out.slice_axis(
            strips[axis],
            axis,
            corner[axis]..corner[axis] + inner[axis],
        )?);
    }
    let mut whole = block;
    for axis in (0..shape.len()).rev().filter(|&axis| inner[axis] < shape[axis]) {
        let before = out.slice_axis(strips[axis], axis, 0..corner[axis])?;
        let after = out.slice_axis(strips[axis], axis, corner[axis] + inner[axis]..shape[axis])?;
        let mut parts = vec![before, whole, after];
        parts.retain(|&part| out.shape(part)[axis] > 0);
        whole = out.concat(&parts, axis)?;
    }
    Ok(Some(vec![whole]))
}
