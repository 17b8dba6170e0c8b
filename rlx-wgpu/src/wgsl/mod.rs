//! Prints a kernel as a WGSL compute shader, in which one invocation runs one piece.
//!
//! Binding 0 is a uniform block that describes the dispatch. The others are whole segments of the
//! arena, so any number of arguments needs few bindings, and the source names no address.

mod expr;
mod memory;
mod stmt;

use rlx_kernel::ir::{Kernel, Scalar};

use crate::Error;

/// The invocations in a workgroup: a whole number of waves on every GPU.
pub(crate) const GROUP_SIZE: u32 = 64;

/// The source of a shader whose entry point is `main`.
///
/// `kernel` is plain scalar code, as [`rlx_kernel::vectorize`] gives for a width of 0. `bindings`
/// has, for each argument, the position among the storage bindings of the segment that holds it.
pub fn print(kernel: &Kernel, bindings: &[usize]) -> Result<String, Error> {
    if kernel.index != Scalar::I32 {
        return Err(Error::Inexpressible("indices wider than 32 bits"));
    }
    let block = block_declaration(kernel);
    let prelude = include_str!("prelude.wgsl");
    let memory = memory::declarations(kernel, bindings)?;
    let body = stmt::body(kernel)?;
    Ok(format!(
        "{block}
{prelude}
{memory}
@compute @workgroup_size({GROUP_SIZE})
fn main(
    @builtin(global_invocation_id) invocation: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
) {{
    let position = invocation.y * groups.x * {GROUP_SIZE}u + invocation.x;
    if position >= launch.pieces {{
        return;
    }}
    let piece = i32(launch.first_piece + position);
{body}}}
"
    ))
}

fn block_declaration(kernel: &Kernel) -> String {
    let starts = (0..kernel.arguments.len()).map(|position| format!("    start{position}: u32,\n"));
    let starts: String = starts.collect();
    format!(
        "struct Launch {{
    zero: u32,
    first_piece: u32,
    pieces: u32,
{starts}}}
@group(0) @binding(0) var<uniform> launch: Launch;
"
    )
}

/// The contents of the uniform block for a range of pieces. `starts` has, for each argument, the
/// position of its first element in its segment, counted in elements.
pub(crate) fn block_contents(first_piece: u32, pieces: u32, starts: &[u32]) -> Vec<u8> {
    let mut words = [&[0, first_piece, pieces], starts].concat();
    // Some APIs read uniform blocks in rows of four words.
    words.resize(words.len().next_multiple_of(4), 0);
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}

/// The number of storage bindings, given the one that each argument uses.
pub(crate) fn binding_count(bindings: &[usize]) -> usize {
    bindings.iter().max().map_or(0, |last| last + 1)
}

/// The name of a register type.
fn type_name(scalar: Scalar) -> Result<&'static str, Error> {
    match scalar {
        Scalar::F64 => Err(Error::Inexpressible("f64")),
        _ => Ok(scalar.dtype().name()),
    }
}
