//! Finds the encoding of a mnemonic that takes given arguments, in the encoder's own tables.

use std::sync::LazyLock;

use iced_x86::{Code, EncodingKind, Mnemonic, OpCodeInfo, OpCodeOperandKind as Kind, OpKind};

use super::Isa;
use super::operation::{Argument, Operation};
use super::registers::View;

/// The 64-bit forms of each mnemonic, shortest first: small immediates, and VEX before EVEX.
static FORMS: LazyLock<Vec<Vec<&'static OpCodeInfo>>> = LazyLock::new(|| {
    let mut table = vec![Vec::new(); Mnemonic::values().len()];
    // The 16-bit `ret` has no operand to tell it from the 64-bit one.
    let codes = Code::values().filter(|&code| code != Code::Retnw);
    for form in codes.map(Code::op_code).filter(|form| form.mode64()) {
        table[form.mnemonic() as usize].push(form);
    }
    for forms in &mut table {
        forms.sort_by_key(|form| {
            let range = form.op_kinds().last().and_then(|&kind| immediate(kind));
            (form.encoding() == EncodingKind::EVEX, range.map(|(_, _, greatest)| greatest))
        });
    }
    table
});

/// The shortest form of an operation. Only EVEX can name the `high_registers`, from 16 up.
pub fn find<R>(
    operation: &Operation<R>,
    isa: Isa,
    high_registers: bool,
) -> Option<&'static OpCodeInfo> {
    let Operation { mnemonic, arguments, mask, broadcast } = operation;
    FORMS[*mnemonic as usize].iter().copied().find(|form| {
        let encodable = match form.encoding() {
            EncodingKind::Legacy | EncodingKind::VEX => !high_registers,
            EncodingKind::EVEX => isa == Isa::Avx512,
            _ => false,
        };
        encodable
            && form.op_kinds().len() == arguments.len()
            && form.op_kinds().iter().zip(arguments).all(|(&kind, given)| accepts(kind, given))
            && (mask.is_none() || form.can_use_op_mask_register())
            && (!broadcast || form.can_broadcast())
    })
}

/// How an immediate operand is stored, and the least and greatest values that it can have.
pub fn immediate(kind: Kind) -> Option<(OpKind, i64, i64)> {
    Some(match kind {
        Kind::imm8 => (OpKind::Immediate8, 0, 255),
        Kind::imm8sex32 => (OpKind::Immediate8to32, -128, 127),
        Kind::imm8sex64 => (OpKind::Immediate8to64, -128, 127),
        Kind::imm32 => (OpKind::Immediate32, i32::MIN.into(), i32::MAX.into()),
        Kind::imm32sex64 => (OpKind::Immediate32to64, i32::MIN.into(), i32::MAX.into()),
        Kind::imm64 => (OpKind::Immediate64, i64::MIN, i64::MAX),
        _ => return None,
    })
}

fn accepts<R>(kind: Kind, argument: &Argument<R>) -> bool {
    match *argument {
        Argument::Immediate(value) => {
            immediate(kind).is_some_and(|(_, least, greatest)| (least..=greatest).contains(&value))
        }
        Argument::Register(view, _) => register_or_memory(kind).or(register(kind)) == Some(view),
        Argument::Memory(view, _) => kind == Kind::mem || register_or_memory(kind) == Some(view),
    }
}

fn register_or_memory(kind: Kind) -> Option<View> {
    Some(match kind {
        Kind::r8_or_mem => View::Byte,
        Kind::r16_or_mem => View::Word,
        Kind::r32_or_mem => View::Dword,
        Kind::r64_or_mem => View::Qword,
        Kind::k_or_mem => View::Mask,
        Kind::xmm_or_mem => View::Xmm,
        Kind::ymm_or_mem => View::Ymm,
        Kind::zmm_or_mem => View::Zmm,
        _ => return None,
    })
}

fn register(kind: Kind) -> Option<View> {
    Some(match kind {
        Kind::r8_reg => View::Byte,
        Kind::r16_reg => View::Word,
        Kind::r32_reg | Kind::r32_rm | Kind::r32_vvvv | Kind::r32_opcode => View::Dword,
        Kind::r64_reg | Kind::r64_rm | Kind::r64_vvvv | Kind::r64_opcode => View::Qword,
        Kind::k_reg | Kind::k_rm | Kind::k_vvvv => View::Mask,
        Kind::xmm_reg | Kind::xmm_rm | Kind::xmm_vvvv | Kind::xmm_is4 => View::Xmm,
        Kind::ymm_reg | Kind::ymm_rm | Kind::ymm_vvvv | Kind::ymm_is4 => View::Ymm,
        Kind::zmm_reg | Kind::zmm_rm | Kind::zmm_vvvv => View::Zmm,
        _ => return None,
    })
}
