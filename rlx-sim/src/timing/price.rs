//! Prices a block of a kernel, from its instructions and the chains of dependence among them.

use rlx_kernel::ir::{Array, Binary, Block, Carry, Expr, Kernel, Scalar, Stmt, Unary, Val};
use rustc_hash::FxHashMap;

use super::{Processor, Timing, WARP, timing};

/// The steps of a loop that are under way at once, by unrolling or out of order.
const OVERLAPPING_STEPS: f64 = 8.0;

/// What running a block once takes, in cycles, without the blocks nested in it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Price {
    /// For how long one warp holds a scheduler.
    pub issue: f64,
    /// From its start to its end.
    pub alone: f64,
    /// What it adds as a further step of a loop, which starts before the last one has ended.
    pub again: f64,
}

/// When a value is ready, in cycles.
#[derive(Clone, Copy, Default)]
struct Ready {
    /// From the start of the block.
    after_start: f64,
    /// From when the loop's carries are, if it depends on one.
    after_carries: Option<f64>,
}

impl Ready {
    fn latest(self, other: Ready) -> Ready {
        let carried = [self.after_carries, other.after_carries].into_iter().flatten();
        Ready {
            after_start: self.after_start.max(other.after_start),
            after_carries: carried.reduce(f64::max),
        }
    }

    fn delayed(self, cycles: f64) -> Ready {
        let after_carries = self.after_carries.map(|after| after + cycles);
        Ready { after_start: self.after_start + cycles, after_carries }
    }
}

#[derive(Default)]
struct Schedule {
    /// What is not here comes from outside, and is ready at the start.
    values: FxHashMap<Val, Ready>,
    /// The end of the last barrier, before which nothing starts.
    floor: Ready,
    end: Ready,
    /// Arithmetic and memory have units of their own.
    arithmetic: f64,
    memory: f64,
    has_barrier: bool,
}

impl Schedule {
    fn when(&self, values: impl IntoIterator<Item = Val>) -> Ready {
        let known = values.into_iter().filter_map(|value| self.values.get(&value).copied());
        known.fold(self.floor, Ready::latest)
    }

    fn define(&mut self, results: impl IntoIterator<Item = Val>, ready: Ready) {
        self.end = self.end.latest(ready);
        self.values.extend(results.into_iter().map(|result| (result, ready)));
    }

    fn barrier(&mut self, cycles: f64) {
        self.end = self.end.delayed(cycles);
        (self.floor, self.has_barrier) = (self.end, true);
    }
}

impl Processor {
    /// `kernel` is in vector form, and `carries` are those of the loop whose body the block is.
    pub fn price(&self, kernel: &Kernel, block: &Block, carries: &[Carry]) -> Price {
        let mut schedule = Schedule::default();
        let carried = Ready { after_start: 0.0, after_carries: Some(0.0) };
        schedule.define(carries.iter().map(|carry| carry.current), carried);
        for stmt in &block.stmts {
            self.place(kernel, stmt, &mut schedule);
        }
        // A block takes a branch or a count, even if it is empty.
        let issue = (schedule.arithmetic + self.integer.issue).max(schedule.memory);
        let turns = (kernel.team as f64 / WARP as f64 / self.schedulers).max(1.0);
        let alone = schedule.end.after_start.max(issue * turns);
        let chain = schedule.when(block.yields.iter().copied()).after_carries.unwrap_or(0.0);
        let overlapped = chain.max(issue * turns).max(alone / OVERLAPPING_STEPS);
        Price { issue, alone, again: if schedule.has_barrier { alone } else { overlapped } }
    }

    fn place(&self, kernel: &Kernel, stmt: &Stmt, schedule: &mut Schedule) {
        match stmt {
            Stmt::Let(value, expr) => {
                let Timing { issue, latency } = self.timing(kernel, *value, expr);
                match expr {
                    Expr::Load(_) => schedule.memory += issue,
                    _ => schedule.arithmetic += issue,
                }
                schedule.define([*value], schedule.when(expr.operands()).delayed(latency));
            }
            Stmt::Store(access, _) => schedule.memory += self.access(access.array).issue,
            Stmt::Prefetch(..) | Stmt::Poll => {}
            Stmt::Barrier => schedule.barrier(self.barrier_cycles),
            Stmt::For { carries, .. } | Stmt::While { carries, .. } => {
                let ready = schedule.when(carries.iter().map(|carry| carry.initial));
                schedule.define(carries.iter().map(|carry| carry.last), ready);
            }
            Stmt::If { condition, results, then_block, else_block } => {
                let yields = then_block.yields.iter().chain(&else_block.yields);
                let ready = schedule.when(yields.copied().chain([*condition]));
                schedule.define(results.iter().copied(), ready);
            }
            Stmt::Lanes(_) => unreachable!("the vector form has no lane regions"),
        }
    }

    fn access(&self, array: Array) -> Timing {
        if matches!(array, Array::Argument(_)) { self.argument } else { self.scratch }
    }

    fn timing(&self, kernel: &Kernel, value: Val, expr: &Expr) -> Timing {
        let scalar = kernel.ty(value).scalar;
        let in_rounds = |rounds: usize, Timing { issue, latency }| {
            timing(issue * rounds as f64, latency * rounds as f64)
        };
        let fold = |width: usize| in_rounds(width.ilog2() as usize, self.shuffle);
        let by_type = |Timing { issue, latency }| match scalar {
            Scalar::F64 => timing(issue * self.f64_slowdown, latency.max(self.f64_slowdown)),
            _ => timing(issue, latency),
        };
        match *expr {
            Expr::Const(_) | Expr::Param(_) | Expr::Piece | Expr::Member => timing(0.0, 0.0),
            Expr::Bitcast(_) | Expr::Splat(_) => timing(0.0, 0.0),
            Expr::Load(ref access) => self.access(access.array),
            Expr::TeamFold(_, _, width) => {
                let Timing { issue, latency } = fold(width);
                let barriers = if width > WARP { 2.0 } else { 0.0 };
                timing(issue, latency + barriers * self.barrier_cycles)
            }
            Expr::Fold(_, vector) => fold(kernel.ty(vector).lanes),
            Expr::Pack(ref lanes) => in_rounds(lanes.len(), self.integer),
            Expr::Binary(Binary::Div | Binary::Rem, ..) | Expr::Unary(Unary::Sqrt, _) => {
                by_type(self.division)
            }
            Expr::Select(..) | Expr::Extract(..) => self.integer,
            _ if scalar.is_float() => by_type(self.float),
            _ => self.integer,
        }
    }
}
