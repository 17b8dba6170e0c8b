//! Finds where each value is read, which expressions fold into their reader, and what is cold.

use std::collections::BTreeMap;

use rlx_kernel::ir::{Array, Binary, Block, Carry, Expr, Kernel, Scalar, Stmt, Unary, Val};

use super::Isa;
use super::bitwise::{Bitwise, Operands};
use super::invariants::{self, Home, Name};
use super::registers::View;

/// What is known about one value. Times count statements, in the order of the source.
#[derive(Clone, Copy, Default)]
pub struct Facts<'k> {
    pub definition: Option<&'k Expr>,
    pub defined_at: usize,
    /// A value that a loop reads from outside is read until that loop ends.
    pub last_read_at: usize,
    /// Whether its expression is emitted as a part of its one reader, or is a constant.
    pub deferred: bool,
    /// The one instruction for its expression and some deferred operands.
    pub bitwise: Option<Bitwise>,
    /// The carry whose next value it is.
    pub replaces: Option<Val>,
    reads: usize,
}

pub struct Usage<'k> {
    pub facts: Vec<Facts<'k>>,
    /// For each loop, in the order of the source: if it is hot and innermost, where it keeps the
    /// values that it reads from outside.
    pub loops: Vec<Option<Vec<(Name, Home)>>>,
}

impl<'k> Usage<'k> {
    pub fn of(kernel: &'k Kernel, isa: Isa) -> Usage<'k> {
        let mut facts = vec![Facts::default(); kernel.types.len()];
        count_reads(&kernel.body, &mut facts);
        let usage = Usage { facts, loops: Vec::new() };
        let mut walk =
            Walk { kernel, isa, usage, now: 0, barrier: 0, cold: false, open: Vec::new() };
        walk.block(&kernel.body);
        walk.usage
    }

    /// Whether an `If` is one that patches usual values when any lane, or any copy, needs it.
    pub fn is_rare(&self, condition: Val, else_block: &Block) -> bool {
        let asks_for_any = match self.facts[condition.index()].definition {
            Some(Expr::Fold(Binary::Or, _)) => true,
            Some(Expr::Binary(Binary::Or, ..)) => !else_block.yields.is_empty(),
            _ => false,
        };
        asks_for_any && else_block.stmts.is_empty()
    }
}

fn count_reads(block: &Block, facts: &mut [Facts<'_>]) {
    for stmt in &block.stmts {
        stmt.reads().into_iter().for_each(|value| facts[value.index()].reads += 1);
        stmt.blocks().into_iter().for_each(|block| count_reads(block, facts));
    }
    block.yields.iter().for_each(|value| facts[value.index()].reads += 1);
}

struct Walk<'k> {
    kernel: &'k Kernel,
    isa: Isa,
    usage: Usage<'k>,
    now: usize,
    /// The time of the latest store or change of block. Nothing is deferred across one.
    barrier: usize,
    cold: bool,
    open: Vec<OpenLoop>,
}

#[derive(Default)]
struct OpenLoop {
    /// Its position in [`Usage::loops`].
    number: usize,
    start: usize,
    has_hot_loop: bool,
    /// What it reads from outside, and how often its hot code does so.
    invariants: BTreeMap<Name, usize>,
    /// What its hot code defines in registers.
    locals: Vec<Val>,
}

impl<'k> Operands<'k> for Walk<'k> {
    fn movable(&self, value: Val) -> Option<&'k Expr> {
        let facts = self.facts(value);
        facts.definition.filter(|_| facts.reads == 1 && facts.defined_at > self.barrier)
    }

    fn constant(&self, value: Val) -> Option<u64> {
        match *self.facts(value).definition? {
            Expr::Const(bits) => Some(bits),
            _ => None,
        }
    }

    fn bitwise(&self, value: Val) -> Option<Bitwise> {
        self.facts(value).bitwise
    }
}

impl<'k> Walk<'k> {
    fn block(&mut self, block: &'k Block) {
        self.statements(block);
        block.yields.iter().for_each(|&value| self.read(value));
    }

    fn statements(&mut self, block: &'k Block) {
        self.barrier = self.now;
        for stmt in &block.stmts {
            self.now += 1;
            self.statement(stmt);
            if !matches!(stmt, Stmt::Let(..) | Stmt::Prefetch(..)) {
                self.barrier = self.now;
            }
        }
        self.now += 1;
    }

    fn statement(&mut self, stmt: &'k Stmt) {
        match stmt {
            Stmt::Let(value, expr) => self.expression(*value, expr),
            Stmt::Store(access, value) => {
                self.read_base(access.array);
                if let Some(mask) = access.mask.filter(|&mask| !self.kernel.ty(mask).is_vector()) {
                    self.defer_condition(mask);
                }
                access.operands().chain([*value]).for_each(|value| self.read(value));
            }
            Stmt::Prefetch(array, index) => {
                self.read_base(*array);
                index.terms.iter().for_each(|term| self.read(term.0));
            }
            Stmt::For { counter, start, end, carries, body } => {
                self.read(*start);
                self.open_loop(carries);
                self.define(*counter);
                self.block(body);
                self.read(*counter);
                self.read(*end);
                self.close_loop(carries, body);
            }
            Stmt::While { carries, test, body } => {
                self.open_loop(carries);
                self.statements(test);
                self.read_condition(test.yields[0]);
                // The loop may end here, with the carries as its results.
                carries.iter().for_each(|carry| self.read(carry.current));
                self.block(body);
                self.close_loop(carries, body);
            }
            Stmt::If { condition, results, then_block, else_block } => {
                self.read_condition(*condition);
                let was_cold = self.cold;
                self.cold |= self.usage.is_rare(*condition, else_block);
                self.block(then_block);
                self.cold = was_cold;
                self.block(else_block);
                results.iter().for_each(|&result| self.define(result));
            }
            Stmt::Poll => {}
            Stmt::Barrier => unreachable!("a CPU has no teams"),
            Stmt::Lanes(_) => unreachable!("the vector form has no lane regions"),
        }
    }

