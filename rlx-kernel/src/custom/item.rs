//! What a user writes a kernel with.

use std::ops::{Deref, DerefMut};

use rlx_ir::custom::Signature;
use rlx_ir::{DType, Op, UnaryOp};

use crate::element::Elements;
use crate::ir::{Access, Array, Binary, Expr, Index, Kernel, KernelBuilder, Scalar, Val};
use crate::target::Machine;

/// How many items a kernel has, and what the scheduler should know about them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Items {
    pub(super) count: usize,
    pub(super) vectors: Option<usize>,
    pub(super) iterations: Option<usize>,
}

impl Items {
    /// The code runs once for each index below `count`, in any order or all at once.
    pub fn new(count: usize) -> Items {
        Items { count, vectors: None, iterations: None }
    }

    /// Asks a CPU to run so many vectors of items side by side, from 1 to 8. More hide latency, and
    /// need more registers.
    #[must_use]
    pub fn interleave(self, vectors: usize) -> Items {
        Items { vectors: Some(vectors), ..self }
    }

    /// States the most loop iterations that one item takes in all. Without this, a kernel whose
    /// loops the compiler cannot bound by [`Item::thread_iterations`] does not run on a GPU.
    #[must_use]
    pub fn iterations(self, most: usize) -> Items {
        Items { iterations: Some(most), ..self }
    }
}

/// Builds the scalar code of one item. It is a [`KernelBuilder`], and has
/// [`Control`](crate::ir::Control).
///
/// Operands and results are flat arrays in row-major order. Together the items write every element
/// of every result, and none reads what another writes. A load outside its array gives an
/// unspecified value, and such a store is dropped.
///
/// A CPU runs items in vector lanes if they can keep in step: no loop's bounds or test differ
/// between items (see [`most`](Item::most)), and no store is under an `if_else` that does (give it a
/// mask). Other kernels run one item at a time.
pub struct Item<'a> {
    builder: KernelBuilder,
    signature: &'a Signature,
    machine: Machine,
    dtypes: &'a [DType],
    maxima: Vec<Maximum>,
}

/// A call of [`Item::most`]. The parameter of the same number stands for its result.
pub(super) struct Maximum {
    pub value: Val,
    /// A scratch array that the value is stored to, which keeps it alive and has it verified.
    pub anchor: Array,
}

impl<'a> Item<'a> {
    pub(super) fn new(signature: &'a Signature, machine: Machine, dtypes: &'a [DType]) -> Self {
        let mut builder = KernelBuilder::new(machine.index());
        for (types, written) in [(&signature.operands, false), (&signature.results, true)] {
            types.iter().for_each(|ty| _ = builder.argument(ty.dtype, written));
        }
        Item { builder, signature, machine, dtypes, maxima: Vec::new() }
    }

    pub(super) fn finish(self) -> (Kernel, Vec<Maximum>) {
        (self.builder.finish(), self.maxima)
    }

