//! The open adapter, as a backend of the executor.

use std::fmt;
use std::sync::Arc;

use rlx_kernel::Target;
use rlx_runtime::gpu::{Backend, Binding, Limits, Part};
use rlx_runtime::{Call, Plan, Result};
use wgpu::BufferUsages;

use crate::dispatches::Dispatches;
use crate::gpu::Gpu;
use crate::kernels::Kernels;
use crate::pipeline::Pipelines;
use crate::queue::Queue;
use crate::{Error, adapter};

/// An open adapter. It displays as its name, API and driver.
///
/// The plans that are loaded onto one device share the pipelines of their equal kernels.
pub struct Device {
    gpu: Arc<Gpu>,
    target: Target,
    pipelines: Pipelines,
}

impl Device {
    /// Opens the best adapter: a discrete GPU, then any other GPU, and last one in software.
    pub fn open() -> Result<Device, Error> {
        let gpu = Arc::new(adapter::open_best()?);
        let target = adapter::target_with(gpu.device.features(), &gpu.limits);
        Ok(Device { gpu, target, pipelines: Pipelines::default() })
    }

    /// Whether the adapter runs on the CPU, which is good for tests and slow for anything else.
    pub fn is_software(&self) -> bool {
        self.gpu.info.device_type == wgpu::DeviceType::Cpu
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let wgpu::AdapterInfo { name, backend, driver_info, .. } = &self.gpu.info;
        write!(f, "{name}, on {backend:?}")?;
        if driver_info.is_empty() { Ok(()) } else { write!(f, ", {driver_info}") }
    }
}

impl Backend for Device {
    type Buffer = wgpu::Buffer;
    type Kernels = Kernels;
    type Queue = Queue;

    fn target(&self) -> &Target {
        &self.target
    }

    fn limits(&self) -> Limits {
        Limits::HARDWARE
    }

    fn compile(&self, plan: &Arc<Plan>) -> Result<Kernels> {
        Ok(Kernels::new(&self.gpu, &self.pipelines, plan)?)
    }

    fn parts(&self, kernels: &Kernels, position: usize, _: Call<'_>) -> Vec<Part> {
        kernels.0[position].parts.clone()
    }

    fn allocate(&self, bytes: usize) -> Result<wgpu::Buffer> {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        Ok(self.gpu.buffer(bytes, usage)?)
    }

    fn queue(&self, arena: Option<Binding<'_, Device>>) -> Result<Queue> {
        let dispatches =
            arena.map(|arena| Dispatches::new(&self.gpu, arena.kernels, arena.segments));
        Ok(Queue::new(self.gpu.clone(), dispatches.transpose()?)?)
    }
}
