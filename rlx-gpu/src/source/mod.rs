//! Prints kernels as source that is both CUDA and HIP.
//!
//! A piece is a block if the kernel has a team, and otherwise one thread. A kernel takes the range
//! of its pieces and then a pointer for each argument, so its source names no address. One with
//! loop counters then takes a table of cells, and a word for each counter.

mod expr;
mod resident;
mod team;

use std::ops::Range;

use rlx_ir::DType;
use rlx_kernel::ir::{Access, Argument, Array, Expr, Kernel, Scalar, Scratch, Type, Val};
use rlx_kernel::source::{Language, Var, statements};

use crate::{DevicePointer, Error, Grid, Result};
pub(crate) use resident::resident;
pub(crate) use team::Team;

/// The parameters of a kernel may take 4 KiB.
const MAX_PARAMETERS: usize = 4096 / size_of::<u64>();

/// This leaves room for the range of the pieces, the cells, and more counters than loops can nest.
pub(crate) const MAX_ARGUMENTS: usize = MAX_PARAMETERS - 128;

/// The independent threads in a block: four warps, so that small launches still spread widely.
const BLOCK_THREADS: usize = 128;

/// A module is closed once its kernels have this much source. A compiler's start then costs little
/// beside them, and a large plan still has modules for every core.
const MODULE_BYTES: usize = 48 << 10;

/// The shared memory that is left for the prelude's folds and the mailbox, which take under 2 KiB.
pub(crate) const FOLD_BYTES: usize = 8 << 10;

/// CUDA lets a kernel declare 48 KiB of shared arrays. More has to come with the launch.
const DECLARED_SHARED_BYTES: usize = (48 << 10) - FOLD_BYTES;

const PRELUDE: &str = include_str!("prelude.cu");

/// Some kernels that are compiled together.
#[derive(Clone, Debug)]
pub struct Module {
    /// The whole text.
    pub source: String,
    /// The function for each kernel.
    pub names: Vec<String>,
}

/// Prints kernels in scheduled form, and divides them among modules in order.
pub fn modules<'a>(kernels: impl IntoIterator<Item = &'a Kernel>) -> Result<Vec<Module>> {
    let mut modules: Vec<Module> = Vec::new();
    for kernel in kernels {
        if modules.last().is_none_or(|last| last.source.len() >= PRELUDE.len() + MODULE_BYTES) {
            modules.push(Module { source: PRELUDE.to_owned(), names: Vec::new() });
        }
        let module = modules.last_mut().expect("one was there or was pushed");
        let name = format!("kernel{}", module.names.len());
        module.source += &function(&name, &rlx_kernel::vectorize(kernel, 0).with_wide_accesses())?;
        module.names.push(name);
    }
    Ok(modules)
}

/// The threads that run so many pieces.
pub(crate) fn grid(kernel: &Kernel, pieces: usize, shared_bytes: u32) -> Grid {
    let threads = block_threads(kernel);
    let blocks = pieces.div_ceil(threads / kernel.team);
    Grid { blocks: blocks as u32, threads_per_block: threads as u32, shared_bytes }
}

/// The shared memory that comes with each launch of a scalar kernel: none, or all its shared arrays.
pub(crate) fn launch_shared_bytes(kernel: &Kernel) -> u32 {
    let total: usize = kernel.scratch.iter().map(shared_bytes).sum();
    if total > DECLARED_SHARED_BYTES { total as u32 } else { 0 }
}

fn shared_bytes(scratch: &Scratch) -> usize {
    let bytes = if scratch.shared { scratch.len.max(1) * scratch.dtype.size() } else { 0 };
    bytes.next_multiple_of(Kernel::GPU_ALIGNMENT)
}

/// The value of a loop's counter: a number plus what a cell of device memory holds.
pub(crate) struct Param {
    pub cell: usize,
    pub plus: usize,
}

/// What a kernel is passed.
pub(crate) fn parameters(
    pieces: Range<usize>,
    arguments: &[DevicePointer],
    cells: DevicePointer,
    params: impl ExactSizeIterator<Item = Param>,
) -> impl Iterator<Item = u64> {
    let cells = (params.len() > 0).then_some(cells);
    let pointers = arguments.iter().copied().chain(cells).map(|pointer| pointer.0);
    let params = params.map(|param| (param.cell as u64) << 32 | u64::from(param.plus as u32));
    [pieces.start as u64, pieces.len() as u64].into_iter().chain(pointers).chain(params)
}

fn block_threads(kernel: &Kernel) -> usize {
    if kernel.team > 1 { kernel.team } else { BLOCK_THREADS }
}

fn check_indices(kernel: &Kernel) -> Result<()> {
    match kernel.index {
        Scalar::I32 => Ok(()),
        _ => Err(Error::Inexpressible("indices wider than 32 bits")),
    }
}

