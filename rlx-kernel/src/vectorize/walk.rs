//! What a statement reads, defines and holds, for the analyses that treat all statements alike.

use rustc_hash::FxHashSet;

use crate::ir::{Block, Carry, Stmt, Val};

/// The values that a statement itself reads, apart from what its blocks do.
pub fn reads(stmt: &Stmt) -> Vec<Val> {
    let initial = |carry: &Carry| carry.initial;
    match stmt {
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

/// The values that a statement defines for its own blocks.
pub fn variables(stmt: &Stmt) -> Vec<Val> {
    let current = |carry: &Carry| carry.current;
    match stmt {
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

/// The values that a statement defines for the statements after it.
pub fn results(stmt: &Stmt) -> Vec<Val> {
    match stmt {
        Stmt::Let(value, _) => vec![*value],
        Stmt::Store(..) | Stmt::Prefetch(..) | Stmt::Barrier | Stmt::Poll => Vec::new(),
        Stmt::For { carries, .. } | Stmt::While { carries, .. } => {
            carries.iter().map(|carry| carry.last).collect()
        }
        Stmt::If { results, .. } => results.clone(),
        Stmt::Lanes(lanes) => lanes.folds.iter().map(|fold| fold.1).collect(),
    }
}

/// The blocks that a statement holds.
pub fn blocks(stmt: &Stmt) -> Vec<&Block> {
    match stmt {
        Stmt::Let(..) | Stmt::Store(..) | Stmt::Prefetch(..) | Stmt::Barrier | Stmt::Poll => {
            Vec::new()
        }
        Stmt::For { body, .. } => vec![body],
        Stmt::While { test, body, .. } => vec![test, body],
        Stmt::If { then_block, else_block, .. } => vec![then_block, else_block],
        Stmt::Lanes(lanes) => vec![&lanes.body],
    }
}

/// The values that a block reads from outside itself, each once.
pub fn captures(block: &Block) -> Vec<Val> {
    fn visit(block: &Block, seen: &mut FxHashSet<Val>, captured: &mut Vec<Val>) {
        for stmt in &block.stmts {
            captured.extend(reads(stmt).into_iter().filter(|&value| seen.insert(value)));
            seen.extend(variables(stmt).into_iter().chain(results(stmt)));
            for inner in blocks(stmt) {
                visit(inner, seen, captured);
            }
        }
        captured.extend(block.yields.iter().filter(|&&value| seen.insert(value)));
    }
    let mut captured = Vec::new();
    visit(block, &mut FxHashSet::default(), &mut captured);
    captured
}
