//! Prints expressions. Whatever their operands are, none has undefined behaviour.

use std::fmt::Display;

use rlx_kernel::ir::{Access, Binary, Expr, Index, Kernel, Scalar, Unary, Val};
use rlx_kernel::source::{Var, comparison};

use super::{array_name, type_name};
use crate::{Error, Result};

/// Adding an offset below this to the rest of an index cannot overflow, since the whole is in range.
const SMALL_OFFSET: u64 = 1 << 24;

/// The expression that defines `value`. A load's mask is left to the caller. `block` is the
/// number of threads of a block that several teams share.
pub(super) fn expression(
    kernel: &Kernel,
    block: Option<usize>,
    value: Val,
    expr: &Expr,
) -> Result<String> {
    let ty = kernel.ty(value);
    let (scalar, name) = (ty.scalar, ty.scalar.dtype());
    Ok(match *expr {
        Expr::Load(ref access) if ty.is_vector() => {
            format!("load_lanes<{name}, {}>(&{})", ty.lanes, element(access))
        }
        Expr::Pack(ref lanes) => {
            let lanes: Vec<String> = lanes.iter().map(|&lane| Var(lane).to_string()).collect();
            format!("{}{{{{{}}}}}", type_name(ty), lanes.join(", "))
        }
        Expr::Splat(mask) if scalar == Scalar::Bool => Var(mask).to_string(),
        _ if ty.is_vector() => return Err(Error::Inexpressible("arithmetic on vectors")),
        Expr::Extract(vector, lane) => format!("{}.at[{lane}]", Var(vector)),
        Expr::Const(bits) => constant(scalar, bits),
        Expr::Piece => "piece".to_owned(),
        Expr::Member if block.is_some() => format!("i32(threadIdx.x % {})", kernel.team),
        Expr::Member => "i32(threadIdx.x)".to_owned(),
        Expr::TeamFold(op, x, width) => {
            let combined = binary(op, scalar, "a", "b");
            let combine = format!("[]({name} a, {name} b) -> {name} {{ return {combined}; }}");
            format!("team_fold<{}, {width}>({}, {combine})", block.unwrap_or(kernel.team), Var(x))
        }
        Expr::Unary(op, x) => unary(op, scalar, Var(x)),
        Expr::Binary(op, a, b) => binary(op, scalar, Var(a), Var(b)),
        Expr::Compare(op, a, b) => format!("{} {} {}", Var(a), comparison(op), Var(b)),
        Expr::Select(condition, a, b) => format!("{} ? {} : {}", Var(condition), Var(a), Var(b)),
        Expr::Fma(a, b, c) => {
            format!("{}({}, {}, {})", math("fma", scalar), Var(a), Var(b), Var(c))
        }
        Expr::Convert(x) => convert(kernel.ty(x).scalar, scalar, Var(x)),
        Expr::Bitcast(x) => from_bits(scalar, to_bits(kernel.ty(x).scalar, Var(x))),
        Expr::Narrow(dtype, x) => format!("f32({dtype}({}))", Var(x)),
        Expr::Load(ref access) if kernel.is_word(access.array, scalar) => {
            format!("load_word({})", word(access))
        }
        Expr::Load(ref access) => format!("{name}({})", element(access)),
        Expr::Param(position) => format!("param{position}"),
        Expr::DotBytes(..) => return Err(Error::Inexpressible("products of bytes")),
        Expr::Scale(..) => return Err(Error::Inexpressible("scaling by a power of two")),
        Expr::Splat(_)
        | Expr::LanesBelow(_)
        | Expr::Fold(..)
        | Expr::Packed(..)
        | Expr::Shuffle(..) => {
            return Err(Error::Inexpressible("arithmetic on vectors"));
        }
    })
}

/// The element that an access starts at.
pub(super) fn element(access: &Access) -> String {
    format!("{}[{}]", array_name(access.array), index(&access.index))
}

/// The arguments that name a word of bytes.
pub(super) fn word(access: &Access) -> String {
    format!("{}, {}", array_name(access.array), index(&access.index))
}

/// Its terms may wrap. A small offset is added apart from them, so that it becomes an immediate.
fn index(Index { terms, offset }: &Index) -> String {
    let terms = terms.iter().map(|&(value, stride)| match stride {
        1 => format!("u32({})", Var(value)),
        _ => format!("u32({}) * {}u", Var(value), stride as u32),
    });
    let sum = terms.collect::<Vec<_>>().join(" + ");
    match *offset {
        _ if sum.is_empty() => (*offset as i32).to_string(),
        0 => format!("i32({sum})"),
        _ if offset.unsigned_abs() < SMALL_OFFSET => format!("i32({sum}) + {offset}"),
        _ => format!("i32({sum} + {}u)", *offset as u32),
    }
}

