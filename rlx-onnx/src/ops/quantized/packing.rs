//! Pack and Unpack: groups of codes become numbers, whose bits lie end to end in words.

use rlx_functions::layout::insert_axis;
use rlx_ir::{BinaryOp, Builder, DType, ReduceOp, Tensor, Value};

use crate::Result;
use crate::error::{ensure, invalid};
use crate::import::Call;
use crate::ops::attributes::{count, optional_count};
use crate::ops::axes::{axis_of, fit_axis};
use crate::ops::layout::merge_axes;

/// Numbers of `count` digits along the last axis, the least significant first.
#[derive(Clone, Copy)]
pub struct Digits {
    pub radix: u64,
    pub count: usize,
}

/// The three ways in which the same bits are cut up.
struct Layout {
    /// A group as codes.
    codes: Digits,
    /// A group, and a word, as the widest pieces that both have a whole number of.
    group: Digits,
    word: Digits,
    /// A type that holds a group and a word.
    dtype: DType,
}

pub fn pack(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    ensure!(b.dtype(x) == DType::U8, "expected u8 codes, found {}", b.ty(x));
    let storage = call.dtype("output_type", Some(DType::U8))?;
    let layout = Layout::read(call, storage)?;
    along_last_axis(b, call, layout.dtype, storage, |b, codes| {
        let groups = layout.codes.join(b, codes)?;
        let pieces = layout.group.split(b, groups)?;
        layout.word.join(b, pieces)
    })
}

pub fn unpack(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let storage = b.dtype(call.input(0)?);
    let (layout, wanted) = (Layout::read(call, storage)?, call.known_int(b, 1, "the count")?);
    let wanted =
        usize::try_from(wanted).map_err(|_| invalid!("expected a count, found {wanted}"))?;
    along_last_axis(b, call, layout.dtype, DType::U8, |b, words| {
        let last = b.ty(words).rank() - 1;
        let pieces = wanted.div_ceil(layout.codes.count).saturating_mul(layout.group.count);
        let (expected, found) = (pieces.div_ceil(layout.word.count), b.shape(words)[last]);
        ensure!(expected == found, "expected {expected} words for {wanted} codes, found {found}");
        let pieces = layout.word.split(b, words)?;
        let groups = layout.group.join(b, pieces)?;
        let codes = layout.codes.split(b, groups)?;
        Ok(b.slice_axis(codes, last, 0..wanted)?)
    })
}

fn along_last_axis(
    b: &mut Builder,
    call: &mut Call,
    working: DType,
    result: DType,
    recode: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let x = call.input(0)?;
    let (axis, last) = (axis_of(b, x, call.attribute("axis", -1)?)?, b.ty(x).rank() - 1);
    let rows = b.move_axis(x, axis, last)?;
    let rows = b.convert(rows, working)?;
    let recoded = recode(b, rows)?;
    let recoded = b.convert(recoded, result)?;
    Ok(b.move_axis(recoded, last, axis)?)
}

impl Layout {
    fn read(call: &mut Call, storage: DType) -> Result<Layout> {
        let is_word = matches!(storage, DType::U8 | DType::U32);
        ensure!(is_word, "expected words of u8 or u32, found {storage}");
        let codes = match optional_count(call, "bits")? {
            Some(bits @ 1..=8) => Digits { radix: 1 << bits, count: 1 },
            Some(bits) => return Err(invalid!("expected codes of 1 to 8 bits, found {bits}")),
            None => {
                let radix = count(call, "radix", None)? as u64;
                Digits { radix, count: count(call, "group_size", None)? }
            }
        };
        let Digits { radix, count } = codes;
        let values =
            (radix as i64).checked_pow(count as u32).filter(|_| (2..=256).contains(&radix));
        let values = values.ok_or_else(|| {
            invalid!("expected a radix of 2 to 256 and groups under 2^63, found {radix}^{count}")
        })?;
        let (group_bits, word_bits) = ((values - 1).ilog2() as usize + 1, 8 * storage.size());
        let piece_bits = word_bits.min(1 << group_bits.trailing_zeros());
        let pieces = |bits: usize| Digits { radix: 1 << piece_bits, count: bits / piece_bits };
        let dtype = if group_bits <= 32 { DType::U32 } else { DType::U64 };
        Ok(Layout { codes, group: pieces(group_bits), word: pieces(word_bits), dtype })
    }
}

impl Digits {
    /// The numbers that the digits in `x` make. Missing ones are 0.
    fn join(self, b: &mut Builder, x: Value) -> Result<Value> {
        let mut shape = b.shape(x).to_vec();
        let last = shape.len() - 1;
        shape[last] = shape[last].div_ceil(self.count);
        let whole = fit_axis(b, x, last, shape[last] * self.count, 0.0)?;
        shape.push(self.count);
        let digits = b.reshape(whole, &shape)?;
        let places = self.for_each_digit(b, x, |digit| self.radix.pow(digit))?;
        let terms = b.mul(digits, places)?;
        Ok(b.reduce(ReduceOp::Sum, terms, &[last + 1])?)
    }

    /// The digits of the numbers in `x`.
    pub fn split(self, b: &mut Builder, x: Value) -> Result<Value> {
        if self.count == 1 {
            return Ok(x);
        }
        let last = b.ty(x).rank() - 1;
        let numbers = insert_axis(b, x, last + 1)?;
        let digits = if self.radix.is_power_of_two() {
            let shifts = self.for_each_digit(b, x, |digit| (digit * self.radix.ilog2()).into())?;
            let (shifted, mask) =
                (b.binary(BinaryOp::ShiftRight, numbers, shifts)?, (self.radix - 1) as f64);
            let mask = b.scalar(b.dtype(x), mask);
            b.binary(BinaryOp::And, shifted, mask)?
        } else {
            let places = self.for_each_digit(b, x, |digit| self.radix.pow(digit))?;
            let (shifted, radix) =
                (b.div(numbers, places)?, b.scalar(b.dtype(x), self.radix as f64));
            b.binary(BinaryOp::Rem, shifted, radix)?
        };
        merge_axes(b, digits, last)
    }

    /// A list with the type of `like`. It does not pass through f64, which would round it.
    fn for_each_digit(
        self,
        b: &mut Builder,
        like: Value,
        entry: impl Fn(u32) -> u64,
    ) -> Result<Value> {
        let entries: Vec<u64> = (0..self.count as u32).map(entry).collect();
        let list = b.constant(Tensor::new([self.count], &entries)?);
        Ok(b.convert(list, b.dtype(like))?)
    }
}
