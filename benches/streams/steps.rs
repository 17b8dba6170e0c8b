//! Times the steps of a stream from Rust, for `streams.py`.
//!
//! ```text
//! stream_steps MODEL INPUT OUTPUT ROUNDS STEPS
//! ```
//!
//! `OUTPUT` is the next value of `INPUT`, and is also what a step gives. The one other input gets
//! ones. It prints the mean nanoseconds of a step for each round.

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use rlx::{Model, StreamOptions, Tensor};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [model, input, output, rounds, steps] = &arguments[..] else {
        return Err("expected MODEL INPUT OUTPUT ROUNDS STEPS".into());
    };
    let (model, steps) = (Model::load(model)?, steps.parse::<u32>()?);
    let mut stream = model.stream(&StreamOptions {
        state: vec![(input.as_str().into(), output.as_str().into())],
        outputs: Some(vec![output.as_str().into()]),
        ..StreamOptions::default()
    })?;
    let graph = model.file().graph(&[])?;
    let fed = graph.inputs().iter().find(|port| *port.name != **input).ok_or("no other input")?;
    let ty = graph.ty(fed.value);
    let ones = Tensor::from_f64(ty.dtype, &*ty.shape, &vec![1.0; ty.elements()])?;
    for _ in 0..rounds.parse::<usize>()? {
        let start = Instant::now();
        for _ in 0..steps {
            black_box(stream.step(black_box(&[(&*fed.name, &ones)]))?);
        }
        println!("{}", (start.elapsed() / steps).as_nanos());
    }
    Ok(())
}
