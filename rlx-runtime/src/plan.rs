//! The plan: everything that a device needs to run one graph, as plain data.

use rlx_ir::Tensor;
use rlx_kernel::Target;

use crate::{Call, Decisions, Launch, Slot, Thunk};

/// Thunks, their kernels and the layout of the arena. Making one needs no device.
///
/// A CPU uses inputs, outputs and constants in place. For a GPU they have slots in the arena, which
/// the executor fills and reads, and no thunk overwrites an input or a constant.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The device that it is for.
    pub target: Target,
    /// Where the thunks expect each input of the graph.
    pub inputs: Vec<Slot>,
    /// Where each output of the graph is after the last thunk. Several may share a place.
    pub outputs: Vec<Slot>,
    /// The constants that launches or outputs name.
    pub constants: Vec<Constant>,
    /// The size in bytes of each segment of the arena. None is empty.
    pub segments: Vec<usize>,
    /// The number of loop counters.
    pub counters: usize,
    /// The work, in order.
    pub thunks: Vec<Thunk>,
    /// Why the work is where it is. No device reads this.
    pub decisions: Decisions,
}

/// A tensor that is known before any run.
#[derive(Clone, Debug)]
pub struct Constant {
    /// Its contents.
    pub tensor: Tensor,
    /// Where the thunks expect it.
    pub slot: Slot,
}

impl Plan {
    /// The size of all segments together.
    pub fn arena_bytes(&self) -> usize {
        self.segments.iter().copied().fold(0, usize::saturating_add)
    }

    /// Every launch and library call, nested ones included, in the order in which they are printed.
    pub fn calls(&self) -> Vec<Call<'_>> {
        let mut calls = Vec::new();
        collect_calls(&self.thunks, &mut calls);
        calls
    }

    /// The launches among [`calls`](Plan::calls).
    pub fn launches(&self) -> Vec<&Launch> {
        let launches = self.calls().into_iter().filter_map(|call| match call {
            Call::Launch(launch) => Some(launch),
            Call::Library(_) => None,
        });
        launches.collect()
    }
}

fn collect_calls<'a>(thunks: &'a [Thunk], calls: &mut Vec<Call<'a>>) {
    for thunk in thunks {
        match thunk {
            Thunk::Launch(launch) => calls.push(Call::Launch(launch)),
            Thunk::Library(call) => calls.push(Call::Library(call)),
            _ => thunk.nested().into_iter().for_each(|(_, nested)| collect_calls(nested, calls)),
        }
    }
}
