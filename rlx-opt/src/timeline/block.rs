//! Builds the graph of each pass, for one block of steps.

use rlx_ir::{
    BinaryOp, Builder, CompareOp, DType, Direction, Node, Op, ReduceOp, Result, Scan, ScanInputs,
    TensorType, Value,
};
use rustc_hash::FxHashSet;

use super::axes::{Axes, Role};
use super::order::{Kind, Order};
use super::{Pass, PassInput, PassOutput};
use crate::lanes::resize;
use crate::rewrite::{Copier, finish_body};

/// Goes from the last pass to the first, since each gives only what later ones take.
pub(super) fn passes(axes: &Axes, order: &Order, steps: usize) -> Result<Vec<Pass>> {
    let graph = &axes.graph;
    let mut wanted = vec![Vec::new(); order.kinds.len()];
    let want = |value: Value, wanted: &mut [Vec<Value>]| {
        if graph.producer(value).is_some() && !order.literals[value] {
            wanted[order.home(value)].push(value);
        }
    };
    graph.outputs().iter().for_each(|port| want(port.value, &mut wanted));

    let mut passes = Vec::new();
    while let Some(mut given) = wanted.pop() {
        if given.is_empty() {
            continue;
        }
        given.sort_unstable();
        given.dedup();
        let position = wanted.len();
        let (nodes, taken) = contents(axes, order, position, &given);
        taken.iter().for_each(|&value| want(value, &mut wanted));
        let has_steps = nodes.iter().any(|node| axes.role(node) != Role::Timeless);
        let direction = has_steps.then_some(match order.kinds[position] {
            Kind::Directed(direction) => direction,
            Kind::AnyDirection | Kind::Once => Direction::Forward,
        });

        let mut block = Block::new(axes, steps);
        taken.iter().try_for_each(|&value| block.take(value))?;
        nodes.iter().try_for_each(|node| block.node(node))?;
        passes.push(block.finish(&given, direction)?);
    }
    passes.reverse();
    Ok(passes)
}

/// The nodes that a pass computes for these values, in order, and the values that it has to take.
/// What is free is made again by each pass that reads it.
fn contents<'g>(
    axes: &'g Axes,
    order: &Order,
    pass: usize,
    given: &[Value],
) -> (Vec<&'g Node>, Vec<Value>) {
    let is_computed = |node: &&Node| {
        let is_free = node.op.is_view() || matches!(node.op, Op::Iota { .. });
        let is_here = is_free || order.fixed.has(node) || order.home(node.results[0]) == pass;
        is_here && !order.literals.has(node)
    };
    let (mut nodes, mut taken) = (Vec::new(), Vec::new());
    let (mut pending, mut seen) = (given.to_vec(), FxHashSet::default());
    while let Some(value) = pending.pop() {
        match axes.graph.producer(value).filter(is_computed) {
            Some(node) if seen.insert(node.results[0]) => {
                pending.extend(&node.operands);
                nodes.push(node);
            }
            None if seen.insert(value) => taken.push(value),
            _ => {}
        }
    }
    nodes.sort_unstable_by_key(|node| node.results[0]);
    (nodes, taken)
}

/// The graph of a pass, while it is built.
struct Block<'g> {
    axes: &'g Axes,
    steps: usize,
    out: Builder,
    copy: Copier<'g>,
    inputs: Vec<PassInput>,
    /// The next value of each carry. These are the first outputs.
    carries: Vec<Value>,
}

impl<'g> Block<'g> {
    fn new(axes: &'g Axes, steps: usize) -> Self {
        let (out, inputs, carries) = Default::default();
        Block { axes, steps, out, copy: Copier::new(&axes.graph, &[]), inputs, carries }
    }

