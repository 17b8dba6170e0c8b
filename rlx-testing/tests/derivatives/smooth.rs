//! Seeded random graphs that are smooth in their floats, with loops and branches nested in them.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rlx_ir::{
    Builder, CompareOp, DType, Direction, Op, ReduceOp, Result, ScanOutputs, TensorType, Value,
};
use rlx_testing::Case;

use crate::differences::{check_for, check_twice, completed};

/// Every float is a square matrix of this size, whose rows a scan can step over.
const SIZE: usize = 3;
const MAX_DEPTH: usize = 2;

/// What is in scope.
#[derive(Clone)]
struct Scope {
    matrices: Vec<Value>,
    /// An i32 scalar, on which branches depend.
    counter: Value,
    depth: usize,
}

struct Generator(SmallRng);

impl Generator {
    /// Favours the latest values, so that chains form.
    fn pick(&mut self, scope: &Scope) -> Value {
        let recent = if self.0.random() { scope.matrices.len().saturating_sub(3) } else { 0 };
        *scope.matrices[recent..].choose(&mut self.0).unwrap()
    }

    /// Adds a few ops, and picks `count` results.
    fn block(&mut self, mut scope: Scope, count: usize, b: &mut Builder) -> Result<Vec<Value>> {
        scope.depth += 1;
        for _ in 0..self.0.random_range(2..6) {
            let results = match self.0.random_range(0..10) {
                0..3 if scope.depth <= MAX_DEPTH => self.scan(&scope, b)?,
                3 if scope.depth <= MAX_DEPTH => self.branch(&scope, b)?,
                _ => vec![self.primitive(&scope, b)?],
            };
            scope.matrices.extend(results);
        }
        Ok((0..count).map(|_| self.pick(&scope)).collect())
    }

    fn primitive(&mut self, scope: &Scope, b: &mut Builder) -> Result<Value> {
        let (x, y, axis) = (self.pick(scope), self.pick(scope), self.0.random_range(0..2));
        let result = match self.0.random_range(0..9) {
            0 => return b.transpose(x, &[1, 0]),
            1 => return b.mul(x, y),
            2 => return b.softmax(x, axis),
            3 => {
                let parts = [b.slice_axis(x, axis, 1..SIZE)?, b.slice_axis(y, axis, 0..1)?];
                return b.concat(&parts, axis);
            }
            4 => b.matmul(x, y)?,
            5 => b.sub(x, y)?,
            6 => {
                let divisor = b.exp(y)?;
                b.div(x, divisor)?
            }
            7 => {
                let sums = b.reduce(ReduceOp::Sum, y, &[axis])?;
                b.add(x, sums)?
            }
            _ => b.apply(
                Op::Cumulative { op: ReduceOp::Product, axis, direction: self.direction() },
                &[x],
            )?,
        };
        if self.0.random() { b.tanh(result) } else { b.sin(result) }
    }

    fn direction(&mut self) -> Direction {
        *Direction::ALL.choose(&mut self.0).unwrap()
    }

    fn scan(&mut self, scope: &Scope, b: &mut Builder) -> Result<Vec<Value>> {
        let floats = self.0.random_range(0..4);
        let mut carries: Vec<Value> = (0..floats).map(|_| self.pick(scope)).collect();
        carries.push(scope.counter);
        let per_step: Vec<Value> =
            (0..self.0.random_range(0..3)).map(|_| self.pick(scope)).collect();
        let results = b.scan_with(SIZE, self.direction(), &carries, &per_step, |b, h, rows| {
            let mut inner = Scope { counter: h[floats], ..scope.clone() };
            for &row in rows {
                inner.matrices.push(b.broadcast_to(row, &[SIZE, SIZE])?);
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
        let threshold = b.scalar(DType::I32, self.0.random_range(0..6).into());
        let condition = b.compare(CompareOp::Lt, scope.counter, threshold)?;
        let mut other = Generator(SmallRng::from_rng(&mut self.0));
        b.if_else(
            condition,
            |b| self.block(scope.clone(), 2, b),
            |b| other.block(scope.clone(), 2, b),
        )
    }
}

fn smooth_case(seed: u64) -> Case {
    let mut b = Builder::new();
    let matrix = |name| b.input(name, TensorType::new(DType::F64, [SIZE, SIZE])).unwrap();
    let matrices = ["a", "b", "c"].map(matrix).into();
    let counter = b.input("counter", TensorType::new(DType::I32, [])).unwrap();
    let scope = Scope { matrices, counter, depth: 0 };
    let outputs = Generator(SmallRng::seed_from_u64(seed)).block(scope, 3, &mut b).unwrap();
    let graph = b.finish(["x", "y", "z"].into_iter().zip(outputs)).unwrap();
    completed(&format!("smooth_{seed}"), graph, &[], seed)
}

#[test]
fn first_and_second_derivatives_of_random_smooth_graphs() {
    for case in (0..100).map(smooth_case) {
        check_for(&case, &["b"]);
        check_twice(&case);
    }
}
