//! Builds a kernel, sharing equal expressions and placing each in the outermost block that it can.

use rlx_ir::{CompareOp, DType};
use rustc_hash::FxHashMap;

use super::{
    Access, Argument, Array, Binary, Block, Expr, Index, Kernel, Scalar, Scratch, Stmt, Type,
    Unary, Val, dead_code,
};

/// Builds a [`Kernel`] of either form.
///
/// An expression leaves the loops that it does not depend on, but never an `If`, whose point may be
/// to skip it. A load moves and is shared only if its array is never written.
pub struct KernelBuilder {
    kernel: Kernel,
    pub(super) definitions: Vec<Definition>,
    pub(super) scopes: Vec<Scope>,
    known: FxHashMap<(Expr, Type), Val>,
}

pub(super) struct Definition {
    /// The position in `scopes` of the block that defines the value.
    pub depth: usize,
    pub expr: Option<Expr>,
}

/// A block that is still open.
#[derive(Default)]
pub(super) struct Scope {
    stmts: Vec<Stmt>,
    /// The depth that expressions made here cannot rise above.
    pub floor: usize,
    shared: Vec<(Expr, Type)>,
}

impl KernelBuilder {
    /// An empty kernel with this index type.
    pub fn new(index: Scalar) -> Self {
        let kernel = Kernel {
            team: 1,
            arguments: Vec::new(),
            scratch: Vec::new(),
            params: 0,
            index,
            types: Vec::new(),
            body: Block::default(),
        };
        let scopes = vec![Scope::default()];
        KernelBuilder { kernel, definitions: Vec::new(), scopes, known: FxHashMap::default() }
    }

    /// An empty kernel with the arrays and parameters of another, for a pass that rebuilds it.
    pub fn like(kernel: &Kernel) -> Self {
        let mut builder = KernelBuilder::new(kernel.index);
        builder.kernel.arguments.clone_from(&kernel.arguments);
        builder.kernel.scratch.clone_from(&kernel.scratch);
        builder.kernel.team = kernel.team;
        builder.kernel.params = kernel.params;
        builder
    }

    /// The kernel, less whatever has no effect.
    pub fn finish(mut self) -> Kernel {
        self.kernel.body = self.close(Vec::new());
        dead_code::remove(&mut self.kernel);
        self.kernel
    }

    /// Adds an argument. Only one that is `written` may be stored to.
    pub fn argument(&mut self, dtype: DType, written: bool) -> Array {
        self.kernel.arguments.push(Argument { dtype, read: false, written });
        Array::Argument(self.kernel.arguments.len() - 1)
    }

    /// Adds a scratch array.
    pub fn scratch(&mut self, dtype: DType, len: usize) -> Array {
        self.kernel.scratch.push(Scratch { dtype, len, shared: false });
        Array::Scratch(self.kernel.scratch.len() - 1)
    }

    /// Adds a scratch array that the team shares.
    pub fn shared(&mut self, dtype: DType, len: usize) -> Array {
        self.kernel.scratch.push(Scratch { dtype, len, shared: true });
        Array::Scratch(self.kernel.scratch.len() - 1)
    }

    /// Makes each piece a team of so many threads, and gives [`Expr::Member`].
    pub fn team(&mut self, members: usize) -> Val {
        self.kernel.team = members;
        self.expr(Expr::Member, self.kernel.index)
    }

    /// Adds a parameter.
    pub fn param(&mut self) -> Val {
        self.kernel.params += 1;
        self.expr(Expr::Param(self.kernel.params - 1), self.kernel.index)
    }

    /// The type of indices.
    pub fn index_type(&self) -> Scalar {
        self.kernel.index
    }

    /// The type of a value.
    pub fn ty(&self, value: Val) -> Type {
        self.kernel.ty(value)
    }

    /// The expression that defines a value, unless a loop or a branch does.
    pub fn definition(&self, value: Val) -> Option<&Expr> {
        self.definitions[value.index()].expr.as_ref()
    }

