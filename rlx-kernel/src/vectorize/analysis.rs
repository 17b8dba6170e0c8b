//! Decides how each value is held, and how many lanes the vectors of each region have.

use rlx_ir::CompareOp;
use rustc_hash::FxHashMap;

use super::ranges::Ranges;
use super::shape::{Shapes, VECTOR_AXIS};
use crate::ir::{Binary, Block, Carry, Expr, Index, Kernel, Lanes, Scalar, Stmt, Unary, Val};

/// The most terms in an affine form, so that a long sum costs linear time.
const MOST_TERMS: usize = 16;

/// The longest rare block that is repeated for each copy.
const MOST_RARE_STATEMENTS: usize = 48;

/// The size of the narrowest register type that is a number.
const NARROWEST_LANE: usize = 4;

/// Whether a constant can be multiplied by a stride without overflow.
pub fn is_small(number: i64) -> bool {
    i32::try_from(number).is_ok()
}

/// How the copies of a value are held.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Form {
    /// As scalars: it is the same in all lanes of a vector.
    Scalar,
    /// As vectors.
    Vector,
    /// As a scalar for each lane: it is an irregular index, and nothing needs it as a vector.
    PerLane,
    /// Not at all. It is this sum of lanes, and of values that are `Scalar`.
    Affine(Index),
}

/// A comparison `moving op bound` that splits a vector at one lane.
#[derive(Clone, Copy)]
pub struct Threshold {
    pub op: CompareOp,
    /// Affine, with a stride of 1 or -1 along the vector.
    pub moving: Val,
    /// The same in all lanes of a vector.
    pub bound: Val,
}

/// What the expansion of a block needs to know. Values from outside the block are plain scalars.
pub struct Analysis<'k> {
    pub kernel: &'k Kernel,
    pub vector_bytes: usize,
    pub shapes: Shapes,
    pub ranges: Ranges<'k>,
    forms: FxHashMap<Val, Form>,
    constants: FxHashMap<Val, u64>,
    thresholds: FxHashMap<Val, Threshold>,
    /// By the lane of a vector region, the size of the widest type in its vectors.
    widest: FxHashMap<Val, usize>,
    /// How many loops enclose each definition.
    loop_depths: FxHashMap<Val, usize>,
    /// The statement after which a value is dead, unless it lives to the end of some block.
    last_readers: FxHashMap<Val, &'k Stmt>,
}

impl<'k> Analysis<'k> {
    pub fn new(kernel: &'k Kernel, block: &'k Block, vector_bytes: usize) -> Self {
        let mut analysis = Analysis {
            kernel,
            vector_bytes,
            shapes: Shapes::find(block, vector_bytes > 0),
            ranges: Ranges::new(kernel),
            forms: FxHashMap::default(),
            constants: FxHashMap::default(),
            thresholds: FxHashMap::default(),
            widest: FxHashMap::default(),
            loop_depths: FxHashMap::default(),
            last_readers: FxHashMap::default(),
        };
        analysis.describe(block, 0);
        analysis.demand_vectors(block, &mut 0);
        analysis
    }

    pub fn form(&self, value: Val) -> &Form {
        self.forms.get(&value).unwrap_or(&Form::Scalar)
    }

    pub fn varies_along_vector(&self, value: Val) -> bool {
        self.shapes.of(value).has_vector()
    }

    /// How much an index grows from one lane of a vector to the next, if that is a constant.
    pub fn vector_stride(&self, value: Val) -> Option<i64> {
        self.value_stride(value, VECTOR_AXIS)
    }

    /// The same for a sum, along any region.
    pub fn stride_along(&self, index: &Index, axis: usize) -> Option<i64> {
        let part = |&(value, factor): &(Val, i64)| Some(self.value_stride(value, axis)? * factor);
        index.terms.iter().map(part).sum()
    }

    fn value_stride(&self, value: Val, axis: usize) -> Option<i64> {
        match self.form(value) {
            _ if !self.shapes.of(value).has(axis) => Some(0),
            // Only a lane is a term of itself.
            Form::Affine(sum) if sum.terms == [(value, 1)] => Some(1),
            Form::Affine(sum) => self.stride_along(sum, axis),
            Form::Scalar | Form::Vector | Form::PerLane => None,
        }
    }

    /// Whether a value is an affine function of the vector's lane.
    pub fn is_ramp(&self, value: Val) -> bool {
        self.varies_along_vector(value) && self.vector_stride(value).is_some()
    }

