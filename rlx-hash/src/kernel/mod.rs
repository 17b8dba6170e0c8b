//! The kernel of a hash op. An item is a vector lane on a CPU, and a thread on a GPU.

mod equal;
mod permutation;
mod ragged;
mod sponge;
mod word;

use permutation::{Permutation, ROUNDS};
use rlx_ir::DType;
use rlx_kernel::Machine;
use rlx_kernel::custom::{Item, Items};
use rlx_kernel::ir::Scalar;
use sponge::Sponge;

use crate::batch::Batch;

/// The choices of rounds for one step of the permutation's loop.
const UNROLLINGS: [usize; 5] = [1, 2, 4, 8, ROUNDS];

/// With fewer permutations than this, unrolling costs more to compile than it saves.
const FEW_PERMUTATIONS: usize = 2048;

/// A lone message of this size is left to the op's function: one lane or thread would be slower.
const LONG_MESSAGE_BYTES: usize = 16 << 10;

/// Declines one long message, and a batch whose longest possible one would outlast a GPU's thread.
pub fn write(batch: &Batch, item: &mut Item<'_>) -> Option<Items> {
    if batch.result().elements() == 0 {
        return Some(Items::new(0));
    }
    if batch.count() == 1 && batch.bytes >= LONG_MESSAGE_BYTES {
        return None;
    }
    let iterations = |permutation: &Permutation| {
        batch.most_permutations().saturating_mul(1 + permutation.iterations())
    };
    let budget = item.thread_iterations().unwrap_or(usize::MAX);
    let permutation = permutations(batch, item).find(|choice| iterations(choice) <= budget)?;
    let sponge = Sponge { batch, permutation };
    let count = match batch.message_bytes {
        Some(message_bytes) => equal::write(item, sponge, message_bytes),
        None => ragged::write(item, sponge),
    };
    Some(Items::new(count).interleave(1).iterations(iterations(&permutation)))
}

/// The layout that suits the target, and then those whose loops take fewer iterations.
fn permutations(batch: &Batch, item: &Item<'_>) -> impl Iterator<Item = Permutation> + use<> {
    let (part, fastest, has_three_input_logic) = match item.machine() {
        // Only AVX-512 has vectors this wide.
        Machine::Cpu(cpu) if cpu.vector_bytes == 64 => (Scalar::U64, ROUNDS, true),
        Machine::Cpu(_) => (Scalar::U64, 2, false),
        Machine::Gpu(gpu) if item.supports(DType::U64) && gpu.access_bytes >= 8 => {
            (Scalar::U64, ROUNDS, true)
        }
        Machine::Gpu(_) => (Scalar::U32, 2, false),
    };
    let least = if batch.permutations() < FEW_PERMUTATIONS { 1 } else { fastest };
    let choices = UNROLLINGS.into_iter().filter(move |&unrolled| unrolled >= least);
    choices.map(move |unrolled| Permutation { part, unrolled, has_three_input_logic })
}
