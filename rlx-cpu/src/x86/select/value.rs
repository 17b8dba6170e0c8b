//! A value during selection: its type, and where an instruction can find it.

use regalloc2::VReg;
use rlx_kernel::ir::{Scalar, Type};

use crate::x86::Isa;
use crate::x86::operation::Address;
use crate::x86::registers::{View, lane_bytes};

#[derive(Clone, Copy, Debug)]
pub struct Value {
    pub ty: Type,
    pub source: Source,
    pub life: Life,
    /// The width at which instructions see it, if that is not its type's.
    pub viewed: Option<View>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Register(VReg),
    /// These bits in every lane. For a `k` register, the bits of all the lanes.
    Constant(u64),
    /// This many bytes, beyond which nothing may be read.
    Memory(Address<VReg>, usize),
    /// One element, for every lane.
    Broadcast(Address<VReg>),
}

/// What becomes of a value after the expression that is reading it. This only guides the choice
/// between instructions: the allocator keeps whatever is still needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Continues,
    Ends,
    /// It is a carry, and the expression gives its next value.
    Replaced,
}

impl Value {
    pub fn new(ty: impl Into<Type>, source: Source) -> Value {
        Value { ty: ty.into(), source, life: Life::Ends, viewed: None }
    }

    pub fn register(ty: impl Into<Type>, register: VReg) -> Value {
        Value::new(ty, Source::Register(register))
    }

    pub fn memory(ty: impl Into<Type>, address: Address<VReg>) -> Value {
        let ty = ty.into();
        Value::new(ty, Source::Memory(address, ty.lanes * lane_bytes(ty)))
    }

    /// The bits are cut to the size of a lane.
    pub fn constant(ty: impl Into<Type>, bits: u64) -> Value {
        let ty = ty.into();
        Value::new(ty, Source::Constant(bits & (u64::MAX >> (64 - 8 * lane_bytes(ty)))))
    }

    pub fn all_ones(ty: Type) -> Value {
        Value::constant(ty, u64::MAX)
    }

    pub fn sign_bit(ty: Type) -> Value {
        Value::constant(ty, 1 << (8 * lane_bytes(ty) - 1))
    }

    /// The last argument of an instruction that takes a count or a control byte.
    pub fn immediate(bits: usize) -> Value {
        Value::constant(Scalar::U32, bits as u64)
    }

    /// The same bits as another type of the same register class.
    pub fn retyped(self, ty: impl Into<Type>) -> Value {
        Value { ty: ty.into(), ..self }
    }

    pub fn cast(self, scalar: Scalar) -> Value {
        self.retyped(self.ty.with(scalar))
    }

    /// A scalar float as the first lane of a vector, for instructions that have no scalar form.
    pub fn as_vector(self) -> Value {
        self.retyped(Type { lanes: self.ty.lanes.max(2), ..self.ty })
    }

    pub fn viewed_as(self, view: View) -> Value {
        Value { viewed: Some(view), ..self }
    }

    pub fn view(self, isa: Isa) -> View {
        self.viewed.unwrap_or_else(|| View::of(self.ty, isa))
    }

    /// Whether its lanes have 64 bits.
    pub fn is_wide(self) -> bool {
        lane_bytes(self.ty) == 8
    }

    /// The bits of a constant, with the highest of its lane extended.
    pub fn signed_bits(self) -> Option<i64> {
        match self.source {
            Source::Constant(bits) if self.is_wide() => Some(bits as i64),
            Source::Constant(bits) => Some(i64::from(bits as i32)),
            _ => None,
        }
    }

    /// Ranks operands by how little it costs to overwrite them: nothing, a load, or a move.
    pub fn expendability(self) -> u8 {
        match (self.source, self.life) {
            (Source::Register(_), Life::Replaced) => 3,
            (Source::Register(_), Life::Ends) => 2,
            (Source::Register(_), Life::Continues) => 0,
            _ => 1,
        }
    }

    /// Whether this, rather than `other`, should be an instruction's one memory operand.
    pub fn suits_memory_more_than(self, other: Value) -> bool {
        match (self.source, other.source) {
            // The older register is the likelier to have been spilled.
            (Source::Register(own), Source::Register(other)) => own.vreg() < other.vreg(),
            (_, Source::Register(_)) | (Source::Constant(_), _) => true,
            _ => false,
        }
    }
}

/// The operands of a commutative instruction, with the one that suits memory last.
pub fn memory_last(a: Value, b: Value) -> [Value; 2] {
    if a.suits_memory_more_than(b) { [b, a] } else { [a, b] }
}