    pub fn is_constant(&self, value: Val) -> bool {
        self.constants.contains_key(&value)
    }

    pub fn threshold(&self, comparison: Val) -> Option<Threshold> {
        self.thresholds.get(&comparison).copied()
    }

    pub fn is_last_reader(&self, stmt: &Stmt, value: Val) -> bool {
        self.last_readers.get(&value).is_some_and(|&last| std::ptr::eq(last, stmt))
    }

    /// The lanes in each of a region's vectors: 1 if it has copies instead.
    pub fn lanes_per_vector(&self, lanes: &Lanes) -> usize {
        let most = self.widest.get(&lanes.lane).map_or(1, |size| self.vector_bytes / size);
        most.min(lanes.count.next_power_of_two())
    }

    /// Whether a rare block is short, is harmless in the lanes that do not want it, and has no type
    /// that is wider than its yields.
    pub fn suits_all_lanes(&self, block: &Block) -> bool {
        let scalar = |value: Val| self.kernel.ty(value).scalar;
        let widest =
            block.yields.iter().map(|&value| scalar(value).size()).fold(NARROWEST_LANE, usize::max);
        let is_harmless = |stmt: &Stmt| match *stmt {
            Stmt::Let(_, Expr::Load(_)) => false,
            Stmt::Let(value, Expr::Binary(Binary::Div | Binary::Rem, ..)) => {
                scalar(value).is_float()
            }
            _ => matches!(stmt, Stmt::Let(..)),
        };
        let is_narrow =
            |stmt: &Stmt| stmt.reads().into_iter().all(|value| scalar(value).size() <= widest);
        block.stmts.len() <= MOST_RARE_STATEMENTS
            && block.stmts.iter().all(|stmt| is_harmless(stmt) && is_narrow(stmt))
    }

    /// Works forward: what follows from a value's operands.
    fn describe(&mut self, block: &'k Block, loop_depth: usize) {
        for stmt in &block.stmts {
            for value in stmt.reads() {
                if self.loop_depths.get(&value) == Some(&loop_depth) {
                    self.last_readers.insert(value, stmt);
                } else {
                    self.last_readers.remove(&value);
                }
            }
            let repeats = matches!(stmt, Stmt::For { .. } | Stmt::While { .. });
            let inner_depth = loop_depth + usize::from(repeats);
            self.declare(&stmt.variables(), inner_depth);
            self.declare(&stmt.results(), loop_depth);
            match stmt {
                Stmt::Let(value, expr) => self.describe_expr(*value, expr),
                Stmt::For { counter, start, end, .. } => {
                    self.ranges.add_counter(*counter, *start, *end);
                }
                Stmt::Lanes(lanes) => {
                    self.ranges.add_lane(lanes.lane, lanes.count);
                    self.forms.insert(lanes.lane, Form::Affine(lanes.lane.into()));
                }
                _ => {}
            }
            for inner in stmt.blocks() {
                self.describe(inner, inner_depth);
            }
        }
        for value in &block.yields {
            self.last_readers.remove(value);
        }
    }

    fn declare(&mut self, values: &[Val], loop_depth: usize) {
        for &value in values {
            self.loop_depths.insert(value, loop_depth);
            if self.varies_along_vector(value) {
                self.forms.insert(value, Form::Vector);
            }
        }
    }

    fn describe_expr(&mut self, value: Val, expr: &Expr) {
        if let Expr::Const(bits) = *expr {
            self.constants.insert(value, bits);
        }
        if let Expr::Compare(op, a, b) = *expr {
            let threshold = self.as_threshold(op, a, b).or(self.as_threshold(op.mirrored(), b, a));
            self.thresholds.extend(threshold.map(|threshold| (value, threshold)));
        }
        if self.kernel.ty(value).scalar != self.kernel.index {
            return;
        }
        match self.index_constant(value) {
            Some(number) => self.ranges.add_constant(value, number),
            None => self.ranges.add(value, expr),
        }
        if let Some(sum) = self.as_affine(expr) {
            self.forms.insert(value, Form::Affine(sum));
        } else if self.varies_along_vector(value) {
            self.forms.insert(value, Form::PerLane);
        }
    }

    fn index_constant(&self, value: Val) -> Option<i64> {
        let bits = *self.constants.get(&value)?;
        Some(if self.kernel.index == Scalar::I32 { (bits as i32).into() } else { bits as i64 })
    }

