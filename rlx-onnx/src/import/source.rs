//! Classifies a value by what it takes to know it during the import.

use std::collections::BTreeSet;

use rlx_ir::{Builder, Node, Op, Tensor, UnaryOp, Value};

/// The most elements of an input that may be pinned. A cache keeps and compares their values, and
/// the longest list of sizes, the pads of a tensor of the highest rank, has half as many.
pub const SMALL_ELEMENTS: usize = 256;

/// The most elements that an op may read or write if it is evaluated without a need.
const CHEAP_ELEMENTS: usize = 4096;

/// The most elements of a computed list, such as a shape, that are all read for one of them.
const LISTED_ELEMENTS: usize = 8;

/// What it takes to know a value, easiest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// A little work on literals.
    Constant,
    /// A little work on inputs that are one integer or bool each, such as a mode or a sample rate.
    Settings,
    /// Much work on literals, or a loop on literals and settings.
    Laborious,
    /// A little arithmetic on small inputs.
    SmallInputs,
    /// Running a part of the model.
    Data,
    /// It differs between the steps of a loop.
    Step,
}

impl Source {
    pub fn of_input(tensor: &Tensor) -> Source {
        match tensor.ty().elements() {
            1 if !tensor.dtype().is_float() => Source::Settings,
            0..=SMALL_ELEMENTS => Source::SmallInputs,
            _ => Source::Data,
        }
    }

    /// The source of a node's results, given the hardest of its operands'.
    pub fn of_node(b: &Builder, node: &Node, operands: Source) -> Source {
        let is_cheap = is_cheap(b, node);
        match operands {
            // Pinning these inputs would make a new program for each value of them, to no end.
            Source::SmallInputs if !is_cheap || summarizes(b, node) => Source::Data,
            Source::Settings if !is_small(b, node) && node.op.graphs().is_empty() => Source::Data,
            Source::Constant | Source::Settings if !is_cheap => Source::Laborious,
            unchanged => unchanged,
        }
    }
}

/// Whether a node may be evaluated without counting the work.
pub fn is_cheap(b: &Builder, node: &Node) -> bool {
    matches!(node.op, Op::Constant(_))
        || node.op.graphs().is_empty() && !matches!(node.op, Op::Custom(_)) && is_small(b, node)
}

/// Whether reading a node's operands is as good as reading its results, as in shape arithmetic.
pub fn is_transparent(b: &Builder, node: &Node) -> bool {
    let most = b.ty(node.results[0]).elements().max(LISTED_ELEMENTS);
    is_cheap(b, node)
        && !summarizes(b, node)
        && !matches!(node.op, Op::Compare(_))
        && node.operands.iter().all(|&operand| b.ty(operand).elements() <= most)
}

fn is_small(b: &Builder, node: &Node) -> bool {
    node.operands.iter().chain(&node.results).all(|&value| b.ty(value).elements() <= CHEAP_ELEMENTS)
}

/// Whether very many operands give the same results.
fn summarizes(b: &Builder, node: &Node) -> bool {
    let is_float = |value: &Value| b.dtype(*value).is_float();
    let rounds = matches!(node.op, Op::Unary(UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round));
    let combines = matches!(
        node.op,
        Op::Reduce { .. } | Op::WindowReduce { .. } | Op::Dot { .. } | Op::Sort { .. }
    );
    rounds || combines || node.operands.iter().any(is_float) && !node.results.iter().any(is_float)
}

/// `values` and all that they depend on, operands first, as far back as the values that are `done`.
pub fn ancestors(b: &Builder, values: &[Value], done: impl Fn(Value) -> bool) -> Vec<Value> {
    let mut found = BTreeSet::new();
    let mut pending = values.to_vec();
    while let Some(value) = pending.pop() {
        if !done(value) && found.insert(value) {
            pending.extend(b.producer(value).into_iter().flat_map(|node| &node.operands));
        }
    }
    found.into_iter().collect()
}