    /// The value of any expression, simplified where that is exact.
    pub fn expr(&mut self, expr: Expr, ty: impl Into<Type>) -> Val {
        let ty = ty.into();
        if let Some(simpler) = self.fold(&expr, ty) {
            return simpler;
        }
        let innermost = self.scopes.len() - 1;
        if let Expr::Load(access) = &expr {
            let read_only = match access.array {
                Array::Argument(position) => {
                    self.kernel.arguments[position].read = true;
                    !self.kernel.arguments[position].written
                }
                Array::Scratch(_) => false,
            };
            if !read_only {
                return self.define(expr, ty, innermost);
            }
        }
        let key = (expr, ty);
        if let Some(&value) = self.known.get(&key) {
            return value;
        }
        let depths = key.0.operands().into_iter().map(|v| self.definitions[v.index()].depth);
        // A load from a fixed position has no operands either, but its `If` may be what keeps it in range.
        let is_given = depths.len() == 0 && !matches!(key.0, Expr::Load(_));
        let floor = if is_given { 0 } else { self.scopes[innermost].floor };
        let depth = depths.fold(floor, usize::max);
        let value = self.define(key.0.clone(), ty, depth);
        self.scopes[depth].shared.push(key.clone());
        self.known.insert(key, value);
        value
    }

    /// An integer or a bool, wrapped to the type.
    pub fn int(&mut self, ty: impl Into<Type>, value: i64) -> Val {
        let ty = ty.into();
        let bits = match ty.scalar {
            Scalar::Bool => u64::from(value != 0),
            Scalar::I32 | Scalar::U32 => u64::from(value as u32),
            Scalar::I64 | Scalar::U64 => value as u64,
            Scalar::F32 | Scalar::F64 => return self.float(ty, value as f64),
        };
        self.expr(Expr::Const(bits), ty)
    }

    /// A float, rounded to the type.
    pub fn float(&mut self, ty: impl Into<Type>, value: f64) -> Val {
        let ty = ty.into();
        debug_assert!(ty.scalar.is_float());
        let single = u64::from((value as f32).to_bits());
        self.expr(Expr::Const(if ty.scalar == Scalar::F32 { single } else { value.to_bits() }), ty)
    }

    /// The value of an integer or bool constant, extended by its signedness.
    pub fn as_int(&self, value: Val) -> Option<i64> {
        match (self.definition(value)?, self.ty(value).scalar) {
            (_, Scalar::F32 | Scalar::F64) => None,
            (&Expr::Const(bits), Scalar::I32) => Some(i64::from(bits as i32)),
            (&Expr::Const(bits), _) => Some(bits as i64),
            _ => None,
        }
    }

    /// The sum that an index stands for. The terms from outer blocks are added first.
    pub fn index_value(&mut self, index: &Index) -> Val {
        let ty = self.kernel.index;
        let mut terms = index.terms.clone();
        terms.sort_by_key(|term| self.definitions[term.0.index()].depth);
        terms.into_iter().fold(self.int(ty, index.offset), |sum, (value, stride)| {
            let stride = self.int(ty, stride);
            let scaled = self.binary(Binary::Mul, value, stride);
            self.binary(Binary::Add, sum, scaled)
        })
    }

    /// See [`Expr::Unary`].
    pub fn unary(&mut self, op: Unary, x: Val) -> Val {
        self.expr(Expr::Unary(op, x), self.ty(x))
    }

    /// See [`Expr::Binary`].
    pub fn binary(&mut self, op: Binary, a: Val, b: Val) -> Val {
        self.expr(Expr::Binary(op, a, b), self.ty(a))
    }

