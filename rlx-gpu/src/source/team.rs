//! What a kernel's teams need of a block that they share.

use rlx_kernel::ir::{Block, Expr, Kernel, Stmt, Val};
use rustc_hash::FxHashSet;

use super::shared_bytes;

/// A kernel as one part of a resident kernel.
pub(crate) struct Team {
    /// In the form that is printed.
    pub(super) kernel: Kernel,
    /// Whether its members meet, at a barrier or a fold.
    pub(super) meets: bool,
    /// Whether how often they do depends on the piece, so that two teams cannot keep in step.
    is_solitary: bool,
}

impl Team {
    pub fn of(kernel: &Kernel) -> Team {
        let kernel = rlx_kernel::vectorize(kernel, 0).with_wide_accesses();
        let mut survey = Survey::default();
        survey.block(&kernel.body, true);
        let Survey { meets, is_solitary, .. } = survey;
        Team { kernel, meets, is_solitary }
    }

    /// Whether it can run in a block of so many threads, which is a power of two.
    pub fn suits(&self, threads: usize) -> bool {
        threads == self.kernel.team || (threads > self.kernel.team && !self.is_solitary)
    }

    /// The shared arrays of one team.
    pub(super) fn own_bytes(&self) -> usize {
        self.kernel.scratch.iter().map(shared_bytes).sum()
    }

    /// Those of all the teams of a block.
    pub fn block_bytes(&self, threads: usize) -> usize {
        threads / self.kernel.team * self.own_bytes()
    }
}

#[derive(Default)]
struct Survey {
    /// Values that are sure to be the same in every thread of a launch.
    common: FxHashSet<Val>,
    meets: bool,
    is_solitary: bool,
}

impl Survey {
    /// `is_in_step` says whether all threads run the block equally often.
    fn block(&mut self, block: &Block, is_in_step: bool) {
        block.stmts.iter().for_each(|stmt| self.stmt(stmt, is_in_step));
    }

    fn stmt(&mut self, stmt: &Stmt, is_in_step: bool) {
        match stmt {
            Stmt::Barrier | Stmt::Let(_, Expr::TeamFold(..)) => {
                self.meets = true;
                self.is_solitary |= !is_in_step;
            }
            Stmt::Let(_, Expr::Piece | Expr::Member | Expr::Load(_)) => {}
            Stmt::Let(value, expr) => {
                if self.are_common(&expr.operands()) {
                    self.common.insert(*value);
                }
            }
            Stmt::For { counter, start, end, body, .. } => {
                let is_common = self.are_common(&[*start, *end]);
                if is_common {
                    self.common.insert(*counter);
                }
                self.block(body, is_in_step && is_common);
            }
            Stmt::While { test, body, .. } => {
                self.block(test, false);
                self.block(body, false);
            }
            Stmt::If { condition, then_block, else_block, .. } => {
                let is_in_step = is_in_step && self.are_common(&[*condition]);
                self.block(then_block, is_in_step);
                self.block(else_block, is_in_step);
            }
            Stmt::Store(..) | Stmt::Prefetch(..) | Stmt::Poll | Stmt::Lanes(_) => {}
        }
    }

    fn are_common(&self, values: &[Val]) -> bool {
        values.iter().all(|value| self.common.contains(value))
    }
}
