//! A bound on the interpreter's work, for callers that must not wait for a long loop.

use std::sync::Arc;

use crate::{Error, Op, Result, Tensor, TensorType};

/// Starting an op or a step of a loop takes about as long as this many operations.
const START_OPERATIONS: usize = 24;

/// The operations on single elements that the interpreter may still do. One takes about 10 ns in
/// an optimised build.
#[derive(Clone)]
pub struct Budget {
    left: Option<usize>,
    watcher: Option<Arc<dyn Watcher>>,
}

/// Follows the interpreter into every nested graph.
pub trait Watcher: Send + Sync {
    /// Whether an op or a step of a loop may start. If not, the budget counts as spent.
    fn lets_start(&self) -> bool;

    /// May change the elements that a node of a graph is about to read.
    fn amend(&self, op: &Op, operands: &mut [Tensor]) -> Result<()>;
}

impl Budget {
    /// Allows so many operations in all.
    pub fn new(operations: usize) -> Budget {
        Budget { left: Some(operations), watcher: None }
    }

    /// Allows whatever `watcher` does.
    pub fn watched_by(watcher: Arc<dyn Watcher>) -> Budget {
        Budget { left: None, watcher: Some(watcher) }
    }

    pub(super) fn unlimited() -> Budget {
        Budget { left: None, watcher: None }
    }

    pub(super) fn amend(&self, op: &Op, operands: &mut [Tensor]) -> Result<()> {
        self.watcher.as_ref().map_or(Ok(()), |watcher| watcher.amend(op, operands))
    }

    /// Pays in advance for starting something that does so many operations.
    pub(super) fn spend(&mut self, operations: usize) -> Result<()> {
        if self.watcher.as_ref().is_some_and(|watcher| !watcher.lets_start()) {
            return Err(Error::OverBudget);
        }
        if let Some(left) = &mut self.left {
            let cost = operations.saturating_add(START_OPERATIONS);
            *left = left.checked_sub(cost).ok_or(Error::OverBudget)?;
        }
        Ok(())
    }
}

/// The work of an op whose results are not all empty, without that of its nested graphs.
pub(super) fn operations(op: &Op, operands: &[Tensor], results: &[TensorType]) -> usize {
    let written = results.iter().map(TensorType::elements).fold(0, usize::saturating_add);
    let read = operands.iter().map(|operand| operand.ty().elements()).sum::<usize>();
    let sums_of = |terms: usize| written.saturating_mul(terms.max(1));
    match op {
        Op::Constant(_) | Op::Reshape { .. } | Op::While(_) | Op::If(_) => 0,
        Op::Reduce { .. } | Op::Scatter { .. } | Op::Scan(_) | Op::ScanBackward(_) => {
            written.saturating_add(read)
        }
        Op::Sort { .. } => sums_of(written.ilog2() as usize),
        _ => {
            let extents = op.reduced_extents(|operand| operands[operand].shape());
            sums_of(extents.into_iter().flatten().product())
        }
    }
}
