//! The registers, the widths at which instructions see them, and their roles in a call.

use iced_x86::Register;
use regalloc2::{MachineEnv, PReg, PRegSet, RegClass};
use rlx_kernel::ir::{Scalar, Type};

use super::Isa;

pub const GENERAL: RegClass = RegClass::Int;
pub const VECTOR: RegClass = RegClass::Float;
/// The allocator's third class, whatever it calls it, holds the `k` registers.
pub const MASK: RegClass = RegClass::Vector;

pub const RAX: PReg = general(0);
pub const RDX: PReg = general(2);
pub const RSP: PReg = general(4);
/// `rdi`, `rsi`, `rdx` and `rcx`: the arguments of a System V call, in order.
pub const INCOMING: [PReg; 4] = [general(7), general(6), RDX, general(1)];
/// `rbx`, `rbp` and `r12` to `r15`.
pub const CALLEE_SAVED: [PReg; 6] =
    [general(3), general(5), general(12), general(13), general(14), general(15)];

const fn general(number: usize) -> PReg {
    PReg::new(number, GENERAL)
}

/// The registers of a class that can hold values.
pub fn allocatable(isa: Isa, class: RegClass) -> PRegSet {
    let numbers = match (class, isa) {
        (GENERAL, _) | (VECTOR, Isa::Avx2) => 0..16,
        (VECTOR, Isa::Avx512) => 0..32,
        // As a write mask, `k0` means no mask.
        (MASK, Isa::Avx512) => 1..8,
        (MASK, Isa::Avx2) => 0..0,
    };
    numbers.map(|number| PReg::new(number, class)).filter(|&register| register != RSP).collect()
}

pub fn environment(isa: Isa) -> MachineEnv {
    let saved: PRegSet = CALLEE_SAVED.into_iter().collect();
    let free = [GENERAL, VECTOR, MASK].map(|class| allocatable(isa, class) & saved.invert());
    MachineEnv {
        preferred_regs_by_class: free,
        non_preferred_regs_by_class: [saved, PRegSet::empty(), PRegSet::empty()],
        scratch_by_class: [None; 3],
        fixed_stack_slots: Vec::new(),
    }
}

/// The kind and width of a register operand. Within a class, wider is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum View {
    Byte,
    Word,
    Dword,
    Qword,
    Mask,
    Xmm,
    Ymm,
    Zmm,
}

impl View {
    /// The narrowest view that holds a value of this type.
    pub fn of(ty: Type, isa: Isa) -> View {
        match ty.scalar {
            Scalar::Bool if ty.is_vector() && isa == Isa::Avx512 => View::Mask,
            Scalar::Bool | Scalar::I32 | Scalar::U32 if !ty.is_vector() => View::Dword,
            Scalar::I64 | Scalar::U64 if !ty.is_vector() => View::Qword,
            _ => match ty.lanes * lane_bytes(ty) {
                ..=16 => View::Xmm,
                32 => View::Ymm,
                _ => View::Zmm,
            },
        }
    }

    pub fn class(self) -> RegClass {
        match self {
            View::Byte | View::Word | View::Dword | View::Qword => GENERAL,
            View::Mask => MASK,
            View::Xmm | View::Ymm | View::Zmm => VECTOR,
        }
    }

    pub fn bytes(self) -> usize {
        match self {
            View::Byte => 1,
            View::Word | View::Mask => 2,
            View::Dword => 4,
            View::Qword => 8,
            View::Xmm => 16,
            View::Ymm => 32,
            View::Zmm => 64,
        }
    }

    /// What the encoder calls this view of a register.
    pub fn name(self, register: PReg) -> Register {
        let number = register.hw_enc() as u32;
        let first = match self {
            // The encoder lists `ah` to `bh` between `bl` and `spl`.
            View::Byte if number >= 4 => Register::AH,
            View::Byte => Register::AL,
            View::Word => Register::AX,
            View::Dword => Register::EAX,
            View::Qword => Register::RAX,
            View::Mask => Register::K0,
            View::Xmm => Register::XMM0,
            View::Ymm => Register::YMM0,
            View::Zmm => Register::ZMM0,
        };
        first + number
    }
}

/// The size of one lane in a general or vector register, where a bool takes 32 bits.
pub fn lane_bytes(ty: Type) -> usize {
    ty.scalar.size().max(4)
}
