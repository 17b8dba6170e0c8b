//! If: the chosen side where a setting decides or no one branch fits both, and otherwise a branch.

use std::cell::RefCell;

use rlx_ir::{Builder, Value};

use super::as_condition;
use crate::Result;
use crate::file::Graph;
use crate::import::{Call, Importer, Item, tensor_outputs};

pub fn branch(b: &mut Builder, call: &mut Call) -> Result<Vec<Item>> {
    let condition = as_condition(b, call.input(0)?)?;
    let branches: [&Graph; 2] = [call.required("then_branch")?, call.required("else_branch")?];
    let (importer, node) = (&mut *call.importer, std::ptr::from_ref(call.node));
    if !importer.known.is_knowable(b, condition) {
        return both(b, importer, condition, branches);
    }
    // On a GPU a run-time branch is a host op, which here could be the whole model.
    let is_mode = importer.nesting == 0 && importer.known.follows_from_settings(b, condition);
    let is_settled = is_mode || importer.known.constant(b, condition)?.is_some();
    if !is_settled && !importer.unlike_branches.contains(&node) {
        // A failure is no error yet: the other side may be meant for inputs of other shapes.
        if let Ok(results) = importer.attempt(|importer| both(b, importer, condition, branches)) {
            return Ok(results);
        }
        importer.unlike_branches.insert(node);
    }
    let holds = importer.known.require(b, condition, "the condition")?.to_i64() == [1];
    importer.subgraph(b, branches[usize::from(!holds)], &[])
}

fn both(
    b: &mut Builder,
    importer: &mut Importer,
    condition: Value,
    branches: [&Graph; 2],
) -> Result<Vec<Item>> {
    // The builder runs one closure after the other, which the borrow checker cannot see.
    let importer = RefCell::new(importer);
    let import = |b: &mut Builder, graph: &Graph| {
        tensor_outputs(&graph.outputs, &importer.borrow_mut().body(b, graph, &[])?)
    };
    let results = b.try_if(condition, |b| import(b, branches[0]), |b| import(b, branches[1]))?;
    Ok(results.into_iter().map(Item::Tensor).collect())
}
