//! Graphs and files past the limits are refused before anything is built for them.

use std::sync::Arc;

use rlx_ir::{Builder, DType, Graph, If, MAX_NODES, Op, Result, TensorType};

/// A graph whose one node runs `graph` in both branches, so that its size doubles and its memory
/// does not.
fn doubled(graph: Graph) -> Result<Graph> {
    let (mut b, graph) = (Builder::new(), Arc::new(graph));
    let x = b.input("x", TensorType::new(DType::Bool, []))?;
    let y = b.apply(Op::If(If { then_branch: graph.clone(), else_branch: graph }), &[x, x])?;
    b.finish([("y", y)])
}

fn doubled_often(times: usize) -> Result<Graph> {
    let identity = "rlx 1\ninput x: bool[]\noutput x".parse()?;
    (0..times).try_fold(identity, |graph, _| doubled(graph))
}

#[test]
fn a_nested_graph_counts_wherever_it_is_used() {
    assert_eq!(doubled_often(19).unwrap().size(), 3 * (1 << 19) - 2);
    let error = doubled_often(20).unwrap_err().to_string();
    assert_eq!(error, "if: the graph is too large: the limit is 2000000 nodes");
}

#[test]
fn inlined_nodes_count() {
    let (large, mut b) = (doubled_often(19).unwrap(), Builder::new());
    let x = b.input("x", TensorType::new(DType::Bool, [])).unwrap();
    b.inline(&large, &[x]).unwrap();
    assert!(b.inline(&large, &[x]).unwrap_err().to_string().contains("the graph is too large"));
}

#[test]
fn a_text_with_too_many_nodes_is_refused_before_its_first_is_read() {
    let text = format!("rlx 1\n# comment\n{}", "x\n".repeat(MAX_NODES + 1));
    let error = text.parse::<Graph>().unwrap_err().to_string();
    assert!(error.starts_with("line 2000003: the graph is too large"), "{error}");
}
