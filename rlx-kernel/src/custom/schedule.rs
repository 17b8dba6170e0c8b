//! Chooses the body that a custom op runs, and how a kernel's items fill vectors and threads.

use std::fmt;
use std::rc::Rc;

use rlx_ir::custom::{Custom, Signature};
use rlx_ir::wording::printable;
use rlx_ir::{DType, Graph, Node, Op, Result, Value};

use super::template::Template;
use crate::costs::Effort;
use crate::ir::Scalar;
use crate::lowering::{Lowering, Scope};
use crate::nest::Affine;
use crate::schedule::BufferId;
use crate::target::{CpuTarget, GpuTarget, Machine, THREAD_SCRATCH_BYTES, Target};
use crate::tiling::Sweep;

/// Two chains in flight keep most of a core's units busy, and four hide any latency.
const MOST_VECTORS: usize = 4;
/// The same where the op asks, beyond which compile time grows for nothing.
const MOST_VECTORS_ON_REQUEST: usize = 8;
/// The registers that an item needs beside its loops' variables.
const WORKING_REGISTERS: usize = 5;
/// Longer code has independent work enough within one vector.
const LONGEST_INTERLEAVED: usize = 200;
/// The statements that a core runs in a cycle.
const STATEMENTS_PER_CYCLE: f64 = 2.0;

/// The items of a user's kernel, in tiles that each run side by side.
#[derive(Clone)]
pub(crate) struct CustomStep {
    pub label: String,
    pub template: Rc<Template>,
    /// The buffer of each operand and of each result, and where in it that starts.
    pub operands: Vec<(BufferId, Affine)>,
    pub results: Vec<(BufferId, Affine)>,
    pub items: usize,
    /// The items in each tile but the last.
    pub lanes: usize,
    /// The loop over the tiles. On a GPU there is none, and each item is a piece.
    pub sweep: Sweep,
}

impl CustomStep {
    pub fn pieces(&self) -> usize {
        if self.sweep.tiles.is_empty() { self.items } else { self.sweep.pieces() }
    }
}

impl fmt::Debug for CustomStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}

/// What plans call a custom op.
pub fn label(op: &Custom) -> String {
    format!("custom {}", printable(op.name()))
}

impl Lowering<'_> {
    /// The step that runs an op's kernel, as yet with no buffers, unless its function runs instead.
    pub(crate) fn custom_kernel(
        &mut self,
        op: &Custom,
        signature: &Signature,
        scope: Scope,
    ) -> Result<Option<CustomStep>> {
        let Some(template) = Template::record(op, signature, self.machine, self.dtypes)? else {
            let can_call = scope.is_launches() && matches!(self.machine, Machine::Cpu(_));
            return match (op.has_function(), can_call) {
                (true, true) => Ok(None),
                (true, false) => Err(op.error("its kernel declines what it accepted before")),
                (false, _) => Err(super::declined(op)),
            };
        };
        let items = template.items.count;
        let (mut label, mut lanes) = (label(op), 1);
        let sweep = if let Machine::Cpu(cpu) = self.machine {
            let per_vector = template.items_per_vector(cpu);
            if per_vector > 1 {
                lanes = (per_vector * template.vectors(cpu, per_vector)).min(items);
                label = format!("{label}, {lanes} items at a time");
            }
            let work = op.cost(signature)?.unwrap_or(template.survey.work * items as f64);
            let cycles = work / STATEMENTS_PER_CYCLE / per_vector.min(items) as f64;
            let tiles = self.vars.fresh(items.div_ceil(lanes));
            self.share(Sweep::pointwise(&[tiles], cycles), &[], scope)
        } else {
            let work =
                op.cost(signature)?.map_or(template.survey.work, |all| all / items.max(1) as f64);
            let types = signature.operands.iter().chain(&signature.results);
            self.gpu().sweep(Effort::of_threads(
                items,
                work,
                types.map(|ty| ty.bytes() as f64).sum(),
            ))
        };
        let (template, operands, results) = (Rc::new(template), Vec::new(), Vec::new());
        Ok(Some(CustomStep { label, template, operands, results, items, lanes, sweep }))
    }

    /// Whether a Rust function runs somewhere within an op, which then cannot be one kernel.
    pub fn calls_function(&self, op: &Op) -> bool {
        let calls = |graph: &Graph, node: &Node| match &node.op {
            Op::Custom(op) => {
                let signature = signature(op, graph, node);
                matches!(Template::record(op, &signature, self.machine, self.dtypes), Ok(None))
            }
            op => self.calls_function(op),
        };
        op.graphs().into_iter().any(|graph| graph.nodes().iter().any(|node| calls(graph, node)))
    }
}

