//! Measures how the time and memory of compiling grow from 10,000 to 100,000 nodes.
//!
//! `scaling [SHAPE]` prints a table. Each cell is a process of its own, `scaling SHAPE STAGE NODES`,
//! which compiles on a small stack and reads its own usage from Linux's `/proc`.

use std::error::Error;
use std::num::NonZeroUsize;
use std::process::Command;
use std::{env, fs, thread};

use rlx::{Graph, Options, Program};
use rlx_testing::{LARGE_GRAPHS, LargeGraph};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const SIZES: [usize; 2] = [10_000, 100_000];
const STAGES: [&str; 4] = ["cpu", "grad", "wgpu", "cuda"];

/// An eighth of what Rust gives a new thread, and under three bytes for each node.
const STACK_BYTES: usize = 256 << 10;

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let is_chosen = |shape: &&LargeGraph| arguments.first().is_none_or(|name| name == shape.name);
    let mut shapes = LARGE_GRAPHS.iter().filter(is_chosen);
    if let [_, stage, nodes] = &arguments[..] {
        let text = shapes.next().ok_or("no such shape")?.text(nodes.parse()?);
        return on_stack(STACK_BYTES, || compile(&text, stage).and_then(|_| print_usage()));
    }
    println!("| Shape | {} |\n|---|{}", STAGES.join(" | "), "---|".repeat(STAGES.len()));
    for shape in shapes {
        let cells: Result<Vec<String>> = STAGES.iter().map(|stage| cell(shape, stage)).collect();
        println!("| {} | {} |", shape.name, cells?.join(" | "));
    }
    Ok(())
}

fn cell(shape: &LargeGraph, stage: &str) -> Result<String> {
    let measure = |nodes: &usize| -> Result<String> {
        let arguments = [shape.name, stage, &nodes.to_string()];
        let output = Command::new(env::current_exe()?).args(arguments).output()?;
        Ok(match output.status.success() {
            true => String::from_utf8(output.stdout)?,
            false => output.status.to_string(),
        })
    };
    Ok(SIZES.iter().map(measure).collect::<Result<Vec<_>>>()?.join(" → "))
}

fn on_stack<T: Send>(bytes: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let worker = thread::Builder::new().stack_size(bytes).spawn_scoped(scope, work)?;
        worker.join().map_err(|_| "the compiler panicked")?
    })
}

/// From the text to a loaded program on the CPU, or to a plan for a GPU.
fn compile(text: &str, stage: &str) -> Result<(Graph, Option<Program>)> {
    let mut graph: Graph = text.parse()?;
    if stage == "grad" {
        graph = rlx::value_and_grad(&graph, &["x"])?;
    }
    let options = Options { threads: Some(NonZeroUsize::MIN), ..Options::default() };
    let program = match stage {
        "cpu" | "grad" => Some(rlx::compile(&graph, &options)?),
        gpu => rlx::plan(&graph, &Options { device: gpu.parse()?, ..options }).map(|_| None)?,
    };
    Ok((graph, program))
}

/// This thread's time on a CPU, and the process's peak of resident memory.
fn print_usage() -> Result<()> {
    let first_number = |text: &str| text.split_whitespace().next()?.parse::<f64>().ok();
    let nanoseconds = first_number(&fs::read_to_string("/proc/thread-self/schedstat")?);
    let status = fs::read_to_string("/proc/self/status")?;
    let kibibytes = status.split_once("VmHWM:").and_then(|(_, rest)| first_number(rest));
    let (nanoseconds, kibibytes) = nanoseconds.zip(kibibytes).ok_or("cannot read the usage")?;
    print!("{:.2} s, {:.0} MiB", nanoseconds / 1e9, kibibytes / 1024.0);
    Ok(())
}

#[cfg(test)]
mod tests {
    use rlx::{Op, Tensor, interpret};

    use super::*;

    /// Enough that a frame for each would overflow the stack, and that a step back is cut in windows.
    const NODES: usize = 600;

    /// A debug build's frames are several times larger.
    const DEBUG_STACK_BYTES: usize = 2 * STACK_BYTES;

    #[test]
    fn large_graphs_compile_on_a_small_stack_and_give_the_interpreters_results() {
        let elements: Vec<f32> = (0..64).map(|n| (n * 37 % 67) as f32 / 5000.0).collect();
        let inputs = [Tensor::new([8, 8], &elements).unwrap()];
        for shape in LARGE_GRAPHS {
            let text = shape.text(NODES);
            on_stack(DEBUG_STACK_BYTES, || compile(&text, "cuda")).unwrap();
            let (graph, program) = on_stack(DEBUG_STACK_BYTES, || compile(&text, "grad")).unwrap();
            let outputs = program.unwrap().run(&inputs).unwrap();
            let outcome = rlx_testing::compare(&outputs, &interpret(&graph, &inputs).unwrap());
            assert_eq!(outcome, Ok(()), "{}", shape.name);
        }
    }

    #[test]
    fn folding_stops_when_its_budget_is_spent() {
        let mut b = rlx::Builder::new();
        let zeros = Tensor::zeros(rlx::TensorType::new(rlx::DType::U8, [1 << 18])).unwrap();
        let mut value = b.constant(zeros);
        for _ in 0..20 {
            value = b.apply(Op::Sort { axis: 0, descending: false }, &[value]).unwrap();
        }
        let optimized = rlx::optimize(&b.finish([("y", value)]).unwrap()).unwrap();
        let sorts = optimized.nodes().iter().filter(|node| matches!(node.op, Op::Sort { .. }));
        assert_eq!(sorts.count(), 13);
    }
}
