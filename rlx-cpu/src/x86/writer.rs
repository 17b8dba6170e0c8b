//! Encodes instructions, and fills in the distances to blocks and constants.

use iced_x86::{Code, Encoder, Instruction, OpKind, Register};
use regalloc2::{Block, PReg};

use super::operation::{Address, Argument, Base, Operation};
use super::registers::{VECTOR, View};
use super::{Isa, forms};
use crate::jit::JitError;

/// A cache line: the alignment of loops, of the pool and of the frame.
pub const LINE_BYTES: usize = 64;

/// The no-ops that Intel's and AMD's manuals recommend, by length.
const NO_OPS: [&[u8]; 8] = [
    &[0x90],
    &[0x66, 0x90],
    &[0x0f, 0x1f, 0x00],
    &[0x0f, 0x1f, 0x40, 0x00],
    &[0x0f, 0x1f, 0x44, 0x00, 0x00],
    &[0x66, 0x0f, 0x1f, 0x44, 0x00, 0x00],
    &[0x0f, 0x1f, 0x80, 0x00, 0x00, 0x00, 0x00],
    &[0x0f, 0x1f, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00],
];

pub struct Writer {
    isa: Isa,
    encoder: Encoder,
    len: usize,
    block_offsets: Vec<usize>,
    /// The offsets of 32-bit fields that are encoded as if their block were at offset 0.
    jumps: Vec<(usize, Block)>,
    /// The same for the pool.
    pool_references: Vec<usize>,
}

impl Writer {
    pub fn new(isa: Isa, blocks: usize) -> Writer {
        Writer {
            isa,
            encoder: Encoder::new(64),
            len: 0,
            block_offsets: vec![0; blocks],
            jumps: Vec::new(),
            pool_references: Vec::new(),
        }
    }

    pub fn begin(&mut self, block: Block) {
        self.block_offsets[block.index()] = self.len;
    }

    /// Pads with no-ops up to the next cache line.
    pub fn align(&mut self) {
        while !self.len.is_multiple_of(LINE_BYTES) {
            let len = NO_OPS.len().min(LINE_BYTES - self.len % LINE_BYTES);
            NO_OPS[len - 1].iter().for_each(|&byte| self.encoder.write_u8(byte));
            self.len += len;
        }
    }

    pub fn write(&mut self, operation: &Operation<PReg>) -> Result<(), JitError> {
        let high_registers = operation.arguments.iter().any(|argument| {
            matches!(argument, Argument::Register(_, r) if r.class() == VECTOR && r.hw_enc() >= 16)
        });
        let form = forms::find(operation, self.isa, high_registers)
            .ok_or_else(|| JitError::Codegen(format!("no encoding of {operation:?}")))?;
        let mut instruction = Instruction::new();
        instruction.set_code(form.code());
        for (position, (argument, &kind)) in
            (0..).zip(operation.arguments.iter().zip(form.op_kinds()))
        {
            match *argument {
                Argument::Register(view, register) => {
                    instruction.set_op_kind(position, OpKind::Register);
                    instruction.set_op_register(position, view.name(register));
                }
                Argument::Memory(_, address) => {
                    instruction.set_op_kind(position, OpKind::Memory);
                    set_address(&mut instruction, address);
                }
                Argument::Immediate(value) => {
                    let (kind, ..) = forms::immediate(kind).expect("the form takes an immediate");
                    instruction.set_op_kind(position, kind);
                    instruction.set_immediate_i64(position, value);
                }
            }
        }
        instruction.set_is_broadcast(operation.broadcast);
        if let Some(mask) = operation.mask {
            instruction.set_op_mask(View::Mask.name(mask.register));
            instruction.set_zeroing_masking(mask.zeroing);
        }
        let start = self.len;
        self.encode(&instruction)?;
        if instruction.memory_base() == Register::RIP {
            let field = self.encoder.get_constant_offsets().displacement_offset();
            self.pool_references.push(start + field);
        }
        Ok(())
    }

    /// Writes a jump whose code has a 32-bit distance.
    pub fn jump(&mut self, code: Code, target: Block) -> Result<(), JitError> {
        let mut instruction = Instruction::new();
        instruction.set_code(code);
        instruction.set_op_kind(0, OpKind::NearBranch64);
        self.encode(&instruction)?;
        self.jumps.push((self.len - 4, target));
        Ok(())
    }

    pub fn finish(mut self, pool: &[u8]) -> Vec<u8> {
        self.align();
        let mut code = self.encoder.take_buffer();
        let jumps = self.jumps.iter().map(|&(field, to)| (field, self.block_offsets[to.index()]));
        let references = self.pool_references.iter().map(|&field| (field, self.len));
        for (field, target) in jumps.chain(references) {
            let bytes = code[field..].first_chunk_mut().expect("the field was written");
            *bytes = (i32::from_le_bytes(*bytes) + target as i32).to_le_bytes();
        }
        code.extend(pool);
        code
    }

    fn encode(&mut self, instruction: &Instruction) -> Result<(), JitError> {
        let encoded = self.encoder.encode(instruction, self.len as u64);
        let code = instruction.code();
        self.len += encoded.map_err(|error| JitError::Codegen(format!("{code:?}: {error}")))?;
        Ok(())
    }
}

fn set_address(instruction: &mut Instruction, address: Address<PReg>) {
    instruction.set_memory_base(match address.base {
        Base::Register(base) => View::Qword.name(base),
        Base::Frame => Register::RSP,
        Base::Pool => Register::RIP,
    });
    if let Some((index, scale)) = address.index {
        instruction.set_memory_index(View::Qword.name(index));
        instruction.set_memory_index_scale(scale);
    }
    instruction.set_memory_displacement64(i64::from(address.offset) as u64);
    // A size of 1 asks for the shortest field that holds the offset.
    instruction.set_memory_displ_size(u32::from(address.offset != 0 || address.base == Base::Pool));
}
