//! Selects unary and binary ops, and multiply-adds.

use std::cmp::Reverse;

use iced_x86::Mnemonic;
use regalloc2::Operand;
use rlx_ir::CompareOp;
use rlx_kernel::ir::{Binary, Expr, Scalar, Unary, Val};

use super::opcodes::{self, by_width};
use super::value::memory_last;
use super::{Life, Selector, Source, Value};
use crate::x86::Isa;
use crate::x86::bitwise::Bitwise;
use crate::x86::function::Instruction;
use crate::x86::operation::{Address, Argument, Base, Operation};
use crate::x86::registers::{GENERAL, RAX, RDX, View, lane_bytes};

/// In the control byte of a rounding instruction: do not signal an inexact result.
const QUIET: usize = 8;

/// Predicates of `vcmpps`.
pub const UNORDERED: usize = 3;
const ORDERED: usize = 7;

impl Selector<'_> {
    pub fn unary(&mut self, op: Unary, x: Value) -> Value {
        let ty = x.ty;
        let is_float = ty.scalar.is_float();
        match op {
            Unary::Neg if is_float => self.direct(Binary::Xor, x, Value::sign_bit(ty)),
            Unary::Abs if is_float => {
                let magnitude = Value::constant(ty, u64::MAX >> (65 - 8 * lane_bytes(ty)));
                self.direct(Binary::And, x, magnitude)
            }
            Unary::Neg if !ty.is_vector() => self.update(Mnemonic::Neg, x, &[]),
            Unary::Neg => self.binary(Binary::Sub, Value::constant(ty, 0), x),
            Unary::Abs if ty.is_vector() && (self.isa == Isa::Avx512 || !x.is_wide()) => {
                self.op(by_width([Mnemonic::Vpabsd, Mnemonic::Vpabsq], ty), ty, &[x])
            }
            Unary::Abs => {
                let negated = self.unary(Unary::Neg, x);
                self.binary(Binary::Max, x, negated)
            }
            Unary::Not if x.view(self.isa) == View::Mask => self.op(Mnemonic::Knotw, ty, &[x]),
            Unary::Not if ty == Scalar::Bool.into() => {
                self.binary(Binary::Xor, x, Value::constant(ty, 1))
            }
            Unary::Not => self.binary(Binary::Xor, x, Value::all_ones(ty)),
            Unary::Round => self.round(x, 0),
            Unary::Floor => self.round(x, 1),
            Unary::Ceil => self.round(x, 2),
            Unary::Trunc => self.round(x, 3),
            Unary::Sqrt if ty.is_vector() => self.op(opcodes::float(opcodes::SQRT, ty), ty, &[x]),
            Unary::Sqrt => self.merging_op(opcodes::float(opcodes::SQRT, ty), ty.scalar, x),
        }
    }

    /// A scalar instruction that copies its other lanes from a register. That is one which it has
    /// to wait for anyway, or a new zero.
    pub fn merging_op(&mut self, mnemonic: Mnemonic, to: Scalar, x: Value) -> Value {
        if x.ty.scalar.is_float() {
            let x = self.in_register(x);
            self.op(mnemonic, to, &[x, x])
        } else {
            self.op(mnemonic, to, &[Value::constant(to, 0), x])
        }
    }

    fn round(&mut self, x: Value, direction: usize) -> Value {
        let row = match self.isa {
            Isa::Avx512 => [Mnemonic::Vrndscaleps, Mnemonic::Vrndscalepd],
            Isa::Avx2 => [Mnemonic::Vroundps, Mnemonic::Vroundpd],
        };
        self.op(by_width(row, x.ty), x.ty, &[x, Value::immediate(direction | QUIET)])
    }

    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        use Binary::*;
        let ty = a.ty;
        let [a, b] = if is_commutative(op) { memory_last(a, b) } else { [a, b] };
        // A scalar shift overwrites its operand, and a product by a constant does not.
        let may_shift = ty.scalar.is_integer() && (ty.is_vector() || a.life != Life::Continues);
        match (op, b.source) {
            (Mul, Source::Constant(factor)) if may_shift && factor.is_power_of_two() => {
                self.binary(ShiftLeft, a, Value::constant(ty, factor.ilog2().into()))
            }
            (ShiftLeft | ShiftRight, _) => self.shift(op, a, b),
            (Max | Min, _) if ty.scalar.is_float() => self.float_extreme(op, a, b),
            (Max | Min, _) if !ty.is_vector() || opcodes::binary(op, ty, self.isa).is_none() => {
                let relation = if op == Max { CompareOp::Gt } else { CompareOp::Lt };
                let a = self.in_register(a);
                self.select_if(relation, [a, b], a, b)
            }
            _ if a.view(self.isa).class() == GENERAL => self.general_binary(op, a, b),
            _ => self.direct(op, a, b),
        }
    }

    /// The one instruction for an op. `And`, `Or` and `Xor` take floats too.
    fn direct(&mut self, op: Binary, a: Value, b: Value) -> Value {
        let mnemonic = opcodes::binary(op, a.ty, self.isa).expect("the op is supported");
        self.op(mnemonic, a.ty, &[a, b])
    }

    /// `Max` or `Min`. The instruction gives its second operand if either is NaN.
    fn float_extreme(&mut self, op: Binary, a: Value, b: Value) -> Value {
        let is_number = match b.source {
            Source::Constant(bits) if b.is_wide() => !f64::from_bits(bits).is_nan(),
            Source::Constant(bits) => !f32::from_bits(bits as u32).is_nan(),
            _ => false,
        };
        if is_number {
            return self.direct(op, b, a);
        }
        let in_order = a.expendability() >= b.expendability() || self.isa == Isa::Avx2;
        let (a, b) = if in_order { (a, b) } else { (b, a) };
        let a = self.in_register(a);
        if self.isa == Isa::Avx2 {
            let is_nan = self.compare_floats(UNORDERED, a, a);
            let extreme = self.direct(op, a, b);
            return self.direct(Binary::Or, extreme, is_nan);
        }
        let is_number = self.compare_floats(ORDERED, a, a);
        let mask = self.write_mask(is_number, false);
        let mnemonic = opcodes::binary(op, a.ty, self.isa).expect("floats have the op");
        self.masked_update(mnemonic, a, mask, &[a, b])
    }

    fn shift(&mut self, op: Binary, x: Value, count: Value) -> Value {
        let ty = x.ty;
        let (by_constant, by_register) = match (op, ty.scalar.is_signed()) {
            (Binary::ShiftLeft, _) => (Mnemonic::Shl, Mnemonic::Shlx),
            (_, true) => (Mnemonic::Sar, Mnemonic::Sarx),
            (_, false) => (Mnemonic::Shr, Mnemonic::Shrx),
        };
        let constant =
            count.signed_bits().map(|n| Value::immediate(n as usize % (8 * lane_bytes(ty))));
        match (constant, ty.is_vector()) {
            (Some(count), true) => self.op(opcodes::constant_shift(op, ty), ty, &[x, count]),
            (Some(count), false) => self.update(by_constant, x, &[count]),
            (None, true) => self.direct(op, x, count),
            (None, false) => self.op(by_register, ty, &[x, count]),
        }
    }

    pub fn bitwise(&mut self, bitwise: Bitwise) -> Value {
        match bitwise {
            Bitwise::RotateLeft(x, count) => {
                let x = self.get(x);
                let mnemonic = by_width([Mnemonic::Vprold, Mnemonic::Vprolq], x.ty);
                self.op(mnemonic, x.ty, &[x, Value::immediate(count as usize)])
            }
            Bitwise::AndNot(first, second) => {
                let inputs = [self.get(first), self.get(second)];
                let ty = inputs[0].ty;
                self.op(by_width([Mnemonic::Vandnps, Mnemonic::Vandnpd], ty), ty, &inputs)
            }
            Bitwise::Table(table) => {
                let mut inputs = table.inputs.map(|input| (input, self.get(input)));
                inputs.sort_by_key(|input| Reverse(input.1.expendability()));
                if inputs[1].1.suits_memory_more_than(inputs[2].1) {
                    inputs.swap(1, 2);
                }
                let control = Value::immediate(table.bits_for(inputs.map(|input| input.0)).into());
                let [target, second, third] = inputs.map(|input| input.1);
                let mnemonic = by_width([Mnemonic::Vpternlogd, Mnemonic::Vpternlogq], target.ty);
                self.update(mnemonic, target, &[second, third, control])
            }
        }
    }

    fn general_binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        let small = b.signed_bits().and_then(|bits| i32::try_from(bits).ok());
        let both_continue = [a, b].iter().all(|operand| operand.expendability() == 0);
        let mnemonic = match (op, small) {
            (Binary::Add, Some(offset)) if a.life == Life::Continues => {
                return self.sum(a, None, offset);
            }
            (Binary::Add, None) if both_continue => return self.sum(a, Some(b), 0),
            (Binary::Mul, Some(_)) => return self.op(Mnemonic::Imul, a.ty, &[a, b]),
            (Binary::Div | Binary::Rem, _) => return self.divide(op, a, b),
            (Binary::Sub, _) => return self.update(Mnemonic::Sub, a, &[b]),
            (Binary::Add, _) => Mnemonic::Add,
            (Binary::Mul, _) => Mnemonic::Imul,
            (Binary::And, _) => Mnemonic::And,
            (Binary::Or, _) => Mnemonic::Or,
            (Binary::Xor, _) => Mnemonic::Xor,
            _ => unreachable!("{op:?} is not a plain op on integers"),
        };
        let swap = small.is_none() && b.expendability() > a.expendability();
        let (target, other) = if swap { (b, a) } else { (a, b) };
        self.update(mnemonic, target, &[other])
    }

    /// A sum that overwrites none of its terms.
    fn sum(&mut self, a: Value, b: Option<Value>, offset: i32) -> Value {
        let base = Base::Register(self.register(a));
        let index = b.map(|b| (self.register(b), 1));
        self.lea(a.ty.scalar, Address { base, index, offset })
    }

    fn divide(&mut self, op: Binary, dividend: Value, divisor: Value) -> Value {
        let ty = dividend.ty;
        let dividend = self.in_register(dividend);
        let (mnemonic, high) = if ty.scalar.is_signed() {
            let sign_position = Value::constant(ty, 8 * lane_bytes(ty) as u64 - 1);
            (Mnemonic::Idiv, self.shift(Binary::ShiftRight, dividend, sign_position))
        } else {
            (Mnemonic::Div, Value::constant(ty, 0))
        };
        let [low, high, divisor] = [dividend, high, divisor].map(|value| self.register(value));
        let [quotient, remainder] = [(); 2].map(|()| self.function.fresh(GENERAL));
        let operands = [
            Operand::reg_fixed_use(low, RAX),
            Operand::reg_fixed_use(high, RDX),
            Operand::reg_use(divisor),
            Operand::reg_fixed_def(quotient, RAX),
            Operand::reg_fixed_def(remainder, RDX),
        ];
        let arguments = [Argument::Register(View::of(ty, self.isa), divisor)];
        self.function.push(Instruction::Machine(Operation::new(mnemonic, arguments)), &operands);
        Value::register(ty, if op == Binary::Div { quotient } else { remainder })
    }

    /// `a * b + c`, written over the operand that is most easily spared.
    pub fn fma(&mut self, a: Val, b: Val, c: Val) -> Value {
        let [(a, minus_a), (b, minus_b), (c, minus_c)] =
            [a, b, c].map(|operand| match self.deferred(operand) {
                Some(&Expr::Unary(Unary::Neg, inner)) => (self.get(inner), true),
                _ => (self.get(operand), false),
            });
        let [form132, form213, form231] =
            opcodes::FMA[usize::from(minus_a != minus_b)][usize::from(minus_c)];
        let (a, b) = if b.expendability() > a.expendability() { (b, a) } else { (a, b) };
        let (row, target, inputs) = if c.expendability() >= a.expendability() {
            (form231, c, memory_last(a, b))
        } else if b.suits_memory_more_than(c) {
            (form132, a, [c, b])
        } else {
            (form213, a, [b, c])
        };
        self.update(opcodes::float(row, target.ty), target, &inputs)
    }
}

fn is_commutative(op: Binary) -> bool {
    use Binary::*;
    matches!(op, Add | Mul | Max | Min | And | Or | Xor)
}
