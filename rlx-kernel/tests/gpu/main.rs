//! The kernels that GPUs get, run by the evaluator, which also finds races and stray accesses.

mod forms;
mod limits;
mod loops;
mod runner;
mod teams;

use rlx_ir::{DType, Graph, Tensor};
use rlx_kernel::ir::{Block, Form, Kernel, Stmt};
use rlx_kernel::{GpuTarget, Launch, Machine, Origin, Target, Task, Tuning};
use rlx_testing::{Case, random_case, table};
use runner::Runner;

const H100: GpuTarget = GpuTarget {
    costs: rlx_kernel::Costs::DATA_CENTRE,
    thread_iterations: 1 << 30,
    has_watchdog: false,
    largest_team: 1024,
    core_registers: 64 << 10,
    shared_bytes: 48 << 10,
    access_bytes: 16,
    cores: 132,
    bindings: 256,
    segment_bytes: usize::MAX,
    library: None,
};

/// What the labels of each form of kernel say.
const FORMS: [&str; 4] = ["partial", "threads together", "shared tiles", "a thread"];

fn target(gpu: GpuTarget) -> Target {
    let (name, dtypes) = ("gpu".to_owned(), DType::ALL.into());
    Target { name, dtypes, largest_buffer: 1 << 40, machine: Machine::Gpu(gpu) }
}

/// Every launch, nested ones included.
fn launches_in(tasks: Vec<Task>) -> Vec<Launch> {
    let within = |task| match task {
        Task::Launch(launch) => vec![launch],
        Task::Repeat { body, .. } => launches_in(body),
        Task::While { test: first, body: second, .. }
        | Task::Branch { then_tasks: first, else_tasks: second, .. } => {
            launches_in([first, second].concat())
        }
        other => panic!("expected no call, found {other:?}"),
    };
    tasks.into_iter().flat_map(within).collect()
}

fn launches(graph: &Graph, target: &Target) -> Vec<Launch> {
    launches_in(rlx_kernel::schedule(graph, target, &Tuning::default()).unwrap().tasks)
}

/// A kernel as a printer gets it.
fn expanded(kernel: &Kernel) -> Kernel {
    kernel.verify(Form::Scheduled).unwrap();
    let kernel = rlx_kernel::vectorize(kernel, 0).with_wide_accesses();
    kernel.verify(Form::Vector).unwrap();
    kernel
}

/// Every statement, nested ones included.
fn statements(block: &Block) -> Vec<&Stmt> {
    let mut all = Vec::new();
    for stmt in &block.stmts {
        all.push(stmt);
        match stmt {
            Stmt::For { body, .. } => all.extend(statements(body)),
            Stmt::If { then_block, else_block, .. } => {
                all.extend([then_block, else_block].into_iter().flat_map(statements));
            }
            _ => {}
        }
    }
    all
}

/// Checks a case against the interpreter, and gives its launches.
fn check(case: &Case, target: &Target, shuffle: Option<u64>) -> Vec<Launch> {
    check_with(case, target, &Tuning { shuffle, ..Tuning::default() })
}

fn check_with(case: &Case, target: &Target, tuning: &Tuning) -> Vec<Launch> {
    let schedule = rlx_kernel::schedule(&case.graph, target, tuning).unwrap();
    let contents = schedule.buffers.iter().map(|buffer| match &buffer.origin {
        Origin::Input(position) => case.inputs[*position].bytes().to_vec(),
        Origin::Constant(tensor) => tensor.bytes().to_vec(),
        Origin::Output(_) | Origin::Temporary => {
            assert!(buffer.ty.bytes() <= target.largest_buffer);
            vec![0x7f; buffer.ty.bytes()]
        }
    });
    let mut machine = Runner::new(&case.name, contents.collect(), schedule.counters);
    machine.run(&schedule.tasks);
    let (contents, launches) = (machine.contents, launches_in(schedule.tasks));
    let outputs = (schedule.buffers.into_iter().zip(&contents))
        .filter(|(buffer, _)| matches!(buffer.origin, Origin::Output(_)))
        .map(|(buffer, bytes)| Tensor::from_bytes(buffer.ty, bytes).unwrap());
    case.check(&outputs.collect::<Vec<_>>()).unwrap_or_else(|e| panic!("{tuning:?}: {e}"));
    launches
}

fn runs_on(case: &Case, target: &Target) -> bool {
    let graph = &case.graph;
    graph.nodes().iter().all(|node| rlx_kernel::refusal(graph, node, target).is_none())
}

#[test]
fn shuffled_schedules_agree_with_the_interpreter() {
    let names = ["products_f32", "products_half", "attention", "softmax_and_layer_norm"];
    let names = [&names[..], &["padded_convolution_with_constant_weights"]].concat();
    let mut labels = String::new();
    for case in table().iter().filter(|case| names.contains(&case.name.as_str())) {
        for seed in 0..3 {
            labels.extend(check(case, &target(H100), Some(seed)).into_iter().map(|own| own.label));
        }
    }
    FORMS.iter().for_each(|form| assert!(labels.contains(form), "no launch has {form:?}"));
}

#[test]
fn the_table_reaches_every_form_on_a_small_gpu() {
    let target = target(GpuTarget::PORTABLE);
    let large = |case: &Case| case.name.starts_with("large_") && runs_on(case, &target);
    let all = table().into_iter().filter(large).flat_map(|case| launches(&case.graph, &target));
    let labels: String = all.map(|launch| launch.label).collect();
    FORMS.iter().for_each(|form| assert!(labels.contains(form), "no launch has {form:?}"));
}

#[test]
fn random_graphs_agree_with_the_interpreter() {
    let target = target(GpuTarget { bindings: 4, ..H100 });
    for (seed, case) in (0..200).map(|seed| (seed, random_case(seed))) {
        if runs_on(&case, &target) {
            let launches = check(&case, &target, Some(seed));
            assert!(launches.iter().all(|launch| launch.buffers.len() <= 4), "{}", case.name);
        }
    }
}
