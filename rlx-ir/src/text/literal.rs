//! Writes and reads the elements of a constant, bit for bit.

use crate::DType;
use crate::number::{Number, bits_of, integer_range, write_bits};

/// The text for the bytes of one element.
pub fn spell(dtype: DType, bytes: &[u8]) -> String {
    let number = Number::read(dtype, bytes);
    if number.is_nan() && parse(dtype, "nan") != Some(bits_of(bytes)) {
        return format!("{:#x}", bits_of(bytes));
    }
    number.spelled(dtype)
}

/// The bits of the element that `word` spells, unless it is out of range or no number.
pub fn parse(dtype: DType, word: &str) -> Option<u64> {
    let bytes = &mut [0; 8][..dtype.size()];
    if let Some(digits) = word.strip_prefix("0x").filter(|_| dtype != DType::Bool) {
        let bits = u64::from_str_radix(digits, 16).ok()?;
        write_bits(bits, bytes);
        return (bits_of(bytes) == bits).then_some(bits);
    }
    let number = match dtype {
        DType::Bool => Number::Integer(word.parse::<bool>().ok()?.into()),
        DType::F64 => Number::Float(word.parse().ok()?),
        _ if dtype.is_float() => Number::Float(word.parse::<f32>().ok()?.into()),
        _ => {
            let (least, greatest) = integer_range(dtype);
            Number::Integer(word.parse().ok().filter(|n| (least..=greatest).contains(n))?)
        }
    };
    number.write(dtype, bytes);
    let has_digits = word.contains(|c: char| c.is_ascii_digit());
    let overflowed = has_digits && Number::read(dtype, bytes).to_f64().is_infinite();
    (!overflowed).then(|| bits_of(bytes))
}
