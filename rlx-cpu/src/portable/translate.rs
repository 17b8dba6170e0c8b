//! Translates a kernel's entry and control flow into Cranelift's blocks.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F32, F64, I8, I32, I64};
use cranelift_codegen::ir::{
    self, AbiParam, BlockArg, Function, InstBuilder, MemFlagsData, Signature, UserFuncName, Value,
};
use cranelift_codegen::isa::{CallConv, TargetIsa};
use rlx_kernel::ir::{Block, Carry, Expr, Kernel, Scalar, Stmt, Type, Val};
use rustc_hash::FxHashMap;

use super::VECTOR_BYTES;
use crate::jit::{JitError, ScratchLayout};

/// The Cranelift type that holds a value of this type.
pub fn register_type(ty: Type) -> ir::Type {
    let lane = match ty.scalar {
        Scalar::Bool if ty.is_vector() => integer_type(VECTOR_BYTES / ty.lanes),
        Scalar::Bool => I8,
        Scalar::I32 | Scalar::U32 => I32,
        Scalar::I64 | Scalar::U64 => I64,
        Scalar::F32 => F32,
        Scalar::F64 => F64,
    };
    if ty.is_vector() { vector_of(lane) } else { lane }
}

pub fn integer_type(bytes: usize) -> ir::Type {
    ir::Type::int_with_byte_size(bytes as u16).expect("the size is a power of two up to 16")
}

/// A whole register of lanes of this type.
pub fn vector_of(lane: ir::Type) -> ir::Type {
    lane.by(VECTOR_BYTES as u32 / lane.bytes()).expect("a lane is narrower than a register")
}

/// The operands of [`Compiled::call`](crate::Compiled::call).
pub struct Entry {
    /// The address of each argument.
    pub arguments: Vec<Value>,
    pub params: Value,
    pub piece: Value,
    pub scratch: Value,
}

pub struct Translator<'a> {
    pub cursor: FuncCursor<'a>,
    pub kernel: &'a Kernel,
    pub scratch: &'a ScratchLayout,
    pub entry: Entry,
    pub isa: &'a dyn TargetIsa,
    /// The bits of each constant, for the instructions that take one as a scalar.
    pub constants: FxHashMap<Val, u64>,
    values: Vec<Option<Value>>,
}

/// The function for a legal kernel.
pub fn function(
    kernel: &Kernel,
    scratch: &ScratchLayout,
    isa: &dyn TargetIsa,
) -> Result<Function, JitError> {
    let is_x86 = cfg!(target_arch = "x86_64");
    let mut signature =
        Signature::new(if is_x86 { CallConv::SystemV } else { isa.default_call_conv() });
    signature.params = vec![AbiParam::new(I64); 4];
    let mut function = Function::with_name_signature(UserFuncName::default(), signature);
    let mut cursor = FuncCursor::new(&mut function);
    let start = cursor.func.dfg.make_block();
    cursor.insert_block(start);
    let [arguments, params, piece, scratch_base] =
        [I64; 4].map(|ty| cursor.func.dfg.append_block_param(start, ty));
    let arguments = (0..kernel.arguments.len() as i32)
        .map(|position| cursor.ins().load(I64, MemFlagsData::trusted(), arguments, position * 8))
        .collect();
    let mut translator = Translator {
        cursor,
        kernel,
        scratch,
        entry: Entry { arguments, params, piece, scratch: scratch_base },
        isa,
        constants: FxHashMap::default(),
        values: vec![None; kernel.types.len()],
    };
    translator.block(&kernel.body)?;
    translator.cursor.ins().return_(&[]);
    Ok(function)
}

