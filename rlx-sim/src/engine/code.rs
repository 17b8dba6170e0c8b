//! A kernel in the form that the engine runs: each op looked up, and each block priced.

use rlx_ir::CompareOp;
use rlx_kernel::ir::{self, Array, Binary, Expr, Kernel, Stmt, Val};

use super::formulas::{self, Formula, Gather, Scatter};
use super::registers::Register;
use crate::timing::{Price, Processor};

/// What [`Code::statements`] takes a loop of unknown length for.
const TYPICAL_STEPS: usize = 1024;

/// A kernel, made ready for one processor.
pub(crate) struct Code {
    pub(super) team: usize,
    pub(super) scratch: Vec<ir::Scratch>,
    /// The lanes of its widest value.
    pub(super) lanes: usize,
    pub(super) registers: usize,
    pub(super) body: Block,
    /// Roughly the statements that one thread runs. The clock does not depend on it.
    pub statements: u64,
}

pub(super) struct Block {
    pub steps: Vec<Step>,
    pub yields: Vec<Register>,
    /// Without that of the blocks nested in it.
    pub price: Price,
}

/// The first register of a variant is its result.
pub(super) enum Step {
    Compute(Register, Formula, [Register; 3]),
    Const(Register, u64),
    Param(Register, usize),
    Piece(Register),
    Member(Register),
    /// Combines each group of so many threads or lanes. Of a vector, only the first group counts.
    Fold {
        total: Register,
        value: Register,
        combine: Formula,
        width: usize,
        is_team: bool,
    },
    Pack(Register, Vec<Register>),
    Extract(Register, Register, usize),
    Shuffle(Register, [Register; 2], Vec<u8>),
    LanesBelow(Register, Register),
    Load(Register, Box<Access>),
    Store(Box<Access>, Register),
    Loop(Box<Loop>),
    Branch(Box<Branch>),
}

pub(super) struct Access {
    pub array: Array,
    /// Each value with its stride in bytes.
    pub terms: Vec<(Register, i64)>,
    /// In bytes.
    pub offset: i64,
    /// Whether the terms are `I32`, and so have to be extended.
    pub is_narrow: bool,
    pub mask: Option<Register>,
    pub lanes: usize,
    /// The bytes of one element of the array.
    pub element: usize,
    /// The bytes that one lane moves.
    pub moved: usize,
    pub gather: Gather,
    pub scatter: Scatter,
}

/// A `While`, or a `For` whose counter has become its last carry.
pub(super) struct Loop {
    pub initial: Vec<Register>,
    pub current: Vec<Register>,
    pub last: Vec<Register>,
    /// Whether the body yields a carry, which another's next value could overwrite too early.
    pub yields_carry: bool,
    pub test: Block,
    pub body: Block,
}

pub(super) struct Branch {
    pub condition: Register,
    pub results: Vec<Register>,
    pub then_block: Block,
    pub else_block: Block,
}

impl Code {
    /// Takes a kernel in scheduled form.
    pub fn new(kernel: &Kernel, processor: &Processor) -> Code {
        let kernel = &rlx_kernel::vectorize(kernel, processor.vector_bytes);
        let named = vec![None; kernel.types.len()];
        let mut translator = Translator { kernel, processor, named, registers: 0, lanes: 1 };
        let body = translator.block(&kernel.body, &[]);
        let Translator { registers, lanes, .. } = translator;
        let (team, scratch) = (kernel.team, kernel.scratch.clone());
        let statements = rlx_runtime::gpu::Work::of(kernel, TYPICAL_STEPS).statements;
        Code { team, scratch, lanes, registers, body, statements }
    }
}

struct Translator<'a> {
    kernel: &'a Kernel,
    processor: &'a Processor,
    /// The register of each value.
    named: Vec<Option<Register>>,
    registers: usize,
    lanes: usize,
}

