//! Random bits as a function of a key and a counter, the same as JAX's and XLA's.
//!
//! The generators are from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as
//! 1, 2, 3" (2011). A key is the last axis of a tensor of u32, whose other axes count keys.

use rlx_ir::{Builder, DType, Result, TensorType, Value};

use crate::bits::{high_word, shift_right_logical};
use crate::ensure;
use crate::formula::{Term, formula, formulas};
use crate::layout::{at_index, broadcast_leading, stack};

/// How far each round of Threefry rotates, in the two alternating sets of four rounds.
const ROTATIONS: [[u64; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];

/// What the three words of Threefry's key schedule xor to.
const KEY_PARITY: u64 = 0x1BD1_1BDA;

const SETS_OF_ROUNDS: usize = 5;

const PHILOX_ROUNDS: usize = 10;
const PHILOX_FACTORS: [u64; 2] = [0xD251_1F53, 0xCD9E_8D57];
const PHILOX_KEY_STEPS: [u64; 2] = [0x9E37_79B9, 0xBB67_AE85];

/// Threefry-2x32 with 20 rounds. The words are u32, and their shapes broadcast.
pub fn threefry(b: &mut Builder, key: [Value; 2], counter: [Value; 2]) -> Result<[Value; 2]> {
    let words = [key[0], key[1], counter[0], counter[1]];
    for word in words {
        ensure!(b.dtype(word) == DType::U32, "expected words of u32, found {}", b.ty(word));
    }
    formulas(b, words, |[k0, k1, c0, c1]| {
        let schedule = [k0, k1, k0 ^ k1 ^ KEY_PARITY];
        let (mut first, mut second) = (c0 + k0, c1 + k1);
        for set in 1..=SETS_OF_ROUNDS {
            for distance in ROTATIONS[(set - 1) % 2] {
                first = first + second;
                second = ((second << distance) | (second >> (32 - distance))) ^ first;
            }
            first = first + schedule[set % 3];
            second = second + (schedule[(set + 1) % 3] + set as u64);
        }
        [first, second]
    })
}

/// A Threefry key for each integer.
pub fn seed(b: &mut Builder, seeds: Value) -> Result<Value> {
    let distance = b.scalar(b.dtype(seeds), 32.0);
    let high = shift_right_logical(b, seeds, distance)?;
    let words = [b.convert(high, DType::U32)?, b.convert(seeds, DType::U32)?];
    pack(b, words)
}

/// New Threefry keys of the given shape from each key.
pub fn split(b: &mut Builder, keys: Value, shape: &[usize]) -> Result<Value> {
    let words = count_through(b, keys, shape)?;
    pack(b, words)
}

/// A new Threefry key from each key and integer. Their shapes broadcast.
pub fn fold_in(b: &mut Builder, keys: Value, data: Value) -> Result<Value> {
    let (key, counter) =
        (unpack(b, keys)?, [b.scalar(DType::U32, 0.0), b.convert(data, DType::U32)?]);
    let words = threefry(b, key, counter)?;
    pack(b, words)
}

/// Random integers of the given type from each Threefry key.
pub fn bits(b: &mut Builder, keys: Value, ty: &TensorType) -> Result<Value> {
    ensure!(ty.dtype.is_integer(), "expected a type of integers, found {ty}");
    let words = count_through(b, keys, &ty.shape)?;
    formula(b, words, |[high, low]| match ty.dtype.size() {
        8 => join(high, low).to(ty.dtype),
        _ => (high ^ low).to(ty.dtype),
    })
}

/// The high and the low word of each element's position, in row-major order.
pub fn positions(b: &mut Builder, shape: &[usize]) -> Result<[Value; 2]> {
    let ty = TensorType::new(DType::U32, shape);
    ty.check()?;
    // Some devices lack u64.
    let dtype = if u32::try_from(ty.elements()).is_ok() { DType::U32 } else { DType::U64 };
    let flat = b.iota(TensorType::new(dtype, [ty.elements()]), 0)?;
    let (counts, zeros) = (b.reshape(flat, shape)?, b.full(ty, 0.0)?);
    formulas(b, [counts, zeros], |[counts, zeros]| match dtype {
        DType::U32 => [zeros, counts],
        _ => halves(counts),
    })
}

/// XLA's `RngBitGenerator` by Philox-4x32-10: the next state, and integers of the given type.
///
/// The state is four words. Two are the key, and all four, the latter two first, are the counter.
pub fn philox_bits(b: &mut Builder, state: Value, ty: &TensorType) -> Result<[Value; 2]> {
    let found = b.ty(state);
    ensure!(
        *found == TensorType::new(DType::U32, [4]),
        "expected a state of u32[4], found {found}"
    );
    ensure!(ty.dtype.is_integer(), "expected a type of integers, found {ty}");
    ty.check()?;
    let is_wide = ty.dtype.size() == 8;
    let blocks = ty.elements().div_ceil(if is_wide { 2 } else { 4 });
    let mut operands = [b.iota(TensorType::new(DType::U64, [blocks]), 0)?; 5];
    for (position, word) in operands[1..].iter_mut().enumerate() {
        *word = at_index(b, state, 0, position)?;
    }
    let [k0, k1, c0, c1, words @ ..] = formulas(b, operands, |[block, k0, k1, c0, c1]| {
        let (high, first) = (join(k1, k0), join(c1, c0));
        let low = first + block;
        let ([n3, n2], [n1, n0]) = (halves(high + low.lt(first).to(DType::U64)), halves(low));
        let [w0, w1, w2, w3] = philox([k0, k1], [n0, n1, n2, n3]);
        let [c1, c0] = halves(first + blocks as u64);
        let (w0, w1) = if is_wide { (join(w1, w0), join(w3, w2)) } else { (w0, w1) };
        [k0, k1, c0, c1, w0, w1, w2, w3]
    })?;
    let rows = stack(b, &words[..if is_wide { 2 } else { 4 }], 1)?;
    let flat = b.reshape(rows, &[b.ty(rows).elements()])?;
    let needed = b.slice_axis(flat, 0, 0..ty.elements())?;
    let needed = b.reshape(needed, &ty.shape)?;
    Ok([stack(b, &[k0, k1, c0, c1], 0)?, b.convert(needed, ty.dtype)?])
}

fn philox<'f>(mut key: [Term<'f>; 2], mut words: [Term<'f>; 4]) -> [Term<'f>; 4] {
    for _ in 0..PHILOX_ROUNDS {
        let ([w0, w1, w2, w3], [f0, f1]) = (words, PHILOX_FACTORS.map(|f| words[0].like(f)));
        let (high0, high2) = (high_word(w0, f0, 32), high_word(w2, f1, 32));
        words = [high2 ^ w1 ^ key[0], w2 * f1, high0 ^ w3 ^ key[1], w0 * f0];
        key = [key[0] + PHILOX_KEY_STEPS[0], key[1] + PHILOX_KEY_STEPS[1]];
    }
    words
}

