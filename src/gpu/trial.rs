//! Settles a close call between placements by timing them.
//!
//! The calibration measures launches, waits and transfers directly, but the time within a kernel is
//! the scheduler's guess. If an error in that guess could put a forced placement ahead of the chosen
//! one, both run on made-up inputs, and the faster is kept.

use std::collections::VecDeque;
use std::sync::PoisonError;
use std::time::Duration;

use rlx_cpu::Cpu;
use rlx_ir::{Graph, Op};
use rlx_kernel::{Costs, Rate};
use rlx_runtime::{Placement, Plan, Reason, cost};

use super::saved::hash;
use super::{Gpu, unless_refused};
use crate::auto::COMPILING;
use crate::{Device, Options, Result};

/// The kernels of one plan, set against those of another, may be misjudged by this factor. On the
/// simulator their estimates are from half to three times the truth.
const DOUBT: f64 = 6.0;
/// A rival has to be faster by this factor, so that noise seldom changes a plan.
const MARGIN: f64 = 1.05;
/// A longer run is not worth repeating before the first result.
const LONGEST_RUN: Duration = Duration::from_millis(20);
/// Larger inputs are not made up.
const MOST_INPUT_BYTES: usize = 256 << 20;
/// The trials whose times an open device remembers.
const REMEMBERED: usize = 64;
/// In the order of `Decisions::alternatives`, after the chosen one.
const FORCED: [Placement; 2] = [Placement::Device, Placement::Host];

/// The key and the times of each of the last trials, the latest first.
pub(super) type Recent = VecDeque<(u64, Vec<Duration>)>;

pub(super) struct Trial<'a> {
    pub gpu: &'a Gpu,
    pub graph: &'a Graph,
    pub cpu: &'a Cpu,
    pub options: &'a Options,
}

struct Entrant {
    plan: Plan,
    /// Its places in `Decisions::alternatives`.
    alternatives: Vec<usize>,
}

impl Trial<'_> {
    /// The fastest of the plan that the estimates chose, and of those that come close to it.
    pub fn settle(&self, chosen: Plan) -> Result<Plan> {
        let Some(costs) = chosen.target.costs().filter(|_| self.is_allowed(&chosen)) else {
            return Ok(chosen);
        };
        let mut entrants = self.entrants(chosen, &costs)?;
        let times = if entrants.len() > 1 { unless_refused(self.times(&entrants))? } else { None };
        Ok(match times {
            Some(times) => winner(entrants, &times),
            None => entrants.swap_remove(0).plan,
        })
    }

    fn is_allowed(&self, chosen: &Plan) -> bool {
        let Some(estimate) = chosen.decisions.alternatives.first() else { return false };
        // Whoever names a GPU, and says no more, is taken to run a program many times.
        let unstated = if self.options.device == Device::Auto { 1 } else { u32::MAX };
        let runs = self.options.expected_runs.map_or(unstated, u32::from);
        let input_bytes = chosen.inputs.iter().map(|slot| slot.ty.bytes());
        self.options.costs.is_none()
            && estimate.time <= LONGEST_RUN
            && estimate.time.saturating_mul(runs) > COMPILING
            && input_bytes.fold(0, usize::saturating_add) <= MOST_INPUT_BYTES
            && runs_alike_on_any_data(self.graph)
    }

    /// The chosen plan, and then each other one that might be faster.
    fn entrants(&self, chosen: Plan, costs: &Costs) -> Result<Vec<Entrant>> {
        let estimates = chosen.decisions.alternatives.clone();
        let mut entrants = vec![Entrant { plan: chosen, alternatives: vec![0] }];
        for (position, placement) in (1..).zip(FORCED) {
            if estimates[position].time > estimates[0].time.mul_f64(DOUBT) {
                continue;
            }
            let options = Options { placement, ..self.options.clone() };
            let planned = self.gpu.plan_by_estimate(self.graph, self.cpu, &options);
            let Some(plan) = unless_refused(planned)? else { continue };
            let text = plan.to_string();
            if let Some(same) = entrants.iter_mut().find(|other| other.plan.to_string() == text) {
                same.alternatives.push(position);
            } else if might_beat(&plan, &entrants[0].plan, costs)? {
                entrants.push(Entrant { plan, alternatives: vec![position] });
            }
        }
        Ok(entrants)
    }

    /// Those that were measured before, so that a graph keeps its plan, or else new ones.
    fn times(&self, entrants: &[Entrant]) -> Result<Vec<Duration>> {
        // A plan's text leaves out what its loops compute.
        let plans = Vec::from_iter(entrants.iter().map(|entrant| entrant.plan.to_string()));
        let key = hash((format!("{:#}", self.graph), plans));
        let mut recent = self.gpu.trials.lock().unwrap_or_else(PoisonError::into_inner);
        let saved = self.gpu.saved(self.cpu, self.options);
        let remembered = recent.iter().find(|trial| trial.0 == key).map(|trial| trial.1.clone());
        let known = remembered.or_else(|| saved.as_ref()?.trial(key));
        if let Some(times) = known.filter(|times| times.len() == entrants.len()) {
            return Ok(times);
        }
        let measure = |entrant: &Entrant| {
            let program = self.gpu.load(entrant.plan.clone(), self.cpu)?;
            Ok(cost::measured_time(self.gpu.device.as_ref(), &program)?)
        };
        let times = entrants.iter().map(measure).collect::<Result<Vec<_>>>()?;
        if let Some(saved) = saved {
            saved.keep_trial(key, &times);
        }
        recent.push_front((key, times.clone()));
        recent.truncate(REMEMBERED);
        Ok(times)
    }
}

