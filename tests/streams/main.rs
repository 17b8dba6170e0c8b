//! Streams on the CPU, wgpu and the simulator. Those on CUDA and ROCm are in `tests/gpus`.

mod allocations;
mod deadlines;
mod faults;
#[path = "../onnx/files.rs"]
mod files;
mod inputs;
mod onnx;
mod scans;
mod state;
mod tickets;

use std::fmt::Debug;
use std::process::ExitCode;

use rlx::{Compiler, Device, Graph, Name, Options, Stream, StreamOptions, Tensor};
use rlx_testing::driver::{self, Trial};

type Test = (&'static str, fn(&Compiler));

/// Lists tests under the names of their functions.
#[macro_export]
macro_rules! tests {
    ($($name:ident),* $(,)?) => { &[$((stringify!($name), $name)),*] };
}

/// `h` becomes `3 h + x`, in integers that wrap, so that a lost, repeated or swapped step shows.
const MIXER: &str = "rlx 1
    input h: u32[2]
    input x: u32[2]
    twice = add(h, h)
    thrice = add(twice, h)
    next = add(thrice, x)
    y = add(next, next)
    output y, next";

fn graph(text: &str) -> Graph {
    text.parse().unwrap()
}

fn carrying(pairs: &[(&str, &str)]) -> StreamOptions {
    let state = pairs.iter().map(|&(input, output)| (input.into(), output.into())).collect();
    StreamOptions { state, ..StreamOptions::default() }
}

fn mixer(compiler: &Compiler, options: StreamOptions) -> Stream {
    let options = StreamOptions { state: carrying(&[("h", "next")]).state, ..options };
    compiler.stream(&graph(MIXER), &options).unwrap()
}

/// The mixer's input at a step.
fn x(step: u32) -> Tensor {
    Tensor::new([2], &[step + 1, 7]).unwrap()
}

/// Its state after so many steps.
fn h(steps: u32) -> Tensor {
    let mix = |h: [u32; 2], step| [h[0].wrapping_mul(3) + step + 1, h[1].wrapping_mul(3) + 7];
    Tensor::new([2], &(0..steps).fold([0, 0], mix)).unwrap()
}

/// Its results at a step.
fn y(step: u32) -> [Tensor; 1] {
    let doubled = h(step + 1).as_slice::<u32>().unwrap().iter().map(|h| h << 1).collect::<Vec<_>>();
    [Tensor::new([2], &doubled).unwrap()]
}

fn borrowed(tensors: &[(Name, Tensor)]) -> Vec<(&str, &Tensor)> {
    tensors.iter().map(|(name, tensor)| (&**name, tensor)).collect()
}

#[track_caller]
fn assert_refused<T: Debug>(outcome: rlx::Result<T>, words: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(words), "expected {words:?} in: {message}");
}

fn on(device: Device, tests: &[&[Test]]) -> Vec<Trial> {
    let trial = |&(name, test): &Test| {
        // With stated costs nothing is calibrated.
        let options = Options { device, costs: Some(rlx::Costs::DESKTOP), ..Options::default() };
        let open = move || Compiler::new(&options);
        driver::trial(format!("{device}::{name}"), open, move |compiler| test(&compiler))
    };
    tests.iter().copied().flatten().map(trial).collect()
}

fn main() -> ExitCode {
    let everywhere = [inputs::TESTS, onnx::TESTS, scans::TESTS, state::TESTS, tickets::TESTS];
    let on_cpu =
        [allocations::TESTS, deadlines::TESTS, faults::ON_CPU, scans::REFUSALS, state::FILES];
    let mut trials = on(Device::Cpu, &on_cpu);
    trials.extend(on(Device::Sim, &[faults::ON_SIM]));
    trials.extend(on(Device::Auto, &[tickets::TESTS]));
    for device in [Device::Cpu, Device::Sim, Device::Wgpu] {
        trials.extend(on(device, &everywhere));
    }
    driver::run(trials)
}
