//! Applies a register allocation, lays out the blocks, and wraps them in a stack frame.
//!
//! ```text
//! | sink | invariants | spill slots | the old rsp | padding | saved registers |
//! ^ rsp, aligned to 64
//! ```

use iced_x86::{Code, Mnemonic};
use regalloc2::{Allocation, Block, Edit, Function as _, Inst, InstOrEdit, Output, PReg, VReg};

use super::function::{Function, Instruction, SLOT_BYTES};
use super::operation::{Address, Argument, Base, Operation, WriteMask};
use super::registers::{CALLEE_SAVED, GENERAL, MASK, RAX, RSP, VECTOR, View};
use super::writer::{LINE_BYTES, Writer};
use crate::jit::JitError;

/// A frame grows by at most this between writes, so that it cannot step over a guard page.
const PAGE_BYTES: usize = 4096;

/// Half the stack that Rust gives a thread.
const LARGEST_FRAME: usize = 1 << 20;

pub fn assemble(function: &Function, allocation: &Output) -> Result<Vec<u8>, JitError> {
    let assembler = Assembler::new(function, allocation);
    if assembler.frame_bytes > LARGEST_FRAME {
        return Err(JitError::Codegen(format!(
            "a kernel needs {} bytes of stack, and the limit is {LARGEST_FRAME}",
            assembler.frame_bytes
        )));
    }
    let blocks = (0..function.blocks.len()).map(Block::new);
    let bodies: Vec<_> = blocks.map(|block| assembler.body(block)).collect();
    let ending = |block: Block| function.instruction(function.block_insns(block).last());
    // Most blocks that stand for an edge get no moves, and jumps go straight through them.
    let is_empty = |block: Block| {
        bodies[block.index()].is_empty() && matches!(ending(block), Instruction::Jump(_))
    };
    let successor = |block: Block, position: usize| {
        let mut target = function.block_succs(block)[position];
        while is_empty(target) {
            target = function.block_succs(target)[0];
        }
        target
    };

    let mut layout = function.layout.clone();
    layout.sort_by_key(|&block| function.is_block_cold(block));
    let mut writer = Writer::new(function.isa, layout.len());
    for (position, &block) in layout.iter().enumerate() {
        if function.blocks[block.index()].aligned {
            writer.align();
        }
        if is_empty(block) {
            continue;
        }
        writer.begin(block);
        bodies[block.index()].iter().try_for_each(|operation| writer.write(operation))?;
        let next = layout[position + 1..].iter().copied().find(|&block| !is_empty(block));
        let last_target = match *ending(block) {
            Instruction::Branch(condition) if next == Some(successor(block, 0)) => {
                writer.jump(condition.negated().jump(), successor(block, 1))?;
                continue;
            }
            Instruction::Branch(condition) => {
                writer.jump(condition.jump(), successor(block, 0))?;
                successor(block, 1)
            }
            Instruction::Jump(_) => successor(block, 0),
            _ => continue,
        };
        if next != Some(last_target) {
            writer.jump(Code::Jmp_rel32_64, last_target)?;
        }
    }
    Ok(writer.finish(&function.pool.bytes))
}

struct Assembler<'a> {
    function: &'a Function,
    allocation: &'a Output,
    /// The callee-saved registers that the code changes.
    saved: Vec<PReg>,
    spill_offset: usize,
    frame_bytes: usize,
}

impl<'a> Assembler<'a> {
    fn new(function: &'a Function, allocation: &'a Output) -> Self {
        let moved = allocation.edits.iter().map(|(_, Edit::Move { to, .. })| to);
        let used: regalloc2::PRegSet =
            allocation.allocs.iter().chain(moved).filter_map(|place| place.as_reg()).collect();
        let saved = CALLEE_SAVED.into_iter().filter(|&register| used.contains(register)).collect();
        let spill_offset = function.local_bytes.next_multiple_of(LINE_BYTES);
        let frame_bytes = spill_offset + (allocation.num_spillslots + 1) * SLOT_BYTES;
        let frame_bytes = frame_bytes.next_multiple_of(LINE_BYTES);
        Assembler { function, allocation, saved, spill_offset, frame_bytes }
    }

