//! The programs behind `rlx.hash`.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rlx::{Builder, DType, Graph, TensorType};
use rlx_hash::Function;

use crate::error::raise;
use crate::program::{Compiler, Program};
use crate::running::detached;

/// An algorithm, with a length of digest.
#[pyclass(frozen, module = "rlx._native")]
pub struct HashFunction(Function);

#[pymethods]
impl HashFunction {
    #[new]
    fn new(algorithm: &str, length: Option<usize>) -> PyResult<HashFunction> {
        let function = algorithm.parse().and_then(|algorithm| match length {
            Some(length) => Function::new(algorithm, length),
            None => Ok(Function::from(algorithm)),
        });
        let function = function.map_err(|error| PyValueError::new_err(error.to_string()))?;
        TensorType::new(DType::U8, [function.length()]).check().map_err(raise)?;
        Ok(HashFunction(function))
    }

    /// The bytes of a digest.
    #[getter]
    fn length(&self) -> usize {
        self.0.length()
    }

    /// The digest of one message, computed on the host.
    fn digest<'py>(&self, message: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (py, message) = (message.py(), crate::arrays::to_tensor(message)?);
        let digest = detached(py, || {
            let mut digest = rlx::Tensor::zeros(TensorType::new(DType::U8, [self.0.length()]))?;
            self.0.digest_into(message.bytes(), digest.bytes_mut());
            Ok(digest)
        });
        Ok(crate::arrays::to_numpy(py, digest?)?.into_any())
    }

    /// The program that hashes bytes of this shape along their last axis, or else between so many
    /// offsets.
    fn compile(
        &self,
        py: Python<'_>,
        compiler: &Compiler,
        shape: Vec<usize>,
        offsets: Option<usize>,
    ) -> PyResult<Program> {
        compiler.0.get()?;
        Program::compile(py, &self.graph(shape, offsets).map_err(raise)?, &compiler.0.opened)
    }
}

impl HashFunction {
    fn graph(&self, shape: Vec<usize>, offsets: Option<usize>) -> rlx::ir::Result<Graph> {
        let mut b = Builder::new();
        let messages = b.input("messages", TensorType::new(DType::U8, shape))?;
        let digests = match offsets {
            Some(count) => {
                let offsets = b.input("offsets", TensorType::new(DType::I64, [count]))?;
                self.0.hash_ragged(&mut b, messages, offsets)?
            }
            None => self.0.hash(&mut b, messages)?,
        };
        b.finish([("digests", digests)])
    }
}
