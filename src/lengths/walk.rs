//! Runs a pass block by block, and moves the steps in and out of each block.

use std::ops::Range;

use rlx_ir::{Direction, Graph, MappedFiles, Op, Tensor, Value};
use rlx_opt::{Layout, Pass, PassInput, PassOutput};
use rlx_runtime::{Cancel, Program};

use crate::pool::room;
use crate::{Pool, Result};

/// A range of a sequence that runs in blocks of one size. Its highest block may be partly filled.
pub(super) struct Stretch<'a> {
    pub passes: &'a [(Pass, Program)],
    pub steps: usize,
    pub range: Range<usize>,
}

/// What one run knows of a graph's values.
pub(super) struct Values<'g> {
    graph: &'g Graph,
    length: usize,
    cancel: &'g Cancel,
    pool: Option<&'g Pool>,
    tensors: Vec<Option<Tensor>>,
}

impl<'g> Values<'g> {
    pub fn new(
        graph: &'g Graph,
        length: usize,
        cancel: &'g Cancel,
        pool: Option<&'g Pool>,
    ) -> Values<'g> {
        Values { graph, length, cancel, pool, tensors: vec![None; graph.value_count()] }
    }

    pub fn set(&mut self, value: Value, tensor: Tensor) {
        self.tensors[value.index()] = Some(tensor);
    }

    /// An input, a constant, or what a pass has given.
    pub fn get(&self, value: Value) -> &Tensor {
        match self.producer(value) {
            Some(Op::Constant(tensor)) => tensor,
            _ => self.tensors[value.index()].as_ref().expect("a value is set before it is read"),
        }
    }

    /// Runs the pass at this position over the whole sequence, which `stretches` cover in order.
    pub fn walk(&mut self, position: usize, stretches: &[Stretch]) -> Result<()> {
        let pass = &stretches[0].passes[position].0;
        for target in &pass.outputs {
            if let &PassOutput::Steps(value, _) = target {
                self.set(value, room(self.pool, self.graph.ty(value))?);
            }
        }
        let file = |source: &PassInput| match *source {
            PassInput::Whole(value) | PassInput::Steps(value, _) => self.get(value).file(),
            _ => None,
        };
        let files: MappedFiles = pass.inputs.iter().filter_map(file).collect();
        let mut outputs = Vec::new();
        files.reading(|| {
            let mut run = |stretch: &Stretch| self.run(position, stretch, &mut outputs);
            match pass.direction {
                Some(Direction::Forward) => stretches.iter().try_for_each(run),
                Some(Direction::Reverse) => stretches.iter().rev().try_for_each(run),
                None => run(&stretches[0]),
            }
        })?;
        for (target, output) in pass.outputs.iter().zip(outputs) {
            if let &PassOutput::Whole(value) = target {
                self.set(value, output);
            }
        }
        Ok(())
    }

    /// `outputs` are those of the pass's latest block, if it has had one.
    fn run(&mut self, position: usize, stretch: &Stretch, outputs: &mut Vec<Tensor>) -> Result<()> {
        let (pass, program) = &stretch.passes[position];
        let mut inputs = self.first_inputs(pass)?;
        for range in stretch.blocks(pass.direction) {
            let block = Block { range, steps: stretch.steps, length: self.length };
            for (&source, input) in pass.inputs.iter().zip(&mut inputs) {
                block.feed(source, input, self, outputs);
            }
            program.until(self.cancel).run_into(&inputs, outputs)?;
            for (target, output) in pass.outputs.iter().zip(&*outputs) {
                if let &PassOutput::Steps(value, layout) = target {
                    let sequence = self.tensors[value.index()].as_mut();
                    block.store(output, sequence.expect("the walk has allocated it"), layout);
                }
            }
        }
        Ok(())
    }

    /// The inputs that are the same for every block, and room for the others.
    fn first_inputs(&self, pass: &Pass) -> Result<Vec<Tensor>> {
        let mut inputs = Vec::with_capacity(pass.inputs.len());
        for (&source, port) in pass.inputs.iter().zip(pass.graph.inputs()) {
            inputs.push(match source {
                PassInput::Whole(value) => self.get(value).clone(),
                PassInput::LastIndex => Tensor::scalar(self.length as i64 - 1),
                PassInput::SliceStart(value, axis) => match self.producer(value) {
                    Some(Op::Slice { ranges }) => Tensor::scalar(ranges[axis].start as i64),
                    _ => unreachable!("the graph fits the timeline that named this slice"),
                },
                _ => Tensor::zeros(pass.graph.ty(port.value).clone())?,
            });
        }
        Ok(inputs)
    }

    fn producer(&self, value: Value) -> Option<&'g Op> {
        self.graph.producer(value).map(|node| &node.op)
    }
}

impl Stretch<'_> {
    /// The steps of each block, in the order of a pass.
    fn blocks(&self, direction: Option<Direction>) -> impl Iterator<Item = Range<usize>> {
        let count = direction.map_or(1, |_| self.range.len().div_ceil(self.steps));
        (0..count).map(move |turn| {
            let block = if direction == Some(Direction::Reverse) { count - 1 - turn } else { turn };
            let start = self.range.start + block * self.steps;
            start..self.range.end.min(start + self.steps)
        })
    }
}

/// One run of a pass's program.
struct Block {
    /// The steps of the sequence that it has.
    range: Range<usize>,
    /// The steps that it has room for.
    steps: usize,
    /// The steps of the whole sequence.
    length: usize,
}

impl Block {
    /// Brings an input up to date. `outputs` are those of the block before, if there was one.
    fn feed(&self, source: PassInput, input: &mut Tensor, values: &Values, outputs: &mut [Tensor]) {
        match source {
            PassInput::Start => {
                input.bytes_mut().copy_from_slice(&(self.range.start as i64).to_le_bytes());
            }
            PassInput::IsFirst => input.bytes_mut().fill(outputs.is_empty().into()),
            PassInput::IsActive => {
                let (active, spare) = input.bytes_mut().split_at_mut(self.range.len());
                active.fill(1);
                spare.fill(0);
            }
            PassInput::Steps(value, layout) => self.load(values.get(value), input, layout),
            PassInput::Carry(position) if !outputs.is_empty() => {
                std::mem::swap(input, &mut outputs[position]);
            }
            _ => {}
        }
    }

    fn load(&self, sequence: &Tensor, block: &mut Tensor, layout: Layout) {
        let (sequence, block) = (sequence.bytes(), block.bytes_mut());
        for (in_sequence, in_block) in self.rows(layout) {
            block[in_block].copy_from_slice(&sequence[in_sequence]);
        }
    }

    fn store(&self, block: &Tensor, sequence: &mut Tensor, layout: Layout) {
        let (sequence, block) = (sequence.bytes_mut(), block.bytes());
        for (in_sequence, in_block) in self.rows(layout) {
            sequence[in_sequence].copy_from_slice(&block[in_block]);
        }
    }

    /// For each row, the bytes of this block's steps in the sequence, and in the block.
    fn rows(&self, layout: Layout) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        let Layout { rows, step_bytes } = layout;
        let bytes = move |first: usize| first * step_bytes..(first + self.range.len()) * step_bytes;
        (0..rows)
            .map(move |row| (bytes(row * self.length + self.range.start), bytes(row * self.steps)))
    }
}
