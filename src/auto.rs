//! [`Device::Auto`]: gives each graph to the device that would finish it first, and to the CPU if
//! that device fails.
//!
//! A GPU is weighed by typical figures before it is opened, and by its own afterwards. A worker is
//! weighed by the figures that it sends, and by the link to it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rlx_cpu::Cpu;
use rlx_ir::Graph;
use rlx_kernel::Costs;
use rlx_runtime::{Candidate, Device as _, Plan, Program, cost};

use crate::budget::plan_within_budget;
use crate::gpu::{Gpu, stated_costs};
use crate::{Device, Error, Options, Result, plan_for};

/// The best first.
const GPUS: [Device; 3] = [Device::Cuda(0), Device::Rocm(0), Device::Wgpu];

/// Opening a GPU and compiling a small plan takes about 200 ms with CUDA.
const OPENING: Duration = Duration::from_millis(150);
pub(crate) const COMPILING: Duration = Duration::from_millis(40);
const COMPILING_LAUNCH: Duration = Duration::from_millis(10);

/// The `tracing` target of the warning that work has gone to the CPU in place of a GPU or a worker.
pub const FALLBACK_TARGET: &str = "rlx::fallback";

#[derive(Default)]
pub(crate) struct Auto {
    /// The best real GPU, or why there is none, once some graph has been worth looking for it.
    gpu: OnceLock<Result<Gpu, String>>,
    trouble: Arc<Trouble>,
}

#[derive(Default)]
struct Trouble {
    /// What first sent work to the CPU.
    first: OnceLock<String>,
    /// What makes the GPU useless for any graph.
    lasting: OnceLock<String>,
}

const NOT_ASKED: &str = "sending it the graph takes longer than the work";

/// The places of the offers. Those of the workers follow, in the order of their list.
const OF_CPU: usize = 0;
const OF_GPU: usize = 1;
const OF_WORKERS: usize = 2;

/// A candidate, with its plan unless it has an obstacle or is a worker.
pub(crate) struct Offer {
    pub candidate: Candidate,
    plan: Option<Plan>,
}

/// One graph on its way to a device.
pub(crate) struct Request<'a> {
    pub graph: &'a Graph,
    cpu: &'a Cpu,
    pub options: &'a Options,
    on_cpu: &'a Plan,
}

impl Auto {
    pub fn gpu(&self) -> Option<&Gpu> {
        self.gpu.get()?.as_ref().ok()
    }

    /// Looks for the best GPU, unless it has.
    pub fn open(&self, options: &Options) {
        self.gpu.get_or_init(|| open_best(options));
    }

    pub fn fallback(&self) -> Option<&str> {
        self.trouble.first.get().map(String::as_str)
    }

    pub fn plan(&self, graph: &Graph, cpu: &Cpu, options: &Options) -> Result<Plan> {
        let on_cpu = plan_for(graph, cpu.target(), options)?;
        self.choose(&Request { graph, cpu, options, on_cpu: &on_cpu })
    }

    pub fn compile(&self, graph: &Graph, cpu: &Arc<Cpu>, options: &Options) -> Result<Program> {
        let on_cpu = plan_for(graph, cpu.target(), options)?;
        let plan = self.choose(&Request { graph, cpu, options, on_cpu: &on_cpu })?;
        let load = |plan, cpu: &Cpu| Program::load(plan, cpu, cpu).map(Program::taking_any_array);
        let (host, trouble) = (cpu.clone(), self.trouble.clone());
        #[cfg(feature = "remote")]
        if let Some(workers) = worthwhile_workers(&plan.decisions.candidates) {
            let local = move |cause: &rlx_runtime::Error| {
                trouble.tell(first_line(cause).trim_start_matches("remote: "));
                load(on_cpu.clone(), &host)
            };
            return Ok(crate::remote::load(
                graph,
                plan,
                workers,
                Some(Box::new(local)),
                cpu,
                options,
            )?);
        }
        let Some(gpu) = self.gpu().filter(|_| plan.target != *cpu.target()) else {
            return Ok(load(plan, cpu)?);
        };
        let replace = move |cause: &rlx_runtime::Error| {
            trouble.note(cause);
            load(on_cpu.clone(), &host)
        };
        match gpu.load(plan, cpu) {
            Ok(program) => Ok(program.with_fallback(replace)),
            Err(Error::Runtime(cause)) if cause.is_of_device() => Ok(replace(&cause)?),
            Err(error) => Err(error),
        }
    }

