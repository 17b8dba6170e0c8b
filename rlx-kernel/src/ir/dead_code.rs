//! Removes the statements, carries and results of a kernel that no store depends on.

use super::{Block, Carry, Kernel, Stmt, Val};

pub(super) fn remove(kernel: &mut Kernel) {
    let mut uses = Uses { needs: vec![Vec::new(); kernel.types.len()], roots: Vec::new() };
    uses.block(&kernel.body);
    let mut live = vec![false; kernel.types.len()];
    while let Some(value) = uses.roots.pop() {
        if !std::mem::replace(&mut live[value.index()], true) {
            uses.roots.extend(&uses.needs[value.index()]);
        }
    }
    sweep(&mut kernel.body, &live);
}

struct Uses {
    /// For each value, those that it is computed from.
    needs: Vec<Vec<Val>>,
    /// What stores and control flow read.
    roots: Vec<Val>,
}

impl Uses {
    fn block(&mut self, block: &Block) {
        for stmt in &block.stmts {
            match stmt {
                Stmt::Let(value, expr) => self.needs[value.index()] = expr.operands(),
                Stmt::Store(access, value) => self.roots.extend(access.operands().chain([*value])),
                Stmt::Prefetch(_, index) => self.roots.extend(index.terms.iter().map(|t| t.0)),
                Stmt::Barrier | Stmt::Poll => {}
                Stmt::For { start, end, carries, body, .. } => {
                    self.roots.extend([start, end]);
                    self.repeated(carries, body);
                }
                Stmt::While { carries, test, body } => {
                    self.roots.extend(&test.yields);
                    self.block(test);
                    self.repeated(carries, body);
                }
                Stmt::If { condition, results, then_block, else_block } => {
                    self.roots.push(*condition);
                    for block in [then_block, else_block] {
                        self.yielded(results.iter().copied(), block);
                    }
                }
                Stmt::Lanes(lanes) => self.yielded(lanes.folds.iter().map(|f| f.1), &lanes.body),
            }
        }
    }

    fn repeated(&mut self, carries: &[Carry], body: &Block) {
        for carry in carries {
            self.needs[carry.last.index()].push(carry.current);
            self.needs[carry.current.index()].push(carry.initial);
        }
        self.yielded(carries.iter().map(|carry| carry.current), body);
    }

    fn yielded(&mut self, results: impl Iterator<Item = Val>, block: &Block) {
        for (result, &value) in results.zip(&block.yields) {
            self.needs[result.index()].push(value);
        }
        self.block(block);
    }
}

fn sweep(block: &mut Block, live: &[bool]) {
    let is_live = |value: Val| live[value.index()];
    block.stmts.retain_mut(|stmt| match stmt {
        Stmt::Let(value, _) => is_live(*value),
        Stmt::Store(..) | Stmt::Prefetch(..) | Stmt::Barrier | Stmt::Poll => true,
        Stmt::For { carries, body, .. } => {
            sweep_nested(carries, &mut [body], |carry| carry.current, live)
        }
        Stmt::While { carries, test, body } => {
            sweep(test, live);
            sweep_nested(carries, &mut [body], |carry| carry.current, live);
            true
        }
        Stmt::If { results, then_block, else_block, .. } => {
            sweep_nested(results, &mut [then_block, else_block], |&result| result, live)
        }
        Stmt::Lanes(lanes) => sweep_nested(&mut lanes.folds, &mut [&mut lanes.body], |f| f.1, live),
    });
}

/// Drops the dead results with their yields, and says whether the statement still does anything.
fn sweep_nested<T>(
    results: &mut Vec<T>,
    blocks: &mut [&mut Block],
    value: impl Fn(&T) -> Val,
    live: &[bool],
) -> bool {
    let is_live = |result: &T| live[value(result).index()];
    for block in blocks.iter_mut() {
        let mut kept = results.iter().map(is_live);
        block.yields.retain(|_| kept.next() == Some(true));
        sweep(block, live);
    }
    results.retain(is_live);
    !results.is_empty() || blocks.iter().any(|block| !block.stmts.is_empty())
}
