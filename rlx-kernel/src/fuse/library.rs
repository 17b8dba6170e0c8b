//! Hands large products to a GPU's library. Transposes and slices become its strides, and an operand
//! in any other layout is copied first.

use rlx_ir::{AxisPair, Node, Op, Result, TensorType};

use super::Fuser;
use crate::memory::Place;
use crate::product::{Matrix, Product};
use crate::schedule::LibraryCall;
use crate::step::Step;
use crate::target::Machine;

/// Below so many multiply-adds, a product takes about as long as a launch, so the launches that its
/// fused neighbours save are worth more than the library's speed.
const LEAST_WORK: usize = 1 << 24;
/// A thinner product is bound by memory, and gains more from fusion.
const LEAST_EXTENT: usize = 32;
/// The libraries lay a batch along an axis of the grid that has this limit.
const LARGEST_BATCH: usize = 65_535;

/// A tensor as a batch of matrices: the axes that make up the batch, the rows and the columns.
struct Axes {
    ty: TensorType,
    groups: [Vec<usize>; 3],
}

impl Axes {
    fn extents(&self) -> [usize; 3] {
        self.groups.each_ref().map(|axes| axes.iter().map(|&axis| self.ty.shape[axis]).product())
    }

    /// The one stride that walks a group of axes, if there is one. Over one element it is 0.
    fn stride(&self, group: &[usize], place: &Place) -> Option<usize> {
        let axes: Vec<usize> = group.iter().copied().filter(|&a| self.ty.shape[a] > 1).collect();
        let nest = |pair: &[usize]| {
            place.strides[pair[0]] == place.strides[pair[1]] * self.ty.shape[pair[1]] as i64
        };
        let innermost = axes.last().map_or(0, |&axis| place.strides[axis]);
        usize::try_from(innermost).ok().filter(|_| axes.windows(2).all(nest))
    }

    fn matrix(&self, place: &Place) -> Option<Matrix> {
        let [batch_stride, down, across] = self.groups.each_ref().map(|g| self.stride(g, place));
        let (batch_stride, down, across) = (batch_stride?, down?, across?);
        let [_, rows, columns] = self.extents();
        let start = usize::try_from(place.start.as_constant()?).ok()?;
        let stored = |by_columns, (lines, leading), (length, step)| {
            let leading = if lines == 1 { length } else { leading };
            let is_plain = (length == 1 || step == 1) && leading >= length;
            is_plain.then_some(Matrix { start, by_columns, leading, batch_stride })
        };
        let by_rows = stored(false, (rows, down), (columns, across));
        by_rows.or_else(|| stored(true, (columns, across), (rows, down)))
    }
}

impl Fuser<'_, '_> {
    /// Has the target's library compute a node, if it is a product that suits that.
    pub(super) fn call_library(&mut self, node: &Node) -> Result<bool> {
        let (Machine::Gpu(gpu), Op::Dot { batch, contract }) = (self.lowering.machine, &node.op)
        else {
            return Ok(false);
        };
        let Some(library) = gpu.library.filter(|_| self.scope.is_launches()) else {
            return Ok(false);
        };
        let [left, right, result] = self.product_axes(node, batch, contract);
        let ([batch, rows, depth], [_, _, columns]) = (left.extents(), right.extents());
        let dtype = result.ty.dtype;
        if !library.dtypes.contains(&dtype) || depth == 0 || batch > LARGEST_BATCH {
            return Ok(false);
        }
        let is_large = rows.min(depth).min(columns) >= LEAST_EXTENT
            && result.ty.elements().saturating_mul(depth) >= LEAST_WORK;
        let cost = |&calls: &bool| f64::from(calls != is_large);
        if self.lowering.dice.choose([false, true], cost) != Some(true) {
            return Ok(false);
        }

        let home = self.result_place(node.results[0]);
        let (mut before, mut after) = (Vec::new(), Vec::new());
        let mut operand = |axes: &Axes, value| {
            let place = self.operand_place(value);
            self.matrix_in_place(axes, &place).map(|matrix| (place.buffer, matrix)).unwrap_or_else(
                || {
                    let (copy, matrix) = self.plain_temporary(axes);
                    before.push((axes.ty.clone(), place, copy.clone()));
                    (copy.buffer, matrix)
                },
            )
        };
        let (left, right) = (operand(&left, node.operands[0]), operand(&right, node.operands[1]));
        let by_rows = self.matrix_in_place(&result, &home).filter(|matrix| !matrix.by_columns);
        let result = by_rows.map(|matrix| (home.buffer, matrix)).unwrap_or_else(|| {
            let (copy, matrix) = self.plain_temporary(&result);
            after.push((result.ty.clone(), copy.clone(), home));
            (copy.buffer, matrix)
        });
        let buffers = [left.0, right.0, result.0];
        let (left, right, result) = (left.1, right.1, result.1);
        let product = Product { dtype, batch, rows, depth, columns, left, right, result };

        let mut steps = self.lowering.copy(&before, self.scope)?;
        steps.push(Step::Library(Box::new(LibraryCall {
            library: library.name,
            product,
            buffers,
        })));
        steps.extend(self.lowering.copy(&after, self.scope)?);
        self.entries.push(super::Entry::Done(steps));
        Ok(true)
    }

    /// A call has one address for every step of a loop, so it cannot follow a carry.
    fn matrix_in_place(&self, axes: &Axes, place: &Place) -> Option<Matrix> {
        axes.matrix(place).filter(|_| !self.lowering.carried.contains(&place.buffer))
    }

    /// For the left operand, the right one, and the result.
    fn product_axes(&self, node: &Node, batch: &[AxisPair], contract: &[AxisPair]) -> [Axes; 3] {
        let [left, right, result] = [node.operands[0], node.operands[1], node.results[0]]
            .map(|value| self.graph.ty(value).clone());
        let split = |ty: &TensorType, side: fn(&AxisPair) -> usize| {
            let [batch, contract] =
                [batch, contract].map(|pairs| Vec::from_iter(pairs.iter().map(side)));
            let is_free = |axis: &usize| !batch.contains(axis) && !contract.contains(axis);
            let free: Vec<usize> = (0..ty.shape.len()).filter(is_free).collect();
            (batch, contract, free)
        };
        let (left_batch, left_depth, rows) = split(&left, |pair| pair.left);
        let (right_batch, right_depth, columns) = split(&right, |pair| pair.right);
        let first_column = batch.len() + rows.len();
        let in_result =
            [0..batch.len(), batch.len()..first_column, first_column..result.shape.len()];
        [
            Axes { ty: left, groups: [left_batch, rows, left_depth] },
            Axes { ty: right, groups: [right_batch, right_depth, columns] },
            Axes { ty: result, groups: in_result.map(Vec::from_iter) },
        ]
    }

    /// A new buffer that holds the matrices one after another, by rows.
    fn plain_temporary(&mut self, axes: &Axes) -> (Place, Matrix) {
        let order = axes.groups.concat();
        let shape: Vec<usize> = order.iter().map(|&axis| axes.ty.shape[axis]).collect();
        let stored = self.lowering.memory.temporary(&TensorType::new(axes.ty.dtype, shape));
        let mut place = stored.clone();
        order.iter().zip(stored.strides).for_each(|(&axis, stride)| place.strides[axis] = stride);
        let matrix = axes.matrix(&place).expect("its groups are whole, and in order");
        (place, matrix)
    }
}
