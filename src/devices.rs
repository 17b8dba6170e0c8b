//! The backends of this build: their names, and how each is opened.

use std::fmt;
use std::str::FromStr;

use rlx_cpu::Emitter;
use rlx_kernel::Target;

use crate::options::available_threads;
use crate::{Error, Result};

/// Names that are set aside for backends, so that asking for one is not taken for a misspelling.
const RESERVED_NAMES: [&str; 4] = ["cuda", "rocm", "sim", "remote"];

/// What runs a graph.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// This machine's CPU.
    #[default]
    Cpu,
    /// The best WebGPU adapter, which may be a software one.
    Wgpu,
    /// A GPU if there is a real one, and otherwise the CPU.
    Auto,
}

/// Whether a backend can run here, from [`devices`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceStatus {
    /// The backend.
    pub device: Device,
    /// Whether it can run.
    pub available: bool,
    /// What it runs on, or why it cannot.
    pub detail: String,
}

/// Each backend, with what it runs on or why it is unavailable.
pub fn devices() -> Vec<DeviceStatus> {
    let emitters: Vec<&str> = Emitter::available().into_iter().map(Emitter::name).collect();
    let cpu = match emitters.is_empty() {
        true => Err("no emitter suits this CPU".into()),
        false => Ok(format!("{} threads; emitters {}", available_threads(), emitters.join(", "))),
    };
    let first_line = |error: Error| error.to_string().lines().take(1).collect::<String>();
    let wgpu = open_wgpu().map(|gpu| gpu.description).map_err(first_line);
    let status = |(device, outcome): (Device, Result<String, String>)| DeviceStatus {
        device,
        available: outcome.is_ok(),
        detail: outcome.unwrap_or_else(|reason| reason),
    };
    [(Device::Cpu, cpu), (Device::Wgpu, wgpu)].map(status).into()
}

/// An open device that is not the CPU.
pub(crate) struct Gpu {
    pub device: Box<dyn rlx_runtime::Device>,
    description: String,
    is_software: bool,
}

impl Device {
    /// Opens the GPU that it stands for. The CPU has none.
    pub(crate) fn open_gpu(self) -> Result<Option<Gpu>> {
        match self {
            Device::Cpu => Ok(None),
            Device::Wgpu => open_wgpu().map(Some),
            Device::Auto => Ok(open_wgpu().ok().filter(|gpu| !gpu.is_software)),
        }
    }

    /// The limits of the GPU that it stands for, or typical ones if that is not present.
    pub(crate) fn gpu_target(self) -> Result<Option<Target>> {
        match self.open_gpu() {
            Ok(gpu) => Ok(gpu.map(|gpu| gpu.device.target().clone())),
            #[cfg(feature = "wgpu")]
            Err(_) if self == Device::Wgpu => Ok(Some(rlx_wgpu::target())),
            Err(error) => Err(error),
        }
    }
}

#[cfg(feature = "wgpu")]
fn open_wgpu() -> Result<Gpu> {
    let device = rlx_wgpu::Device::open().map_err(rlx_runtime::Error::from)?;
    let (description, is_software) = (device.to_string(), device.is_software());
    Ok(Gpu { device: Box::new(device), description, is_software })
}

#[cfg(not(feature = "wgpu"))]
fn open_wgpu() -> Result<Gpu> {
    Err(Error::NotBuilt(Device::Wgpu.to_string()))
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Device::Cpu => "cpu",
            Device::Wgpu => "wgpu",
            Device::Auto => "auto",
        })
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Device> {
        let backend = name.split_once(':').map_or(name, |(backend, _)| backend);
        match name {
            "cpu" => Ok(Device::Cpu),
            "wgpu" => Ok(Device::Wgpu),
            "auto" => Ok(Device::Auto),
            _ if RESERVED_NAMES.contains(&backend) => Err(Error::NotBuilt(backend.into())),
            _ => Err(Error::UnknownDevice(name.into())),
        }
    }
}
