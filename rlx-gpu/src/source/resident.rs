//! Prints a stream's step as one kernel, which serves a mailbox.
//!
//! Each kernel of the plan becomes a function of one piece, and the launches call those in turn.
//! No pointer is `__restrict__`: a compiler would read a constant one through a cache that is not
//! kept coherent until the kernel ends, and here one launch reads what another has written.

use rlx_kernel::ir::Array;
use rlx_kernel::source::statements;
use rlx_runtime::gpu::Field;
use rlx_runtime::{Address, Launch, Slot, Thunk};

use super::{Cpp, Module, PRELUDE, Team, array_name, check_indices, scratch_arrays};
use crate::resident::{Message, Shape, State};
use crate::{Error, Result};

const MAILBOX: &str = include_str!("mailbox.cu");

/// The module of a resident kernel. That takes the mailbox, the blocks' meeting, the numbers of blocks
/// and of slots, its idle time and its lease in ticks, each segment, and the home of each state.
pub(crate) fn resident(shape: &Shape<'_>) -> Result<Module> {
    let (step, threads) = (shape.step, shape.threads);
    let mut teams: Vec<_> = shape.teams.values().collect();
    teams.sort_unstable_by_key(|(number, _)| *number);
    let pieces = teams.into_iter().map(|(number, team)| piece(*number, team, threads));
    let pieces = pieces.collect::<Result<String>>()?;

    let segments = (0..step.plan.segments.len()).map(|number| format!("segment{number}"));
    let homes = (0..step.states.len()).map(|number| format!("home{number}"));
    let buffers: Vec<String> = segments.chain(homes).collect();
    let members: String = buffers.iter().map(|name| format!("    u8* {name};\n")).collect();
    let parameters: String = buffers.iter().map(|name| format!(", u8* {name}")).collect();
    let (buffers, constants) = (buffers.join(", "), constants(shape));

    let fields = |call: &str, fields: &[Field]| -> String {
        let line = |&Field { address, offset, bytes }| {
            format!("        {call}({}, {offset}, {bytes});\n", pointer(address))
        };
        fields.iter().map(line).collect()
    };
    let (feed, reply) = (fields("request.take", step.feeds), fields("reply.put", step.replies));
    let (mut load, mut save) = (String::new(), String::new());
    for (number, &State { input, output, bytes }) in step.states.iter().enumerate() {
        if let Some(input) = input {
            load += &format!("        copy({}, home{number}, {bytes});\n", pointer(input));
        }
        save += &format!("        copy(home{number}, {}, {bytes});\n", pointer(output));
    }
    let run = thunks(shape, &step.plan.thunks, 2)?;
    let source = format!(
        "{PRELUDE}{constants}{MAILBOX}{pieces}
struct Step {{
{members}
    __device__ void load_states() const {{
{load}    }}

    __device__ void feed(const Request& request) const {{
{feed}    }}

    __device__ void run(const Crew crew) const {{
{run}    }}

    __device__ void reply(Reply& reply) const {{
{reply}    }}

    __device__ void save_states() const {{
{save}    }}
}};

extern \"C\" __global__ __launch_bounds__({threads}) void resident(
    Header* header, Meeting* meeting, u64 blocks, u64 slots, u64 idle, u64 lease{parameters}
) {{
    if (!check_in(header)) {{
        return;
    }}
    const Step step = {{{buffers}}};
    const Crew crew = {{meeting, u32(blocks)}};
    if (blockIdx.x == 0) {{
        lead(step, crew, header, u32(slots), idle, lease);
    }} else {{
        follow(step, crew);
    }}
}}
"
    );
    Ok(Module { source, names: vec!["resident".to_owned()] })
}

fn constants(Shape { threads, layout, .. }: &Shape<'_>) -> String {
    let (request, reply) = (layout.request, layout.reply);
    format!(
        "
constexpr u32 THREADS = {threads};
constexpr u32 REQUEST_WORDS = {}, REPLY_WORDS = {};
constexpr bool REQUEST_IS_LARGE = {}, REPLY_IS_LARGE = {};
constexpr u64 PLAIN_START = {}, REPLY_START = {}, SLOT_WORDS = {};
",
        request.words,
        reply.words,
        request.is_large(),
        reply.is_large(),
        Message::PLAIN_START,
        request.span(),
        layout.slot_words()
    )
}

/// The function that one member runs for one piece.
fn piece(number: usize, team: &Team, threads: usize) -> Result<String> {
    let kernel = &team.kernel;
    check_indices(kernel)?;
    let mut parameters = String::new();
    for (position, argument) in kernel.arguments.iter().enumerate() {
        parameters += &format!(", {}* {}", argument.dtype, array_name(Array::Argument(position)));
    }
    parameters.extend((0..kernel.params).map(|position| format!(", const i32 param{position}")));
    let shared = format!("launch_shared + threadIdx.x / {} * {}", kernel.team, team.own_bytes());
    let scratch = scratch_arrays(kernel, Some(&shared));
    let body = statements(kernel, &mut Cpp { kernel, block: Some(threads) })?;
    Ok(format!(
        "
__device__ inline void piece{number}(const i32 piece, const bool is_live{parameters}) {{
{scratch}{body}}}
"
    ))
}

fn thunks(shape: &Shape<'_>, list: &[Thunk], depth: usize) -> Result<String> {
    let (indent, nested) = ("    ".repeat(depth), |list: &[Thunk]| thunks(shape, list, depth + 1));
    let statement = |thunk: &Thunk| match thunk {
        Thunk::Launch(own) => Ok(format!("{indent}{}\n", launch(shape, own)?)),
        Thunk::Repeat { counter, steps, body, .. } => {
            let (name, body) = (format!("counter{}", counter.0), nested(body)?);
            Ok(format!(
                "{indent}for (i32 {name} = 0; {name} < {steps}; {name}++) {{\n{body}{indent}}}\n"
            ))
        }
        Thunk::Branch { condition, then_thunks, else_thunks, .. } => Ok(format!(
            "{indent}if (crew.holds({})) {{\n{}{indent}}} else {{\n{}{indent}}}\n",
            start(condition)?,
            nested(then_thunks)?,
            nested(else_thunks)?
        )),
        _ => Err(Error::Inexpressible("this step as one kernel")),
    };
    list.iter().map(statement).collect()
}

fn launch(shape: &Shape<'_>, launch: &Launch) -> Result<String> {
    let (number, Team { kernel, meets, .. }) = &shape.teams[&launch.kernel];
    let mut arguments = String::new();
    for (slot, argument) in launch.slots.iter().zip(&kernel.arguments) {
        arguments += &format!(", reinterpret_cast<{}*>({})", argument.dtype, start(slot)?);
    }
    arguments.extend(launch.params.iter().map(|counter| format!(", counter{}", counter.0)));
    Ok(format!(
        "crew.launch<{}, {meets}>({}, [&](i32 piece, bool is_live) {{ \
         piece{number}(piece, is_live{arguments}); }});",
        kernel.team, launch.pieces
    ))
}

fn start(slot: &Slot) -> Result<String> {
    slot.address().map(pointer).ok_or(Error::Inexpressible("work outside the arena"))
}

fn pointer(Address { segment, offset }: Address) -> String {
    format!("segment{} + {}ull", segment.0, offset.0)
}