    fn as_affine(&self, expr: &Expr) -> Option<Index> {
        let constant = |value: Val| self.index_constant(value).filter(|&number| is_small(number));
        let parts = match *expr {
            Expr::Unary(Unary::Neg, a) => vec![(a, -1)],
            Expr::Binary(Binary::Add, a, b) => vec![(a, 1), (b, 1)],
            Expr::Binary(Binary::Sub, a, b) => vec![(a, 1), (b, -1)],
            Expr::Binary(Binary::Mul, a, b) => match constant(a) {
                Some(factor) => vec![(b, factor)],
                None => vec![(a, constant(b)?)],
            },
            _ => return None,
        };
        let mut sum = Index::default();
        let mut has_lane = false;
        for (value, factor) in parts {
            sum = match self.form(value) {
                Form::Vector | Form::PerLane => return None,
                Form::Scalar => {
                    sum.plus(&constant(value).map_or(value.into(), Index::constant), factor)
                }
                Form::Affine(part) => {
                    has_lane = true;
                    sum.plus(part, factor)
                }
            };
        }
        let small = is_small(sum.offset) && sum.terms.iter().all(|term| is_small(term.1));
        (has_lane && small && sum.terms.len() <= MOST_TERMS).then_some(sum)
    }

    fn as_threshold(&self, op: CompareOp, moving: Val, bound: Val) -> Option<Threshold> {
        let splits = matches!(self.vector_stride(moving), Some(1 | -1))
            && self.ranges.is_within_limit(moving)
            && !self.varies_along_vector(bound);
        splits.then_some(Threshold { op, moving, bound })
    }

    /// Works backward: which values their readers need as vectors, and the widest of those.
    fn demand_vectors(&mut self, block: &Block, widest: &mut usize) {
        for stmt in block.stmts.iter().rev() {
            match stmt {
                Stmt::Let(value, expr) if *self.form(*value) == Form::Vector => {
                    self.demand(*value, widest);
                    let reads_vectors = match *expr {
                        Expr::Load(_) => false,
                        Expr::Convert(x) => !self.is_ramp(x),
                        _ => self.threshold(*value).is_none(),
                    };
                    if reads_vectors {
                        expr.operands().into_iter().for_each(|x| self.demand(x, widest));
                    }
                }
                Stmt::Store(_, value) if self.shapes.of_all(stmt.reads()).has_vector() => {
                    self.demand(*value, widest);
                }
                Stmt::Let(..)
                | Stmt::Store(..)
                | Stmt::Prefetch(..)
                | Stmt::Barrier
                | Stmt::Poll => {}
                Stmt::For { carries, body, .. } => self.demand_in_loop(carries, body, widest),
                Stmt::While { carries, test, body } => {
                    self.demand_in_loop(carries, body, widest);
                    self.demand_vectors(test, widest);
                }
                Stmt::If { condition, results, then_block, else_block } => {
                    self.demand_yields(results.iter().copied(), else_block, widest);
                    // A branch that runs one lane at a time does not narrow the region by its types.
                    if self.shapes.of(*condition).is_empty() || self.suits_all_lanes(then_block) {
                        self.demand_yields(results.iter().copied(), then_block, widest);
                    }
                }
                Stmt::Lanes(lanes) if self.shapes.axis(lanes.lane) == VECTOR_AXIS => {
                    let mut widest = NARROWEST_LANE;
                    lanes.body.yields.iter().for_each(|&value| self.demand(value, &mut widest));
                    self.demand_vectors(&lanes.body, &mut widest);
                    self.widest.insert(lanes.lane, widest);
                }
                Stmt::Lanes(lanes) => {
                    self.demand_yields(lanes.folds.iter().map(|fold| fold.1), &lanes.body, widest);
                }
            }
        }
    }

    fn demand_in_loop(&mut self, carries: &[Carry], body: &Block, widest: &mut usize) {
        for carry in carries {
            if self.varies_along_vector(carry.current) {
                self.demand(carry.initial, widest);
            }
        }
        self.demand_yields(carries.iter().map(|carry| carry.current), body, widest);
    }

    fn demand_yields(
        &mut self,
        results: impl Iterator<Item = Val>,
        block: &Block,
        widest: &mut usize,
    ) {
        for (result, &value) in results.zip(&block.yields) {
            if self.varies_along_vector(result) {
                self.demand(value, widest);
            }
        }
        self.demand_vectors(block, widest);
    }

    fn demand(&mut self, value: Val, widest: &mut usize) {
        *widest = self.kernel.ty(value).scalar.size().max(*widest);
        if *self.form(value) == Form::PerLane {
            self.forms.insert(value, Form::Vector);
        }
    }
}
