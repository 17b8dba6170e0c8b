//! The device that users open, and load plans onto.

use std::fmt;
use std::sync::Arc;

use rlx_kernel::Target;
use rlx_runtime::{Memory, Plan};

use crate::arrays::Arrays;
use crate::executable::Executable;
use crate::gpu::Gpu;
use crate::pipeline::Pipelines;
use crate::{Error, adapter};

/// An open adapter. It displays as its name, API and driver.
///
/// The plans that are loaded onto one device share the pipelines of their equal kernels.
pub struct Device {
    gpu: Arc<Gpu>,
    target: Target,
    pipelines: Pipelines,
    arrays: Arc<Arrays>,
}

impl Device {
    /// Opens the best adapter: a discrete GPU, then any other GPU, and last one in software.
    pub fn open() -> Result<Device, Error> {
        let gpu = Arc::new(adapter::open_best()?);
        let target = adapter::target_with(gpu.device.features(), &gpu.limits);
        let arrays = Arc::new(Arrays::new(gpu.clone()));
        Ok(Device { gpu, target, pipelines: Pipelines::default(), arrays })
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

impl rlx_runtime::Device for Device {
    fn target(&self) -> &Target {
        &self.target
    }

    fn load(&self, plan: &Arc<Plan>) -> rlx_runtime::Result<Box<dyn rlx_runtime::Executable>> {
        Ok(Box::new(Executable::new(&self.gpu, &self.pipelines, plan)?))
    }

    fn memory(&self) -> Option<Arc<dyn Memory>> {
        Some(self.arrays.clone())
    }
}