/// Threefry of each position in `shape`, under each key.
fn count_through(b: &mut Builder, keys: Value, shape: &[usize]) -> Result<[Value; 2]> {
    let [high, low] = unpack(b, keys)?;
    let whole = [b.shape(high), shape].concat();
    let key = [broadcast_leading(b, high, &whole)?, broadcast_leading(b, low, &whole)?];
    let counter = positions(b, shape)?;
    threefry(b, key, counter)
}

fn unpack(b: &mut Builder, keys: Value) -> Result<[Value; 2]> {
    let ty = b.ty(keys);
    ensure!(ty.shape.last() == Some(&2), "expected keys of two words, found {ty}");
    let last = ty.rank() - 1;
    Ok([at_index(b, keys, last, 0)?, at_index(b, keys, last, 1)?])
}

fn pack(b: &mut Builder, words: [Value; 2]) -> Result<Value> {
    stack(b, &words, b.shape(words[0]).len())
}

fn join<'f>(high: Term<'f>, low: Term<'f>) -> Term<'f> {
    (high.to(DType::U64) << 32u64) | low.to(DType::U64)
}

/// The high and the low word.
fn halves(x: Term<'_>) -> [Term<'_>; 2] {
    [(x >> 32u64).to(DType::U32), x.to(DType::U32)]
}
