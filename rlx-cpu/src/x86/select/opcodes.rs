//! The mnemonic for each op and type, and so what the emitter can do on vectors.

use iced_x86::Mnemonic::{self, *};
use rlx_ir::DType;
use rlx_kernel::ir::{Binary, Expr, Scalar, Type};

use crate::x86::Isa;

/// Whether an expression other than a load can be emitted as it is.
pub(crate) fn supports(isa: Isa, expr: &Expr, result: Type, operand_types: &[Type]) -> bool {
    let has_binary = |op, ty: Type| {
        !ty.is_vector()
            || !ty.scalar.is_integer()
            || is_emulated(op)
            || binary(op, ty, isa).is_some()
    };
    match *expr {
        Expr::Scale(..) => isa == Isa::Avx512,
        // Narrower vectors would get an encoding that needs another extension.
        Expr::DotBytes(..) => result.lanes == 16 && isa.has_byte_products(),
        Expr::Packed(..) => result.is_vector(),
        Expr::Binary(op, ..) | Expr::Fold(op, _) => has_binary(op, operand_types[0]),
        Expr::Convert(_) if result.is_vector() => {
            let (from, to) = (operand_types[0].scalar, result.scalar);
            from.is_integer() && to.is_integer() || conversion(from, to, isa).is_some()
        }
        _ => true,
    }
}

/// Whether a load or a store can be emitted as it is.
pub(crate) fn supports_access(isa: Isa, dtype: DType, lanes: usize, masked: bool) -> bool {
    dtype != DType::BF16 && (!masked || lanes == 1 || isa == Isa::Avx512 || dtype.size() >= 4)
}

/// Whether selection has another way to do this on integer vectors that lack an instruction.
fn is_emulated(op: Binary) -> bool {
    matches!(op, Binary::Max | Binary::Min)
}

/// For a scalar f32, a scalar f64, a vector of f32 and a vector of f64.
pub type FloatRow = [Mnemonic; 4];

pub const SQRT: FloatRow = [Vsqrtss, Vsqrtsd, Vsqrtps, Vsqrtpd];
pub const SCALE: FloatRow = [Vscalefss, Vscalefsd, Vscalefps, Vscalefpd];

/// By whether the product is negated, whether the addend is, and the order: 132, 213 or 231.
pub const FMA: [[[FloatRow; 3]; 2]; 2] = [
    [
        [
            [Vfmadd132ss, Vfmadd132sd, Vfmadd132ps, Vfmadd132pd],
            [Vfmadd213ss, Vfmadd213sd, Vfmadd213ps, Vfmadd213pd],
            [Vfmadd231ss, Vfmadd231sd, Vfmadd231ps, Vfmadd231pd],
        ],
        [
            [Vfmsub132ss, Vfmsub132sd, Vfmsub132ps, Vfmsub132pd],
            [Vfmsub213ss, Vfmsub213sd, Vfmsub213ps, Vfmsub213pd],
            [Vfmsub231ss, Vfmsub231sd, Vfmsub231ps, Vfmsub231pd],
        ],
    ],
    [
        [
            [Vfnmadd132ss, Vfnmadd132sd, Vfnmadd132ps, Vfnmadd132pd],
            [Vfnmadd213ss, Vfnmadd213sd, Vfnmadd213ps, Vfnmadd213pd],
            [Vfnmadd231ss, Vfnmadd231sd, Vfnmadd231ps, Vfnmadd231pd],
        ],
        [
            [Vfnmsub132ss, Vfnmsub132sd, Vfnmsub132ps, Vfnmsub132pd],
            [Vfnmsub213ss, Vfnmsub213sd, Vfnmsub213ps, Vfnmsub213pd],
            [Vfnmsub231ss, Vfnmsub231sd, Vfnmsub231ps, Vfnmsub231pd],
        ],
    ],
];

pub fn float(row: FloatRow, ty: Type) -> Mnemonic {
    row[2 * usize::from(ty.is_vector()) + usize::from(ty.scalar == Scalar::F64)]
}

/// Picks from the mnemonics for lanes of 32 and of 64 bits.
pub fn by_width(row: [Mnemonic; 2], ty: Type) -> Mnemonic {
    row[usize::from(ty.scalar.size() == 8)]
}

