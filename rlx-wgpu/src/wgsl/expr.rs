//! Prints expressions. Floats go through the functions of `prelude.wgsl` wherever drivers differ.

use std::fmt;

use rlx_ir::CompareOp;
use rlx_kernel::ir::{Binary, Expr, Index, Kernel, Scalar, Unary, Val};
use rlx_kernel::source::{Var, comparison};

use super::memory::{array_name, decode, encode};
use super::team::TeamFold;
use super::type_name;
use crate::Error;

/// The expression that defines `value`. A load's mask is left to the caller.
pub(super) fn expression(kernel: &Kernel, value: Val, expr: &Expr) -> Result<String, Error> {
    if kernel.ty(value).is_vector() {
        return Err(Error::Inexpressible("vector values"));
    }
    let scalar = kernel.ty(value).scalar;
    let ty = type_name(scalar)?;
    Ok(match *expr {
        Expr::Const(bits) => constant(scalar, bits),
        Expr::Piece => "piece".to_owned(),
        Expr::Member => "member".to_owned(),
        Expr::TeamFold(op, x, width) => format!("{}({})", TeamFold { op, scalar, width }, Var(x)),
        Expr::Unary(op, x) => unary(op, scalar, Var(x)),
        Expr::Binary(op, a, b) => binary(op, scalar, Var(a), Var(b)),
        Expr::Compare(op, a, b) => compare(op, kernel.ty(a).scalar, Var(a), Var(b)),
        Expr::Select(condition, a, b) if scalar.is_float() => {
            format!("pick({}, {}, {})", Var(condition), Var(a), Var(b))
        }
        Expr::Select(condition, a, b) => {
            format!("select({}, {}, {})", Var(b), Var(a), Var(condition))
        }
        Expr::Fma(a, b, c) => format!("fma({}, {}, {})", Var(a), Var(b), Var(c)),
        Expr::Convert(x) => match (kernel.ty(x).scalar, scalar) {
            // naga's SPIR-V would extend by the result's signedness, and not the operand's.
            (Scalar::I32, Scalar::U64) => format!("u64(i64({}))", Var(x)),
            (Scalar::U32, Scalar::I64) => format!("i64(u64({}))", Var(x)),
            _ => format!("{ty}({})", Var(x)),
        },
        Expr::Bitcast(x) => format!("bitcast<{ty}>({})", Var(x)),
        Expr::Narrow(dtype, x) => decode(dtype, &encode(dtype, &Var(x).to_string())),
        Expr::Load(ref access) => {
            format!("load_{}({})", array_name(access.array), index(&access.index))
        }
        Expr::Param(position) => format!("launch.param{position}"),
        Expr::DotBytes(..) => return Err(Error::Inexpressible("products of bytes")),
        Expr::Scale(..) => return Err(Error::Inexpressible("scaling by a power of two")),
        Expr::Splat(_)
        | Expr::Pack(_)
        | Expr::Extract(..)
        | Expr::Packed(..)
        | Expr::Shuffle(..)
        | Expr::LanesBelow(_)
        | Expr::Fold(..) => {
            return Err(Error::Inexpressible("vector values"));
        }
    })
}

/// An `i32`. Its parts may wrap, since the whole is in range wherever it is used.
pub(super) fn index(index: &Index) -> String {
    let terms = index.terms.iter().map(|&(value, stride)| match stride {
        1 => Var(value).to_string(),
        _ => format!("{} * {}", Var(value), stride as i32),
    });
    let has_offset = index.offset != 0 || index.terms.is_empty();
    let offset = has_offset.then(|| (index.offset as i32).to_string());
    terms.chain(offset).collect::<Vec<_>>().join(" + ")
}

fn constant(scalar: Scalar, bits: u64) -> String {
    match scalar {
        Scalar::Bool => (bits != 0).to_string(),
        Scalar::I32 => format!("i32({})", bits as i32),
        Scalar::U32 => format!("{bits}u"),
        Scalar::I64 => format!("bitcast<i64>({bits:#x}lu)"),
        Scalar::U64 => format!("{bits}lu"),
        Scalar::F32 | Scalar::F64 => format!("opaque({bits:#x}u)"),
    }
}

fn unary(op: Unary, scalar: Scalar, x: Var) -> String {
    match op {
        Unary::Neg if scalar.is_float() => format!("bitcast<f32>(bitcast<u32>({x}) ^ SIGN)"),
        Unary::Neg => format!("{} - {x}", constant(scalar, 0)),
        Unary::Abs if scalar.is_float() => format!("bitcast<f32>(magnitude({x}))"),
        Unary::Abs => format!("abs({x})"),
        Unary::Not if scalar == Scalar::Bool => format!("!{x}"),
        Unary::Not => format!("~{x}"),
        Unary::Floor => format!("floor({x})"),
        Unary::Ceil => format!("ceil({x})"),
        Unary::Round => format!("round({x})"),
        Unary::Trunc => format!("trunc({x})"),
        Unary::Sqrt => format!("sqrt({x})"),
    }
}

pub(super) fn binary(
    op: Binary,
    scalar: Scalar,
    a: impl fmt::Display,
    b: impl fmt::Display,
) -> String {
    // Counts and divisors outside their domain must still compile: they may be in code never run.
    let count = || format!("(u32({b}) & {}u)", 8 * scalar.size() - 1);
    match op {
        Binary::Add => format!("{a} + {b}"),
        // Drivers cancel `(a + b) - b`, which math functions use to round and to find errors.
        Binary::Sub if scalar.is_float() => format!("{a} - opaque(bitcast<u32>({b}))"),
        Binary::Sub => format!("{a} - {b}"),
        Binary::Mul => format!("{a} * {b}"),
        Binary::Div => format!("{a} / {b}"),
        // Vulkan leaves the remainder of a negative number undefined.
        Binary::Rem => format!("{a} - {a} / {b} * {b}"),
        Binary::Max if scalar.is_float() => {
            format!("pick(is_nan({a}) | below({b}, {a}), {a}, {b})")
        }
        Binary::Min if scalar.is_float() => {
            format!("pick(is_nan({a}) | below({a}, {b}), {a}, {b})")
        }
        Binary::Max => format!("max({a}, {b})"),
        Binary::Min => format!("min({a}, {b})"),
        Binary::PickGreater => format!("pick(below({b}, {a}), {a}, {b})"),
        Binary::PickLess => format!("pick(below({a}, {b}), {a}, {b})"),
        Binary::And => format!("{a} & {b}"),
        Binary::Or => format!("{a} | {b}"),
        Binary::Xor if scalar == Scalar::Bool => format!("{a} != {b}"),
        Binary::Xor => format!("{a} ^ {b}"),
        Binary::ShiftLeft => format!("{a} << {}", count()),
        Binary::ShiftRight => format!("{a} >> {}", count()),
    }
}

fn compare(op: CompareOp, operands: Scalar, a: Var, b: Var) -> String {
    let symbol = comparison(op);
    match (operands.is_float(), op) {
        (false, _) => format!("{a} {symbol} {b}"),
        (true, CompareOp::Ne) => format!("!ordered({a}, {b}) | (rank({a}) != rank({b}))"),
        (true, _) => format!("ordered({a}, {b}) & (rank({a}) {symbol} rank({b}))"),
    }
}
