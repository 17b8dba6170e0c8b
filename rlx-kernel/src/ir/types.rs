//! The values of a kernel, and their types.

use rlx_ir::DType;

/// An SSA value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Val(pub(super) u32);

impl Val {
    /// Its position in [`Kernel::types`](super::Kernel::types).
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// What a register holds. Narrower types exist only in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Scalar {
    /// In a vector, a lane of a mask.
    Bool,
    /// An i32, or a narrower signed integer.
    I32,
    /// A u32, or a narrower unsigned integer.
    U32,
    /// An i64.
    I64,
    /// A u64.
    U64,
    /// An f32, an f16 or a bf16.
    F32,
    /// An f64.
    F64,
}

impl Scalar {
    /// The register type that holds an element of this type.
    #[inline]
    pub fn holding(dtype: DType) -> Scalar {
        match dtype {
            DType::Bool => Scalar::Bool,
            DType::I8 | DType::I16 | DType::I32 => Scalar::I32,
            DType::U8 | DType::U16 | DType::U32 => Scalar::U32,
            DType::I64 => Scalar::I64,
            DType::U64 => Scalar::U64,
            DType::F16 | DType::BF16 | DType::F32 => Scalar::F32,
            DType::F64 => Scalar::F64,
        }
    }

    /// The element type with the same values.
    #[inline]
    pub fn dtype(self) -> DType {
        match self {
            Scalar::Bool => DType::Bool,
            Scalar::I32 => DType::I32,
            Scalar::U32 => DType::U32,
            Scalar::I64 => DType::I64,
            Scalar::U64 => DType::U64,
            Scalar::F32 => DType::F32,
            Scalar::F64 => DType::F64,
        }
    }

    /// The size in bytes.
    pub fn size(self) -> usize {
        self.dtype().size()
    }

    /// Whether this is `F32` or `F64`.
    #[inline]
    pub fn is_float(self) -> bool {
        self.dtype().is_float()
    }

    /// Whether this is `I32` or `I64`.
    pub fn is_signed(self) -> bool {
        self.dtype().is_signed()
    }

    /// Whether this is an integer type. Bool is not one.
    pub fn is_integer(self) -> bool {
        self.dtype().is_integer()
    }
}

/// A scalar, or a vector of them.
///
/// A vector has a power of two of lanes and fits one register, though it need not fill it. A vector
/// of bools is a mask, with no more lanes than a register of `F32` has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    /// The type of each lane.
    pub scalar: Scalar,
    /// 1 for a scalar.
    pub lanes: usize,
}

impl Type {
    /// Whether there is more than one lane.
    pub fn is_vector(self) -> bool {
        self.lanes > 1
    }

    /// The same number of lanes, of another type.
    pub fn with(self, scalar: Scalar) -> Type {
        Type { scalar, ..self }
    }
}

impl From<Scalar> for Type {
    fn from(scalar: Scalar) -> Type {
        Type { scalar, lanes: 1 }
    }
}
