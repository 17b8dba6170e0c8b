//! Estimates from its shapes the time of an op whose results are independent of one another.

use rlx_ir::{Graph, Node, Op, Value};
use rlx_kernel::{Costs, HostCosts};

/// The vector instructions that a core starts in a cycle.
const VECTORS_PER_CYCLE: f64 = 2.0;
/// Finding an index, and reading or writing there.
const INDEXED_INSTRUCTIONS: f64 = 8.0;
/// A host's threads share work from about so many cycles up, which is what waking them takes.
const SHARED_CYCLES: f64 = 30_000.0;

/// What one op asks of a processor.
pub(crate) struct Demand {
    /// For all its elements together.
    instructions: f64,
    element_bytes: usize,
    /// What passes to and from memory.
    bytes: f64,
    /// Whether it starts a kernel, and is not fused into another.
    is_launched: bool,
}

impl Demand {
    /// `moved` are the operands and results that are in memory.
    pub fn of(
        graph: &Graph,
        node: &Node,
        moved: impl Iterator<Item = Value>,
        is_launched: bool,
    ) -> Demand {
        let elements = |value: Value| graph.ty(value).elements() as f64;
        let (operands, results) = (&node.operands, elements(node.results[0]));
        let dtype = graph.ty(*operands.last().unwrap_or(&node.results[0])).dtype;
        let instructions = match &node.op {
            op if op.is_elementwise() => results * rlx_kernel::instructions(op, dtype) as f64,
            Op::Gather { .. } => results * INDEXED_INSTRUCTIONS,
            Op::Scatter { .. } => results + elements(operands[2]) * INDEXED_INSTRUCTIONS,
            _ => results * graph.reduced_terms(node) as f64,
        };
        // An op that picks from a large operand touches only what it picks.
        let picks = matches!(node.op, Op::Gather { .. } | Op::DynamicSlice { .. });
        let most = if picks { graph.ty(node.results[0]).bytes() } else { usize::MAX };
        let bytes = moved.map(|value| graph.ty(value).bytes().min(most) as f64).sum();
        Demand { instructions, element_bytes: dtype.size().max(4), bytes, is_launched }
    }

    pub fn on_device(&self, costs: &Costs) -> f64 {
        let launch = if self.is_launched { costs.launch.as_secs_f64() } else { 0.0 };
        launch + costs.instructions.seconds(self.instructions).max(costs.memory.seconds(self.bytes))
    }

    pub fn on_host(&self, host: &HostCosts) -> f64 {
        let lanes = (host.cpu.vector_bytes / self.element_bytes).max(1) as f64;
        let alone = self.instructions / (lanes * VECTORS_PER_CYCLE);
        let cycles = alone.min(alone / host.cpu.threads as f64 + SHARED_CYCLES);
        host.cycles.seconds(cycles).max(host.memory.seconds(self.bytes))
    }
}
