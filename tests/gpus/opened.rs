//! A GPU of any backend, opened below the `Compiler` so that it takes plans that were made by hand.

use std::num::NonZeroUsize;

use rlx::runtime::gpu::GpuDevice;
use rlx::{Device, Options, Plan, Program};
use rlx_testing::driver::{self, Trial};

use crate::stand_in::VENDORS;

pub struct Opened {
    pub device: Box<dyn rlx::runtime::Device>,
    pub options: Options,
}

impl Opened {
    pub fn new(options: &Options) -> Result<Opened, Box<dyn std::error::Error>> {
        let path =
            rlx_gpu::Options { library_path: options.library_path.clone(), kernel_cache: None };
        let limits = &options.device_limits;
        let device: Box<dyn rlx::runtime::Device> = match options.device {
            Device::Cuda(number) => {
                Box::new(GpuDevice::new(rlx_cuda::open(number, &path)?, limits))
            }
            Device::Rocm(number) => {
                Box::new(GpuDevice::new(rlx_rocm::open(number, &path)?, limits))
            }
            _ => Box::new(GpuDevice::new(rlx_wgpu::Device::open()?, limits)),
        };
        Ok(Opened { device, options: options.clone() })
    }

    pub fn load(&self, plan: Plan) -> Program {
        let host = rlx_cpu::Cpu::new(NonZeroUsize::MIN, rlx::Emitter::best()).unwrap();
        Program::load(plan, self.device.as_ref(), &host).unwrap()
    }
}

pub type Test = fn(Opened);

/// Each test on wgpu, and on each vendor's stand-in.
pub fn trials(tests: &[(&str, Test)]) -> Vec<Trial> {
    let mut trials = Vec::new();
    for &(name, test) in tests {
        let open = || {
            Opened::new(&Options {
                device: Device::Wgpu,
                placement: rlx::Placement::Host,
                ..Options::default()
            })
        };
        trials.push(driver::trial(format!("wgpu::{name}"), open, test));
        trials.extend(VENDORS.map(|vendor| {
            vendor.trial(name, move |vendor| test(Opened::new(&vendor.options(0)).unwrap()))
        }));
    }
    trials
}

/// No command is left in any queue of the program's device.
#[track_caller]
pub fn assert_at_rest(program: &Program) {
    let rlx::Statistics { accepted, completed, discarded, queued, queued_bytes, in_flight, .. } =
        program.statistics().unwrap();
    assert_eq!((queued, queued_bytes, in_flight, accepted), (0, 0, 0, completed + discarded));
}