impl Translator<'_> {
    pub fn get(&self, value: Val) -> Value {
        self.values[value.index()].expect("a value is defined before it is read")
    }

    /// Translates a block, and gives its yields.
    fn block(&mut self, block: &Block) -> Result<Vec<Value>, JitError> {
        block.stmts.iter().try_for_each(|stmt| self.stmt(stmt))?;
        Ok(block.yields.iter().map(|&value| self.get(value)).collect())
    }

    fn stmt(&mut self, stmt: &Stmt) -> Result<(), JitError> {
        match stmt {
            Stmt::Let(value, expr) => {
                if let Expr::Const(bits) = *expr {
                    self.constants.insert(*value, bits);
                }
                self.values[value.index()] = Some(self.expr(expr, self.kernel.ty(*value))?);
            }
            Stmt::Store(access, value) => self.store(access, *value),
            // Cranelift has no such instruction.
            Stmt::Prefetch(..) => {}
            Stmt::For { counter, start, end, carries, body } => {
                let head = self.label(carries.iter().map(|carry| carry.current).chain([*counter]));
                let exit = self.label(carries.iter().map(|carry| carry.last));
                // The test is at the bottom too, so that a step takes one branch.
                let (start, end) = (self.get(*start), self.get(*end));
                self.repeat_below(start, end, &self.initial(carries), head, exit);
                self.cursor.insert_block(head);
                let next = self.block(body)?;
                let counter = self.get(*counter);
                let counter = self.cursor.ins().iadd_imm_s(counter, 1);
                self.repeat_below(counter, end, &next, head, exit);
                self.cursor.insert_block(exit);
            }
            Stmt::While { carries, test, body } => {
                let head = self.label(carries.iter().map(|carry| carry.current));
                let (step, exit) = (self.label([]), self.label([]));
                self.jump(head, &self.initial(carries));
                self.cursor.insert_block(head);
                let condition = self.block(test)?[0];
                self.cursor.ins().brif(condition, step, &[], exit, &[]);
                self.cursor.insert_block(step);
                let next = self.block(body)?;
                self.jump(head, &next);
                self.cursor.insert_block(exit);
                for carry in carries {
                    self.values[carry.last.index()] = Some(self.get(carry.current));
                }
            }
            Stmt::If { condition, results, then_block, else_block } => {
                let (then_label, else_label) = (self.label([]), self.label([]));
                let join = self.label(results.iter().copied());
                let condition = self.get(*condition);
                self.cursor.ins().brif(condition, then_label, &[], else_label, &[]);
                for (label, block) in [(then_label, then_block), (else_label, else_block)] {
                    self.cursor.insert_block(label);
                    let yields = self.block(block)?;
                    self.jump(join, &yields);
                }
                self.cursor.insert_block(join);
            }
            Stmt::Poll => {
                let (flags, offset) = (MemFlagsData::trusted(), self.kernel.params as i32 * 8);
                let address = self.cursor.ins().load(I64, flags, self.entry.params, offset);
                let is_cancelled = self.cursor.ins().atomic_load(I8, flags, address);
                let (exit, onward) = (self.label([]), self.label([]));
                self.cursor.ins().brif(is_cancelled, exit, &[], onward, &[]);
                self.cursor.insert_block(exit);
                self.cursor.ins().return_(&[]);
                self.cursor.insert_block(onward);
            }
            Stmt::Barrier => unreachable!("a CPU has no teams"),
            Stmt::Lanes(_) => unreachable!("the vector form has no lane regions"),
        }
        Ok(())
    }

    /// A block that is not yet placed, whose parameters define these values.
    fn label(&mut self, params: impl IntoIterator<Item = Val>) -> ir::Block {
        let graph = &mut self.cursor.func.dfg;
        let label = graph.make_block();
        for value in params {
            let param = graph.append_block_param(label, register_type(self.kernel.ty(value)));
            self.values[value.index()] = Some(param);
        }
        label
    }

    fn initial(&self, carries: &[Carry]) -> Vec<Value> {
        carries.iter().map(|carry| self.get(carry.initial)).collect()
    }

    fn jump(&mut self, label: ir::Block, values: &[Value]) {
        self.cursor.ins().jump(label, &block_args(values));
    }

    fn repeat_below(
        &mut self,
        counter: Value,
        end: Value,
        carries: &[Value],
        head: ir::Block,
        exit: ir::Block,
    ) {
        let again = self.cursor.ins().icmp(IntCC::SignedLessThan, counter, end);
        let with_counter = block_args(&[carries, &[counter]].concat());
        self.cursor.ins().brif(again, head, &with_counter, exit, &block_args(carries));
    }
}

fn block_args(values: &[Value]) -> Vec<BlockArg> {
    values.iter().copied().map(BlockArg::Value).collect()
}
