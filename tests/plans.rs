//! Snapshots of the rewritten graph and the thunk lists for each file in `tests/plans`.
//!
//! The targets are fixed, so no machine needs the devices. `cargo insta review` shows what changed.

use std::collections::HashSet;
use std::fs;
use std::num::NonZeroUsize;
use std::path::Path;

use rlx::{Emitter, Graph, Options, Placement, Plan};
use rlx_kernel::LoopForm;

fn source(name: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/plans");
    fs::read_to_string(folder.join(name).with_extension("rlx")).unwrap()
}

fn cpu_plan(graph: &Graph) -> Plan {
    let (threads, emitter) = (NonZeroUsize::new(2), Some(Emitter::Avx512));
    rlx::plan(graph, &Options { threads, emitter, ..Options::default() }).unwrap()
}

fn assert_snapshot_of(name: &str) {
    assert_snapshot(name, &source(name).parse().unwrap());
}

fn assert_snapshot(name: &str, graph: &Graph) {
    let rewritten = rlx::optimize(graph).unwrap();
    let gpus = gpu_plans(graph, &Options { placement: Placement::Host, ..Options::default() });
    assert_text(name, &format!("{rewritten:#}\n{}\n{gpus}", cpu_plan(graph)));
}

fn gpu_plans(graph: &Graph, options: &Options) -> String {
    let targets = [rlx_wgpu::target(), rlx_cuda::target(), rlx_rocm::target()];
    targets.map(|target| rlx::plan_for(graph, &target, options).unwrap().to_string()).join("\n")
}

fn assert_text(name: &str, text: &str) {
    insta::with_settings!(
        { snapshot_path => "plans", prepend_module_to_snapshot => false, omit_expression => true },
        { insta::assert_snapshot!(name, text) }
    );
}

#[test]
fn a_scan_between_a_product_and_a_loss() {
    assert_snapshot_of("product_scan_loss");
}

#[test]
fn a_scan_with_its_gradient() {
    let graph = source("decay").parse().unwrap();
    assert_snapshot("decay_gradient", &rlx::value_and_grad(&graph, &["rate", "w"]).unwrap());
}

#[test]
fn invariant_work_and_unread_carries_leave_a_scan() {
    assert_snapshot_of("hoisting");
}

#[test]
fn carries_that_swap() {
    assert_snapshot_of("swapping_carries");
}

#[test]
fn a_while_loop() {
    assert_snapshot_of("while");
}

#[test]
fn a_cheap_branch_and_a_dear_one() {
    assert_snapshot_of("if");
}

#[test]
fn each_form_of_a_loop_on_each_gpu() {
    let forms = [
        ("gpu_lanes", LoopForm::Lanes, source("decay")),
        ("gpu_long_scan", LoopForm::Lanes, source("hoisting").replace("500", "100000")),
        ("gpu_rows", LoopForm::Rows, source("rows")),
        ("gpu_one_team", LoopForm::Serial, source("product_scan_loss")),
        ("gpu_device_loop", LoopForm::Shared, source("rows")),
        ("gpu_chunks", LoopForm::Chunks, source("hoisting")),
        ("gpu_while_kernel", LoopForm::Serial, source("while")),
        ("gpu_while_loop", LoopForm::Shared, source("while")),
        ("gpu_if_kernel", LoopForm::Serial, source("if")),
        ("gpu_if_branch", LoopForm::Shared, source("if")),
    ];
    for (name, form, text) in forms {
        let mut options = Options { placement: Placement::Device, ..Options::default() };
        options.tuning.loop_form = Some(form);
        assert_text(name, &gpu_plans(&text.parse().unwrap(), &options));
    }
}

#[test]
fn f64_runs_on_the_host_of_wgpu() {
    assert_snapshot_of("f64");
}

#[test]
fn large_products_go_to_a_library_where_there_is_one() {
    assert_snapshot_of("large_products");
}

#[test]
fn the_kernels_of_a_scan_do_not_grow_with_its_steps() {
    for (name, stated) in [("product_scan_loss", 100), ("hoisting", 500), ("swapping_carries", 200)]
    {
        let lines_of_code = |steps: usize| -> usize {
            let text = source(name).replace(&stated.to_string(), &steps.to_string());
            let plan = cpu_plan(&text.parse().unwrap());
            let kernels: HashSet<_> = plan.launches().iter().map(|launch| &launch.kernel).collect();
            kernels.iter().map(|kernel| kernel.to_string().lines().count()).sum()
        };
        // Primes, so that every length leaves steps over after its whole blocks.
        let [short, long] = [10_007, 100_000_007].map(lines_of_code);
        // A longer sum takes one more stage.
        assert!(long <= short * 3 / 2, "{name}: {short} lines grew to {long}");
    }
}

#[test]
fn a_step_that_indexes_its_carry_takes_no_longer_for_a_larger_one() {
    let cycles = |graph: &Graph| -> f64 {
        let options = Options {
            threads: NonZeroUsize::new(1),
            emitter: Some(Emitter::Avx512),
            ..Options::default()
        };
        let plan = rlx::plan(graph, &options).unwrap();
        assert!(!plan.to_string().contains("repeat"), "a launch that repeats is counted once");
        plan.launches().iter().map(|launch| launch.cycles).sum()
    };
    let [small, large] = [1000, 10_000].map(|size| {
        let text = format!(
            "rlx 1\ninput t: f32[{size}]\ninput i: i32[2000]\ninput j: i32[2000]
             last, seen = scan(; t; i, j) length=2000 {{
               input t: f32[{size}]\ninput i: i32[]\ninput j: i32[]
               second: f32[1] = dynamic_slice(t, j)
               half = dynamic_update(t, second, i)
               first: f32[1] = dynamic_slice(t, i)
               product = mul(first, second)
               swapped = dynamic_update(half, product, j)
               yield swapped, first
             }}
             loss = reduce(seen) op=sum axes=[0,1]\noutput loss"
        );
        let graph = text.parse().unwrap();
        [cycles(&graph), cycles(&rlx::grad(&graph, &["t"]).unwrap())]
    });
    // The larger table is copied in and out once. A copy at each step takes a cycle for each vector.
    let copies = 2000.0 * 9000.0 / 16.0;
    for (small, large) in small.into_iter().zip(large) {
        assert!(large - small < copies / 20.0, "{small} and {large} cycles");
    }
}
