//! Collects the terms of each cotangent, and adds them up once all are known.
//!
//! The cotangents of slices are joined where they do not overlap, and only then added:
//!
//!     pad(a, 0:4) + pad(b, 4:0)   =>   concat(a, b)

use std::collections::BTreeMap;

use rlx_ir::{Builder, Op, Padding, Result, SliceRange, TensorType, UnaryOp, Value};
use rustc_hash::FxHashMap;

/// The terms so far, by the tangent that they are the cotangent of.
#[derive(Default)]
pub struct Sums(FxHashMap<Value, Terms>);

#[derive(Default)]
struct Terms {
    whole: Vec<Value>,
    blocks: Vec<Block>,
}

/// A term that is zero outside a box.
struct Block {
    value: Value,
    corner: Vec<usize>,
}

impl Sums {
    pub fn add(&mut self, tangent: Value, term: Value) {
        self.0.entry(tangent).or_default().whole.push(term);
    }

    pub fn add_each(&mut self, tangents: &[Option<Value>], terms: &[Option<Value>]) {
        for (tangent, term) in tangents.iter().zip(terms).filter_map(|(a, b)| a.zip(*b)) {
            self.add(tangent, term);
        }
    }

    /// Adds the cotangent of a slice.
    pub fn add_slice(
        &mut self,
        tangent: Value,
        ranges: &[SliceRange],
        term: Value,
        out: &mut Builder,
    ) -> Result<()> {
        let gaps = |range: &SliceRange| Padding { between: range.step - 1, ..Padding::default() };
        let value = pad_with_zeros(term, &ranges.iter().map(gaps).collect::<Vec<_>>(), out)?;
        let corner = ranges.iter().map(|range| range.start).collect();
        self.0.entry(tangent).or_default().blocks.push(Block { value, corner });
        Ok(())
    }

    pub fn take(&mut self, tangent: Value, out: &mut Builder) -> Result<Option<Value>> {
        let Some(Terms { mut whole, blocks }) = self.0.remove(&tangent) else { return Ok(None) };
        if !blocks.is_empty() {
            let shape = out.shape(tangent).to_vec();
            whole.push(assemble(blocks, &shape, 0, out)?);
        }
        total(whole, out).map(Some)
    }

    pub fn take_each(
        &mut self,
        tangents: &[Option<Value>],
        out: &mut Builder,
    ) -> Result<Vec<Option<Value>>> {
        tangents.iter().map(|tangent| tangent.map_or(Ok(None), |t| self.take(t, out))).collect()
    }
}

pub fn pad_with_zeros(x: Value, padding: &[Padding], out: &mut Builder) -> Result<Value> {
    let zero = out.scalar(out.dtype(x), 0.0);
    out.pad(x, zero, padding)
}

/// The sum of at least one term. One that is a negation is subtracted.
pub fn total(mut terms: Vec<Value>, out: &mut Builder) -> Result<Value> {
    let negated = |term: Value, out: &Builder| {
        let node = out.producer(term).filter(|node| node.op == Op::Unary(UnaryOp::Neg))?;
        Some(node.operands[0])
    };
    terms.sort_by_key(|&term| negated(term, out).is_some());
    terms[1..].iter().try_fold(terms[0], |sum, &term| match negated(term, out) {
        Some(opposite) => out.sub(sum, opposite),
        None => out.add(sum, term),
    })
}

/// The sum of blocks that agree on the axes before `axis`. From `axis` on it spans `shape`.
fn assemble(blocks: Vec<Block>, shape: &[usize], axis: usize, out: &mut Builder) -> Result<Value> {
    if let [Block { value, corner }] = &blocks[..] {
        let mut padding = vec![Padding::default(); shape.len()];
        for axis in axis..shape.len() {
            padding[axis].before = corner[axis];
            padding[axis].after = shape[axis] - corner[axis] - out.shape(*value)[axis];
        }
        return pad_with_zeros(*value, &padding, out);
    }
    if axis == shape.len() {
        return total(blocks.iter().map(|block| block.value).collect(), out);
    }
    let mut by_range: BTreeMap<(usize, usize), Vec<Block>> = BTreeMap::new();
    for block in blocks {
        let start = block.corner[axis];
        by_range.entry((start, start + out.shape(block.value)[axis])).or_default().push(block);
    }
    let mut layers: Vec<Layer> = Vec::new();
    for ((start, end), blocks) in by_range {
        let strip = assemble(blocks, shape, axis + 1, out)?;
        let free = layers.iter().position(|layer| layer.end <= start).unwrap_or(layers.len());
        layers.resize_with(layers.len().max(free + 1), Layer::default);
        layers[free].strips.push((start, strip));
        layers[free].end = end;
    }
    let joined = layers.iter().map(|layer| layer.join(axis, shape[axis], out));
    let joined = joined.collect::<Result<_>>()?;
    total(joined, out)
}

/// Strips that do not overlap along an axis, each with its start, in order.
#[derive(Default)]
struct Layer {
    strips: Vec<(usize, Value)>,
    end: usize,
}

impl Layer {
    fn join(&self, axis: usize, extent: usize, out: &mut Builder) -> Result<Value> {
        let (before, first) = self.strips[0];
        let (mut parts, mut end) = (Vec::new(), before);
        for &(start, strip) in &self.strips {
            if start > end {
                let mut gap: TensorType = out.ty(strip).clone();
                gap.shape[axis] = start - end;
                parts.push(out.full(gap, 0.0)?);
            }
            parts.push(strip);
            end = start + out.shape(strip)[axis];
        }
        let mut padding = vec![Padding::default(); out.shape(first).len()];
        padding[axis] = Padding { before, after: extent - end, between: 0 };
        let joined = out.concat(&parts, axis)?;
        pad_with_zeros(joined, &padding, out)
    }
}
