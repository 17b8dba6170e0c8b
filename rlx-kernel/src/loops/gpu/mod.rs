//! Lists the forms that a loop or a branch can take on a GPU, and takes the cheapest.
//!
//! | Form | What runs it |
//! |---|---|
//! | `Lanes` | One kernel, with a thread for each lane |
//! | `Rows`, `Serial` | One kernel, with a team for each row, or one team for all of it |
//! | `Shared` | The launches of its body, repeated |
//! | `Chunks` | The loops that [`rlx_opt::parallel_in_time`] makes of it, each in a form of its own |

mod bounded;
mod homes;
mod kernel;
mod phases;
mod windows;
mod work;

pub(crate) use kernel::Outline;
use rlx_ir::{Graph, Op, Result, Scan};
use rlx_opt::Lanes;

use super::{
    MAX_KERNEL_NODES, MAX_SEARCH_HEIGHT, PlacedNode, PlacedScan, has_custom_op, height, size, title,
};
use crate::lowering::{Lowering, Scope};
use crate::memory::Place;
use crate::step::{Step, TYPICAL_STEPS};
use crate::target::GpuTarget;
use crate::tiling::WARP;
use crate::tuning::LoopForm;

/// From the end of one kernel to the start of one that waits for it: about 2 µs.
const LAUNCH_CYCLES: f64 = 3500.0;
/// The host's reading a condition back, and starting the device again: about 12 µs.
const HOST_WAIT_CYCLES: f64 = 20_000.0;

struct Form {
    form: LoopForm,
    steps: Vec<Step>,
}

impl Lowering<'_> {
    pub(super) fn control_on_gpu(
        &mut self,
        placed: PlacedNode<'_>,
        scope: Scope,
    ) -> Result<Vec<Step>> {
        let PlacedNode { node, operands, results } = placed;
        let mut forms = Vec::new();
        if let Op::Scan(scan) = &node.op
            && scope.is_launches()
        {
            let steps = self.in_chunks(placed.as_scan(scan))?;
            forms.extend(steps.map(|steps| Form { form: LoopForm::Chunks, steps }));
        }
        let steps = if let Op::Scan(scan) = &node.op
            && let Some(blocks) = rlx_opt::sums_in_blocks(scan, &node.name)?
        {
            self.in_place_of(&blocks, operands, results, scope)?
        } else if scope.is_launches() {
            forms.extend(self.kernel_forms(placed)?);
            self.as_written(placed, Scope::RepeatedLaunches)?
        } else {
            self.as_written(placed, scope)?
        };
        forms.push(Form { form: LoopForm::Shared, steps });

        if let Some(forced) = self.tuning.loop_form
            && forms.iter().any(|own| own.form == forced)
        {
            forms.retain(|own| own.form == forced);
        }
        let gpu = self.gpu();
        let best = match forms.len() {
            1 => forms.pop(),
            _ => self.dice.choose(forms, |own| launch_cycles(&own.steps, gpu)),
        };
        Ok(best.expect("a loop has a form that is always legal").steps)
    }

    fn as_written(&mut self, placed: PlacedNode<'_>, scope: Scope) -> Result<Vec<Step>> {
        match placed.node.op {
            Op::If(_) => self.branch(placed, scope),
            _ => self.step_by_step(placed, scope),
        }
    }

    fn in_place_of(
        &mut self,
        graph: &Graph,
        operands: &[Place],
        results: &[Place],
        scope: Scope,
    ) -> Result<Vec<Step>> {
        let results: Vec<_> = results.iter().cloned().map(Some).collect();
        self.fuse(graph, operands, &results, scope)
    }

    /// Chunks take several launches and a wait, so they are only for a scan that fills no warp.
    fn in_chunks(&mut self, placed: PlacedScan<'_>) -> Result<Option<Vec<Step>>> {
        let (scan, body) = (placed.scan, &placed.scan.body);
        let carries = scan.inputs(&body.input_values()).carries;
        let is_narrow = carries.iter().all(|&carry| body.ty(carry).elements() < WARP);
        let is_wanted = self.tuning.loop_form.map_or(is_narrow, |form| form == LoopForm::Chunks);
        if self.is_in_chunks || !is_wanted {
            return Ok(None);
        }
        let graph = rlx_opt::parallel_in_time(scan, placed.name)?;
        let Some(graph) = graph.filter(|graph| self.can_run(graph)) else { return Ok(None) };
        self.is_in_chunks = true;
        let steps = self.in_place_of(&graph, placed.operands, placed.results, Scope::Launches);
        self.is_in_chunks = false;
        steps.map(Some)
    }

    /// The legal forms in which a node is one kernel, or one kernel that is launched again and again.
    fn kernel_forms(&mut self, placed: PlacedNode<'_>) -> Result<Vec<Form>> {
        let node = placed.node;
        let is_check_of_chunks = self.is_in_chunks && matches!(node.op, Op::If(_));
        if height(&node.op) > MAX_SEARCH_HEIGHT
            || size(&node.op) > MAX_KERNEL_NODES
            || has_custom_op(&node.op)
            || holds_while(&node.op)
            || is_check_of_chunks
        {
            return Ok(Vec::new());
        }
        let has_rows = matches!(&node.op, Op::Scan(scan) if !Lanes::of(scan).all().is_empty());
        let mut kinds = vec![LoopForm::Lanes];
        kinds.extend(has_rows.then_some(LoopForm::Rows));
        // Where there are rows, one team for them all is never the fastest.
        let is_forced = self.tuning.loop_form.is_some() || self.tuning.shuffle.is_some();
        kinds.extend((!has_rows || is_forced).then_some(LoopForm::Serial));

        let mut forms = Vec::new();
        for form in kinds {
            let steps = match &node.op {
                Op::Scan(Scan { length: 0, .. }) => None,
                Op::Scan(scan) => self.scan_kernels(placed.as_scan(scan), form)?,
                Op::While(repeat) => self.while_kernels(placed, repeat, form)?,
                _ => self.branch_kernel(placed, form)?,
            };
            forms.extend(steps.map(|steps| Form { form, steps }));
        }
        Ok(forms)
    }
}

/// Whether a `While` is nested in an op. No kernel could bound its steps.
fn holds_while(op: &Op) -> bool {
    op.graphs().iter().any(|graph| graph.contains(|op| matches!(op, Op::While(_))))
}

/// The time of steps that are launches, with what it costs to start each. A branch counts as its
/// first side, which for chunks is the usual one.
pub(crate) fn launch_cycles(steps: &[Step], gpu: GpuTarget) -> f64 {
    let within = |steps: &[Step]| launch_cycles(steps, gpu);
    let each = |step: &Step| match step {
        Step::Repeat { counter, body, .. } => counter.extent as f64 * within(body),
        // Its test is a kernel that takes many steps.
        Step::While { test, body, .. } if body.is_empty() => within(test) + HOST_WAIT_CYCLES,
        Step::While { test, body, .. } => {
            TYPICAL_STEPS * (within(test) + within(body) + HOST_WAIT_CYCLES)
        }
        Step::Branch { then_steps, .. } => HOST_WAIT_CYCLES + within(then_steps),
        Step::Library(call) => LAUNCH_CYCLES + gpu.sweep(call.product.effort()).cycles,
        _ => LAUNCH_CYCLES + step.cycles(),
    };
    steps.iter().map(each).sum()
}
