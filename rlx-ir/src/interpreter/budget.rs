//! A bound on the interpreter's work, for callers that must not wait for a long loop.

use crate::{Error, Op, Result, Tensor, TensorType};

/// Starting an op or a step of a loop takes about as long as this many operations.
const START_OPERATIONS: usize = 24;

/// The operations on single elements that the interpreter may still do. One takes about 10 ns in
/// an optimised build.
#[derive(Clone, Debug)]
pub struct Budget {
    left: Option<usize>,
}

impl Budget {
    /// Allows so many operations in all.
    pub fn new(operations: usize) -> Budget {
        Budget { left: Some(operations) }
    }

    pub(super) fn unlimited() -> Budget {
        Budget { left: None }
    }

    /// Pays in advance for starting something that does so many operations.
    pub(super) fn spend(&mut self, operations: usize) -> Result<()> {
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
