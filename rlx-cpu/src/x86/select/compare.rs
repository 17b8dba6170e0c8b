//! Selects comparisons, and the choices and branches that depend on them.

use iced_x86::Mnemonic;
use rlx_ir::CompareOp;
use rlx_kernel::ir::{Binary, Expr, Scalar, Type, Unary, Val};

use super::opcodes::by_width;
use super::{Selector, Source, Value};
use crate::x86::Isa;
use crate::x86::operation::Condition;
use crate::x86::registers::GENERAL;

impl Selector<'_> {
    /// A comparison as a bool or a mask.
    pub fn compare(&mut self, op: CompareOp, a: Value, b: Value) -> Value {
        if !a.ty.is_vector() {
            let condition = self.compare_scalars(op, a, b);
            return self.bool_from(condition);
        }
        let mask = self.compare_lanes(op, a, b);
        match self.isa {
            Isa::Avx512 => mask,
            Isa::Avx2 => self.convert(mask, Scalar::I32).cast(Scalar::Bool),
        }
    }

    pub fn bool_from(&mut self, condition: Condition) -> Value {
        // Unlike `setcc`, this does not depend on what the register held before.
        let [zero, one] = [0, 1].map(|bit| Value::constant(Scalar::Bool, bit));
        self.update(condition.conditional_move(), zero, &[one])
    }

    /// Sets the flags from a scalar bool, and says how to tell that it is true.
    pub fn test(&mut self, condition: Val) -> Condition {
        match self.deferred(condition) {
            Some(&Expr::Compare(op, a, b)) => {
                let (a, b) = (self.get(a), self.get(b));
                self.compare_scalars(op, a, b)
            }
            Some(&Expr::Fold(op, mask)) => {
                let mask = self.get(mask);
                self.test_mask(op, mask)
            }
            _ => {
                let condition = self.get(condition);
                self.compare_scalars(CompareOp::Ne, condition, Value::constant(Scalar::Bool, 0))
            }
        }
    }

    pub fn compare_scalars(&mut self, op: CompareOp, a: Value, b: Value) -> Condition {
        use CompareOp::*;
        if !a.ty.scalar.is_float() {
            let (relation, a, b) = with_memory_last(op, a, b);
            self.set_flags(Mnemonic::Cmp, &[a, b]);
            return Condition { relation, signed: a.ty.scalar.is_signed() };
        }
        // NaN sets the flags of "below" and "equal", so only "above" can be trusted.
        match op {
            Gt | Ge => {
                self.set_flags(by_width([Mnemonic::Vucomiss, Mnemonic::Vucomisd], a.ty), &[a, b]);
                Condition::unsigned(op)
            }
            Lt | Le => self.compare_scalars(op.mirrored(), b, a),
            Eq | Ne => {
                let mask = self.compare_lanes(op, a, b);
                let bits = self.mask_bits(mask);
                self.set_flags(Mnemonic::Test, &[bits, Value::immediate(1)]);
                Condition::NOT_ZERO
            }
        }
    }

    /// Sets the flags from whether any (`Or`) or every (`And`) lane of a mask is set.
    pub fn test_mask(&mut self, op: Binary, mask: Value) -> Condition {
        let lanes = mask.ty.lanes;
        if self.isa == Isa::Avx512 && lanes >= 8 {
            let mask = self.in_register(mask);
            let mnemonic = if lanes == 8 { Mnemonic::Kortestb } else { Mnemonic::Kortestw };
            self.set_flags(mnemonic, &[mask, mask]);
            return if op == Binary::Or { Condition::NOT_ZERO } else { Condition::CARRY };
        }
        let bits = self.mask_bits(mask);
        let bits = if op == Binary::Or { bits } else { self.unary(Unary::Not, bits) };
        self.set_flags(Mnemonic::Test, &[bits, Value::immediate((1 << lanes) - 1)]);
        if op == Binary::Or { Condition::NOT_ZERO } else { Condition::ZERO }
    }

    /// A `U32` with a bit for each lane, and junk above them.
    pub fn mask_bits(&mut self, mask: Value) -> Value {
        let mnemonic = match self.isa {
            Isa::Avx512 => Mnemonic::Kmovw,
            Isa::Avx2 => by_width([Mnemonic::Vmovmskps, Mnemonic::Vmovmskpd], mask.ty),
        };
        self.op(mnemonic, Scalar::U32, &[mask])
    }

    /// Compares vectors, or scalar floats. On AVX2 the mask has lanes as wide as theirs.
    fn compare_lanes(&mut self, op: CompareOp, a: Value, b: Value) -> Value {
        use CompareOp::*;
        use Mnemonic::{Vpcmpd, Vpcmpq, Vpcmpud, Vpcmpuq};
        let (op, a, b) = with_memory_last(op, a, b);
        let (float_predicate, integer_predicate) = match op {
            Eq => (0x00, 0),
            Lt => (0x11, 1),
            Le => (0x12, 2),
            Ne => (0x04, 4),
            Ge => (0x1d, 5),
            Gt => (0x1e, 6),
        };
        if a.ty.scalar.is_float() {
            return self.compare_floats(float_predicate, a, b);
        }
        if self.isa == Isa::Avx2 {
            return self.compare_integers_on_avx2(op, a, b);
        }
        let row = if a.ty.scalar.is_signed() { [Vpcmpd, Vpcmpq] } else { [Vpcmpud, Vpcmpuq] };
        let inputs = [a, b, Value::immediate(integer_predicate)];
        self.op(by_width(row, a.ty), self.mask_type(a), &inputs)
    }

    pub fn compare_floats(&mut self, predicate: usize, a: Value, b: Value) -> Value {
        let mnemonic = by_width([Mnemonic::Vcmpps, Mnemonic::Vcmppd], a.ty);
        self.op(mnemonic, self.mask_type(a), &[a, b, Value::immediate(predicate)])
    }

    /// AVX2 has only "equal" and a signed "greater".
    fn compare_integers_on_avx2(&mut self, op: CompareOp, a: Value, b: Value) -> Value {
        use CompareOp::*;
        let (row, mut inputs) = match op {
            Eq | Ne => ([Mnemonic::Vpcmpeqd, Mnemonic::Vpcmpeqq], [a, b]),
            Gt | Le => ([Mnemonic::Vpcmpgtd, Mnemonic::Vpcmpgtq], [a, b]),
            Lt | Ge => ([Mnemonic::Vpcmpgtd, Mnemonic::Vpcmpgtq], [b, a]),
        };
        if !a.ty.scalar.is_signed() && !matches!(op, Eq | Ne) {
            inputs = inputs.map(|input| self.binary(Binary::Xor, input, Value::sign_bit(a.ty)));
        }
        let mask = self.op(by_width(row, a.ty), self.mask_type(a), &inputs);
        if matches!(op, Ne | Le | Ge) { self.unary(Unary::Not, mask) } else { mask }
    }

    /// The type of the mask that instructions on this data give and take.
    fn mask_type(&self, data: Value) -> Type {
        data.as_vector().ty.with(match self.isa {
            Isa::Avx512 => Scalar::Bool,
            Isa::Avx2 if data.is_wide() => Scalar::I64,
            Isa::Avx2 => Scalar::I32,
        })
    }

    /// A mask in the form that instructions on this data take.
    pub fn mask_for(&mut self, mask: Value, data: Value) -> Value {
        match self.isa {
            Isa::Avx512 => mask,
            Isa::Avx2 if mask.is_wide() => self.convert(mask, self.mask_type(data).scalar),
            Isa::Avx2 => self.convert(mask.cast(Scalar::I32), self.mask_type(data).scalar),
        }
    }

    pub fn select(&mut self, condition: Val, if_true: Val, if_false: Val) -> Value {
        let (if_true, if_false) = (self.get(if_true), self.get(if_false));
        if let Some(&Expr::Compare(op, a, b)) = self.deferred(condition) {
            let operands = [self.get(a), self.get(b)];
            return self.select_if(op, operands, if_true, if_false);
        }
        let condition = self.get(condition);
        if condition.ty.is_vector() {
            return self.blend(condition, if_true, if_false);
        }
        let operands = [condition, Value::constant(Scalar::Bool, 0)];
        self.select_if(CompareOp::Ne, operands, if_true, if_false)
    }

    /// `if a op b { if_true } else { if_false }`
    pub fn select_if(
        &mut self,
        op: CompareOp,
        [a, b]: [Value; 2],
        if_true: Value,
        if_false: Value,
    ) -> Value {
        if if_true.view(self.isa).class() == GENERAL {
            let condition = self.compare_scalars(op, a, b);
            return if if_true.expendability() > if_false.expendability() {
                self.update(condition.negated().conditional_move(), if_true, &[if_false])
            } else {
                self.update(condition.conditional_move(), if_false, &[if_true])
            };
        }
        let mask = if a.view(self.isa).class() == GENERAL {
            let condition = self.compare(op, a, b);
            self.splat(condition, condition.as_vector().ty)
        } else if if_true.ty.scalar == Scalar::Bool {
            self.compare(op, a, b)
        } else {
            self.compare_lanes(op, a, b)
        };
        self.blend(mask, if_true, if_false)
    }

    /// Chooses lane by lane between vectors, masks or scalar floats.
    pub fn blend(&mut self, mask: Value, if_true: Value, if_false: Value) -> Value {
        use Mnemonic::{Kandnw, Vblendmpd, Vblendmps, Vblendvpd, Vblendvps, Vmovupd, Vmovups};
        let ty = if_true.ty;
        let mask = self.mask_for(mask, if_true);
        let else_zero = if_false.source == Source::Constant(0);
        match self.isa {
            Isa::Avx2 if else_zero => {
                self.binary(Binary::And, mask, if_true.retyped(mask.ty)).retyped(ty)
            }
            Isa::Avx2 => {
                self.op(by_width([Vblendvps, Vblendvpd], ty), ty, &[if_false, if_true, mask])
            }
            Isa::Avx512 if ty.scalar == Scalar::Bool => {
                let chosen = self.binary(Binary::And, mask, if_true);
                let others = self.op(Kandnw, ty, &[mask, if_false]);
                self.binary(Binary::Or, chosen, others)
            }
            Isa::Avx512 => {
                let mask = self.write_mask(mask, else_zero);
                if else_zero {
                    self.masked_op(by_width([Vmovups, Vmovupd], ty), ty, mask, &[if_true])
                } else {
                    self.masked_op(
                        by_width([Vblendmps, Vblendmpd], ty),
                        ty,
                        mask,
                        &[if_false, if_true],
                    )
                }
            }
        }
    }
}

/// The same comparison, with the operand that suits memory on the right.
fn with_memory_last(op: CompareOp, a: Value, b: Value) -> (CompareOp, Value, Value) {
    if a.suits_memory_more_than(b) { (op.mirrored(), b, a) } else { (op, a, b) }
}
