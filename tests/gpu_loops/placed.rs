//! Compiles a case for a GPU under a forced placement, and checks that it was kept to.

use rlx::runtime::Thunk;
use rlx::{Compiler, Graph, Options, Placement, Program};
use rlx_ir::Op;
use rlx_kernel::{LoopForm, Tuning};

pub const FORMS: [LoopForm; 5] =
    [LoopForm::Lanes, LoopForm::Rows, LoopForm::Serial, LoopForm::Shared, LoopForm::Chunks];

/// All that a GPU may give as its reason for refusing a node.
const REASONS: [&str; 5] =
    [" has no ", "larger than one buffer", "custom op", "elements in sequence", "buffers, not"];

pub fn on_device(loop_form: Option<LoopForm>, options: Options) -> Options {
    let tuning = Tuning { loop_form, ..options.tuning };
    Options { placement: Placement::Device, tuning, ..options }
}

/// Whether a GPU runs some of a graph as a loop or a branch.
pub fn has_loops(graph: &Graph) -> bool {
    let is_sequential = |op: &Op| matches!(op, Op::Sort { .. } | Op::Cumulative { .. });
    has_nested_body(graph) || graph.nodes().iter().any(|node| is_sequential(&node.op))
}

fn has_nested_body(graph: &Graph) -> bool {
    graph.nodes().iter().any(|node| !node.op.graphs().is_empty())
}

/// Gives nothing if the graph must stay on a device that cannot run it.
pub fn compile(compiler: &Compiler, placement: Placement, graph: &Graph) -> Option<Program> {
    let program = match compiler.compile(graph) {
        Err(error) if placement == Placement::Device => {
            let error = error.to_string();
            assert!(REASONS.iter().any(|reason| error.contains(reason)), "{error}");
            return None;
        }
        compiled => compiled.unwrap(),
    };
    let plan = program.plan();
    if placement == Placement::Device {
        assert_eq!(plan.counts().host_ops, 0);
    } else if placement == Placement::Host && rlx_opt::count_sweeps(graph) == 0 {
        let loops = |graph: &Graph| {
            graph.nodes().iter().filter(|node| !node.op.graphs().is_empty()).count()
        };
        let on_host = plan.thunks.iter().map(|thunk| match thunk {
            Thunk::HostOp(op) => loops(op.body()),
            _ => 0,
        });
        assert_eq!(on_host.sum::<usize>(), loops(&rlx::optimize(graph).unwrap()));
    } else if placement == Placement::Host {
        assert_eq!(plan.counts().host_ops > 0, has_nested_body(&rlx::optimize(graph).unwrap()));
    }
    Some(program)
}