    fn expression(&mut self, value: Val, expr: &'k Expr) {
        let (bitwise, merged) = Bitwise::find(expr, self.kernel.ty(value), self.isa, self).unzip();
        for operand in merged.into_iter().flatten() {
            self.usage.facts[operand.index()].deferred = true;
        }
        for operand in bitwise.map_or_else(|| expr.operands(), Bitwise::inputs) {
            if self.movable(operand).is_some_and(|inner| self.folds_into(operand, inner, expr)) {
                self.usage.facts[operand.index()].deferred = true;
            }
            self.read(operand);
        }
        if let Expr::Load(access) = expr {
            self.read_base(access.array);
        }
        let is_const = |lane: &Val| matches!(self.facts(*lane).definition, Some(Expr::Const(_)));
        let deferred = match expr {
            Expr::Const(_) => true,
            Expr::Pack(lanes) => {
                self.kernel.ty(value).scalar != Scalar::Bool && lanes.iter().all(is_const)
            }
            _ => false,
        };
        let facts = &mut self.usage.facts[value.index()];
        *facts = Facts { definition: Some(expr), deferred, bitwise, ..*facts };
        self.define(value);
    }

    /// Whether `reader` can do the work of `inner`, which defines `value`, for less.
    fn folds_into(&self, value: Val, inner: &Expr, reader: &Expr) -> bool {
        match (inner, reader) {
            (_, Expr::Load(_) | Expr::Bitcast(_) | Expr::Convert(_)) => false,
            (Expr::Load(access), _) => {
                let dtype = self.kernel.moved(access.array, self.kernel.ty(value).scalar);
                access.mask.is_none() && dtype.size() >= 4
            }
            (&Expr::Splat(scalar), Expr::Fma(..) | Expr::Binary(..)) => {
                let is_load = matches!(self.facts(scalar).definition, Some(Expr::Load(_)));
                self.isa == Isa::Avx512 && is_load && self.facts(scalar).deferred
            }
            (Expr::Unary(Unary::Neg, _), Expr::Fma(..)) => true,
            // That spares a bool its trip through a general register, or an AVX2 mask its trip
            // through 32-bit lanes.
            (&Expr::Compare(_, operand, _), &Expr::Select(condition, ..)) => {
                let ty = self.kernel.ty(operand);
                let is_wide = self.isa == Isa::Avx2 && ty.scalar.size() == 8;
                condition == value && (!ty.is_vector() || is_wide)
            }
            _ => false,
        }
    }

    fn read_condition(&mut self, condition: Val) {
        self.defer_condition(condition);
        self.read(condition);
    }

    /// Lets the reader of a scalar bool take it straight from the flags.
    fn defer_condition(&mut self, condition: Val) {
        if let Some(Expr::Compare(..) | Expr::Fold(..)) = self.movable(condition) {
            self.usage.facts[condition.index()].deferred = true;
        }
    }

    fn read(&mut self, value: Val) {
        let facts = &mut self.usage.facts[value.index()];
        facts.last_read_at = self.now;
        if let Some(expr) = facts.definition.filter(|_| facts.deferred) {
            expr.operands().into_iter().for_each(|operand| self.read(operand));
        } else if self.open.last().is_some_and(|open| facts.defined_at < open.start) {
            self.read_invariant(Name::Value(value));
        }
    }

    fn read_base(&mut self, array: Array) {
        self.read_invariant(Name::base_of(array));
    }

    fn read_invariant(&mut self, name: Name) {
        if let Some(open) = self.open.last_mut() {
            *open.invariants.entry(name).or_default() += usize::from(!self.cold);
        }
    }

    fn define(&mut self, value: Val) {
        self.usage.facts[value.index()].defined_at = self.now;
        if let Some(open) = self.open.last_mut().filter(|_| !self.cold) {
            open.locals.push(value);
        }
    }

    fn open_loop(&mut self, carries: &[Carry]) {
        carries.iter().for_each(|carry| self.read(carry.initial));
        if let Some(outer) = self.open.last_mut() {
            outer.has_hot_loop |= !self.cold;
        }
        let number = self.usage.loops.len();
        self.usage.loops.push(None);
        self.open.push(OpenLoop { number, start: self.now, ..OpenLoop::default() });
        carries.iter().for_each(|carry| self.define(carry.current));
    }

    fn close_loop(&mut self, carries: &[Carry], body: &Block) {
        let open = self.open.pop().expect("a loop is open");
        for (carry, next) in carries.iter().zip(&body.yields) {
            self.usage.facts[next.index()].replaces = Some(carry.current);
            self.define(carry.last);
        }
        for &name in open.invariants.keys() {
            if let Name::Value(value) = name {
                self.read(value);
            }
        }
        if !self.cold && !open.has_hot_loop {
            let in_registers = open.locals.iter().filter(|&&local| !self.facts(local).deferred);
            let lives = in_registers.map(|&local| {
                let Facts { defined_at, last_read_at, .. } = self.facts(local);
                (View::of(self.kernel.ty(local), self.isa).class(), defined_at..last_read_at)
            });
            let homes = invariants::place(self.kernel, self.isa, &open.invariants, lives.collect());
            self.usage.loops[open.number] = Some(homes);
        }
    }

    fn facts(&self, value: Val) -> Facts<'k> {
        self.usage.facts[value.index()]
    }
}
