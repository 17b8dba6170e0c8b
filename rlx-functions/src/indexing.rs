//! XLA's gather and scatter, which read or write a block at each of many starts.
//!
//! Both put the operand's axes in the order of the primitives: batch axes, the axes that a block
//! covers in part, and those that it covers whole. Each element of the second kind gets an index.

use rlx_ir::{Builder, DType, Op, ReduceOp, Result, TensorType, Value, other_axes};

use crate::ensure;
use crate::formula::{formula, formulas};
use crate::layout::{at_index, broadcast_leading, insert_axis, transpose_back};

/// How an operand, the starts of its blocks, and the blocks themselves fit together.
///
/// The last axis of the starts holds one start, and their other axes count blocks. So do the axes
/// of the blocks that are not in `block_axes`, in the same order.
#[derive(Clone, Debug, Default)]
pub struct Dimensions {
    /// The axes of the blocks that run within one block. They ascend.
    pub block_axes: Vec<usize>,
    /// The operand's axes on which a block has one element and no axis.
    pub collapsed: Vec<usize>,
    /// The operand's axis for each number of a start. On the others, blocks start at 0.
    pub start_axes: Vec<usize>,
    /// The operand's axes whose index is a block's own place along `start_batch`.
    pub operand_batch: Vec<usize>,
    /// The axes of the starts that go with `operand_batch`.
    pub start_batch: Vec<usize>,
}

/// Reads a block of `sizes` at each start. One that does not fit is moved until it does, or with a
/// scalar `fill`, is made of that.
pub fn gather(
    b: &mut Builder,
    [x, starts]: [Value; 2],
    dimensions: &Dimensions,
    sizes: &[usize],
    fill: Option<Value>,
) -> Result<Value> {
    let blocks = Blocks::new(b, x, starts, dimensions, sizes)?;
    let mut read = if blocks.shape.contains(&0) {
        b.full(TensorType::new(b.dtype(x), blocks.shape.clone()), 0.0)?
    } else if let Some(corner) = blocks.only_corner(b)? {
        let block = b.dynamic_slice(x, &corner, sizes)?;
        b.transpose(block, &blocks.operand_order)?
    } else {
        let operands = [vec![blocks.arranged(b, x)?], blocks.indices(b, false)?].concat();
        b.apply(Op::Gather { batch: blocks.batch }, &operands)?
    };
    read = b.reshape(read, &blocks.shape)?;
    if let Some(fill) = fill {
        let fits = broadcast_leading(b, blocks.fits, &blocks.shape)?;
        read = b.select(fits, read, fill)?;
    }
    transpose_back(b, read, &blocks.order)
}

/// What a scatter does with a block that does not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misfit {
    /// Moves it until it fits.
    Clamp,
    /// Leaves out all of it.
    Drop,
}

