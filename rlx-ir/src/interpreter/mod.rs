//! The definition of each op: slow, obvious, and independent of every kernel.
//!
//! Float arithmetic is done in f64, and a node's result is rounded once.

mod arithmetic;
mod budget;
mod control;
mod indexing;
mod layout;
mod reduction;
mod view;

use crate::number::Number;
use crate::{Graph, Name, Op, Result, Tensor, TensorType, row_major_strides};
pub use budget::{Budget, Watcher};

/// Runs a graph on one tensor for each input, and gives one for each output.
pub fn interpret(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    interpret_within(graph, inputs, &mut Budget::unlimited())
}

/// As [`interpret`], within a budget as for [`evaluate_within`].
pub fn interpret_within(
    graph: &Graph,
    inputs: &[Tensor],
    budget: &mut Budget,
) -> Result<Vec<Tensor>> {
    graph.check_inputs(inputs)?;
    run_graph(graph, inputs.to_vec(), budget)
}

/// Runs one op.
pub fn evaluate(op: &Op, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    evaluate_within(op, operands, &mut Budget::unlimited())
}

/// As [`evaluate`], but it stops with [`Error::OverBudget`](crate::Error::OverBudget) where it
/// would do more work than is left.
pub fn evaluate_within(op: &Op, operands: &[Tensor], budget: &mut Budget) -> Result<Vec<Tensor>> {
    let types = op.result_types(&operands.iter().map(Tensor::ty).collect::<Vec<_>>());
    let types = types.map_err(|error| error.at_node(op.name(), &Name::default()))?;
    run_op(op, operands, types, budget)
}

fn run_graph(graph: &Graph, inputs: Vec<Tensor>, budget: &mut Budget) -> Result<Vec<Tensor>> {
    budget.spend(inputs.len())?;
    let mut values = inputs;
    for node in graph.nodes() {
        let mut operands: Vec<Tensor> =
            node.operands.iter().map(|v| values[v.index()].clone()).collect();
        budget.amend(&node.op, &mut operands)?;
        let types = node.results.iter().map(|&result| graph.ty(result).clone()).collect();
        values.extend(run_op(&node.op, &operands, types, budget)?);
    }
    Ok(graph.outputs().iter().map(|port| values[port.value.index()].clone()).collect())
}

/// The operands have been checked, and `types` are those of the results.
fn run_op(
    op: &Op,
    operands: &[Tensor],
    types: Vec<TensorType>,
    budget: &mut Budget,
) -> Result<Vec<Tensor>> {
    if types.iter().all(|ty| ty.elements() == 0) {
        budget.spend(0)?;
        return types.into_iter().map(Tensor::zeros).collect();
    }
    budget.spend(budget::operations(op, operands, &types))?;
    let ty = types[0].clone();
    let element = |operand: usize, position: usize| operands[operand].number(position);
    let result = match op {
        Op::Constant(tensor) => Ok(tensor.clone()),
        Op::Iota { axis, .. } => {
            let (stride, extent) = (row_major_strides(&ty.shape)[*axis], ty.shape[*axis]);
            Tensor::from_fn(ty, |i| Number::Integer((i / stride % extent) as i128))
        }
        Op::Unary(op) => {
            Tensor::from_fn(ty, |i| arithmetic::unary(*op, operands[0].dtype(), element(0, i)))
        }
        Op::Binary(op) => {
            Tensor::from_fn(ty, |i| arithmetic::binary(*op, element(0, i), element(1, i)))
        }
        Op::Compare(op) => {
            Tensor::from_fn(ty, |i| arithmetic::compare(*op, element(0, i), element(1, i)))
        }
        Op::Select => indexing::select(&operands[0], &operands[1], &operands[2]),
        Op::Convert(_) => Tensor::from_fn(ty, |i| element(0, i)),
        Op::Bitcast(_) => Tensor::from_bytes(ty, operands[0].bytes()),
        Op::Broadcast { shape, axes } => layout::broadcast(&operands[0], shape, axes),
        Op::Reshape { .. } => operands[0].reshaped(ty.shape),
        Op::Transpose { permutation } => layout::transpose(&operands[0], permutation),
        Op::Slice { ranges } => layout::slice(&operands[0], ranges),
        Op::Reverse { axes } => layout::reverse(&operands[0], axes),
        Op::Pad { padding } => layout::pad(&operands[0], &operands[1], padding, &ty.shape),
        Op::Concat { axis } => layout::concat(operands, *axis, ty),
        Op::DynamicSlice { shape } => indexing::dynamic_slice(&operands[0], &operands[1..], shape),
        Op::DynamicUpdate => {
            Ok(indexing::dynamic_update(&operands[0], &operands[1], &operands[2..]))
        }
        Op::Gather { batch } => indexing::gather(&operands[0], &operands[1..], *batch, ty),
        Op::Scatter { batch, combine } => {
            Ok(indexing::scatter(&operands[0], &operands[1], &operands[2..], *batch, *combine))
        }
        Op::Reduce { op, axes } => reduction::reduce(&operands[0], *op, axes, ty),
        Op::Cumulative { op, axis, direction } => {
            Ok(reduction::cumulative(&operands[0], *op, *axis, *direction))
        }
        Op::Sort { axis, descending } => return Ok(indexing::sort(operands, *axis, *descending)),
        Op::Dot { batch, contract } => {
            reduction::dot(&operands[0], &operands[1], batch, contract, ty)
        }
        Op::Convolution { groups, steps } => {
            reduction::convolution(&operands[0], &operands[1], *groups, steps, ty)
        }
        Op::WindowReduce { op, window, steps } => {
            reduction::window_reduce(&operands[0], *op, window, steps, ty)
        }
        Op::Scan(scan) => return control::scan(scan, operands, &types, budget),
        Op::ScanBackward(sweep) => return control::scan_backward(sweep, operands, &types, budget),
        Op::While(repeat) => return control::while_loop(repeat, operands, budget),
        Op::If(branch) => return control::if_else(branch, operands, budget),
        Op::Custom(op) => return op.interpret(operands, types),
    };
    Ok(vec![result?])
}
