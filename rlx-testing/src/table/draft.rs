//! A builder that makes a tensor for each input as it goes.

use std::ops::{Deref, DerefMut};

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rlx_ir::{Builder, DType, Op, Result, ScanOutputs, Tensor, TensorType, Value};

use crate::{Case, sample};

/// A case that is being written.
pub struct Draft {
    builder: Builder,
    rng: SmallRng,
    inputs: Vec<Tensor>,
    outputs: Vec<(String, Value)>,
}

/// How a model's weights reach its graph.
#[derive(Clone, Copy, Debug)]
pub enum Weights {
    Constants,
    Inputs,
}

impl Draft {
    pub fn new() -> Draft {
        let rng = SmallRng::seed_from_u64(0);
        Draft { builder: Builder::new(), rng, inputs: Vec::new(), outputs: Vec::new() }
    }

    /// An input that is given this tensor.
    pub fn given(&mut self, tensor: Tensor) -> Result<Value> {
        let value = self.builder.input(&format!("x{}", self.inputs.len()), tensor.ty().clone());
        self.inputs.push(tensor);
        value
    }

    /// An input with these elements.
    pub fn listed(&mut self, dtype: DType, shape: &[usize], elements: &[f64]) -> Result<Value> {
        self.given(Tensor::from_f64(dtype, shape, elements)?)
    }

    /// An input with [typical](sample::typical) elements.
    pub fn random(&mut self, dtype: DType, shape: &[usize]) -> Result<Value> {
        let tensor = sample::typical(&mut self.rng, TensorType::new(dtype, shape))?;
        self.given(tensor)
    }

    /// An f32 input with elements from -1 to 1.
    pub fn floats(&mut self, shape: &[usize]) -> Result<Value> {
        self.random(DType::F32, shape)
    }

    /// An input with elements from `low` up to `high`.
    pub fn uniform(&mut self, dtype: DType, shape: &[usize], low: f64, high: f64) -> Result<Value> {
        let tensor = sample::uniform(&mut self.rng, TensorType::new(dtype, shape), low, high)?;
        self.given(tensor)
    }

    /// f32 weights, scaled so that a sum over their first axis stays near 1 in magnitude.
    pub fn weights(&mut self, kind: Weights, shape: &[usize]) -> Result<Value> {
        let limit = (shape[0] as f64).sqrt().recip();
        let tensor =
            sample::uniform(&mut self.rng, TensorType::new(DType::F32, shape), -limit, limit)?;
        match kind {
            Weights::Constants => Ok(self.constant(tensor)),
            Weights::Inputs => self.given(tensor),
        }
    }

    /// Makes an output of what `build` gives.
    pub fn emit(&mut self, build: impl FnOnce(&mut Builder) -> Result<Value>) -> Result<()> {
        let value = build(&mut self.builder)?;
        self.outputs(&[value])
    }

    /// Makes outputs of the results of one node.
    pub fn emit_op(&mut self, op: Op, operands: &[Value]) -> Result<()> {
        let results = self.push(op, operands)?;
        self.outputs(&results)
    }

    /// Makes outputs of all that a scan gives.
    pub fn scan_outputs(&mut self, results: ScanOutputs<Value>) -> Result<()> {
        self.outputs(&results.flatten())
    }

    /// Makes outputs of `values`, each named for its op and its first operand's type.
    pub fn outputs(&mut self, values: &[Value]) -> Result<()> {
        for &value in values {
            let node = self.producer(value);
            let op = node.map_or("input", |node| node.op.name());
            let operand = node.and_then(|node| node.operands.first()).unwrap_or(&value);
            let name = format!("{op}_{}_{}", self.dtype(*operand), self.outputs.len());
            self.outputs.push((name, value));
        }
        Ok(())
    }

    pub fn into_case(self, name: &str) -> Result<Case> {
        Ok(Case {
            name: name.into(),
            graph: self.builder.finish(self.outputs)?,
            inputs: self.inputs,
        })
    }
}

impl Deref for Draft {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl DerefMut for Draft {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}

/// What a scan's body returns.
pub fn step(carries: &[Value], per_step: &[Value]) -> Result<ScanOutputs<Value>> {
    Ok(ScanOutputs { carries: carries.into(), per_step: per_step.into() })
}

/// `x * factor`
pub fn scale(b: &mut Builder, x: Value, factor: f64) -> Result<Value> {
    let factor = b.scalar(b.dtype(x), factor);
    b.mul(x, factor)
}

/// `x + amount`
pub fn offset(b: &mut Builder, x: Value, amount: f64) -> Result<Value> {
    let amount = b.scalar(b.dtype(x), amount);
    b.add(x, amount)
}

/// `x * y + z`
pub fn mul_add(b: &mut Builder, x: Value, y: Value, z: Value) -> Result<Value> {
    let product = b.mul(x, y)?;
    b.add(product, z)
}

/// `x * factor + y`
pub fn scale_add(b: &mut Builder, x: Value, factor: f64, y: Value) -> Result<Value> {
    let scaled = scale(b, x, factor)?;
    b.add(scaled, y)
}
