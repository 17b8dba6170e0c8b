//! Finds element types and elementwise functions by the names that Python gives.

use rlx::functions::{bits, elementary, gradients, linalg, order, random, special};
use rlx::ir::{Error, Result};
use rlx::{BinaryOp, Builder, CompareOp, DType, Direction, ReduceOp, UnaryOp, Value};

type OfOne = fn(&mut Builder, Value) -> Result<Value>;
type OfTwo = fn(&mut Builder, Value, Value) -> Result<Value>;

const OF_ONE: &[(&str, OfOne)] = &[
    ("acos", elementary::acos),
    ("acosh", elementary::acosh),
    ("asin", elementary::asin),
    ("asinh", elementary::asinh),
    ("atan", elementary::atan),
    ("atanh", elementary::atanh),
    ("bessel_i1e", special::bessel_i1e),
    ("cbrt", elementary::cbrt),
    ("cholesky", linalg::cholesky),
    ("clz", bits::leading_zeros),
    ("cosh", elementary::cosh),
    ("digamma", special::digamma),
    ("erf_inv", special::erf_inv),
    ("erfc", special::erfc),
    ("exp2", elementary::exp2),
    ("is_finite", elementary::is_finite),
    ("lgamma", special::lgamma),
    ("population_count", bits::population_count),
    ("random_seed", random::seed),
    ("round_away", elementary::round_away),
    ("rsqrt", elementary::rsqrt),
    ("sinh", elementary::sinh),
    ("stop_gradient", gradients::stop_gradient),
    ("tan", elementary::tan),
    ("total_order", order::total_order),
];

const OF_TWO: &[(&str, OfTwo)] = &[
    ("atan2", elementary::atan2),
    ("divide", bits::divide),
    ("householder_product", linalg::householder_product),
    ("mulhi", bits::multiply_high),
    ("nextafter", bits::next_after),
    ("polygamma", special::polygamma),
    ("random_fold_in", random::fold_in),
    ("shift_right_arithmetic", bits::shift_right_arithmetic),
    ("shift_right_logical", bits::shift_right_logical),
    ("zeta", special::zeta),
];

/// Applies a primitive or a function that has no parameters.
pub fn apply(b: &mut Builder, name: &str, operands: &[Value]) -> Result<Value> {
    match *operands {
        [x] => match find(&UnaryOp::ALL, name, UnaryOp::name) {
            Ok(op) => b.unary(op, x),
            Err(_) => find(OF_ONE, name, |entry| entry.0)?.1(b, x),
        },
        [x, y] => match (binary(name), find(&CompareOp::ALL, name, CompareOp::name)) {
            (Ok(op), _) => b.binary(op, x, y),
            (_, Ok(op)) => b.compare(op, x, y),
            _ => find(OF_TWO, name, |entry| entry.0)?.1(b, x, y),
        },
        _ => Err(Error::Invalid(format!("expected 1 or 2 operands, found {}", operands.len()))),
    }
}

pub fn binary(name: &str) -> Result<BinaryOp> {
    find(&BinaryOp::ALL, name, BinaryOp::name)
}

pub fn reduction(name: &str) -> Result<ReduceOp> {
    find(&ReduceOp::ALL, name, ReduceOp::name)
}

pub fn dtype(name: &str) -> Result<DType> {
    find(&DType::ALL, name, DType::name)
}

pub fn direction(reverse: bool) -> Direction {
    if reverse { Direction::Reverse } else { Direction::Forward }
}

fn find<T: Copy>(all: &[T], name: &str, name_of: fn(T) -> &'static str) -> Result<T> {
    let found = all.iter().copied().find(|&item| name_of(item) == name);
    found.ok_or_else(|| Error::Invalid(format!("the name {name:?} means nothing here")))
}
