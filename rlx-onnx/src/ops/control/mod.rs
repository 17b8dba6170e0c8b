//! The ops that hold nested graphs.

mod body;
mod branch;
mod repeat;
mod rounds;
mod rows;
mod scan;

pub use branch::branch;
pub use repeat::repeat;
use rlx_ir::{Builder, DType, Value};
pub use scan::scan;

use super::numbers::as_scalar;
use crate::Result;
use crate::error::ensure;

/// `x` as the bool scalar that a condition must be.
fn as_condition(b: &mut Builder, x: Value) -> Result<Value> {
    ensure!(b.dtype(x) == DType::Bool, "expected a bool as the condition, found {}", b.ty(x));
    as_scalar(b, x, "the condition")
}
