//! Rewrites of loops, one to a file.

mod blocks;
mod hoist;
mod inline;
mod prune;
mod split;

pub(crate) use hoist::hoist_invariants;
pub(crate) use inline::inline_short;
pub(crate) use prune::prune;
pub use split::split_off_batches;
