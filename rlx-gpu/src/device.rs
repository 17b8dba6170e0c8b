//! The device that users open, and load plans onto.

use std::fmt;
use std::sync::Arc;

use rlx_ir::DType;
use rlx_kernel::{GpuTarget, Machine, ProductLibrary, Target};
use rlx_runtime::{Memory, Plan};

use crate::arrays::Arrays;
use crate::executable::Executable;
use crate::modules::Modules;
use crate::{Blas, Compiler, Driver, source};

/// What a backend has found and opened.
pub struct Hardware {
    /// The device's name and architecture, for people.
    pub description: String,
    /// What lowering needs to know, from [`target`]. It names a library if there is `blas`.
    pub target: Target,
    /// The device.
    pub driver: Arc<dyn Driver>,
    /// Compiles for its architecture.
    pub compiler: Compiler,
    /// Its library of products, if that is installed.
    pub blas: Option<Arc<dyn Blas>>,
}

/// The target for a device with so many multiprocessors or compute units.
pub fn target(name: &str, cores: usize, library: Option<ProductLibrary>) -> Target {
    Target {
        name: name.to_owned(),
        dtypes: DType::ALL.into(),
        // Kernels index at most 2^30 elements, of at most 8 bytes.
        largest_buffer: (1usize << 30).saturating_mul(8),
        machine: Machine::Gpu(GpuTarget {
            // A few milliseconds, which is far below the limit of a GPU that drives a display.
            thread_iterations: 1 << 20,
            has_watchdog: false,
            largest_team: 1024,
            core_registers: 64 << 10,
            // Of the 48 KiB that every device has, team folds take a little.
            shared_bytes: 40 << 10,
            access_bytes: 16,
            cores: cores.max(1),
            bindings: source::MAX_ARGUMENTS,
            library,
        }),
    }
}

/// An open GPU. It displays as its name, its compiler and its library of products.
///
/// The plans that are loaded onto one device share their equal kernels.
pub struct Device {
    description: String,
    target: Target,
    driver: Arc<dyn Driver>,
    blas: Option<Arc<dyn Blas>>,
    modules: Modules,
    arrays: Arc<Arrays>,
}

impl Device {
    /// Takes over what a backend has opened.
    pub fn new(Hardware { description, target, driver, compiler, blas }: Hardware) -> Device {
        let library = match target.machine {
            Machine::Gpu(GpuTarget { library: Some(library), .. }) => library.name,
            _ => "no library of products",
        };
        Device {
            description: format!("{description}; {}; {library}", compiler.version()),
            modules: Modules::new(driver.clone(), compiler),
            arrays: Arc::new(Arrays::new(target.name.clone(), driver.clone())),
            target,
            driver,
            blas,
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

impl rlx_runtime::Device for Device {
    fn target(&self) -> &Target {
        &self.target
    }

    fn load(&self, plan: &Arc<Plan>) -> rlx_runtime::Result<Box<dyn rlx_runtime::Executable>> {
        let kernels: Vec<_> = plan.launches().into_iter().map(|launch| &launch.kernel).collect();
        let functions = self.modules.load(&kernels).map_err(|error| error.on(&self.target.name))?;
        Ok(Box::new(Executable {
            plan: plan.clone(),
            driver: self.driver.clone(),
            blas: self.blas.clone(),
            functions,
        }))
    }

    fn memory(&self) -> Option<Arc<dyn Memory>> {
        Some(self.arrays.clone())
    }
}