/// The three-operand instruction for floats, vectors or masks. `Max` and `Min` ignore NaN.
pub fn binary(op: Binary, ty: Type, isa: Isa) -> Option<Mnemonic> {
    use Binary as Op;
    if ty.scalar == Scalar::Bool && isa == Isa::Avx512 {
        return match op {
            Op::And => Some(Kandw),
            Op::Or => Some(Korw),
            Op::Xor => Some(Kxorw),
            _ => None,
        };
    }
    let is_float = ty.scalar.is_float();
    let signed = ty.scalar.is_signed();
    let row = match op {
        Op::Add if is_float => return Some(float([Vaddss, Vaddsd, Vaddps, Vaddpd], ty)),
        Op::Sub if is_float => return Some(float([Vsubss, Vsubsd, Vsubps, Vsubpd], ty)),
        Op::Mul if is_float => return Some(float([Vmulss, Vmulsd, Vmulps, Vmulpd], ty)),
        Op::Div if is_float => return Some(float([Vdivss, Vdivsd, Vdivps, Vdivpd], ty)),
        Op::Max | Op::PickGreater if is_float => {
            return Some(float([Vmaxss, Vmaxsd, Vmaxps, Vmaxpd], ty));
        }
        Op::Min | Op::PickLess if is_float => {
            return Some(float([Vminss, Vminsd, Vminps, Vminpd], ty));
        }
        Op::And => [Vandps, Vandpd],
        Op::Or => [Vorps, Vorpd],
        Op::Xor => [Vxorps, Vxorpd],
        Op::Add => [Vpaddd, Vpaddq],
        Op::Sub => [Vpsubd, Vpsubq],
        Op::Mul => [Vpmulld, Vpmullq],
        Op::Max if signed => [Vpmaxsd, Vpmaxsq],
        Op::Max => [Vpmaxud, Vpmaxuq],
        Op::Min if signed => [Vpminsd, Vpminsq],
        Op::Min => [Vpminud, Vpminuq],
        Op::ShiftLeft => [Vpsllvd, Vpsllvq],
        Op::ShiftRight if signed => [Vpsravd, Vpsravq],
        Op::ShiftRight => [Vpsrlvd, Vpsrlvq],
        Op::Div | Op::Rem | Op::PickGreater | Op::PickLess => return None,
    };
    let mnemonic = by_width(row, ty);
    let needs_avx512 =
        matches!(mnemonic, Vpmullq | Vpmaxsq | Vpmaxuq | Vpminsq | Vpminuq | Vpsravq);
    (isa == Isa::Avx512 || !needs_avx512).then_some(mnemonic)
}

/// The instruction for integers of 8 or 16 bits.
pub fn packed(op: Binary, dtype: DType) -> Mnemonic {
    let row = match (op, dtype.is_signed()) {
        (Binary::Add, _) => [Vpaddb, Vpaddw],
        (Binary::Sub, _) => [Vpsubb, Vpsubw],
        (Binary::Max, true) => [Vpmaxsb, Vpmaxsw],
        (Binary::Max, false) => [Vpmaxub, Vpmaxuw],
        (Binary::Min, true) => [Vpminsb, Vpminsw],
        (Binary::Min, false) => [Vpminub, Vpminuw],
        (Binary::Mul, _) => return Vpmullw,
        _ => unreachable!("{op:?} is not for packed integers"),
    };
    row[dtype.size() - 1]
}

/// The shift of a vector by a constant.
pub fn constant_shift(op: Binary, ty: Type) -> Mnemonic {
    let row = match (op, ty.scalar.is_signed()) {
        (Binary::ShiftLeft, _) => [Vpslld, Vpsllq],
        (_, true) => [Vpsrad, Vpsraq],
        (_, false) => [Vpsrld, Vpsrlq],
    };
    by_width(row, ty)
}

/// The conversion of a vector from or to floats.
pub fn conversion(from: Scalar, to: Scalar, isa: Isa) -> Option<Mnemonic> {
    use Scalar::*;
    Some(match (from, to) {
        (F32, F64) => Vcvtps2pd,
        (F64, F32) => Vcvtpd2ps,
        (I32, F32) => Vcvtdq2ps,
        (I32, F64) => Vcvtdq2pd,
        (F32, I32) => Vcvttps2dq,
        (F64, I32) => Vcvttpd2dq,
        _ if isa == Isa::Avx2 => return None,
        (U32, F32) => Vcvtudq2ps,
        (U32, F64) => Vcvtudq2pd,
        (I64, F32) => Vcvtqq2ps,
        (I64, F64) => Vcvtqq2pd,
        (U64, F32) => Vcvtuqq2ps,
        (U64, F64) => Vcvtuqq2pd,
        (F32, U32) => Vcvttps2udq,
        (F64, U32) => Vcvttpd2udq,
        (F32, I64) => Vcvttps2qq,
        (F64, I64) => Vcvttpd2qq,
        (F32, U64) => Vcvttps2uqq,
        (F64, U64) => Vcvttpd2uqq,
        _ => return None,
    })
}
