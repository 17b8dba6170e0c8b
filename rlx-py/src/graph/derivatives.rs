//! RLX's own derivatives, of graphs with marks and of pooling.

use rlx::functions::gradients::{remove_marks, stop_gradient};
use rlx::functions::products::{Sweep, reduce_windows};
use rlx::ir::{Error, Port, Result};
use rlx::{Builder, Graph, Name, ReduceOp, Value};

pub fn value_and_grad(graph: &Graph, names: &[String]) -> Result<Graph> {
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    remove_marks(&rlx::value_and_grad(graph, &names)?)
}

/// An output with no seed gets no cotangent at all: one of zeros could meet an infinite slope.
pub fn vjp(graph: &Graph, names: &[String], seeded: &[usize], primal: bool) -> Result<Graph> {
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    if let Some(position) = seeded.iter().find(|&&position| position >= graph.outputs().len()) {
        return Err(Error::Invalid(format!("the graph has no output {position}")));
    }
    // The outputs come from the graph that is differentiated, so that each loop goes forward once.
    let mut part = Builder::new();
    let inputs = declare(graph, graph.inputs(), &mut part)?;
    let values = part.inline(graph, &inputs)?;
    let ports = if primal { graph.outputs() } else { &[] };
    let mut outputs: Vec<(Name, Value)> =
        seeded.iter().map(|&at| (graph.outputs()[at].name.clone(), values[at])).collect();
    let seeds = outputs.iter().filter(|(_, value)| part.dtype(*value).is_float()).count();
    for (port, &value) in ports.iter().zip(&values) {
        outputs.push((format!("value_{}", port.name).into(), stop_gradient(&mut part, value)?));
    }
    let pulled = rlx::vjp(&part.finish(outputs)?, &names)?;

    let (mut whole, (taken, unread)) =
        (Builder::new(), pulled.inputs().split_at(inputs.len() + seeds));
    let mut arguments = declare(&pulled, taken, &mut whole)?;
    for port in unread {
        arguments.push(whole.full(pulled.ty(port.value).clone(), 0.0)?);
    }
    let results = whole.inline(&pulled, &arguments)?.split_off(seeded.len());
    let names = ports.iter().chain(&pulled.outputs()[seeded.len() + ports.len()..]);
    remove_marks(&whole.finish(names.map(|port| port.name.clone()).zip(results))?)
}

/// Gives `b` these inputs of a graph.
fn declare(graph: &Graph, inputs: &[Port], b: &mut Builder) -> Result<Vec<Value>> {
    inputs.iter().map(|port| b.input(&port.name, graph.ty(port.value).clone())).collect()
}

/// Which way a derivative passes through the greatest or least element of each window.
#[derive(Clone, Copy)]
pub enum Mode {
    /// From the elements to the windows.
    Forward,
    /// From the windows to the elements.
    Reverse,
}

/// The derivative of pooling `x`, applied to `derivative`.
pub fn pooling(
    b: &mut Builder,
    op: ReduceOp,
    [x, derivative]: [Value; 2],
    (window, sweeps): (&[usize], &[Sweep]),
    mode: Mode,
) -> Result<Value> {
    let mut inner = Builder::new();
    inner.set_name(b.name());
    let input = inner.input("x", b.ty(x).clone())?;
    let pooled = reduce_windows(&mut inner, op, input, window, sweeps)?;
    let graph = inner.finish([("y", pooled)])?;
    let graph = match mode {
        Mode::Forward => rlx::jvp(&graph, &["x"])?,
        Mode::Reverse => rlx::vjp(&graph, &["x"])?,
    };
    Ok(b.inline(&graph, &[x, derivative])?[1])
}
