//! Type inference: what each op asks of its operands, and the types of its results.

mod control;
mod indexing;
mod layout;
mod reduction;

pub(crate) use layout::span;

use crate::error::ensure;
use crate::wording::counted;
use crate::{BinaryOp, DType, Error, MAX_TENSOR_BYTES, Op, Result, TensorType, UnaryOp};

impl Op {
    /// The types of the results, or what is wrong with the operands or the op's own fields.
    pub fn result_types(&self, operands: &[&TensorType]) -> Result<Vec<TensorType>> {
        operands.iter().try_for_each(|ty| ty.check())?;
        let results = infer(self, operands)?;
        results.iter().try_for_each(TensorType::check)?;
        Ok(results)
    }
}

impl UnaryOp {
    /// Whether the function is defined for elements of this type.
    pub fn accepts(self, dtype: DType) -> bool {
        match self {
            UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Sign => dtype != DType::Bool,
            UnaryOp::Not => !dtype.is_float(),
            _ => dtype.is_float(),
        }
    }
}

impl BinaryOp {
    /// Whether the function is defined for elements of this type.
    pub fn accepts(self, dtype: DType) -> bool {
        use BinaryOp::*;
        match self {
            Add | Sub | Mul | Div | Rem | Pow => dtype != DType::Bool,
            Max | Min => true,
            And | Or | Xor => !dtype.is_float(),
            ShiftLeft | ShiftRight => dtype.is_integer(),
        }
    }
}

fn infer(op: &Op, operands: &[&TensorType]) -> Result<Vec<TensorType>> {
    let only = || exactly(operands).map(|[x]| x);
    let result = match op {
        Op::Constant(tensor) => {
            let [] = exactly(operands)?;
            tensor.ty().clone()
        }
        Op::Iota { ty, axis } => {
            let [] = exactly(operands)?;
            check_axis(ty, *axis)?;
            ty.clone()
        }
        Op::Unary(op) => {
            let x = only()?;
            ensure!(op.accepts(x.dtype), "it is not defined for {}, found {x}", x.dtype);
            x.clone()
        }
        Op::Binary(op) => {
            let [a, b] = exactly(operands)?;
            check_same(a, b)?;
            check_accepts(*op, a)?;
            a.clone()
        }
        Op::Compare(_) => {
            let [a, b] = exactly(operands)?;
            check_same(a, b)?;
            with_dtype(a, DType::Bool)
        }
        Op::Select => {
            let [condition, a, b] = exactly(operands)?;
            check_same(a, b)?;
            check_type("the condition", &with_dtype(a, DType::Bool), condition)?;
            a.clone()
        }
        Op::Convert(dtype) => with_dtype(only()?, *dtype),
        Op::Bitcast(dtype) => bitcast(only()?, *dtype)?,
        Op::Broadcast { shape, axes } => layout::broadcast(only()?, shape, axes)?,
        Op::Reshape { shape } => layout::reshape(only()?, shape)?,
        Op::Transpose { permutation } => layout::transpose(only()?, permutation)?,
        Op::Slice { ranges } => layout::slice(only()?, ranges)?,
        Op::Reverse { axes } => layout::reverse(only()?, axes)?,
        Op::Pad { padding } => layout::pad(exactly(operands)?, padding)?,
        Op::Concat { axis } => layout::concat(operands, *axis)?,
        Op::DynamicSlice { shape } => indexing::dynamic_slice(operands, shape)?,
        Op::DynamicUpdate => indexing::dynamic_update(operands)?,
        Op::Gather { batch } => indexing::gather(operands, *batch)?,
        Op::Scatter { batch, combine } => indexing::scatter(operands, *batch, *combine)?,
        Op::Reduce { op, axes } => reduction::reduce(only()?, *op, axes)?,
        Op::Cumulative { op, axis, .. } => reduction::cumulative(only()?, *op, *axis)?,
        Op::Sort { axis, .. } => return indexing::sort(operands, *axis),
        Op::Dot { batch, contract } => reduction::dot(exactly(operands)?, batch, contract)?,
        Op::Convolution { groups, steps } => {
            reduction::convolution(exactly(operands)?, *groups, steps)?
        }
        Op::WindowReduce { op, window, steps } => {
            reduction::window_reduce(only()?, *op, window, steps)?
        }
        Op::Scan(scan) => return control::scan(scan, operands),
        Op::ScanBackward(sweep) => return control::scan_backward(sweep, operands),
        Op::While(repeat) => return control::while_loop(repeat, operands),
        Op::If(branch) => return control::if_else(branch, operands),
        Op::Custom(op) => {
            return Ok(op.signature(operands.iter().copied().cloned().collect())?.results);
        }
    };
    Ok(vec![result])
}