fn function(name: &str, kernel: &Kernel) -> Result<String> {
    check_indices(kernel)?;
    if 3 + kernel.arguments.len() + kernel.params > MAX_PARAMETERS {
        return Err(Error::Inexpressible("a kernel with more than 4 KiB of parameters"));
    }
    let threads = block_threads(kernel);
    let arguments: String = kernel.arguments.iter().enumerate().map(parameter).collect();
    let (counters, params) = counters(kernel.params);
    let scratch =
        scratch_arrays(kernel, (launch_shared_bytes(kernel) > 0).then_some("launch_shared"));
    let position = match kernel.team {
        1 => format!("blockIdx.x * {threads} + threadIdx.x"),
        _ => "blockIdx.x".to_owned(),
    };
    let body = statements(kernel, &mut Cpp { kernel, block: None })?;
    Ok(format!(
        "
extern \"C\" __global__ __launch_bounds__({threads}) void {name}(
    u64 first_piece,
    u64 pieces{arguments}{counters}
) {{
{scratch}    const u32 position = {position};
    if (position >= u32(pieces)) {{
        return;
    }}
    const i32 piece = i32(u32(first_piece) + position);
{params}{body}}}
"
    ))
}

/// The parameters for so many counters, and the statements that find their values.
fn counters(count: usize) -> (String, String) {
    let (mut parameters, mut values) = (String::new(), String::new());
    if count > 0 {
        parameters += ",\n    const u32* __restrict__ cells";
    }
    for position in 0..count {
        let counter = format!("counter{position}");
        parameters += &format!(",\n    u64 {counter}");
        values += &format!(
            "    const i32 param{position} = i32(cells[{counter} >> 32] + u32({counter}));\n"
        );
    }
    (parameters, values)
}

fn parameter((position, argument): (usize, &Argument)) -> String {
    let constant = if argument.written { "" } else { "const " };
    let name = array_name(Array::Argument(position));
    format!(",\n    {constant}{}* __restrict__ {name}", argument.dtype)
}

/// The shared ones are carved from `memory`, if there is that.
fn scratch_arrays(kernel: &Kernel, memory: Option<&str>) -> String {
    let mut start = 0;
    let declare = |(position, scratch): (usize, &Scratch)| {
        let Some(memory) = memory.filter(|_| scratch.shared) else {
            return scratch_array(position, scratch);
        };
        let (name, dtype, offset) = (array_name(Array::Scratch(position)), scratch.dtype, start);
        start += shared_bytes(scratch);
        format!("    {dtype}* const {name} = reinterpret_cast<{dtype}*>({memory} + {offset});\n")
    };
    kernel.scratch.iter().enumerate().map(declare).collect()
}

fn scratch_array(position: usize, scratch: &Scratch) -> String {
    let (name, len) = (array_name(Array::Scratch(position)), scratch.len.max(1));
    let alignment = Kernel::GPU_ALIGNMENT;
    match scratch.shared {
        true => format!("    alignas({alignment}) __shared__ {} {name}[{len}];\n", scratch.dtype),
        false if scratch.dtype == DType::U8 => format!("    alignas(u64) u8 {name}[{len}];\n"),
        false => format!("    {} {name}[{len}];\n", scratch.dtype),
    }
}

fn array_name(array: Array) -> String {
    match array {
        Array::Argument(position) => format!("argument{position}"),
        Array::Scratch(position) => format!("scratch{position}"),
    }
}

/// The prelude gives each type the name that it has in a graph.
fn type_name(ty: Type) -> String {
    match ty.is_vector() {
        true => format!("Lanes<{}, {}>", ty.scalar.dtype(), ty.lanes),
        false => ty.scalar.dtype().to_string(),
    }
}

struct Cpp<'a> {
    kernel: &'a Kernel,
    /// In a resident kernel, the threads of the block that its teams share. A team then writes its
    /// arguments only if `is_live`.
    block: Option<usize>,
}

impl Language for Cpp<'_> {
    type Error = Error;

    const BARRIER: &'static str = "__syncthreads();";
    const ENDLESS_LOOP: &'static str = "while (true)";

    fn inexpressible(what: &'static str) -> Error {
        Error::Inexpressible(what)
    }

    fn variable(&self, value: Val) -> Result<String> {
        Ok(format!("{} {}", type_name(self.kernel.ty(value)), Var(value)))
    }

    fn constant(&self, value: Val) -> String {
        let ty = self.kernel.ty(value);
        // A mask is the same in every lane, and stays a scalar.
        let ty = if ty.is_vector() { "auto" } else { ty.scalar.dtype().name() };
        format!("const {ty} {}", Var(value))
    }

    fn zero(&self, value: Val) -> Result<String> {
        Ok(format!("{}()", type_name(self.kernel.ty(value))))
    }

    fn expression(&mut self, value: Val, expr: &Expr) -> Result<String> {
        expr::expression(self.kernel, self.block, value, expr)
    }

    fn store(&self, access: &Access, value: Val) -> String {
        let dtype = self.kernel.dtype(access.array);
        let ty = self.kernel.ty(value);
        let store = if self.kernel.is_word(access.array, ty.scalar) {
            format!("store_word({}, {});", expr::word(access), Var(value))
        } else if ty.is_vector() {
            format!("store_lanes(&{}, {});", expr::element(access), Var(value))
        } else {
            format!("{} = {dtype}({});", expr::element(access), Var(value))
        };
        match (self.block, access.array) {
            (Some(_), Array::Argument(_)) => format!("if (is_live) {{ {store} }}"),
            _ => store,
        }
    }
}
