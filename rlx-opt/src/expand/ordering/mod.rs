//! Gives a CPU's sorts to a function, which beats a network by far on all but a few elements.
//!
//!     sort(keys, payload)[..k]   =>   order = positions of the first k keys; keys[order], payload[order]
//!     sort(keys)                 =>   the keys, sorted with no record of where they were

#[cfg(target_arch = "x86_64")]
mod avx512;
mod functions;
mod keys;
mod quicksort;

use functions::{ORDER, SORT};
use rlx_ir::{Builder, DType, Graph, Node, Op, Padding, Result, TensorType, Value};

use crate::rewrite::Copier;

/// A smaller sort takes less than a call does, and as a network it can be part of a loop's kernel.
const FEWEST_ELEMENTS: usize = 32;
/// If less than one part in so many of the sorted keys is read, it is quicker to select those.
const SELECTED_SHARE: usize = 16;

/// Replaces each sort that is not tiny, in nested graphs too. Only a CPU can run the result.
pub fn sort_by_function(graph: &Graph) -> Result<Graph> {
    if !has_sort(graph) {
        return Ok(graph.clone());
    }
    let (mut out, read) = (Builder::new(), read_prefixes(graph));
    let mut copy = Copier::with_new_inputs(graph, &mut out)?;
    for node in graph.nodes() {
        let operands = copy.all(&node.operands);
        out.set_name(node.name.clone());
        let results = match node.op {
            Op::Sort { axis, descending } if suits(out.ty(operands[0]), axis) => {
                let counts: Vec<usize> =
                    node.results.iter().map(|result| read[result.index()]).collect();
                let has_payload = counts[1..].iter().any(|&count| count > 0);
                if !has_payload && counts[0] >= out.shape(operands[0])[axis] / SELECTED_SHARE {
                    [&[keys_in_order(operands[0], axis, descending, &mut out)?], &operands[1..]]
                        .concat()
                } else {
                    let count = counts.into_iter().fold(0, usize::max);
                    first_in_order(&operands, axis, descending, count, &mut out)?
                }
            }
            _ => out.push(node.op.map_graphs(sort_by_function)?, &operands)?,
        };
        copy.bind(&node.results, &results);
    }
    copy.finish(out)
}

fn has_sort(graph: &Graph) -> bool {
    let nests = |node: &Node| node.op.graphs().into_iter().any(|body| has_sort(body));
    graph.nodes().iter().any(|node| matches!(node.op, Op::Sort { .. }) || nests(node))
}

fn suits(keys: &TensorType, axis: usize) -> bool {
    keys.elements() >= FEWEST_ELEMENTS && (2..=i32::MAX as usize).contains(&keys.shape[axis])
}

/// For each result of a sort, how far along the sorted axis anything reads it.
fn read_prefixes(graph: &Graph) -> Vec<usize> {
    let mut read = vec![0; graph.value_count()];
    for node in graph.nodes() {
        for &operand in &node.operands {
            let end = match (&node.op, graph.producer(operand).map(|producer| &producer.op)) {
                (Op::Slice { ranges }, Some(&Op::Sort { axis, .. })) => {
                    ranges[axis].start + ranges[axis].len.saturating_sub(1) * ranges[axis].step + 1
                }
                _ => usize::MAX,
            };
            read[operand.index()] = end.max(read[operand.index()]);
        }
    }
    graph.output_values().into_iter().for_each(|output| read[output.index()] = usize::MAX);
    read
}

/// With the sorted axis last, and in a type that the functions take.
fn as_rows(keys: Value, axis: usize, out: &mut Builder) -> Result<Value> {
    let wide = match out.dtype(keys) {
        dtype if dtype.size() >= 4 => dtype,
        dtype if dtype.is_float() => DType::F32,
        _ => DType::I32,
    };
    let rows = out.move_axis(keys, axis, out.ty(keys).rank() - 1)?;
    out.convert(rows, wide)
}

fn keys_in_order(keys: Value, axis: usize, descending: bool, out: &mut Builder) -> Result<Value> {
    let sort = SORT.with_attributes(&[("descending", i64::from(descending).into())])?;
    let rows = as_rows(keys, axis, out)?;
    let sorted = out.apply(Op::Custom(sort), &[rows])?;
    let sorted = out.convert(sorted, out.dtype(keys))?;
    out.move_axis(sorted, out.ty(keys).rank() - 1, axis)
}

/// The sort's results, with zeros after the first `count`.
fn first_in_order(
    operands: &[Value],
    axis: usize,
    descending: bool,
    count: usize,
    out: &mut Builder,
) -> Result<Vec<Value>> {
    let ty = out.ty(operands[0]).clone();
    let (count, last) = (count.clamp(1, ty.shape[axis]), ty.rank() - 1);
    let keys = as_rows(operands[0], axis, out)?;
    let attributes =
        [("count", (count as i64).into()), ("descending", i64::from(descending).into())];
    let order = out.apply(Op::Custom(ORDER.with_attributes(&attributes)?), &[keys])?;

    let mut padding = vec![Padding::default(); ty.rank()];
    padding[axis].after = ty.shape[axis] - count;
    let arrange = |&operand: &Value| {
        let moved = out.move_axis(operand, axis, last)?;
        let arranged = out.apply(Op::Gather { batch: last }, &[moved, order])?;
        let (arranged, zero) =
            (out.move_axis(arranged, last, axis)?, out.scalar(out.dtype(operand), 0.0));
        out.pad(arranged, zero, &padding)
    };
    operands.iter().map(arrange).collect()
}
