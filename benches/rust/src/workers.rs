//! A call on a worker, beside an echo of as many bytes.

use std::path::Path;

use anyhow::{Result, ensure};
use rlx::remote::{Access, Workers};
use rlx::{Device, Model, Options};
use rlx_remote::protocol::Padded;

use crate::clock::{Clock, Times};
use crate::echo::Echo;
use crate::exchange::Exchange;

pub fn call(model: &Path, address: &str, exchange: &Exchange, clock: Clock) -> Result<Times> {
    let workers = Workers::new(address, Access::default())?;
    let remote = Options { device: Device::Remote, workers, ..Options::default() };
    let (model, inputs) = (Model::load_with(model, &remote)?, exchange.inputs());
    exchange.give(&model.run(&inputs)?)?;
    let (plain, tuned) = (Echo::start(false)?, Echo::start(true)?);
    let message = Padded { padding: exchange.input("x")?.bytes().to_vec().into() };
    ensure!(tuned.call(&message)? == message, "the echo is wrong");
    clock.medians(&mut [
        ("rlx", &mut || Ok(model.run(&inputs).map(drop)?)),
        ("plain echo", &mut || plain.call(&message).map(drop)),
        ("tuned echo", &mut || tuned.call(&message).map(drop)),
    ])
}
