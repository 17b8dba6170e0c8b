//! Computes values during the import, on demand, and records which inputs that took.

use std::collections::{BTreeSet, HashMap};

use rlx_ir::{Budget, Builder, Name, Node, Op, Tensor, Value};

use crate::Result;
use crate::error::invalid;

/// The most elements of an input that may be pinned. A cache keeps and compares their values, and
/// the longest list of sizes, the pads of a tensor of the highest rank, has half as many.
const SMALL_ELEMENTS: usize = 256;

/// The most elements that an op may read or write if it is evaluated without a need.
const CHEAP_ELEMENTS: usize = 4096;

/// The work that one import may spend on all the other ops: under a second's.
const MOST_OPERATIONS: usize = 1 << 26;

/// What it takes to know a value before the run, easiest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    /// A little work on literals.
    Constant,
    /// A little work on inputs that are one integer or bool each, such as a mode or a sample rate.
    Settings,
    /// The values of small inputs, or much work.
    OnDemand,
    /// The value of this input, which is too large to pin.
    LargeInput(Value),
    /// It differs between the steps of a loop.
    Step,
}

/// The values that are known before the run.
pub struct Known {
    inputs: HashMap<Value, (Name, Tensor)>,
    pinned: Vec<Value>,
    sources: HashMap<Value, Source>,
    tensors: HashMap<Value, Tensor>,
    budget: Budget,
}

impl Default for Known {
    fn default() -> Known {
        let (inputs, pinned, sources, tensors) = Default::default();
        Known { inputs, pinned, sources, tensors, budget: Budget::new(MOST_OPERATIONS) }
    }
}

/// A point in the history of the pinned inputs.
#[derive(Clone, Copy)]
pub struct PinMark(usize);

impl Known {
    /// Records what was supplied for an input of the model.
    pub fn supply(&mut self, input: Value, name: Name, tensor: Tensor) {
        let source = match tensor.ty().elements() {
            1 if !tensor.dtype().is_float() => Source::Settings,
            0..=SMALL_ELEMENTS => Source::OnDemand,
            _ => Source::LargeInput(input),
        };
        self.sources.insert(input, source);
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

    /// Whether [`Known::require`] can give the value.
    pub fn is_knowable(&mut self, b: &Builder, value: Value) -> bool {
        self.source(b, value) <= Source::OnDemand
    }

    /// The value, for which inputs are pinned if need be. `what` names it in the error.
    pub fn require(&mut self, b: &Builder, value: Value, what: &str) -> Result<Tensor> {
        let obstacle = match self.source(b, value) {
            Source::Constant | Source::Settings | Source::OnDemand => match self.evaluate(b, value)
            {
                Err(rlx_ir::Error::OverBudget) => format!(
                    "it was not found within the {MOST_OPERATIONS} operations that an import may take"
                ),
                outcome => return Ok(outcome?),
            },
            Source::LargeInput(input) => {
                let (name, tensor) = &self.inputs[&input];
                format!(
                    "it depends on the values in input {name:?}, {}, and only inputs of up to \
                     {SMALL_ELEMENTS} elements are read in advance",
                    tensor.ty()
                )
            }
            Source::Step => "it changes from step to step of a loop".into(),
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
        for value in ancestors(b, value, &self.sources) {
            let Some(node) = b.producer(value) else {
                // The model's inputs have their entries already, so this is an input of a body.
                self.sources.insert(value, Source::Step);
                continue;
            };
            let own = if is_cheap(b, node) { Source::Constant } else { Source::OnDemand };
            let source =
                node.operands.iter().map(|operand| self.sources[operand]).fold(own, Ord::max);
            self.sources.extend(node.results.iter().map(|&result| (result, source)));
        }
        self.sources[&value]
    }

    fn evaluate(&mut self, b: &Builder, value: Value) -> rlx_ir::Result<Tensor> {
        for value in ancestors(b, value, &self.tensors) {
            match b.producer(value) {
                Some(_) if self.tensors.contains_key(&value) => {}
                Some(node) => {
                    let operands: Vec<Tensor> =
                        node.operands.iter().map(|operand| self.tensors[operand].clone()).collect();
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
        Ok(self.tensors[&value].clone())
    }
}

fn is_cheap(b: &Builder, node: &Node) -> bool {
    let is_small = |&value: &Value| b.ty(value).elements() <= CHEAP_ELEMENTS;
    matches!(node.op, Op::Constant(_))
        || node.op.graphs().is_empty()
            && !matches!(node.op, Op::Custom(_))
            && node.operands.iter().chain(&node.results).all(is_small)
}

/// `value` and all that it depends on, operands first, as far back as the values that are `done`.
fn ancestors<T>(b: &Builder, value: Value, done: &HashMap<Value, T>) -> Vec<Value> {
    let mut found = BTreeSet::new();
    let mut pending = vec![value];
    while let Some(value) = pending.pop() {
        if !done.contains_key(&value) && found.insert(value) {
            pending.extend(b.producer(value).into_iter().flat_map(|node| &node.operands));
        }
    }
    found.into_iter().collect()
}
