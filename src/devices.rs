//! The backends of this build: their names, and how each is opened.

use std::fmt;
use std::str::FromStr;

use rlx_cpu::Emitter;
use rlx_kernel::Target;

use crate::gpu::Gpu;
use crate::options::available_threads;
use crate::{Error, Options, Result};

/// What runs a graph.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// This machine's CPU.
    #[default]
    Cpu,
    /// The best WebGPU adapter, which may be a software one.
    Wgpu,
    /// The NVIDIA GPU with this number.
    Cuda(usize),
    /// The AMD GPU with this number.
    Rocm(usize),
    /// A simulated GPU, for tests.
    Sim,
    /// A worker on another machine, from the list in the options. If none answers, a run fails.
    Remote,
    /// For each graph, the CPU, the best real GPU or a worker, whichever would finish first. If that
    /// is missing or fails, the CPU takes over: see [`Compiler::fallback`](crate::Compiler::fallback).
    Auto,
}

/// Whether a device can run here, from [`devices`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceStatus {
    /// The device.
    pub device: Device,
    /// Whether it can run.
    pub available: bool,
    /// What it runs on; or why it cannot, and on further lines how to mend that.
    pub detail: String,
}

/// Each device of each backend, with what it runs on or why it is unavailable. Of the options, only
/// the library path, the simulator's profile and the workers matter.
pub fn devices(options: &Options) -> Vec<DeviceStatus> {
    let emitters: Vec<&str> = Emitter::available().into_iter().map(Emitter::name).collect();
    let detail = match emitters.is_empty() {
        true => "no emitter suits this CPU".into(),
        false => format!("{} threads; emitters {}", available_threads(), emitters.join(", ")),
    };
    let cpu = DeviceStatus { device: Device::Cpu, available: !emitters.is_empty(), detail };
    let numbered =
        |backend: fn(usize) -> Device| (0..backend(0).count(options).max(1)).map(backend);
    let gpus =
        [Device::Wgpu].into_iter().chain(numbered(Device::Cuda)).chain(numbered(Device::Rocm));
    let gpus = gpus.chain([Device::Sim, Device::Remote]);
    [cpu].into_iter().chain(gpus.map(|device| device.status(options))).collect()
}

#[cfg(any(feature = "cuda", feature = "rocm", feature = "wgpu"))]
fn with_policies(
    backend: impl rlx_runtime::gpu::Backend + fmt::Display,
    is_software: bool,
    options: &Options,
) -> Gpu {
    let description = backend.to_string();
    let device = rlx_runtime::gpu::GpuDevice::new(backend, &options.device_limits);
    Gpu::new(device, description, is_software)
}

impl Device {
    /// Opens the GPU that it names, if it names one.
    #[cfg_attr(not(feature = "rocm"), allow(unused_variables))]
    pub(crate) fn open_gpu(self, options: &Options) -> Result<Option<Gpu>> {
        match self {
            Device::Cpu | Device::Auto => Ok(None),
            #[cfg(feature = "remote")]
            Device::Remote => Ok(None),
            #[cfg(feature = "wgpu")]
            Device::Wgpu => {
                let device = rlx_wgpu::Device::open().map_err(rlx_runtime::Error::from)?;
                let is_software = device.is_software();
                Ok(Some(with_policies(device, is_software, options)))
            }
            #[cfg(feature = "cuda")]
            Device::Cuda(number) => self.opened(rlx_cuda::open(number, &options.gpu()), options),
            #[cfg(feature = "rocm")]
            Device::Rocm(number) => self.opened(rlx_rocm::open(number, &options.gpu()), options),
            #[cfg(feature = "sim")]
            Device::Sim => {
                let device =
                    rlx_sim::Simulator::open(&options.sim_profile, &options.device_limits)?;
                let description = device.to_string();
                Ok(Some(Gpu::new(device, description, true)))
            }
            #[allow(unreachable_patterns)]
            _ => Err(Error::NotBuilt(self.backend().into())),
        }
    }

    #[cfg(any(feature = "cuda", feature = "rocm"))]
    fn opened(
        self,
        device: rlx_gpu::Result<rlx_gpu::Device>,
        options: &Options,
    ) -> Result<Option<Gpu>> {
        let device = device.map_err(|error| error.on(self.backend()))?;
        Ok(Some(with_policies(device, false, options)))
    }

    /// The limits and the figures of a typical GPU of its backend, if this build has that.
    pub(crate) fn typical_target(self, options: &Options) -> Option<Target> {
        let target = match self {
            #[cfg(feature = "wgpu")]
            Device::Wgpu => Some(rlx_wgpu::target()),
            #[cfg(feature = "cuda")]
            Device::Cuda(_) => Some(rlx_cuda::target()),
            #[cfg(feature = "rocm")]
            Device::Rocm(_) => Some(rlx_rocm::target()),
            _ => None,
        };
        target.map(|target| options.device_limits.target(target))
    }

    /// How many numbered devices its backend has.
    #[cfg_attr(not(feature = "rocm"), allow(unused_variables))]
    fn count(self, options: &Options) -> usize {
        match self {
            #[cfg(feature = "cuda")]
            Device::Cuda(_) => rlx_cuda::count().unwrap_or(0),
            #[cfg(feature = "rocm")]
            Device::Rocm(_) => rlx_rocm::count(&options.gpu()).unwrap_or(0),
            _ => 0,
        }
    }

    fn status(self, options: &Options) -> DeviceStatus {
        let (available, detail) = match self.open_gpu(options) {
            #[cfg(feature = "remote")]
            _ if self == Device::Remote => crate::remote::status(options),
            Ok(gpu) => (true, gpu.map(|gpu| gpu.description).unwrap_or_default()),
            Err(Error::Runtime(rlx_runtime::Error::Device { problem, .. })) => (false, problem),
            Err(error) => (false, error.to_string()),
        };
        DeviceStatus { device: self, available, detail }
    }

    fn backend(self) -> &'static str {
        match self {
            Device::Cpu => "cpu",
            Device::Wgpu => "wgpu",
            Device::Cuda(_) => "cuda",
            Device::Rocm(_) => "rocm",
            Device::Sim => "sim",
            Device::Remote => "remote",
            Device::Auto => "auto",
        }
    }
}

/// As it is parsed. The number 0 is left out.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Device::Cuda(number @ 1..) | Device::Rocm(number @ 1..) => {
                f.pad(&format!("{}:{number}", self.backend()))
            }
            _ => f.pad(self.backend()),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Device> {
        let (backend, number) = name.split_once(':').unwrap_or((name, "0"));
        match (name, backend, number.parse()) {
            ("cpu", ..) => Ok(Device::Cpu),
            ("wgpu", ..) => Ok(Device::Wgpu),
            ("sim", ..) => Ok(Device::Sim),
            ("remote", ..) => Ok(Device::Remote),
            ("auto", ..) => Ok(Device::Auto),
            (_, "cuda", Ok(number)) => Ok(Device::Cuda(number)),
            (_, "rocm", Ok(number)) => Ok(Device::Rocm(number)),
            _ => Err(Error::UnknownDevice(name.into())),
        }
    }
}
