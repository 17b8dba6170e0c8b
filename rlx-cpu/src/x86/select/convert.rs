//! Selects conversions between types, and the rounding to f16 and bf16.

use iced_x86::Mnemonic;
use rlx_ir::{CompareOp, DType};
use rlx_kernel::ir::{Binary, Scalar, Type};

use super::arithmetic::UNORDERED;
use super::opcodes::{self, by_width};
use super::{Selector, Source, Value};
use crate::x86::Isa;
use crate::x86::registers::View;

/// The control byte of `vcvtps2ph` that rounds to the nearest, with ties to even.
const NEAREST: usize = 0;

impl Selector<'_> {
    pub fn convert(&mut self, x: Value, to: Scalar) -> Value {
        let from = x.ty.scalar;
        if from == to {
            x
        } else if !from.is_float() && !to.is_float() {
            self.resize(x, to)
        } else if x.ty.is_vector() {
            let mnemonic = opcodes::conversion(from, to, self.isa).expect("it is supported");
            self.op(mnemonic, x.ty.with(to), &[x])
        } else if !from.is_float() {
            self.integer_to_float(x, to)
        } else if !to.is_float() {
            self.float_to_integer(x, to)
        } else {
            self.merging_op(by_width([Mnemonic::Vcvtss2sd, Mnemonic::Vcvtsd2ss], x.ty), to, x)
        }
    }

    /// Converts between integer types.
    fn resize(&mut self, x: Value, to: Scalar) -> Value {
        let ty = x.ty.with(to);
        let signed = x.ty.scalar.is_signed();
        match (x.is_wide(), to.size() == 8, ty.is_vector()) {
            (false, false, _) | (true, true, _) => x.cast(to),
            (true, false, false) => self.in_register(x).cast(to),
            (false, true, false) if signed => self.op(Mnemonic::Movsxd, ty, &[x]),
            (false, true, false) => self.op(Mnemonic::Mov, Scalar::U32, &[x]).cast(to),
            (false, true, true) if signed => self.op(Mnemonic::Vpmovsxdq, ty, &[x]),
            (false, true, true) => self.op(Mnemonic::Vpmovzxdq, ty, &[x]),
            (true, false, true) if self.isa == Isa::Avx512 => self.op(Mnemonic::Vpmovqd, ty, &[x]),
            (true, false, true) => {
                let low = self.in_register(x);
                let high = if ty.lanes == 4 { self.block(low, 1) } else { low };
                let even_lanes = Value::immediate(0b10_00_10_00);
                self.op(Mnemonic::Vshufps, ty, &[low.retyped(ty), high, even_lanes])
            }
        }
    }

    fn integer_to_float(&mut self, x: Value, to: Scalar) -> Value {
        let mnemonic = by_width([Mnemonic::Vcvtsi2ss, Mnemonic::Vcvtsi2sd], to.into());
        match x.ty.scalar {
            Scalar::I32 | Scalar::I64 => self.merging_op(mnemonic, to, x),
            Scalar::U64 => {
                // A value from 2^63 up is halved, keeping the lost bit so that it rounds the same.
                let x = self.in_register(x);
                let one = Value::constant(x.ty, 1);
                let half = self.binary(Binary::ShiftRight, x, one);
                let lost = self.binary(Binary::And, x, one);
                let half = self.binary(Binary::Or, half, lost);
                let half = self.merging_op(mnemonic, to, half);
                let large = self.binary(Binary::Add, half, half);
                let small = self.merging_op(mnemonic, to, x);
                let operands = [x.cast(Scalar::I64), Value::constant(Scalar::I64, 0)];
                self.select_if(CompareOp::Lt, operands, large, small)
            }
            _ => {
                let wide = self.resize(x, Scalar::I64);
                self.merging_op(mnemonic, to, wide)
            }
        }
    }

    fn float_to_integer(&mut self, x: Value, to: Scalar) -> Value {
        let mnemonic = by_width([Mnemonic::Vcvttss2si, Mnemonic::Vcvttsd2si], x.ty);
        match to {
            Scalar::U32 => self.op(mnemonic, Scalar::I64, &[x]).cast(to),
            Scalar::U64 => {
                let limit = 2f64.powi(63);
                let bits =
                    if x.is_wide() { limit.to_bits() } else { (limit as f32).to_bits().into() };
                let limit = Value::constant(x.ty, bits);
                let excess = self.binary(Binary::Sub, x, limit);
                let excess = self.op(mnemonic, to, &[excess]);
                let large = self.binary(Binary::Xor, excess, Value::sign_bit(to.into()));
                let small = self.op(mnemonic, to, &[x]);
                self.select_if(CompareOp::Ge, [x, limit], large, small)
            }
            _ => self.op(mnemonic, to, &[x]),
        }
    }

    pub fn bitcast(&mut self, x: Value, to: Scalar) -> Value {
        let changes_class = !x.ty.is_vector() && x.ty.scalar.is_float() != to.is_float();
        if changes_class && matches!(x.source, Source::Register(_)) {
            self.op(by_width([Mnemonic::Vmovd, Mnemonic::Vmovq], x.ty), to, &[x])
        } else {
            x.cast(to)
        }
    }

    /// Rounds to f16 or bf16, and stays an `F32`.
    pub fn narrow(&mut self, dtype: DType, x: Value) -> Value {
        if dtype == DType::F16 {
            let halves = self.f16_from(x);
            return self.op(Mnemonic::Vcvtph2ps, x.ty, &[halves]);
        }
        let rounded = self.round_to_bf16(x);
        self.binary(Binary::And, rounded, Value::constant(rounded.ty, 0xffff_0000)).retyped(x.ty)
    }

    /// The lanes as f16, side by side.
    pub fn f16_from(&mut self, x: Value) -> Value {
        self.op(Mnemonic::Vcvtps2ph, raw(2 * x.ty.lanes), &[x, Value::immediate(NEAREST)])
    }

    /// A vector of `U32`, each with a bf16 in its high half and junk in its low half.
    fn round_to_bf16(&mut self, x: Value) -> Value {
        let x = self.in_register(x).as_vector();
        let bits = x.cast(Scalar::U32);
        let constant = |value| Value::constant(bits.ty, value);
        let kept = self.binary(Binary::ShiftRight, bits, constant(16));
        let is_odd = self.binary(Binary::And, kept, constant(1));
        let biased = self.binary(Binary::Add, bits, constant(0x7fff));
        let rounded = self.binary(Binary::Add, biased, is_odd);
        let quiet_nan = self.binary(Binary::Or, bits, constant(0x0040_0000));
        let is_nan = self.compare_floats(UNORDERED, x, x);
        self.blend(is_nan, quiet_nan, rounded)
    }

    /// The low `size` bytes of each 32-bit lane, side by side.
    pub fn truncate_lanes(&mut self, x: Value, size: usize) -> Value {
        let ty = raw(size * x.ty.lanes);
        if self.isa == Isa::Avx512 {
            return self.op(
                if size == 1 { Mnemonic::Vpmovdb } else { Mnemonic::Vpmovdw },
                ty,
                &[x],
            );
        }
        let view = x.view(self.isa);
        let sources = (0..view.bytes()).map(|byte| (byte / size % 4 * 4 + byte % size) as u8);
        let control = self.function.pool.intern(sources.collect());
        let blocks =
            self.op(Mnemonic::Vpshufb, x.ty, &[x, Value::memory(raw(view.bytes()), control)]);
        if view == View::Xmm {
            return blocks.retyped(ty);
        }
        let high = self.block(blocks, 1);
        let join = if size == 1 { Mnemonic::Vpunpckldq } else { Mnemonic::Vpunpcklqdq };
        self.op(join, ty, &[blocks.retyped(ty), high])
    }
}

/// A type for this many bytes in a vector register, whatever they hold.
pub fn raw(bytes: usize) -> Type {
    Type { scalar: Scalar::U32, lanes: (bytes / 4).max(2) }
}
