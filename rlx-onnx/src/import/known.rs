//! Finds values during the import, on demand: by pinning small inputs, or by running a stage.

use std::collections::{BTreeSet, HashMap};

use rlx_ir::{Budget, Builder, Name, Op, Tensor, Value};

use super::source::{SMALL_ELEMENTS, Source, ancestors, is_cheap, is_transparent};
use super::stages::Stages;
use crate::Result;
use crate::error::invalid;

/// The work that one import may spend on ops that are not cheap: under a second's.
const MOST_OPERATIONS: usize = 1 << 26;

/// The values that are known during the import.
pub struct Known<'r> {
    pub stages: Stages<'r>,
    inputs: HashMap<Value, (Name, Tensor)>,
    pinned: Vec<Value>,
    sources: HashMap<Value, Source>,
    /// What the interpreter has computed.
    tensors: HashMap<Value, Tensor>,
    /// What stages have computed.
    read: HashMap<Value, Tensor>,
    budget: Budget,
}

impl Default for Known<'_> {
    fn default() -> Self {
        let (stages, inputs, pinned, sources, tensors, read) = Default::default();
        let budget = Budget::new(MOST_OPERATIONS);
        Known { stages, inputs, pinned, sources, tensors, read, budget }
    }
}

/// A point in the history of the pinned inputs.
#[derive(Clone, Copy)]
pub struct PinMark(usize);

