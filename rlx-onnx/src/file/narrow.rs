//! The element types that a graph lacks: floats under 16 bits, and integers under 8.

use rlx_ir::{DType, Tensor, TensorType};

use super::proto::TensorProto;
use super::{Storage, extents, tensor};
use crate::Result;

/// One such type. Its numbers are held exactly in a wider one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Narrow {
    pub bits: u32,
    pub encoding: Encoding,
}

/// What the bits of a narrow type mean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    Unsigned,
    Signed,
    /// A sign, an exponent with this bias, and a fraction of this many bits.
    Float {
        fraction: u32,
        bias: i32,
        specials: Specials,
    },
    /// An exponent alone, with a bias of 127. All ones is NaN.
    PowerOfTwo,
}

/// Which codes of a float are not finite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Specials {
    None,
    /// The greatest magnitude is NaN.
    NanAtTop,
    /// What would be -0 is NaN.
    NanAtNegativeZero,
    /// The greatest exponent is for infinities and NaN, as in IEEE 754.
    Infinities,
}

impl Narrow {
    /// The type with this number in `TensorProto.DataType`, if that is a narrow one.
    pub fn of(code: i64) -> Option<Narrow> {
        let float = |fraction, bias, specials| Encoding::Float { fraction, bias, specials };
        let (bits, encoding) = match code {
            17 => (8, float(3, 7, Specials::NanAtTop)),
            18 => (8, float(3, 8, Specials::NanAtNegativeZero)),
            19 => (8, float(2, 15, Specials::Infinities)),
            20 => (8, float(2, 16, Specials::NanAtNegativeZero)),
            21 => (4, Encoding::Unsigned),
            22 => (4, Encoding::Signed),
            23 => (4, float(1, 1, Specials::None)),
            24 => (8, Encoding::PowerOfTwo),
            25 => (2, Encoding::Unsigned),
            26 => (2, Encoding::Signed),
            27 => (6, float(3, 1, Specials::None)),
            28 => (6, float(2, 3, Specials::None)),
            _ => return None,
        };
        Some(Narrow { bits, encoding })
    }

    /// The smallest type of a graph that holds every number of this one.
    pub fn holder(self) -> DType {
        match self.encoding {
            Encoding::Unsigned => DType::U8,
            Encoding::Signed => DType::I8,
            Encoding::Float { .. } => DType::F16,
            Encoding::PowerOfTwo => DType::F32,
        }
    }

    /// The least and the greatest finite number.
    pub fn range(self) -> (f64, f64) {
        let finite = self.numbers().into_iter().filter(|number| number.is_finite());
        finite.fold((0.0, 0.0), |(least, most), number| (number.min(least), number.max(most)))
    }

    /// The elements of a tensor of this type, in its holder.
    pub fn decode(self, proto: &TensorProto, storage: &Storage) -> Result<Tensor> {
        let ty = TensorType::new(self.holder(), extents(&proto.dims, "the shape")?);
        ty.check()?;
        // Codes lie end to end from the lowest bit, but 6-bit ones in a list take an entry each.
        let is_listed = !proto.is_external && proto.raw_data.is_empty();
        let pitch = if is_listed && self.bits == 6 { 8 } else { self.bits as usize };
        let packed_type = TensorType::new(DType::U8, [(ty.elements() * pitch).div_ceil(8)]);
        let packed = tensor::elements(proto, packed_type, storage)?;

        let numbers = Tensor::from_f64(ty.dtype, [1 << self.bits], &self.numbers())?;
        let (packed, numbers, size) = (packed.bytes(), numbers.bytes(), ty.dtype.size());
        let mut tensor = Tensor::zeros(ty)?;
        for (position, element) in tensor.bytes_mut().chunks_exact_mut(size).enumerate() {
            let (byte, shift) = (position * pitch / 8, position * pitch % 8);
            let pair =
                u16::from_le_bytes([packed[byte], packed.get(byte + 1).copied().unwrap_or(0)]);
            let code = usize::from(pair >> shift) % (1 << self.bits);
            element.copy_from_slice(&numbers[code * size..][..size]);
        }
        Ok(tensor)
    }

    /// What each code stands for.
    fn numbers(self) -> Vec<f64> {
        (0..1 << self.bits).map(|code| self.number(code)).collect()
    }

    fn number(self, code: i32) -> f64 {
        let sign_bit = 1 << (self.bits - 1);
        let (is_negative, magnitude) = (code >= sign_bit, code % sign_bit);
        let (fraction, bias, specials) = match self.encoding {
            Encoding::Signed if is_negative => return (magnitude - sign_bit).into(),
            Encoding::Unsigned | Encoding::Signed => return code.into(),
            Encoding::PowerOfTwo if code == 255 => return f64::NAN,
            Encoding::PowerOfTwo => return 2f64.powi(code - 127),
            Encoding::Float { fraction, bias, specials } => (fraction, bias, specials),
        };
        let one = 1 << fraction;
        let (exponent, digits) = (magnitude / one, magnitude % one);
        let absolute = match specials {
            Specials::NanAtTop if magnitude == sign_bit - 1 => f64::NAN,
            Specials::NanAtNegativeZero if code == sign_bit => f64::NAN,
            Specials::Infinities if magnitude == sign_bit - one => f64::INFINITY,
            Specials::Infinities if magnitude > sign_bit - one => f64::NAN,
            _ => {
                let significand = if exponent == 0 { digits } else { one + digits };
                f64::from(significand) * 2f64.powi(exponent.max(1) - bias - fraction as i32)
            }
        };
        if is_negative { -absolute } else { absolute }
    }
}