    fn choose(&self, request: &Request) -> Result<Plan> {
        let mut offers = self.offers(request)?;
        #[cfg(feature = "remote")]
        offers.extend(request.offers_of_workers(offers[OF_CPU].candidate.work)?);
        let mut problems = Vec::new();
        if self.gpu.get().is_none() && first_to_finish(&offers) == OF_GPU {
            self.open(request.options);
            problems.extend(self.gpu.get().and_then(|gpu| gpu.as_ref().err().cloned()));
            offers.splice(..OF_WORKERS, self.offers(request)?);
        }
        problems.extend(outage(&offers[OF_WORKERS..]));
        let chosen = first_to_finish(&offers);
        if chosen == OF_CPU && !problems.is_empty() {
            self.trouble.tell(&problems.join(", and "));
        }
        offers[chosen].candidate.is_chosen = true;
        let mut plan = match offers[chosen].plan.take() {
            #[cfg(feature = "remote")]
            None => crate::remote::plan(request.graph, request.cpu)?,
            plan => plan.expect("an offer with a time has a plan"),
        };
        plan.decisions.candidates = offers.into_iter().map(|offer| offer.candidate).collect();
        Ok(plan)
    }

    /// That of the CPU is the first.
    fn offers(&self, request: &Request) -> Result<Vec<Offer>> {
        let Request { cpu, options, on_cpu, .. } = *request;
        let mut costs = options.costs.unwrap_or_else(|| stated_costs(cpu.target(), cpu));
        let opening = if self.gpu.get().is_some() { Duration::ZERO } else { OPENING };
        let is_small = request.all_runs(cost::run_time(on_cpu, &costs)?) <= opening + COMPILING;
        let of_gpu = match (self.gpu.get(), self.trouble.lasting.get()) {
            _ if is_small => Offer::none("a GPU", "starting one takes longer than the work"),
            (Some(Err(problem)), _) | (_, Some(problem)) => Offer::none("a GPU", problem),
            (None, _) => request.typical_offer(),
            (Some(Ok(gpu)), _) => {
                let offer = gpu.costs(cpu, options).and_then(|own| {
                    costs = own;
                    request.offer(gpu.plan(request.graph, cpu, options)?, &own, Duration::ZERO)
                });
                offer.unwrap_or_else(|error| self.refusal(gpu, &error))
            }
        };
        let work = request.all_runs(cost::run_time(on_cpu, &costs)?);
        let candidate =
            Candidate { device: on_cpu.target.name.clone(), work, ..Candidate::default() };
        Ok(vec![Offer { candidate, plan: Some(on_cpu.clone()) }, of_gpu])
    }

    fn refusal(&self, gpu: &Gpu, error: &Error) -> Offer {
        if let Error::Runtime(cause) = error
            && cause.is_of_device()
        {
            self.trouble.note(cause);
        }
        Offer::none(&gpu.device.target().name, &first_line(error))
    }
}

/// If a worker was chosen: the places in the list of those that would beat this machine, and of those
/// that gave no estimate, since they may come back.
#[cfg(feature = "remote")]
fn worthwhile_workers(candidates: &[Candidate]) -> Option<Vec<usize>> {
    let (local, workers) = candidates.split_at(OF_WORKERS);
    let here = local.iter().filter_map(Candidate::total).min()?;
    let is_worthwhile = |&at: &usize| workers[at].total().is_none_or(|there| there < here);
    let is_chosen = workers.iter().any(|worker| worker.is_chosen);
    is_chosen.then(|| (0..workers.len()).filter(is_worthwhile).collect())
}

/// Why none of the workers that were asked has given an estimate, if that is so.
fn outage(workers: &[Offer]) -> Option<String> {
    let problems = workers.iter().map(|Offer { candidate, .. }| {
        let obstacle = candidate.obstacle.as_ref().filter(|&obstacle| obstacle != NOT_ASKED)?;
        Some(format!("{}: {obstacle}", candidate.device))
    });
    let problems = problems.collect::<Option<Vec<_>>>().filter(|problems| !problems.is_empty())?;
    Some(format!("no worker is available ({})", problems.join("; ")))
}

