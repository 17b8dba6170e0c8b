//! Ops that users define: a name, attributes, a shape rule, and the code that goes with them.
//!
//! A node holds its op's whole definition, so a graph needs nothing else to be run or
//! differentiated. Users' code is called only from here, and through [`Custom::guard`].

mod attributes;
mod call;
mod catalog;
mod definition;
mod gradient;

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

pub use attributes::{Attribute, AttributeKind, Attributes};
pub use call::{Call, OneThread, Threads};
pub use catalog::Catalog;
pub use definition::{CustomOp, KernelBody};
pub use gradient::Backward;

use crate::wording::printable;
use crate::{Error, Name, Result, Tensor, TensorType};

/// What a user's code fails with. Any error converts to it by `?`, and so does a string.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A custom op with values for its attributes. It is a pure function of its operands, but it may
/// fail, so it never runs where the user's graph would skip it.
#[derive(Clone, Debug)]
pub struct Custom {
    op: Arc<CustomOp>,
    attributes: Attributes,
}

/// What one use of an op is given and gives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    /// The type of each operand.
    pub operands: Vec<TensorType>,
    /// The type of each result.
    pub results: Vec<TensorType>,
    /// A value for each attribute that the op declares.
    pub attributes: Attributes,
}

impl Custom {
    /// The op's name.
    pub fn name(&self) -> &Name {
        &self.op.name
    }

    /// A value for each attribute that the op declares.
    pub fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    /// Whether it has a Rust function.
    pub fn has_function(&self) -> bool {
        self.op.function.is_some()
    }

    /// Its kernel, if it has one.
    pub fn kernel(&self) -> Option<&dyn KernelBody> {
        self.op.kernel.as_deref()
    }

    /// Applies the shape rule.
    pub fn signature(&self, operands: Vec<TensorType>) -> Result<Signature> {
        let results = self.guard("shape rule", || {
            let results = (self.op.shape_rule)(&operands, &self.attributes)?;
            results.iter().try_for_each(TensorType::check)?;
            if results.is_empty() {
                Err("expected a result, found none".into())
            } else {
                Ok(results)
            }
        })?;
        Ok(Signature { operands, results, attributes: self.attributes.clone() })
    }

    /// The operations on single numbers that one use takes, if the op says.
    pub fn cost(&self, signature: &Signature) -> Result<Option<f64>> {
        let Some(estimate) = &self.op.cost else { return Ok(None) };
        self.guard("cost estimate", || match estimate(signature) {
            cost if cost.is_finite() && cost >= 0.0 => Ok(Some(cost)),
            cost => Err(format!("expected a finite number from 0 up, found {cost}").into()),
        })
    }

    /// Runs a part of the op that its user wrote. An error or a panic there names the op and `part`.
    pub fn guard<T>(&self, part: &str, run: impl FnOnce() -> Result<T, Failure>) -> Result<T> {
        match catch_unwind(AssertUnwindSafe(run)) {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(failure)) => Err(self.error(format!("its {part} failed: {failure}"))),
            Err(panic) => Err(self.error(format!("its {part} panicked: {}", message(&*panic)))),
        }
    }

    /// An error that names the op.
    pub fn error(&self, problem: impl Into<String>) -> Error {
        self.op.error(problem)
    }

    /// What the op means: its function, or failing that its kernel.
    pub(crate) fn interpret(
        &self,
        operands: &[Tensor],
        types: Vec<TensorType>,
    ) -> Result<Vec<Tensor>> {
        let mut results = types.iter().cloned().map(Tensor::zeros).collect::<Result<Vec<_>>>()?;
        let signature = Signature {
            operands: operands.iter().map(|operand| operand.ty().clone()).collect(),
            results: types,
            attributes: self.attributes.clone(),
        };
        let written = results.iter_mut().map(Tensor::bytes_mut).collect();
        match self.kernel().filter(|_| !self.has_function()) {
            Some(kernel) => kernel.evaluate(self, &signature, operands, written)?,
            None => {
                let read = operands.iter().map(Tensor::aligned_bytes).collect();
                self.call(&signature, read, written, &OneThread)?;
            }
        }
        Ok(results)
    }
}

fn message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    printable(text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("it gave no message"))
}

/// Two definitions are one op only if they are one registration.
impl PartialEq for Custom {
    fn eq(&self, other: &Custom) -> bool {
        Arc::ptr_eq(&self.op, &other.op) && self.attributes == other.attributes
    }
}

impl Eq for Custom {}

impl Hash for Custom {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.name(), &self.attributes).hash(state);
    }
}