    /// A block's instructions, less the jumps at its end.
    fn body(&self, block: Block) -> Vec<Operation<PReg>> {
        let mut body = Vec::new();
        if block == self.function.entry_block() {
            body = self.prologue();
        }
        for item in self.allocation.block_insts_and_edits(self.function, block) {
            match item {
                InstOrEdit::Edit(&Edit::Move { from, to }) => body.extend(self.copy(to, from)),
                InstOrEdit::Inst(inst) => match self.function.instruction(inst) {
                    Instruction::Machine(operation) => body.push(self.place(inst, operation)),
                    Instruction::Copy => {
                        let places = self.allocation.inst_allocs(inst);
                        body.extend(self.copy(places[0], places[1]));
                    }
                    Instruction::Return => body.extend(self.epilogue()),
                    _ => {}
                },
            }
        }
        body
    }

    fn place(&self, inst: Inst, operation: &Operation<VReg>) -> Operation<PReg> {
        let locate = |register: VReg| {
            let mut operands = self.function.inst_operands(inst).iter();
            let position = operands.position(|operand| operand.vreg() == register);
            self.allocation.inst_allocs(inst)[position.expect("each register is an operand")]
        };
        let physical = |register| locate(register).as_reg().expect("it was given a register");
        let arguments = operation.arguments.iter().map(|&argument| match argument {
            Argument::Register(view, register) => self.argument(view, locate(register)),
            Argument::Memory(view, address) => Argument::Memory(view, address.map(physical)),
            Argument::Immediate(value) => Argument::Immediate(value),
        });
        let mask = operation.mask.map(|WriteMask { register, zeroing }| WriteMask {
            register: physical(register),
            zeroing,
        });
        let Operation { mnemonic, broadcast, .. } = *operation;
        Operation { mnemonic, arguments: arguments.collect(), mask, broadcast }
    }

    fn argument(&self, view: View, place: Allocation) -> Argument<PReg> {
        match place.as_reg() {
            Some(register) => Argument::Register(view, register),
            None => in_frame(view, self.spill_offset + place.index() * SLOT_BYTES),
        }
    }

    /// A move that leaves the flags alone: it may come between a comparison and its branch.
    fn copy(&self, to: Allocation, from: Allocation) -> Option<Operation<PReg>> {
        let register = to.as_reg().or(from.as_reg()).expect("no move is from stack to stack");
        let (mnemonic, view) = match register.class() {
            GENERAL => (Mnemonic::Mov, View::Qword),
            VECTOR => (Mnemonic::Vmovaps, self.function.widest),
            MASK => (Mnemonic::Kmovw, View::Mask),
        };
        let arguments = [to, from].map(|place| self.argument(view, place));
        (to != from).then(|| Operation::new(mnemonic, arguments))
    }

    fn prologue(&self) -> Vec<Operation<PReg>> {
        use Mnemonic::{And, Mov, Push, Sub};
        let pushes = self.saved.iter().map(|&register| Operation::new(Push, [whole(register)]));
        let mut code: Vec<_> = pushes.collect();
        code.push(Operation::new(Mov, [whole(RAX), whole(RSP)]));
        code.push(Operation::new(And, [whole(RSP), Argument::Immediate(-(LINE_BYTES as i64))]));
        for reached in (0..self.frame_bytes).step_by(PAGE_BYTES) {
            let step = PAGE_BYTES.min(self.frame_bytes - reached);
            code.push(Operation::new(Sub, [whole(RSP), Argument::Immediate(step as i64)]));
            // Each step writes at its top, which probes it. The first write is the one kept.
            code.push(Operation::new(Mov, [in_frame(View::Qword, step - SLOT_BYTES), whole(RAX)]));
        }
        code.push(Operation::new(Mnemonic::Test, [in_frame(View::Qword, 0), whole(RAX)]));
        code
    }

    fn epilogue(&self) -> Vec<Operation<PReg>> {
        use Mnemonic::{Mov, Pop, Ret, Vzeroupper};
        let old_rsp = in_frame(View::Qword, self.frame_bytes - SLOT_BYTES);
        let mut code = vec![Operation::new(Mov, [whole(RSP), old_rsp])];
        code.extend(
            self.saved.iter().rev().map(|&register| Operation::new(Pop, [whole(register)])),
        );
        code.extend([Operation::new(Vzeroupper, []), Operation::new(Ret, [])]);
        code
    }
}

fn whole(register: PReg) -> Argument<PReg> {
    Argument::Register(View::Qword, register)
}

fn in_frame(view: View, offset: usize) -> Argument<PReg> {
    Argument::Memory(view, Address::new(Base::Frame, offset))
}
