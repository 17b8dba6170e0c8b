//! On CUDA, a recurrence and its gradient take a few launches, however many steps they have.

use rlx::runtime::Thunk;
use rlx::{Builder, DType, Graph, Options, Plan, TensorType, Value};
use rlx_ir::{Direction, ReduceOp, Result, ScanOutputs};
use rlx_testing::driver::Trial;

use crate::placed::on_device;

/// A longer sum outside the loop takes one more stage, and a launch for what is left over.
const MORE_FOR_SUMS: usize = 2;

type Step = fn(&mut Builder, &[Value], &[Value], &[Value]) -> Result<(Vec<Value>, Value)>;

struct Recurrence {
    name: &'static str,
    direction: Direction,
    /// The shapes of the weights, of the carries, and of one step's inputs.
    shapes: [&'static [&'static [usize]]; 3],
    step: Step,
}

const RECURRENCES: [Recurrence; 5] = [
    Recurrence {
        name: "average",
        direction: Direction::Forward,
        shapes: [&[&[48]], &[&[48]], &[&[48]]],
        step: |b, w, h, x| {
            let kept = b.mul(w[0], h[0])?;
            b.add(kept, x[0]).map(|next| (vec![next], next))
        },
    },
    Recurrence {
        name: "advantage",
        direction: Direction::Reverse,
        shapes: [&[&[]], &[&[200], &[200]], &[&[200], &[200]]],
        step: |b, w, h, x| {
            let (future, surprise) = (b.add(h[0], h[1])?, b.sub(x[0], x[1])?);
            let discounted = b.mul(w[0], future)?;
            b.add(surprise, discounted).map(|next| (vec![next, x[1]], next))
        },
    },
    Recurrence {
        name: "selective_scan",
        direction: Direction::Forward,
        shapes: [&[&[96, 8]], &[&[20, 96, 8]], &[&[20, 96, 1], &[20, 1, 8]]],
        step: |b, w, h, x| {
            let (rate, drive) = (b.mul(x[0], w[0])?, b.mul(x[0], x[1])?);
            let decay = b.exp(rate)?;
            let kept = b.mul(decay, h[0])?;
            let next = b.add(kept, drive)?;
            let read = b.mul(next, x[1])?;
            Ok((vec![next], b.reduce(ReduceOp::Sum, read, &[2])?))
        },
    },
    Recurrence {
        name: "pendulums",
        direction: Direction::Forward,
        shapes: [&[&[500]], &[&[500], &[500]], &[&[]]],
        step: |b, w, h, x| {
            let sine = b.sin(h[0])?;
            let (pull, pushed) = (b.mul(w[0], sine)?, b.add(h[1], x[0])?);
            let speed = b.sub(pushed, pull)?;
            Ok((vec![b.add(h[0], speed)?, speed], speed))
        },
    },
    Recurrence {
        name: "elman",
        direction: Direction::Forward,
        shapes: [&[&[24, 48], &[48, 48], &[48]], &[&[1, 48]], &[&[1, 24]]],
        step: |b, w, h, x| {
            let (given, kept) = (b.matmul(x[0], w[0])?, b.matmul(h[0], w[1])?);
            let both = b.add(given, kept)?;
            let biased = b.add(both, w[2])?;
            b.tanh(biased).map(|next| (vec![next], next))
        },
    },
];

impl Recurrence {
    fn loss(&self, steps: usize) -> Result<Graph> {
        let mut b = Builder::new();
        let mut inputs = |group: usize, leading: &[usize]| -> Result<Vec<Value>> {
            let input = |(position, shape): (usize, &&[usize])| {
                let ty = TensorType::new(DType::F32, [leading, shape].concat());
                b.input(&format!("v{group}{position}"), ty)
            };
            self.shapes[group].iter().enumerate().map(input).collect()
        };
        let (w, h, x) = (inputs(0, &[])?, inputs(1, &[])?, inputs(2, &[steps])?);
        let results = b.scan_with(steps, self.direction, &h, &x, |b, h, x| {
            let (carries, y) = (self.step)(b, &w, h, x)?;
            Ok(ScanOutputs { carries, per_step: vec![y] })
        })?;
        let squares = b.mul(results.per_step[0], results.per_step[0])?;
        let axes: Vec<usize> = (0..b.shape(squares).len()).collect();
        let loss = b.reduce(ReduceOp::Sum, squares, &axes)?;
        b.finish([("loss", loss)])
    }

    fn plan(&self, steps: usize, has_gradient: bool, memory_budget: usize) -> Plan {
        let mut graph = self.loss(steps).unwrap();
        if has_gradient {
            let names: Vec<&str> = graph.inputs().iter().map(|port| &*port.name).collect();
            graph = rlx::value_and_grad(&graph, &names).unwrap();
        }
        let options = Options { memory_budget: Some(memory_budget), ..Options::default() };
        rlx::plan_for(&graph, &rlx_cuda::target(), &on_device(None, options)).unwrap()
    }

    fn check(&self) {
        for has_gradient in [false, true] {
            let [short, long] =
                [1000, 32_000].map(|steps| self.plan(steps, has_gradient, 16 << 30));
            let is_repeat = |thunk: &Thunk| matches!(thunk, Thunk::Repeat { .. });
            assert!(!short.thunks.iter().chain(&long.thunks).any(is_repeat), "{short}\n{long}");
            let sums = 1 + if has_gradient { self.shapes[0].len() } else { 0 };
            let most = short.counts().launches + MORE_FOR_SUMS * sums;
            assert!(long.counts().launches <= most, "{short}\n{long}");
        }
    }
}

pub fn trials() -> Vec<Trial> {
    let trial = |recurrence: &'static Recurrence| {
        Trial::test(format!("launches_do_not_grow_with_steps::{}", recurrence.name), || {
            recurrence.check();
            Ok(())
        })
    };
    let blocks = Trial::test("a_gradient_over_its_budget_runs_a_few_blocks_of_kernels", || {
        let selective_scan = &RECURRENCES[2];
        let budget = selective_scan.plan(4000, true, 16 << 30).arena_bytes() / 2;
        let plan = selective_scan.plan(4000, true, budget);
        assert!(plan.arena_bytes() <= budget && plan.counts().launches < 400, "{plan}");
        Ok(())
    });
    RECURRENCES.iter().map(trial).chain([blocks]).collect()
}
