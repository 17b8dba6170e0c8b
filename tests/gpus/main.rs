//! The CUDA and ROCm backends on a machine with no GPU: run against a stand-in driver, and compiled
//! by the vendors' real compilers. What all GPUs share runs on wgpu as well.

mod arrays;
mod auto;
mod command;
#[path = "../common/mod.rs"]
mod common;
mod compilers;
#[path = "../custom_ops/mod.rs"]
mod custom_ops;
#[path = "../gpu_streams/mod.rs"]
mod gpu_streams;
mod hashing;
mod launches;
mod limits;
mod loops;
mod mutations;
mod opened;
mod own_device;
#[path = "../gpu_loops/placed.rs"]
mod placed;
mod resident_source;
mod runs;
mod sharing;
mod stand_in;
mod streams;
mod tenancy;

use std::process::ExitCode;

use rlx_testing::driver;

fn main() -> ExitCode {
    // The longest first, so that the others fill the time beside them.
    let suites = [
        compilers::trials,
        resident_source::trials,
        hashing::trials,
        runs::trials,
        streams::trials,
        tenancy::trials,
        arrays::trials,
        loops::trials,
        limits::trials,
        sharing::trials,
        launches::trials,
        mutations::trials,
        command::trials,
    ];
    driver::run(suites.into_iter().flat_map(|trials| trials()).collect())
}
