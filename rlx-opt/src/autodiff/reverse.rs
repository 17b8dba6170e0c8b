//! Reverse mode: copies a graph, and then goes back over its nodes with the cotangents.

use std::collections::BTreeSet;

use rlx_ir::{Builder, Graph, If, Node, Op, Result, Value};

use super::sum::Sums;
use super::tangent::{Primal, tangent};
use super::transpose::transpose;
use super::{as_recurrence, bounded_while, custom, or_zeros, placeholder, sweep};
use crate::flow::{Flow, Passing};
use crate::rewrite::{Copier, kept, placed};

/// A graph that has been copied, and can be gone back over.
pub struct Tape<'g> {
    graph: &'g Graph,
    copy: Copier<'g>,
    /// Stands for the tangent of each value that varies with the wanted inputs.
    tangents: Vec<Option<Value>>,
}

impl<'g> Tape<'g> {
    pub fn record(
        graph: &'g Graph,
        arguments: &[Value],
        wanted: &[bool],
        out: &mut Builder,
    ) -> Result<Self> {
        let mut copy = Copier::new(graph, arguments);
        copy.nodes(out, |_| true)?;
        let seeds = kept(&graph.input_values(), wanted);
        let varied = Flow::new(graph, Passing::Derivative).downstream(seeds);
        let tangent = |value| varied[value].then(|| placeholder(copy.get(value), out)).transpose();
        let tangents = graph.values().map(tangent).collect::<Result<_>>()?;
        Ok(Tape { graph, copy, tangents })
    }

    pub fn outputs(&self) -> Vec<Value> {
        self.copy.all(&self.graph.output_values())
    }

    /// The cotangent of each input, given that of each output.
    pub fn pull_back(
        &self,
        seeds: &[Option<Value>],
        out: &mut Builder,
    ) -> Result<Vec<Option<Value>>> {
        let mut sums = Sums::default();
        sums.add_each(&self.tangents_of(&self.graph.output_values()), seeds);
        for node in self.graph.nodes().iter().rev() {
            out.set_name(node.name.clone());
            let cotangents = sums.take_each(&self.tangents_of(&node.results), out)?;
            if cotangents.iter().any(Option::is_some) {
                self.pull_node(node, &cotangents, &mut sums, out)?;
            }
        }
        sums.take_each(&self.tangents_of(&self.graph.input_values()), out)
    }

    fn tangents_of(&self, values: &[Value]) -> Vec<Option<Value>> {
        values.iter().map(|value| self.tangents[value.index()]).collect()
    }

    fn pull_node(
        &self,
        node: &Node,
        cotangents: &[Option<Value>],
        sums: &mut Sums,
        out: &mut Builder,
    ) -> Result<()> {
        let (operands, tangents) =
            (self.copy.all(&node.operands), self.tangents_of(&node.operands));
        let wanted = present(&tangents);
        let through = |graph: &Graph, out: &mut Builder| {
            Tape::record(graph, &operands, &wanted, out)?.pull_back(cotangents, out)
        };
        let pulled = match (&node.op, as_recurrence(&node.op, &operands, out)?) {
            (_, Some(recurrence)) => through(&recurrence, out)?,
            (Op::While(repeat), _) => {
                through(&bounded_while::as_scan(repeat, &operands, out)?, out)?
            }
            (Op::If(branch), _) => pull_if(branch, &operands, &wanted, cotangents, out)?,
            (Op::Scan(scan), _) => sweep::pull_scan(scan, &operands, &wanted, cotangents, out)?,
            (op, _) => {
                let primal =
                    Primal { op, operands: &operands, results: &self.copy.all(&node.results) };
                let Op::Custom(op) = op else {
                    return pull_primitive(primal, &tangents, cotangents, sums, out);
                };
                custom::pull(op, primal, cotangents, out)?
            }
        };
        sums.add_each(&tangents, &pulled);
        Ok(())
    }
}

/// Builds the node's tangent rule, and transposes that node by node. The rule itself goes unread.
fn pull_primitive(
    primal: Primal<'_>,
    tangents: &[Option<Value>],
    cotangents: &[Option<Value>],
    sums: &mut Sums,
    out: &mut Builder,
) -> Result<()> {
    let start = placeholder(primal.results[0], out)?;
    let results = tangent(primal, tangents, out)?;
    sums.add_each(&results, cotangents);

    let mut built = BTreeSet::new();
    let mut pending: Vec<Value> = results.into_iter().flatten().collect();
    while let Some(value) = pending.pop() {
        if value > start && built.insert(value) {
            pending.extend(out.producer(value).into_iter().flat_map(|node| &node.operands));
        }
    }
    let mut linear: BTreeSet<Value> = tangents.iter().flatten().copied().collect();
    let mut nodes = Vec::new();
    for node in built.into_iter().filter_map(|value| out.producer(value)) {
        if node.operands.iter().any(|operand| linear.contains(operand)) {
            linear.extend(&node.results);
            nodes.push(node.clone());
        }
    }
    for node in nodes.iter().rev() {
        if let Some(cotangent) = sums.take(node.results[0], out)? {
            transpose(node, &|operand| linear.contains(&operand), cotangent, sums, out)?;
        }
    }
    Ok(())
}

/// Only the branch that was taken is run again and gone back over.
fn pull_if(
    branch: &If,
    operands: &[Value],
    wanted: &[bool],
    cotangents: &[Option<Value>],
    out: &mut Builder,
) -> Result<Vec<Option<Value>>> {
    let [in_then, in_else] = [&branch.then_branch, &branch.else_branch].map(|side| {
        let seeds = kept(&side.output_values(), &present(cotangents));
        Flow::new(side, Passing::Derivative).upstream(seeds)
    });
    let arguments = &operands[1..];
    let is_needed = |(input, &wanted)| wanted && (in_then[input] || in_else[input]);
    let needed: Vec<bool> = branch.then_branch.values().zip(&wanted[1..]).map(is_needed).collect();
    let side = |graph, out: &mut Builder| {
        let pulled = Tape::record(graph, arguments, &needed, out)?.pull_back(cotangents, out)?;
        as_tensors(&pulled, arguments, &needed, out)
    };
    let results = out.if_else(
        operands[0],
        |out| side(&branch.then_branch, out),
        |out| side(&branch.else_branch, out),
    )?;
    Ok([vec![None], placed(&needed, &results)].concat())
}

/// Which derivatives may be other than zero.
pub fn present(derivatives: &[Option<Value>]) -> Vec<bool> {
    derivatives.iter().map(Option::is_some).collect()
}

/// The derivatives of the `values` that are `needed`, with zeros written out.
pub fn as_tensors(
    derivatives: &[Option<Value>],
    values: &[Value],
    needed: &[bool],
    out: &mut Builder,
) -> Result<Vec<Value>> {
    let pairs = kept(derivatives, needed).into_iter().zip(kept(values, needed));
    pairs.map(|(derivative, value)| or_zeros(derivative, value, out)).collect()
}
