//! Rewrites what an emitter lacks into what it has, op by op, so that one odd op slows no other.
//!
//! | What is lacking | What takes its place |
//! |---|---|
//! | A vector expression, load or store | One for each lane, between `Extract` and `Pack` |
//! | A mask on a scalar access | An `If` |
//! | `Narrow`, and f16 or bf16 in memory | Operations on the bits |
//! | Division of vectors of 64-bit integers | Two estimates in f64, if those vectors convert |
//!
//! It also reduces each index to one register and a displacement, and drops the wrapping or rounding
//! of a value that a store would do again.

mod access;
mod division;
mod half_floats;

use rlx_ir::{CompareOp, DType};
use rlx_kernel::ir::{
    Binary, Block, Carry, Control, Expr, Kernel, KernelBuilder, Scalar, Stmt, Type, Val,
};

/// What an emitter can do. See [`crate::jit`] for what it must.
pub trait Support {
    /// Whether it has an expression that is not a load. The builder knows the operands.
    fn expr(&self, builder: &KernelBuilder, expr: &Expr, result: Type) -> bool;

    /// Whether it can load and store this many elements at once.
    fn access(&self, dtype: DType, lanes: usize, masked: bool) -> bool;
}

/// An equivalent of a kernel in vector form, with only what the emitter supports.
///
/// If the emitter has no f16 or bf16 in memory, arrays of that type become arrays of i16.
pub fn legalize(kernel: &Kernel, support: &dyn Support) -> Kernel {
    let mut signature = KernelBuilder::like(kernel).finish();
    let arguments = signature.arguments.iter_mut().map(|argument| &mut argument.dtype);
    for dtype in arguments.chain(signature.scratch.iter_mut().map(|scratch| &mut scratch.dtype)) {
        *dtype = access::stored_as(support, *dtype);
    }
    let mut legalizer = Legalizer {
        builder: KernelBuilder::like(&signature),
        kernel,
        support,
        renamed: vec![None; kernel.types.len()],
    };
    legalizer.block(&kernel.body);
    legalizer.builder.finish()
}

struct Legalizer<'a> {
    builder: KernelBuilder,
    kernel: &'a Kernel,
    support: &'a dyn Support,
    /// The new value for each of the old kernel's.
    renamed: Vec<Option<Val>>,
}

impl AsMut<KernelBuilder> for Legalizer<'_> {
    fn as_mut(&mut self) -> &mut KernelBuilder {
        &mut self.builder
    }
}

