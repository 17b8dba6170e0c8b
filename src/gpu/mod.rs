//! An open GPU: its host, its figures, and the plans and programs for it.

pub(crate) mod figures;
mod saved;
mod trial;

use std::sync::{Mutex, PoisonError};

use rlx_cpu::Cpu;
use rlx_ir::Graph;
use rlx_kernel::{Costs, Machine, Target};
use rlx_runtime::{Device, Host, Plan, Program, cost};

use crate::budget::plan_within_budget;
use crate::{Error, Options, Result};
use saved::Saved;
use trial::{Recent, Trial};

/// An open device that is not the CPU.
pub(crate) struct Gpu {
    pub device: Box<dyn Device>,
    /// Its name and its driver's, for people.
    pub description: String,
    pub is_software: bool,
    /// Locked throughout a calibration, since two at once would spoil each other's times.
    costs: Mutex<Option<Costs>>,
    /// Locked throughout a trial, likewise.
    trials: Mutex<Recent>,
}

impl Gpu {
    #[cfg(any(feature = "cuda", feature = "rocm", feature = "sim", feature = "wgpu"))]
    pub fn new(device: impl Device, description: String, is_software: bool) -> Gpu {
        let (costs, trials) = Default::default();
        Gpu { device: Box::new(device), description, is_software, costs, trials }
    }

    /// The plan with the lowest estimate, unless another comes close and beats it in a trial.
    pub fn plan(&self, graph: &Graph, cpu: &Cpu, options: &Options) -> Result<Plan> {
        Trial { gpu: self, graph, cpu, options }.settle(self.plan_by_estimate(graph, cpu, options)?)
    }

    fn plan_by_estimate(&self, graph: &Graph, cpu: &Cpu, options: &Options) -> Result<Plan> {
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
        let costs = match self.saved(cpu, options).and_then(|saved| saved.costs()) {
            Some(costs) => costs,
            None => self.calibrate(cpu, options)?,
        };
        Ok(*known.insert(costs))
    }

    fn calibrate(&self, cpu: &Cpu, options: &Options) -> Result<Costs> {
        let measured = cost::calibrate(self.device.as_ref(), self.simulated_host().unwrap_or(cpu));
        let Some(costs) = unless_refused(measured.map_err(Error::from))?.flatten() else {
            return Ok(stated_costs(self.device.target(), cpu));
        };
        if let Some(saved) = self.saved(cpu, options) {
            saved.keep_costs(&costs);
        }
        Ok(costs)
    }

    fn saved<'a>(&self, cpu: &Cpu, options: &'a Options) -> Option<Saved<'a>> {
        // A simulator's description does not tell its profiles apart.
        let folder = options.kernel_cache.as_deref().filter(|_| self.simulated_host().is_none())?;
        let host = stated_costs(self.device.target(), cpu).host;
        Some(Saved::new(folder, &self.description, host.cpu))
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

/// Gives nothing if the device's limits, or the user's, leave no room for a measurement.
fn unless_refused<T>(outcome: Result<T>) -> Result<Option<T>> {
    use rlx_runtime::Error::{OutOfMemory, Placement, QueueFull};
    match outcome {
        Err(Error::Runtime(OutOfMemory { .. } | Placement { .. } | QueueFull { .. })) => Ok(None),
        Err(Error::Budget { .. }) => Ok(None),
        outcome => outcome.map(Some),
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