    fn finish(self, given: &[Value], direction: Option<Direction>) -> Result<Pass> {
        let mut outputs = vec![PassOutput::Carry; self.carries.len()];
        outputs.extend(given.iter().map(|&value| match self.axes.layout(value) {
            Some(layout) => PassOutput::Steps(value, layout),
            None => PassOutput::Whole(value),
        }));
        let graph = finish_body(self.out, [self.carries, self.copy.all(given)].concat())?;
        Ok(Pass { graph, direction, inputs: self.inputs, outputs })
    }

    /// Makes an input of a value that is computed elsewhere.
    fn take(&mut self, value: Value) -> Result<()> {
        let source = match self.axes.layout(value) {
            Some(layout) => PassInput::Steps(value, layout),
            None => PassInput::Whole(value),
        };
        let input = self.input(source, self.block_type(value))?;
        self.copy.bind(&[value], &[input]);
        Ok(())
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        self.out.set_name(node.name.clone());
        let (operands, result) = (self.copy.all(&node.operands), node.results[0]);
        let results = match (self.axes.role(node), &node.op) {
            (Role::Timeless, op) => self.out.push(op.clone(), &operands)?,
            (Role::Recurrence, Op::Scan(scan)) => self.recurrence(scan, &operands)?,
            (Role::Total, _) => vec![self.total(node, &operands)?],
            (Role::Pick, _) => vec![self.pick(node, operands)?],
            (_, &Op::Iota { axis, .. }) => vec![self.iota(result, axis)?],
            (_, op) => {
                let mut op = op.clone();
                resize(&mut op, || self.block_type(result).shape);
                self.out.push(op, &operands)?
            }
        };
        self.copy.bind(&node.results, &results);
        Ok(())
    }

    fn recurrence(&mut self, scan: &Scan, operands: &[Value]) -> Result<Vec<Value>> {
        let ScanInputs { constants, carries, mut per_step } = scan.inputs(operands);
        let resume = |(offset, &initial)| self.resume(offset, initial);
        let carries = carries.iter().enumerate().map(resume).collect::<Result<Vec<_>>>()?;
        per_step.insert(0, self.is_active()?);
        let step = |out: &mut Builder, carries: &[Value], rows: &[Value]| {
            let (is_active, rows) = (rows[0], &rows[1..]);
            let arguments = [&constants, carries, rows].concat();
            let mut outputs = scan.outputs(&out.inline(&scan.body, &arguments)?);
            for (next, &current) in outputs.carries.iter_mut().zip(carries) {
                *next = out.select(is_active, *next, current)?;
            }
            Ok(outputs)
        };
        let results = self.out.scan_with(self.steps, scan.direction, &carries, &per_step, step)?;
        self.carries.extend(&results.carries);
        Ok(results.flatten())
    }

    /// Floats are carried as f64, so that rounding does not add up over the blocks.
    fn total(&mut self, node: &Node, operands: &[Value]) -> Result<Value> {
        let reduction = if let Op::Reduce { op, .. } = node.op { op } else { ReduceOp::Sum };
        let ty = self.axes.graph.ty(node.results[0]);
        let identity = reduction.identity(ty.dtype);
        let mut masked = Vec::new();
        for (&original, &operand) in node.operands.iter().zip(operands) {
            let (shape, axis) = (self.out.shape(operand).to_vec(), self.time_axis(original));
            let is_active = self.is_active()?;
            let is_active = self.out.broadcast(is_active, &shape, &[axis])?;
            let operand = self.out.convert(operand, ty.dtype.accumulator())?;
            let neutral = self.out.scalar(ty.dtype.accumulator(), identity);
            masked.push(self.out.select(is_active, operand, neutral)?);
        }
        let wide = if ty.dtype.is_float() { DType::F64 } else { ty.dtype };
        let part = self.out.apply(node.op.clone(), &masked)?;
        let part = self.out.convert(part, wide)?;
        let initial = self.out.full(TensorType::new(wide, &*ty.shape), identity)?;
        let so_far = self.resume(0, initial)?;
        let total = self.out.binary(reduction.binary(), so_far, part)?;
        self.carries.push(total);
        self.out.convert(total, ty.dtype)
    }

