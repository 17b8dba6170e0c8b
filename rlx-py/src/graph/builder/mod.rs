//! `Builder` and `Value`, which keep Python from mixing the values of two builders.

mod methods;

use std::sync::atomic::{AtomicU64, Ordering};

use pyo3::prelude::*;
use rlx::ir::{Error, Result};

use crate::error::{guarded, raise};

/// A tensor in one builder.
#[pyclass(frozen, from_py_object, module = "rlx._native")]
#[derive(Clone, Copy)]
pub struct Value {
    value: rlx::Value,
    builder: u64,
}

/// Makes a `Graph`, checking each node as it is added. Types have their names in the text form.
#[pyclass(module = "rlx._native")]
pub struct Builder {
    inner: rlx::Builder,
    /// Tells its values from those of any other builder.
    id: u64,
}

impl Default for Builder {
    fn default() -> Builder {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Builder { inner: rlx::Builder::new(), id: COUNT.fetch_add(1, Ordering::Relaxed) }
    }
}

impl Builder {
    fn own(&self, values: &[Value]) -> PyResult<Vec<rlx::Value>> {
        if values.iter().any(|value| value.builder != self.id) {
            return Err(raise(Error::Invalid("a value comes from another builder".into())));
        }
        Ok(values.iter().map(|value| value.value).collect())
    }

    fn groups(&self, [a, b, c]: [Vec<Value>; 3]) -> PyResult<[Vec<rlx::Value>; 3]> {
        Ok([self.own(&a)?, self.own(&b)?, self.own(&c)?])
    }

    fn many<R: IntoIterator<Item = rlx::Value>>(
        &mut self,
        operands: &[Value],
        build: impl FnOnce(&mut rlx::Builder, &[rlx::Value]) -> Result<R>,
    ) -> PyResult<Vec<Value>> {
        let operands = self.own(operands)?;
        let results = guarded(|| build(&mut self.inner, &operands).map_err(raise))?;
        Ok(results.into_iter().map(|value| Value { value, builder: self.id }).collect())
    }

    fn one(
        &mut self,
        operands: &[Value],
        build: impl FnOnce(&mut rlx::Builder, &[rlx::Value]) -> Result<rlx::Value>,
    ) -> PyResult<Value> {
        Ok(self.many(operands, |b, values| build(b, values).map(Some))?[0])
    }
}