    /// The types and the attributes.
    pub fn signature(&self) -> &'a Signature {
        self.signature
    }

    /// Whether the target is a CPU or a GPU, and its limits.
    pub fn machine(&self) -> Machine {
        self.machine
    }

    /// Whether the target has a type. WebGPU has no f64, and may have no 64-bit integers.
    pub fn supports(&self, dtype: DType) -> bool {
        self.dtypes.contains(&dtype)
    }

    /// The loop iterations, in all, that one item may take. A CPU has no limit.
    pub fn thread_iterations(&self) -> Option<usize> {
        match self.machine {
            Machine::Cpu(_) => None,
            Machine::Gpu(gpu) => Some(gpu.thread_iterations),
        }
    }

    /// Which item this is, as a value of the [index type](KernelBuilder::index_type).
    pub fn index(&mut self) -> Val {
        self.builder.expr(Expr::Piece, self.machine.index())
    }

    /// The array of an operand.
    ///
    /// # Panics
    /// If there is no such operand. Like any panic in a kernel, that becomes an error.
    pub fn operand(&self, position: usize) -> Array {
        assert!(position < self.signature.operands.len(), "there is no operand {position}");
        Array::Argument(position)
    }

    /// The array of a result.
    ///
    /// # Panics
    /// If there is no such result.
    pub fn result(&self, position: usize) -> Array {
        assert!(position < self.signature.results.len(), "there is no result {position}");
        Array::Argument(self.signature.operands.len() + position)
    }

    /// Loads one element, with no mask.
    pub fn get(&mut self, array: Array, index: impl Into<Index>) -> Val {
        self.builder.load(Access::new(array, index.into()))
    }

    /// Stores one element, with no mask.
    pub fn set(&mut self, array: Array, index: impl Into<Index>, value: Val) {
        self.builder.store(Access::new(array, index.into()), value);
    }

    /// Loads a little-endian `U32` or `U64` from any position in an array of u8.
    pub fn load_word(&mut self, first: Access, word: Scalar) -> Val {
        if self.moves_whole(&first, word) {
            return self.expr(Expr::Load(first), word);
        }
        (0..word.size()).fold(self.int(word, 0), |sum, position| {
            let byte = self.load(byte_of(&first, position));
            let (byte, bits) = (self.convert(byte, word), self.int(word, 8 * position as i64));
            let placed = self.binary(Binary::ShiftLeft, byte, bits);
            self.binary(Binary::Or, sum, placed)
        })
    }

    /// Stores a `U32` or `U64`, little-endian, at any position in an array of u8.
    pub fn store_word(&mut self, first: Access, value: Val) {
        let word = self.ty(value).scalar;
        if self.moves_whole(&first, word) {
            return self.store(first, value);
        }
        for position in 0..word.size() {
            let bits = self.int(word, 8 * position as i64);
            let shifted = self.binary(Binary::ShiftRight, value, bits);
            let byte = self.convert(shifted, Scalar::U32);
            self.store(byte_of(&first, position), byte);
        }
    }

    /// Whether one access can move a word. The bytes of an item's scratch are not side by side.
    fn moves_whole(&self, first: &Access, word: Scalar) -> bool {
        let is_narrow = matches!(self.machine, Machine::Gpu(gpu) if gpu.access_bytes < word.size());
        word == Scalar::U64 && !is_narrow && matches!(first.array, Array::Argument(_))
    }

    /// A function of the graph, such as `Exp` or `Tanh`, as the compiler's own kernels compute it.
    pub fn math(&mut self, op: UnaryOp, x: Val) -> Val {
        self.elementwise(&Op::Unary(op), self.ty(x).scalar.dtype(), &[x])
    }

    /// Any elementwise op of the graph, on single elements. `dtype` is that of its last operand.
    pub fn elementwise(&mut self, op: &Op, dtype: DType, operands: &[Val]) -> Val {
        Elements { builder: &mut self.builder, machine: self.machine }.apply(op, dtype, operands)
    }

    /// The greatest of a value of the index type over the items that run in step. On a GPU that is
    /// the item's own value.
    ///
    /// A loop whose length differs between items runs to `most(length)`, and masks or selects away
    /// the steps past its own. The value may depend on the item's index and on operands, but not on
    /// a loop or branch.
    pub fn most(&mut self, value: Val) -> Val {
        if !matches!(self.machine, Machine::Cpu(cpu) if cpu.vector_bytes > 0) {
            return value;
        }
        let anchor = self.builder.scratch(self.machine.index().dtype(), 1);
        self.set(anchor, Index::constant(0), value);
        self.maxima.push(Maximum { value, anchor });
        self.builder.param()
    }
}

fn byte_of(first: &Access, position: usize) -> Access {
    let index = first.index.clone().plus(&Index::constant(position as i64), 1);
    Access { index, ..first.clone() }
}

impl Deref for Item<'_> {
    type Target = KernelBuilder;

    fn deref(&self) -> &KernelBuilder {
        &self.builder
    }
}

impl DerefMut for Item<'_> {
    fn deref_mut(&mut self) -> &mut KernelBuilder {
        &mut self.builder
    }
}

impl AsMut<KernelBuilder> for Item<'_> {
    fn as_mut(&mut self) -> &mut KernelBuilder {
        &mut self.builder
    }
}