impl Legalizer<'_> {
    fn block(&mut self, block: &Block) -> Vec<Val> {
        block.stmts.iter().for_each(|stmt| self.stmt(stmt));
        block.yields.iter().map(|&value| self.get(value)).collect()
    }

    fn stmt(&mut self, stmt: &Stmt) {
        match stmt {
            Stmt::Let(value, expr) => {
                let new = self.expr(expr.map(|operand| self.get(operand)), self.kernel.ty(*value));
                self.bind([*value], &[new]);
            }
            Stmt::Store(access, value) => {
                self.store(access.map(|operand| self.get(operand)), self.get(*value));
            }
            Stmt::Prefetch(array, index) => self.prefetch(*array, index),
            Stmt::For { counter, start, end, carries, body } => {
                let (start, end, initial) =
                    (self.get(*start), self.get(*end), self.initial(carries));
                let last = self.for_loop(start, end, &initial, |this, step, current| {
                    this.bind([*counter], &[step]);
                    this.bind(carries.iter().map(|carry| carry.current), current);
                    this.block(body)
                });
                self.bind(carries.iter().map(|carry| carry.last), &last);
            }
            Stmt::While { carries, test, body } => {
                let test = |this: &mut Self, current: &[Val]| {
                    this.bind(carries.iter().map(|carry| carry.current), current);
                    this.block(test)[0]
                };
                let last =
                    self.while_loop(&self.initial(carries), test, |this, _| this.block(body));
                self.bind(carries.iter().map(|carry| carry.last), &last);
            }
            Stmt::If { condition, results, then_block, else_block } => {
                let new = self.if_else(
                    self.get(*condition),
                    |this| this.block(then_block),
                    |this| this.block(else_block),
                );
                self.bind(results.iter().copied(), &new);
            }
            Stmt::Poll => self.builder.poll(),
            Stmt::Barrier => unreachable!("a CPU has no teams"),
            Stmt::Lanes(_) => unreachable!("the vector form has no lane regions"),
        }
    }

    fn get(&self, old: Val) -> Val {
        self.renamed[old.index()].expect("a value is defined before it is read")
    }

    fn bind(&mut self, old: impl IntoIterator<Item = Val>, new: &[Val]) {
        for (old, &new) in old.into_iter().zip(new) {
            self.renamed[old.index()] = Some(new);
        }
    }

    fn initial(&self, carries: &[Carry]) -> Vec<Val> {
        carries.iter().map(|carry| self.get(carry.initial)).collect()
    }

    /// Adds an expression of new values, or what takes its place.
    fn expr(&mut self, expr: Expr, ty: Type) -> Val {
        match expr {
            Expr::Load(access) => self.load(access, ty),
            Expr::Extract(vector, lane) => self.lane(vector, lane),
            Expr::Const(_) | Expr::Splat(_) | Expr::Pack(_) => self.builder.expr(expr, ty),
            _ if self.support.expr(&self.builder, &expr, ty) => self.builder.expr(expr, ty),
            Expr::Narrow(dtype, x) => {
                let bits = self.round_to_bits(dtype, x);
                self.widen_bits(dtype, bits)
            }
            Expr::DotBytes(a, b, sum) => self.dot_bytes(a, b, sum),
            Expr::Packed(..) if !ty.is_vector() => {
                let pair = Type { lanes: 2, ..ty };
                let both = expr.map(|word| self.builder.expr(Expr::Splat(word), pair));
                let both = self.expr(both, pair);
                self.lane(both, 0)
            }
            Expr::Binary(op @ (Binary::Div | Binary::Rem), a, b) if self.divides_by_floats(a) => {
                self.divide(op, a, b)
            }
            Expr::LanesBelow(bound) => self.pack(ty, |this, lane| this.is_below(lane, bound)),
            Expr::Fold(op, vector) => self.fold_lanes(op, vector),
            _ if ty.is_vector() => self.pack(ty, |this, lane| {
                let scalar = expr.map(|operand| this.lane(operand, lane));
                this.expr(scalar, ty.scalar.into())
            }),
            // Nothing can take its place, and the emitter will say so.
            _ => self.builder.expr(expr, ty),
        }
    }

    fn constant_like(&mut self, like: Val, number: i64) -> Val {
        self.builder.int(self.builder.ty(like), number)
    }

    fn with_constant(&mut self, op: Binary, x: Val, number: i64) -> Val {
        let constant = self.constant_like(x, number);
        self.binary(op, x, constant)
    }

    fn binary(&mut self, op: Binary, a: Val, b: Val) -> Val {
        self.expr(Expr::Binary(op, a, b), self.builder.ty(a))
    }

    fn compare(&mut self, op: CompareOp, a: Val, b: Val) -> Val {
        self.expr(Expr::Compare(op, a, b), self.builder.ty(a).with(Scalar::Bool))
    }

    fn select(&mut self, condition: Val, if_true: Val, if_false: Val) -> Val {
        self.expr(Expr::Select(condition, if_true, if_false), self.builder.ty(if_true))
    }

    fn bitcast(&mut self, x: Val, to: Scalar) -> Val {
        self.expr(Expr::Bitcast(x), self.builder.ty(x).with(to))
    }

    fn pack(&mut self, ty: Type, mut lane: impl FnMut(&mut Self, usize) -> Val) -> Val {
        let lanes = (0..ty.lanes).map(|number| lane(self, number)).collect();
        self.builder.expr(Expr::Pack(lanes), ty)
    }

    /// One lane of a vector. That of a constant mask is a constant, so a tail needs no branches.
    fn lane(&mut self, vector: Val, lane: usize) -> Val {
        match self.builder.definition(vector) {
            Some(&Expr::LanesBelow(bound)) => self.is_below(lane, bound),
            _ => self.builder.expr(Expr::Extract(vector, lane), self.builder.ty(vector).scalar),
        }
    }

    fn is_below(&mut self, lane: usize, bound: Val) -> Val {
        let lane = self.builder.int(Scalar::I64, lane as i64);
        self.builder.compare(CompareOp::Gt, bound, lane)
    }

    /// One byte at a time, each moved to the top and then down again.
    fn dot_bytes(&mut self, a: Val, b: Val, sum: Val) -> Val {
        (0..4).fold(sum, |sum, byte| {
            let mut with = |op, x, number| self.with_constant(op, x, number);
            let (low, top) =
                (with(Binary::ShiftRight, a, 8 * byte), with(Binary::ShiftLeft, b, 24 - 8 * byte));
            let (a, b) = (with(Binary::And, low, 0xff), with(Binary::ShiftRight, top, 24));
            let product = self.binary(Binary::Mul, a, b);
            self.binary(Binary::Add, sum, product)
        })
    }

    /// Combines the two halves, again and again.
    fn fold_lanes(&mut self, op: Binary, vector: Val) -> Val {
        let count = self.builder.ty(vector).lanes;
        let mut lanes: Vec<Val> = (0..count).map(|lane| self.lane(vector, lane)).collect();
        while lanes.len() > 1 {
            let (low, high) = lanes.split_at(lanes.len() / 2);
            lanes = low.iter().zip(high).map(|(&a, &b)| self.builder.binary(op, a, b)).collect();
        }
        lanes[0]
    }
}
