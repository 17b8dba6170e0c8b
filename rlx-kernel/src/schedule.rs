//! What lowering gives: launches and the control flow around them, over buffers with no address yet.

use std::sync::Arc;

use rlx_ir::custom::{Custom, Signature};
use rlx_ir::{Name, Tensor, TensorType};

use crate::costs::Effort;
use crate::ir::Kernel;
use crate::product::Product;

/// The work of one graph on one device.
#[derive(Clone, Debug)]
pub struct Schedule {
    /// Every buffer that a task names, and one for each input and each output of the graph.
    pub buffers: Vec<Buffer>,
    /// The work, in order. It writes every element of every output.
    pub tasks: Vec<Task>,
    /// The number of loop counters.
    pub counters: usize,
}

/// A position in [`Schedule::buffers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(pub usize);

/// An array in the device's memory. Two buffers that are alive together never overlap.
#[derive(Clone, Debug)]
pub struct Buffer {
    /// The name of the port that it stands for, or nothing.
    pub name: Name,
    /// Its type, which gives its size.
    pub ty: TensorType,
    /// Where its contents come from or go.
    pub origin: Origin,
}

/// What a buffer is for.
#[derive(Clone, Debug)]
pub enum Origin {
    /// The graph's input at this position. It is never written.
    Input(usize),
    /// The graph's output at this position. Tasks may read it after they have written it.
    Output(usize),
    /// Known now, and never written.
    Constant(Tensor),
    /// Alive from the first task that names it to the last, and throughout any loop that uses it
    /// if it is also used outside that loop. Its first contents do not matter.
    Temporary,
}

/// The number of steps that a loop has finished. It keeps its last value after the loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Counter(pub usize);

/// One item of work. Each finishes before the next begins.
#[derive(Clone, Debug)]
pub enum Task {
    /// Runs a kernel.
    Launch(Launch),
    /// Has a GPU's library compute a product.
    Library(LibraryCall),
    /// Calls a custom op's Rust function. Only a CPU gets this.
    Function(FunctionCall),
    /// Runs `body` `steps` times.
    Repeat {
        /// The node's name in the user's model.
        name: Name,
        /// What its launches know the step by.
        counter: Counter,
        /// It may be 0.
        steps: usize,
        /// One step.
        body: Vec<Task>,
    },
    /// Runs `test`, which writes the bool `condition`; while that holds, `body` and `test` again.
    While {
        /// The node's name in the user's model.
        name: Name,
        /// What its launches know the step by.
        counter: Counter,
        /// Runs before each step, and after the last.
        test: Vec<Task>,
        /// Holds one bool.
        condition: BufferId,
        /// One step.
        body: Vec<Task>,
    },
    /// Runs one list, chosen by the bool in `condition`.
    Branch {
        /// The node's name in the user's model.
        name: Name,
        /// Holds one bool.
        condition: BufferId,
        /// Run if it is true.
        then_tasks: Vec<Task>,
        /// Run if it is false.
        else_tasks: Vec<Task>,
    },
}

/// A product with its buffers.
#[derive(Clone, Debug)]
pub struct LibraryCall {
    /// The name of the target's library.
    pub library: &'static str,
    /// What it computes.
    pub product: Product,
    /// For the left operand, the right one and the result. They need not differ.
    pub buffers: [BufferId; 3],
}

/// A custom op's Rust function, with the buffers that it uses in place.
#[derive(Clone, Debug)]
pub struct FunctionCall<B = BufferId> {
    /// The op.
    pub op: Custom,
    /// The types that the function sees. Each has the size of its buffer.
    pub signature: Signature,
    /// What it reads.
    pub operands: Vec<B>,
    /// What it writes. These differ from each other, and from the operands.
    pub results: Vec<B>,
}

impl FunctionCall {
    /// The same call, with each buffer replaced.
    pub fn map<B>(&self, mut replace: impl FnMut(BufferId) -> B) -> FunctionCall<B> {
        let [operands, results] = [&self.operands, &self.results]
            .map(|buffers| buffers.iter().copied().map(&mut replace).collect());
        FunctionCall { op: self.op.clone(), signature: self.signature.clone(), operands, results }
    }
}

/// A kernel with its arguments.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The code. Equal kernels need to be compiled only once.
    pub kernel: Arc<Kernel>,
    /// What it does and how, for people: `dot+add+tanh, tiles 4x64`.
    pub label: String,
    /// The buffer for each of [`Kernel::arguments`]. No buffer appears twice.
    pub buffers: Vec<BufferId>,
    /// The counter whose value each [`Expr::Param`](crate::ir::Expr::Param) has.
    pub params: Vec<Counter>,
    /// The kernel runs once for each [`Expr::Piece`](crate::ir::Expr::Piece) below this, in any
    /// order or all at once. Pieces may store equal bits to one element, and may load an element
    /// that another is storing if they discard it.
    pub pieces: usize,
    /// The estimated time of all its pieces, in cycles of the device, less that of starting it.
    pub cycles: f64,
    /// On a GPU, the parts of that estimate.
    pub effort: Effort,
}
