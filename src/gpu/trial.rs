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
use rlx_runtime::{Alternative, Placement, Plan, Reason, cost};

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
/// In the order of `Decisions::alternatives`: the chosen placement, and then the forced ones.
const PLACEMENTS: [Placement; 3] = [Placement::Auto, Placement::Device, Placement::Host];

/// What a trial has measured for each of [`PLACEMENTS`]. One that took no part has zero.
type Times = [Duration; PLACEMENTS.len()];

/// The key and the times of each of the last trials, the latest first.
pub(super) type Recent = VecDeque<(u64, Times)>;

pub(super) struct Trial<'a> {
    pub gpu: &'a Gpu,
    pub graph: &'a Graph,
    pub cpu: &'a Cpu,
    pub options: &'a Options,
}

struct Entrant {
    plan: Plan,
    text: String,
    /// Its places in [`PLACEMENTS`].
    positions: Vec<usize>,
}

impl Trial<'_> {
    /// The fastest of the plan that the estimates chose, and of those that come close to it.
    pub fn settle(&self, chosen: Plan) -> Result<Plan> {
        let Some(costs) = chosen.target.costs().filter(|_| self.is_allowed(&chosen)) else {
            return Ok(chosen);
        };
        let mut entrants =
            vec![Entrant { text: chosen.to_string(), plan: chosen, positions: vec![0] }];
        let times = unless_refused(self.times(&mut entrants, &costs))?.unwrap_or_default();
        let mut chosen = entrants.remove(0).plan;
        for (alternative, time) in chosen.decisions.alternatives.iter_mut().zip(times) {
            alternative.measured = (!time.is_zero()).then_some(time);
        }
        let Some(winner) = clear_winner(times) else { return Ok(chosen) };
        let plan = match entrants.into_iter().find(|own| own.positions.contains(&winner)) {
            Some(entrant) => Some(entrant.plan),
            None => self.forced(winner)?,
        };
        Ok(match plan {
            Some(plan) => in_place_of(chosen, plan, winner),
            None => chosen,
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

    /// Those that were measured before, so that a graph keeps its plan and the losers are not planned
    /// again, or else new ones. `entrants` has the chosen plan, and gets the rivals that are planned.
    fn times(&self, entrants: &mut Vec<Entrant>, costs: &Costs) -> Result<Times> {
        // A plan's text leaves out what its loops compute. The rest decides what its rivals are.
        let Options { memory_budget, .. } = self.options;
        let limits =
            format!("{:?}", (self.gpu.device.target(), self.options.lowering(), memory_budget));
        let key = hash((format!("{:#}", self.graph), &entrants[0].text, limits));
        let mut recent = self.gpu.trials.lock().unwrap_or_else(PoisonError::into_inner);
        let saved = self.gpu.saved(self.cpu, self.options);
        let remembered = recent.iter().find(|trial| trial.0 == key).map(|trial| trial.1);
        if let Some(times) = remembered.or_else(|| saved.as_ref()?.trial(key)?.try_into().ok()) {
            return Ok(times);
        }
        self.add_rivals(entrants, costs)?;
        let mut times = Times::default();
        for entrant in entrants.iter().filter(|_| entrants.len() > 1) {
            let program = self.gpu.load(entrant.plan.clone(), self.cpu)?;
            let time = cost::measured_time(self.gpu.device.as_ref(), &program)?;
            entrant.positions.iter().for_each(|&position| times[position] = time);
        }
        if let Some(saved) = saved {
            saved.keep_trial(key, &times);
        }
        recent.push_front((key, times));
        recent.truncate(REMEMBERED);
        Ok(times)
    }

    /// Adds each forced placement that might be faster than the chosen plan.
    fn add_rivals(&self, entrants: &mut Vec<Entrant>, costs: &Costs) -> Result<()> {
        let chosen = entrants[0].plan.decisions.alternatives[0].time;
        // A gradient is planned twice, and each estimate may be that of either plan.
        let has_one_plan = rlx_opt::count_sweeps(self.graph) == 0;
        for position in 1..PLACEMENTS.len() {
            let estimate = entrants[0].plan.decisions.alternatives[position].time;
            if estimate == chosen && has_one_plan {
                entrants[0].positions.push(position);
            } else if estimate <= chosen.mul_f64(DOUBT)
                && let Some(plan) = self.forced(position)?
            {
                let text = plan.to_string();
                if let Some(same) = entrants.iter_mut().find(|other| other.text == text) {
                    same.positions.push(position);
                } else if might_beat(&plan, &entrants[0].plan, costs)? {
                    entrants.push(Entrant { plan, text, positions: vec![position] });
                }
            }
        }
        Ok(())
    }

    fn forced(&self, position: usize) -> Result<Option<Plan>> {
        let options = Options { placement: PLACEMENTS[position], ..self.options.clone() };
        unless_refused(self.gpu.plan_by_estimate(self.graph, self.cpu, &options))
    }
}

/// Made-up inputs might never end a loop, take another branch than real ones, or upset a user's code.
fn runs_alike_on_any_data(graph: &Graph) -> bool {
    !graph.contains(|op| matches!(op, Op::While(_) | Op::If(_) | Op::Custom(_)))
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

/// The position of the fastest forced placement, if it beats the chosen one.
fn clear_winner(times: Times) -> Option<usize> {
    let beats = |&rival: &usize| !times[rival].is_zero() && times[rival].mul_f64(MARGIN) < times[0];
    (1..times.len()).filter(beats).min_by_key(|&rival| times[rival])
}

/// The plan of the forced placement at this position, with the estimates that were made for `chosen`.
fn in_place_of(chosen: Plan, mut plan: Plan, position: usize) -> Plan {
    let Plan { target, decisions: mut estimated, .. } = chosen;
    let name = estimated.alternatives[0].name;
    estimated.alternatives[0] = Alternative { name, ..estimated.alternatives[position] };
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
