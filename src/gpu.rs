//! An open GPU: its host, its figures, and the plans and programs for it.

use std::sync::{Mutex, PoisonError};

use rlx_cpu::Cpu;
use rlx_ir::Graph;
use rlx_kernel::{Costs, Machine, Target};
use rlx_runtime::{Device, Host, Plan, Program, cost};

use crate::budget::plan_within_budget;
use crate::saved_costs::SavedCosts;
use crate::{Options, Result};

/// An open device that is not the CPU.
pub(crate) struct Gpu {
    pub device: Box<dyn Device>,
    /// Its name and its driver's, for people.
    pub description: String,
    pub is_software: bool,
    /// Locked throughout a calibration, since two at once would spoil each other's times.
    costs: Mutex<Option<Costs>>,
}

impl Gpu {
    #[cfg(any(feature = "cuda", feature = "rocm", feature = "sim", feature = "wgpu"))]
    pub fn new(device: impl Device, description: String, is_software: bool) -> Gpu {
        Gpu { device: Box::new(device), description, is_software, costs: Mutex::default() }
    }

    pub fn plan(&self, graph: &Graph, cpu: &Cpu, options: &Options) -> Result<Plan> {
        plan_within_budget(graph, self.device.target(), options, &|| self.costs(cpu, options))
    }

    pub fn load(&self, plan: Plan, cpu: &Cpu) -> Result<Program> {
        Ok(Program::load(plan, self.device.as_ref(), self.simulated_host().unwrap_or(cpu))?)
    }

    /// The figures in the options, or else its own, which are found when they are first needed.
    pub fn costs(&self, cpu: &Cpu, options: &Options) -> Result<Costs> {
        let mut known = self.costs.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(costs) = options.costs.or(*known) {
            return Ok(costs);
        }
        // A simulator's description does not tell its profiles apart.
        let folder = options.kernel_cache.as_deref().filter(|_| self.simulated_host().is_none());
        let stated = stated_costs(self.device.target(), cpu);
        let saved =
            folder.map(|folder| SavedCosts::new(folder, &self.description, stated.host.cpu));
        let costs = match saved.as_ref().and_then(SavedCosts::read) {
            Some(costs) => costs,
            None => self.calibrate(cpu, saved)?.unwrap_or(stated),
        };
        Ok(*known.insert(costs))
    }

    /// Gives nothing if the device's limits leave no room for the calibration.
    fn calibrate(&self, cpu: &Cpu, saved: Option<SavedCosts>) -> Result<Option<Costs>> {
        use rlx_runtime::Error::{OutOfMemory, Placement, QueueFull};
        let costs =
            match cost::calibrate(self.device.as_ref(), self.simulated_host().unwrap_or(cpu)) {
                Err(OutOfMemory { .. } | Placement { .. } | QueueFull { .. }) => None,
                outcome => outcome?,
            };
        if let Some(Err(cause)) = saved.zip(costs).map(|(saved, costs)| saved.write(&costs)) {
            tracing::debug!("the device's figures were not saved: {cause}");
        }
        Ok(costs)
    }

    #[cfg(feature = "sim")]
    pub fn simulator(&self) -> Option<&rlx_sim::Simulator> {
        let device: &dyn std::any::Any = self.device.as_ref();
        device.downcast_ref()
    }

    fn simulated_host(&self) -> Option<&dyn Host> {
        #[cfg(feature = "sim")]
        return self.simulator().map(|simulator| simulator.host() as &dyn Host);
        #[cfg(not(feature = "sim"))]
        None
    }
}

/// The typical figures that a target states, with this machine's threads and vectors for its host.
pub(crate) fn stated_costs(target: &Target, cpu: &Cpu) -> Costs {
    let mut costs = target.costs().unwrap_or(Costs::DESKTOP);
    if let Machine::Cpu(cpu) = cpu.target().machine {
        costs.host.cpu = cpu;
    }
    costs
}