fn constant(scalar: Scalar, bits: u64) -> String {
    match scalar {
        Scalar::Bool => (bits != 0).to_string(),
        _ if scalar.size() == 4 => from_bits(scalar, format!("{bits:#x}u")),
        _ => from_bits(scalar, format!("{bits:#x}ull")),
    }
}

fn unsigned(scalar: Scalar) -> &'static str {
    if scalar.size() == 8 { "u64" } else { "u32" }
}

fn to_bits(scalar: Scalar, x: impl Display) -> String {
    match scalar {
        Scalar::F32 => format!("__float_as_uint({x})"),
        Scalar::F64 => format!("u64(__double_as_longlong({x}))"),
        Scalar::I32 | Scalar::I64 => format!("{}({x})", unsigned(scalar)),
        Scalar::Bool | Scalar::U32 | Scalar::U64 => x.to_string(),
    }
}

fn from_bits(scalar: Scalar, bits: String) -> String {
    match scalar {
        Scalar::F32 => format!("__uint_as_float({bits})"),
        Scalar::F64 => format!("__longlong_as_double(i64({bits}))"),
        Scalar::I32 | Scalar::I64 => format!("{}({bits})", scalar.dtype()),
        Scalar::Bool | Scalar::U32 | Scalar::U64 => bits,
    }
}

/// The C function of this name for a type of float.
fn math(name: &str, scalar: Scalar) -> String {
    if scalar == Scalar::F32 { format!("{name}f") } else { name.to_owned() }
}

fn convert(from: Scalar, to: Scalar, x: Var) -> String {
    let name = to.dtype();
    if !from.is_float() || to.is_float() {
        return format!("{name}({x})");
    }
    // C++ leaves the conversion undefined for a float that does not fit.
    let (float, magnitude) = (from.dtype(), 8 * to.size() - usize::from(to.is_signed()));
    let (low, least) = match to.is_signed() {
        true => (format!("-0x1p{magnitude}"), constant(to, 1 << magnitude)),
        false => ("0".to_owned(), constant(to, 0)),
    };
    format!("{x} > {float}({low}) && {x} < {float}(0x1p{magnitude}) ? {name}({x}) : {least}")
}

fn unary(op: Unary, scalar: Scalar, x: Var) -> String {
    let call = |name: &str| format!("{}({x})", math(name, scalar));
    let negated = || binary(Binary::Sub, scalar, constant(scalar, 0), x);
    match op {
        Unary::Neg if scalar.is_float() => format!("-{x}"),
        Unary::Neg => negated(),
        Unary::Abs if scalar.is_float() => call("fabs"),
        Unary::Abs => format!("{x} < 0 ? {} : {x}", negated()),
        Unary::Not if scalar == Scalar::Bool => format!("!{x}"),
        Unary::Not => format!("~{x}"),
        Unary::Floor => call("floor"),
        Unary::Ceil => call("ceil"),
        Unary::Round => call("rint"),
        Unary::Trunc => call("trunc"),
        Unary::Sqrt => call("sqrt"),
    }
}

fn binary(op: Binary, scalar: Scalar, a: impl Display, b: impl Display) -> String {
    let wrapping = |symbol: &str| match scalar.is_float() {
        true => format!("{a} {symbol} {b}"),
        false => {
            from_bits(scalar, format!("{} {symbol} {}", to_bits(scalar, &a), to_bits(scalar, &b)))
        }
    };
    let count = || format!("({b} & {})", 8 * scalar.size() - 1);
    match op {
        Binary::Add => wrapping("+"),
        Binary::Sub => wrapping("-"),
        Binary::Mul => wrapping("*"),
        Binary::Div => format!("{a} / {b}"),
        Binary::Rem => format!("{a} % {b}"),
        Binary::Max if scalar.is_float() => format!("({a} > {b}) | ({a} != {a}) ? {a} : {b}"),
        Binary::Min if scalar.is_float() => format!("({a} < {b}) | ({a} != {a}) ? {a} : {b}"),
        Binary::Max | Binary::PickGreater => format!("{a} > {b} ? {a} : {b}"),
        Binary::Min | Binary::PickLess => format!("{a} < {b} ? {a} : {b}"),
        Binary::And => format!("{a} & {b}"),
        Binary::Or => format!("{a} | {b}"),
        Binary::Xor => format!("{a} ^ {b}"),
        Binary::ShiftLeft => from_bits(scalar, format!("{} << {}", to_bits(scalar, &a), count())),
        Binary::ShiftRight => format!("{a} >> {}", count()),
    }
}
