//! The programs that a model was compiled to for one kind of inputs, and a run's way through them.

use std::collections::HashMap;
use std::sync::Arc;

use rlx_ir::{Graph, Name, Tensor, TensorType};
use rlx_runtime::{Cancel, DeviceArray, Program};

use crate::Result;
use crate::lengths::Blocks;
use crate::stages::{Named, StageValues};

/// What a model runs for inputs of these types and pinned values, if its stages read these sizes.
#[derive(Debug)]
pub(crate) struct Specialization {
    pub types: Vec<(Name, TensorType)>,
    pub pinned: Vec<(Name, Tensor)>,
    /// Empty unless a size depends on data.
    pub earlier: Vec<Reading>,
    pub last: LastStage,
    /// If it is one program, the position in `types` of each of that program's inputs.
    pub order: Option<Vec<usize>>,
}

/// An input, on the host or on a device.
pub(crate) trait Argument: Clone {
    fn ty(&self) -> &TensorType;

    fn has_value(&self, value: &Tensor) -> bool;
}

impl Argument for Tensor {
    fn ty(&self) -> &TensorType {
        Tensor::ty(self)
    }

    fn has_value(&self, value: &Tensor) -> bool {
        self == value
    }
}

impl Argument for DeviceArray {
    fn ty(&self) -> &TensorType {
        DeviceArray::ty(self)
    }

    fn has_value(&self, value: &Tensor) -> bool {
        self.download().is_ok_and(|tensor| tensor == *value)
    }
}

/// What gives the model's outputs.
#[derive(Debug)]
pub(crate) enum LastStage {
    Exact(Arc<Stage>),
    InBlocks(Blocks),
}

/// A program, and the graph by which another specialization can tell that it may share it.
#[derive(Debug)]
pub(crate) struct Stage {
    pub graph: Graph,
    pub program: Arc<Program>,
}

/// A stage that has run, and the values of its first outputs, which shape the later stages.
#[derive(Clone, Debug)]
pub(crate) struct Reading {
    pub stage: Arc<Stage>,
    pub read: Vec<Tensor>,
}

impl Specialization {
    pub fn new(
        types: Vec<(Name, TensorType)>,
        pinned: Vec<(Name, Tensor)>,
        earlier: Vec<Reading>,
        last: LastStage,
    ) -> Specialization {
        let positions: HashMap<&Name, usize> = types.iter().map(|pair| &pair.0).zip(0..).collect();
        let order = match &last {
            LastStage::Exact(stage) if earlier.is_empty() => {
                stage.graph.inputs().iter().map(|port| positions.get(&port.name).copied()).collect()
            }
            _ => None,
        };
        Specialization { types, pinned, earlier, last, order }
    }

    /// Whether it is one program, and was made for inputs of these names and types in this order.
    pub fn is_direct_for(&self, inputs: &[(&str, &impl Argument)]) -> bool {
        self.order.is_some()
            && self.types.len() == inputs.len()
            && self.types.iter().zip(inputs).all(|(a, b)| *a.0 == *b.0 && a.1 == *b.1.ty())
    }

    /// Its program and what that takes, if it [is direct](Specialization::is_direct_for) and the
    /// pinned values are its own too.
    pub fn direct<A: Argument>(&self, inputs: &[(&str, &A)]) -> Option<(&Program, Vec<A>)> {
        let is_given = |(name, value): &(Name, Tensor)| {
            inputs.iter().any(|(given, input)| *given == &**name && input.has_value(value))
        };
        let order = self.order.as_ref().filter(|_| self.pinned.iter().all(is_given))?;
        Some((&self.stage(0)?.program, order.iter().map(|&at| inputs[at].1.clone()).collect()))
    }

    /// Whether it may be the one for these inputs. Only running its stages can tell for sure.
    pub fn suits(&self, inputs: &Named) -> bool {
        let given = |name: &Name| inputs.get(&**name).copied();
        self.types.len() == inputs.len()
            && self.types.iter().all(|(name, ty)| given(name).map(Tensor::ty) == Some(ty))
            && self.pinned.iter().all(|(name, value)| given(name) == Some(value))
    }

    /// The stage at this position, if there are that many and it is one program.
    pub fn stage(&self, position: usize) -> Option<&Arc<Stage>> {
        match &self.last {
            LastStage::Exact(stage) if position == self.earlier.len() => Some(stage),
            _ => self.earlier.get(position).map(|reading| &reading.stage),
        }
    }
}

/// How far one run has come.
pub(crate) struct Progress<'a> {
    pub values: StageValues<'a>,
    pub done: Vec<Reading>,
}

impl<'a> Progress<'a> {
    pub fn new(inputs: &'a Named<'a>, cancel: &'a Cancel) -> Progress<'a> {
        Progress { values: StageValues::new(inputs, cancel), done: Vec::new() }
    }

    /// Runs the earlier stages of a specialization for as long as they read what it was made for,
    /// and gives whether they all did.
    pub fn follow(&mut self, specialization: &Specialization) -> Result<bool> {
        for (position, Reading { stage, read }) in specialization.earlier.iter().enumerate() {
            if self.read(position, stage, read.len())? != read {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The first outputs of the stage at this position. It is run unless it has been.
    pub fn read(&mut self, position: usize, stage: &Arc<Stage>, reads: usize) -> Result<&[Tensor]> {
        let is_same = |done: &Reading| {
            done.read.len() == reads
                && (Arc::ptr_eq(&done.stage, stage) || done.stage.graph == stage.graph)
        };
        if !self.done.get(position).is_some_and(is_same) {
            self.done.truncate(position);
            let read = self.values.advance(&stage.program, reads)?;
            self.done.push(Reading { stage: stage.clone(), read });
        }
        Ok(&self.done[position].read)
    }
}
