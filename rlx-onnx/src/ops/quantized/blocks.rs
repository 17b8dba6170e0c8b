//! DequantizePacked, for the GGUF formats that need no large codebook.

use std::ops::Range;

use rlx_functions::layout::insert_axis;
use rlx_ir::BinaryOp::{Add, And, ShiftRight};
use rlx_ir::{Builder, DType, Tensor, TensorType, Value};

use crate::Result;
use crate::error::ensure;
use crate::file::extents;
use crate::import::Call;
use crate::ops::attributes::float_type;
use crate::ops::axes::split_axis;
use crate::ops::layout::as_matrix;
use crate::ops::numbers::{Numbers, ramp, table};

/// What the sixteen codes of IQ4_NL stand for.
const UNEVEN_LEVELS: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// Those of MXFP4, doubled.
const FLOAT_LEVELS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// The elements and the bytes of a block, and how it is decoded to f32.
type Format = (usize, usize, fn(&mut Blocks) -> Result<Value>);

const FORMATS: &[(&str, Format)] = &[
    ("gguf:q4_0", (32, 18, |it| it.small(4, false))),
    ("gguf:q4_1", (32, 20, |it| it.small(4, true))),
    ("gguf:q5_0", (32, 22, |it| it.small(5, false))),
    ("gguf:q5_1", (32, 24, |it| it.small(5, true))),
    ("gguf:q8_0", (32, 34, |it| it.scaled_bytes(0, 2..34))),
    ("gguf:q8_1", (32, 36, |it| it.scaled_bytes(0, 4..36))),
    ("gguf:q4_k", (256, 144, |it| it.large(4))),
    ("gguf:q5_k", (256, 176, |it| it.large(5))),
    ("gguf:q6_k", (256, 210, |it| it.six_bits())),
    ("gguf:iq4_nl", (32, 18, |it| it.uneven())),
    ("gguf:mxfp4", (32, 17, |it| it.microscaled())),
];

pub fn dequantize(b: &mut Builder, call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    call.required::<&str>("format")?;
    let (elements, size, decode) = call.choice("format", FORMATS)?;
    let shape = extents(call.required("shape")?, "the shape")?;
    let ty = TensorType::new(float_type(call, "output_dtype", DType::F32)?, shape);
    ty.check()?;
    let has_whole_blocks = ty.shape.last().is_some_and(|row| row.is_multiple_of(elements));
    ensure!(has_whole_blocks, "expected rows of whole blocks of {elements}, found {ty}");
    let count = ty.elements() / elements;
    let expected = TensorType::new(DType::U8, [count * size]);
    ensure!(*b.ty(x) == expected, "expected {expected} for {ty}, found {}", b.ty(x));
    let bytes = b.reshape(x, &[count, size])?;
    let bytes = b.convert(bytes, DType::I32)?;
    let y = decode(&mut Blocks { b, bytes })?;
    let y = b.reshape(y, &ty.shape)?;
    Ok(b.convert(y, ty.dtype)?)
}

/// Reads the fields of all blocks at once. Every value has a row for each block.
struct Blocks<'a> {
    b: &'a mut Builder,
    /// As i32.
    bytes: Value,
}

