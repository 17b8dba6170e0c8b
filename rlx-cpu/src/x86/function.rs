//! Machine instructions over virtual registers, in basic blocks, as the allocator takes them.

use std::ops::Range;

use regalloc2::{Block, Inst, InstRange, Operand, PRegSet, RegClass, VReg};

use super::Isa;
use super::operation::{Argument, Condition, Operation};
use super::pool::Pool;
use super::registers::{self, GENERAL, MASK, VECTOR, View};

/// The allocator counts spill slots in units of this many bytes.
pub const SLOT_BYTES: usize = 8;

/// The frame starts with this many bytes, for the scalar stores whose mask is false.
pub const SINK_BYTES: usize = 8;

pub enum Instruction {
    Machine(Operation<VReg>),
    /// Defines the registers that the caller filled.
    Entry,
    /// Moves its second operand to its first.
    Copy,
    /// Emits nothing, but no value stays in a register across it.
    Clobber,
    /// Goes to the block's one successor, with values for its parameters.
    Jump(Vec<VReg>),
    /// Goes to the block's first successor if the condition holds, and otherwise to its second.
    Branch(Condition),
    Return,
}

#[derive(Default)]
pub struct BasicBlock {
    instructions: Range<usize>,
    predecessors: Vec<Block>,
    pub successors: Vec<Block>,
    pub parameters: Vec<VReg>,
    /// Whether it seldom runs.
    pub cold: bool,
    /// Whether it starts an innermost loop.
    pub aligned: bool,
}

pub struct Function {
    pub isa: Isa,
    /// In the order of the source, from which the allocator infers the depth of loops.
    pub blocks: Vec<BasicBlock>,
    /// The order of the blocks in memory, but for the cold ones, which go last.
    pub layout: Vec<Block>,
    pub pool: Pool,
    /// The size of the part of the frame that lies below the spill slots.
    pub local_bytes: usize,
    /// The widest view of any vector register. Moves and spills all have this width.
    pub widest: View,
    instructions: Vec<(Instruction, Range<usize>)>,
    operands: Vec<Operand>,
    virtual_registers: usize,
}

impl Function {
    pub fn new(isa: Isa) -> Function {
        Function {
            isa,
            blocks: Vec::new(),
            layout: Vec::new(),
            pool: Pool::default(),
            local_bytes: SINK_BYTES,
            widest: View::Xmm,
            instructions: Vec::new(),
            operands: Vec::new(),
            virtual_registers: 0,
        }
    }

    pub fn fresh(&mut self, class: RegClass) -> VReg {
        self.virtual_registers += 1;
        VReg::new(self.virtual_registers - 1, class)
    }

    /// Starts a block, as the next successor of each of these.
    pub fn begin(&mut self, predecessors: &[Block], cold: bool) -> Block {
        let block = Block::new(self.blocks.len());
        let instructions = self.instructions.len()..self.instructions.len();
        self.blocks.push(BasicBlock { instructions, cold, ..BasicBlock::default() });
        self.layout.push(block);
        for &predecessor in predecessors {
            self.link(predecessor, block);
        }
        block
    }

    pub fn link(&mut self, from: Block, to: Block) {
        self.blocks[from.index()].successors.push(to);
        self.blocks[to.index()].predecessors.push(from);
    }

    /// Adds an instruction to the newest block, and returns that block.
    pub fn push(&mut self, instruction: Instruction, operands: &[Operand]) -> Block {
        if let Instruction::Machine(operation) = &instruction {
            for argument in &operation.arguments {
                if let Argument::Register(view, _) = *argument {
                    self.widest = self.widest.max(view);
                }
            }
        }
        let start = self.operands.len();
        self.operands.extend(operands);
        self.instructions.push((instruction, start..self.operands.len()));
        let block = self.blocks.len() - 1;
        self.blocks[block].instructions.end += 1;
        Block::new(block)
    }

    pub fn instruction(&self, inst: Inst) -> &Instruction {
        &self.instructions[inst.index()].0
    }
}

impl regalloc2::Function for Function {
    fn num_insts(&self) -> usize {
        self.instructions.len()
    }

    fn num_blocks(&self) -> usize {
        self.blocks.len()
    }

    fn num_vregs(&self) -> usize {
        self.virtual_registers
    }

    fn entry_block(&self) -> Block {
        Block::new(0)
    }

    fn block_insns(&self, block: Block) -> InstRange {
        let range = &self.blocks[block.index()].instructions;
        InstRange::new(Inst::new(range.start), Inst::new(range.end))
    }

    fn block_succs(&self, block: Block) -> &[Block] {
        &self.blocks[block.index()].successors
    }

    fn block_preds(&self, block: Block) -> &[Block] {
        &self.blocks[block.index()].predecessors
    }

    fn block_params(&self, block: Block) -> &[VReg] {
        &self.blocks[block.index()].parameters
    }

    fn is_block_cold(&self, block: Block) -> bool {
        self.blocks[block.index()].cold
    }

    fn is_ret(&self, inst: Inst) -> bool {
        matches!(self.instruction(inst), Instruction::Return)
    }

    fn is_branch(&self, inst: Inst) -> bool {
        matches!(self.instruction(inst), Instruction::Jump(_) | Instruction::Branch(_))
    }

    fn branch_blockparams(&self, _: Block, inst: Inst, _: usize) -> &[VReg] {
        match self.instruction(inst) {
            Instruction::Jump(arguments) => arguments,
            _ => &[],
        }
    }

    fn inst_operands(&self, inst: Inst) -> &[Operand] {
        &self.operands[self.instructions[inst.index()].1.clone()]
    }

    fn inst_clobbers(&self, inst: Inst) -> PRegSet {
        let all = |class| registers::allocatable(self.isa, class);
        match self.instruction(inst) {
            Instruction::Clobber => all(GENERAL) | all(VECTOR) | all(MASK),
            _ => PRegSet::empty(),
        }
    }

    fn spillslot_size(&self, class: RegClass) -> usize {
        if class == VECTOR { self.widest.bytes() / SLOT_BYTES } else { 1 }
    }
}
