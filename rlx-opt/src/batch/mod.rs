//! Applies a graph to a whole batch of inputs at once, along a new leading axis.
//!
//! What does not depend on a batched input is computed once, in loops too.

mod control;
mod plain;
mod rearranged;

use rlx_ir::{Builder, Graph, Op, Result, TensorType, Value};

use crate::checkpoint::commit_to_checkpoints;
use crate::flow::{Flow, Passing};
use crate::signature::{find_inputs, named_outputs};
pub(crate) use plain::{Operand, after, batch, can_batch, spread};

/// The graph for `size` sets of inputs at once.
///
/// Each of `inputs` gains a leading axis of `size`, and so does every output. The other inputs are
/// shared by the whole batch.
pub fn vmap(graph: &Graph, inputs: &[&str], size: usize) -> Result<Graph> {
    let mut is_batched = vec![false; graph.inputs().len()];
    find_inputs(graph, inputs)?.into_iter().for_each(|position| is_batched[position] = true);
    let mut out = Builder::new();
    let type_in_batch = |value: Value| {
        let ty = graph.ty(value);
        TensorType::new(ty.dtype, after(size, &ty.shape))
    };
    let mut arguments = Vec::new();
    for (port, batched) in graph.inputs().iter().zip(is_batched) {
        let ty = if batched { type_in_batch(port.value) } else { graph.ty(port.value).clone() };
        arguments.push(Operand { value: out.input(&port.name, ty)?, batched });
    }
    let outputs: Result<Vec<Value>> = if size == 0 {
        graph.outputs().iter().map(|port| out.full(type_in_batch(port.value), 0.0)).collect()
    } else {
        let results = batch_graph(&commit_to_checkpoints(graph)?, &arguments, size, &mut out)?;
        results.into_iter().map(|result| spread(result, size, &mut out)).collect()
    };
    out.finish(named_outputs(graph, &outputs?))
}

pub(crate) fn batch_graph(
    graph: &Graph,
    arguments: &[Operand],
    size: usize,
    out: &mut Builder,
) -> Result<Vec<Operand>> {
    let seeds = graph.values().zip(arguments).filter(|(_, argument)| argument.batched);
    let batched = Flow::new(graph, Passing::Dependence).downstream(seeds.map(|(input, _)| input));
    let mut copies = arguments.to_vec();
    for node in graph.nodes() {
        let operands: Vec<Operand> = node.operands.iter().map(|x| copies[x.index()]).collect();
        let wanted = batched.flags(&node.results);
        out.set_name(node.name.clone());
        let results = batch_node(&node.op, &operands, &wanted, size, out)?;
        copies.extend(flagged(&results, &wanted));
    }
    Ok(graph.outputs().iter().map(|port| copies[port.value.index()]).collect())
}

/// The results, of which those that are `wanted` have the new axis.
fn batch_node(
    op: &Op,
    operands: &[Operand],
    wanted: &[bool],
    size: usize,
    out: &mut Builder,
) -> Result<Vec<Value>> {
    let batched = flags(operands);
    match op {
        _ if !batched.contains(&true) => out.push(op.clone(), &values(operands)),
        Op::Scan(scan) => control::scan(scan, operands, wanted, size, out),
        Op::While(repeat) => control::while_loop(repeat, operands, wanted, size, out),
        Op::If(branch) => control::if_else(branch, operands, wanted, size, out),
        Op::Custom(_) => control::one_by_one(op.clone(), operands, size, out),
        _ if can_batch(op, &batched) => Ok(vec![batch(op, operands, size, out)?]),
        _ => rearranged::batch(op, operands, size, out),
    }
}

fn values(operands: &[Operand]) -> Vec<Value> {
    operands.iter().map(|operand| operand.value).collect()
}

fn flags(operands: &[Operand]) -> Vec<bool> {
    operands.iter().map(|operand| operand.batched).collect()
}

fn flagged(values: &[Value], flags: &[bool]) -> Vec<Operand> {
    values.iter().zip(flags).map(|(&value, &batched)| Operand { value, batched }).collect()
}

fn spread_all(operands: &[Operand], size: usize, out: &mut Builder) -> Result<Vec<Value>> {
    operands.iter().map(|&operand| spread(operand, size, out)).collect()
}
