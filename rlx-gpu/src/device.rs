//! The open GPU, as a backend of the executor.

use std::fmt;
use std::sync::Arc;

use rlx_ir::DType;
use rlx_kernel::{Costs, GpuTarget, Machine, ProductLibrary, Target};
use rlx_runtime::gpu::{Backend, Binding, Limits, Mailbox, Part, ResidentStep};
use rlx_runtime::{Call, ForeignMemory, Plan, Result};

use crate::commands::Kernels;
use crate::link::Link;
use crate::memory::DeviceMemory;
use crate::modules::Modules;
use crate::queue::Queue;
use crate::{Blas, Compiler, Driver, Residency, resident, source};

/// A few milliseconds, which is far below the limit of a GPU that drives a display.
pub(crate) const THREAD_ITERATIONS: usize = 1 << 20;

/// What a backend has found and opened.
pub struct Hardware {
    /// The device's name and architecture, for people.
    pub description: String,
    /// What lowering needs to know, from [`target`]. It names a library if there is `blas`.
    pub target: Target,
    /// The device.
    pub driver: Arc<dyn Driver>,
    /// Its number among the backend's.
    pub number: usize,
    /// There is none if it cannot run resident kernels.
    pub residency: Option<Residency>,
    /// Compiles for its architecture.
    pub compiler: Compiler,
    /// Its library of products, if that is installed.
    pub blas: Option<Arc<dyn Blas>>,
}

/// What tells one device from another in planning.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// Its multiprocessors or compute units.
    pub cores: usize,
    /// The shared memory that one block can have.
    pub shared_bytes: usize,
    /// Whether the system ends a kernel after a few seconds, as it does on a GPU that drives a display.
    pub has_watchdog: bool,
    /// Its library of products, if that is installed.
    pub library: Option<ProductLibrary>,
}

/// The target for a device of the backend with this name.
pub fn target(name: &str, capabilities: Capabilities) -> Target {
    let Capabilities { cores, shared_bytes, has_watchdog, library } = capabilities;
    Target {
        name: name.to_owned(),
        dtypes: DType::ALL.into(),
        // Kernels index at most 2^30 elements, of at most 8 bytes.
        largest_buffer: (1usize << 30).saturating_mul(8),
        machine: Machine::Gpu(GpuTarget {
            thread_iterations: THREAD_ITERATIONS,
            has_watchdog,
            largest_team: 1024,
            core_registers: 64 << 10,
            shared_bytes: shared_bytes.saturating_sub(source::FOLD_BYTES),
            access_bytes: 16,
            cores: cores.max(1),
            bindings: source::MAX_ARGUMENTS,
            segment_bytes: usize::MAX,
            library,
            costs: Costs::DATA_CENTRE,
        }),
    }
}

/// An open GPU. It displays as its name, its compiler and its library of products.
///
/// The plans that are loaded onto one device share their equal kernels.
pub struct Device {
    description: String,
    target: Target,
    driver: Link,
    blas: Option<Arc<dyn Blas>>,
    modules: Modules,
    residency: Option<Residency>,
}

impl Device {
    /// Takes over what a backend has opened.
    pub fn new(hardware: Hardware) -> Device {
        let Hardware { description, target, driver, number, residency, compiler, blas } = hardware;
        let library = match target.machine {
            Machine::Gpu(GpuTarget { library: Some(library), .. }) => library.name,
            _ => "no library of products",
        };
        let driver = Link::new(driver, resident::gate(&target.name, number));
        Device {
            description: format!("{description}; {}; {library}", compiler.version()),
            modules: Modules::new(driver.clone(), compiler),
            target,
            driver,
            blas,
            residency,
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

impl Backend for Device {
    type Buffer = DeviceMemory;
    type Kernels = Kernels;
    type Queue = Queue;

    /// Enough that starting a graph is a small part of running it, and few enough that a loop of a
    /// few hundred steps uses one several times.
    const BLOCK_COMMANDS: usize = 128;

    fn target(&self) -> &Target {
        &self.target
    }

    fn limits(&self) -> Limits {
        Limits::HARDWARE
    }

    fn compile(&self, plan: &Arc<Plan>) -> Result<Kernels> {
        let kernels: Vec<_> = plan.launches().into_iter().map(|launch| &launch.kernel).collect();
        let functions = self.modules.load(&kernels).map_err(|error| error.on(&self.target.name))?;
        Ok(Kernels { plan: plan.clone(), functions })
    }

    fn parts(&self, kernels: &Kernels, _: usize, call: Call<'_>) -> Vec<Part> {
        kernels.parts(call)
    }

    fn allocate(&self, bytes: usize) -> Result<DeviceMemory> {
        DeviceMemory::new(&self.driver, bytes).map_err(|error| error.on(&self.target.name))
    }

    fn free_bytes(&self) -> Result<Option<usize>> {
        self.driver.free_bytes().map(Some).map_err(|error| error.on(&self.target.name))
    }

    fn address(buffer: &DeviceMemory) -> Option<u64> {
        Some(buffer.start().0)
    }

    fn borrow(&self, memory: ForeignMemory) -> Result<DeviceMemory> {
        DeviceMemory::borrowing(&self.driver, memory).map_err(|error| error.on(&self.target.name))
    }

    fn queue(&self, arena: Option<Binding<'_, Device>>) -> Result<Queue> {
        let name = &self.target.name;
        Queue::new(name, &self.driver, self.blas.as_deref(), arena).map_err(|error| error.on(name))
    }

    fn mailbox(&self, step: ResidentStep<'_, Device>) -> Result<Option<Box<dyn Mailbox>>> {
        let Some(residency) = self.residency else { return Ok(None) };
        let offer = resident::offer(&self.driver, &self.modules, residency, &step);
        let Some(mut resident) = offer.map_err(|error| error.on(&self.target.name))? else {
            return Ok(None);
        };
        resident.come_online(step.online)?;
        Ok(Some(Box::new(resident)))
    }
}