    /// Each element of the result is replaced in the one block that has its step.
    fn pick(&mut self, node: &Node, mut operands: Vec<Value>) -> Result<Value> {
        let axis = self.time_axis(node.operands[0]);
        let (index, picked) = match &node.op {
            Op::Slice { ranges } => {
                let index = self.number(PassInput::SliceStart(node.results[0], axis))?;
                let index = self.index_in_block(index)?;
                let step = self.out.take(operands[0], index, axis)?;
                let mut shape = self.out.shape(operands[0]).to_vec();
                shape[axis] = 1;
                let step = self.out.reshape(step, &shape)?;
                let mut ranges = ranges.clone();
                ranges[axis] = (0..1).into();
                (index, self.out.slice(step, &ranges)?)
            }
            op => {
                let unindexed = if let Op::Gather { batch } = op { *batch } else { 0 };
                let position = 1 + axis - unindexed;
                operands[position] = self.index_in_block(operands[position])?;
                (operands[position], self.out.apply(op.clone(), &operands)?)
            }
        };
        let [zero, steps] = [0, self.steps].map(|n| self.out.scalar(DType::I64, n as f64));
        let has_begun = self.out.compare(CompareOp::Ge, index, zero)?;
        let is_before_end = self.out.compare(CompareOp::Lt, index, steps)?;
        let is_here = self.out.binary(BinaryOp::And, has_begun, is_before_end)?;
        let ty = self.out.ty(picked).clone();
        let leading: Vec<usize> = (0..self.out.ty(index).rank()).collect();
        let is_here = self.out.broadcast(is_here, &ty.shape, &leading)?;
        let so_far = self.input(PassInput::Carry(self.carries.len()), ty)?;
        let result = self.out.select(is_here, picked, so_far)?;
        self.carries.push(result);
        Ok(result)
    }

    /// An index that is clamped to the sequence, and then counted from the block's start.
    fn index_in_block(&mut self, index: Value) -> Result<Value> {
        let (zero, last) = (self.out.scalar(DType::I64, 0.0), self.number(PassInput::LastIndex)?);
        let index = self.out.convert(index, DType::I64)?;
        let index = self.out.max(index, zero)?;
        let (index, start) = (self.out.min(index, last)?, self.number(PassInput::Start)?);
        self.out.sub(index, start)
    }

    fn iota(&mut self, result: Value, axis: usize) -> Result<Value> {
        let TensorType { dtype, shape } = self.block_type(result);
        let mut indices = self.out.iota(TensorType::new(DType::I64, shape), axis)?;
        if axis == self.time_axis(result) {
            let start = self.number(PassInput::Start)?;
            indices = self.out.add(indices, start)?;
        }
        self.out.convert(indices, dtype)
    }

    /// What a carry starts this block with. It comes `offset` places after those that are finished.
    fn resume(&mut self, offset: usize, initial: Value) -> Result<Value> {
        let source = PassInput::Carry(self.carries.len() + offset);
        let carried = self.input(source, self.out.ty(initial).clone())?;
        let is_first = self.input(PassInput::IsFirst, TensorType::new(DType::Bool, []))?;
        self.out.select(is_first, initial, carried)
    }

    fn is_active(&mut self) -> Result<Value> {
        self.input(PassInput::IsActive, TensorType::new(DType::Bool, [self.steps]))
    }

    fn number(&mut self, source: PassInput) -> Result<Value> {
        self.input(source, TensorType::new(DType::I64, []))
    }

    fn input(&mut self, source: PassInput, ty: TensorType) -> Result<Value> {
        self.inputs.push(source);
        self.out.input("", ty)
    }

    fn block_type(&self, value: Value) -> TensorType {
        let shape: Vec<usize> = self.axes.extents(value, self.steps).collect();
        TensorType::new(self.axes.graph.ty(value).dtype, shape)
    }

    fn time_axis(&self, value: Value) -> usize {
        self.axes.time(value).expect("the node's role says that the value has time").axis
    }
}
