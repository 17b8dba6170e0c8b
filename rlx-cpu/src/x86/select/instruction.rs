//! Builds one instruction from values, as immediates and memory operands where it has such forms.

use iced_x86::{Mnemonic, OpCodeInfo};
use regalloc2::{Operand, OperandConstraint, VReg};
use rlx_kernel::ir::{Scalar, Type};

use super::{Selector, Source, Value};
use crate::x86::forms;
use crate::x86::function::Instruction;
use crate::x86::operation::{Address, Argument, Base, Operation, WriteMask};
use crate::x86::registers::{GENERAL, MASK, VECTOR, View, lane_bytes};

/// What an instruction writes.
#[derive(Clone, Copy)]
pub enum Output {
    /// A register, which is its first argument.
    Fresh(VReg, View),
    /// The same, but the register first holds this value.
    Tied(VReg, Value),
    /// Memory, which is its first argument.
    Memory(Address<VReg>, View),
    /// Only the flags.
    Flags,
}

impl Selector<'_> {
    /// `mnemonic result, inputs...`
    pub fn op(&mut self, mnemonic: Mnemonic, ty: impl Into<Type>, inputs: &[Value]) -> Value {
        self.masked_op(mnemonic, ty.into(), None, inputs)
    }

    pub fn masked_op(
        &mut self,
        mnemonic: Mnemonic,
        ty: Type,
        mask: Option<WriteMask<VReg>>,
        inputs: &[Value],
    ) -> Value {
        let view = View::of(ty, self.isa);
        let result = self.function.fresh(view.class());
        self.instruction(mnemonic, Output::Fresh(result, view), mask, inputs);
        Value::register(ty, result)
    }

    /// `mnemonic target, inputs...`, for an instruction that reads and overwrites its target.
    pub fn update(&mut self, mnemonic: Mnemonic, target: Value, inputs: &[Value]) -> Value {
        self.masked_update(mnemonic, target, None, inputs)
    }

    pub fn masked_update(
        &mut self,
        mnemonic: Mnemonic,
        target: Value,
        mask: Option<WriteMask<VReg>>,
        inputs: &[Value],
    ) -> Value {
        let result = self.function.fresh(target.view(self.isa).class());
        self.instruction(mnemonic, Output::Tied(result, target), mask, inputs);
        Value::register(target.ty, result)
    }

    pub fn set_flags(&mut self, mnemonic: Mnemonic, inputs: &[Value]) {
        self.instruction(mnemonic, Output::Flags, None, inputs);
    }

    pub fn write_mask(&mut self, mask: Value, zeroing: bool) -> Option<WriteMask<VReg>> {
        Some(WriteMask { register: self.register(mask), zeroing })
    }

    pub fn instruction(
        &mut self,
        mnemonic: Mnemonic,
        output: Output,
        mask: Option<WriteMask<VReg>>,
        inputs: &[Value],
    ) {
        let (first, mut operands) = match output {
            Output::Fresh(result, view) => {
                (Some(Argument::Register(view, result)), vec![Operand::reg_def(result)])
            }
            Output::Tied(result, target) => {
                let tied = Operand::reg_use(self.register(target));
                let first = Argument::Register(target.view(self.isa), result);
                (Some(first), vec![Operand::reg_reuse_def(result, 1), tied])
            }
            Output::Memory(address, view) => (Some(Argument::Memory(view, address)), Vec::new()),
            Output::Flags => (None, Vec::new()),
        };
        let unplaced = |input: &Value| Argument::Register(input.view(self.isa), VReg::invalid());
        let arguments: Vec<_> = first.into_iter().chain(inputs.iter().map(unplaced)).collect();
        let mut operation = Operation { mask, ..Operation::new(mnemonic, arguments) };
        let positioned = || (usize::from(first.is_some())..).take(inputs.len()).zip(inputs);
        let mut pending: Vec<(usize, Value)> =
            positioned().map(|(at, &input)| (at, input)).collect();

        pending.pop_if(|&mut (_, last)| self.try_immediate(&mut operation, last));
        let mut candidates = pending.iter().rev().filter(|_| !matches!(output, Output::Memory(..)));
        let flexible = candidates.find(|&&(at, input)| self.try_memory(&mut operation, at, input));
        let flexible = flexible.map(|&(position, _)| position);
        for (position, input) in pending {
            if let Argument::Register(view, _) = operation.arguments[position] {
                operation.arguments[position] = Argument::Register(view, self.register(input));
            }
        }

        let mut read = |register: VReg, may_be_spilled: bool| match operands
            .iter_mut()
            .find(|operand| operand.vreg() == register)
        {
            Some(known) if known.constraint() == OperandConstraint::Any => {
                *known = Operand::reg_use(register);
            }
            Some(_) => {}
            None if may_be_spilled => operands.push(Operand::any_use(register)),
            None => operands.push(Operand::reg_use(register)),
        };
        for (position, &argument) in operation.arguments.iter().enumerate() {
            match argument {
                Argument::Register(_, register) => read(register, flexible == Some(position)),
                Argument::Memory(_, address) => address.registers().for_each(|r| read(r, false)),
                Argument::Immediate(_) => {}
            }
        }
        mask.into_iter().for_each(|mask| read(mask.register, false));
        self.function.push(Instruction::Machine(operation), &operands);
    }

    /// Makes the last argument an immediate, if it can be one.
    fn try_immediate(&self, operation: &mut Operation<VReg>, input: Value) -> bool {
        let is_general = input.view(self.isa).class() == GENERAL;
        let Some(bits) = input.signed_bits().filter(|_| is_general) else { return false };
        let last = operation.arguments.len() - 1;
        let fits = self.form_with(operation, last, Argument::Immediate(bits)).is_some();
        if fits {
            operation.arguments[last] = Argument::Immediate(bits);
        }
        fits
    }

    /// Makes an input the memory operand, if it can be. One that is in a register stays there, but
    /// the allocator may then leave it in a spill slot.
    fn try_memory(&mut self, operation: &mut Operation<VReg>, at: usize, input: Value) -> bool {
        let view = input.view(self.isa);
        let probe = Argument::Memory(view, Address::new(Base::Frame, 0));
        let Some(form) = self.form_with(operation, at, probe) else { return false };
        let (read_bytes, lane_bytes) = (form.memory_size().size(), lane_bytes(input.ty));
        if let Source::Constant(_) | Source::Broadcast(_) = input.source {
            operation.broadcast = true;
            let element = |form: &OpCodeInfo| form.broadcast_memory_size().element_size();
            operation.broadcast =
                self.form_with(operation, at, probe).map(element) == Some(lane_bytes);
        }
        let address = match input.source {
            Source::Register(_) => return true,
            Source::Memory(address, bytes) if read_bytes <= bytes => address,
            Source::Broadcast(address) if operation.broadcast => address,
            Source::Memory(..) | Source::Broadcast(_) => return false,
            Source::Constant(bits) => {
                let len = if operation.broadcast { lane_bytes } else { read_bytes };
                let lane = bits.to_le_bytes().into_iter().take(lane_bytes);
                self.function.pool.intern(lane.cycle().take(len).collect())
            }
        };
        operation.arguments[at] = Argument::Memory(view, address);
        true
    }

    /// The form that an operation would have with one argument changed.
    fn form_with(
        &self,
        operation: &mut Operation<VReg>,
        position: usize,
        argument: Argument<VReg>,
    ) -> Option<&'static OpCodeInfo> {
        let original = std::mem::replace(&mut operation.arguments[position], argument);
        let form = forms::find(operation, self.isa, false);
        operation.arguments[position] = original;
        form
    }

    pub fn in_register(&mut self, value: Value) -> Value {
        Value { source: Source::Register(self.register(value)), ..value }
    }

    /// The register that holds a value, which is loaded if need be. The flags are left alone.
    pub fn register(&mut self, value: Value) -> VReg {
        let value = Value { viewed: None, ..value };
        let (ty, view) = (value.ty, value.view(self.isa));
        let loaded = match (value.source, view.class()) {
            (Source::Register(register), _) => return register,
            (_, GENERAL) => self.op(Mnemonic::Mov, ty, &[value]),
            (_, MASK) => self.op(Mnemonic::Kmovw, ty, &[value]),
            (Source::Constant(0), VECTOR) => return self.zero(),
            (Source::Constant(_), VECTOR) => self.broadcast(value.retyped(ty.scalar), ty),
            (Source::Broadcast(address), VECTOR) => {
                self.broadcast(Value::memory(ty.scalar, address), ty)
            }
            (Source::Memory(_, bytes), VECTOR) => match bytes {
                2 => {
                    let zero = Value::register(ty, self.zero());
                    let inputs = [zero, value.viewed_as(View::Dword), Value::immediate(0)];
                    self.op(Mnemonic::Vpinsrw, ty, &inputs)
                }
                4 => self.op(Mnemonic::Vmovss, ty, &[value]),
                8 => self.op(Mnemonic::Vmovsd, ty, &[value]),
                _ => self.op(Mnemonic::Vmovups, ty, &[value]),
            },
        };
        self.register(loaded)
    }

    /// Fills a vector from a constant, from memory, or from the low lane of a vector register.
    pub fn broadcast(&mut self, lane: Value, ty: Type) -> Value {
        let float = if lane.is_wide() { Scalar::F64 } else { Scalar::F32 };
        let mnemonic = match (float, View::of(ty, self.isa)) {
            (Scalar::F32, _) => Mnemonic::Vbroadcastss,
            (_, View::Xmm) => Mnemonic::Vmovddup,
            _ => Mnemonic::Vbroadcastsd,
        };
        self.op(mnemonic, ty, &[lane.retyped(float)])
    }

    /// A vector register of zeros, at every width.
    fn zero(&mut self) -> VReg {
        let result = self.function.fresh(VECTOR);
        let operation =
            Operation::new(Mnemonic::Vxorps, [Argument::Register(View::Xmm, result); 3]);
        self.function.push(Instruction::Machine(operation), &[Operand::reg_def(result)]);
        result
    }
}
