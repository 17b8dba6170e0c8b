//! Gradients through loops under a memory budget, from roomy down to the least that will do.

use rlx::{
    Builder, Compiler, DType, Direction, Error, Graph, Options, ReduceOp, ScanOutputs, Tensor,
    TensorType,
};
use rlx_testing::compare;

const WIDTH: usize = 20;

/// A loss with a recurrent weight, an integer carry, per-step outputs, and a last carry that counts.
fn gradient(steps: usize, direction: Direction) -> (Graph, Vec<Tensor>) {
    let types = [("w", vec![WIDTH, WIDTH]), ("h", vec![2, WIDTH]), ("xs", vec![steps, 2, WIDTH])];
    let mut b = Builder::new();
    let [w, h, xs] = types
        .clone()
        .map(|(name, shape)| b.input(name, TensorType::new(DType::F64, shape)).unwrap());
    let (zero, one) = (b.scalar(DType::I32, 0.0), b.scalar(DType::I32, 1.0));
    let scan = b.scan_with(steps, direction, &[h, zero], &[xs], |b, carries, x| {
        let (mixed, count) = (b.matmul(carries[0], w)?, b.add(carries[1], one)?);
        let phase = b.convert(count, DType::F64)?;
        let phase = b.cos(phase)?;
        let driven = b.mul(x[0], phase)?;
        let sum = b.add(mixed, driven)?;
        let h = b.tanh(sum)?;
        Ok(ScanOutputs {
            carries: vec![h, count],
            per_step: vec![b.reduce(ReduceOp::Max, h, &[0, 1])?],
        })
    });
    let scan = scan.unwrap();
    let last = b.reduce(ReduceOp::Sum, scan.carries[0], &[0, 1]).unwrap();
    let peaks = b.reduce(ReduceOp::Sum, scan.per_step[0], &[0]).unwrap();
    let count = b.scalar(DType::F64, steps as f64);
    let mean = b.div(peaks, count).unwrap();
    let loss = b.add(last, mean).unwrap();
    let graph =
        rlx::value_and_grad(&b.finish([("loss", loss)]).unwrap(), &["w", "h", "xs"]).unwrap();

    let input = |(_, shape): (&str, Vec<usize>)| {
        let values: Vec<f64> =
            (0..shape.iter().product()).map(|i: usize| ((i * i) as f64).sin() * 0.12).collect();
        Tensor::new(shape, &values).unwrap()
    };
    (graph, types.map(input).into())
}

fn with_budget(bytes: usize) -> Options {
    Options { memory_budget: Some(bytes), ..Options::default() }
}

fn least_budget(graph: &Graph) -> usize {
    match rlx::plan(graph, &with_budget(1)) {
        Err(Error::Budget { budget: 1, least }) => least,
        other => panic!("expected a refusal, found {other:?}"),
    }
}

#[test]
fn every_budget_that_can_be_met_gives_the_same_gradient() {
    for (steps, direction) in [(503, Direction::Forward), (331, Direction::Reverse)] {
        let (graph, inputs) = gradient(steps, direction);
        let expected = rlx::interpret(&graph, &inputs).unwrap();
        let (least, free) = (least_budget(&graph), rlx::plan(&graph, &Options::default()).unwrap());
        assert!(least < free.arena_bytes() / 2, "{least} against {}", free.arena_bytes());
        for budget in [least, least * 3 / 2, least * 3, 1 << 30] {
            assert!(rlx::plan(&graph, &with_budget(budget)).unwrap().arena_bytes() <= budget);
            let program = Compiler::new(&with_budget(budget)).unwrap().compile(&graph).unwrap();
            compare(&program.run(&inputs).unwrap(), &expected).unwrap();
        }
    }
}

#[test]
fn the_least_budget_is_the_least() {
    let (graph, _) = gradient(503, Direction::Forward);
    let least = least_budget(&graph);
    let refusal = rlx::plan(&graph, &with_budget(least - 1)).unwrap_err();
    assert!(
        refusal.to_string().contains(&format!("the least that would do is {least} bytes")),
        "{refusal}"
    );
}

#[test]
fn every_depth_of_checkpoints_gives_the_same_gradient() {
    for direction in [Direction::Forward, Direction::Reverse] {
        let (graph, inputs) = gradient(401, direction);
        let expected = rlx::interpret(&graph, &inputs).unwrap();
        let mut depths = Vec::new();
        for allowance in [0, 8 << 10, 32 << 10, usize::MAX] {
            let connected =
                rlx_opt::choose_checkpoints(&graph, allowance, rlx_opt::Room::Caches).unwrap();
            let sweeps = connected.nodes().iter().filter_map(|node| match &node.op {
                rlx::Op::ScanBackward(sweep) => Some(sweep.intervals.len()),
                _ => None,
            });
            depths.extend(sweeps);
            compare(&rlx::interpret(&connected, &inputs).unwrap(), &expected).unwrap();
            let program = rlx::compile(&connected, &Options::default()).unwrap();
            compare(&program.run(&inputs).unwrap(), &expected).unwrap();
        }
        assert!(depths[0] >= 3 && depths.contains(&1) && depths[3] == 0, "{depths:?}");
    }
}

#[test]
fn a_graph_without_gradients_is_held_to_the_budget_too() {
    let mut b = Builder::new();
    let x = b.input("x", TensorType::new(DType::F32, [256, 256])).unwrap();
    let square = b.matmul(x, x).unwrap();
    let fourth = b.matmul(square, square).unwrap();
    assert!(least_budget(&b.finish([("y", fourth)]).unwrap()) >= 256 * 256 * 4);
}
