//! Prints a kernel as a WGSL compute shader, in which a piece is a workgroup if the kernel has a
//! team, and otherwise one invocation.
//!
//! Binding 0 is a uniform block that describes the dispatch. The others are whole segments of the
//! arena, so any number of arguments needs few bindings, and the source names no address.

mod expr;
mod memory;
mod stmt;
mod team;

use std::ops::Range;

use rlx_kernel::ir::{Kernel, Scalar};

use crate::Error;

/// The independent invocations in a workgroup: a whole number of waves on every GPU.
const GROUP_SIZE: u32 = 64;

/// How many of a kernel's pieces one workgroup runs.
pub(crate) fn pieces_per_group(kernel: &Kernel) -> u32 {
    if kernel.team > 1 { 1 } else { GROUP_SIZE }
}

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
    let (body, folds) = stmt::body(kernel)?;
    let folds = team::declarations(&folds, kernel.team)?;
    let pieces = pieces_per_group(kernel);
    let invocations = pieces as usize * kernel.team;
    // Barriers need a test that a compiler can see to be the same for the whole workgroup.
    let position =
        if kernel.team > 1 { "group".to_owned() } else { format!("group * {pieces}u + local") };
    Ok(format!(
        "{block}
{prelude}
{memory}
var<private> member: i32;
{folds}
@compute @workgroup_size({invocations})
fn main(
    @builtin(local_invocation_index) local: u32,
    @builtin(workgroup_id) place: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
) {{
    member = i32(local);
    let group = place.y * groups.x + place.x;
    let position = {position};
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
    let params = (0..kernel.params).map(|position| format!("    param{position}: i32,\n"));
    let fields: String = starts.chain(params).collect();
    format!(
        "struct Launch {{
    zero: u32,
    first_piece: u32,
    pieces: u32,
{fields}}}
@group(0) @binding(0) var<uniform> launch: Launch;
"
    )
}

/// The size of the uniform block, for so many arguments and parameters together.
pub(crate) fn block_bytes(fields: usize) -> usize {
    // Some APIs read uniform blocks in rows of four words.
    (3 + fields).next_multiple_of(4) * size_of::<u32>()
}

/// Appends the uniform block for a range of pieces. `fields` has, for each argument, the position of
/// its first element in its segment, counted in elements; and then the value of each parameter.
pub(crate) fn write_block(
    pieces: Range<usize>,
    fields: impl Iterator<Item = u32>,
    to: &mut Vec<u8>,
) {
    let words = [0, pieces.start as u32, pieces.len() as u32].into_iter().chain(fields);
    to.extend(words.flat_map(u32::to_le_bytes));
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
