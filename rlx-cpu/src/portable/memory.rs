//! Translates loads and stores, and the changes of lane width that narrow elements need.

use cranelift_codegen::ir::types::{I8X16, I64};
use cranelift_codegen::ir::{self, ConstantData, Endianness, InstBuilder, MemFlagsData, Value};
use rlx_ir::DType;
use rlx_kernel::ir::{Access, Array, Type, Val};

use super::VECTOR_BYTES;
use super::translate::{Translator, integer_type, register_type, vector_of};

/// An access is in range, but a vector need not be aligned.
const UNALIGNED: MemFlagsData = MemFlagsData::new().with_notrap();

impl Translator<'_> {
    pub fn load(&mut self, access: &Access, ty: Type) -> Value {
        let dtype = self.kernel.moved(access.array, ty.scalar);
        let (base, offset) = self.address(access);
        let (register, bytes) = (register_type(ty), dtype.size() * ty.lanes);
        if bytes == register.bytes() as usize {
            return self.cursor.ins().load(register, UNALIGNED, base, offset);
        }
        let bits = self.cursor.ins().load(integer_type(bytes), UNALIGNED, base, offset);
        if !ty.is_vector() {
            return self.extend(bits, register, dtype.is_signed());
        }
        // No CPU moves fewer than four bytes to a vector register.
        let word = integer_type(bytes.max(4));
        let bits = self.extend(bits, word, false);
        let vector = self.cursor.ins().scalar_to_vector(vector_of(word), bits);
        let narrow = self.bitcast(vector, vector_of(integer_type(dtype.size())));
        let wide =
            self.resize_lanes(narrow, register.lane_type().bytes() as usize, dtype.is_signed());
        if dtype == DType::Bool {
            self.cursor.ins().ineg(wide)
        } else {
            self.bitcast(wide, register)
        }
    }

    pub fn store(&mut self, access: &Access, value: Val) {
        let ty = self.kernel.ty(value);
        let dtype = self.kernel.moved(access.array, ty.scalar);
        let (base, offset) = self.address(access);
        let (mut data, bytes) = (self.get(value), dtype.size() * ty.lanes);
        if bytes < register_type(ty).bytes() as usize {
            let bits = integer_type(bytes);
            data = if ty.is_vector() {
                let lanes = if dtype == DType::Bool { self.cursor.ins().ineg(data) } else { data };
                let narrow = self.resize_lanes(lanes, dtype.size(), false);
                let words = self.bitcast(narrow, vector_of(bits));
                self.cursor.ins().extractlane(words, 0)
            } else {
                self.cursor.ins().ireduce(bits, data)
            };
        }
        self.cursor.ins().store(UNALIGNED, data, base, offset);
    }

    /// Extends or truncates the low lanes of a vector to this many bytes each.
    pub fn resize_lanes(&mut self, mut vector: Value, size: usize, signed: bool) -> Value {
        let lane_size = |this: &Self, vector| this.type_of(vector).lane_type().bytes() as usize;
        while lane_size(self, vector) < size {
            let ins = self.cursor.ins();
            vector = if signed { ins.swiden_low(vector) } else { ins.uwiden_low(vector) };
        }
        let old_size = lane_size(self, vector);
        if old_size == size {
            return vector;
        }
        let source = |byte: usize| (byte / size * old_size + byte % size) % VECTOR_BYTES;
        self.shuffle([vector; 2], source, vector_of(integer_type(size)))
    }

    /// `source` says which byte of the two vectors each byte of the result takes.
    pub fn shuffle(
        &mut self,
        vectors: [Value; 2],
        source: impl Fn(usize) -> usize,
        to: ir::Type,
    ) -> Value {
        let sources: ConstantData = (0..VECTOR_BYTES).map(|byte| source(byte) as u8).collect();
        let sources = self.cursor.func.dfg.immediates.push(sources);
        let [a, b] = vectors.map(|vector| self.bitcast(vector, I8X16));
        let shuffled = self.cursor.ins().shuffle(a, b, sources);
        self.bitcast(shuffled, to)
    }

    /// Extends or truncates a scalar integer.
    pub fn extend(&mut self, x: Value, to: ir::Type, signed: bool) -> Value {
        let from = self.type_of(x);
        match (from.bits().cmp(&to.bits()), signed) {
            (std::cmp::Ordering::Equal, _) => x,
            (std::cmp::Ordering::Greater, _) => self.cursor.ins().ireduce(to, x),
            (std::cmp::Ordering::Less, true) => self.cursor.ins().sextend(to, x),
            (std::cmp::Ordering::Less, false) => self.cursor.ins().uextend(to, x),
        }
    }

    pub fn bitcast(&mut self, x: Value, to: ir::Type) -> Value {
        if self.type_of(x) == to {
            return x;
        }
        self.cursor.ins().bitcast(to, MemFlagsData::new().with_endianness(Endianness::Little), x)
    }

    pub fn type_of(&self, x: Value) -> ir::Type {
        self.cursor.func.dfg.value_type(x)
    }

    /// A register and a displacement.
    fn address(&mut self, access: &Access) -> (Value, i32) {
        let size = self.kernel.dtype(access.array).size();
        let (mut base, start) = match access.array {
            Array::Argument(position) => (self.entry.arguments[position], 0),
            Array::Scratch(position) => (self.entry.scratch, self.scratch.offsets[position]),
        };
        if let Some(&(index, _)) = access.index.terms.first() {
            let index = self.get(index);
            let shift = self.cursor.ins().iconst(I64, i64::from(size.ilog2()));
            let bytes = self.cursor.ins().ishl(index, shift);
            base = self.cursor.ins().iadd(base, bytes);
        }
        let displacement = start as i64 + access.index.offset * size as i64;
        (base, i32::try_from(displacement).expect("a legal offset is a displacement"))
    }
}
