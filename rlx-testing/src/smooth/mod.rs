//! Seeded random graphs that are smooth in their floats, with loops and branches nested in them.

mod gradient;

pub use gradient::smooth_gradient;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rlx_ir::{
    Builder, CompareOp, DType, Direction, Graph, Op, ReduceOp, Result, ScanOutputs, TensorType,
    Value,
};

use crate::table::scale;

const MAX_DEPTH: usize = 2;

/// A graph from the matrices `a`, `b` and `c` and an i32 `counter` to three matrices. Every float
/// is a square matrix of this size and type, whose rows a scan can step over. The ops depend on the
/// seed alone.
pub fn smooth_graph(seed: u64, size: usize, dtype: DType) -> Graph {
    let graph = Generator { rng: SmallRng::seed_from_u64(seed), size }.graph(dtype);
    graph.unwrap_or_else(|error| panic!("seed {seed} gives an ill-formed graph: {error}"))
}

/// What is in scope.
#[derive(Clone)]
struct Scope {
    matrices: Vec<Value>,
    /// An i32 scalar, on which branches depend.
    counter: Value,
    depth: usize,
}

struct Generator {
    rng: SmallRng,
    size: usize,
}

impl Generator {
    fn graph(&mut self, dtype: DType) -> Result<Graph> {
        let mut b = Builder::new();
        let matrix = |name| b.input(name, TensorType::new(dtype, [self.size; 2]));
        let matrices = ["a", "b", "c"].into_iter().map(matrix).collect::<Result<_>>()?;
        let counter = b.input("counter", TensorType::new(DType::I32, []))?;
        let outputs = self.block(Scope { matrices, counter, depth: 0 }, 3, &mut b)?;
        b.finish(["x", "y", "z"].into_iter().zip(outputs))
    }

    /// Favours the latest values, so that chains form.
    fn pick(&mut self, scope: &Scope) -> Value {
        let recent = if self.rng.random() { scope.matrices.len().saturating_sub(3) } else { 0 };
        *scope.matrices[recent..].choose(&mut self.rng).expect("the inputs are in scope")
    }

    /// Adds a few ops, and picks `count` results.
    fn block(&mut self, mut scope: Scope, count: usize, b: &mut Builder) -> Result<Vec<Value>> {
        scope.depth += 1;
        for _ in 0..self.rng.random_range(2..6) {
            let results = match self.rng.random_range(0..10) {
                0..3 if scope.depth <= MAX_DEPTH => self.scan(&scope, b)?,
                3 if scope.depth <= MAX_DEPTH => self.branch(&scope, b)?,
                _ => vec![self.primitive(&scope, b)?],
            };
            scope.matrices.extend(results);
        }
        Ok((0..count).map(|_| self.pick(&scope)).collect())
    }

    fn primitive(&mut self, scope: &Scope, b: &mut Builder) -> Result<Value> {
        let (x, y, axis) = (self.pick(scope), self.pick(scope), self.rng.random_range(0..2));
        let result = match self.rng.random_range(0..9) {
            0 => return b.transpose(x, &[1, 0]),
            1 => return b.mul(x, y),
            2 => return b.softmax(x, axis),
            3 => {
                let parts = [b.slice_axis(x, axis, 1..self.size)?, b.slice_axis(y, axis, 0..1)?];
                return b.concat(&parts, axis);
            }
            4 => {
                let product = b.matmul(x, y)?;
                self.tamed(product, b)?
            }
            5 => b.sub(x, y)?,
            6 => {
                let divisor = b.exp(y)?;
                b.div(x, divisor)?
            }
            7 => {
                let sums = b.reduce(ReduceOp::Sum, y, &[axis])?;
                let sums = self.tamed(sums, b)?;
                b.add(x, sums)?
            }
            _ => b.apply(
                Op::Cumulative { op: ReduceOp::Product, axis, direction: self.direction() },
                &[x],
            )?,
        };
        if self.rng.random() { b.tanh(result) } else { b.sin(result) }
    }

    /// Scales sums along an axis down to about the size of their terms.
    fn tamed(&self, sums: Value, b: &mut Builder) -> Result<Value> {
        scale(b, sums, (self.size as f64).sqrt().recip())
    }

    fn direction(&mut self) -> Direction {
        *Direction::ALL.choose(&mut self.rng).expect("there are two")
    }

    fn scan(&mut self, scope: &Scope, b: &mut Builder) -> Result<Vec<Value>> {
        let floats = self.rng.random_range(0..4);
        let mut carries: Vec<Value> = (0..floats).map(|_| self.pick(scope)).collect();
        carries.push(scope.counter);
        let per_step: Vec<Value> =
            (0..self.rng.random_range(0..3)).map(|_| self.pick(scope)).collect();
        let results =
            b.scan_with(self.size, self.direction(), &carries, &per_step, |b, h, rows| {
                let mut inner = Scope { counter: h[floats], ..scope.clone() };
                for &row in rows {
                    inner.matrices.push(b.broadcast_to(row, &[self.size; 2])?);
                }
                inner.matrices.extend(&h[..floats]);
                let mut carries = self.block(inner, floats + 1, b)?;
                let one = b.scalar(DType::I32, 1.0);
                let shown = std::mem::replace(&mut carries[floats], b.add(h[floats], one)?);
                Ok(ScanOutputs { carries, per_step: vec![b.take(shown, one, 0)?] })
            })?;
        Ok([&results.carries[..floats], &results.per_step].concat())
    }

    fn branch(&mut self, scope: &Scope, b: &mut Builder) -> Result<Vec<Value>> {
        let threshold = b.scalar(DType::I32, self.rng.random_range(0..6).into());
        let condition = b.compare(CompareOp::Lt, scope.counter, threshold)?;
        let mut other = Generator { rng: SmallRng::from_rng(&mut self.rng), size: self.size };
        b.if_else(
            condition,
            |b| self.block(scope.clone(), 2, b),
            |b| other.block(scope.clone(), 2, b),
        )
    }
}
