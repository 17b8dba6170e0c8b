//! Seeded random kernels in scheduled form, whose results do not depend on anything unspecified.
//!
//! This file makes the blocks and the control flow. Most values are stored at the end of their
//! block, so that a wrong one shows, and so that many are live at once.

mod exprs;
mod memory;

use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rlx_ir::{CompareOp, DType};
use rlx_kernel::ir::{Array, Binary, Control, Expr, KernelBuilder, LaneKind, Scalar, Val};

use crate::data;
use crate::harness::Case;
pub use exprs::COMPARISONS;

const NARROW_DTYPES: [DType; 10] = {
    use DType::*;
    [Bool, I8, I16, I32, U8, U16, U32, F16, BF16, F32]
};
const WIDE_DTYPES: [DType; 3] = [DType::I64, DType::U64, DType::F64];

/// The most lanes of all the enclosing regions together.
const MOST_LANES: usize = 40;
const DEEPEST_BLOCK: usize = 4;

/// A lane or a loop's counter: a value from 0 up to, but not including, `count`.
#[derive(Clone, Copy)]
struct Axis {
    value: Val,
    count: usize,
    kind: Option<LaneKind>,
}

/// An argument or a scratch array, and the elements that have been given a use.
struct Buffer {
    array: Array,
    dtype: DType,
    len: usize,
}

struct Generator {
    builder: KernelBuilder,
    rng: SmallRng,
    has_scale: bool,
    dtypes: Vec<DType>,
    inputs: Vec<Buffer>,
    outputs: Vec<Buffer>,
    /// Values of the index type that are small, and the same in every lane.
    uniforms: Vec<Val>,
    /// The visible values.
    pool: Vec<Val>,
    axes: Vec<Axis>,
    depth: usize,
    may_store: bool,
    /// How many more statements to make.
    budget: usize,
}

impl AsMut<KernelBuilder> for Generator {
    fn as_mut(&mut self) -> &mut KernelBuilder {
        &mut self.builder
    }
}

/// A kernel of about this many random statements. Half have no 64-bit data, and so more lanes.
pub fn case(seed: u64, statements: usize, has_scale: bool) -> Case {
    let mut builder = KernelBuilder::new(Scalar::I64);
    let wide: &[DType] = if seed.is_multiple_of(2) { &WIDE_DTYPES } else { &[] };
    let dtypes = [&NARROW_DTYPES, wide].concat();
    let mut buffers = |written: bool, len: usize| -> Vec<Buffer> {
        let buffer = |&dtype| Buffer { array: builder.argument(dtype, written), dtype, len };
        dtypes.iter().map(buffer).collect()
    };
    let (inputs, outputs) = (buffers(false, memory::INPUT_LEN), buffers(true, 0));
    let uniforms = vec![builder.param(), builder.param(), builder.expr(Expr::Piece, Scalar::I64)];
    let mut generator = Generator {
        builder,
        rng: SmallRng::seed_from_u64(seed),
        has_scale,
        dtypes,
        inputs,
        outputs,
        uniforms,
        pool: Vec::new(),
        axes: Vec::new(),
        depth: 0,
        may_store: true,
        budget: statements,
    };
    while generator.budget > 0 {
        generator.block(|this| this.region());
    }
    let Generator { builder, mut rng, inputs, outputs, .. } = generator;
    let buffers = inputs.iter().chain(&outputs);
    let buffers = buffers.map(|buffer| data::buffer(&mut rng, buffer.dtype, buffer.len)).collect();
    let params = vec![rng.random_range(0..4), rng.random_range(0..4)];
    Case { kernel: builder.finish(), buffers, params }
}

impl Generator {
    /// Fills a block, and gives what `yields` makes at its end.
    fn block<T>(&mut self, yields: impl FnOnce(&mut Self) -> T) -> T {
        let visible = self.pool.len();
        self.depth += 1;
        for _ in 0..self.rng.random_range(1..self.depth * 4) {
            self.stmt();
        }
        let yielded = yields(self);
        for value in self.pool.split_off(visible) {
            if self.may_store && self.rng.random_bool(0.7) {
                self.store(value);
            }
        }
        self.depth -= 1;
        yielded
    }

    fn stmt(&mut self) {
        let Some(budget) = self.budget.checked_sub(1) else { return };
        self.budget = budget;
        match self.rng.random_range(0..24) {
            0..=2 if self.depth < DEEPEST_BLOCK => self.region(),
            3 if self.depth < DEEPEST_BLOCK => self.for_stmt(),
            4 if self.depth < DEEPEST_BLOCK => self.while_stmt(),
            5 | 6 if self.depth < DEEPEST_BLOCK => self.if_stmt(),
            7 if self.may_store => self.round_trip(),
            8 => self.prefetch(),
            _ => {
                let scalar = self.scalar();
                let value = self.expr(scalar);
                self.pool.push(value);
            }
        }
    }

