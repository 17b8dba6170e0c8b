//! Hand-built kernels, validated by naga everywhere, and run on the adapter if there is one.

mod case;
mod control;
mod device;
mod memory;
mod ops;

use std::process::ExitCode;
use std::sync::LazyLock;

use rlx_ir::DType;
use rlx_runtime::Device as _;
use rlx_runtime::gpu::GpuDevice;
use rlx_testing::driver::{self, Trial};
use rlx_wgpu::Error;

type Device = GpuDevice<rlx_wgpu::Device>;

static DEVICE: LazyLock<Result<Device, Error>> =
    LazyLock::new(|| Ok(Device::new(rlx_wgpu::Device::open()?, &Default::default())));

/// The shared device, if it has all these types.
fn device_with(dtypes: &[DType]) -> Result<&'static Device, String> {
    let device = DEVICE.as_ref().map_err(Error::to_string)?;
    match dtypes.iter().find(|dtype| !device.target().dtypes.contains(dtype)) {
        Some(dtype) => Err(format!("{} has no {dtype}", device.backend())),
        None => Ok(device),
    }
}

fn main() -> ExitCode {
    let mut trials = Vec::new();
    for (name, case) in [ops::cases(), memory::cases(), control::cases()].concat() {
        let (dtypes, printed) = (case.dtypes(), case.clone());
        trials.push(Trial::test(format!("validates::{name}"), move || Ok(printed.validate()?)));
        let open = move || device_with(&dtypes);
        trials.push(driver::trial(format!("runs::{name}"), open, move |device| case.check(device)));
    }
    for (name, test) in device::TESTS {
        trials.push(driver::trial(format!("device::{name}"), || device_with(&[]), test));
    }
    driver::run(trials)
}