/// `x` with each block of `updates` written at its start, or combined with what is there.
pub fn scatter(
    b: &mut Builder,
    [x, starts, updates]: [Value; 3],
    dimensions: &Dimensions,
    combine: Option<ReduceOp>,
    misfit: Misfit,
) -> Result<Value> {
    let combine = combine.map(|op| match (b.dtype(x), op) {
        (DType::Bool, ReduceOp::Sum) => ReduceOp::Max,
        (DType::Bool, ReduceOp::Product) => ReduceOp::Min,
        _ => op,
    });
    if b.ty(x).elements() == 0 || b.ty(updates).elements() == 0 {
        return Ok(x);
    }
    let mut sizes = vec![1; b.shape(x).len()];
    for (axis, &within) in dimensions.kept_axes(sizes.len()).zip(&dimensions.block_axes) {
        ensure!(within < b.shape(updates).len(), "{} has no axis {within}", b.ty(updates));
        sizes[axis] = b.shape(updates)[within];
    }
    let blocks = Blocks::new(b, x, starts, dimensions, &sizes)?;
    let updates = b.transpose(updates, &blocks.order)?;
    let (found, expected) = (b.ty(updates), &blocks.shape);
    ensure!(found.shape == *expected, "expected updates of shape {expected:?}, found {found}");

    if let Some(corner) = blocks.only_corner(b)? {
        let shape: Vec<usize> = blocks.operand_order.iter().map(|&axis| sizes[axis]).collect();
        let block = b.reshape(updates, &shape)?;
        let mut block = transpose_back(b, block, &blocks.operand_order)?;
        let before = b.dynamic_slice(x, &corner, &sizes)?;
        if let Some(op) = combine {
            block = b.binary(op.binary(), before, block)?;
        }
        if misfit == Misfit::Drop {
            let fits = b.reshape(blocks.fits, &[])?;
            block = b.select(fits, block, before)?;
        }
        return b.dynamic_update(x, block, &corner);
    }
    let (arranged, indices) = (blocks.arranged(b, x)?, blocks.indices(b, misfit == Misfit::Drop)?);
    let whole = &b.shape(arranged)[blocks.batch + indices.len()..];
    let shape = [b.shape(indices[0]), whole].concat();
    let operands = [vec![arranged, b.reshape(updates, &shape)?], indices].concat();
    let written = b.apply(Op::Scatter { batch: blocks.batch, combine }, &operands)?;
    let shape: Vec<usize> = blocks.operand_order.iter().map(|&axis| b.shape(x)[axis]).collect();
    let written = b.reshape(written, &shape)?;
    transpose_back(b, written, &blocks.operand_order)
}

impl Dimensions {
    /// The operand's axes that a block has too.
    fn kept_axes(&self, rank: usize) -> impl Iterator<Item = usize> {
        (0..rank)
            .filter(|axis| !self.collapsed.contains(axis) && !self.operand_batch.contains(axis))
    }

    fn check(&self, x: &TensorType, starts: &TensorType, sizes: &[usize]) -> Result<()> {
        let are_axes = |axes: &[usize], rank: usize| {
            axes.iter().enumerate().all(|(i, axis)| *axis < rank && !axes[..i].contains(axis))
        };
        let counting = starts.rank().saturating_sub(1);
        let lacking = [&self.collapsed[..], &self.operand_batch].concat();
        let is_valid = starts.dtype.is_integer()
            && starts.shape.last() == Some(&self.start_axes.len())
            && sizes.len() == x.rank()
            && are_axes(&lacking, x.rank())
            && are_axes(&[&self.start_axes[..], &self.operand_batch].concat(), x.rank())
            && are_axes(&self.start_batch, counting)
            && are_axes(&self.block_axes, counting + self.block_axes.len())
            && self.start_batch.len() == self.operand_batch.len()
            && self.block_axes.len() + lacking.len() == x.rank()
            && self.collapsed.iter().all(|&axis| sizes[axis] == 1)
            && sizes.iter().zip(&x.shape).all(|(size, extent)| size <= extent);
        ensure!(is_valid, "blocks of {sizes:?} at {starts} do not fit {x} by {self:?}");
        Ok(())
    }
}

/// An axis of the operand that a block covers in part.
struct Indexed {
    size: usize,
    /// For each block, clamped so that it fits.
    start: Value,
}

/// The blocks of one gather or scatter, in the order of the primitives.
struct Blocks {
    batch: usize,
    operand_order: Vec<usize>,
    indexed: Vec<Indexed>,
    /// Whether each block fits where it is asked for. Its shape counts the blocks.
    fits: Value,
    /// Transposes the blocks into `shape`.
    order: Vec<usize>,
    shape: Vec<usize>,
}