impl Known<'_> {
    /// Records what was supplied for an input of the model.
    pub fn supply(&mut self, input: Value, name: Name, tensor: Tensor) {
        self.sources.insert(input, Source::of_input(&tensor));
        self.stages.supply(input, name.clone());
        self.inputs.insert(input, (name, tensor));
    }

    /// The inputs whose values were read, in the model's order.
    pub fn pinned(mut self) -> Vec<Name> {
        self.pinned.sort_unstable();
        self.pinned.iter().map(|input| self.inputs[input].0.clone()).collect()
    }

    /// The present point, for [`Known::forget_since`].
    pub fn mark(&self) -> PinMark {
        PinMark(self.pinned.len())
    }

    /// Unpins the inputs that were pinned after `mark`.
    pub fn forget_since(&mut self, PinMark(count): PinMark) {
        if self.pinned.len() > count {
            self.pinned.truncate(count);
            self.tensors.retain(|value, _| self.sources[value] == Source::Constant);
        }
    }

    /// The value, if it depends on no input and is cheap to compute.
    pub fn constant(&mut self, b: &Builder, value: Value) -> Result<Option<Tensor>> {
        let is_constant = self.source(b, value) == Source::Constant;
        is_constant.then(|| self.require(b, value, "a constant")).transpose()
    }

    /// Whether the value follows cheaply from literals and inputs of one integer or bool.
    pub fn follows_from_settings(&mut self, b: &Builder, value: Value) -> bool {
        self.source(b, value) <= Source::Settings
    }

    /// Whether [`Known::require`] can give the value without running a stage.
    pub fn is_pinnable(&mut self, b: &Builder, value: Value) -> bool {
        self.source(b, value) <= Source::SmallInputs
    }

    /// Whether [`Known::require`] can give the value.
    pub fn is_knowable(&mut self, b: &Builder, value: Value) -> bool {
        let hardest = if self.stages.runner.is_some() { Source::Data } else { Source::SmallInputs };
        self.source(b, value) <= hardest
    }

    /// The value, for which inputs are pinned or a stage is run if need be. `what` names it in the error.
    pub fn require(&mut self, b: &Builder, value: Value, what: &str) -> Result<Tensor> {
        let obstacle = if self.is_knowable(b, value) {
            self.read_data(b, value)?;
            match self.evaluate(b, value) {
                Err(rlx_ir::Error::OverBudget) => format!(
                    "it was not found within the {MOST_OPERATIONS} operations that an import may take"
                ),
                outcome => return Ok(outcome?),
            }
        } else if self.source(b, value) == Source::Data {
            "it depends on data\n  help: such a model is no one graph, and `Model` runs it in stages".into()
        } else {
            "it changes from step to step of a loop".into()
        };
        Err(invalid!("shapes are static, so {what} must be known before the run, but {obstacle}"))
    }

    /// A literal in place of a few integers or bools that are computed from literals alone.
    pub fn fold_shape_arithmetic(&mut self, b: &mut Builder, value: Value) -> Result<Value> {
        let ty = b.ty(value);
        let is_literal = b.producer(value).is_some_and(|node| matches!(node.op, Op::Constant(_)));
        if is_literal || ty.dtype.is_float() || ty.rank() > 1 || ty.elements() > SMALL_ELEMENTS {
            return Ok(value);
        }
        Ok(self.constant(b, value)?.map_or(value, |tensor| b.constant(tensor)))
    }

    fn source(&mut self, b: &Builder, value: Value) -> Source {
        for value in ancestors(b, &[value], |value| self.sources.contains_key(&value)) {
            let Some(node) = b.producer(value) else {
                // The model's inputs have their entries already, so this is an input of a body.
                self.sources.insert(value, Source::Step);
                continue;
            };
            let hardest = node.operands.iter().map(|operand| self.sources[operand]).max();
            let source = Source::of_node(b, node, hardest.unwrap_or(Source::Constant));
            self.sources.extend(node.results.iter().map(|&result| (result, source)));
        }
        self.sources[&value]
    }

    fn found(&self, value: Value) -> Option<&Tensor> {
        self.tensors.get(&value).or_else(|| self.read.get(&value))
    }

    /// Runs a stage for the data that `value` depends on. Shape arithmetic on that data is left to
    /// the interpreter, so that the other sizes that follow from it need no stage of their own.
    fn read_data(&mut self, b: &Builder, value: Value) -> Result<()> {
        let (mut pending, mut seen, mut wanted) = (vec![value], BTreeSet::new(), Vec::new());
        while let Some(value) = pending.pop() {
            let is_missing = self.sources[&value] == Source::Data && self.found(value).is_none();
            if is_missing && seen.insert(value) {
                match b.producer(value).filter(|node| is_transparent(b, node)) {
                    Some(node) => pending.extend(&node.operands),
                    None => wanted.push(value),
                }
            }
        }
        if wanted.is_empty() {
            return Ok(());
        }
        let mut live = self.stages.take_live(b);
        // What follows from literals stays with its users, who may fold or pack it.
        let depends_on_inputs =
            |source| matches!(source, Source::Settings | Source::SmallInputs | Source::Data);
        live.retain(|&value| depends_on_inputs(self.source(b, value)));
        let tensors = self.stages.read(b, &wanted, &live)?;
        self.read.extend(wanted.into_iter().zip(tensors));
        Ok(())
    }

    fn evaluate(&mut self, b: &Builder, value: Value) -> rlx_ir::Result<Tensor> {
        let computed = |known: &Known, value| {
            known.found(value).expect("operands come before their users").clone()
        };
        for value in ancestors(b, &[value], |value| self.found(value).is_some()) {
            match b.producer(value) {
                Some(_) if self.tensors.contains_key(&value) => {}
                Some(node) => {
                    let operands: Vec<Tensor> =
                        node.operands.iter().map(|&operand| computed(self, operand)).collect();
                    let results = match is_cheap(b, node) {
                        true => rlx_ir::evaluate(&node.op, &operands)?,
                        false => rlx_ir::evaluate_within(&node.op, &operands, &mut self.budget)?,
                    };
                    self.tensors.extend(node.results.iter().copied().zip(results));
                }
                None => {
                    self.pinned.push(value);
                    self.tensors.insert(value, self.inputs[&value].1.clone());
                }
            }
        }
        Ok(computed(self, value))
    }
}
