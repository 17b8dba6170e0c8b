//! The two custom ops that sort the rows of a tensor.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use rlx_ir::custom::{AttributeKind, Call, CustomOp, Failure, Signature};
use rlx_ir::{DType, TensorType};

use super::keys::Key;
use super::quicksort::{PART_KEYS, Sortable, sort_in_parallel};

/// The candidates for the first few keys that gather, beyond twice their number, before the worse go.
const SPARE_CANDIDATES: usize = 32;
/// The operations on single numbers for one comparison, with its share of wrong guesses.
const COMPARISON_WORK: f64 = 3.0;

/// `(keys[.., n])` gives the same, with each row sorted.
pub static SORT: LazyLock<Arc<CustomOp>> = LazyLock::new(|| {
    let op = CustomOp::new("rlx.sort", |operands, _| Ok(vec![operands[0].clone()]));
    Arc::new(op.attribute("descending", AttributeKind::Int).function(run::<false>).cost(work))
});

/// `(keys[.., n])` gives `i32[.., count]`: where the first `count` of each row's sorted keys are.
pub static ORDER: LazyLock<Arc<CustomOp>> = LazyLock::new(|| {
    let op = CustomOp::new("rlx.order", |operands, attributes| {
        let (mut shape, last) = (operands[0].shape.clone(), operands[0].rank() - 1);
        shape[last] = attributes.int("count")?.try_into()?;
        Ok(vec![TensorType::new(DType::I32, shape)])
    });
    let op = op.attribute("count", AttributeKind::Int).attribute("descending", AttributeKind::Int);
    Arc::new(op.function(run::<true>).cost(work))
});

fn work(signature: &Signature) -> f64 {
    let (keys, result) = (&signature.operands[0], &signature.results[0]);
    let levels = f64::from(result.shape[result.rank() - 1].ilog2());
    COMPARISON_WORK * (keys.elements() as f64 + result.elements() as f64 * levels)
}

fn run<const GIVES_ORDER: bool>(call: &mut Call<'_>) -> Result<(), Failure> {
    fn with<K: Key>(call: &mut Call<'_>, gives_order: bool) -> Result<(), Failure> {
        let Signature { operands, results, attributes } = call.signature();
        let [len, count] = [&operands[0], &results[0]].map(|ty| ty.shape[ty.rank() - 1]);
        let flip = if attributes.int("descending")? != 0 {
            !K::Rank::default()
        } else {
            K::Rank::default()
        };
        let rows = Rows::<K> { keys: call.operand(0)?, len, flip };
        if gives_order {
            let orders = call.result(0)?;
            rows.order(count, orders, call);
        } else {
            let sorted = call.result(0)?;
            rows.sort(sorted, call);
        }
        Ok(())
    }
    match call.signature().operands[0].dtype {
        DType::F32 => with::<f32>(call, GIVES_ORDER),
        DType::I32 => with::<i32>(call, GIVES_ORDER),
        DType::U32 => with::<u32>(call, GIVES_ORDER),
        DType::F64 => with::<f64>(call, GIVES_ORDER),
        DType::I64 => with::<i64>(call, GIVES_ORDER),
        _ => with::<u64>(call, GIVES_ORDER),
    }
}

struct Rows<'a, K: Key> {
    keys: &'a [K],
    len: usize,
    /// All ones if the order is descending, and otherwise 0.
    flip: K::Rank,
}

impl<K: Key> Rows<'_, K> {
    fn rank(&self, key: K) -> K::Rank {
        key.rank() ^ self.flip
    }

    /// Whether the threads share each row, since there are too few to go round.
    fn are_shared(&self, call: &Call<'_>) -> bool {
        self.len > PART_KEYS && self.keys.len() / self.len < 2 * call.threads()
    }

    fn sort(&self, sorted: &mut [K], call: &Call<'_>) {
        if self.are_shared(call) {
            for (keys, sorted) in self.keys.chunks(self.len).zip(sorted.chunks_mut(self.len)) {
                let ranks: &mut [K::Rank] = bytemuck::cast_slice_mut(sorted);
                let parts = keys.chunks(PART_KEYS).zip(ranks.chunks_mut(PART_KEYS));
                let is_any_lost = AtomicBool::new(false);
                call.in_parallel(parts, |(keys, ranks)| {
                    _ = is_any_lost.fetch_or(self.to_ranks(keys, ranks), Relaxed)
                });
                sort_in_parallel(ranks, call, |part| self.to_keys(part));
                if is_any_lost.into_inner() {
                    self.restore(keys, sorted);
                }
            }
            return;
        }
        let part = PART_KEYS.next_multiple_of(self.len);
        call.in_parallel(self.keys.chunks(part).zip(sorted.chunks_mut(part)), |(keys, sorted)| {
            let ranks: &mut [K::Rank] = bytemuck::cast_slice_mut(sorted);
            let is_any_lost = self.to_ranks(keys, ranks);
            ranks.chunks_mut(self.len).for_each(Sortable::sort);
            self.to_keys(ranks);
            if is_any_lost {
                let rows = keys.chunks(self.len).zip(sorted.chunks_mut(self.len));
                rows.for_each(|(keys, sorted)| self.restore(keys, sorted));
            }
        });
    }

    /// Says whether any key cannot be had back from its rank.
    fn to_ranks(&self, keys: &[K], ranks: &mut [K::Rank]) -> bool {
        ranks.iter_mut().zip(keys).fold(false, |is_any_lost, (rank, &key)| {
            *rank = self.rank(key);
            is_any_lost | key.is_lost()
        })
    }

    fn to_keys(&self, ranks: &mut [K::Rank]) {
        ranks.iter_mut().for_each(|rank| *rank = bytemuck::cast(K::from_rank(*rank ^ self.flip)));
    }

    /// Puts a row's own zeros and NaNs, in their first order, where those were sorted to.
    fn restore(&self, keys: &[K], sorted: &mut [K]) {
        for rank in K::AMBIGUOUS.iter().map(|&key| self.rank(key)) {
            let start = sorted.partition_point(|&key| self.rank(key) < rank);
            let places = sorted[start..].iter_mut().take_while(|key| self.rank(**key) == rank);
            let originals = keys.iter().filter(|&&key| self.rank(key) == rank);
            places.zip(originals).for_each(|(place, &key)| *place = key);
        }
    }

    fn order(&self, count: usize, orders: &mut [i32], call: &Call<'_>) {
        let order_rows = |keys: &[K], orders: &mut [i32], sort: &dyn Fn(&mut [K::Item])| {
            let mut least = Vec::new();
            for (keys, order) in keys.chunks(self.len).zip(orders.chunks_mut(count)) {
                let items =
                    keys.iter().enumerate().map(|(at, &key)| K::item(self.rank(key), at as u32));
                select_least(items, count, &mut least);
                sort(&mut least);
                order
                    .iter_mut()
                    .zip(&least)
                    .for_each(|(position, &item)| *position = K::position(item));
            }
        };
        if count > PART_KEYS && self.are_shared(call) {
            return order_rows(self.keys, orders, &|items| sort_in_parallel(items, call, |_| ()));
        }
        let rows = PART_KEYS.div_ceil(self.len);
        let parts = self.keys.chunks(rows * self.len).zip(orders.chunks_mut(rows * count));
        call.in_parallel(parts, |(keys, orders)| order_rows(keys, orders, &Sortable::sort));
    }
}

/// Leaves the `count` least items in `least`, in any order.
fn select_least<I: Copy + Ord>(
    mut items: impl Iterator<Item = I>,
    count: usize,
    least: &mut Vec<I>,
) {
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
}
