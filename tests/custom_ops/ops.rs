//! Custom ops that between them use every part of the API.

use rlx::custom::kernel::{Access, Binary, Control, Index, Scalar};
use rlx::custom::{Attributes, Backward, Call, CustomOp, Failure, Item, Items};
use rlx::{Builder, CompareOp, DType, Registry, TensorType, UnaryOp, Value};

type Types = Result<Vec<TensorType>, Failure>;
type Written = Result<Option<Items>, Failure>;

/// Below this many elements the kernel of `choosy` declines.
const CHOOSY_ELEMENTS: usize = 10;
/// No test's number takes more steps of `collatz`.
const COLLATZ_STEPS: usize = 200;

pub fn registry() -> Registry {
    let swish =
        |name| CustomOp::new(name, like_first).attribute_or("beta", 1.0).gradient(swish_gradient);
    let with_function = |name| swish(name).function(swish_function);
    let choosy = |k: &mut Item| match k.signature().operands[0].elements() {
        ..CHOOSY_ELEMENTS => Ok(None),
        _ => swish_kernel(k),
    };
    let mut ops = Registry::new();
    let outcomes = [
        ops.register(with_function("function")),
        ops.register_with_kernel(swish("kernel"), swish_kernel),
        ops.register_with_kernel(with_function("both").cost(|_| 1e9), swish_kernel),
        ops.register_with_kernel(with_function("choosy"), choosy),
        ops.register_with_kernel(
            CustomOp::new("ragged", one_for_each_part).function(ragged_function),
            ragged_kernel,
        ),
        ops.register_with_kernel(CustomOp::new("collatz", like_first), collatz_kernel),
        ops.register_with_kernel(
            CustomOp::new("mirror", rows_and_sums).function(mirror_function),
            mirror_kernel,
        ),
        ops.register(CustomOp::new("mirror_rows", rows_and_sums).function(mirror_function)),
        ops.register_with_kernel(
            CustomOp::new("words", like_first).function(words_function),
            words_kernel,
        ),
        ops.register_with_kernel(
            CustomOp::new("stray", like_first).function(stray_function),
            stray_kernel,
        ),
        ops.register(CustomOp::new("root", like_first).function(root_function)),
    ];
    outcomes.into_iter().for_each(Result::unwrap);
    ops
}

pub fn like_first(operands: &[TensorType], _: &Attributes) -> Types {
    Ok(vec![operands[0].clone()])
}

fn swish_function(call: &mut Call) -> Result<(), Failure> {
    let beta = call.signature().attributes.float("beta")? as f32;
    for (y, x) in call.result::<f32>(0)?.iter_mut().zip(call.operand::<f32>(0)?) {
        *y = x / (1.0 + (-beta * x).exp());
    }
    Ok(())
}

fn swish_kernel(k: &mut Item) -> Written {
    let (item, beta) = (k.index(), k.signature().attributes.float("beta")?);
    let (x, beta) = (k.get(k.operand(0), item), k.float(Scalar::F32, beta));
    let scaled = k.binary(Binary::Mul, x, beta);
    let gate = k.math(UnaryOp::Logistic, scaled);
    let y = k.binary(Binary::Mul, x, gate);
    k.set(k.result(0), item, y);
    Ok(Some(Items::new(k.signature().results[0].elements())))
}

/// `gate + beta * y * (1 - gate)`
fn swish_gradient(b: &mut Builder, at: &Backward) -> Result<Vec<Option<Value>>, Failure> {
    let beta = b.scalar(DType::F32, at.attributes.float("beta")?);
    let (x, y) = (b.mul(at.operands[0], beta)?, b.mul(at.results[0], beta)?);
    let gate = b.logistic(x)?;
    let (sum, product) = (b.add(gate, y)?, b.mul(gate, y)?);
    let slope = b.sub(sum, product)?;
    Ok(vec![Some(b.mul(at.cotangents[0], slope)?)])
}

fn one_for_each_part(operands: &[TensorType], _: &Attributes) -> Types {
    Ok(vec![TensorType::new(DType::U32, [operands[1].elements() - 1])])
}

