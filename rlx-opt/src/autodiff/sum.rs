//! Collects the terms of each cotangent, and adds them up once all are known.
//!
//! The cotangents of slices are joined where they do not overlap, and only then added:
//!
//!     pad(a, 0:4) + pad(b, 4:0)   =>   concat(a, b)
//!
//! Those of a stencil are one value at several places, which is padded once:
//!
//!     pad(a, 0:2) + pad(a, 1:1) + pad(a, 2:0)   =>   p = pad(a, 2:2); p[2..] + p[1..-1] + p[..-2]

use std::collections::BTreeMap;

use rlx_ir::{Builder, Op, Padding, Result, SliceRange, TensorType, UnaryOp, Value};
use rustc_hash::FxHashMap;

use crate::sparse::{self, is_sparse, is_zero};

/// A value at fewer places is as quick to read through a padding at each.
const MIN_SHIFTS: usize = 3;

/// The terms so far, by the tangent that they are the cotangent of.
#[derive(Default)]
pub struct Sums(FxHashMap<Value, Terms>);

#[derive(Default)]
struct Terms {
    whole: Vec<Value>,
    blocks: Vec<Block>,
}

/// A term that is zero outside a box.
#[derive(Clone)]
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
        let (shape, mut stencils) =
            (out.shape(tangent).to_vec(), BTreeMap::<Value, Vec<&Block>>::new());
        blocks.iter().for_each(|block| stencils.entry(block.value).or_default().push(block));
        stencils.retain(|&value, shifts| {
            shifts.len() >= MIN_SHIFTS && out.ty(value).elements() > out.ty(tangent).elements() / 2
        });
        for shifts in stencils.values() {
            whole.extend(shifted(shifts, &shape, out)?);
        }
        let rest: Vec<Block> =
            blocks.iter().filter(|block| !stencils.contains_key(&block.value)).cloned().collect();
        if !rest.is_empty() {
            whole.push(assemble(rest, &shape, 0, out)?);
        }
        total_in_place(whole, out).map(Some)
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

/// As [`total`], but sparse terms update the sum of the others, so that a loop which indexes its
/// carry goes back in as little time as it goes forward.
fn total_in_place(mut terms: Vec<Value>, out: &mut Builder) -> Result<Value> {
    // An update clears its block before the reads that came before it are gone back over.
    let is_cleared = |&term: &Value| {
        out.producer(term)
            .is_some_and(|node| node.op == Op::DynamicUpdate && !is_zero(out, node.operands[0]))
    };
    if let Some(cleared) = terms.iter().position(is_cleared) {
        for block in cleared + 1..terms.len() {
            if let Some(filled) = sparse::fill(terms[cleared], terms[block], out)? {
                terms[cleared] = filled;
                terms.remove(block);
                break;
            }
        }
    }
    let (few, dense): (Vec<Value>, Vec<Value>) =
        terms.into_iter().partition(|&term| is_sparse(out, term));
    // The terms of a constant stay apart, for the loop to add to its running sum.
    if dense.is_empty() {
        return total(few, out);
    }
    few.into_iter().try_fold(total(dense, out)?, |sum, term| {
        let node = out.producer(term).expect("a sparse term is an update").clone();
        sparse::add(sum, &node.op, &node.operands, out)
    })
}

/// Blocks of one value, each as a slice with this shape of one padded copy.
fn shifted(blocks: &[&Block], shape: &[usize], out: &mut Builder) -> Result<Vec<Value>> {
    let halo = |(axis, (extent, inner)): (usize, (&usize, &usize))| {
        let starts = || blocks.iter().map(|block| block.corner[axis]);
        let (first, last) = (starts().fold(*extent, usize::min), starts().fold(0, usize::max));
        Padding { before: last, after: extent - inner - first, between: 0 }
    };
    let halo: Vec<Padding> =
        shape.iter().zip(out.shape(blocks[0].value)).enumerate().map(halo).collect();
    let padded = pad_with_zeros(blocks[0].value, &halo, out)?;
    let view = |block: &&Block| {
        let starts = halo.iter().zip(&block.corner).map(|(halo, start)| halo.before - start);
        let ranges = starts.zip(shape).map(|(start, extent)| (start..start + extent).into());
        out.slice(padded, &ranges.collect::<Vec<SliceRange>>())
    };
    blocks.iter().map(view).collect()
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
