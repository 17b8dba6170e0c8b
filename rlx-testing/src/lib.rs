//! Graphs and comparisons that the test suites share.
//!
//! A suite runs each [`Case`] of [`table`], [`random_case`] and [`smooth_gradient`] its own way,
//! and hands the outputs to [`Case::check`].

mod case;
mod compare;
pub mod driver;
pub mod heap;
mod large;
mod random;
mod sample;
mod smooth;
mod table;

pub use case::Case;
pub use compare::compare;
pub use large::{LARGE_GRAPHS, LargeGraph};
pub use random::random_case;
pub use smooth::{smooth_gradient, smooth_graph};
pub use table::table;
