//! Selects the instructions for a kernel, statement by statement.

mod arithmetic;
mod compare;
mod control;
mod convert;
mod instruction;
mod lanes;
mod memory;
mod opcodes;
mod shuffle;
mod value;

use iced_x86::Mnemonic;
pub(crate) use opcodes::{supports, supports_access};
use regalloc2::{Operand, VReg};
use rlx_kernel::ir::{Block, Expr, Kernel, Scalar, Stmt, Type, Val};
use rustc_hash::FxHashMap;
use value::{Life, Source, Value};

use super::Isa;
use super::function::{Function, Instruction};
use super::invariants::Name;
use super::operation::{Address, Base};
use super::registers::{GENERAL, INCOMING};
use super::usage::Usage;
use crate::jit::ScratchLayout;

pub fn select(kernel: &Kernel, scratch: &ScratchLayout, isa: Isa) -> Function {
    let mut function = Function::new(isa);
    function.begin(&[], false);
    let incoming =
        INCOMING.map(|register| Operand::reg_fixed_def(function.fresh(GENERAL), register));
    function.push(Instruction::Entry, &incoming);
    let [arguments, params, piece, scratch_base] = incoming.map(Operand::vreg);
    let mut selector = Selector {
        kernel,
        scratch,
        isa,
        usage: Usage::of(kernel, isa),
        function,
        values: FxHashMap::default(),
        params,
        piece,
        current: None,
        loops_entered: 0,
        cold: false,
    };
    selector.values.insert(Name::Scratch, Value::register(Scalar::I64, scratch_base));
    for position in 0..kernel.arguments.len() {
        let base = selector.in_register(table_entry(arguments, position));
        selector.values.insert(Name::Argument(position), base);
    }
    selector.statements(&kernel.body);
    selector.function.push(Instruction::Return, &[]);
    selector.function
}

struct Selector<'k> {
    kernel: &'k Kernel,
    scratch: &'k ScratchLayout,
    isa: Isa,
    usage: Usage<'k>,
    function: Function,
    values: FxHashMap<Name, Value>,
    params: VReg,
    piece: VReg,
    /// The value whose `Let` is being selected.
    current: Option<Val>,
    loops_entered: usize,
    cold: bool,
}

impl<'k> Selector<'k> {
    fn statements(&mut self, block: &Block) {
        for stmt in &block.stmts {
            match stmt {
                Stmt::Let(value, _) if self.usage.facts[value.index()].deferred => {}
                Stmt::Let(value, expr) => {
                    self.current = Some(*value);
                    let result = match self.usage.facts[value.index()].bitwise {
                        Some(bitwise) => self.bitwise(bitwise),
                        None => self.expression(expr, self.kernel.ty(*value)),
                    };
                    let result = self.in_register(result);
                    self.values.insert(Name::Value(*value), result);
                    self.current = None;
                }
                Stmt::Store(access, value) => self.store(access, *value),
                Stmt::Prefetch(array, index) => self.prefetch(*array, index),
                Stmt::For { counter, start, end, carries, body } => {
                    self.for_loop(*counter, *start..*end, carries, body);
                }
                Stmt::While { carries, test, body } => self.while_loop(carries, test, body),
                Stmt::If { condition, results, then_block, else_block } => {
                    self.if_else(*condition, results, then_block, else_block);
                }
                Stmt::Poll => self.poll(),
                Stmt::Barrier => unreachable!("a CPU has no teams"),
                Stmt::Lanes(_) => unreachable!("the vector form has no lane regions"),
            }
        }
    }

    fn expression(&mut self, expr: &Expr, ty: Type) -> Value {
        match *expr {
            Expr::Const(bits) if ty.is_vector() && ty.scalar == Scalar::Bool && bits != 0 => {
                Value::all_ones(ty)
            }
            Expr::Const(bits) => Value::constant(ty, bits),
            Expr::Param(position) => table_entry(self.params, position),
            Expr::Piece => Value::register(ty, self.piece),
            Expr::Load(ref access) => self.load(access, ty),
            Expr::Fma(a, b, c) => self.fma(a, b, c),
            Expr::Pack(ref lanes) => self.gather(lanes),
            Expr::Select(condition, a, b) => self.select(condition, a, b),
            _ => {
                let operands: Vec<Value> =
                    expr.operands().into_iter().map(|v| self.get(v)).collect();
                self.apply(expr, ty, &operands)
            }
        }
    }

    /// An expression that does not care how its operands were made.
    fn apply(&mut self, expr: &Expr, ty: Type, operands: &[Value]) -> Value {
        match (expr, operands) {
            (&Expr::Unary(op, _), &[x]) => self.unary(op, x),
            (&Expr::Binary(op, ..), &[a, b]) => self.binary(op, a, b),
            (&Expr::Compare(op, ..), &[a, b]) => self.compare(op, a, b),
            (Expr::Scale(..), &[x, n]) => self.op(opcodes::float(opcodes::SCALE, ty), ty, &[x, n]),
            (Expr::DotBytes(..), &[a, b, sum]) => {
                let a = self.in_register(a);
                self.update(Mnemonic::Vpdpbusd, sum, &[a, b])
            }
            (&Expr::Packed(dtype, op, ..), &[a, b]) => {
                self.op(opcodes::packed(op, dtype), ty, &[a, b])
            }
            (Expr::Shuffle(_, _, lanes), &[a, b]) => self.shuffle([a, b], lanes),
            (Expr::Convert(_), &[x]) => self.convert(x, ty.scalar),
            (Expr::Bitcast(_), &[x]) => self.bitcast(x, ty.scalar),
            (&Expr::Narrow(dtype, _), &[x]) => self.narrow(dtype, x),
            (Expr::Splat(_), &[x]) => self.splat(x, ty),
            (&Expr::Extract(_, lane), &[x]) => self.extract(x, lane),
            (Expr::LanesBelow(_), &[bound]) => self.lanes_below(bound, ty),
            (&Expr::Fold(op, _), &[x]) => self.fold(op, x),
            _ => unreachable!("{expr:?} is selected from its definition"),
        }
    }

    /// The expression that the reader of a value is left to emit, if there is one.
    fn deferred(&self, value: Val) -> Option<&'k Expr> {
        let facts = self.usage.facts[value.index()];
        facts.definition.filter(|_| facts.deferred)
    }

    fn get(&mut self, value: Val) -> Value {
        if let Some(expr) = self.deferred(value) {
            return self.expression(expr, self.kernel.ty(value));
        }
        let last_read_at = self.usage.facts[value.index()].last_read_at;
        let life = match self.current.map(|reader| self.usage.facts[reader.index()]) {
            Some(reader) if last_read_at > reader.defined_at => Life::Continues,
            Some(reader) if reader.replaces == Some(value) => Life::Replaced,
            _ => Life::Ends,
        };
        Value { life, ..self.values[&Name::Value(value)] }
    }
}

/// An entry of the caller's array of pointers or of parameters.
fn table_entry(table: VReg, position: usize) -> Value {
    Value::memory(Scalar::I64, Address::new(Base::Register(table), position * 8))
}
