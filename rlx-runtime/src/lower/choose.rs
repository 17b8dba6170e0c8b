//! Decides which side runs each node of a graph for a GPU, and records why.
//!
//! The cheapest sides come from prices of single nodes, which know nothing of fusion across a loop's
//! edge, or of which host ops share a round trip. So where a forced placement comes near them, both
//! are planned in full and estimated again.

use std::sync::Arc;

use rlx_ir::{Graph, Node, Op};
use rlx_kernel::{Costs, Machine, Target, Tuning};

use super::cheapest::cheapest_sides;
use super::place::place;
use super::prices::Prices;
use super::{Options, plan_of, regions};
use crate::cost::{self, duration};
use crate::print::named;
use crate::{Alternative, Choice, Error, Plan, Reason, Result, Side};

/// A placement is planned in full if its price is within this factor of the lowest.
const CLOSE: f64 = 2.0;

/// Which ops of a graph for a GPU become host ops. A CPU is its own host, and has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// Those that the device cannot run, and those that make a run faster by the target's costs.
    #[default]
    Auto,
    /// Those that the device cannot run, and every op with a nested body.
    Host,
    /// None. An op that the device cannot run is an error.
    Device,
}

/// Whether the plan for an optimised graph depends on the target's costs. It does not if the device
/// can run every node and none may be sequential, since that leaves nothing to weigh.
pub fn needs_costs(graph: &Graph, target: &Target, placement: Placement) -> bool {
    let is_refused = |node| rlx_kernel::refusal(graph, node, target).is_some();
    placement == Placement::Auto
        && matches!(target.machine, Machine::Gpu(_))
        && (graph.nodes().iter().any(may_be_sequential) || graph.nodes().iter().any(is_refused))
}

/// Whether a node's time may lie in a long chain of steps, and so does not follow from its shapes.
pub(super) fn may_be_sequential(node: &Node) -> bool {
    has_body(node) || matches!(node.op, Op::Cumulative { .. } | Op::Sort { .. } | Op::Custom(_))
}

fn has_body(node: &Node) -> bool {
    !node.op.graphs().is_empty()
}

pub(super) fn plan(
    graph: &Graph,
    target: &Target,
    costs: Costs,
    options: &Options,
) -> Result<Plan> {
    let refusal = |graph: &Graph, node: &Node| rlx_kernel::refusal(graph, node, target);
    let may_leave = |_: &Node| options.placement != Placement::Device;
    let graph = Arc::new(rlx_opt::narrow_operands(graph, may_leave)?);
    let refusals = graph.nodes().iter().map(|node| refusal(&graph, node)).collect();
    let chooser = Chooser { graph: &graph, target, tuning: &options.tuning, refusals };
    if needs_costs(&graph, target, options.placement) {
        return chooser.by_cost(costs);
    }
    let sides = chooser.forced(options.placement);
    if options.placement == Placement::Device {
        chooser.refuse_host_ops(&sides)?;
    }
    let mut plan = chooser.plan(&sides)?;
    plan.decisions.choices = chooser.choices(&plan.decisions.sides);
    Ok(plan)
}

struct Chooser<'a> {
    graph: &'a Arc<Graph>,
    target: &'a Target,
    tuning: &'a Tuning,
    /// For each node, why the device cannot run it.
    refusals: Vec<Option<String>>,
}

impl Chooser<'_> {
    fn forced(&self, placement: Placement) -> Vec<Side> {
        let side = |(node, refusal): (&Node, &Option<String>)| {
            let is_sent = placement == Placement::Host && has_body(node);
            if is_sent || refusal.is_some() { Side::Host } else { Side::Device }
        };
        self.graph.nodes().iter().zip(&self.refusals).map(side).collect()
    }

    fn refuse_host_ops(&self, sides: &[Side]) -> Result<()> {
        let phases = place(self.graph, sides).phases;
        for ((node, phase), refusal) in self.graph.nodes().iter().zip(phases).zip(&self.refusals) {
            if let (Some(_), Some(reason)) = (phase, refusal.clone()) {
                let node = named(node.op.name(), &node.name);
                return Err(Error::Placement { node, device: self.target.name.clone(), reason });
            }
        }
        Ok(())
    }

    fn plan(&self, sides: &[Side]) -> Result<Plan> {
        let placed = place(self.graph, sides);
        let mut plan = plan_of(self.graph, regions::cut(&placed)?, self.target, self.tuning)?;
        plan.decisions.graph = Some(self.graph.clone());
        plan.decisions.sides = placed.phases.iter().map(|&phase| Some(phase?.side())).collect();
        Ok(plan)
    }

    fn by_cost(&self, costs: Costs) -> Result<Plan> {
        let (on_device, on_host) = (self.forced(Placement::Device), self.forced(Placement::Host));
        let prices = Prices::new(self.graph, &on_device, self.target, costs, self.tuning)?;
        let ways = [on_device, on_host, cheapest_sides(&prices)];
        let mut times = ways.each_ref().map(|sides| prices.total(sides));
        let lowest = times.into_iter().fold(f64::INFINITY, f64::min);

        let mut best: Option<(f64, Plan)> = None;
        for (way, sides) in ways.iter().enumerate() {
            if let Some(same) = ways[..way].iter().position(|earlier| earlier == sides) {
                times[way] = times[same];
            } else if times[way] <= CLOSE * lowest {
                let plan = self.plan(sides)?;
                times[way] = cost::seconds(&plan, &costs)?;
                if best.as_ref().is_none_or(|(time, _)| times[way] < *time) {
                    best = Some((times[way], plan));
                }
            }
        }
        let (time, mut plan) = best.expect("the lowest price is close to itself");

        let named =
            [("chosen", time), ("most on the device", times[0]), ("loops on the host", times[1])];
        let alternative = |(name, time)| Alternative { name, time: duration(time), measured: None };
        plan.decisions.alternatives = named.map(alternative).into();
        let choices = self.choices(&plan.decisions.sides).into_iter();
        plan.decisions.choices = choices.map(|choice| with_prices(choice, &prices)).collect();
        Ok(plan)
    }

    fn choices(&self, sides: &[Option<Side>]) -> Vec<Choice> {
        let choice = |(position, node): (usize, &Node)| {
            let side = sides[position]?;
            (side == Side::Host || may_be_sequential(node)).then(|| Choice {
                node: position,
                label: match &node.op {
                    Op::Custom(op) => named(&rlx_kernel::custom::label(op), &node.name),
                    op => named(op.name(), &node.name),
                },
                side,
                reason: self.refusals[position].clone().map_or(Reason::Forced, Reason::Refused),
                on_device: None,
                on_host: None,
                transfers: None,
            })
        };
        self.graph.nodes().iter().enumerate().filter_map(choice).collect()
    }
}

fn with_prices(choice: Choice, prices: &Prices) -> Choice {
    let (price, transfers) = (&prices.nodes[choice.node], prices.round_trip(choice.node));
    let is_faster = |on_device| (price.host + transfers < on_device) == (choice.side == Side::Host);
    let reason = match price.device {
        None => choice.reason.clone(),
        Some(on_device) if is_faster(on_device) => Reason::Faster,
        Some(_) => Reason::Neighbours,
    };
    Choice {
        reason,
        on_device: price.device.map(duration),
        on_host: Some(duration(price.host)),
        transfers: Some(duration(transfers)),
        ..choice
    }
}
