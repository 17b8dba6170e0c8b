//! What a statement reads, defines and holds, for the analyses that treat all statements alike.

use rustc_hash::FxHashSet;

use super::{Block, Carry, Stmt, Val};

impl Stmt {
    /// The values that the statement itself reads, apart from what its blocks do.
    pub fn reads(&self) -> Vec<Val> {
        let initial = |carry: &Carry| carry.initial;
        match self {
            Stmt::Let(_, expr) => expr.operands(),
            Stmt::Store(access, value) => access.operands().chain([*value]).collect(),
            Stmt::Prefetch(_, index) => index.terms.iter().map(|term| term.0).collect(),
            Stmt::For { start, end, carries, .. } => {
                carries.iter().map(initial).chain([*start, *end]).collect()
            }
            Stmt::While { carries, .. } => carries.iter().map(initial).collect(),
            Stmt::If { condition, .. } => vec![*condition],
            Stmt::Barrier | Stmt::Poll | Stmt::Lanes(_) => Vec::new(),
        }
    }

    /// The values that the statement defines for its own blocks.
    pub(crate) fn variables(&self) -> Vec<Val> {
        let current = |carry: &Carry| carry.current;
        match self {
            Stmt::For { counter, carries, .. } => {
                carries.iter().map(current).chain([*counter]).collect()
            }
            Stmt::While { carries, .. } => carries.iter().map(current).collect(),
            Stmt::Lanes(lanes) => vec![lanes.lane],
            Stmt::Let(..)
            | Stmt::Store(..)
            | Stmt::Prefetch(..)
            | Stmt::Barrier
            | Stmt::Poll
            | Stmt::If { .. } => Vec::new(),
        }
    }

    /// The values that the statement defines for the statements after it.
    pub(crate) fn results(&self) -> Vec<Val> {
        match self {
            Stmt::Let(value, _) => vec![*value],
            Stmt::Store(..) | Stmt::Prefetch(..) | Stmt::Barrier | Stmt::Poll => Vec::new(),
            Stmt::For { carries, .. } | Stmt::While { carries, .. } => {
                carries.iter().map(|carry| carry.last).collect()
            }
            Stmt::If { results, .. } => results.clone(),
            Stmt::Lanes(lanes) => lanes.folds.iter().map(|fold| fold.1).collect(),
        }
    }

    /// The blocks that the statement holds.
    pub fn blocks(&self) -> Vec<&Block> {
        match self {
            Stmt::Let(..) | Stmt::Store(..) | Stmt::Prefetch(..) | Stmt::Barrier | Stmt::Poll => {
                Vec::new()
            }
            Stmt::For { body, .. } => vec![body],
            Stmt::While { test, body, .. } => vec![test, body],
            Stmt::If { then_block, else_block, .. } => vec![then_block, else_block],
            Stmt::Lanes(lanes) => vec![&lanes.body],
        }
    }
}

impl Block {
    /// The values that the block reads from outside itself, each once.
    pub(crate) fn captures(&self) -> Vec<Val> {
        fn visit(block: &Block, seen: &mut FxHashSet<Val>, captured: &mut Vec<Val>) {
            for stmt in &block.stmts {
                captured.extend(stmt.reads().into_iter().filter(|&value| seen.insert(value)));
                seen.extend(stmt.variables().into_iter().chain(stmt.results()));
                for inner in stmt.blocks() {
                    visit(inner, seen, captured);
                }
            }
            captured.extend(block.yields.iter().filter(|&&value| seen.insert(value)));
        }
        let mut captured = Vec::new();
        visit(self, &mut FxHashSet::default(), &mut captured);
        captured
    }
}
