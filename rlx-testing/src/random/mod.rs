//! Seeded random graphs.
//!
//! A generator keeps a pool of the values in scope, and adds one op at a time. Each float has an
//! [`Accuracy`]. One that could grow too large or too uncertain is scaled down, and discontinuous
//! ops read exact values alone. So a failed comparison is a bug, and not bad luck.

mod accuracy;
mod arithmetic;
mod control;
mod movement;
mod operands;
mod reduction;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rlx_ir::DType::{self, *};
use rlx_ir::{Builder, Op, Result, Tensor, TensorType, Value};

use crate::Case;
use accuracy::Accuracy;

/// A graph takes its extents from a few of these, so that shapes often agree.
const EXTENTS: [usize; 13] = [1, 2, 2, 3, 3, 4, 5, 7, 8, 16, 17, 33, 67];

/// Roughly the most elements in a tensor, which keeps the interpreter quick.
const MAX_ELEMENTS: usize = 400;

/// A graph over any of the ops, with loops nested up to three deep. The same seed gives the same
/// case. Only seeds that are 3 modulo 4 use the 64-bit types.
pub fn random_case(seed: u64) -> Case {
    generate(seed).unwrap_or_else(|error| panic!("seed {seed} gives an ill-formed graph: {error}"))
}

fn generate(seed: u64) -> Result<Case> {
    let (mut generator, mut builder) = (Generator::new(seed), Builder::new());
    let count = generator.rng.random_range(4..14);
    generator.add_ops(&mut builder, count)?;
    let results = generator.unread_since(0).into_iter().enumerate();
    let graph =
        builder.finish(results.map(|(position, item)| (format!("y{position}"), item.value)))?;
    Ok(Case { name: format!("random_{seed}"), graph, inputs: generator.inputs })
}

/// A value in scope.
#[derive(Clone, Debug)]
struct Item {
    value: Value,
    ty: TensorType,
    accuracy: Accuracy,
}

struct Generator {
    rng: SmallRng,
    dtypes: Vec<DType>,
    extents: Vec<usize>,
    pool: Vec<Item>,
    /// The values of the pool that no op has picked.
    unread: Vec<Value>,
    inputs: Vec<Tensor>,
    /// How many bodies enclose the ops that are being added.
    depth: usize,
    /// How many times those ops run.
    repeats: usize,
}

type AddOp = fn(&mut Generator, &mut Builder) -> Result<()>;

/// Each kind of op, and how often it is chosen.
const OPS: [(AddOp, u32); 20] = [
    (Generator::unary, 12),
    (Generator::binary, 24),
    (Generator::compare, 3),
    (Generator::select, 4),
    (Generator::convert, 4),
    (Generator::bitcast, 1),
    (Generator::view, 12),
    (Generator::pad, 2),
    (Generator::concat, 3),
    (Generator::dynamic_block, 3),
    (Generator::gather_or_scatter, 4),
    (Generator::sort, 1),
    (Generator::reduce, 6),
    (Generator::cumulative, 1),
    (Generator::window_reduce, 1),
    (Generator::dot, 7),
    (Generator::convolution, 1),
    (Generator::scan, 12),
    (Generator::while_loop, 2),
    (Generator::if_else, 2),
];

impl Generator {
    fn new(seed: u64) -> Generator {
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut dtypes = match seed % 4 {
            3 => vec![F64, F64, F32, I64, U64],
            _ => vec![F32; 4],
        };
        let extra_types = rng.random_range(0..4);
        dtypes.extend(
            [Bool, I8, I16, I32, U8, U16, U32, F16, BF16].choose_multiple(&mut rng, extra_types),
        );
        let mut extents: Vec<usize> = EXTENTS.choose_multiple(&mut rng, 4).copied().collect();
        if rng.random_ratio(1, 25) {
            extents.push(0);
        }
        let (pool, unread, inputs) = (Vec::new(), Vec::new(), Vec::new());
        Generator { rng, dtypes, extents, pool, unread, inputs, depth: 0, repeats: 1 }
    }

    fn add_ops(&mut self, b: &mut Builder, count: usize) -> Result<()> {
        for _ in 0..count {
            let (add_op, _) =
                *OPS.choose_weighted(&mut self.rng, |op| op.1).expect("weights are positive");
            add_op(self, b)?;
        }
        Ok(())
    }

    /// Adds a node to the graph, and its results to the pool.
    fn emit(
        &mut self,
        b: &mut Builder,
        op: Op,
        operands: &[&Item],
        accuracy: Accuracy,
    ) -> Result<()> {
        let value = b.apply(op, &values(operands.iter().copied()))?;
        self.offer(b, value, accuracy)
    }

    /// Puts a value in the pool, for later ops to pick.
    fn offer(&mut self, b: &mut Builder, value: Value, accuracy: Accuracy) -> Result<()> {
        let item = Item::new(b, value, accuracy);
        let limit = Accuracy::limit(item.ty.dtype);
        let item = item.scaled_to(b, limit)?;
        self.unread.push(item.value);
        self.pool.push(item);
        Ok(())
    }

    /// The items from position `start` of the pool that nothing reads.
    fn unread_since(&self, start: usize) -> Vec<Item> {
        self.pool[start..]
            .iter()
            .filter(|item| self.unread.contains(&item.value))
            .cloned()
            .collect()
    }

    fn choose<T: Clone>(&mut self, options: &[T]) -> T {
        options.choose(&mut self.rng).expect("there is an option").clone()
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.rng.random_bool(probability)
    }

    fn any_dtype(&mut self) -> DType {
        self.dtypes[self.rng.random_range(0..self.dtypes.len())]
    }

    /// An extent by which a tensor of `elements` can grow.
    fn extent_for(&mut self, elements: usize) -> usize {
        let extent = self.extents[self.rng.random_range(0..self.extents.len())];
        if extent * elements <= MAX_ELEMENTS { extent } else { 1 }
    }

    fn any_shape(&mut self) -> Vec<usize> {
        let mut shape = Vec::new();
        for _ in 0..self.choose(&[0, 1, 1, 1, 2, 2, 2, 2, 3, 3]) {
            shape.push(self.extent_for(shape.iter().product()));
        }
        shape
    }

    fn some_axes(&mut self, rank: usize) -> Vec<usize> {
        (0..rank).filter(|_| self.chance(0.5)).collect()
    }
}

impl Item {
    fn new(b: &Builder, value: Value, accuracy: Accuracy) -> Item {
        let ty = b.ty(value).clone();
        let accuracy = if ty.dtype.is_float() { accuracy } else { Accuracy::INTEGER };
        Item { value, ty, accuracy }
    }

    /// The item times the greatest power of two, up to 1, that brings it within `limit`.
    fn scaled_to(self, b: &mut Builder, limit: Accuracy) -> Result<Item> {
        if self.accuracy.is_within(limit) {
            return Ok(self);
        }
        // Scaling is exact unless it underflows. To be safe, the result never counts as exact.
        let inexact =
            Accuracy { error: self.accuracy.error.max(f64::MIN_POSITIVE), ..self.accuracy };
        let mut factor = 0.5;
        while !inexact.scaled(factor).is_within(limit) {
            factor /= 2.0;
        }
        let scalar = b.scalar(self.ty.dtype, factor);
        Ok(Item {
            value: b.mul(self.value, scalar)?,
            ty: self.ty,
            accuracy: inexact.scaled(factor),
        })
    }
}

fn values<'a>(items: impl IntoIterator<Item = &'a Item>) -> Vec<Value> {
    items.into_iter().map(|item| item.value).collect()
}
