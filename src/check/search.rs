//! Finds the node of one graph at which a difference or a NaN begins, and looks inside it.

use rlx_ir::{Builder, Graph, Node, Op, Tensor, Value};

use super::agreement::{Judge, Outcome, element_name, first_nan, spelled};
use super::interpreter::Interpreter;
use super::{Finding, Place};
use crate::{Compiler, Result};

#[derive(Clone, Copy)]
pub(super) struct Search<'a> {
    pub interpreter: &'a Interpreter,
    pub sought: Sought<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Sought<'a> {
    Difference(&'a Compiler, Judge),
    Nan,
}

/// A graph, and the interpreter's tensor for each of its values.
pub(super) struct Interpreted<'g> {
    graph: &'g Graph,
    values: Vec<Tensor>,
}

impl Interpreted<'_> {
    pub fn tensors(&self, values: &[Value]) -> Vec<Tensor> {
        values.iter().map(|value| self.values[value.index()].clone()).collect()
    }
}

impl Search<'_> {
    pub fn interpret<'g>(self, graph: &'g Graph, inputs: &[Tensor]) -> Result<Interpreted<'g>> {
        let mut run = Interpreted { graph, values: inputs.to_vec() };
        for node in graph.nodes() {
            run.values.extend(self.interpreter.evaluate(&node.op, &run.tensors(&node.operands))?);
        }
        Ok(run)
    }

    /// Runs a graph on the device. If an output is not as wanted, gives its position and says how.
    pub fn difference_in(
        self,
        graph: &Graph,
        inputs: &[Tensor],
        wanted: &[Tensor],
    ) -> Result<Option<(usize, String)>> {
        let Sought::Difference(compiler, judge) = self.sought else { return Ok(None) };
        let got = &compiler.compile(graph)?.until(self.interpreter.cancel()).run(inputs)?;
        judge.first_difference(self.interpreter, &Outcome { graph, inputs, got, wanted })
    }

    /// Where it begins, unless the graph's outputs do not show it.
    pub fn within(self, run: &Interpreted<'_>) -> Result<Option<Finding>> {
        let found = match self.sought {
            Sought::Difference(..) => parting_node(self, run)?,
            Sought::Nan => match source_of_nan(run) {
                Some(value) => match run.graph.producer(value) {
                    Some(node) => Some((node, describe_nan(run, node, value))),
                    None => return Ok(Some(nan_in_input(run, value))),
                },
                None => None,
            },
        };
        let Some((node, detail)) = found else { return Ok(None) };
        let (step, inner) = self.inside(node, &run.tensors(&node.operands))?;
        let mut finding = inner.unwrap_or(Finding { path: Vec::new(), detail });
        finding.path.insert(0, Place { op: node.op.name(), name: node.name.clone(), step });
        Ok(Some(finding))
    }

    /// The step of a loop, and the place within a nested graph, as far as they can be told.
    fn inside(self, node: &Node, operands: &[Tensor]) -> Result<(Option<usize>, Option<Finding>)> {
        match &node.op {
            Op::Scan(_) | Op::While(_) => self.in_loop(&node.op, operands),
            Op::If(branch) => {
                let holds = operands[0].to_i64()[0] != 0;
                let taken = if holds { &branch.then_branch } else { &branch.else_branch };
                Ok((None, self.within(&self.interpret(taken, &operands[1..])?)?))
            }
            Op::ScanBackward(_) => {
                let alone = graph_of(operands, |b, inputs| {
                    b.set_name(node.name.clone());
                    b.push(node.op.clone(), inputs)
                })?;
                let scans = rlx_opt::expand_backward_sweeps(&alone, rlx_opt::Room::Caches)?;
                Ok((None, self.within(&self.interpret(&scans, operands)?)?))
            }
            _ => Ok((None, None)),
        }
    }
}

/// The graph that takes tensors like these, and gives what `build` makes of them.
pub(super) fn graph_of(
    inputs: &[Tensor],
    build: impl FnOnce(&mut Builder, &[Value]) -> rlx_ir::Result<Vec<Value>>,
) -> rlx_ir::Result<Graph> {
    let mut b = Builder::new();
    let inputs = inputs.iter().map(|tensor| b.input("", tensor.ty().clone()));
    let inputs = inputs.collect::<rlx_ir::Result<Vec<_>>>()?;
    let outputs = build(&mut b, &inputs)?;
    b.finish(outputs.into_iter().map(|value| ("", value)))
}

