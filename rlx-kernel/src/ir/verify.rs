//! Checks that a kernel is well formed.
//!
//! In both forms:
//!
//! - Each value is defined once, and is used only later in its block or in the blocks nested there.
//! - An expression's operands and result have the types that [`Expr`] states, and its op is defined
//!   for them. A constant's bits fit its type.
//! - Counters, bounds, lanes, parameters and the terms of an index are scalars of the index type.
//!   The terms ascend, and no stride is 0.
//! - An access names an array that exists. Its data has that array's register type, and as many
//!   lanes as its mask. An argument is loaded only if it is `read`, and stored only if `written`.
//! - A block yields what its statement takes: the next carries, one bool, the results, or the
//!   values to fold. The kernel's own block yields nothing. A condition is a scalar bool.
//! - The team's size is a power of two, within the limit. Only a team of several has members, shared
//!   scratch, barriers or team folds, and no member can skip or repeat one of the last two.
//!
//! In scheduled form:
//!
//! - Every value is a scalar, and no expression is one of those that make or take apart a vector.
//! - A lane region has at least one lane, and a `Vector` region holds no other `Vector` region.
//! - No loop's bounds or test differ between lanes. No store is under an `If` that does.
//!
//! In vector form there are no lane regions, and a vector has a power of two of lanes.

use rlx_ir::DType;

use super::print::{describe, list};
use super::{
    Access, Array, Binary, Block, Carry, Expr, Index, Kernel, LaneKind, Lanes, Scalar, Stmt, Type,
    Unary, Val, lockstep,
};

/// The two stages of a kernel. The [module](super) describes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Scalars and lane regions.
    Scheduled,
    /// Vectors, and no lane regions.
    Vector,
}

/// The first broken invariant of a kernel. It is a bug in the pass that made the kernel.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed kernel: {0}")]
pub struct VerifyError(pub(super) String);

pub(super) type Verdict<T = ()> = Result<T, VerifyError>;

pub(super) fn require(holds: bool, problem: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(VerifyError(problem())) }
}

impl Kernel {
    /// Checks scoping, types and the rules of one form.
    pub fn verify(&self, form: Form) -> Result<(), VerifyError> {
        require(self.index.is_signed(), || format!("the index type is {}", self.index.dtype()))?;
        require(self.team.is_power_of_two() && self.team <= Kernel::MAX_TEAM, || {
            format!("a team has {} members", self.team)
        })?;
        require(self.team > 1 || self.scratch.iter().all(|scratch| !scratch.shared), || {
            "scratch is shared, but there is no team".to_owned()
        })?;
        let states = vec![State::Undefined; self.types.len()];
        let mut verifier =
            Verifier { kernel: self, form, states, visible: Vec::new(), in_vector_region: false };
        verifier.block(&self.body, &[], "the kernel")?;
        lockstep::check(self)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Undefined,
    Visible,
    OutOfScope,
}

struct Verifier<'a> {
    kernel: &'a Kernel,
    form: Form,
    states: Vec<State>,
    /// The visible values, in order of definition.
    visible: Vec<Val>,
    in_vector_region: bool,
}

