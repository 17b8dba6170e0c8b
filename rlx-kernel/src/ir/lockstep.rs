//! The part of verification that checks that the lanes of a region can keep in step.

use super::verify::{Verdict, VerifyError, require};
use super::{Block, Carry, Kernel, Stmt, Val};

/// Enclosing regions, as one bit for each level of nesting.
type Regions = u64;

/// Needs a kernel whose scoping and yields are right.
pub(super) fn check(kernel: &Kernel) -> Verdict {
    let mut walk = Walk { varies: vec![0; kernel.types.len()], depth: 0, changed: true };
    // A carry can learn that it varies from the end of its loop's body, so one pass is not enough.
    while std::mem::take(&mut walk.changed) {
        walk.block(&kernel.body, None)?;
    }
    Ok(())
}

struct Walk {
    /// For each value, the regions between whose lanes it is known to differ.
    varies: Vec<Regions>,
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

    /// `divergent` is the condition of an enclosing `If` that differs between lanes.
    fn block(&mut self, block: &Block, divergent: Option<Val>) -> Verdict {
        block.stmts.iter().try_for_each(|stmt| self.stmt(stmt, divergent))
    }

    fn stmt(&mut self, stmt: &Stmt, divergent: Option<Val>) -> Verdict {
        match stmt {
            Stmt::Let(value, expr) => self.mark(*value, self.regions(expr.operands())),
            Stmt::Store(access, _) => {
                if let Some(condition) = divergent {
                    return Err(VerifyError(format!(
                        "{access} is stored under {condition}, which differs between lanes"
                    )));
                }
            }
            Stmt::Prefetch(..) => {}
            Stmt::For { start, end, carries, body, .. } => {
                self.repeated(&[*start, *end], carries, body, divergent)?;
            }
            Stmt::While { carries, test, body } => {
                self.block(test, divergent)?;
                self.repeated(&test.yields, carries, body, divergent)?;
            }
            Stmt::If { condition, results, then_block, else_block } => {
                let differs = self.regions([*condition]) != 0;
                for block in [then_block, else_block] {
                    self.block(block, differs.then_some(*condition).or(divergent))?;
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
        divergent: Option<Val>,
    ) -> Verdict {
        for &control in controls {
            require(self.regions([control]) == 0, || {
                format!("{control} controls a loop, but differs between lanes")
            })?;
        }
        self.block(body, divergent)?;
        for (carry, &next) in carries.iter().zip(&body.yields) {
            let regions = self.regions([carry.initial, next]);
            self.mark(carry.current, regions);
            self.mark(carry.last, regions);
        }
        Ok(())
    }
}
