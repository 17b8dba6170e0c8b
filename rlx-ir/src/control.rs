//! The ops that hold nested graphs, and the roles of their operands.

use std::sync::Arc;

use crate::{Direction, Graph, Op};

/// Runs `body` once for each index of the leading axis of the per-step inputs.
///
/// The node and its body both take [`ScanInputs`] and give [`ScanOutputs`]. The node's per-step
/// values have a leading axis of `length` that the body's lack. In either direction, the step that
/// reads index `i` writes index `i`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scan {
    /// One step. It is closed: it uses nothing but its own inputs.
    pub body: Arc<Graph>,
    /// The number of steps, which may be 0.
    pub length: usize,
    /// The order of the steps.
    pub direction: Direction,
    /// The size of the first group of operands. Use [`Scan::inputs`] to get the groups.
    pub constants: usize,
    /// The size of the second group of operands, and of the first group of results.
    pub carries: usize,
}

/// What a scan takes, or what its body takes, grouped by role.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScanInputs<T> {
    /// The same at every step.
    pub constants: Vec<T>,
    /// Handed from each step to the next.
    pub carries: Vec<T>,
    /// One slice for each step.
    pub per_step: Vec<T>,
}

/// What a scan gives, or what its body gives, grouped by role.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScanOutputs<T> {
    /// The carries after the step, or after the last step.
    pub carries: Vec<T>,
    /// One slice from each step.
    pub per_step: Vec<T>,
}

impl Scan {
    /// Groups a list that runs parallel to the node's operands or the body's inputs.
    pub fn inputs<T: Clone>(&self, flat: &[T]) -> ScanInputs<T> {
        let (constants, rest) = flat.split_at(self.constants);
        let (carries, per_step) = rest.split_at(self.carries);
        ScanInputs {
            constants: constants.into(),
            carries: carries.into(),
            per_step: per_step.into(),
        }
    }

    /// Groups a list that runs parallel to the node's results or the body's outputs.
    pub fn outputs<T: Clone>(&self, flat: &[T]) -> ScanOutputs<T> {
        let (carries, per_step) = flat.split_at(self.carries);
        ScanOutputs { carries: carries.into(), per_step: per_step.into() }
    }
}

impl<T> ScanInputs<T> {
    /// The groups in the order of the operands.
    pub fn flatten(self) -> Vec<T> {
        self.constants.into_iter().chain(self.carries).chain(self.per_step).collect()
    }
}

impl<T> ScanOutputs<T> {
    /// The groups in the order of the results.
    pub fn flatten(self) -> Vec<T> {
        self.carries.into_iter().chain(self.per_step).collect()
    }
}

/// Replaces the carries with the results of `body` for as long as `condition` holds of them.
///
/// The node and both graphs take [`WhileInputs`]. The node and the body give the carries.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct While {
    /// Gives one bool scalar. It is asked before each step, the first included.
    pub condition: Arc<Graph>,
    /// One step.
    pub body: Arc<Graph>,
    /// The size of the first group of operands. Use [`While::inputs`] to get the groups.
    pub constants: usize,
}

/// What a while loop takes, or what its graphs take, grouped by role.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WhileInputs<T> {
    /// The same at every step.
    pub constants: Vec<T>,
    /// Handed from each step to the next.
    pub carries: Vec<T>,
}

impl While {
    /// Groups a list that runs parallel to the node's operands or either graph's inputs.
    pub fn inputs<T: Clone>(&self, flat: &[T]) -> WhileInputs<T> {
        let (constants, carries) = flat.split_at(self.constants);
        WhileInputs { constants: constants.into(), carries: carries.into() }
    }
}

/// `(condition, argument, ...)`: runs one branch on the arguments. The condition is a bool scalar.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct If {
    /// Runs where the condition holds.
    pub then_branch: Arc<Graph>,
    /// Runs otherwise. It takes and gives the same types.
    pub else_branch: Arc<Graph>,
}

impl Op {
    /// The graphs nested directly in this op.
    pub fn graphs(&self) -> Vec<&Arc<Graph>> {
        match self {
            Op::Scan(scan) => vec![&scan.body],
            Op::ScanBackward(sweep) => vec![&sweep.forward.body, &sweep.backward],
            Op::While(repeat) => vec![&repeat.condition, &repeat.body],
            Op::If(branch) => vec![&branch.then_branch, &branch.else_branch],
            _ => Vec::new(),
        }
    }

    /// Whether it, or an op at any depth within it, is of some kind.
    pub fn contains(&self, is_wanted: fn(&Op) -> bool) -> bool {
        is_wanted(self) || self.graphs().iter().any(|graph| graph.contains(is_wanted))
    }

    /// What a node of this op adds to [`Graph::size`].
    pub(crate) fn size(&self) -> usize {
        1 + self.graphs().iter().map(|graph| graph.size()).sum::<usize>()
    }

    /// The same op with each nested graph replaced by one that has the same inputs and outputs.
    pub fn map_graphs<E>(&self, mut f: impl FnMut(&Graph) -> Result<Graph, E>) -> Result<Op, E> {
        let mut op = self.clone();
        let graphs = match &mut op {
            Op::Scan(scan) => vec![&mut scan.body],
            Op::ScanBackward(sweep) => vec![&mut sweep.forward.body, &mut sweep.backward],
            Op::While(repeat) => vec![&mut repeat.condition, &mut repeat.body],
            Op::If(branch) => vec![&mut branch.then_branch, &mut branch.else_branch],
            _ => Vec::new(),
        };
        for graph in graphs {
            *graph = Arc::new(f(graph)?);
        }
        Ok(op)
    }
}
