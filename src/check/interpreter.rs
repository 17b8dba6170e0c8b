//! The interpreter as a check uses it: until a deadline, and with shaken operands.
//!
//! To shake a run is to move each float that arithmetic reads by a small random share of itself. How
//! far a result then moves says how much of it rounding may decide.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rlx_ir::{Budget, Graph, Op, Tensor, Watcher, evaluate_within, interpret_within};

use super::agreement::Precision;
use crate::{Cancel, Result};

/// A shaken `While` may never end, so it is given up after so many times the work of the true run.
const MOST_WORK: u64 = 4;

pub(super) struct Interpreter(Arc<Watch>);

struct Watch {
    cancel: Cancel,
    /// The ops and the steps of loops that have started.
    starts: AtomicU64,
    shaking: Option<Shaking>,
}

#[derive(Clone, Copy)]
struct Shaking {
    seed: u64,
    /// 1 or -1.
    direction: f64,
    most_starts: u64,
}

impl Interpreter {
    pub fn until(cancel: &Cancel) -> Interpreter {
        Interpreter::new(cancel, None)
    }

    fn new(cancel: &Cancel, shaking: Option<Shaking>) -> Interpreter {
        Interpreter(Arc::new(Watch { cancel: cancel.clone(), starts: 0.into(), shaking }))
    }

    pub fn cancel(&self) -> &Cancel {
        &self.0.cancel
    }

    pub fn evaluate(&self, op: &Op, operands: &[Tensor]) -> Result<Vec<Tensor>> {
        let outcome = evaluate_within(op, operands, &mut Budget::watched_by(self.0.clone()));
        self.cancel().check()?;
        Ok(outcome?)
    }

    pub fn interpret(&self, graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let outcome = interpret_within(graph, inputs, &mut Budget::watched_by(self.0.clone()));
        self.cancel().check()?;
        Ok(outcome?)
    }

    /// The outputs of a shaken run, unless that fails or does far more work than this has done. Runs
    /// `2n` and `2n + 1` move each operand in opposite ways, so that one of them passes any threshold
    /// that it is close to.
    pub fn shaken(
        &self,
        graph: &Graph,
        inputs: &[Tensor],
        run: u64,
    ) -> Result<Option<Vec<Tensor>>> {
        let shaking = Shaking {
            seed: mixed(run / 2),
            direction: if run.is_multiple_of(2) { 1.0 } else { -1.0 },
            most_starts: MOST_WORK * (self.0.starts.load(Relaxed) + graph.size() as u64),
        };
        let outcome = Interpreter::new(self.cancel(), Some(shaking)).interpret(graph, inputs);
        self.cancel().check()?;
        Ok(outcome.ok())
    }
}

impl Watcher for Watch {
    fn lets_start(&self) -> bool {
        let starts = self.starts.fetch_add(1, Relaxed);
        self.cancel.check().is_ok() && self.shaking.is_none_or(|it| starts < it.most_starts)
    }

    fn amend(&self, op: &Op, operands: &mut [Tensor]) -> rlx_ir::Result<()> {
        let Some(Shaking { seed, direction, .. }) = self.shaking.filter(|_| is_arithmetic(op))
        else {
            return Ok(());
        };
        let mut state = mixed(seed ^ self.starts.load(Relaxed));
        for operand in operands {
            let Some(precision) = Precision::of(operand.dtype()) else { continue };
            let mut elements = operand.to_f64();
            for element in elements.iter_mut().filter(|x| x.is_finite() && **x != 0.0) {
                state = mixed(state);
                let draw = direction * state as i64 as f64 / i64::MAX as f64;
                *element += draw * (precision.tolerance * element.abs() + precision.least_normal);
            }
            *operand = Tensor::from_f64(operand.dtype(), operand.shape(), &elements)?;
        }
        Ok(())
    }
}

/// Whether it rounds, or decides by what has been rounded. The rest only moves elements.
fn is_arithmetic(op: &Op) -> bool {
    use Op::*;
    matches!(op, Unary(_) | Binary(_) | Compare(_) | Convert(_) | Custom(_) | Scatter { .. })
        || matches!(op, Reduce { .. } | Cumulative { .. } | WindowReduce { .. })
        || matches!(op, Dot { .. } | Convolution { .. })
}

/// One step of SplitMix64.
fn mixed(state: u64) -> u64 {
    let z = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}
