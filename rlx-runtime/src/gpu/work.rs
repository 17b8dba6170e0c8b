//! Measures a kernel, so that no thread and no submission runs for longer than drivers allow.

use rlx_kernel::ir::{Block, Expr, Kernel, Stmt, Val};
use rustc_hash::FxHashMap;

use super::Part;

/// What one thread of a kernel does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    /// An upper bound.
    pub statements: u64,
    /// The tests of the conditions of those loops whose bounds are constants.
    pub loop_tests: usize,
}

/// What one submission may hold.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// The statements of all its threads together.
    pub statements: u64,
    /// The statements that follow one another, however few threads run them.
    pub in_sequence: u64,
}

impl Work {
    const STATEMENT: Work = Work { statements: 1, loop_tests: 0 };

    /// `kernel` is plain scalar code, whose threads take at most `thread_iterations` in all.
    pub fn of(kernel: &Kernel, thread_iterations: usize) -> Work {
        let work =
            Measure { thread_iterations, constants: FxHashMap::default() }.block(&kernel.body);
        // However loops of unknown length nest, lowering bounds their iterations together.
        let ceiling = (kernel.types.len() as u64).saturating_mul(thread_iterations as u64);
        Work { statements: work.statements.min(ceiling).max(1), ..work }
    }

    fn then(self, next: Work) -> Work {
        Work {
            statements: self.statements.saturating_add(next.statements),
            loop_tests: self.loop_tests.saturating_add(next.loop_tests),
        }
    }
}

impl Budget {
    /// The share of a submission that so many threads take, if each runs `statements`.
    pub fn share(self, statements: u64, threads: usize) -> f64 {
        let together = statements as f64 * threads as f64 / self.statements as f64;
        together.max(statements as f64 / self.in_sequence as f64)
    }

    /// Cuts a launch into parts of at most `most` pieces, each of which has `team` threads.
    pub fn parts(self, work: Work, team: usize, pieces: usize, most: usize) -> Vec<Part> {
        let part = |first: usize| {
            let count = most.min(pieces - first);
            Part { pieces: first..first + count, share: self.share(work.statements, count * team) }
        };
        (0..pieces).step_by(most).map(part).collect()
    }
}

struct Measure {
    thread_iterations: usize,
    constants: FxHashMap<Val, i32>,
}

impl Measure {
    fn block(&mut self, block: &Block) -> Work {
        block.stmts.iter().fold(Work::default(), |total, stmt| total.then(self.stmt(stmt)))
    }

    fn stmt(&mut self, stmt: &Stmt) -> Work {
        match stmt {
            Stmt::Let(value, Expr::Const(bits)) => {
                self.constants.insert(*value, *bits as i32);
                Work::default()
            }
            Stmt::For { start, end, body, .. } => {
                let bounds = self.constants.get(start).zip(self.constants.get(end));
                let steps = bounds.map(|(&start, &end)| (start..end).len());
                let step = self.block(body);
                self.looped(step, steps)
            }
            Stmt::While { test, body, .. } => {
                let step = self.block(test).then(self.block(body));
                self.looped(step, None)
            }
            // A wave whose threads disagree runs both.
            Stmt::If { then_block, else_block, .. } => {
                self.block(then_block).then(self.block(else_block))
            }
            _ => Work::STATEMENT,
        }
    }

    fn looped(&self, step: Work, steps: Option<usize>) -> Work {
        let (least, most) = (steps.unwrap_or(1), steps.unwrap_or(self.thread_iterations));
        Work {
            statements: step.statements.saturating_add(1).saturating_mul(most as u64),
            loop_tests: step.loop_tests.saturating_add(1).saturating_mul(least).saturating_add(1),
        }
    }
}
