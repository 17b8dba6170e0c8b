//! Rewrites of loops, one to a file.

mod absorb;
mod blocks;
mod bounded;
mod chunks;
mod guarded_updates;
mod hoist;
mod inline;
mod interiors;
mod late_updates;
mod linear;
mod long_sums;
mod narrow;
mod prune;
mod prune_sweep;
mod small_products;
mod sparse_sums;
mod split;
mod sums;

pub(crate) use absorb::absorb_producers;
pub(crate) use blocks::{Blocks, Run};
pub use bounded::first_steps;
pub use chunks::parallel_in_time;
pub(crate) use guarded_updates::guard_updates;
pub(crate) use hoist::hoist_invariants;
pub(crate) use inline::inline_short;
pub(crate) use interiors::rebuild_interiors;
pub(crate) use late_updates::delay_updates;
pub(crate) use long_sums::SUM_STEPS;
pub use long_sums::sums_in_blocks;
pub use narrow::narrow_operands;
pub(crate) use prune::prune;
pub(crate) use prune_sweep::prune_sweep;
pub(crate) use small_products::batch_small_products;
pub(crate) use sparse_sums::add_in_place;
pub(crate) use split::split_off_batches;
pub(crate) use sums::reduce_afterwards;
