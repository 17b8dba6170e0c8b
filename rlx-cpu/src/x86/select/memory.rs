//! Selects loads and stores, and widens and narrows the types that exist only in memory.

use iced_x86::Mnemonic;
use regalloc2::VReg;
use rlx_ir::{CompareOp, DType};
use rlx_kernel::ir::{Access, Array, Binary, Index, Scalar, Type, Val};

use super::convert::raw;
use super::instruction::Output;
use super::opcodes::by_width;
use super::{Selector, Source, Value};
use crate::x86::Isa;
use crate::x86::invariants::Name;
use crate::x86::operation::{Address, Base, WriteMask};
use crate::x86::registers::{GENERAL, MASK, VECTOR, View};

/// A predicate of `vpcmpub`.
const NOT_EQUAL: usize = 4;

const AVX2_MASKED_MOVE: [Mnemonic; 2] = [Mnemonic::Vmaskmovps, Mnemonic::Vmaskmovpd];

impl Selector<'_> {
    /// The loaded value, which is left in memory if an instruction could take it from there.
    pub fn load(&mut self, access: &Access, ty: Type) -> Value {
        let dtype = self.kernel.moved(access.array, ty.scalar);
        let mut address = self.address(access.array, &access.index);
        if let Some(mask) = access.mask.filter(|_| !ty.is_vector()) {
            let zero = self.function.pool.intern(vec![0; dtype.size()]);
            address = self.address_if(mask, address, zero);
        }
        let bytes = dtype.size() * ty.lanes;
        let is_general = View::of(ty, self.isa).class() == GENERAL;
        let stored_type = if dtype.size() >= 4 || is_general { ty } else { raw(bytes) };
        let mut stored = Value::new(stored_type, Source::Memory(address, bytes));
        if let Some(mask) = access.mask.filter(|_| ty.is_vector()) {
            // Masked lanes are not read, so the instruction may be wider than the data.
            let whole = Value::new(stored_type, Source::Memory(address, usize::MAX));
            let mask = self.access_mask(mask, whole, bytes);
            stored = match self.isa {
                Isa::Avx512 => {
                    let mask = self.write_mask(mask, true);
                    self.masked_op(avx512_masked_move(dtype), stored_type, mask, &[whole])
                }
                Isa::Avx2 => self.op(by_width(AVX2_MASKED_MOVE, ty), ty, &[mask, whole]),
            };
        }
        self.widen(stored, dtype, ty)
    }

    pub fn widen(&mut self, stored: Value, dtype: DType, ty: Type) -> Value {
        use Mnemonic::{Movsx, Movzx, Vpmovsxbd, Vpmovsxwd, Vpmovzxbd, Vpmovzxwd};
        let (scalar, vector, view) = match dtype {
            DType::Bool if View::of(ty, self.isa) == View::Mask => {
                let zero = Value::constant(stored.ty, 0);
                return self.op(
                    Mnemonic::Vpcmpub,
                    ty,
                    &[zero, stored, Value::immediate(NOT_EQUAL)],
                );
            }
            DType::Bool | DType::U8 => (Movzx, Vpmovzxbd, View::Byte),
            DType::I8 => (Movsx, Vpmovsxbd, View::Byte),
            DType::U16 => (Movzx, Vpmovzxwd, View::Word),
            DType::I16 => (Movsx, Vpmovsxwd, View::Word),
            DType::F16 => return self.op(Mnemonic::Vcvtph2ps, ty, &[stored]),
            _ => return stored,
        };
        let integers = if stored.ty.is_vector() {
            self.op(vector, Type { scalar: Scalar::I32, lanes: ty.lanes.max(2) }, &[stored])
        } else {
            self.op(scalar, Scalar::I32, &[stored.viewed_as(view)])
        };
        match dtype {
            DType::Bool => self.compare(CompareOp::Gt, integers, Value::constant(integers.ty, 0)),
            _ => integers.retyped(ty),
        }
    }

    pub fn store(&mut self, access: &Access, value: Val) {
        let value = self.get(value);
        let dtype = self.kernel.moved(access.array, value.ty.scalar);
        let bytes = dtype.size() * value.ty.lanes;
        let stored = self.narrow_for_memory(value, dtype);
        let address = self.address(access.array, &access.index);
        let Some(mask) = access.mask else { return self.write(address, bytes, stored) };
        if !value.ty.is_vector() {
            let address = self.address_if(mask, address, Address::new(Base::Frame, 0));
            return self.write(address, bytes, stored);
        }
        let mask = self.access_mask(mask, stored, bytes);
        let output = Output::Memory(address, stored.view(self.isa));
        match self.isa {
            Isa::Avx512 => {
                let mask = Some(WriteMask { register: self.register(mask), zeroing: false });
                self.instruction(avx512_masked_move(dtype), output, mask, &[stored]);
            }
            Isa::Avx2 => {
                self.instruction(
                    by_width(AVX2_MASKED_MOVE, stored.ty),
                    output,
                    None,
                    &[mask, stored],
                );
            }
        }
    }

    /// A value whose first bytes are those that memory should hold.
    fn narrow_for_memory(&mut self, value: Value, dtype: DType) -> Value {
        match dtype {
            DType::F16 => self.f16_from(value),
            _ if dtype.size() >= 4 || !value.ty.is_vector() => value,
            DType::Bool if self.isa == Isa::Avx512 => {
                let (bytes, mask) = (raw(value.ty.lanes), self.write_mask(value, true));
                self.masked_op(
                    Mnemonic::Vmovdqu8,
                    bytes,
                    mask,
                    &[Value::constant(bytes, 0x0101_0101)],
                )
            }
            DType::Bool => {
                let [zero, one] =
                    [0, 1].map(|bit| Value::constant(value.ty.with(Scalar::U32), bit));
                let numbers = self.blend(value, one, zero);
                self.truncate_lanes(numbers, 1)
            }
            _ => self.truncate_lanes(value, dtype.size()),
        }
    }

    /// Stores the first `bytes` of a value.
    pub fn write(&mut self, address: Address<VReg>, bytes: usize, value: Value) {
        let own_view = value.view(self.isa);
        let (mnemonic, view) = match (own_view.class(), bytes) {
            (GENERAL, 1) => (Mnemonic::Mov, View::Byte),
            (GENERAL, 2) => (Mnemonic::Mov, View::Word),
            (GENERAL, _) => (Mnemonic::Mov, own_view),
            (MASK, _) => (Mnemonic::Kmovw, own_view),
            (VECTOR, 2) => {
                let output = Output::Memory(address, View::Dword);
                let inputs = [value, Value::immediate(0)];
                return self.instruction(Mnemonic::Vpextrw, output, None, &inputs);
            }
            (VECTOR, 4) => (Mnemonic::Vmovss, own_view),
            (VECTOR, 8) => (Mnemonic::Vmovsd, own_view),
            (VECTOR, _) => (Mnemonic::Vmovups, own_view),
        };
        self.instruction(mnemonic, Output::Memory(address, view), None, &[value.viewed_as(view)]);
    }

    pub fn prefetch(&mut self, array: Array, index: &Index) {
        let address = self.address(array, index);
        self.instruction(Mnemonic::Prefetcht0, Output::Memory(address, View::Byte), None, &[]);
    }

    /// The mask for moving `bytes` of `data`, with no junk in the lanes beyond them.
    fn access_mask(&mut self, mask: Val, data: Value, bytes: usize) -> Value {
        let mask = self.get(mask);
        let mask = self.mask_for(mask, data);
        match self.isa {
            _ if bytes == data.view(self.isa).bytes() => mask,
            Isa::Avx512 => {
                self.binary(Binary::And, mask, Value::constant(mask.ty, (1 << mask.ty.lanes) - 1))
            }
            // Only two 32-bit lanes fall short of a register, and this clears the other two.
            Isa::Avx2 => self.op(Mnemonic::Vmovq, mask.ty, &[mask]),
        }
    }

    /// Chooses between two addresses, so that a masked scalar access needs no branch.
    fn address_if(
        &mut self,
        condition: Val,
        chosen: Address<VReg>,
        otherwise: Address<VReg>,
    ) -> Address<VReg> {
        let [chosen, otherwise] = [chosen, otherwise].map(|address| self.lea(Scalar::I64, address));
        let holds = self.test(condition);
        let pointer = self.update(holds.conditional_move(), otherwise, &[chosen]);
        Address::new(Base::Register(self.register(pointer)), 0)
    }

    /// An address as a number.
    pub fn lea(&mut self, scalar: Scalar, address: Address<VReg>) -> Value {
        self.op(Mnemonic::Lea, scalar, &[Value::memory(scalar, address)])
    }

    fn address(&mut self, array: Array, index: &Index) -> Address<VReg> {
        let size = self.kernel.dtype(array).size();
        let start = match array {
            Array::Argument(_) => 0,
            Array::Scratch(position) => self.scratch.offsets[position],
        };
        let offset = i32::try_from(start as i64 + index.offset * size as i64);
        let base = Base::Register(self.register(self.values[&Name::base_of(array)]));
        let index = index.terms.first().map(|&(term, _)| {
            let term = self.get(term);
            (self.register(term), size as u32)
        });
        Address { base, index, offset: offset.expect("a legal offset fits a displacement") }
    }
}

fn avx512_masked_move(dtype: DType) -> Mnemonic {
    match dtype.size() {
        1 => Mnemonic::Vmovdqu8,
        2 => Mnemonic::Vmovdqu16,
        4 => Mnemonic::Vmovups,
        _ => Mnemonic::Vmovupd,
    }
}