fn bitcast(x: &TensorType, dtype: DType) -> Result<TensorType> {
    for side in [x.dtype, dtype] {
        let allowed = !matches!(side, DType::Bool | DType::F16 | DType::BF16);
        ensure!(allowed, "it is not defined for {side}");
    }
    ensure!(x.dtype.size() == dtype.size(), "{} and {dtype} differ in size", x.dtype);
    Ok(with_dtype(x, dtype))
}

fn with_dtype(ty: &TensorType, dtype: DType) -> TensorType {
    TensorType::new(dtype, ty.shape.clone())
}

fn exactly<'a, const N: usize>(operands: &[&'a TensorType]) -> Result<[&'a TensorType; N]> {
    let found = operands.len();
    let wrong_count =
        |_| Error::Invalid(format!("expected {}, found {found}", counted(N, "operand")));
    operands.try_into().map_err(wrong_count)
}

/// The first `N` operands, and the rest.
fn at_least<'a, 'b, const N: usize>(
    operands: &'b [&'a TensorType],
) -> Result<([&'a TensorType; N], &'b [&'a TensorType])> {
    let found = operands.len();
    let too_few =
        || Error::Invalid(format!("expected at least {}, found {found}", counted(N, "operand")));
    operands.split_first_chunk().map(|(first, rest)| (*first, rest)).ok_or_else(too_few)
}

fn check_same(a: &TensorType, b: &TensorType) -> Result<()> {
    ensure!(a == b, "expected operands of one type, found {a} and {b}");
    Ok(())
}

fn check_type(role: &str, expected: &TensorType, found: &TensorType) -> Result<()> {
    ensure!(expected == found, "expected {expected} as {role}, found {found}");
    Ok(())
}

fn check_accepts(op: BinaryOp, x: &TensorType) -> Result<()> {
    ensure!(op.accepts(x.dtype), "it is not defined for {}, found {x}", x.dtype);
    Ok(())
}

pub(crate) fn check_axis(ty: &TensorType, axis: usize) -> Result<()> {
    ensure!(axis < ty.rank(), "{ty} has no axis {axis}");
    Ok(())
}

fn check_ascending_axes(ty: &TensorType, axes: &[usize]) -> Result<()> {
    ensure!(axes.is_sorted_by(|a, b| a < b), "expected distinct, ascending axes, found {axes:?}");
    axes.iter().try_for_each(|&axis| check_axis(ty, axis))
}

fn check_distinct_axes(ty: &TensorType, axes: &[usize]) -> Result<()> {
    for (position, &axis) in axes.iter().enumerate() {
        check_axis(ty, axis)?;
        ensure!(!axes[..position].contains(&axis), "axis {axis} of {ty} is named twice");
    }
    Ok(())
}

pub(crate) fn check_one_per_axis(what: &str, ty: &TensorType, found: usize) -> Result<()> {
    ensure!(found == ty.rank(), "expected one {what} for each axis of {ty}, found {found}");
    Ok(())
}

/// A step that is never taken does not show in any extent, so it needs a bound of its own.
fn check_step(what: &str, step: usize) -> Result<()> {
    let allowed = (1..=MAX_TENSOR_BYTES).contains(&step);
    ensure!(allowed, "expected a {what} from 1 to {MAX_TENSOR_BYTES}, found {step}");
    Ok(())
}

/// The entries of a shape or a list of strides for some of its axes.
pub(crate) fn at_axes<T: Copy>(per_axis: &[T], axes: &[usize]) -> Vec<T> {
    axes.iter().map(|&axis| per_axis[axis]).collect()
}
