//! Loops of more steps than a driver lets one thread take. Their integers wrap, so every step counts.

use rlx::{Builder, Compiler, DType, Graph, Options, Tensor, TensorType, Value};
use rlx_ir::{CompareOp, Direction, Result, ScanOutputs};
use rlx_kernel::LoopForm;

const STEPS: usize = 100_000;
const SHAPE: [usize; 2] = [2, 4];

/// Runs each kind of loop that can take this form, and compares it with the CPU.
pub fn check(compiler: &Compiler, form: LoopForm) {
    let graphs = match form {
        LoopForm::Lanes => vec![scan(Direction::Forward, true), nested(), counting()],
        LoopForm::Rows => vec![scan(Direction::Reverse, true), nested()],
        LoopForm::Serial => vec![scan(Direction::Forward, true), counting()],
        LoopForm::Shared | LoopForm::Chunks => vec![scan(Direction::Reverse, false)],
    };
    let mark = match form {
        LoopForm::Lanes => "thread",
        LoopForm::Rows => "for each of 2 rows",
        LoopForm::Serial => "one team",
        LoopForm::Shared => "100000 steps",
        LoopForm::Chunks => "a thread for each of 3200 lanes",
    };
    for graph in graphs.into_iter().map(Result::unwrap) {
        let input = |value| {
            let ty: &TensorType = graph.ty(value);
            let elements = (0..ty.elements()).map(|n| (n * n % 1009) as i32);
            Tensor::new(ty.shape.clone(), &elements.collect::<Vec<_>>()).unwrap()
        };
        let inputs: Vec<Tensor> = graph.input_values().into_iter().map(input).collect();
        let program = compiler.compile(&graph).unwrap();
        assert!(program.plan().to_string().contains(mark), "{}", program.plan());
        let expected = rlx::compile(&graph, &Options::default()).unwrap().run(&inputs).unwrap();
        assert!(program.run(&inputs).unwrap() == expected, "{}", program.plan());
    }
}

/// `3 * h + x`, or the same with each row reversed and a sine that takes its slow path.
fn step(b: &mut Builder, mut h: Value, mut x: Value, mixes: bool) -> Result<Value> {
    if mixes {
        let angle = b.convert(h, DType::F32)?;
        let (sine, two) = (b.sin(angle)?, b.scalar(DType::F32, 2.0));
        let is_small = b.compare(CompareOp::Lt, sine, two)?;
        let one = b.convert(is_small, DType::I32)?;
        (h, x) = (b.reverse(h, &[1])?, b.add(x, one)?);
    }
    let three = b.scalar(DType::I32, 3.0);
    let tripled = b.mul(h, three)?;
    b.add(tripled, x)
}

fn scan(direction: Direction, mixes: bool) -> Result<Graph> {
    let mut b = Builder::new();
    let h = b.input("h", TensorType::new(DType::I32, SHAPE))?;
    let x = b.input("x", TensorType::new(DType::I32, [STEPS]))?;
    let results = b.scan_with(STEPS, direction, &[h], &[x], |b, h, x| {
        let next = step(b, h[0], x[0], mixes)?;
        Ok(ScanOutputs { carries: vec![next], per_step: vec![next] })
    })?;
    b.finish([("last", results.carries[0]), ("all", results.per_step[0])])
}

fn nested() -> Result<Graph> {
    let mut b = Builder::new();
    let h = b.input("h", TensorType::new(DType::I32, SHAPE))?;
    let x = b.input("x", TensorType::new(DType::I32, [STEPS / 100, 100]))?;
    let results = b.scan(&[h], &[x], |b, h, x| {
        b.scan(h, x, |b, h, x| {
            Ok(ScanOutputs { carries: vec![step(b, h[0], x[0], true)?], per_step: Vec::new() })
        })
    })?;
    b.finish([("last", results.carries[0])])
}

fn counting() -> Result<Graph> {
    let mut b = Builder::new();
    let h = b.input("h", TensorType::new(DType::I32, SHAPE))?;
    let count = b.input("count", TensorType::new(DType::I32, []))?;
    let test = |b: &mut Builder, state: &[Value]| {
        let limit = b.scalar(DType::I32, STEPS as f64);
        b.compare(CompareOp::Lt, state[1], limit)
    };
    let last = b.while_loop(&[h, count], test, |b, state| {
        let one = b.scalar(DType::I32, 1.0);
        Ok(vec![step(b, state[0], state[1], true)?, b.add(state[1], one)?])
    })?;
    b.finish([("last", last[0]), ("steps", last[1])])
}
