//! RLX's own derivatives, of graphs with marks and of pooling.

use rlx::functions::gradients::remove_marks;
use rlx::functions::products::{Sweep, reduce_windows};
use rlx::ir::{Error, Result};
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
    let (part, inputs) = copy_inputs(graph)?;
    let seeds = |b: &mut Builder| {
        let outputs = named(graph, b.inline(graph, &inputs)?);
        Ok(seeded.iter().map(|&position| outputs[position].clone()).collect())
    };
    let pulled = rlx::vjp(&finish(part, seeds)?, &names)?;

    let (whole, inputs) = copy_inputs(&pulled)?;
    remove_marks(&finish(whole, |b| {
        let gradients = named(&pulled, b.inline(&pulled, &inputs)?).split_off(seeded.len());
        let outputs = named(graph, b.inline(graph, &inputs[..graph.inputs().len()])?);
        Ok([if primal { outputs } else { Vec::new() }, gradients].concat())
    })?)
}

fn copy_inputs(graph: &Graph) -> Result<(Builder, Vec<Value>)> {
    let mut b = Builder::new();
    let inputs =
        graph.inputs().iter().map(|port| b.input(&port.name, graph.ty(port.value).clone()));
    inputs.collect::<Result<_>>().map(|inputs| (b, inputs))
}

fn named(graph: &Graph, outputs: Vec<Value>) -> Vec<(Name, Value)> {
    graph.outputs().iter().map(|port| port.name.clone()).zip(outputs).collect()
}

fn finish(
    mut b: Builder,
    outputs: impl FnOnce(&mut Builder) -> Result<Vec<(Name, Value)>>,
) -> Result<Graph> {
    let outputs = outputs(&mut b)?;
    b.finish(outputs)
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
