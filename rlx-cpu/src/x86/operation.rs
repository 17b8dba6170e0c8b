//! One machine instruction, over virtual or physical registers `R`.

use iced_x86::{Code, Mnemonic};
use rlx_ir::CompareOp;

use super::registers::View;

#[derive(Clone, Debug)]
pub struct Operation<R> {
    pub mnemonic: Mnemonic,
    /// In Intel's order.
    pub arguments: Vec<Argument<R>>,
    pub mask: Option<WriteMask<R>>,
    /// Whether the memory argument is one element, for every lane.
    pub broadcast: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Argument<R> {
    Register(View, R),
    /// The view is that of the register which could stand in its place.
    Memory(View, Address<R>),
    Immediate(i64),
}

#[derive(Clone, Copy, Debug)]
pub struct WriteMask<R> {
    pub register: R,
    /// Whether the other lanes become zero, rather than keep their values.
    pub zeroing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address<R> {
    pub base: Base<R>,
    /// A register, and its scale of 1, 2, 4 or 8.
    pub index: Option<(R, u32)>,
    pub offset: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base<R> {
    Register(R),
    /// The stack frame, which is aligned to 64 bytes.
    Frame,
    /// The constants, which are aligned likewise.
    Pool,
}

impl<R> Operation<R> {
    pub fn new(mnemonic: Mnemonic, arguments: impl Into<Vec<Argument<R>>>) -> Self {
        Operation { mnemonic, arguments: arguments.into(), mask: None, broadcast: false }
    }
}

impl<R: Copy> Address<R> {
    pub fn new(base: Base<R>, offset: usize) -> Self {
        Address { base, index: None, offset: offset as i32 }
    }

    pub fn registers(self) -> impl Iterator<Item = R> {
        let base = if let Base::Register(base) = self.base { Some(base) } else { None };
        base.into_iter().chain(self.index.map(|index| index.0))
    }

    pub fn map<S>(self, f: impl Fn(R) -> S) -> Address<S> {
        let base = match self.base {
            Base::Register(base) => Base::Register(f(base)),
            Base::Frame => Base::Frame,
            Base::Pool => Base::Pool,
        };
        let index = self.index.map(|(index, scale)| (f(index), scale));
        Address { base, index, offset: self.offset }
    }
}

/// A test of the flags, as a jump or a conditional move makes it.
#[derive(Clone, Copy, Debug)]
pub struct Condition {
    /// The relation that holds if the flags come from `cmp`.
    pub relation: CompareOp,
    pub signed: bool,
}

impl Condition {
    pub const ZERO: Condition = Condition::unsigned(CompareOp::Eq);
    pub const NOT_ZERO: Condition = Condition::unsigned(CompareOp::Ne);
    pub const CARRY: Condition = Condition::unsigned(CompareOp::Lt);

    pub const fn unsigned(relation: CompareOp) -> Condition {
        Condition { relation, signed: false }
    }

    pub fn negated(self) -> Condition {
        use CompareOp::*;
        let relation = match self.relation {
            Eq => Ne,
            Ne => Eq,
            Lt => Ge,
            Le => Gt,
            Gt => Le,
            Ge => Lt,
        };
        Condition { relation, ..self }
    }

    pub fn jump(self) -> Code {
        self.instructions().0
    }

    pub fn conditional_move(self) -> Mnemonic {
        self.instructions().1
    }

    fn instructions(self) -> (Code, Mnemonic) {
        use CompareOp::*;
        match (self.relation, self.signed) {
            (Eq, _) => (Code::Je_rel32_64, Mnemonic::Cmove),
            (Ne, _) => (Code::Jne_rel32_64, Mnemonic::Cmovne),
            (Lt, true) => (Code::Jl_rel32_64, Mnemonic::Cmovl),
            (Le, true) => (Code::Jle_rel32_64, Mnemonic::Cmovle),
            (Gt, true) => (Code::Jg_rel32_64, Mnemonic::Cmovg),
            (Ge, true) => (Code::Jge_rel32_64, Mnemonic::Cmovge),
            (Lt, false) => (Code::Jb_rel32_64, Mnemonic::Cmovb),
            (Le, false) => (Code::Jbe_rel32_64, Mnemonic::Cmovbe),
            (Gt, false) => (Code::Ja_rel32_64, Mnemonic::Cmova),
            (Ge, false) => (Code::Jae_rel32_64, Mnemonic::Cmovae),
        }
    }
}
