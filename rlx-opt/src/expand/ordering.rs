//! Gives a CPU's sorts to a function, which beats a network by far on all but a few elements.
//!
//!     sort(keys, payload)[..k]   =>   order = positions of the first k keys; keys[order], payload[order]

use std::sync::{Arc, LazyLock};

use rlx_ir::custom::{AttributeKind, Call, CustomOp, Failure, Signature};
use rlx_ir::{Builder, DType, Element, Graph, Node, Op, Padding, Result, TensorType, Value};

use crate::rewrite::Copier;

/// A smaller sort takes less than a call does, and as a network it can be part of a loop's kernel.
const FEWEST_ELEMENTS: usize = 32;
/// The keys in one thread's part: some tens of microseconds of work.
const PART_KEYS: usize = 1 << 14;
/// The candidates for the first few keys that gather, beyond twice their number, before the worse go.
const SPARE_CANDIDATES: usize = 32;
/// The operations on single numbers for one comparison, with its share of wrong guesses.
const COMPARISON_WORK: f64 = 3.0;

/// `(keys[.., n])` gives `i32[.., count]`: where the first `count` of each row's sorted keys are.
static ORDER: LazyLock<Arc<CustomOp>> = LazyLock::new(|| {
    let op = CustomOp::new("rlx.order", |operands, attributes| {
        let (mut shape, last) = (operands[0].shape.clone(), operands[0].rank() - 1);
        shape[last] = attributes.int("count")?.try_into()?;
        Ok(vec![TensorType::new(DType::I32, shape)])
    });
    let op = op.attribute("count", AttributeKind::Int).attribute("descending", AttributeKind::Int);
    Arc::new(op.function(order).cost(work))
});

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
                let count = node.results.iter().map(|result| read[result.index()]).max();
                first_in_order(&operands, axis, descending, count.unwrap_or(0), &mut out)?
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
    let wide = match ty.dtype {
        dtype if dtype.size() >= 4 => dtype,
        dtype if dtype.is_float() => DType::F32,
        _ => DType::I32,
    };
    let keys = out.move_axis(operands[0], axis, last)?;
    let keys = out.convert(keys, wide)?;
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

fn work(signature: &Signature) -> f64 {
    let (keys, order) = (&signature.operands[0], &signature.results[0]);
    let levels = f64::from(order.shape[order.rank() - 1].ilog2());
    COMPARISON_WORK * (keys.elements() as f64 + order.elements() as f64 * levels)
}

/// Each key becomes an unsigned number in the same order. Adding 0 makes the two zeros one.
fn order(call: &mut Call<'_>) -> Result<(), Failure> {
    let single = |key: f32| match (key + 0.0).to_bits() {
        _ if key.is_nan() => u32::MAX,
        bits => bits ^ ((bits.cast_signed() >> 31).cast_unsigned() | 1 << 31),
    };
    let double = |key: f64| match (key + 0.0).to_bits() {
        _ if key.is_nan() => u64::MAX,
        bits => bits ^ ((bits.cast_signed() >> 63).cast_unsigned() | 1 << 63),
    };
    match call.signature().operands[0].dtype {
        DType::F32 => order_rows::<_, _, u64>(call, single),
        DType::I32 => order_rows::<_, _, u64>(call, |key: i32| key.cast_unsigned() ^ 1 << 31),
        DType::U32 => order_rows::<_, _, u64>(call, |key: u32| key),
        DType::F64 => order_rows::<_, _, u128>(call, double),
        DType::I64 => order_rows::<_, _, u128>(call, |key: i64| key.cast_unsigned() ^ 1 << 63),
        _ => order_rows::<_, _, u128>(call, |key: u64| key),
    }
}

/// A key's rank above its position, as one number. No two are equal, so any sort of them is stable.
trait Item<Rank>: Copy + Ord {
    fn new(rank: Rank, descending: bool, position: u32) -> Self;
    fn position(self) -> i32;
}

impl Item<u32> for u64 {
    fn new(rank: u32, descending: bool, position: u32) -> u64 {
        u64::from(if descending { !rank } else { rank }) << 32 | u64::from(position)
    }

    fn position(self) -> i32 {
        self as i32
    }
}

impl Item<u64> for u128 {
    fn new(rank: u64, descending: bool, position: u32) -> u128 {
        u128::from(if descending { !rank } else { rank }) << 64 | u128::from(position)
    }

    fn position(self) -> i32 {
        self as i32
    }
}

fn order_rows<Key: Element + Sync, Rank, I: Item<Rank>>(
    call: &mut Call<'_>,
    rank: impl Fn(Key) -> Rank + Sync,
) -> Result<(), Failure> {
    let Signature { operands, results, attributes } = call.signature();
    let [len, count] = [&operands[0], &results[0]].map(|ty| ty.shape[ty.rank() - 1]);
    let (descending, rows) = (attributes.int("descending")? != 0, PART_KEYS.div_ceil(len));
    let (keys, orders) = (call.operand::<Key>(0)?, call.result::<i32>(0)?);
    let parts = keys.chunks(rows * len).zip(orders.chunks_mut(rows * count));
    call.in_parallel(parts, |(keys, orders)| {
        let mut least = Vec::new();
        for (keys, order) in keys.chunks(len).zip(orders.chunks_mut(count)) {
            let items = keys.iter().zip(0..).map(|(&key, at)| I::new(rank(key), descending, at));
            sort_least(items, count, &mut least);
            order.iter_mut().zip(&least).for_each(|(position, item)| *position = item.position());
        }
    });
    Ok(())
}

/// Leaves the `count` least items in `least`, in order.
fn sort_least<I: Copy + Ord>(mut items: impl Iterator<Item = I>, count: usize, least: &mut Vec<I>) {
    let room = 2 * count + SPARE_CANDIDATES;
    let drop_worse = |least: &mut Vec<I>| {
        let bound = *least.select_nth_unstable(count - 1).1;
        least.truncate(count);
        bound
    };
    least.clear();
    least.extend(items.by_ref().take(room));
    if least.len() > count {
        let mut bound = drop_worse(least);
        for item in items {
            if item < bound {
                least.push(item);
                if least.len() == room {
                    bound = drop_worse(least);
                }
            }
        }
        drop_worse(least);
    }
    least.sort_unstable();
}
