//! Cuts a model into stages where a size depends on data.
//!
//! ```text
//! h = f(x); n = count(h); y = g(h, range(n))   =>   stage 0: x -> n, h    read n    stage 1: h -> y
//! ```
//!
//! The importer builds the whole graph as ever. A stage is a copy of the part that no earlier stage
//! has computed. It also computes every value that later nodes will read, so nothing is done twice.

use std::collections::HashMap;

use rlx_ir::{Builder, Graph, Name, Tensor, Value};

use super::Item;
use super::source::ancestors;
use crate::error::invalid;
use crate::{Result, Stage};

/// Runs a stage, and gives the outputs that are read, or nothing if it failed.
pub type Runner<'r> = &'r mut dyn FnMut(Stage) -> Option<Vec<Tensor>>;

/// The stages so far, and the values that they hand on.
#[derive(Default)]
pub struct Stages<'r> {
    pub runner: Option<Runner<'r>>,
    count: usize,
    /// The name of each input of the model, and of each output of a stage.
    available: HashMap<Value, Name>,
    /// How many `%` start the name of an output: more than start that of any input.
    marks: usize,
    /// Outermost first.
    open: Vec<OpenGraph>,
}

/// An ONNX graph that is being imported.
#[derive(Default)]
struct OpenGraph {
    /// The position of the node that is being imported.
    position: usize,
    /// What it has defined since the last stage, with the position of the last node to read each.
    defined: Vec<(Item, usize)>,
}

impl Stages<'_> {
    /// Records an input of the model.
    pub fn supply(&mut self, input: Value, name: Name) {
        self.marks = self.marks.max(name.len() - name.trim_start_matches('%').len());
        self.available.insert(input, name);
    }

    /// Whether any stage has run.
    pub fn any(&self) -> bool {
        self.count > 0
    }

    pub fn open_graph(&mut self) {
        self.open.push(OpenGraph::default());
    }

    pub fn close_graph(&mut self) {
        self.open.pop();
    }

    /// Moves on to the next node of the innermost graph.
    pub fn advance(&mut self) {
        self.innermost().position += 1;
    }

    /// Notes that nodes of the innermost graph read `item`, up to the one at `last_use`.
    pub fn hold(&mut self, item: Item, last_use: usize) {
        self.innermost().defined.push((item, last_use));
    }

    /// Notes that the present node's rule will use `value` after it has read a size.
    pub fn keep(&mut self, value: Value) {
        let position = self.innermost().position;
        self.hold(Item::Tensor(value), position);
    }

    fn innermost(&mut self) -> &mut OpenGraph {
        self.open.last_mut().expect("a graph is open")
    }

    /// The values behind all that was defined since the last stage and is still to be read.
    pub fn take_live(&mut self, b: &Builder) -> Vec<Value> {
        let mut live = Vec::new();
        for OpenGraph { position, defined } in &mut self.open {
            for (item, _) in defined.drain(..).filter(|(_, last_use)| last_use >= position) {
                match item {
                    Item::Tensor(value) | Item::Narrow(value, _) => live.push(value),
                    Item::Absent => {}
                    Item::Sequence(sequence) => live.extend(sequence.blocks()),
                }
            }
        }
        // A view is made again where it is wanted, at no cost.
        for value in &mut live {
            while let Some(view) = b.producer(*value).filter(|node| node.op.is_view()) {
                *value = view.operands[0];
            }
        }
        live
    }

    /// Runs a stage that computes `wanted` and `live`, and gives the former.
    pub fn read(&mut self, b: &Builder, wanted: &[Value], live: &[Value]) -> Result<Vec<Tensor>> {
        let fresh = live.iter().filter(|value| !self.available.contains_key(value));
        let mut fresh: Vec<Value> =
            fresh.filter(|value| !wanted.contains(value)).copied().collect();
        fresh.sort_unstable();
        fresh.dedup();
        let prefix = "%".repeat(self.marks + 1);
        let name = |position| Name::from(format!("{prefix}{}.{position}", self.count));
        let values = wanted.iter().chain(&fresh).enumerate();
        let outputs: Vec<_> = values.map(|(position, &value)| (name(position), value)).collect();

        let stage = Stage { graph: self.extract(b, &outputs)?, reads: wanted.len() };
        self.available.extend(outputs.into_iter().map(|(name, value)| (value, name)));
        self.count += 1;
        let tensors = self.runner.as_mut().and_then(|run| run(stage));
        tensors.ok_or_else(|| invalid!("a stage of the model failed"))
    }

    /// The graph that computes `outputs` from what is available.
    pub fn extract(&self, b: &Builder, outputs: &[(Name, Value)]) -> Result<Graph> {
        let wanted: Vec<Value> = outputs.iter().map(|&(_, value)| value).collect();
        let missing = ancestors(b, &wanted, |value| self.available.contains_key(&value));
        let mut nodes: Vec<_> = missing.into_iter().filter_map(|value| b.producer(value)).collect();
        nodes.dedup_by_key(|node| node.results[0]);

        let (mut stage, mut copies) = (Builder::new(), HashMap::new());
        for &value in nodes.iter().flat_map(|node| &node.operands).chain(&wanted) {
            if let Some(name) = self.available.get(&value).filter(|_| !copies.contains_key(&value))
            {
                copies.insert(value, stage.input(name, b.ty(value).clone())?);
            }
        }
        for node in nodes {
            let operands: Vec<Value> = node.operands.iter().map(|value| copies[value]).collect();
            stage.set_name(node.name.clone());
            let results = stage.push(node.op.clone(), &operands)?;
            copies.extend(node.results.iter().copied().zip(results));
        }
        Ok(stage.finish(outputs.iter().map(|(name, value)| (name.clone(), copies[value])))?)
    }
}
