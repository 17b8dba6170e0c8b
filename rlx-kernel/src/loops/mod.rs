//! Lowers `Scan`, `While` and `If`: lists the forms that a loop can take, and takes the cheapest.

mod carries;
mod gpu;
mod lane_tiles;
mod lanes;
mod rows;
mod serial;
mod streams;

pub(crate) use gpu::{Outline, launch_cycles as gpu_launch_cycles};
use rlx_ir::{Graph, Name, Node, Op, Result, Scan};
use rlx_opt::Lanes;

use crate::lowering::{Lowering, Scope};
use crate::memory::Place;
use crate::schedule::BufferId;
use crate::step::{Region, Step, cycles};
use crate::target::Machine;
use crate::tiling::Sweep;
use crate::tuning::LoopForm;

/// Each level of nesting multiplies the forms that are tried, so only the innermost few levels try all.
const MAX_SEARCH_HEIGHT: usize = 3;
/// A larger body takes too long to compile as one kernel, and gains little from being one.
const MAX_KERNEL_NODES: usize = 3000;
/// Two threads meeting after a stage, and fetching what the other wrote. On Zen 5 that measures
/// 0.2 µs between cores that share a cache, and 0.8 µs between others.
const BARRIER_CYCLES: f64 = 2200.0;
/// Calling a kernel.
const LAUNCH_CYCLES: f64 = 60.0;

/// A loop or a branch, with the places of its operands and results.
#[derive(Clone, Copy)]
pub(crate) struct PlacedNode<'a> {
    pub node: &'a Node,
    pub operands: &'a [Place],
    pub results: &'a [Place],
}

impl<'a> PlacedNode<'a> {
    fn as_scan(self, scan: &'a Scan) -> PlacedScan<'a> {
        PlacedScan { name: &self.node.name, scan, operands: self.operands, results: self.results }
    }
}

/// A scan, with the places of its operands and results.
#[derive(Clone, Copy)]
struct PlacedScan<'a> {
    name: &'a Name,
    scan: &'a Scan,
    operands: &'a [Place],
    results: &'a [Place],
}

impl Lowering<'_> {
    /// The steps of a node with nested graphs.
    pub fn control(&mut self, placed: PlacedNode<'_>, scope: Scope) -> Result<Vec<Step>> {
        if let Machine::Gpu(_) = self.machine {
            return self.control_on_gpu(placed, scope);
        }
        let PlacedNode { node, operands, results } = placed;
        let constants = match &node.op {
            Op::Scan(scan) => scan.constants,
            Op::While(repeat) => repeat.constants,
            _ => return self.branch(placed, scope),
        };
        let is_outermost = self.invariants.is_none();
        // A constant and a result may be parts of one concatenation, whose buffer then does change.
        let is_unchanged =
            |buffer: &BufferId| results.iter().all(|result| result.buffer != *buffer);
        let buffers = operands[..constants].iter().map(|place| place.buffer);
        self.invariants.get_or_insert_with(|| buffers.filter(is_unchanged).collect());
        let forms = self.loop_forms(placed, scope)?;
        if is_outermost {
            self.invariants = None;
        }
        let forced =
            self.tuning.loop_form.filter(|&forced| forms.iter().any(|form| form.0 == forced));
        let legal = forms.into_iter().filter(|form| forced.is_none_or(|forced| form.0 == forced));
        let best = self.dice.choose(legal, |(_, steps)| match scope.is_launches() {
            true => launch_cycles(steps),
            false => cycles(steps),
        });
        Ok(best.expect("a loop has a form that is always legal").1)
    }

    fn loop_forms(
        &mut self,
        placed: PlacedNode<'_>,
        scope: Scope,
    ) -> Result<Vec<(LoopForm, Vec<Step>)>> {
        let (node, mut forms) = (placed.node, Vec::new());
        let searches = height(&node.op) <= MAX_SEARCH_HEIGHT
            && size(&node.op) <= MAX_KERNEL_NODES
            && !self.calls_function(&node.op);
        if let Op::Scan(scan) = &node.op
            && searches
            && scope != Scope::Lane
            && !has_custom_op(&node.op)
        {
            let (placed, lanes) = (placed.as_scan(scan), Lanes::of(scan));
            forms.extend(
                self.in_vector_lanes(placed, &lanes, scope)?
                    .map(|step| (LoopForm::Lanes, vec![step])),
            );
            forms.extend(
                self.in_rows(placed, &lanes, scope)?.map(|step| (LoopForm::Rows, vec![step])),
            );
        }
        if !scope.is_launches() {
            forms.push((LoopForm::Serial, self.step_by_step(placed, scope)?));
            return Ok(forms);
        }
        if searches {
            let first = self.memory.count();
            let body = self.step_by_step(placed, Scope::Kernel)?;
            let label = format!("{}, one kernel", title(node.op.name(), &node.name));
            let sweep = Sweep::pointwise(&[], cycles(&body));
            let region =
                Region { label, sweep, body, last: None, private: first..self.memory.count() };
            forms.push((LoopForm::Serial, vec![Step::Region(Box::new(region))]));
        }
        forms.push((LoopForm::Shared, self.step_by_step(placed, Scope::RepeatedLaunches)?));
        Ok(forms)
    }
}

/// How `explain` introduces a loop.
pub(crate) fn title(op: &str, name: &Name) -> String {
    if name.is_empty() { op.to_string() } else { format!("{op} {name:?}") }
}

/// Tiles of a loop repeat the work that has no lane. A user's kernel may write an element more than
/// once, so two copies of it could race.
fn has_custom_op(op: &Op) -> bool {
    op.contains(|op| matches!(op, Op::Custom(_)))
}

/// How deeply graphs nest in an op.
fn height(op: &Op) -> usize {
    let within =
        |graph: &Graph| graph.nodes().iter().map(|node| height(&node.op)).max().unwrap_or(0);
    op.graphs().into_iter().map(|graph| 1 + within(graph)).max().unwrap_or(0)
}

/// The nodes in an op's graphs, but for the views.
fn size(op: &Op) -> usize {
    let nodes = op.graphs().into_iter().flat_map(|graph| graph.nodes());
    nodes.map(|node| usize::from(!node.op.is_view()) + size(&node.op)).sum()
}

/// The time of steps that are launches, with what it costs to start each.
fn launch_cycles(steps: &[Step]) -> f64 {
    let is_shared = |step: &Step| match step {
        Step::Nest(_, tiling) => tiling.sweep.share.is_some(),
        Step::Region(region) => region.sweep.share.is_some(),
        Step::Custom(custom) => custom.sweep.share.is_some(),
        _ => false,
    };
    let overhead = if steps.iter().any(is_shared) { BARRIER_CYCLES } else { LAUNCH_CYCLES };
    let each = |step: &Step| match step {
        Step::Nest(..) | Step::Region(_) | Step::Custom(_) => step.cycles() + overhead,
        _ => step.cycles_by(&launch_cycles),
    };
    steps.iter().map(each).sum()
}
