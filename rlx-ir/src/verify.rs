//! Checks the invariants that every pass may rely on. In a graph and in each nested graph:
//!
//! 1. Values are numbered densely: the inputs in order, then each node's results in order.
//! 2. Each value records the node that defines it.
//! 3. A node reads only values that are defined before it, so a nested graph is closed.
//! 4. Each node's results have the types that [`Op::result_types`](crate::Op::result_types) gives.
//! 5. Each type is within the limits on size and rank, and graphs nest within their limit.
//! 6. Each output is a value of the graph.
//! 7. Each node has a result that is an output, or that another node reads.

use crate::error::{ensure, label};
use crate::wording::counted;
use crate::{Graph, Node, Result, TensorType, Value};

/// Checks a graph's numbering, order, types and limits, and that it has no unused node.
///
/// A [`Builder`](crate::Builder) upholds all of these, so an error here is a bug in this crate.
pub fn verify(graph: &Graph) -> Result<()> {
    let mut verifier = Verifier { graph, is_used: Vec::new() };
    for port in graph.inputs() {
        verifier.define(port.value, None).map_err(|error| error.at_node("input", &port.name))?;
    }
    for (position, node) in graph.nodes().iter().enumerate() {
        verifier.node(node, position).map_err(|error| error.at_node(node.op.name(), &node.name))?;
    }
    for port in graph.outputs() {
        verifier.read(port.value).map_err(|error| error.at_node("output", &port.name))?;
    }

    let (listed, defined) = (graph.value_count(), verifier.is_used.len());
    ensure!(listed == defined, "the graph lists {listed} values, and defines {defined}");
    for (position, node) in graph.nodes().iter().enumerate() {
        let is_used = node.results.iter().any(|result| verifier.is_used[result.index()]);
        ensure!(is_used, "nothing uses node {}", label(&node.name, position));
    }
    Ok(())
}

struct Verifier<'a> {
    graph: &'a Graph,
    /// One entry for each value that is defined so far.
    is_used: Vec<bool>,
}

impl<'a> Verifier<'a> {
    fn node(&mut self, node: &Node, position: usize) -> Result<()> {
        node.op.graphs().into_iter().try_for_each(|nested| verify(nested))?;
        let operands = node.operands.iter().map(|&operand| self.read(operand));
        let types = node.op.result_types(&operands.collect::<Result<Vec<_>>>()?)?;
        let (expected, found) = (types.len(), node.results.len());
        ensure!(expected == found, "expected {}, found {found}", counted(expected, "result"));
        for (&result, expected) in node.results.iter().zip(&types) {
            let found = self.define(result, Some(position))?;
            ensure!(expected == found, "expected a result of type {expected}, found {found}");
        }
        Ok(())
    }

    fn define(&mut self, value: Value, node: Option<usize>) -> Result<&'a TensorType> {
        let (expected, found) = (self.is_used.len(), value.index());
        ensure!(expected == found, "expected it to define value {expected}, found {found}");
        ensure!(found < self.graph.value_count(), "value {found} has no type");
        let info = &self.graph.values[found];
        ensure!(info.node == node, "value {found} records another definition");
        info.ty.check()?;
        self.is_used.push(false);
        Ok(&info.ty)
    }

    fn read(&mut self, value: Value) -> Result<&'a TensorType> {
        let index = value.index();
        ensure!(index < self.is_used.len(), "value {index} is read before it is defined");
        self.is_used[index] = true;
        Ok(self.graph.ty(value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn complaint(damage: impl FnOnce(&mut Graph)) -> String {
        let text = "rlx 1\ninput x: f32[2]\na = exp(x)\nb = neg(a)\noutput b";
        let mut graph: Graph = text.parse().unwrap();
        assert_eq!(verify(&graph), Ok(()));
        damage(&mut graph);
        verify(&graph).unwrap_err().to_string()
    }

    #[test]
    fn each_broken_invariant_is_found() {
        assert_eq!(
            complaint(|graph| graph.nodes[0].results[0] = Value(2)),
            "exp \"a\": expected it to define value 1, found 2"
        );
        assert_eq!(
            complaint(|graph| graph.values[2].node = Some(0)),
            "neg \"b\": value 2 records another definition"
        );
        assert_eq!(
            complaint(|graph| graph.nodes.swap(0, 1)),
            "neg \"b\": value 1 is read before it is defined"
        );
        assert_eq!(
            complaint(|graph| graph.values[1].ty.shape.clear()),
            "exp \"a\": expected a result of type f32[2], found f32[]"
        );
        assert_eq!(
            complaint(|graph| graph.values[0].ty.shape = vec![1; 65]),
            "input \"x\": a tensor has 65 axes, and the limit is 64"
        );
        assert_eq!(
            complaint(|graph| graph.outputs[0].value = Value(3)),
            "output \"b\": value 3 is read before it is defined"
        );
        assert_eq!(complaint(|graph| graph.outputs[0].value = Value(1)), "nothing uses node \"b\"");
    }
}