/// A polynomial hash of the bytes between each two offsets.
fn ragged_function(call: &mut Call) -> Result<(), Failure> {
    let (bytes, offsets) = (call.operand::<u8>(0)?, call.operand::<i32>(1)?);
    for (hash, ends) in call.result::<u32>(0)?.iter_mut().zip(offsets.windows(2)) {
        let part = bytes[ends[0] as usize..ends[1] as usize].iter();
        *hash = part.fold(7, |sum: u32, &byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
    }
    Ok(())
}

fn ragged_kernel(k: &mut Item) -> Written {
    let (item, index) = (k.index(), k.index_type());
    let [start, end] = [0, 1].map(|next| {
        let offset = k.get(k.operand(1), Index::constant(next).plus(&item.into(), 1));
        k.convert(offset, index)
    });
    let len = k.binary(Binary::Sub, end, start);
    let (zero, longest, seed) = (k.int(index, 0), k.most(len), k.int(Scalar::U32, 7));
    let hash = k.for_loop(zero, longest, &[seed], |k, step, hash| {
        let is_own = k.compare(CompareOp::Lt, step, len);
        let (index, array) = (Index::from(start).plus(&step.into(), 1), k.operand(0));
        let (byte, base) =
            (k.load(Access { array, index, mask: Some(is_own) }), k.int(Scalar::U32, 31));
        let scaled = k.binary(Binary::Mul, hash[0], base);
        let next = k.binary(Binary::Add, scaled, byte);
        vec![k.select(is_own, next, hash[0])]
    });
    k.set(k.result(0), item, hash[0]);
    let types = k.signature();
    Ok(Some(Items::new(types.results[0].elements()).iterations(types.operands[0].elements())))
}

/// The steps that each number takes to reach 1. Items cannot keep in step.
fn collatz_kernel(k: &mut Item) -> Written {
    let item = k.index();
    let [zero, one, two, three] = [0, 1, 2, 3].map(|number| k.int(Scalar::I32, number));
    let first = k.get(k.operand(0), item);
    let goes_on = |k: &mut Item, now: &[_]| k.compare(CompareOp::Gt, now[0], one);
    let last = k.while_loop(&[first, zero], goes_on, |k, now| {
        let (rest, half) = (k.binary(Binary::Rem, now[0], two), k.binary(Binary::Div, now[0], two));
        let (is_even, tripled) =
            (k.compare(CompareOp::Eq, rest, zero), k.binary(Binary::Mul, now[0], three));
        let raised = k.binary(Binary::Add, tripled, one);
        vec![k.select(is_even, half, raised), k.binary(Binary::Add, now[1], one)]
    });
    k.set(k.result(0), item, last[1]);
    Ok(Some(Items::new(k.signature().results[0].elements()).iterations(COLLATZ_STEPS)))
}

fn rows_and_sums(operands: &[TensorType], _: &Attributes) -> Types {
    Ok(vec![operands[0].clone(), TensorType::new(DType::F32, [operands[0].shape[0]])])
}

/// Each row backwards, and its sum.
fn mirror_function(call: &mut Call) -> Result<(), Failure> {
    let width = call.signature().operands[0].shape[1].max(1);
    let rows = call.operand::<f32>(0)?.chunks(width).zip(call.result::<f32>(0)?.chunks_mut(width));
    let sums = call.result::<f32>(1)?;
    call.in_parallel(rows.zip(sums), |((row, mirrored), sum)| {
        mirrored.copy_from_slice(row);
        mirrored.reverse();
        *sum = row.iter().sum();
    });
    Ok(())
}

fn mirror_kernel(k: &mut Item) -> Written {
    let &[rows, width] = &k.signature().operands[0].shape[..] else { return Ok(None) };
    let (item, index, held) = (k.index(), k.index_type(), k.scratch(DType::F32, width));
    let (start, end, zero) =
        (k.int(index, 0), k.int(index, width as i64), k.float(Scalar::F32, 0.0));
    let in_row = |column| Index::from(column).plus(&item.into(), width as i64);
    let sum = k.for_loop(start, end, &[zero], |k, column, sum| {
        let x = k.get(k.operand(0), in_row(column));
        k.set(held, column, x);
        vec![k.binary(Binary::Add, sum[0], x)]
    });
    k.for_loop(start, end, &[], |k, column, _| {
        let x = k.get(held, Index::constant(width as i64 - 1).plus(&column.into(), -1));
        k.set(k.result(0), in_row(column), x);
        Vec::new()
    });
    k.set(k.result(1), item, sum[0]);
    Ok(Some(Items::new(rows).interleave(2)))
}

/// Squares the word in the last eight bytes of each nine.
fn words_function(call: &mut Call) -> Result<(), Failure> {
    for (to, from) in call.result::<u8>(0)?.chunks_mut(9).zip(call.operand::<u8>(0)?.chunks(9)) {
        let word = u64::from_le_bytes(from[1..].try_into()?);
        to[1..].copy_from_slice(&word.wrapping_mul(word).to_le_bytes());
    }
    Ok(())
}

fn words_kernel(k: &mut Item) -> Written {
    let (item, from, to) = (k.index(), k.operand(0), k.result(0));
    let at = |offset| Index::constant(offset).plus(&item.into(), 9);
    let word = k.load_word(Access::new(from, at(1)), Scalar::U64);
    let (square, zero) = (k.binary(Binary::Mul, word, word), k.int(Scalar::U32, 0));
    k.set(to, at(0), zero);
    k.store_word(Access::new(to, at(1)), square);
    Ok(Some(Items::new(k.signature().results[0].elements() / 9)))
}

fn stray_function(call: &mut Call) -> Result<(), Failure> {
    for (y, &x) in call.result::<i32>(0)?.iter_mut().zip(call.operand::<i32>(0)?) {
        *y = 100i32.checked_div(x).unwrap_or(0);
    }
    Ok(())
}

/// Divides by zero, and reads and writes far outside its arrays.
fn stray_kernel(k: &mut Item) -> Written {
    let (item, hundred) = (k.index(), k.int(Scalar::I32, 100));
    let x = k.get(k.operand(0), item);
    let quotient = k.binary(Binary::Div, hundred, x);
    k.set(k.result(0), item, quotient);
    let count = k.signature().results[0].elements();
    // Only the data says that this is outside, so it is confined as the kernel runs.
    let (index, square) = (k.index_type(), k.binary(Binary::Mul, x, x));
    let distance = k.convert(square, index);
    let beyond = Index::constant(count as i64).plus(&distance.into(), 1000);
    let unspecified = k.get(k.operand(0), beyond.clone());
    k.set(k.result(0), beyond, unspecified);
    for offset in [-(count as i64), count as i64, 1 << 28, 1 << 32] {
        let outside = Index::constant(offset).plus(&item.into(), 1);
        let unspecified = k.get(k.operand(0), outside.clone());
        k.set(k.result(0), outside, unspecified);
    }
    Ok(Some(Items::new(count)))
}

/// Fails on a negative number, and panics on a NaN.
fn root_function(call: &mut Call) -> Result<(), Failure> {
    for (y, &x) in call.result::<f32>(0)?.iter_mut().zip(call.operand::<f32>(0)?) {
        assert!(!x.is_nan(), "not a number");
        if x < 0.0 {
            return Err(format!("{x} is negative").into());
        }
        *y = x.sqrt();
    }
    Ok(())
}
