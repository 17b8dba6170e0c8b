//! Loads a model and calls it once at each of some lengths, for `lengths.py`.
//!
//! ```text
//! lengths MODEL FOLDER ROUNDS f32|i64 SHAPE...
//! ```
//!
//! Call `i` has the `i`-th shape, such as `37,1,64`, and reads the bytes of its input `x` from
//! `FOLDER/i.in`. Each round loads the model afresh, and prints its milliseconds. An untimed one
//! then writes the outputs of each call, one after another, to `FOLDER/i.out`.

use std::error::Error;
use std::path::Path;
use std::time::Instant;

use rlx::{DType, Model, Tensor, TensorType};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [model, folder, rounds, dtype, shapes @ ..] = &arguments[..] else {
        return Err("expected MODEL FOLDER ROUNDS f32|i64 SHAPE...".into());
    };
    let dtype = DType::ALL.into_iter().find(|known| known.name() == dtype).ok_or("unknown type")?;
    let file = |call: usize, extension: &str| Path::new(folder).join(format!("{call}.{extension}"));
    let mut inputs = Vec::new();
    for (call, shape) in shapes.iter().enumerate() {
        let shape = shape.split(',').map(str::parse).collect::<Result<Vec<usize>, _>>()?;
        let bytes = std::fs::read(file(call, "in"))?;
        inputs.push(Tensor::from_bytes(TensorType::new(dtype, shape), &bytes)?);
    }

    for _ in 0..rounds.parse::<usize>()? {
        let start = Instant::now();
        let model = Model::load(model)?;
        for x in &inputs {
            model.run(&[("x", x)])?;
        }
        println!("{}", start.elapsed().as_secs_f64() * 1e3);
    }

    let model = Model::load(model)?;
    for (call, x) in inputs.iter().enumerate() {
        let outputs = model.run(&[("x", x)])?;
        let bytes: Vec<&[u8]> = outputs.iter().map(|(_, tensor)| tensor.bytes()).collect();
        std::fs::write(file(call, "out"), bytes.concat())?;
    }
    Ok(())
}
