//! Where users add ops.

use rlx_ir::custom::{Attribute, Catalog, CustomOp, Failure};
use rlx_ir::{Graph, Op, Result};
use rlx_kernel::custom::{Item, Items, with_kernel};

/// Custom ops by name. Clones share the ops.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Registry(Catalog);

impl Registry {
    /// A registry with no ops.
    pub fn new() -> Registry {
        Registry::default()
    }

    /// Adds an op that has a function. It is an error if the name is taken.
    pub fn register(&mut self, op: CustomOp) -> Result<()> {
        self.0.add(op)
    }

    /// Adds an op with a kernel, which runs natively on every backend.
    ///
    /// `kernel` is called while compiling, perhaps several times. It writes the code of one item,
    /// and says how many there are. With `None` it declines the target or the size: a GPU then
    /// leaves the op to the CPU, and the CPU calls its function.
    pub fn register_with_kernel(
        &mut self,
        op: CustomOp,
        kernel: impl Fn(&mut Item<'_>) -> Result<Option<Items>, Failure> + Send + Sync + 'static,
    ) -> Result<()> {
        self.0.add(with_kernel(op, kernel))
    }

    /// The op of this name with these attributes, for [`Builder::apply`](rlx_ir::Builder::apply) or
    /// [`Builder::push`](rlx_ir::Builder::push).
    pub fn op(&self, name: &str, attributes: &[(&str, Attribute)]) -> Result<Op> {
        self.0.find(name)?.with_attributes(attributes).map(Op::Custom)
    }

    /// Reads the text form of a graph that may use these ops.
    pub fn parse(&self, text: &str) -> Result<Graph> {
        Graph::parse(text, &self.0)
    }

    /// The ops, as frontends take them.
    pub fn catalog(&self) -> &Catalog {
        &self.0
    }
}
