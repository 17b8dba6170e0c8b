//! Derivatives, from graph to graph.
//!
//! Each primitive has one rule, in [`tangent`]: it builds the tangent of the result from those of
//! the operands, out of linear ops. [`forward`] mode applies the rules in order. [`reverse`] mode
//! applies a rule to placeholders, and then [transposes](transpose) the linear nodes that it built.
//! Only loops and branches have a rule for each mode.
//!
//! A derivative of `None` is zero. [`Flow`](crate::flow::Flow) finds the values whose derivative may
//! be anything else, and no other is computed.

mod bounded_while;
mod custom;
mod forward;
mod reverse;
mod sum;
mod sweep;
mod tangent;
mod transpose;

use rlx_ir::{Builder, Error, Graph, Name, Op, Port, ReduceOp, Result, Value};

use crate::checkpoint::commit_to_checkpoints;
use crate::expand::expand_sequential_ops;
use crate::signature::{copy_inputs, find_inputs, named_outputs};
use crate::{branches, optimize_with};
use forward::{Dual, push_forward};
use reverse::Tape;

/// The gradient of the first output, a float scalar: one output `grad_NAME` for each of `inputs`.
pub fn grad(graph: &Graph, inputs: &[&str]) -> Result<Graph> {
    let reversed = Reversed::of_loss(graph, inputs)?;
    reversed.out.finish(reversed.gradients)
}

/// The graph's own outputs, and then those of [`grad`].
pub fn value_and_grad(graph: &Graph, inputs: &[&str]) -> Result<Graph> {
    Reversed::of_loss(graph, inputs)?.with_outputs()
}

/// The product of a vector with the Jacobian, in reverse mode.
///
/// It takes the graph's inputs, and then `cotangent_NAME` for each float output. It gives the
/// graph's outputs, and then `grad_NAME` for each of `inputs`.
pub fn vjp(graph: &Graph, inputs: &[&str]) -> Result<Graph> {
    let seeds = |out: &mut Builder| {
        let seed = |port: &Port| {
            let (name, ty) = (format!("cotangent_{}", port.name), graph.ty(port.value));
            ty.dtype.is_float().then(|| out.input(&name, ty.clone())).transpose()
        };
        graph.outputs().iter().map(seed).collect()
    };
    Reversed::new(graph, inputs, seeds)?.with_outputs()
}

/// The product of the Jacobian with a vector, in forward mode.
///
/// It takes the graph's inputs, and then `tangent_NAME` for each of `inputs`. It gives the graph's
/// outputs, and then `tangent_NAME` for each float output.
pub fn jvp(graph: &Graph, inputs: &[&str]) -> Result<Graph> {
    let chosen = float_inputs(graph, inputs)?;
    let mut out = Builder::new();
    let mut arguments: Vec<Dual> =
        copy_inputs(graph, &mut out)?.into_iter().map(Dual::constant).collect();
    for (name, position) in inputs.iter().zip(chosen) {
        let ty = out.ty(arguments[position].value).clone();
        arguments[position].tangent = Some(out.input(&format!("tangent_{name}"), ty)?);
    }
    let results = push_forward(&commit_to_checkpoints(graph)?, &arguments, &mut out)?;
    let mut outputs = named_outputs(graph, &Dual::values(&results));
    for (port, result) in graph.outputs().iter().zip(results) {
        if out.dtype(result.value).is_float() {
            let tangent = or_zeros(result.tangent, result.value, &mut out)?;
            outputs.push((format!("tangent_{}", port.name).into(), tangent));
        }
    }
    out.finish(outputs)
}

/// A graph and its reverse pass, before the outputs are chosen.
struct Reversed {
    out: Builder,
    outputs: Vec<(Name, Value)>,
    gradients: Vec<(Name, Value)>,
}