/// The least count up to `all` for which `differs` gives something, where one less gives nothing.
pub(super) fn bisect<T>(
    all: usize,
    mut differs: impl FnMut(usize) -> Result<Option<T>>,
) -> Result<Option<(usize, T)>> {
    let Some(found) = differs(all)?.filter(|_| all > 0) else { return Ok(None) };
    let (mut agreeing, mut differing) = (0, (all, found));
    while differing.0 - agreeing > 1 {
        let middle = agreeing.midpoint(differing.0);
        match differs(middle)? {
            Some(found) => differing = (middle, found),
            None => agreeing = middle,
        }
    }
    Ok(Some(differing))
}

/// Compiles the first so many nodes together, so that they fuse much as they do in the whole graph.
fn parting_node<'g>(
    search: Search<'_>,
    run: &Interpreted<'g>,
) -> Result<Option<(&'g Node, String)>> {
    let (graph, inputs) = (run.graph, run.tensors(&run.graph.input_values()));
    let found = bisect(graph.nodes().len(), |count| {
        let (first, rest) = graph.nodes().split_at(count);
        let mut live = graph.output_values();
        live.extend(rest.iter().flat_map(|node| &node.operands));
        let defined = inputs.len() + first.iter().map(|node| node.results.len()).sum::<usize>();
        let is_computed = |value: &Value| {
            graph.producer(*value).is_some_and(|node| !matches!(node.op, Op::Constant(_)))
        };
        live.retain(|value| value.index() < defined && is_computed(value));
        live.sort_unstable();
        live.dedup();
        let beginning = graph_of(&inputs, |b, inputs| {
            let mut copies = inputs.to_vec();
            for node in first {
                let operands: Vec<Value> =
                    node.operands.iter().map(|x| copies[x.index()]).collect();
                b.set_name(node.name.clone());
                copies.extend(b.push(node.op.clone(), &operands)?);
            }
            Ok(live.iter().map(|value| copies[value.index()]).collect())
        })?;
        let difference = search.difference_in(&beginning, &inputs, &run.tensors(&live))?;
        Ok(difference.map(|(position, detail)| (live[position], detail)))
    })?;
    Ok(found.and_then(|(_, (value, detail))| Some((graph.producer(value)?, detail))))
}

/// The earliest value with a NaN that reaches an output through other values with one.
fn source_of_nan(run: &Interpreted<'_>) -> Option<Value> {
    let mut is_visited = vec![false; run.graph.value_count()];
    let (mut pending, mut earliest) = (run.graph.output_values(), None);
    while let Some(value) = pending.pop() {
        let was_visited = std::mem::replace(&mut is_visited[value.index()], true);
        if !was_visited && first_nan(&run.values[value.index()]).is_some() {
            earliest = Some(earliest.map_or(value, |other: Value| other.min(value)));
            pending.extend(run.graph.producer(value).into_iter().flat_map(|node| &node.operands));
        }
    }
    earliest
}

fn describe_nan(run: &Interpreted<'_>, node: &Node, value: Value) -> String {
    let tensor = &run.values[value.index()];
    let position = first_nan(tensor).expect("it has a NaN");
    let place = format!("{} is NaN", element_name(tensor, position));
    if !node.op.is_elementwise() {
        return place;
    }
    let operands = run.tensors(&node.operands);
    let operands: Vec<String> = operands.iter().map(|operand| spelled(operand, position)).collect();
    format!("{place}, from {}", operands.join(" and "))
}

fn nan_in_input(run: &Interpreted<'_>, input: Value) -> Finding {
    let (tensor, port) = (&run.values[input.index()], &run.graph.inputs()[input.index()]);
    let element = element_name(tensor, first_nan(tensor).expect("it has a NaN"));
    let place = Place { op: "input", name: port.name.clone(), step: None };
    Finding { path: vec![place], detail: format!("{element} is NaN") }
}