impl Blocks<'_> {
    /// A scale, perhaps an offset, the fifth bits if there are any, and the low four bits.
    fn small(&mut self, bits: usize, has_offset: bool) -> Result<Value> {
        let (header, end) = (if has_offset { 4 } else { 2 }, self.b.shape(self.bytes)[1]);
        let mut codes = self.planes(end - 16..end, 4, 16)?;
        if bits == 5 {
            let high = self.planes(header..header + 4, 1, 1)?;
            codes = self.stacked(codes, high)?;
        }
        let scale = self.half(0)?;
        if !has_offset {
            let steps = self.b.with(Add, codes, -f64::from(1 << (bits - 1)))?;
            return self.times(steps, scale);
        }
        let (above_offset, offset) = (self.times(codes, scale)?, self.half(2)?);
        Ok(self.b.add(above_offset, offset)?)
    }

    /// Two scales, for the 6-bit scales and depths of eight parts, and then codes as in `small`.
    fn large(&mut self, bits: usize) -> Result<Value> {
        let end = self.b.shape(self.bytes)[1];
        let mut codes = self.planes(end - 128..end, 4, 32)?;
        if bits == 5 {
            let high = self.planes(16..48, 1, 32)?;
            codes = self.stacked(codes, high)?;
        }
        let mut of_parts = |field: usize| -> Result<Value> {
            let bytes = self.b.slice_axis(self.bytes, 1, 4 + 4 * field..8 + 4 * field)?;
            let (first, high) =
                (self.b.with(And, bytes, 63.0)?, self.b.with(ShiftRight, bytes, 6.0)?);
            let nibbles = self.planes(12..16, 4, 4)?;
            let low = self.b.slice_axis(nibbles, 1, 4 * field..4 + 4 * field)?;
            let second = self.stacked(low, high)?;
            let (numbers, scale) = (self.b.concat(&[first, second], 1)?, self.half(2 * field)?);
            self.times(numbers, scale)
        };
        let (scales, depths) = (of_parts(0)?, of_parts(1)?);
        let (above_floor, depths) = (self.by_part(codes, scales)?, insert_axis(self.b, depths, 2)?);
        Ok(self.b.sub(above_floor, depths)?)
    }

    fn six_bits(&mut self) -> Result<Value> {
        let (low, high) = (self.planes(0..128, 4, 64)?, self.planes(128..192, 2, 32)?);
        let codes = self.stacked(low, high)?;
        let (steps, scales) = (self.b.with(Add, codes, -32.0)?, self.scaled_bytes(208, 192..208)?);
        self.by_part(steps, scales)
    }

    fn uneven(&mut self) -> Result<Value> {
        let (levels, scale) = (self.levels(2, &UNEVEN_LEVELS)?, self.half(0)?);
        self.times(levels, scale)
    }

    /// The first byte is an exponent with a bias of 127, and the levels are doubled.
    fn microscaled(&mut self) -> Result<Value> {
        let powers = table(self.b, DType::F32, &[256], |byte| 2f64.powi(byte as i32 - 128))?;
        let exponent = self.b.slice_axis(self.bytes, 1, 0..1)?;
        let (scale, levels) = (self.b.take(powers, exponent, 0)?, self.levels(1, &FLOAT_LEVELS)?);
        self.times(levels, scale)
    }

    fn levels(&mut self, start: usize, levels: &[i8; 16]) -> Result<Value> {
        let codes = self.planes(start..start + 16, 4, 16)?;
        let levels = table(self.b, DType::F32, &[16], |code| levels[code].into())?;
        Ok(self.b.take(levels, codes, 0)?)
    }

    /// Signed bytes, times the f16 at `scale`.
    fn scaled_bytes(&mut self, scale: usize, bytes: Range<usize>) -> Result<Value> {
        let unsigned = self.b.slice_axis(self.bytes, 1, bytes)?;
        let (signed, scale) = (self.b.convert(unsigned, DType::I8)?, self.half(scale)?);
        self.times(signed, scale)
    }

    /// The f16 at this offset, as f32. No primitive reads its bits, so it is looked up.
    fn half(&mut self, offset: usize) -> Result<Value> {
        let bytes: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
        let halves = Tensor::from_bytes(TensorType::new(DType::F16, [1 << 16]), &bytes)?;
        let halves = self.b.constant(halves);
        let low = self.b.slice_axis(self.bytes, 1, offset..offset + 1)?;
        let high = self.b.slice_axis(self.bytes, 1, offset + 1..offset + 2)?;
        let high = self.b.scale(high, 256.0)?;
        let bits = self.b.add(low, high)?;
        let numbers = self.b.take(halves, bits, 0)?;
        Ok(self.b.convert(numbers, DType::F32)?)
    }

    /// Fields of `bits` bits. Each run of bytes gives all its lowest fields, then the next ones.
    fn planes(&mut self, bytes: Range<usize>, bits: usize, run: usize) -> Result<Value> {
        let runs = bytes.len() / run;
        let bytes = self.b.slice_axis(self.bytes, 1, bytes)?;
        let bytes = split_axis(self.b, bytes, 1, runs)?;
        let bytes = insert_axis(self.b, bytes, 2)?;
        let shifts = ramp(self.b, DType::I32, 8 / bits, 0.0, bits as f64)?;
        let shifts = insert_axis(self.b, shifts, 1)?;
        let shifted = self.b.binary(ShiftRight, bytes, shifts)?;
        let fields = self.b.with(And, shifted, f64::from((1 << bits) - 1))?;
        as_matrix(self.b, fields, 1)
    }

    /// The numbers with these low four bits and these bits above them.
    fn stacked(&mut self, low: Value, high: Value) -> Result<Value> {
        let high = self.b.scale(high, 16.0)?;
        Ok(self.b.add(low, high)?)
    }

    /// `[block, part, element]`: each equal part of `steps`, times its own scale.
    fn by_part(&mut self, steps: Value, scales: Value) -> Result<Value> {
        let parts = split_axis(self.b, steps, 1, self.b.shape(scales)[1])?;
        let scales = insert_axis(self.b, scales, 2)?;
        self.times(parts, scales)
    }

    fn times(&mut self, steps: Value, scale: Value) -> Result<Value> {
        let steps = self.b.convert(steps, DType::F32)?;
        Ok(self.b.mul(steps, scale)?)
    }
}
