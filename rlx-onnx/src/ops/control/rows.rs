//! Turns a Loop's slices at its step number into per-step inputs, so that work on them is batched.
//!
//! ```text
//! scan(x; h; i) { h + x[i] @ w }   =>   scan(; h; i, x[..steps]) { h + row @ w }
//! ```

use rlx_ir::{Builder, CompareOp, Graph, MAX_RANK, Node, Op, SliceRange, Value};

use crate::Result;
use crate::import::{Affine, Known};

/// A step that takes one slice of each sequence, after its other inputs.
pub struct StepOverRows {
    pub step: Graph,
    pub sequences: Vec<Value>,
}

/// `step` takes `captures`, then its number, which is below `steps`, and then anything else.
pub fn take_rows(
    b: &mut Builder,
    known: &mut Known,
    step: &Graph,
    captures: &[Value],
    steps: usize,
) -> Result<StepOverRows> {
    let mut copy = Builder::new();
    let mut values = Vec::new();
    for port in step.inputs() {
        values.push(copy.input(&port.name, step.ty(port.value).clone())?);
    }
    let mut tracer = Tracer { known: Known::default(), number: values[captures.len()], steps };
    for (value, &capture) in values.iter_mut().zip(captures) {
        let ty = b.ty(capture);
        if ty.dtype.is_integer() && ty.elements() <= MAX_RANK {
            *value = known.constant(b, capture)?.map_or(*value, |tensor| copy.constant(tensor));
        }
    }

    let mut sequences = Vec::new();
    for node in step.nodes() {
        let operands: Vec<Value> = node.operands.iter().map(|v| values[v.index()]).collect();
        let source = node.operands.first().and_then(|source| captures.get(source.index()));
        match source.zip(tracer.walk(&copy, &node.op, &operands)) {
            Some((&source, walk)) => {
                b.set_name(node.name.clone());
                sequences.push(walk.sequence(b, source, steps)?);
                values.push(copy.input(&node.name, step.ty(node.results[0]).clone())?);
            }
            None => {
                copy.set_name(node.name.clone());
                values.extend(copy.push(node.op.clone(), &operands)?);
            }
        }
    }
    let outputs = step.outputs().iter().map(|port| (port.name.clone(), values[port.value.index()]));
    Ok(StepOverRows { step: copy.finish(outputs)?, sequences })
}

/// An integer that changes by the same amount at each step.
#[derive(Clone, Copy)]
struct Progression {
    first: i64,
    last: i64,
    stride: i64,
}

/// Blocks that follow each other along an axis without overlap, and all lie within it.
struct Walk {
    axis: usize,
    width: usize,
    starts: Progression,
}

/// Finds how integers in a step depend on its number.
struct Tracer {
    /// It has no inputs of the model, so it pins none.
    known: Known<'static>,
    number: Value,
    steps: usize,
}

impl Tracer {
    /// The blocks that a dynamic slice reads, if one view can hold them all.
    fn walk(&mut self, b: &Builder, op: &Op, operands: &[Value]) -> Option<Walk> {
        let Op::DynamicSlice { shape } = op else { return None };
        let extents = b.shape(operands[0]);
        let cut: Vec<usize> = (0..shape.len()).filter(|&a| shape[a] != extents[a]).collect();
        let &[axis] = &cut[..] else { return None };
        let (width, starts) = (shape[axis], self.start(b, operands[1 + axis])?);
        let distance = starts.stride.unsigned_abs() as usize;
        let is_view = distance > 0 && (width == 1 || width == distance) && shape.len() < MAX_RANK;
        let room = 0..=(extents[axis] - width) as i64;
        let fits = room.contains(&starts.first) && room.contains(&starts.last);
        (is_view && fits).then_some(Walk { axis, width, starts })
    }

    /// It sees through the choice that wraps a negative index, if all steps choose alike.
    fn start(&mut self, b: &Builder, mut value: Value) -> Option<Progression> {
        while let Some(Node { op: Op::Reshape { .. }, operands, .. }) = b.producer(value) {
            value = operands[0];
        }
        if let Some(Node { op: Op::Select, operands, .. }) = b.producer(value) {
            let holds = self.always(b, operands[0])?;
            value = operands[if holds { 1 } else { 2 }];
        }
        self.progression(b, value)
    }

    /// The outcome of `a < b` on integers, if it is the same at every step.
    fn always(&mut self, b: &Builder, condition: Value) -> Option<bool> {
        let Node { op: Op::Compare(CompareOp::Lt), operands, .. } = b.producer(condition)? else {
            return None;
        };
        if !b.dtype(operands[0]).is_integer() {
            return None;
        }
        let (left, right) = (self.progression(b, operands[0])?, self.progression(b, operands[1])?);
        let at_first = left.first < right.first;
        (at_first == (left.last < right.last)).then_some(at_first)
    }

    fn progression(&mut self, b: &Builder, value: Value) -> Option<Progression> {
        let Affine { constant: first, terms } = Affine::of(b, &mut self.known, value, 0).ok()?;
        if terms.keys().any(|unknown| unknown.value != self.number) {
            return None;
        }
        let stride = terms.into_values().next().unwrap_or(0);
        let last_step = i64::try_from(self.steps.checked_sub(1)?).ok()?;
        let last = first.checked_add(stride.checked_mul(last_step)?)?;
        Some(Progression { first, last, stride })
    }
}

impl Walk {
    /// The blocks of `x`, along a new leading axis.
    fn sequence(&self, b: &mut Builder, x: Value, steps: usize) -> Result<Value> {
        let Walk { axis, width, starts } = *self;
        let mut shape = b.shape(x).to_vec();
        let mut ranges: Vec<SliceRange> = shape.iter().map(|&extent| (0..extent).into()).collect();
        ranges[axis] = SliceRange {
            start: starts.first.min(starts.last) as usize,
            len: steps * width,
            step: starts.stride.unsigned_abs() as usize / width,
        };
        shape.splice(axis..=axis, [steps, width]);
        let visited = b.slice(x, &ranges)?;
        let blocks = b.reshape(visited, &shape)?;
        let ascending = b.move_axis(blocks, axis, 0)?;
        Ok(if starts.stride < 0 { b.reverse(ascending, &[0])? } else { ascending })
    }
}
