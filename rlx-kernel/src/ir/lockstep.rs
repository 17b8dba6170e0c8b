//! The part of verification that checks that the lanes of a region, and the members of a team, can
//! keep in step.

use super::verify::{Verdict, VerifyError, require};
use super::{Binary, Block, Carry, Expr, Kernel, Stmt, Val};

/// Enclosing regions, as one bit for each level of nesting.
type Regions = u64;

/// The team counts as the outermost region, but unlike lanes, its members may go their own ways.
const TEAM: Regions = 1;

/// What controls the enclosing loops and branches, where that differs.
#[derive(Clone, Copy, Default)]
struct Divergence {
    lanes: Option<Val>,
    members: Option<Val>,
}

impl Divergence {
    fn allows_meeting(self) -> Verdict {
        self.members.or(self.lanes).map_or(Ok(()), |control| {
            Err(VerifyError(format!("the team meets under {control}, which is not uniform")))
        })
    }
}

/// Needs a kernel whose scoping and yields are right.
pub(super) fn check(kernel: &Kernel) -> Verdict {
    let mut walk =
        Walk { varies: vec![0; kernel.types.len()], team: kernel.team, depth: 1, changed: true };
    // A carry can learn that it varies from the end of its loop's body, so one pass is not enough.
    while std::mem::take(&mut walk.changed) {
        walk.block(&kernel.body, Divergence::default())?;
    }
    Ok(())
}

struct Walk {
    /// For each value, the regions between whose lanes it is known to differ.
    varies: Vec<Regions>,
    team: usize,
    depth: u32,
    changed: bool,
}

impl Walk {
    fn regions(&self, values: impl IntoIterator<Item = Val>) -> Regions {
        values.into_iter().fold(0, |regions, value| regions | self.varies[value.index()])
    }

    fn mark(&mut self, value: Val, regions: Regions) {
        self.changed |= regions & !self.varies[value.index()] != 0;
        self.varies[value.index()] |= regions;
    }

    /// The divergence within a statement that has these controls.
    fn under(&self, controls: &[Val], outer: Divergence) -> Divergence {
        let differing =
            |among: Regions| controls.iter().copied().find(|&v| self.regions([v]) & among != 0);
        Divergence {
            lanes: differing(!TEAM).or(outer.lanes),
            members: differing(TEAM).or(outer.members),
        }
    }

    fn block(&mut self, block: &Block, divergent: Divergence) -> Verdict {
        block.stmts.iter().try_for_each(|stmt| self.stmt(stmt, divergent))
    }

    fn stmt(&mut self, stmt: &Stmt, divergent: Divergence) -> Verdict {
        match stmt {
            Stmt::Let(value, expr) => {
                if let Expr::TeamFold(..) = expr {
                    divergent.allows_meeting()?;
                }
                let is_own = matches!(expr, Expr::Member | Expr::Load(_) | Expr::TeamFold(..));
                let regions = self.regions(expr.operands()) | if is_own { TEAM } else { 0 };
                let is_vote =
                    matches!(*expr, Expr::TeamFold(Binary::Or, _, width) if width == self.team);
                self.mark(*value, if is_vote { regions & !TEAM } else { regions });
            }
            Stmt::Barrier => divergent.allows_meeting()?,
            Stmt::Store(access, _) => {
                if let Some(condition) = divergent.lanes {
                    return Err(VerifyError(format!(
                        "{access} is stored under {condition}, which differs between lanes"
                    )));
                }
            }
            Stmt::Prefetch(..) | Stmt::Poll => {}
            Stmt::For { counter, start, end, carries, body } => {
                self.mark(*counter, self.regions([*start]));
                self.repeated(&[*start, *end], carries, body, divergent)?;
            }
            Stmt::While { carries, test, body } => {
                self.block(test, self.under(&test.yields, divergent))?;
                self.repeated(&test.yields, carries, body, divergent)?;
            }
            Stmt::If { condition, results, then_block, else_block } => {
                for block in [then_block, else_block] {
                    self.block(block, self.under(&[*condition], divergent))?;
                    for (&result, &yielded) in results.iter().zip(&block.yields) {
                        self.mark(result, self.regions([*condition, yielded]));
                    }
                }
            }
            Stmt::Lanes(region) => {
                require(self.depth < Regions::BITS, || "lane regions nest too deeply".to_owned())?;
                let own = 1 << self.depth;
                self.mark(region.lane, own);
                self.depth += 1;
                self.block(&region.body, divergent)?;
                self.depth -= 1;
                for (&(_, result), &yielded) in region.folds.iter().zip(&region.body.yields) {
                    self.mark(result, self.regions([yielded]) & !own);
                }
            }
        }
        Ok(())
    }

    fn repeated(
        &mut self,
        controls: &[Val],
        carries: &[Carry],
        body: &Block,
        divergent: Divergence,
    ) -> Verdict {
        for &control in controls {
            require(self.regions([control]) & !TEAM == 0, || {
                format!("{control} controls a loop, but differs between lanes")
            })?;
        }
        self.block(body, self.under(controls, divergent))?;
        let of_controls = self.regions(controls.iter().copied());
        for (carry, &next) in carries.iter().zip(&body.yields) {
            let regions = self.regions([carry.initial, next]);
            self.mark(carry.current, regions);
            self.mark(carry.last, regions | of_controls);
        }
        Ok(())
    }
}