    /// Rotates an unsigned integer to the left. This is two shifts, which a backend that has a
    /// rotation finds again, as it does three-input logic in `And`, `Or`, `Xor` and `Not`.
    pub fn rotate_left(&mut self, x: Val, count: u32) -> Val {
        let ty = self.ty(x);
        let width = 8 * ty.scalar.size() as i64;
        let count = i64::from(count) % width;
        if count == 0 {
            return x;
        }
        let (up, down) = (self.int(ty, count), self.int(ty, width - count));
        let high = self.binary(Binary::ShiftLeft, x, up);
        let low = self.binary(Binary::ShiftRight, x, down);
        self.binary(Binary::Or, high, low)
    }

    /// See [`Expr::Compare`].
    pub fn compare(&mut self, op: CompareOp, a: Val, b: Val) -> Val {
        self.expr(Expr::Compare(op, a, b), self.ty(a).with(Scalar::Bool))
    }

    /// See [`Expr::Select`].
    pub fn select(&mut self, condition: Val, if_true: Val, if_false: Val) -> Val {
        self.expr(Expr::Select(condition, if_true, if_false), self.ty(if_true))
    }

    /// See [`Expr::Fma`].
    pub fn fma(&mut self, a: Val, b: Val, c: Val) -> Val {
        self.expr(Expr::Fma(a, b, c), self.ty(a))
    }

    /// See [`Expr::Convert`].
    pub fn convert(&mut self, x: Val, to: Scalar) -> Val {
        self.expr(Expr::Convert(x), self.ty(x).with(to))
    }

    /// See [`Expr::Bitcast`].
    pub fn bitcast(&mut self, x: Val, to: Scalar) -> Val {
        self.expr(Expr::Bitcast(x), self.ty(x).with(to))
    }

    /// Loads one element.
    pub fn load(&mut self, access: Access) -> Val {
        let scalar = Scalar::holding(self.kernel.dtype(access.array));
        self.expr(Expr::Load(access), scalar)
    }

    /// See [`Stmt::Store`].
    pub fn store(&mut self, access: Access, value: Val) {
        self.push(Stmt::Store(access, value));
    }

    /// See [`Stmt::Poll`].
    pub fn poll(&mut self) {
        self.push(Stmt::Poll);
    }

    /// See [`Stmt::Prefetch`].
    pub fn prefetch(&mut self, array: Array, index: Index) {
        self.push(Stmt::Prefetch(array, index));
    }

    /// See [`Stmt::Barrier`].
    pub fn barrier(&mut self) {
        self.push(Stmt::Barrier);
    }

    /// See [`Expr::TeamFold`]. A `width` of 1 gives the value itself.
    pub fn team_fold(&mut self, op: Binary, value: Val, width: usize) -> Val {
        if width == 1 { value } else { self.expr(Expr::TeamFold(op, value, width), self.ty(value)) }
    }

    pub(super) fn push(&mut self, stmt: Stmt) {
        self.scopes.last_mut().expect("the kernel's own block is open").stmts.push(stmt);
    }

    /// A value that a loop or a branch defines in the innermost block.
    pub(super) fn fresh(&mut self, ty: Type) -> Val {
        self.kernel.types.push(ty);
        self.definitions.push(Definition { depth: self.scopes.len() - 1, expr: None });
        Val(self.kernel.types.len() as u32 - 1)
    }

    fn define(&mut self, expr: Expr, ty: Type, depth: usize) -> Val {
        let value = self.fresh(ty);
        self.definitions[value.index()] = Definition { depth, expr: Some(expr.clone()) };
        self.scopes[depth].stmts.push(Stmt::Let(value, expr));
        value
    }

    /// Opens a block. Expressions can leave it unless it is `sealed`.
    pub(super) fn open(&mut self, sealed: bool) {
        let depth = self.scopes.len();
        let floor = if sealed { depth } else { self.scopes[depth - 1].floor };
        self.scopes.push(Scope { floor, ..Scope::default() });
    }

    pub(super) fn close(&mut self, yields: Vec<Val>) -> Block {
        let scope = self.scopes.pop().expect("a block is open");
        for key in &scope.shared {
            self.known.remove(key);
        }
        Block { stmts: scope.stmts, yields }
    }
}
