//! Takes a long sum in stages, so that its error stays small and its blocks can run in parallel.
//!
//!     sum(x[10000])   =>   sum(sum(x[0..8192] as [2, 4096], axis 1)) + sum(x[8192..])

use std::ops::Range;

use rlx_ir::{AxisPair, Builder, Graph, Op, ReduceOp, Result, Value};

use crate::rewrite::everywhere;

/// Rewrites each reduction of more than `reduce_block` elements, and each product whose sums are
/// longer than `dot_block`. Both are at least 2.
pub fn block_reductions(graph: &Graph, reduce_block: usize, dot_block: usize) -> Result<Graph> {
    everywhere(graph, &mut |site, out| {
        let (op, axes, block) = match site.op {
            Op::Reduce { op, axes } => (*op, axes.clone(), reduce_block),
            Op::Dot { contract, .. } => {
                (ReduceOp::Sum, contract.iter().map(|pair| pair.left).collect(), dot_block)
            }
            _ => return Ok(None),
        };
        let (first, dtype) = (site.operands[0], out.dtype(site.operands[0]));
        let Some(cut) = Cut::find(out.shape(first), &axes, block) else { return Ok(None) };
        let wide = site.operands.iter().map(|&x| out.convert(x, dtype.accumulator()));
        let wide = wide.collect::<Result<Vec<_>>>()?;
        let total = match site.op {
            Op::Dot { batch, contract } => cut.combine(op, out, |part, out| {
                dot(&wide, batch, contract, part, reduce_block, out)
            })?,
            _ => reduce(op, wide[0], &axes, block, out)?,
        };
        Ok(Some(vec![out.convert(total, dtype)?]))
    })
}

/// Where a list of reduced axes is cut: the first stage reduces the axes after `position`, and
/// groups of `group` along the axis there.
struct Cut {
    position: usize,
    extent: usize,
    group: usize,
}

/// A range of the cut axis that is a whole number of groups.
struct Part {
    position: usize,
    range: Range<usize>,
    group: usize,
}

impl Cut {
    fn find(shape: &[usize], axes: &[usize], block: usize) -> Option<Cut> {
        let mut inner = 1;
        for (position, &axis) in axes.iter().enumerate().rev().filter(|_| !shape.contains(&0)) {
            if inner * shape[axis] > block {
                return Some(Cut { position, extent: shape[axis], group: block / inner });
            }
            inner *= shape[axis];
        }
        None
    }

    fn combine(
        &self,
        op: ReduceOp,
        out: &mut Builder,
        total: impl Fn(&Part, &mut Builder) -> Result<Value>,
    ) -> Result<Value> {
        let Cut { position, extent, group } = *self;
        let rest = extent % group;
        let most = total(&Part { position, range: 0..extent - rest, group }, out)?;
        if rest == 0 {
            return Ok(most);
        }
        let last = total(&Part { position, range: extent - rest..extent, group: rest }, out)?;
        out.binary(op.binary(), most, last)
    }
}

impl Part {
    /// This part of `x`, with `axis` split in two: the groups, then the place within a group.
    fn of(&self, x: Value, axis: usize, out: &mut Builder) -> Result<Value> {
        let mut shape = out.shape(x).to_vec();
        shape.splice(axis..=axis, [self.range.len() / self.group, self.group]);
        let part = out.slice_axis(x, axis, self.range.clone())?;
        out.reshape(part, &shape)
    }
}

fn reduce(
    op: ReduceOp,
    x: Value,
    axes: &[usize],
    block: usize,
    out: &mut Builder,
) -> Result<Value> {
    let Some(cut) = Cut::find(out.shape(x), axes, block) else { return out.reduce(op, x, axes) };
    cut.combine(op, out, |part, out| {
        let grouped = part.of(x, axes[part.position], out)?;
        let inner: Vec<usize> = axes[part.position..].iter().map(|axis| axis + 1).collect();
        let partial = out.reduce(op, grouped, &inner)?;
        reduce(op, partial, &axes[..=part.position], block, out)
    })
}

/// The outer contracted axes become the first batch axes, and are then summed.
fn dot(
    operands: &[Value],
    batch: &[AxisPair],
    contract: &[AxisPair],
    part: &Part,
    block: usize,
    out: &mut Builder,
) -> Result<Value> {
    let cut = contract[part.position];
    let (left, right) =
        (part.of(operands[0], cut.left, out)?, part.of(operands[1], cut.right, out)?);
    let moved = |pair: &AxisPair| AxisPair {
        left: pair.left + usize::from(pair.left >= cut.left),
        right: pair.right + usize::from(pair.right >= cut.right),
    };
    let (outer, inner) = contract.split_at(part.position);
    let batch: Vec<_> =
        outer.iter().map(moved).chain([cut]).chain(batch.iter().map(moved)).collect();
    let partial = out.dot(left, right, &batch, &inner.iter().map(moved).collect::<Vec<_>>())?;
    reduce(ReduceOp::Sum, partial, &(0..=part.position).collect::<Vec<_>>(), block, out)
}