    fn scalar(&mut self) -> Scalar {
        Scalar::holding(*self.dtypes.choose(&mut self.rng).unwrap())
    }

    fn scalars(&mut self) -> Vec<Scalar> {
        (0..self.rng.random_range(1..5)).map(|_| self.scalar()).collect()
    }

    fn operands(&mut self, scalars: &[Scalar]) -> Vec<Val> {
        scalars.iter().map(|&scalar| self.operand(scalar)).collect()
    }

    fn index(&mut self, number: i64) -> Val {
        self.builder.int(Scalar::I64, number)
    }

    fn uniform(&mut self) -> Val {
        *self.uniforms.choose(&mut self.rng).unwrap()
    }

    fn uniform_condition(&mut self) -> Val {
        let (uniform, two) = (self.uniform(), self.index(2));
        self.builder.compare(CompareOp::Lt, uniform, two)
    }

    fn region(&mut self) {
        let regions = self.axes.iter().filter(|axis| axis.kind.is_some());
        let most = MOST_LANES / regions.map(|axis| axis.count).product::<usize>();
        let in_vector = self.axes.iter().any(|axis| axis.kind == Some(LaneKind::Vector));
        let (kind, counts): (_, &[usize]) = match !in_vector && self.rng.random_bool(0.7) {
            true => (LaneKind::Vector, &[1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 20, 32, 35]),
            false => (LaneKind::Copies, &[1, 2, 3, 5]),
        };
        let count = most.min(*counts.choose(&mut self.rng).unwrap());
        let results = self.lanes(kind, count, |this, value| {
            this.axes.push(Axis { value, count, kind: Some(kind) });
            let folds = this.block(|this| (0..2).map(|_| this.folded()).collect());
            this.axes.pop();
            folds
        });
        for result in results {
            let settled = self.settle_zero(result);
            self.pool.push(settled);
        }
    }

    /// Something to fold whose result is the same in any order.
    fn folded(&mut self) -> (Binary, Val) {
        let scalar = self.scalar();
        let ops: &[Binary] = match scalar {
            Scalar::Bool => &[Binary::And, Binary::Or],
            _ => &[Binary::Add, Binary::Mul, Binary::Max, Binary::Min],
        };
        let op = *ops.choose(&mut self.rng).unwrap();
        if !scalar.is_float() || matches!(op, Binary::Max | Binary::Min) {
            return (op, self.operand(scalar));
        }
        let (a, b) = (self.builder.float(scalar, 2.0), self.builder.float(scalar, -1.0));
        let condition = self.operand(Scalar::Bool);
        (op, self.builder.select(condition, a, b))
    }

    /// The next carries: new values, or the current ones in another order.
    fn loop_body(&mut self, scalars: &[Scalar], current: &[Val]) -> Vec<Val> {
        self.pool.extend(current);
        let mut others = current.to_vec();
        others.shuffle(&mut self.rng);
        let mut next = |this: &mut Self, scalar: Scalar| {
            let other = others.iter().position(|&other| this.builder.ty(other).scalar == scalar);
            match other.filter(|_| this.rng.random()) {
                Some(position) => others.swap_remove(position),
                None => this.operand(scalar),
            }
        };
        let yields = self.block(|this| scalars.iter().map(|&scalar| next(this, scalar)).collect());
        self.pool.truncate(self.pool.len() - current.len());
        yields
    }

    fn for_stmt(&mut self) {
        let scalars = self.scalars().repeat(2);
        let initial = self.operands(&scalars);
        let start = self.rng.random_range(0..2);
        let (start, end) = (self.index(start), self.uniform());
        let last = self.for_loop(start, end, &initial, |this, value, current| {
            this.axes.push(Axis { value, count: 3, kind: None });
            let next = this.loop_body(&scalars, current);
            this.axes.pop();
            next
        });
        self.pool.extend(last);
    }

    fn while_stmt(&mut self) {
        let scalars = self.scalars();
        let mut initial = self.operands(&scalars);
        initial.push(self.uniform());
        let (zero, one) = (self.index(0), self.index(1));
        let last = self.while_loop(
            &initial,
            |this, current| this.builder.compare(CompareOp::Gt, current[scalars.len()], zero),
            |this, current| {
                let (&steps_left, carries) = current.split_last().unwrap();
                let mut next = this.loop_body(&scalars, carries);
                next.push(this.builder.binary(Binary::Sub, steps_left, one));
                next
            },
        );
        self.pool.extend(&last[..scalars.len()]);
    }

    fn if_stmt(&mut self) {
        let (scalars, may_store) = (self.scalars(), self.may_store);
        let may_vary = self.rng.random_bool(0.7);
        let condition =
            if may_vary { self.operand(Scalar::Bool) } else { self.uniform_condition() };
        self.may_store &= !may_vary;
        let branch = |this: &mut Self| this.block(|this| this.operands(&scalars));
        let results = self.if_else(condition, branch, branch);
        self.may_store = may_store;
        self.pool.extend(results);
    }
}
