//! The sizes of one use of a hash op.

use rlx_ir::custom::{Attributes, Failure};
use rlx_ir::{DType, TensorType};

use crate::{Algorithm, Function};

/// The name of the attribute that has the bytes of a digest.
pub const LENGTH: &str = "length";

const OFFSET_TYPES: [DType; 4] = [DType::I32, DType::U32, DType::I64, DType::U64];

pub struct Batch {
    pub function: Function,
    /// The shape in which the messages are arranged.
    pub shape: Vec<usize>,
    /// The bytes of the first operand.
    pub bytes: usize,
    /// The bytes of each message, unless offsets tell.
    pub message_bytes: Option<usize>,
}

impl Batch {
    pub fn new(
        algorithm: Algorithm,
        operands: &[TensorType],
        attributes: &Attributes,
    ) -> Result<Batch, Failure> {
        let function = Function::new(algorithm, attributes.count(LENGTH)?)?;
        let shapes = Vec::from_iter(operands.iter().map(|ty| (ty.dtype, &ty.shape[..])));
        let (shape, message_bytes) = match shapes[..] {
            [(DType::U8, [shape @ .., size])] => (shape.to_vec(), Some(*size)),
            [(DType::U8, [_]), (dtype, &[ends])] if ends > 0 && OFFSET_TYPES.contains(&dtype) => {
                (vec![ends - 1], None)
            }
            _ => {
                let found = Vec::from_iter(operands.iter().map(TensorType::to_string)).join(", ");
                let expected = "u8[N, L], or u8[B] and N + 1 offsets of i32, u32, i64 or u64";
                return Err(format!("expected {expected}; found ({found})").into());
            }
        };
        Ok(Batch { function, shape, bytes: operands[0].elements(), message_bytes })
    }

    pub fn result(&self) -> TensorType {
        TensorType::new(DType::U8, [&self.shape[..], &[self.function.length()]].concat())
    }

    /// The number of messages.
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn rate(&self) -> usize {
        self.function.algorithm().rate()
    }

    /// The permutations that a digest takes beyond those that absorb its message.
    pub fn squeezes(&self) -> usize {
        self.function.length().saturating_sub(1) / self.rate()
    }

    /// The most permutations that one message can take.
    pub fn most_permutations(&self) -> usize {
        self.message_bytes.unwrap_or(self.bytes) / self.rate() + 1 + self.squeezes()
    }

    /// About how many permutations all the messages take.
    pub fn permutations(&self) -> usize {
        (self.bytes / self.rate()).saturating_add(self.count().saturating_mul(1 + self.squeezes()))
    }
}