impl Blocks {
    fn new(
        b: &mut Builder,
        x: Value,
        starts: Value,
        dimensions: &Dimensions,
        sizes: &[usize],
    ) -> Result<Blocks> {
        dimensions.check(b.ty(x), b.ty(starts), sizes)?;
        let Dimensions { block_axes, start_axes, operand_batch, start_batch, .. } = dimensions;
        let (extents, last) = (b.shape(x).to_vec(), b.shape(starts).len() - 1);
        let counting = [start_batch.clone(), other_axes(last, start_batch)].concat();
        let starts = b.transpose(starts, &[&counting[..], &[last]].concat())?;
        let counts = b.shape(starts)[..last].to_vec();

        let index_type = DType::for_indices(extents.iter().copied().max().unwrap_or(0));
        let mut fits = b.full(TensorType::new(DType::Bool, counts.clone()), 1.0)?;
        let mut clamped =
            vec![b.full(TensorType::new(index_type, counts.clone()), 0.0)?; sizes.len()];
        for (position, &axis) in start_axes.iter().enumerate() {
            let (start, room) = (at_index(b, starts, last, position)?, extents[axis] - sizes[axis]);
            [fits, clamped[axis]] = formulas(b, [fits, start], |[fits, start]| {
                // The bound saturates in a narrow type.
                let near = start.max(0.0).min(room as f64);
                let is_near = near.eq(start);
                [if position == 0 { is_near } else { fits & is_near }, near.to(index_type)]
            })?;
        }

        let free = other_axes(extents.len(), operand_batch).into_iter();
        let (partial, whole): (Vec<usize>, Vec<usize>) = free.partition(|&a| sizes[a] < extents[a]);
        let indexed =
            partial.iter().map(|&a| Indexed { size: sizes[a], start: clamped[a] }).collect();
        let operand_order = [&operand_batch[..], &partial, &whole].concat();

        let outer = other_axes(last + block_axes.len(), block_axes);
        let (mut order, mut shape) =
            (counting.iter().map(|&a| outer[a]).collect::<Vec<_>>(), counts);
        let kept: Vec<usize> = dimensions.kept_axes(extents.len()).collect();
        for &axis in &operand_order {
            if let Ok(position) = kept.binary_search(&axis) {
                order.push(block_axes[position]);
                shape.push(sizes[axis]);
            }
        }
        Ok(Blocks { batch: operand_batch.len(), operand_order, indexed, fits, order, shape })
    }

    /// If there is one block, its start on each axis. A slice is quicker than a gather.
    fn only_corner(&self, b: &mut Builder) -> Result<Option<Vec<Value>>> {
        if b.ty(self.fits).elements() != 1 {
            return Ok(None);
        }
        let mut corner = vec![b.scalar(DType::I32, 0.0); self.operand_order.len()];
        for (&axis, indexed) in self.operand_order[self.batch..].iter().zip(&self.indexed) {
            corner[axis] = b.reshape(indexed.start, &[])?;
        }
        Ok(Some(corner))
    }

    /// The operand of the primitive, which needs an indexed axis even if a block is all there is.
    fn arranged(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let x = b.transpose(x, &self.operand_order)?;
        if self.indexed.is_empty() { insert_axis(b, x, self.batch) } else { Ok(x) }
    }

    /// The indices of the primitive. With `drops`, those of a misfit are out of range.
    fn indices(&self, b: &mut Builder, drops: bool) -> Result<Vec<Value>> {
        let mut shape = b.shape(self.fits).to_vec();
        let mut axis = shape.len();
        shape.extend(self.indexed.iter().map(|indexed| indexed.size).filter(|&size| size > 1));
        let mut indices = Vec::new();
        for &Indexed { size, start } in &self.indexed {
            let mut index = broadcast_leading(b, start, &shape)?;
            if size > 1 {
                let within = b.iota(b.ty(index).clone(), axis)?;
                (index, axis) = (b.add(index, within)?, axis + 1);
            }
            indices.push(index);
        }
        if indices.is_empty() {
            indices.push(b.full(TensorType::new(DType::I32, shape.clone()), 0.0)?);
        }
        if drops {
            let fits = broadcast_leading(b, self.fits, &shape)?;
            indices[0] = formula(b, [indices[0], fits], |[index, fits]| index.unless(!fits, -1.0))?;
        }
        Ok(indices)
    }
}
