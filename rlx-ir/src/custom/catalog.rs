//! Custom ops by name, for the frontends that know them by nothing else.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::CustomOp;
use crate::{Error, Name, Result};

/// A set of custom ops with different names. Clones share the ops.
#[derive(Clone, Debug, Default)]
pub struct Catalog(BTreeMap<Name, Arc<CustomOp>>);

impl Catalog {
    /// Adds an op, unless its name is taken or its definition is incomplete.
    pub fn add(&mut self, op: CustomOp) -> Result<()> {
        op.check()?;
        if self.0.contains_key(&op.name) {
            return Err(op.error("it is registered twice"));
        }
        self.0.insert(op.name.clone(), Arc::new(op));
        Ok(())
    }

    /// The op of this name.
    pub fn find(&self, name: &str) -> Result<&Arc<CustomOp>> {
        self.0.get(name).ok_or_else(|| Error::Custom {
            op: name.into(),
            problem: format!("it is not registered; the registry has {:?}", self.0.keys()),
        })
    }
}

impl PartialEq for Catalog {
    fn eq(&self, other: &Catalog) -> bool {
        self.0.values().map(Arc::as_ptr).eq(other.0.values().map(Arc::as_ptr))
    }
}

impl Eq for Catalog {}
