//! Translates expressions, each to one or a few Cranelift instructions.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{self, InstBuilder, MemFlagsData, Value};
use rlx_ir::CompareOp;
use rlx_kernel::ir::{Binary, Expr, Scalar, Type, Unary, Val};

use super::VECTOR_BYTES;
use super::translate::{Translator, integer_type, register_type, vector_of};
use crate::jit::JitError;

impl Translator<'_> {
    pub fn expr(&mut self, expr: &Expr, ty: Type) -> Result<Value, JitError> {
        let register = register_type(ty);
        Ok(match *expr {
            Expr::Const(bits) => self.constant(bits, ty),
            Expr::Param(position) => {
                let offset = position as i32 * 8;
                self.cursor.ins().load(I64, MemFlagsData::trusted(), self.entry.params, offset)
            }
            Expr::Piece => self.entry.piece,
            Expr::Unary(op, x) => self.unary(op, self.get(x), ty),
            Expr::Binary(op, a, b) if ty.scalar.is_float() => {
                self.float_binary(op, self.get(a), self.get(b))
            }
            Expr::Binary(op @ (Binary::ShiftLeft | Binary::ShiftRight), x, count)
                if ty.is_vector() =>
            {
                let count = self.cursor.ins().iconst(I64, self.constants[&count] as i64);
                self.integer_binary(op, self.get(x), count, ty.scalar)
            }
            Expr::Binary(op, a, b) => self.integer_binary(op, self.get(a), self.get(b), ty.scalar),
            Expr::Compare(op, a, b) => self.compare(op, a, b, register),
            Expr::Select(condition, a, b) => {
                self.select(self.get(condition), self.get(a), self.get(b))
            }
            Expr::Fma(a, b, c) => self.fma([a, b, c].map(|x| self.get(x)), ty.lanes),
            Expr::Packed(dtype, op, a, b) => {
                let parts = vector_of(integer_type(dtype.size()));
                let [a, b] = [a, b].map(|word| self.bitcast(self.get(word), parts));
                let result = self.integer_binary(op, a, b, Scalar::holding(dtype));
                self.bitcast(result, register)
            }
            Expr::Shuffle(a, b, ref lanes) => {
                let size = ty.scalar.size();
                let source = |byte: usize| {
                    let lane = usize::from(lanes[byte / size % ty.lanes]);
                    lane / ty.lanes * VECTOR_BYTES + lane % ty.lanes * size + byte % size
                };
                self.shuffle([self.get(a), self.get(b)], source, register)
            }
            Expr::Convert(x) => self.convert(self.get(x), self.kernel.ty(x).scalar, ty),
            Expr::Bitcast(x) => self.bitcast(self.get(x), register),
            Expr::Load(ref access) => self.load(access, ty),
            Expr::Splat(x) => {
                let lane = self.as_lane(x, ty);
                self.cursor.ins().splat(register, lane)
            }
            Expr::Pack(ref lanes) => self.pack(lanes, ty),
            Expr::Extract(vector, lane) => self.extract(self.get(vector), lane, ty.scalar),
            Expr::LanesBelow(bound) => self.lanes_below(self.get(bound), ty),
            Expr::Fold(op, mask) => {
                let mask = self.get(mask);
                let ins = self.cursor.ins();
                if op == Binary::And { ins.vall_true(mask) } else { ins.vany_true(mask) }
            }
            Expr::Scale(..)
            | Expr::DotBytes(..)
            | Expr::Narrow(..)
            | Expr::Member
            | Expr::TeamFold(..) => {
                return Err(JitError::Codegen(format!("the portable emitter has no {expr:?}")));
            }
        })
    }

    fn constant(&mut self, bits: u64, ty: Type) -> Value {
        let register = register_type(ty);
        if ty.is_vector() {
            let lane = if ty.scalar == Scalar::Bool { bits.wrapping_neg() } else { bits };
            return self.vector_constant(register, |_| lane);
        }
        let ins = self.cursor.ins();
        match ty.scalar {
            Scalar::F32 => ins.f32const(Ieee32::with_bits(bits as u32)),
            Scalar::F64 => ins.f64const(Ieee64::with_bits(bits)),
            _ => ins.iconst(register, bits as i64),
        }
    }

    fn vector_constant(&mut self, register: ir::Type, lane: impl Fn(usize) -> u64) -> Value {
        let size = register.lane_type().bytes() as usize;
        let bytes = (0..VECTOR_BYTES).map(|byte| lane(byte / size).to_le_bytes()[byte % size]);
        let constant = self.cursor.func.dfg.constants.insert(bytes.collect());
        self.cursor.ins().vconst(register, constant)
    }

    fn unary(&mut self, op: Unary, x: Value, ty: Type) -> Value {
        let ins = self.cursor.ins();
        match op {
            Unary::Neg if ty.scalar.is_float() => ins.fneg(x),
            Unary::Neg => ins.ineg(x),
            Unary::Abs if ty.scalar.is_float() => ins.fabs(x),
            Unary::Abs => ins.iabs(x),
            Unary::Not if ty == Scalar::Bool.into() => ins.bxor_imm_u(x, 1),
            Unary::Not => ins.bnot(x),
            Unary::Floor => ins.floor(x),
            Unary::Ceil => ins.ceil(x),
            Unary::Round => ins.nearest(x),
            Unary::Trunc => ins.trunc(x),
            Unary::Sqrt => ins.sqrt(x),
        }
    }

    fn float_binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        let ins = self.cursor.ins();
        let first_wins = match op {
            Binary::Add => return ins.fadd(a, b),
            Binary::Sub => return ins.fsub(a, b),
            Binary::Mul => return ins.fmul(a, b),
            Binary::Div => return ins.fdiv(a, b),
            Binary::Max => return ins.fmax(a, b),
            Binary::Min => return ins.fmin(a, b),
            Binary::PickGreater => ins.fcmp(FloatCC::LessThan, b, a),
            Binary::PickLess => ins.fcmp(FloatCC::LessThan, a, b),
            _ => unreachable!("{op:?} is not for floats"),
        };
        self.select(first_wins, a, b)
    }

    fn integer_binary(&mut self, op: Binary, a: Value, b: Value, scalar: Scalar) -> Value {
        let ins = self.cursor.ins();
        match (op, scalar.is_signed()) {
            (Binary::Add, _) => ins.iadd(a, b),
            (Binary::Sub, _) => ins.isub(a, b),
            (Binary::Mul, _) => ins.imul(a, b),
            (Binary::Div, true) => ins.sdiv(a, b),
            (Binary::Div, false) => ins.udiv(a, b),
            (Binary::Rem, true) => ins.srem(a, b),
            (Binary::Rem, false) => ins.urem(a, b),
            (Binary::Max, true) => ins.smax(a, b),
            (Binary::Max, false) => ins.umax(a, b),
            (Binary::Min, true) => ins.smin(a, b),
            (Binary::Min, false) => ins.umin(a, b),
            (Binary::And, _) => ins.band(a, b),
            (Binary::Or, _) => ins.bor(a, b),
            (Binary::Xor, _) => ins.bxor(a, b),
            (Binary::ShiftLeft, _) => ins.ishl(a, b),
            (Binary::ShiftRight, true) => ins.sshr(a, b),
            (Binary::ShiftRight, false) => ins.ushr(a, b),
            (Binary::PickGreater | Binary::PickLess, _) => unreachable!("{op:?} is for floats"),
        }
    }

    fn compare(&mut self, op: CompareOp, a: Val, b: Val, result: ir::Type) -> Value {
        let (float, signed) = match op {
            CompareOp::Eq => (FloatCC::Equal, IntCC::Equal),
            CompareOp::Ne => (FloatCC::NotEqual, IntCC::NotEqual),
            CompareOp::Lt => (FloatCC::LessThan, IntCC::SignedLessThan),
            CompareOp::Le => (FloatCC::LessThanOrEqual, IntCC::SignedLessThanOrEqual),
            CompareOp::Gt => (FloatCC::GreaterThan, IntCC::SignedGreaterThan),
            CompareOp::Ge => (FloatCC::GreaterThanOrEqual, IntCC::SignedGreaterThanOrEqual),
        };
        let (scalar, a, b) = (self.kernel.ty(a).scalar, self.get(a), self.get(b));
        let holds = match scalar {
            Scalar::F32 | Scalar::F64 => self.cursor.ins().fcmp(float, a, b),
            Scalar::I32 | Scalar::I64 => self.cursor.ins().icmp(signed, a, b),
            _ => self.cursor.ins().icmp(signed.unsigned(), a, b),
        };
        match result.is_vector() {
            true => self.resize_lanes(holds, result.lane_type().bytes() as usize, true),
            false => holds,
        }
    }

    fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
        let register = self.type_of(if_true);
        if !register.is_vector() {
            return self.cursor.ins().select(condition, if_true, if_false);
        }
        let mask = self.resize_lanes(condition, register.lane_type().bytes() as usize, true);
        let mask = self.bitcast(mask, register);
        self.cursor.ins().bitselect(mask, if_true, if_false)
    }

    fn convert(&mut self, x: Value, from: Scalar, to: Type) -> Value {
        let register = register_type(to);
        if from.is_integer() && to.scalar.is_integer() {
            return match to.is_vector() {
                true => self.resize_lanes(x, to.scalar.size(), from.is_signed()),
                false => self.extend(x, register, from.is_signed()),
            };
        }
        let ins = self.cursor.ins();
        match (from, to.scalar) {
            (Scalar::F32, Scalar::F64) if to.is_vector() => ins.fvpromote_low(x),
            (Scalar::F32, Scalar::F64) => ins.fpromote(register, x),
            (Scalar::F64, Scalar::F32) if to.is_vector() => ins.fvdemote(x),
            (Scalar::F64, Scalar::F32) => ins.fdemote(register, x),
            (Scalar::I32 | Scalar::I64, _) => ins.fcvt_from_sint(register, x),
            (Scalar::U32 | Scalar::U64, _) => ins.fcvt_from_uint(register, x),
            // The conversions that do not saturate trap.
            (_, Scalar::I32 | Scalar::I64) => ins.fcvt_to_sint_sat(register, x),
            _ => ins.fcvt_to_uint_sat(register, x),
        }
    }

    /// A scalar as a lane of a vector of this type holds it.
    fn as_lane(&mut self, scalar: Val, ty: Type) -> Value {
        let value = self.get(scalar);
        if ty.scalar != Scalar::Bool {
            return value;
        }
        let wide = self.extend(value, register_type(ty).lane_type(), false);
        self.cursor.ins().ineg(wide)
    }

    fn pack(&mut self, lanes: &[Val], ty: Type) -> Value {
        let first = self.as_lane(lanes[0], ty);
        let mut vector = self.cursor.ins().splat(register_type(ty), first);
        for (number, &scalar) in lanes.iter().enumerate().skip(1) {
            let lane = self.as_lane(scalar, ty);
            vector = self.cursor.ins().insertlane(vector, lane, number as u8);
        }
        vector
    }

    fn extract(&mut self, vector: Value, lane: usize, scalar: Scalar) -> Value {
        let lane = self.cursor.ins().extractlane(vector, lane as u8);
        if scalar != Scalar::Bool {
            return lane;
        }
        let byte = self.extend(lane, I8, false);
        self.cursor.ins().ineg(byte)
    }

    fn lanes_below(&mut self, bound: Value, ty: Type) -> Value {
        let register = register_type(ty);
        let [none, all] = [0, ty.lanes as i64].map(|count| self.cursor.ins().iconst(I64, count));
        let at_most_all = self.cursor.ins().smin(bound, all);
        let count = self.cursor.ins().smax(at_most_all, none);
        let count = self.extend(count, register.lane_type(), true);
        let counts = self.cursor.ins().splat(register, count);
        let numbers = self.vector_constant(register, |lane| lane as u64);
        self.cursor.ins().icmp(IntCC::SignedGreaterThan, counts, numbers)
    }
}