impl Reversed {
    /// `seeds` gives the cotangent of each output.
    fn new(
        graph: &Graph,
        inputs: &[&str],
        seeds: impl FnOnce(&mut Builder) -> Result<Vec<Option<Value>>>,
    ) -> Result<Reversed> {
        let chosen = float_inputs(graph, inputs)?;
        // If both sides of a branch were computed, a NaN in the one not taken would reach the gradient.
        let graph = optimize_with(&commit_to_checkpoints(graph)?, &mut branches::take_known)?;
        let mut out = Builder::new();
        let arguments = copy_inputs(&graph, &mut out)?;
        let mut wanted = vec![false; arguments.len()];
        chosen.iter().for_each(|&position| wanted[position] = true);

        let seeds = seeds(&mut out)?;
        let tape = Tape::record(&graph, &arguments, &wanted, &mut out)?;
        let outputs = named_outputs(&graph, &tape.outputs());
        let cotangents = tape.pull_back(&seeds, &mut out)?;
        let mut gradients = Vec::new();
        for (name, position) in inputs.iter().zip(chosen) {
            let gradient = or_zeros(cotangents[position], arguments[position], &mut out)?;
            gradients.push((format!("grad_{name}").into(), gradient));
        }
        Ok(Reversed { out, outputs, gradients })
    }

    fn of_loss(graph: &Graph, inputs: &[&str]) -> Result<Reversed> {
        let Some(loss) = graph.outputs().first() else {
            return Err(Error::Invalid("expected a loss to differentiate, found no output".into()));
        };
        let ty = graph.ty(loss.value);
        if !ty.dtype.is_float() || ty.rank() > 0 {
            return Err(Error::Invalid(format!(
                "output {:?}: expected a float scalar as the loss, found {ty}\n  \
                 help: the first output is differentiated; reduce it, as by a sum or a mean",
                loss.name
            )));
        }
        Reversed::new(graph, inputs, |out| {
            let mut seeds = vec![None; graph.outputs().len()];
            seeds[0] = Some(out.scalar(ty.dtype, 1.0));
            Ok(seeds)
        })
    }

    fn with_outputs(self) -> Result<Graph> {
        self.out.finish(self.outputs.into_iter().chain(self.gradients))
    }
}

fn float_inputs(graph: &Graph, names: &[&str]) -> Result<Vec<usize>> {
    let positions = find_inputs(graph, names)?;
    for (name, &position) in names.iter().zip(&positions) {
        let ty = graph.ty(graph.inputs()[position].value);
        if !ty.dtype.is_float() {
            let problem = format!("only floats have derivatives, found {ty}");
            return Err(Error::Invalid(format!("input {name:?}: {problem}")));
        }
    }
    Ok(positions)
}

/// The derivative of `value` as a tensor, even if it is zero.
fn or_zeros(derivative: Option<Value>, value: Value, out: &mut Builder) -> Result<Value> {
    derivative.map_or_else(|| zeros_like(value, out), Ok)
}

fn zeros_like(value: Value, out: &mut Builder) -> Result<Value> {
    out.full(out.ty(value).clone(), 0.0)
}

/// A new value of the same type, which no rule sees through. Nothing that is kept may read it.
fn placeholder(like: Value, out: &mut Builder) -> Result<Value> {
    out.apply(Op::Convert(out.dtype(like)), &[like])
}

/// The graph of what `build` makes from inputs with the types of `operands`.
fn graph_of(
    operands: &[Value],
    outer: &Builder,
    build: impl FnOnce(&[Value], &mut Builder) -> Result<Vec<Value>>,
) -> Result<Graph> {
    let mut out = Builder::new();
    let inputs = operands.iter().map(|&operand| out.input("", outer.ty(operand).clone()));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    out.set_name(outer.name());
    let outputs = build(&inputs, &mut out)?;
    out.finish(outputs.into_iter().map(|output| ("", output)))
}

/// The scan by way of which a running product, maximum or minimum is differentiated.
fn as_recurrence(op: &Op, operands: &[Value], out: &Builder) -> Result<Option<Graph>> {
    if !matches!(op, Op::Cumulative { op, .. } if *op != ReduceOp::Sum) {
        return Ok(None);
    }
    let alone = graph_of(operands, out, |inputs, out| out.push(op.clone(), inputs))?;
    expand_sequential_ops(&alone, crate::Room::Caches).map(Some)
}
