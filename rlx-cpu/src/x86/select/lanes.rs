//! Selects the expressions that move values between lanes and scalars.

use iced_x86::Mnemonic;
use rlx_ir::CompareOp;
use rlx_kernel::ir::{Binary, Expr, Scalar, Type, Unary, Val};

use super::convert::raw;
use super::opcodes::by_width;
use super::{Selector, Source, Value};
use crate::x86::Isa;
use crate::x86::invariants::Name;
use crate::x86::registers::{View, lane_bytes};

/// Most shuffles work within blocks of this many bytes.
const BLOCK_BYTES: usize = 16;

impl Selector<'_> {
    pub fn splat(&mut self, x: Value, ty: Type) -> Value {
        if ty.scalar == Scalar::Bool {
            let bits = self.unary(Unary::Neg, x.cast(Scalar::I32));
            return match self.isa {
                Isa::Avx512 => self.op(Mnemonic::Kmovw, ty, &[bits]),
                Isa::Avx2 => self.splat(bits, ty.with(Scalar::I32)).retyped(ty),
            };
        }
        match x.source {
            Source::Constant(_) => x.retyped(ty),
            Source::Memory(address, _) => Value::new(ty, Source::Broadcast(address)),
            _ if self.isa == Isa::Avx512 && ty.scalar.is_integer() => {
                self.op(by_width([Mnemonic::Vpbroadcastd, Mnemonic::Vpbroadcastq], ty), ty, &[x])
            }
            _ => {
                let lane = self.bitcast(x, float_like(x));
                self.broadcast(lane, ty)
            }
        }
    }

    /// Packs values, and inserts those that are loads straight from memory. The address of their
    /// array is fetched once for all of them, if a loop keeps it in the frame.
    pub fn gather(&mut self, lanes: &[Val]) -> Value {
        let base = lanes.iter().find_map(|&lane| match self.deferred(lane)? {
            Expr::Load(access) => Some(Name::base_of(access.array)),
            _ => None,
        });
        let original = base.map(|name| (name, self.values[&name]));
        if let Some((name, address)) = original {
            let address = self.in_register(address);
            self.values.insert(name, address);
        }
        let lanes: Vec<Value> = lanes.iter().map(|&lane| self.get(lane)).collect();
        self.values.extend(original);
        self.pack(&lanes)
    }

    fn pack(&mut self, lanes: &[Value]) -> Value {
        let ty = Type { scalar: lanes[0].ty.scalar, lanes: lanes.len() };
        if ty.scalar == Scalar::Bool {
            let numbers: Vec<Value> = lanes.iter().map(|lane| lane.cast(Scalar::I32)).collect();
            let numbers = self.pack(&numbers);
            return self.compare(CompareOp::Gt, numbers, Value::constant(numbers.ty, 0));
        }
        if let Some(bits) = lanes.iter().map(|lane| lane.signed_bits()).collect::<Option<Vec<_>>>()
        {
            let bytes =
                bits.iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(lane_bytes(ty)));
            return Value::memory(ty, self.function.pool.intern(bytes.collect()));
        }
        let insert = match self.isa {
            Isa::Avx512 => Mnemonic::Vinsertf32x4,
            Isa::Avx2 => Mnemonic::Vinsertf128,
        };
        let mut blocks = lanes.chunks(BLOCK_BYTES / lane_bytes(ty));
        let mut vector = self.pack_block(blocks.next().expect("a vector has lanes")).retyped(ty);
        for (position, lanes) in (1..).zip(blocks) {
            let block = self.pack_block(lanes);
            vector = self.op(insert, ty, &[vector, block, Value::immediate(position)]);
        }
        vector
    }

    fn pack_block(&mut self, lanes: &[Value]) -> Value {
        let float = float_like(lanes[0]);
        let mut block = self.bitcast(lanes[0], float);
        for (position, &lane) in lanes.iter().enumerate().skip(1) {
            let lane = self.bitcast(lane, float);
            block = if float == Scalar::F64 {
                let is_in_memory = matches!(lane.source, Source::Memory(..));
                let insert = if is_in_memory { Mnemonic::Vmovhpd } else { Mnemonic::Vunpcklpd };
                self.op(insert, float, &[block, lane])
            } else {
                self.op(Mnemonic::Vinsertps, float, &[block, lane, Value::immediate(position << 4)])
            };
        }
        block
    }

    pub fn extract(&mut self, x: Value, lane: usize) -> Value {
        if x.ty.scalar == Scalar::Bool {
            let bits = self.mask_bits(x);
            let shifted = self.binary(Binary::ShiftRight, bits, Value::immediate(lane));
            return self.binary(Binary::And, shifted, Value::immediate(1)).cast(Scalar::Bool);
        }
        let lowered = self.lanes_from(x, lane * lane_bytes(x.ty));
        self.bitcast(lowered.retyped(float_like(x)), x.ty.scalar)
    }

    /// Moves the lanes from this byte on to the start of a register, up to the end of their block.
    fn lanes_from(&mut self, x: Value, byte: usize) -> Value {
        let x = self.in_register(x);
        let block = self.block(x, byte / BLOCK_BYTES);
        match byte % BLOCK_BYTES / 4 {
            0 => block,
            first => {
                let control = Value::immediate(0b11_10_01_00 >> (2 * first));
                self.op(Mnemonic::Vpermilps, block.ty, &[block, control])
            }
        }
    }

    /// One 16-byte block of a vector that is in a register.
    pub fn block(&mut self, x: Value, position: usize) -> Value {
        let mnemonic = match self.isa {
            _ if position == 0 => return x.retyped(raw(BLOCK_BYTES)),
            Isa::Avx512 => Mnemonic::Vextractf32x4,
            Isa::Avx2 => Mnemonic::Vextractf128,
        };
        self.op(mnemonic, raw(BLOCK_BYTES), &[x, Value::immediate(position)])
    }

    pub fn lanes_below(&mut self, bound: Value, ty: Type) -> Value {
        let count = match bound.signed_bits() {
            Some(bound) => Value::immediate(bound.clamp(0, ty.lanes as i64) as usize),
            None => {
                let bound = self.binary(Binary::Max, bound, Value::constant(bound.ty, 0));
                self.binary(Binary::Min, bound, Value::constant(bound.ty, ty.lanes as u64))
            }
        };
        let count = count.cast(Scalar::I32);
        if self.isa == Isa::Avx512 {
            let bits = self.op(Mnemonic::Bzhi, count.ty, &[Value::all_ones(count.ty), count]);
            return self.op(Mnemonic::Kmovw, ty, &[bits]);
        }
        let numbers: Vec<Value> = (0..ty.lanes).map(Value::immediate).collect();
        let numbers = self.pack(&numbers).cast(Scalar::I32);
        let count = self.splat(count, numbers.ty);
        self.compare(CompareOp::Gt, count, numbers)
    }

    /// Combines the low half of the lanes with the high half, until one is left.
    pub fn fold(&mut self, op: Binary, x: Value) -> Value {
        if x.ty.scalar == Scalar::Bool {
            let condition = self.test_mask(op, x);
            return self.bool_from(condition);
        }
        let mut x = self.in_register(x);
        for lanes in (0..x.ty.lanes.ilog2()).rev().map(|power| 1 << power) {
            let half = Type { lanes, ..x.ty };
            // Integers stay in their vector register until the end.
            let half = if half.scalar.is_float() { half } else { x.retyped(half).as_vector().ty };
            let high = match x.view(self.isa) {
                View::Zmm => self.op(Mnemonic::Vextractf64x4, half, &[x, Value::immediate(1)]),
                _ => self.lanes_from(x, lanes * lane_bytes(half)).retyped(half),
            };
            x = self.binary(op, x.retyped(half), high);
        }
        self.extract(x, 0)
    }
}

/// The float type with lanes of the same size.
fn float_like(x: Value) -> Scalar {
    if x.is_wide() { Scalar::F64 } else { Scalar::F32 }
}
