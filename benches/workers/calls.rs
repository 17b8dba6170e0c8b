//! Times `y = -x` on a worker, beside an echo of as many bytes.

use std::time::{Duration, Instant};

use rlx::remote::{Access, Workers};
use rlx::runtime::ByteSize;
use rlx::{Device, Options, Tensor};
use rlx_remote::protocol::messages::Padded;

use crate::echo::Echo;
use crate::{Result, Server, quantile, verdict};

/// What a tiny call may add to the same call here, in echoes.
const MOST_ADDED: f64 = 1.5;
/// The share of the echo's rate at which a large tensor has to move.
const LEAST_RATE: f64 = 0.7;

/// The contenders take turns, so that a change in the machine's speed hits all alike.
const ROUNDS: usize = 8;
const TURN: Duration = Duration::from_millis(100);

pub fn measure() -> Result<bool> {
    let (worker, plain, tuned) = (Server::worker(&[])?, Echo::start(false)?, Echo::start(true)?);
    let workers = Workers::new(&worker.address, Access::default())?;
    let remote = Options { device: Device::Remote, workers, ..Options::default() };
    println!(
        "{:>8} {:>11} {:>11} {:>11} {:>11}",
        "tensor", "plain echo", "tuned echo", "worker", "here"
    );
    let mut are_all_met = true;
    for bytes in [16, 1 << 20, 5 << 20, 16 << 20, 128 << 20] {
        let length = bytes / 4;
        let graph = format!("rlx 1\ninput x: f32[{length}]\ny = neg(x)\noutput y").parse()?;
        let (there, here) =
            (rlx::compile(&graph, &remote)?, rlx::compile(&graph, &Options::default())?);
        let inputs = [Tensor::new([length], &Vec::from_iter((0..length).map(|n| n as f32)))?];
        let message = Padded { padding: inputs[0].bytes().to_vec().into() };
        if there.run(&inputs)? != here.run(&inputs)? || tuned.call(&message)? != message {
            return Err("a result is wrong".into());
        }
        let [plain, tuned, there, here] = medians([
            &|| plain.call(&message).map(drop),
            &|| tuned.call(&message).map(drop),
            &|| Ok(there.run(&inputs).map(drop)?),
            &|| Ok(here.run(&inputs).map(drop)?),
        ])?;
        let size = ByteSize(bytes).to_string();
        print!("{size:>8} {plain:>11.1?} {tuned:>11.1?} {there:>11.1?} {here:>11.1?}   ");
        let (echo, added) = (plain.min(tuned), there.saturating_sub(here));
        let is_met = if bytes < 1 << 10 {
            print!("adds {:.2} echoes", added.div_duration_f64(echo));
            added.div_duration_f64(echo) <= MOST_ADDED
        } else {
            // The whole call counts, its arithmetic included.
            let (share, rate) =
                (echo.div_duration_f64(there), 2e-9 * bytes as f64 / there.as_secs_f64());
            print!("{rate:.2} GB/s, {:.0}% of the echo's rate", 100.0 * share);
            share >= LEAST_RATE
        };
        println!(": {}", verdict(is_met));
        are_all_met &= is_met;
    }
    Ok(are_all_met)
}

fn medians<const N: usize>(calls: [&dyn Fn() -> Result<()>; N]) -> Result<[Duration; N]> {
    let mut times = [(); N].map(|()| Vec::new());
    for _ in 0..ROUNDS {
        for (call, times) in calls.iter().zip(&mut times) {
            let turn = Instant::now();
            while turn.elapsed() < TURN {
                let start = Instant::now();
                call()?;
                times.push(start.elapsed());
            }
        }
    }
    Ok(times.map(|mut times| quantile(&mut times, 0.5)))
}
