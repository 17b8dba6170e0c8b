//! Kinds of attribute and input that several ops read.

use rlx_ir::{Builder, DType};

use crate::Result;
use crate::error::ensure;
use crate::import::Call;

/// The largest count that an attribute may state. The product of two cannot overflow.
const LARGEST_COUNT: i64 = i32::MAX as i64;

/// An attribute that counts at least one thing. Without a default it must be there.
pub fn count(call: &mut Call, name: &'static str, default: Option<usize>) -> Result<usize> {
    let number = match default {
        Some(default) => call.attribute(name, default as i64)?,
        None => call.required(name)?,
    };
    checked_count(number, &format!("attribute {name:?}"))
}

/// As [`count`], where 0 or no attribute means that there is no such count.
pub fn optional_count(call: &mut Call, name: &'static str) -> Result<Option<usize>> {
    (call.attribute(name, 0i64)? != 0).then(|| count(call, name, None)).transpose()
}

/// As [`count`], for an input that must be known before the run.
pub fn known_count(b: &Builder, call: &mut Call, position: usize, what: &str) -> Result<usize> {
    checked_count(call.known_int(b, position, what)?, what)
}

fn checked_count(number: i64, what: &str) -> Result<usize> {
    let is_count = (1..=LARGEST_COUNT).contains(&number);
    ensure!(is_count, "{what}: expected a number from 1 to {LARGEST_COUNT}, found {number}");
    Ok(number as usize)
}

/// An attribute that names a float type, or is 0 or left out for the default.
pub fn float_type(call: &mut Call, name: &'static str, default: DType) -> Result<DType> {
    let dtype = if call.attribute(name, 0i64)? == 0 { default } else { call.dtype(name, None)? };
    ensure!(dtype.is_float(), "attribute {name:?}: expected a float type, found {dtype}");
    Ok(dtype)
}

/// Whether the node names its output at this position.
pub fn wants_output(call: &Call, position: usize) -> bool {
    call.node.outputs.get(position).is_some_and(|name| !name.is_empty())
}