impl Translator<'_> {
    fn fresh(&mut self) -> Register {
        self.registers += 1;
        Register(self.registers - 1)
    }

    fn define(&mut self, value: Val) -> Register {
        let register = self.fresh();
        self.named[value.index()] = Some(register);
        self.lanes = self.lanes.max(self.kernel.ty(value).lanes);
        register
    }

    fn get(&self, value: Val) -> Register {
        self.named[value.index()].expect("a value is defined before it is read")
    }

    /// `carries` are those of the loop whose body it is.
    fn block(&mut self, block: &ir::Block, carries: &[ir::Carry]) -> Block {
        let steps = block.stmts.iter().filter_map(|stmt| self.step(stmt)).collect();
        let yields = block.yields.iter().map(|&value| self.get(value)).collect();
        Block { steps, yields, price: self.processor.price(self.kernel, block, carries) }
    }

    fn step(&mut self, stmt: &Stmt) -> Option<Step> {
        Some(match stmt {
            Stmt::Let(value, expr) => self.definition(*value, expr),
            Stmt::Store(access, value) => {
                Step::Store(self.access(access, *value), self.get(*value))
            }
            // The threads of a batch are in lockstep, so they are always met. Every loop polls.
            Stmt::Prefetch(..) | Stmt::Barrier | Stmt::Poll => return None,
            Stmt::For { counter, start, end, carries, body } => {
                Step::Loop(self.counted_loop(*counter, *start..*end, carries, body))
            }
            Stmt::While { carries, test, body } => {
                Step::Loop(self.repeated(carries, Some(test), body))
            }
            Stmt::If { condition, results, then_block, else_block } => {
                Step::Branch(Box::new(Branch {
                    condition: self.get(*condition),
                    then_block: self.block(then_block, &[]),
                    else_block: self.block(else_block, &[]),
                    results: results.iter().map(|&result| self.define(result)).collect(),
                }))
            }
            Stmt::Lanes(_) => unreachable!("the vector form has no lane regions"),
        })
    }

    fn definition(&mut self, value: Val, expr: &Expr) -> Step {
        let (result, scalar) = (self.define(value), self.kernel.ty(value).scalar);
        let fold = |op, value, width, is_team| {
            let combine = formulas::binary(op, scalar);
            Step::Fold { total: result, value: self.get(value), combine, width, is_team }
        };
        match *expr {
            Expr::Const(bits) => Step::Const(result, bits),
            Expr::Param(position) => Step::Param(result, position),
            Expr::Piece => Step::Piece(result),
            Expr::Member => Step::Member(result),
            Expr::TeamFold(op, value, width) => fold(op, value, width, true),
            Expr::Fold(op, vector) => fold(op, vector, self.kernel.ty(vector).lanes, false),
            Expr::Load(ref access) => Step::Load(result, self.access(access, value)),
            Expr::Pack(ref lanes) => {
                Step::Pack(result, lanes.iter().map(|&lane| self.get(lane)).collect())
            }
            Expr::Extract(vector, lane) => Step::Extract(result, self.get(vector), lane),
            Expr::Shuffle(a, b, ref lanes) => {
                Step::Shuffle(result, [self.get(a), self.get(b)], lanes.clone())
            }
            Expr::LanesBelow(bound) => Step::LanesBelow(result, self.get(bound)),
            _ => {
                let operands = expr.operands();
                let last = operands[operands.len() - 1];
                let formula = formulas::formula(expr, self.kernel.ty(last).scalar, scalar);
                let operand = |position| self.get(*operands.get(position).unwrap_or(&last));
                Step::Compute(result, formula, std::array::from_fn(operand))
            }
        }
    }

    fn access(&self, access: &ir::Access, data: Val) -> Box<Access> {
        let ir::Type { scalar, lanes } = self.kernel.ty(data);
        let moved = self.kernel.moved(access.array, scalar);
        let element = self.kernel.dtype(access.array).size();
        let in_bytes = |elements: i64| elements.wrapping_mul(element as i64);
        let terms = access.index.terms.iter();
        let (gather, scatter) = formulas::movers(moved);
        Box::new(Access {
            array: access.array,
            terms: terms.map(|&(value, stride)| (self.get(value), in_bytes(stride))).collect(),
            offset: in_bytes(access.index.offset),
            is_narrow: self.kernel.index == ir::Scalar::I32,
            mask: access.mask.map(|mask| self.get(mask)),
            lanes,
            element,
            moved: moved.size(),
            gather,
            scatter,
        })
    }

    fn repeated(
        &mut self,
        carries: &[ir::Carry],
        test: Option<&ir::Block>,
        body: &ir::Block,
    ) -> Box<Loop> {
        let initial = carries.iter().map(|carry| self.get(carry.initial)).collect();
        let current: Vec<_> = carries.iter().map(|carry| self.define(carry.current)).collect();
        let first_inside = self.registers;
        let test = self.block(test.unwrap_or(&ir::Block::default()), &[]);
        let body = self.block(body, carries);
        let carried = first_inside - current.len()..first_inside;
        let yields_carry = body.yields.iter().any(|next| carried.contains(&next.0));
        let last = carries.iter().map(|carry| self.define(carry.last)).collect();
        Box::new(Loop { initial, current, last, yields_carry, test, body })
    }

    fn counted_loop(
        &mut self,
        counter: Val,
        bounds: std::ops::Range<Val>,
        carries: &[ir::Carry],
        body: &ir::Block,
    ) -> Box<Loop> {
        let (counter, end) = (self.define(counter), self.get(bounds.end));
        let mut counted = self.repeated(carries, None, body);
        let [goes_on, one, next, last] = std::array::from_fn(|_| self.fresh());
        let is_below = formulas::compare(CompareOp::Lt, self.kernel.index);
        let add = formulas::binary(Binary::Add, self.kernel.index);
        counted.test.steps.push(Step::Compute(goes_on, is_below, [counter, end, end]));
        counted.test.yields.push(goes_on);
        counted.body.steps.push(Step::Const(one, 1));
        counted.body.steps.push(Step::Compute(next, add, [counter, one, one]));
        counted.body.yields.push(next);
        counted.initial.push(self.get(bounds.start));
        counted.current.push(counter);
        counted.last.push(last);
        counted
    }
}