/// Made-up inputs might never end a loop, take another branch than real ones, or upset a user's code.
fn runs_alike_on_any_data(graph: &Graph) -> bool {
    graph.nodes().iter().all(|node| {
        !matches!(node.op, Op::While(_) | Op::If(_) | Op::Custom(_))
            && node.op.graphs().into_iter().all(|body| runs_alike_on_any_data(body))
    })
}

/// Whether it would, with its own kernels faster than estimated and those of the chosen plan slower.
fn might_beat(rival: &Plan, chosen: &Plan, costs: &Costs) -> Result<bool> {
    let time = |plan, speed| cost::run_time(plan, &with_faster_kernels(*costs, speed));
    let (least, most) = (time(rival, DOUBT.sqrt())?, time(chosen, DOUBT.sqrt().recip())?);
    Ok(least.as_secs_f64() * MARGIN < most.as_secs_f64())
}

fn with_faster_kernels(mut costs: Costs, factor: f64) -> Costs {
    let Costs { memory, cycles, stalls, instructions, host, .. } = &mut costs;
    for rate in [memory, cycles, stalls, instructions, &mut host.cycles] {
        *rate = Rate((rate.0 as f64 * factor) as u64);
    }
    costs
}

/// The fastest plan, with the estimates that were made for the first and the times of all.
fn winner(mut entrants: Vec<Entrant>, times: &[Duration]) -> Plan {
    let mut estimated = entrants[0].plan.decisions.clone();
    for (entrant, &time) in entrants.iter().zip(times) {
        for &position in &entrant.alternatives {
            estimated.alternatives[position].measured = Some(time);
        }
    }
    let is_clearly_faster = |&rival: &usize| times[rival].mul_f64(MARGIN) < times[0];
    let best = (1..times.len()).filter(is_clearly_faster).min_by_key(|&rival| times[rival]);
    let target = entrants[0].plan.target.clone();
    let Entrant { mut plan, alternatives } = entrants.swap_remove(best.unwrap_or(0));
    let own = estimated.alternatives[alternatives[0]];
    (estimated.alternatives[0].time, estimated.alternatives[0].measured) = (own.time, own.measured);
    (plan.target, plan.decisions.alternatives) = (target, estimated.alternatives);
    for choice in plan.decisions.choices.iter_mut().filter(|own| own.reason == Reason::Forced) {
        choice.reason = Reason::Trial;
        if let Some(priced) = estimated.choices.iter().find(|other| other.label == choice.label) {
            (choice.on_device, choice.on_host) = (priced.on_device, priced.on_host);
            choice.transfers = priced.transfers;
        }
    }
    plan
}
