//! What a user states about an op.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::attributes::mismatch;
use super::{Attribute, AttributeKind, Attributes, Backward, Call, Custom, Failure, Signature};
use crate::text::{MAX_ATTRIBUTES, is_identifier};
use crate::{Builder, Error, Name, Result, Tensor, TensorType, Value};

type ShapeRule =
    dyn Fn(&[TensorType], &Attributes) -> Result<Vec<TensorType>, Failure> + Send + Sync;
type Function = dyn Fn(&mut Call<'_>) -> Result<(), Failure> + Send + Sync;
type Gradient =
    dyn Fn(&mut Builder, &Backward<'_>) -> Result<Vec<Option<Value>>, Failure> + Send + Sync;
type Cost = dyn Fn(&Signature) -> f64 + Send + Sync;

/// The definition of an op, ready to be registered. It needs a function, a kernel, or both.
pub struct CustomOp {
    pub(super) name: Name,
    attributes: Vec<Declared>,
    pub(super) shape_rule: Box<ShapeRule>,
    pub(super) function: Option<Box<Function>>,
    pub(super) gradient: Option<Box<Gradient>>,
    pub(super) cost: Option<Box<Cost>>,
    pub(super) kernel: Option<Box<dyn KernelBody>>,
}

struct Declared {
    name: Name,
    kind: AttributeKind,
    default: Option<Attribute>,
}

/// A kernel, as far as this crate can know it. The crate that has the kernel IR implements this.
pub trait KernelBody: Any + Send + Sync {
    /// Fills `results` by running the kernel slowly.
    fn evaluate(
        &self,
        op: &Custom,
        signature: &Signature,
        operands: &[Tensor],
        results: Vec<&mut [u8]>,
    ) -> Result<()>;
}

impl CustomOp {
    /// `shape_rule` gives the types of the results from those of the operands, or refuses them.
    ///
    /// An ONNX node of domain `d` and type `T` is the op named `d.T`.
    pub fn new(
        name: &str,
        shape_rule: impl Fn(&[TensorType], &Attributes) -> Result<Vec<TensorType>, Failure>
        + Send
        + Sync
        + 'static,
    ) -> CustomOp {
        CustomOp {
            name: name.into(),
            attributes: Vec::new(),
            shape_rule: Box::new(shape_rule),
            function: None,
            gradient: None,
            cost: None,
            kernel: None,
        }
    }

    /// Declares an attribute that each use must give.
    #[must_use]
    pub fn attribute(mut self, name: &str, kind: AttributeKind) -> CustomOp {
        self.attributes.push(Declared { name: name.into(), kind, default: None });
        self
    }

    /// Declares an attribute that a use may leave out.
    #[must_use]
    pub fn attribute_or(mut self, name: &str, default: impl Into<Attribute>) -> CustomOp {
        let default = default.into();
        self.attributes.push(Declared {
            name: name.into(),
            kind: default.kind(),
            default: Some(default),
        });
        self
    }

    /// Sets the Rust function. It defines the op, and runs wherever no kernel does.
    #[must_use]
    pub fn function(
        mut self,
        function: impl Fn(&mut Call<'_>) -> Result<(), Failure> + Send + Sync + 'static,
    ) -> CustomOp {
        self.function = Some(Box::new(function));
        self
    }

    /// Sets the rule that builds the gradient for each operand. `None` stands for zeros.
    #[must_use]
    pub fn gradient(
        mut self,
        rule: impl Fn(&mut Builder, &Backward<'_>) -> Result<Vec<Option<Value>>, Failure>
        + Send
        + Sync
        + 'static,
    ) -> CustomOp {
        self.gradient = Some(Box::new(rule));
        self
    }

    /// Sets an estimate of the operations on single numbers that one use takes. It decides whether
    /// threads share a kernel. Without one, the kernel's statements are counted.
    #[must_use]
    pub fn cost(
        mut self,
        estimate: impl Fn(&Signature) -> f64 + Send + Sync + 'static,
    ) -> CustomOp {
        self.cost = Some(Box::new(estimate));
        self
    }

    /// Sets the kernel. Users do so through the registry.
    #[doc(hidden)]
    #[must_use]
    pub fn kernel_body(mut self, kernel: impl KernelBody) -> CustomOp {
        self.kernel = Some(Box::new(kernel));
        self
    }

    /// The type of a declared attribute.
    pub(crate) fn attribute_kind(&self, name: &str) -> Result<AttributeKind> {
        let names = || self.attributes.iter().map(|declared| &declared.name).collect::<Vec<_>>();
        let found = self.attributes.iter().find(|declared| &*declared.name == name);
        let unknown = || self.error(format!("it has no attribute {name:?}; it has {:?}", names()));
        found.map(|declared| declared.kind).ok_or_else(unknown)
    }

    /// The op with these attributes, and the defaults of the others.
    pub fn with_attributes(self: &Arc<Self>, given: &[(&str, Attribute)]) -> Result<Custom> {
        for (position, (name, _)) in given.iter().enumerate() {
            self.attribute_kind(name)?;
            if given[..position].iter().any(|(earlier, _)| earlier == name) {
                return Err(self.error(format!("attribute {name:?} is given twice")));
            }
        }
        let settle = |Declared { name, kind, default }: &Declared| {
            let value = given.iter().find(|pair| pair.0 == &**name).map(|pair| &pair.1);
            match value.or(default.as_ref()) {
                Some(value) if value.kind() == *kind => Ok((name.clone(), value.clone())),
                found => Err(self.error(mismatch(name, *kind, found).to_string())),
            }
        };
        let attributes = Attributes(self.attributes.iter().map(settle).collect::<Result<_>>()?);
        Ok(Custom { op: self.clone(), attributes })
    }

    /// Refuses an op that could not run, or could not be written as text.
    pub(super) fn check(&self) -> Result<()> {
        let count = self.attributes.len();
        let problem = if self.name.is_empty() {
            "expected a name".into()
        } else if self.function.is_none() && self.kernel.is_none() {
            "expected a function or a kernel, found neither".into()
        } else if count > MAX_ATTRIBUTES {
            format!("expected at most {MAX_ATTRIBUTES} attributes, found {count}")
        } else {
            return (0..count).try_for_each(|position| self.check_attribute(position));
        };
        Err(self.error(problem))
    }

    fn check_attribute(&self, position: usize) -> Result<()> {
        let name = &self.attributes[position].name;
        if !is_identifier(name) {
            Err(self.error(format!("expected an identifier to name an attribute, found {name:?}")))
        } else if self.attributes[..position].iter().any(|earlier| earlier.name == *name) {
            Err(self.error(format!("attribute {name:?} is declared twice")))
        } else {
            Ok(())
        }
    }

    pub(super) fn error(&self, problem: impl Into<String>) -> Error {
        Error::Custom { op: self.name.clone(), problem: problem.into() }
    }
}

impl fmt::Debug for CustomOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CustomOp").field(&self.name).finish()
    }
}
