//! One element of any type, and the rules of [`Op::Convert`](crate::Op::Convert).

use half::{bf16, f16};

use crate::DType;

/// Holds an element of any type exactly. A bool is the integer 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Number {
    Integer(i128),
    Float(f64),
}

impl Number {
    /// Decodes the bytes of one element.
    pub fn read(dtype: DType, bytes: &[u8]) -> Number {
        use Number::{Float, Integer};
        let bits = bits_of(bytes);
        match dtype {
            DType::F16 => Float(f16::from_bits(bits as u16).to_f64()),
            DType::BF16 => Float(bf16::from_bits(bits as u16).to_f64()),
            DType::F32 => Float(f32::from_bits(bits as u32).into()),
            DType::F64 => Float(f64::from_bits(bits)),
            _ => Integer(wrap(bits.into(), dtype)),
        }
    }

    /// Converts to `dtype`, and encodes the result as the bytes of one element.
    pub fn write(self, dtype: DType, bytes: &mut [u8]) {
        let bits = match dtype {
            DType::Bool => self.is_true().into(),
            DType::F16 => f16::from_f32(self.to_f32()).to_bits().into(),
            DType::BF16 => bf16::from_f32(self.to_f32()).to_bits().into(),
            DType::F32 => self.to_f32().to_bits().into(),
            DType::F64 => self.to_f64().to_bits(),
            _ => self.to_integer(dtype) as u64,
        };
        write_bits(bits, bytes);
    }

    /// The element of `dtype` that this converts to.
    pub fn converted(self, dtype: DType) -> Number {
        let bytes = &mut [0; 8][..dtype.size()];
        self.write(dtype, bytes);
        Number::read(dtype, bytes)
    }

    pub fn is_true(self) -> bool {
        self.to_f64() != 0.0
    }

    pub fn is_nan(self) -> bool {
        self.to_f64().is_nan()
    }

    pub fn to_f64(self) -> f64 {
        match self {
            Number::Integer(integer) => integer as f64,
            Number::Float(float) => float,
        }
    }

    /// Converts to an integer type.
    pub fn to_integer(self, dtype: DType) -> i128 {
        match self {
            Number::Integer(integer) => wrap(integer, dtype),
            Number::Float(float) => {
                let (least, greatest) = integer_range(dtype);
                (float as i128).clamp(least, greatest)
            }
        }
    }

    /// A spelling from which an element of `dtype` can be read back, a NaN's payload apart.
    pub fn spelled(self, dtype: DType) -> String {
        match self {
            Number::Integer(integer) if dtype == DType::Bool => (integer != 0).to_string(),
            Number::Integer(integer) => integer.to_string(),
            Number::Float(float) if float.is_nan() => "nan".into(),
            Number::Float(float) if dtype == DType::F64 => format!("{float:?}"),
            Number::Float(float) => format!("{:?}", float as f32),
        }
    }

    /// Going by way of f64 would round a large integer twice.
    fn to_f32(self) -> f32 {
        match self {
            Number::Integer(integer) => integer as f32,
            Number::Float(float) => float as f32,
        }
    }
}

/// The least and greatest value of an integer type.
pub(crate) fn integer_range(dtype: DType) -> (i128, i128) {
    let count = 1 << (8 * dtype.size());
    if dtype.is_signed() { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
}

/// The value of an integer type that has the same low bits.
fn wrap(integer: i128, dtype: DType) -> i128 {
    let unused = 128 - 8 * dtype.size();
    let high = integer << unused;
    if dtype.is_signed() { high >> unused } else { (high as u128 >> unused) as i128 }
}

// Tensors are also viewed as slices of native numbers.
const _: () = assert!(cfg!(target_endian = "little"), "RLX needs a little-endian machine");

/// The bytes of one element, zero-extended.
pub(crate) fn bits_of(bytes: &[u8]) -> u64 {
    let mut padded = [0; 8];
    padded[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(padded)
}

/// Fills the bytes of one element with the low end of `bits`.
pub(crate) fn write_bits(bits: u64, bytes: &mut [u8]) {
    bytes.copy_from_slice(&bits.to_le_bytes()[..bytes.len()]);
}
