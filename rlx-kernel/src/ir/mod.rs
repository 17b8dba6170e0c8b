//! The kernel IR: typed SSA with structured loops, and loads and stores through index expressions.
//!
//! Lowering gives the **scheduled form**, in which every value is a scalar and [`Stmt::Lanes`] marks
//! the work that is done side by side. Expanding those regions gives the **vector form**, which has
//! none of them, and may have vector values.
//!
//! A value is visible in the rest of its block, and in the blocks nested there. No expression
//! traps: one whose operands are outside its stated domain gives an unspecified value.
//!
//! On a GPU a piece may be a **team** of threads, its members, which all run the kernel. They meet
//! at a [`Stmt::Barrier`] or an [`Expr::TeamFold`], so every member must reach each of those: the
//! loops and branches around one are controlled by values that depend on no [`Expr::Member`], load
//! or team fold, except through a **vote**: a fold with `Or` over the whole team. A CPU's
//! kernels have a team of 1, and none of these constructs.

mod builder;
mod control;
mod dead_code;
mod evaluate;
mod expr;
mod fold;
mod index;
mod lockstep;
mod print;
mod races;
mod types;
mod verify;
mod walk;
mod widen;
mod word;

pub use builder::KernelBuilder;
pub use control::Control;
pub use evaluate::Fault;
pub use expr::{Access, Binary, Expr, Unary};
pub use index::Index;
use rlx_ir::DType;
pub use types::{Scalar, Type, Val};
pub use verify::{Form, VerifyError};
pub use word::Word;

/// The code that runs for one piece of a launch.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// The threads that run one piece: a power of two up to [`Kernel::MAX_TEAM`]. With 1, the pieces
    /// are independent threads, which a backend groups as it likes.
    pub team: usize,
    /// The buffers that the caller supplies. They never overlap.
    pub arguments: Vec<Argument>,
    /// Arrays that are private to one piece. Their first contents are unspecified.
    pub scratch: Vec<Scratch>,
    /// The number of [`Expr::Param`] values.
    pub params: usize,
    /// The type of indices, counters and parameters: `I64` on a CPU and `I32` on a GPU.
    pub index: Scalar,
    /// The type of each [`Val`]. Some may be unused.
    pub types: Vec<Type>,
    /// The statements.
    pub body: Block,
}

impl Kernel {
    /// The largest team on any GPU. See [`GpuTarget::largest_team`](crate::GpuTarget::largest_team).
    pub const MAX_TEAM: usize = 1024;

    /// On a GPU, each argument and each shared array starts at a multiple of so many bytes.
    pub const GPU_ALIGNMENT: usize = 16;

    /// The type of a value.
    pub fn ty(&self, value: Val) -> Type {
        self.types[value.index()]
    }

    /// The type of an array's elements.
    pub fn dtype(&self, array: Array) -> DType {
        match array {
            Array::Argument(position) => self.arguments[position].dtype,
            Array::Scratch(position) => self.scratch[position].dtype,
        }
    }

    /// Whether a value of this type is a word of an array's elements. See [`Access`].
    pub fn is_word(&self, array: Array, value: Scalar) -> bool {
        let on_cpu = self.index == Scalar::I64;
        match (self.dtype(array), value) {
            (DType::U8, Scalar::U64) => true,
            (DType::U8, Scalar::I32) => on_cpu,
            (dtype, Scalar::U64) => on_cpu && dtype.size() <= 2 && !dtype.is_float(),
            _ => false,
        }
    }

    /// How many of an array's elements each lane of a value covers.
    pub fn elements_per_lane(&self, array: Array, value: Scalar) -> usize {
        self.moved(array, value).size() / self.dtype(array).size()
    }

    /// What an access to an array moves for each lane of a value: an element, or a word.
    pub fn moved(&self, array: Array, value: Scalar) -> DType {
        if self.is_word(array, value) { value.dtype() } else { self.dtype(array) }
    }
}

