//! The op that takes the gradient of a scan, and the roles of its operands.

use std::sync::Arc;

use crate::{Graph, Scan};

/// Sweeps back over the steps of a scan, last first, and gives its gradients.
///
/// `forward` is run to get each step's *residuals*, which are its per-step outputs. Then `backward`
/// runs for each step, in the opposite order. The node takes [`BackwardInputs`] without residuals,
/// and gives [`BackwardOutputs`] in which each sum is the total over all steps.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ScanBackward {
    /// The steps to go back over. Its per-step inputs include the per-step cotangents, and any
    /// residuals that were saved already.
    pub forward: Scan,
    /// One step back. It takes [`BackwardInputs`] without carries, and gives [`BackwardOutputs`].
    pub backward: Arc<Graph>,
    /// The number of carried cotangents. Use [`ScanBackward::inputs`] to get the groups.
    pub cotangents: usize,
    /// The number of sums, which are floats. Use [`ScanBackward::outputs`] to get the groups.
    pub sums: usize,
    /// The steps between checkpoints at each level, outermost first, in descending order and at
    /// least 1. Only the last interval's residuals are kept at once.
    ///
    /// With none, the node's carries are those before the first step. Otherwise each has a leading
    /// axis of `length.div_ceil(intervals[0])`: entry `i` is the carry after `i * intervals[0]`
    /// steps, in the order in which `forward` runs, and the steps that follow start from it.
    pub intervals: Vec<usize>,
}

/// What a backward sweep takes, or what its `backward` graph takes, grouped by role.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BackwardInputs<T> {
    /// Those of the forward scan.
    pub constants: Vec<T>,
    /// The node alone: the forward scan's first carries, or its checkpoints.
    pub carries: Vec<T>,
    /// Those of the forward scan.
    pub per_step: Vec<T>,
    /// The `backward` graph alone: what the forward body gave for this step.
    pub residuals: Vec<T>,
    /// Handed from each step to the one before it.
    pub cotangents: Vec<T>,
}

/// What a backward sweep gives, or what its `backward` graph gives, grouped by role.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BackwardOutputs<T> {
    /// The cotangents for the step before, or for the first carries.
    pub cotangents: Vec<T>,
    /// Added up over the steps, in any order: the gradients of constants.
    pub sums: Vec<T>,
    /// One slice from each step: the gradients of per-step inputs.
    pub per_step: Vec<T>,
}

impl ScanBackward {
    /// Groups a list that runs parallel to the node's operands.
    pub fn inputs<T: Clone>(&self, flat: &[T]) -> BackwardInputs<T> {
        let (of_scan, cotangents) = flat.split_at(flat.len() - self.cotangents);
        let of_scan = self.forward.inputs(of_scan);
        BackwardInputs {
            constants: of_scan.constants,
            carries: of_scan.carries,
            per_step: of_scan.per_step,
            residuals: Vec::new(),
            cotangents: cotangents.into(),
        }
    }

    /// Groups a list that runs parallel to the inputs of `backward`.
    pub fn step_inputs<T: Clone>(&self, flat: &[T]) -> BackwardInputs<T> {
        let forward = &self.forward;
        let (constants, rest) = flat.split_at(forward.constants);
        let (per_step, rest) =
            rest.split_at(forward.body.inputs().len() - forward.constants - forward.carries);
        let (residuals, cotangents) = rest.split_at(rest.len() - self.cotangents);
        BackwardInputs {
            constants: constants.into(),
            carries: Vec::new(),
            per_step: per_step.into(),
            residuals: residuals.into(),
            cotangents: cotangents.into(),
        }
    }

    /// Groups a list that runs parallel to the node's results or the outputs of `backward`.
    pub fn outputs<T: Clone>(&self, flat: &[T]) -> BackwardOutputs<T> {
        let (cotangents, rest) = flat.split_at(self.cotangents);
        let (sums, per_step) = rest.split_at(self.sums);
        BackwardOutputs {
            cotangents: cotangents.into(),
            sums: sums.into(),
            per_step: per_step.into(),
        }
    }
}

impl<T> BackwardInputs<T> {
    /// The groups in order.
    pub fn flatten(self) -> Vec<T> {
        let groups = [self.constants, self.carries, self.per_step, self.residuals, self.cotangents];
        groups.into_iter().flatten().collect()
    }
}

impl<T> BackwardOutputs<T> {
    /// The groups in order.
    pub fn flatten(self) -> Vec<T> {
        [self.cotangents, self.sums, self.per_step].into_iter().flatten().collect()
    }
}
