//! Recovers the stiffness and the friction of a pendulum from noisy readings of its angle.
//!
//! `cargo run --example fit_ode`

mod adam;

use adam::Adam;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rlx::{
    Builder, DType, Direction, Graph, Options, ReduceOp, Result, ScanOutputs, Tensor, TensorType,
    Value,
};

const STEPS: usize = 400;
const SECONDS_PER_STEP: f64 = 0.01;
const UPDATES: usize = 500;
/// The stiffness and the friction.
const TRUTH: [f64; 2] = [9.81, 0.6];
const GUESS: [f64; 2] = [7.0, 1.5];

/// The angle after each step of `angle'' = -stiffness * sin(angle) - friction * angle'`, by the
/// midpoint method.
fn simulate(b: &mut Builder, stiffness: Value, friction: Value) -> Result<Value> {
    let advance = |b: &mut Builder, from: &[Value], slope_at: &[Value], seconds: f64| {
        let (sine, seconds) = (b.sin(slope_at[0])?, b.scalar(DType::F64, seconds));
        let (pull, drag) = (b.mul(stiffness, sine)?, b.mul(friction, slope_at[1])?);
        let braking = b.add(pull, drag)?;
        let (turned, slowed) = (b.mul(slope_at[1], seconds)?, b.mul(braking, seconds)?);
        rlx::ir::Result::Ok(vec![b.add(from[0], turned)?, b.sub(from[1], slowed)?])
    };
    let at_rest = [b.scalar(DType::F64, 1.0), b.scalar(DType::F64, 0.0)];
    let scan = b.scan_with(STEPS, Direction::Forward, &at_rest, &[], |b, state, _| {
        let midpoint = advance(b, state, state, SECONDS_PER_STEP / 2.0)?;
        let next = advance(b, state, &midpoint, SECONDS_PER_STEP)?;
        Ok(ScanOutputs { per_step: vec![next[0]], carries: next })
    })?;
    Ok(scan.per_step[0])
}

/// Takes the two parameters and the readings, and gives the squared error and the angles.
fn model() -> Result<Graph> {
    let mut b = Builder::new();
    let stiffness = b.input("stiffness", TensorType::new(DType::F64, []))?;
    let friction = b.input("friction", TensorType::new(DType::F64, []))?;
    let readings = b.input("readings", TensorType::new(DType::F64, [STEPS]))?;
    let angles = simulate(&mut b, stiffness, friction)?;
    let errors = b.sub(angles, readings)?;
    let squares = b.mul(errors, errors)?;
    let loss = b.reduce(ReduceOp::Sum, squares, &[0])?;
    Ok(b.finish([("loss", loss), ("angles", angles)])?)
}

fn fit() -> Result<[f64; 2]> {
    let gradient = rlx::value_and_grad(&model()?, &["stiffness", "friction"])?;
    let program = rlx::compile(&gradient, &Options::default())?;
    let run = |parameters: &[Tensor], readings: &[f64]| -> Result<Vec<Tensor>> {
        Ok(program.run(&[parameters, &[Tensor::new([STEPS], readings)?]].concat())?)
    };

    let mut readings = run(&TRUTH.map(Tensor::scalar), &[0.0; STEPS])?[1].to_f64();
    let mut rng = SmallRng::seed_from_u64(0);
    readings.iter_mut().for_each(|angle| *angle += rng.random_range(-0.05..0.05));

    let mut parameters = GUESS.map(Tensor::scalar);
    let mut optimizer = Adam::new(0.05, &parameters);
    for _ in 0..UPDATES {
        let outputs = run(&parameters, &readings)?;
        optimizer.step(&mut parameters, &outputs[2..])?;
    }
    Ok(parameters.map(|parameter| parameter.to_f64()[0]))
}

fn main() -> Result<()> {
    let found = fit()?;
    for (index, name) in ["stiffness", "friction"].iter().enumerate() {
        let (guess, truth) = (GUESS[index], TRUTH[index]);
        println!("{name}: guessed {guess}, fitted {:.3}, truly {truth}", found[index]);
    }
    Ok(())
}

#[test]
fn the_parameters_are_recovered() {
    let found = fit().unwrap();
    assert!(
        found.iter().zip(TRUTH).all(|(found, truth)| (found - truth).abs() < 0.03),
        "{found:?}"
    );
}
