//! Trains a small recurrent network to repeat its input three steps late.
//!
//! `cargo run --example train_rnn`

mod adam;

use adam::Adam;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rlx::{Builder, DType, Graph, Options, ReduceOp, Result, ScanOutputs, Tensor, TensorType};

const STEPS: usize = 32;
const BATCH: usize = 16;
const HIDDEN: usize = 16;
const DELAY: usize = 3;
const UPDATES: usize = 400;

/// Takes three weights and a batch of signals, and gives the mean squared error.
fn network() -> Result<Graph> {
    let mut b = Builder::new();
    let floats = |shape: &[usize]| TensorType::new(DType::F32, shape);
    let input = b.input("input", floats(&[1, HIDDEN]))?;
    let recurrent = b.input("recurrent", floats(&[HIDDEN, HIDDEN]))?;
    let readout = b.input("readout", floats(&[HIDDEN, 1]))?;
    let signals = b.input("signals", floats(&[STEPS, BATCH, 1]))?;

    let start = b.full(floats(&[BATCH, HIDDEN]), 0.0)?;
    let scan = b.scan(&[start], &[signals], |b, h, x| {
        let (driven, remembered) = (b.matmul(x[0], input)?, b.matmul(h[0], recurrent)?);
        let sum = b.add(driven, remembered)?;
        let h = b.tanh(sum)?;
        Ok(ScanOutputs { carries: vec![h], per_step: vec![b.matmul(h, readout)?] })
    })?;

    let answers = b.slice_axis(scan.per_step[0], 0, DELAY..STEPS)?;
    let targets = b.slice_axis(signals, 0, 0..STEPS - DELAY)?;
    let errors = b.sub(answers, targets)?;
    let squares = b.mul(errors, errors)?;
    let total = b.reduce(ReduceOp::Sum, squares, &[0, 1, 2])?;
    let count = b.scalar(DType::F32, b.ty(squares).elements() as f64);
    let loss = b.div(total, count)?;
    Ok(b.finish([("loss", loss)])?)
}

/// The loss before each update, on signals that the network has not seen.
fn train() -> Result<Vec<f64>> {
    let gradient = rlx::value_and_grad(&network()?, &["input", "recurrent", "readout"])?;
    let program = rlx::compile(&gradient, &Options::default())?;

    let mut rng = SmallRng::seed_from_u64(0);
    let mut random = |shape: &[usize], limit: f32| {
        let elements = (0..shape.iter().product()).map(|_| rng.random_range(-limit..limit));
        Tensor::new(shape, &elements.collect::<Vec<f32>>())
    };
    let mut weights = [
        random(&[1, HIDDEN], 0.25)?,
        random(&[HIDDEN, HIDDEN], 0.25)?,
        random(&[HIDDEN, 1], 0.25)?,
    ];
    let (mut optimizer, mut losses) = (Adam::new(0.01, &weights), Vec::new());
    for _ in 0..UPDATES {
        let signals = random(&[STEPS, BATCH, 1], 1.0)?;
        let outputs = program.run(&[&weights[..], &[signals]].concat())?;
        losses.push(outputs[0].to_f64()[0]);
        optimizer.step(&mut weights, &outputs[1..])?;
    }
    Ok(losses)
}

fn main() -> Result<()> {
    for (update, loss) in train()?.iter().enumerate().step_by(UPDATES / 10) {
        println!("update {update:3}: loss {loss:.5}");
    }
    Ok(())
}

#[test]
fn the_loss_falls_a_hundredfold() {
    let losses = train().unwrap();
    assert!(losses[UPDATES - 1] < losses[0] / 100.0, "{losses:?}");
}