/// The position of the offer with the least total. A tie goes to the earlier.
fn first_to_finish(offers: &[Offer]) -> usize {
    let totals = offers.iter().map(|offer| offer.candidate.total()).enumerate();
    let ranked = totals.filter_map(|(position, total)| Some((total?, position)));
    ranked.min().map_or(0, |(_, position)| position)
}

impl Offer {
    fn none(device: &str, obstacle: &str) -> Offer {
        let (device, obstacle) = (device.to_owned(), Some(obstacle.to_owned()));
        Offer { candidate: Candidate { device, obstacle, ..Candidate::default() }, plan: None }
    }
}

impl Request<'_> {
    pub fn all_runs(&self, one: Duration) -> Duration {
        one.saturating_mul(self.options.expected_runs.map_or(1, u32::from))
    }

    /// Small work touches no network.
    #[cfg(feature = "remote")]
    fn offers_of_workers(&self, on_cpu: Duration) -> Result<Vec<Offer>> {
        let candidates = match self.options.workers.is_empty() {
            true => Vec::new(),
            false if on_cpu <= COMPILING => return Ok(vec![Offer::none("a worker", NOT_ASKED)]),
            false => crate::remote::candidates(self, on_cpu)?,
        };
        Ok(candidates.into_iter().map(|candidate| Offer { candidate, plan: None }).collect())
    }

    /// What the best kind of GPU in this build would take, without a look at the machine.
    fn typical_offer(&self) -> Offer {
        let Some(target) = GPUS.into_iter().find_map(|gpu| gpu.typical_target(self.options)) else {
            return Offer::none("a GPU", "this build has no backend for one");
        };
        let costs = self.options.costs.unwrap_or_else(|| stated_costs(&target, self.cpu));
        let plan = plan_within_budget(self.graph, &target, self.options, &|| Ok(costs));
        let offer = plan.and_then(|plan| self.offer(plan, &costs, OPENING));
        let mut offer = offer.unwrap_or_else(|error| Offer::none("", &first_line(&error)));
        offer.candidate.device = "a GPU".into();
        offer
    }

    pub fn offer(&self, plan: Plan, costs: &Costs, opening: Duration) -> Result<Offer> {
        let launches = u32::try_from(plan.launches().len()).unwrap_or(u32::MAX);
        let compiling = COMPILING + COMPILING_LAUNCH * launches;
        let candidate = Candidate {
            device: plan.target.name.clone(),
            start: (opening + compiling).saturating_add(cost::constants_time(&plan, costs)),
            transfers: self.all_runs(cost::transfer_time(&plan, costs)),
            work: self.all_runs(cost::run_time(&plan, costs)?),
            ..Candidate::default()
        };
        Ok(Offer { candidate, plan: Some(plan) })
    }
}

impl Trouble {
    fn note(&self, cause: &rlx_runtime::Error) {
        use rlx_runtime::Error::{DeviceLost, TimedOut};
        let problem = format!("the GPU has failed: {}", first_line(cause));
        self.tell(&problem);
        if matches!(cause, DeviceLost { .. } | TimedOut { .. }) {
            self.lasting.get_or_init(|| problem);
        }
    }

    fn tell(&self, problem: &str) {
        if self.first.set(problem.to_owned()).is_ok() {
            tracing::warn!(target: FALLBACK_TARGET, "running on the CPU, since {problem}");
        }
    }
}

fn open_best(options: &Options) -> Result<Gpu, String> {
    let mut problems = Vec::new();
    for device in GPUS {
        match device.open_gpu(options) {
            Ok(Some(gpu)) if !gpu.is_software => return Ok(gpu),
            Ok(_) => problems.push(format!("{device}: its adapter is in software")),
            Err(Error::NotBuilt(_)) => {}
            Err(error) => problems.push(first_line(&error)),
        }
    }
    Err(format!("no GPU is available ({})", problems.join("; ")))
}

/// An error without its help, which is for those who named the device.
pub(crate) fn first_line(error: &dyn std::error::Error) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}
