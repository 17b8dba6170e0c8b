//! The items of work in a plan, and what each reads and writes.

use std::sync::Arc;

use rlx_ir::Name;
use rlx_kernel::ir::{Argument, Kernel};
use rlx_kernel::{Counter, Effort, FunctionCall, Product};

use crate::{HostOpDesc, Slot};

/// One item of work. Each finishes before the next begins.
///
/// Host ops are never nested in another thunk.
#[derive(Clone, Debug)]
pub enum Thunk {
    /// Runs a kernel.
    Launch(Launch),
    /// Has a GPU's library compute a product.
    Library(Box<LibraryCall>),
    /// Calls a custom op's Rust function on slots in place: a host op of the CPU, which needs no
    /// staging and so may be nested.
    Function(Box<FunctionCall<Slot>>),
    /// Runs `body` `steps` times.
    Repeat {
        /// That of its node in the user's model, or nothing.
        name: Name,
        /// Holds the number of the step, and afterwards `steps`.
        counter: Counter,
        /// It may be 0.
        steps: usize,
        /// One step.
        body: Vec<Thunk>,
    },
    /// Runs `test`, which writes the bool `condition`; while that holds, `body` and `test` again.
    While {
        /// That of its node in the user's model, or nothing.
        name: Name,
        /// Holds the number of the steps that have finished.
        counter: Counter,
        /// Runs once more than the body.
        test: Vec<Thunk>,
        /// Whether there is another step.
        condition: Slot,
        /// One step.
        body: Vec<Thunk>,
    },
    /// Runs one list, chosen by the bool in `condition`.
    Branch {
        /// That of its node in the user's model, or nothing.
        name: Name,
        /// An earlier thunk has written it.
        condition: Slot,
        /// The list for true.
        then_thunks: Vec<Thunk>,
        /// The list for false.
        else_thunks: Vec<Thunk>,
    },
    /// Runs a graph on the host. The executor does this, so a device skips it.
    HostOp(HostOpDesc),
}

/// A kernel with its arguments.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The code. Equal kernels need to be compiled only once.
    pub kernel: Arc<Kernel>,
    /// What it does and how, for people.
    pub label: String,
    /// The slot for each of [`Kernel::arguments`]. They do not overlap.
    pub slots: Vec<Slot>,
    /// The counter whose value each of the kernel's parameters has.
    pub params: Vec<Counter>,
    /// The kernel runs once for each piece below this, in any order or all at once.
    ///
    /// Pieces may meet in an element in two ways, neither of which can change a result. Several may
    /// store the same bits to it, as they do for a carry that has no lane. And one may load it while
    /// another writes it, and discard what it loaded.
    pub pieces: usize,
    /// The estimated time of all its pieces, in cycles of the device, less that of starting it.
    pub cycles: f64,
    /// On a GPU, the parts of that estimate.
    pub effort: Effort,
}

/// A product with its slots, which need not differ.
#[derive(Clone, Debug)]
pub struct LibraryCall {
    /// The name of the target's library.
    pub library: &'static str,
    /// Its sizes, and where each matrix lies in its slot.
    pub product: Product,
    /// Holds the left operand.
    pub left: Slot,
    /// Holds the right operand.
    pub right: Slot,
    /// Takes the result.
    pub result: Slot,
}

/// A thunk that gives a device work of its own.
#[derive(Clone, Copy, Debug)]
pub enum Call<'a> {
    /// A kernel.
    Launch(&'a Launch),
    /// A library's product.
    Library(&'a LibraryCall),
}

impl Call<'_> {
    /// Those of a launch. A library's call is one piece.
    pub fn pieces(self) -> usize {
        match self {
            Call::Launch(launch) => launch.pieces,
            Call::Library(_) => 1,
        }
    }
}

impl Launch {
    fn slots_where(&self, wanted: impl Fn(&Argument) -> bool) -> Vec<&Slot> {
        let pairs = self.slots.iter().zip(&self.kernel.arguments);
        pairs.filter(|(_, argument)| wanted(argument)).map(|(slot, _)| slot).collect()
    }
}

impl Thunk {
    /// The slots that it reads itself. Nested thunks declare their own.
    pub fn reads(&self) -> Vec<&Slot> {
        match self {
            Thunk::Launch(launch) => launch.slots_where(|argument| argument.read),
            Thunk::Library(call) => vec![&call.left, &call.right],
            Thunk::Function(call) => call.operands.iter().collect(),
            Thunk::Repeat { .. } => Vec::new(),
            Thunk::While { condition, .. } | Thunk::Branch { condition, .. } => vec![condition],
            Thunk::HostOp(op) => op.operands().iter().collect(),
        }
    }

    /// The slots that it writes itself, wholly or in part. Nested thunks declare their own.
    pub fn writes(&self) -> Vec<&Slot> {
        match self {
            Thunk::Launch(launch) => launch.slots_where(|argument| argument.written),
            Thunk::Library(call) => vec![&call.result],
            Thunk::Function(call) => call.results.iter().collect(),
            Thunk::Repeat { .. } | Thunk::While { .. } | Thunk::Branch { .. } => Vec::new(),
            Thunk::HostOp(op) => op.results().iter().collect(),
        }
    }

    /// The lists nested directly in it, each with its role.
    pub(crate) fn nested(&self) -> Vec<(&'static str, &[Thunk])> {
        match self {
            Thunk::Launch(_) | Thunk::Library(_) | Thunk::Function(_) | Thunk::HostOp(_) => {
                Vec::new()
            }
            Thunk::Repeat { body, .. } => vec![("body", body)],
            Thunk::While { test, body, .. } => vec![("test", test), ("body", body)],
            Thunk::Branch { then_thunks, else_thunks, .. } => {
                vec![("then", then_thunks), ("else", else_thunks)]
            }
        }
    }
}
