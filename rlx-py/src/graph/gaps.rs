//! Gaps: branches that could not be translated, which do no harm if they prove never to be taken.

use std::sync::Arc;

use rlx::ir::Result;
use rlx::ir::custom::CustomOp;
use rlx::{Builder, Graph, Op, TensorType, Value};

/// A gap is a custom op whose name is this and its number.
const PREFIX: &str = "rlx.gap.";

/// Stands for values of these types.
pub fn gap(b: &mut Builder, number: usize, types: Vec<TensorType>) -> Result<Vec<Value>> {
    if types.is_empty() {
        return Ok(Vec::new());
    }
    let op = CustomOp::new(&format!("{PREFIX}{number}"), move |_, _| Ok(types.clone()))
        .function(|_| Err("this branch could not be translated".into()));
    b.push(Op::Custom(Arc::new(op).with_attributes(&[])?), &[])
}

/// The number of a gap that the graph has.
pub fn find(graph: &Graph) -> Option<usize> {
    graph.nodes().iter().find_map(|node| match &node.op {
        Op::Custom(op) => op.name().strip_prefix(PREFIX)?.parse().ok(),
        op => op.graphs().into_iter().find_map(|nested| find(nested)),
    })
}
