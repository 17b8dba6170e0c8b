//! Measures a kernel, so that no thread and no submission runs for longer than drivers allow.

use rlx_kernel::ir::{Block, Expr, Kernel, Stmt, Val};
use rustc_hash::FxHashMap;
use wgpu::DeviceType;

use crate::Error;

/// Mesa 22's lavapipe silently ends a thread's loops after this many tests of their conditions.
const LOOP_TESTS: usize = 65_535;

/// What lowering may give one thread. A loop tests once more than it iterates, and the threads of
/// a wave share the count while each loop runs for as long as the slowest of them needs.
pub(crate) const THREAD_ITERATIONS: usize = 16_384;

/// The statements that one submission may run, over all its threads. Systems reset a GPU that is
/// busy with one for about two seconds; these are estimates of a fraction of that on slow hardware.
pub(crate) fn submission_budget(kind: DeviceType) -> u64 {
    match kind {
        DeviceType::DiscreteGpu => 1 << 36,
        DeviceType::IntegratedGpu | DeviceType::VirtualGpu | DeviceType::Other => 1 << 33,
        DeviceType::Cpu => 1 << 31,
    }
}

/// The most statements that one piece runs, and at least 1. Refuses loops that are sure to be cut.
pub(crate) fn statements_per_piece(kernel: &Kernel) -> Result<u64, Error> {
    let work = measure(&kernel.body, &mut FxHashMap::default());
    if work.loop_tests > LOOP_TESTS {
        let what = "loop iterations in one thread";
        return Err(Error::Limit { what, needed: work.loop_tests, limit: LOOP_TESTS });
    }
    // However loops of unknown length nest, lowering bounds their iterations together.
    let ceiling = kernel.types.len() as u64 * THREAD_ITERATIONS as u64;
    Ok(work.statements.min(ceiling).max(1) * kernel.team as u64)
}

#[derive(Clone, Copy, Default)]
struct Work {
    /// An upper bound.
    statements: u64,
    /// Those of the loops whose bounds are constants.
    loop_tests: usize,
}

impl Work {
    const STATEMENT: Work = Work { statements: 1, loop_tests: 0 };

    fn then(self, next: Work) -> Work {
        Work {
            statements: self.statements.saturating_add(next.statements),
            loop_tests: self.loop_tests.saturating_add(next.loop_tests),
        }
    }

    fn looped(self, steps: Option<usize>) -> Work {
        let (least, most) = (steps.unwrap_or(1), steps.unwrap_or(THREAD_ITERATIONS));
        Work {
            statements: self.statements.saturating_add(1).saturating_mul(most as u64),
            loop_tests: self.loop_tests.saturating_add(1).saturating_mul(least).saturating_add(1),
        }
    }
}

fn measure(block: &Block, constants: &mut FxHashMap<Val, i32>) -> Work {
    block.stmts.iter().fold(Work::default(), |total, stmt| {
        total.then(match stmt {
            Stmt::Let(value, Expr::Const(bits)) => {
                constants.insert(*value, *bits as i32);
                Work::default()
            }
            Stmt::For { start, end, body, .. } => {
                let bounds = constants.get(start).zip(constants.get(end));
                let steps = bounds.map(|(&start, &end)| (start..end).len());
                measure(body, constants).looped(steps)
            }
            Stmt::While { test, body, .. } => {
                measure(test, constants).then(measure(body, constants)).looped(None)
            }
            // A wave whose threads disagree runs both.
            Stmt::If { then_block, else_block, .. } => {
                measure(then_block, constants).then(measure(else_block, constants))
            }
            _ => Work::STATEMENT,
        })
    })
}
