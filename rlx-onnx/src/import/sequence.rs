//! ONNX's sequences of tensors, which exist only during the import.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use rlx_ir::{Builder, DType, Value};

use crate::Result;
use crate::error::{ensure, invalid};
use crate::file::Narrow;

/// What a name in a graph stands for.
#[derive(Clone)]
pub enum Item {
    Tensor(Value),
    Sequence(Sequence),
    /// A tensor of a narrow type, in the type that holds that. Only a few ops take one.
    Narrow(Value, Narrow),
    /// An optional without an element.
    Absent,
}

impl Item {
    /// The tensor, if it is one.
    pub fn tensor(&self) -> Option<Value> {
        match self {
            Item::Tensor(value) => Some(*value),
            _ => None,
        }
    }

    /// What an error calls an item of this kind, with advice where a tensor was expected.
    pub fn kind(&self) -> &'static str {
        match self {
            Item::Tensor(_) => "a tensor",
            Item::Sequence(_) => {
                "a sequence\n  help: ConcatFromSequence, which `torch.stack` and `torch.cat` \
                 export as, makes one of it"
            }
            Item::Narrow(..) => {
                "one of floats under 16 bits or integers under 8\n  \
                 help: DequantizeLinear or Cast widens it"
            }
            Item::Absent => "an empty optional",
        }
    }
}

/// A list of tensors. It is kept as blocks, each of which stacks elements along its leading axis,
/// so the graph does not grow with the number of a loop's steps or of a tensor's rows.
#[derive(Clone)]
pub struct Sequence {
    pub dtype: DType,
    /// In a loop's body, the carry whose elements from earlier steps come before the blocks.
    pub continues: Option<Carry>,
    /// It has the first `count` of these. Longer sequences share them, so appending copies nothing.
    blocks: Rc<RefCell<Vec<Block>>>,
    count: usize,
}

/// A carry of one of the loops that are being imported.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Carry {
    pub nesting: usize,
    pub position: usize,
}

#[derive(Clone)]
struct Block {
    rows: Value,
    /// Where its elements lie among those of all the blocks. It is not empty.
    positions: Range<usize>,
}

impl Sequence {
    /// A sequence with no blocks.
    pub fn new(dtype: DType, continues: Option<Carry>) -> Sequence {
        Sequence { dtype, continues, blocks: Rc::default(), count: 0 }
    }

    /// Appends each index of the leading axis of `rows`.
    pub fn extend(&mut self, b: &Builder, rows: Value) -> Result<()> {
        let (expected, found) = (self.dtype, b.dtype(rows));
        ensure!(expected == found, "expected an element of type {expected}, found {found}");
        let start = self.elements_in_blocks();
        let end = start.checked_add(b.shape(rows)[0]).filter(|&end| i64::try_from(end).is_ok());
        let positions = start..end.ok_or_else(|| invalid!("the sequence is too long"))?;
        if positions.is_empty() {
            return Ok(());
        }
        if self.blocks.borrow().len() > self.count {
            let own = self.blocks.borrow()[..self.count].to_vec();
            self.blocks = Rc::new(RefCell::new(own));
        }
        self.blocks.borrow_mut().push(Block { rows, positions });
        self.count += 1;
        Ok(())
    }

    /// The number of elements. Whatever reads a sequence asks this first.
    pub fn length(&self) -> Result<usize> {
        ensure!(
            self.continues.is_none(),
            "a sequence that a loop changes can only be appended to inside that loop\n  \
             help: carry what the next step reads as a tensor"
        );
        Ok(self.elements_in_blocks())
    }

    /// The blocks, in order.
    pub fn blocks(&self) -> Vec<Value> {
        self.blocks.borrow()[..self.count].iter().map(|block| block.rows).collect()
    }

    /// The blocks, cut down to the elements at these positions.
    pub fn part(&self, b: &mut Builder, wanted: Range<usize>) -> Result<Vec<Value>> {
        let blocks = &self.blocks.borrow()[..self.count];
        let first = blocks.partition_point(|block| block.positions.end <= wanted.start);
        let cut = |Block { rows, positions }: &Block| {
            let (start, end) = (wanted.start.max(positions.start), wanted.end.min(positions.end));
            Ok(b.slice_axis(*rows, 0, start - positions.start..end - positions.start)?)
        };
        blocks[first..]
            .iter()
            .take_while(|block| block.positions.start < wanted.end)
            .map(cut)
            .collect()
    }

    /// The blocks as one, if there are any and all their elements have one shape.
    pub fn stacked(&self, b: &mut Builder) -> Result<Option<Value>> {
        let blocks = self.blocks();
        let is_uniform = blocks.is_sorted_by(|&x, &y| b.shape(x)[1..] == b.shape(y)[1..]);
        Ok((is_uniform && !blocks.is_empty()).then(|| b.concat(&blocks, 0)).transpose()?)
    }

    fn elements_in_blocks(&self) -> usize {
        self.blocks.borrow()[..self.count].last().map_or(0, |block| block.positions.end)
    }
}