impl Template {
    fn items_per_vector(&self, cpu: CpuTarget) -> usize {
        if self.items.count == 1 || !self.keeps_in_step() {
            return 1;
        }
        // Indices are `I64` too, but mostly need no vectors.
        let is_wide = |scalar: &Scalar| scalar.size() == 8 && *scalar != Scalar::I64;
        let has_wide_data = self.survey.scalars.iter().any(is_wide)
            || self.kernel.arguments.iter().any(|argument| argument.dtype == DType::I64);
        (cpu.vector_bytes / if has_wide_data { 8 } else { 4 }).max(1)
    }

    /// How many vectors of items run side by side.
    fn vectors(&self, cpu: CpuTarget, per_vector: usize) -> usize {
        let fitting = cpu.vector_registers / (self.survey.carries + WORKING_REGISTERS);
        let useful = if self.survey.size > LONGEST_INTERLEAVED { 1 } else { MOST_VECTORS };
        let wanted = self.items.vectors.unwrap_or(fitting.min(useful));
        let available = self.items.count / (per_vector * cpu.threads);
        wanted.min(available).clamp(1, MOST_VECTORS_ON_REQUEST)
    }
}

/// The types and attributes of a node whose op is `op`.
pub(crate) fn signature(op: &Custom, graph: &Graph, node: &Node) -> Signature {
    let types = |values: &[Value]| values.iter().map(|&value| graph.ty(value).clone()).collect();
    let (operands, results) = (types(&node.operands), types(&node.results));
    Signature { operands, results, attributes: op.attributes().clone() }
}

/// Why a GPU cannot run an op's kernel, if it cannot. An invalid kernel is left for scheduling to
/// report.
pub(crate) fn gpu_refusal(
    op: &Custom,
    signature: &Signature,
    target: &Target,
    gpu: GpuTarget,
) -> Option<String> {
    let (device, name) = (&target.name, op.name());
    let Some(template) = Template::record(op, signature, target.machine, &target.dtypes).ok()?
    else {
        let reason = if op.kernel().is_some() { "declines it" } else { "is missing" };
        return Some(format!("the kernel of custom op {name:?} {reason}"));
    };
    let mut dtypes = template.survey.scalars.iter().map(|scalar| scalar.dtype());
    let scratch = template.kernel.scratch.iter().map(|array| array.dtype);
    let iterations = template.items.iterations.map_or(template.survey.iterations, |n| n as f64);
    let problem =
        if let Some(dtype) = dtypes.by_ref().chain(scratch).find(|d| !target.dtypes.contains(d)) {
            format!("uses {dtype}, which {device} lacks")
        } else if iterations > gpu.thread_iterations as f64 {
            format!("may take more than the {} iterations of a thread", gpu.thread_iterations)
        } else if template.scratch_bytes() > THREAD_SCRATCH_BYTES {
            format!("needs more than the {THREAD_SCRATCH_BYTES} bytes of scratch of a thread")
        } else if template.items.count > i32::MAX as usize / 2 {
            format!("has more items than a launch of {device}")
        } else {
            return None;
        };
    Some(format!("the kernel of custom op {name:?} {problem}"))
}
