//! A model's calls, its steps as a stream, and its calls at many lengths.

use std::hint::black_box;
use std::path::Path;

use anyhow::Result;
use rlx::{Model, StreamOptions, Tensor, TensorType};

use crate::clock::{Clock, Times, milliseconds_of};
use crate::exchange::Exchange;

pub fn call(model: &Path, exchange: &Exchange, clock: Clock) -> Result<Times> {
    let (model, inputs) = (Model::load(model)?, exchange.inputs());
    exchange.give(&model.run(&inputs)?)?;
    clock.medians(&mut [("rlx", &mut || Ok(model.run(black_box(&inputs)).map(drop)?))])
}

/// The output that it gives is that of the second step, which depends on the state.
pub fn stream(model: &Path, exchange: &Exchange, clock: Clock) -> Result<Times> {
    let mut stream = Model::load(model)?.stream(&StreamOptions {
        state: vec![("h".into(), "next".into())],
        outputs: Some(vec!["next".into()]),
        ..StreamOptions::default()
    })?;
    let inputs = exchange.inputs();
    stream.step(&inputs)?;
    exchange.give(&[("next", stream.step(&inputs)?[0].clone())])?;
    clock.medians(&mut [("rlx", &mut || Ok(stream.step(black_box(&inputs)).map(drop)?))])
}

/// It does the whole twice: cold, and then warm. Each output of a call in `checked` is given as `CALL.NAME`.
pub fn lengths(model: &Path, exchange: &Exchange) -> Result<Times> {
    let (longest, shapes) = (exchange.input("x")?, exchange.input("shapes")?);
    let mut inputs = Vec::new();
    for shape in shapes.to_i64().chunks(longest.shape().len()) {
        let shape = Vec::from_iter(shape.iter().map(|&extent| extent as usize));
        let ty = TensorType::new(longest.dtype(), shape);
        inputs.push(Tensor::from_bytes(ty.clone(), &longest.bytes()[..ty.bytes()])?);
    }
    let load_and_call = || {
        let model = Model::load(model)?;
        inputs.iter().try_for_each(|x| Ok(model.run(&[("x", x)]).map(drop)?))
    };
    let (cold, warm) = (milliseconds_of(load_and_call)?, milliseconds_of(load_and_call)?);

    let (model, mut outputs) = (Model::load(model)?, Vec::new());
    for call in exchange.input("checked")?.to_i64() {
        let named = model.run(&[("x", &inputs[call as usize])])?.into_iter();
        outputs.extend(named.map(|(name, tensor)| (format!("{call}.{name}"), tensor)));
    }
    exchange.give(&outputs)?;
    Ok([("cold", cold), ("warm", warm)].into())
}