impl Verifier<'_> {
    fn define(&mut self, value: Val) -> Verdict<Type> {
        let is_new = self.states.get(value.index()) == Some(&State::Undefined);
        require(is_new, || format!("{value} is defined twice, or has no type"))?;
        self.states[value.index()] = State::Visible;
        self.visible.push(value);
        let ty = self.kernel.ty(value);
        let lanes_fit = ty.lanes == 1 || (self.form == Form::Vector && ty.lanes.is_power_of_two());
        require(lanes_fit, || format!("{value} is {ty}, which {:?} form lacks", self.form))?;
        Ok(ty)
    }

    fn define_as(&mut self, value: Val, expected: Type) -> Verdict {
        self.define(value)?;
        self.expect(value, expected)
    }

    fn read(&self, value: Val) -> Verdict<Type> {
        let is_visible = self.states.get(value.index()) == Some(&State::Visible);
        require(is_visible, || format!("{value} is used where it is not visible"))?;
        Ok(self.kernel.ty(value))
    }

    fn expect(&self, value: Val, expected: impl Into<Type>) -> Verdict {
        let (found, expected) = (self.read(value)?, expected.into());
        require(found == expected, || format!("{value} is {found}, where {expected} is needed"))
    }

    /// Runs a check, and then hides what it defined.
    fn scoped<T>(&mut self, check: impl FnOnce(&mut Self) -> Verdict<T>) -> Verdict<T> {
        let outer = self.visible.len();
        let outcome = check(self);
        for value in self.visible.drain(outer..) {
            self.states[value.index()] = State::OutOfScope;
        }
        outcome
    }

    fn yielded(&mut self, block: &Block) -> Verdict<Vec<Type>> {
        self.scoped(|this| {
            block.stmts.iter().try_for_each(|stmt| this.stmt(stmt))?;
            block.yields.iter().map(|&value| this.read(value)).collect()
        })
    }

    fn block(&mut self, block: &Block, expected: &[Type], owner: &str) -> Verdict {
        let found = self.yielded(block)?;
        require(found == expected, || {
            let (values, found, expected) = (list(&block.yields), list(&found), list(expected));
            format!("{owner} yields ({values}) of types ({found}), where ({expected}) is needed")
        })
    }

    fn stmt(&mut self, stmt: &Stmt) -> Verdict {
        let index = Type::from(self.kernel.index);
        match stmt {
            Stmt::Let(value, expr) => self.definition(*value, expr),
            Stmt::Store(access, value) => {
                self.access(access, self.read(*value)?)?;
                let allowed = match access.array {
                    Array::Argument(position) => self.kernel.arguments[position].written,
                    Array::Scratch(_) => true,
                };
                require(allowed, || format!("{access} is stored to, but is not marked as written"))
            }
            Stmt::Prefetch(array, position) => self.element(*array, position),
            Stmt::Poll => require(self.kernel.team == 1, || "a team polls".to_owned()),
            Stmt::Barrier => require(self.kernel.team > 1, || "a barrier has no team".to_owned()),
            Stmt::For { counter, start, end, carries, body } => {
                self.expect(*start, index)?;
                self.expect(*end, index)?;
                self.repeated(carries, |this, types| {
                    this.define_as(*counter, index)?;
                    this.block(body, types, "a loop's body")
                })
            }
            Stmt::While { carries, test, body } => self.repeated(carries, |this, types| {
                this.block(test, &[Scalar::Bool.into()], "a loop's test")?;
                this.block(body, types, "a loop's body")
            }),
            Stmt::If { condition, results, then_block, else_block } => {
                self.expect(*condition, Scalar::Bool)?;
                let types = self.yielded(then_block)?;
                self.block(else_block, &types, "an else block")?;
                self.results(results, &types)
            }
            Stmt::Lanes(region) => self.region(region),
        }
    }

    fn results(&mut self, results: &[Val], types: &[Type]) -> Verdict {
        require(results.len() == types.len(), || {
            format!("the results ({}) are given {} values", list(results), types.len())
        })?;
        results.iter().zip(types).try_for_each(|(&result, &ty)| self.define_as(result, ty))
    }

    fn repeated(
        &mut self,
        carries: &[Carry],
        inside: impl FnOnce(&mut Self, &[Type]) -> Verdict,
    ) -> Verdict {
        let types = carries.iter().map(|carry| self.read(carry.initial));
        let types = types.collect::<Verdict<Vec<Type>>>()?;
        let (current, last): (Vec<Val>, Vec<Val>) =
            carries.iter().map(|carry| (carry.current, carry.last)).unzip();
        self.scoped(|this| {
            this.results(&current, &types)?;
            inside(this, &types)
        })?;
        self.results(&last, &types)
    }

    fn region(&mut self, region: &Lanes) -> Verdict {
        let Lanes { kind, lane, count, folds, body } = region;
        let (outer, is_vector) = (self.in_vector_region, *kind == LaneKind::Vector);
        let problem = |what: &str| format!("the region of lane {lane} {what}");
        require(self.form == Form::Scheduled, || problem("is left in vector form"))?;
        require(*count > 0, || problem("has no lanes"))?;
        require(!(outer && is_vector), || problem("is a vector region inside another"))?;
        self.in_vector_region |= is_vector;
        let types = self.scoped(|this| {
            this.define_as(*lane, this.kernel.index.into())?;
            this.yielded(body)
        })?;
        self.in_vector_region = outer;
        for (&(op, _), ty) in folds.iter().zip(&types) {
            require(can_fold(op, ty.scalar), || problem(&format!("folds {ty} with {op:?}")))?;
        }
        let results: Vec<Val> = folds.iter().map(|fold| fold.1).collect();
        self.results(&results, &types)
    }

    fn element(&self, array: Array, index: &Index) -> Verdict {
        let exists = match array {
            Array::Argument(position) => position < self.kernel.arguments.len(),
            Array::Scratch(position) => position < self.kernel.scratch.len(),
        };
        require(exists, || format!("{array} does not exist"))?;
        let ascends = index.terms.is_sorted_by(|a, b| a.0 < b.0);
        require(ascends && index.terms.iter().all(|term| term.1 != 0), || {
            format!("the terms of {array}[{index}] are out of order, or have a stride of 0")
        })?;
        index.terms.iter().try_for_each(|term| self.expect(term.0, self.kernel.index))
    }

    fn access(&self, access: &Access, data: Type) -> Verdict {
        self.element(access.array, &access.index)?;
        let dtype = self.kernel.dtype(access.array);
        let moved = self.kernel.moved(access.array, data.scalar);
        require(data.scalar == Scalar::holding(moved), || {
            format!("{access} holds {dtype}, but is accessed as {data}")
        })?;
        access.mask.map_or(Ok(()), |mask| self.expect(mask, data.with(Scalar::Bool)))
    }

    fn definition(&mut self, value: Val, expr: &Expr) -> Verdict {
        let operands = expr.operands().into_iter().map(|operand| self.read(operand));
        let operands = operands.collect::<Verdict<Vec<Type>>>()?;
        let ty = self.define(value)?;
        if let Expr::Load(access) = expr {
            self.access(access, ty)?;
            let allowed = match access.array {
                Array::Argument(position) => self.kernel.arguments[position].read,
                Array::Scratch(_) => true,
            };
            require(allowed, || format!("{access} is loaded, but is not marked as read"))?;
        }
        require(self.is_well_typed(expr, &operands, ty), || {
            format!(
                "`{value} = {}` cannot make {ty} from ({})",
                describe(expr, ty),
                list(&operands)
            )
        })
    }

    /// The vector expressions need a vector, so this also keeps them out of the scheduled form.
    fn is_well_typed(&self, expr: &Expr, operands: &[Type], ty: Type) -> bool {
        let scalar = ty.scalar;
        let index = Type::from(self.kernel.index);
        let all_are = |expected: Type| operands.iter().all(|&operand| operand == expected);
        let is_number = |ty: Type| ty.scalar != Scalar::Bool;
        let converts = |from: Type| is_number(from) && is_number(ty) && from.lanes == ty.lanes;
        let is_lane_of = |vector: Type| vector.is_vector() && ty == vector.scalar.into();
        match *expr {
            Expr::Const(bits) if scalar == Scalar::Bool => bits <= 1,
            Expr::Const(bits) => scalar.size() == 8 || bits <= u32::MAX.into(),
            Expr::Param(position) => ty == index && position < self.kernel.params,
            Expr::Piece => ty == index,
            Expr::Member => ty == index && self.kernel.team > 1,
            Expr::TeamFold(op, _, width) => {
                let fits = width.is_power_of_two() && (2..=self.kernel.team).contains(&width);
                fits && all_are(ty) && !ty.is_vector() && can_fold(op, scalar)
            }
            Expr::Unary(op, _) => all_are(ty) && unary_takes(op, scalar),
            Expr::Binary(op, ..) => all_are(ty) && binary_takes(op, scalar),
            Expr::Compare(..) => {
                let compared = operands[0];
                all_are(compared) && is_number(compared) && ty == compared.with(Scalar::Bool)
            }
            Expr::Select(..) => operands == [ty.with(Scalar::Bool), ty, ty],
            Expr::Fma(..) | Expr::Scale(..) => all_are(ty) && scalar.is_float(),
            Expr::DotBytes(..) => {
                all_are(ty) && scalar == Scalar::I32 && self.kernel.index == Scalar::I64
            }
            Expr::Packed(dtype, op, ..) => {
                let is_word = scalar == Scalar::U64 && self.kernel.index == Scalar::I64;
                all_are(ty) && is_word && packed_takes(op, dtype)
            }
            Expr::Shuffle(_, _, ref lanes) => {
                let exist = lanes.iter().all(|&lane| usize::from(lane) < 2 * ty.lanes);
                ty.is_vector() && is_number(ty) && all_are(ty) && lanes.len() == ty.lanes && exist
            }
            Expr::Convert(_) => converts(operands[0]),
            Expr::Bitcast(_) => converts(operands[0]) && operands[0].scalar.size() == scalar.size(),
            Expr::Narrow(dtype, _) => {
                all_are(ty) && scalar == Scalar::F32 && matches!(dtype, DType::F16 | DType::BF16)
            }
            Expr::Load(_) => true,
            Expr::Splat(_) => ty.is_vector() && all_are(scalar.into()),
            Expr::Pack(_) => ty.is_vector() && all_are(scalar.into()) && operands.len() == ty.lanes,
            Expr::Extract(_, lane) => is_lane_of(operands[0]) && lane < operands[0].lanes,
            Expr::LanesBelow(_) => ty.is_vector() && scalar == Scalar::Bool && all_are(index),
            Expr::Fold(op, _) => is_lane_of(operands[0]) && can_fold(op, scalar),
        }
    }
}

fn unary_takes(op: Unary, scalar: Scalar) -> bool {
    use Unary::*;
    match op {
        Neg => scalar != Scalar::Bool,
        Abs => scalar.is_float() || scalar.is_signed(),
        Not => !scalar.is_float(),
        Floor | Ceil | Round | Trunc | Sqrt => scalar.is_float(),
    }
}

fn binary_takes(op: Binary, scalar: Scalar) -> bool {
    use Binary::*;
    match op {
        Add | Sub | Mul | Div | Max | Min => scalar != Scalar::Bool,
        Rem | ShiftLeft | ShiftRight => scalar.is_integer(),
        PickGreater | PickLess => scalar.is_float(),
        And | Or | Xor => !scalar.is_float(),
    }
}

fn packed_takes(op: Binary, dtype: DType) -> bool {
    use Binary::*;
    let has_op = matches!(op, Add | Sub | Max | Min) || (op == Mul && dtype.size() == 2);
    has_op && dtype.is_integer() && dtype.size() <= 2
}

fn can_fold(op: Binary, scalar: Scalar) -> bool {
    use Binary::*;
    match scalar {
        Scalar::Bool => matches!(op, And | Or),
        _ => matches!(op, Add | Mul | Max | Min),
    }
}