/// A buffer that a kernel is given. It is aligned to its element, and often to 64 bytes. On a GPU it
/// always has [`Kernel::GPU_ALIGNMENT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Argument {
    /// The type of its elements.
    pub dtype: DType,
    /// Whether the kernel loads from it.
    pub read: bool,
    /// Whether the kernel stores to it.
    pub written: bool,
}

/// An array that is private to one piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scratch {
    /// The type of its elements.
    pub dtype: DType,
    /// The number of elements.
    pub len: usize,
    /// Whether a team has one copy, and not one for each member. Between two barriers, no member
    /// touches an element that another writes.
    pub shared: bool,
}

/// Something that loads and stores can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Array {
    /// A position in [`Kernel::arguments`].
    Argument(usize),
    /// A position in [`Kernel::scratch`].
    Scratch(usize),
}

/// Statements, and the values that they hand to the statement that holds them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Block {
    /// Run in order.
    pub stmts: Vec<Stmt>,
    /// Visible at the end of the block.
    pub yields: Vec<Val>,
}

/// A variable of a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Carry {
    /// Its value before the first step.
    pub initial: Val,
    /// Its value within a step. The body yields the next value of every carry, all at once.
    pub current: Val,
    /// Its value after the loop.
    pub last: Val,
}

/// One statement.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Stmt {
    /// Defines a value.
    Let(Val, Expr),
    /// Writes a value whose type is the register type of the array's. Narrow integers are truncated,
    /// and f16 and bf16 are rounded to nearest even.
    Store(Access, Val),
    /// Says that an element is needed soon. The index may be out of range. A backend may ignore it.
    Prefetch(Array, Index),
    /// Waits for the whole team. Orders its accesses to shared scratch, and to nothing else.
    Barrier,
    /// Ends the piece at once, with its results unfinished, if the run has been cancelled. Only a
    /// CPU has it: a GPU's launches are short, and are cancelled between them.
    Poll,
    /// Runs `body` with `counter` from `start` up to, but not including, `end`: perhaps never.
    For {
        /// Visible in `body`. It and the bounds are scalars of the index type.
        counter: Val,
        /// The counter's first value.
        start: Val,
        /// One past its last.
        end: Val,
        /// What passes from step to step.
        carries: Vec<Carry>,
        /// Yields the next value of each carry.
        body: Block,
    },
    /// Runs `test`, which yields one scalar bool; while that holds, `body` and `test` again. Both
    /// see the carries, but `body` does not see what `test` defines.
    While {
        /// What passes from step to step.
        carries: Vec<Carry>,
        /// Yields whether there is another step.
        test: Block,
        /// Yields the next value of each carry.
        body: Block,
    },
    /// Runs one block, whose yields become `results`. In vector form the condition is a scalar.
    ///
    /// In scheduled form it may differ between lanes, but then both blocks are free of stores, and
    /// `then_block` should be the rare case: it is skipped only when no lane needs it.
    If {
        /// A bool.
        condition: Val,
        /// One for each yield of either block.
        results: Vec<Val>,
        /// Runs if the condition holds.
        then_block: Block,
        /// Runs if it does not.
        else_block: Block,
    },
    /// Scheduled form only.
    Lanes(Lanes),
}

/// Runs `body` for each `lane` below `count`, all in lockstep. No lane reads what another writes.
///
/// What does not depend on `lane` is done once. The bounds of the loops inside do not depend on it,
/// nor does the test of a `While`. Where lanes store to one element, they store the same value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lanes {
    /// How the lanes are laid out.
    pub kind: LaneKind,
    /// The lane's number, of the index type.
    pub lane: Val,
    /// At least 1.
    pub count: usize,
    /// For each yield of `body`, how the lanes' values are combined, in any order, and the result.
    pub folds: Vec<(Binary, Val)>,
    /// What one lane does.
    pub body: Block,
}

/// How the lanes of a region are laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LaneKind {
    /// Each statement is repeated for each lane. These regions nest, inside or outside a `Vector`.
    Copies,
    /// The lanes fill as many vectors as they need. A `Vector` region holds no other.
    Vector,
}
