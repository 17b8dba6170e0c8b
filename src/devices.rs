//! The backends of this build: their names, and how each is opened.

use std::fmt;
use std::str::FromStr;

use rlx_cpu::Emitter;
use rlx_kernel::Target;

use crate::options::available_threads;
use crate::{Error, Options, Result};

/// Names that are set aside for backends, so that asking for one is not taken for a misspelling.
const RESERVED_NAMES: [&str; 1] = ["remote"];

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
    /// The first of `cuda`, `rocm` and `wgpu` that has a real GPU, and otherwise the CPU.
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
/// the library path and the simulator's profile matter.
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
    let gpus = gpus.chain([Device::Sim]);
    [cpu].into_iter().chain(gpus.map(|device| device.status(options))).collect()
}

/// An open device that is not the CPU.
pub(crate) struct Gpu {
    pub device: Box<dyn rlx_runtime::Device>,
    description: String,
    is_software: bool,
}

impl Gpu {
    #[cfg(any(feature = "cuda", feature = "rocm", feature = "wgpu"))]
    fn new(backend: impl rlx_runtime::gpu::Backend + fmt::Display, options: &Options) -> Gpu {
        let description = backend.to_string();
        let device = rlx_runtime::gpu::GpuDevice::new(backend, &options.device_limits);
        Gpu { device: Box::new(device), description, is_software: false }
    }
}

impl Device {
    /// Opens the GPU that it stands for. The CPU has none.
    #[cfg_attr(not(feature = "rocm"), allow(clippy::only_used_in_recursion))]
    pub(crate) fn open_gpu(self, options: &Options) -> Result<Option<Gpu>> {
        match self {
            Device::Cpu => Ok(None),
            Device::Auto => {
                let candidates = [Device::Cuda(0), Device::Rocm(0), Device::Wgpu].into_iter();
                let mut open = candidates.filter_map(|device| device.open_gpu(options).ok()?);
                Ok(open.find(|gpu| !gpu.is_software))
            }
            #[cfg(feature = "wgpu")]
            Device::Wgpu => {
                let device = rlx_wgpu::Device::open().map_err(rlx_runtime::Error::from)?;
                let is_software = device.is_software();
                Ok(Some(Gpu { is_software, ..Gpu::new(device, options) }))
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
                Ok(Some(Gpu { device: Box::new(device), description, is_software: true }))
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
        Ok(Some(Gpu::new(device, options)))
    }

    /// The limits of the GPU that it stands for, or typical ones if that is not present.
    pub(crate) fn gpu_target(self, options: &Options) -> Result<Option<Target>> {
        match (self.open_gpu(options), self) {
            (Ok(gpu), _) => Ok(gpu.map(|gpu| gpu.device.target().clone())),
            #[cfg(feature = "wgpu")]
            (Err(_), Device::Wgpu) => Ok(Some(options.device_limits.target(rlx_wgpu::target()))),
            #[cfg(feature = "cuda")]
            (Err(_), Device::Cuda(_)) => Ok(Some(options.device_limits.target(rlx_cuda::target()))),
            #[cfg(feature = "rocm")]
            (Err(_), Device::Rocm(_)) => Ok(Some(options.device_limits.target(rlx_rocm::target()))),
            (Err(error), _) => Err(error),
        }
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
            ("auto", ..) => Ok(Device::Auto),
            (_, "cuda", Ok(number)) => Ok(Device::Cuda(number)),
            (_, "rocm", Ok(number)) => Ok(Device::Rocm(number)),
            _ if RESERVED_NAMES.contains(&backend) => Err(Error::NotBuilt(backend.into())),
            _ => Err(Error::UnknownDevice(name.into())),
        }
    }
}
