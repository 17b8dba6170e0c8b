//! Where a custom op runs, and in what form.

use std::num::NonZeroUsize;

use rlx::custom::Items;
use rlx::custom::kernel::{Binary, Control};
use rlx::{Graph, Options};
use rlx_kernel::{LoopForm, Tuning};

use crate::custom_ops::cases;
use crate::{assert_refused, gpu, unweighed, using_kernel};

fn cpu_plan(name: &str, loop_form: Option<LoopForm>) -> String {
    let tuning = Tuning { loop_form, ..Tuning::default() };
    let options = Options { tuning, threads: NonZeroUsize::new(2), ..Options::default() };
    rlx::plan(&named(name), &options).unwrap().to_string()
}

/// The kind of each thunk, such as `kernel` or `host`.
fn gpu_thunks(graph: &Graph) -> Vec<String> {
    let lines = rlx::plan_for(graph, &gpu(), &unweighed()).unwrap().thunk_lines();
    lines.iter().map(|line| line.split_whitespace().nth(1).unwrap().to_owned()).collect()
}

fn named(name: &str) -> Graph {
    cases().into_iter().find(|case| case.name == format!("custom_{name}")).unwrap().graph
}

#[test]
fn a_function_is_a_host_op_and_later_ops_go_back_to_the_device() {
    assert_eq!(gpu_thunks(&named("function_plain_67")), ["kernel", "host", "kernel"]);
    let plan = rlx::plan_for(&named("function_plain_67"), &gpu(), &unweighed()).unwrap();
    assert!(plan.to_string().contains("host    custom function "), "{plan}");
    assert!(cpu_plan("function_plain_67", None).contains("call    custom function "));
}

#[test]
fn a_kernel_runs_on_a_gpu_unless_it_declines_or_needs_what_that_lacks() {
    for name in ["kernel_plain_67", "choosy_50", "ragged", "collatz_i32[37]", "mirror_f32[75,6]"] {
        assert!(gpu_thunks(&named(name)).iter().all(|kind| kind == "kernel"), "{name}");
    }
    for name in ["choosy_5", "words_u8[21,9]"] {
        assert!(gpu_thunks(&named(name)).contains(&"host".into()), "{name}");
    }
    let options = Options { placement: rlx::Placement::Device, ..Options::default() };
    let refused = rlx::plan_for(&named("words_u8[21,9]"), &gpu(), &options);
    assert_refused(refused, "the kernel of custom op \"words\" uses u64, which gpu lacks");
}

#[test]
fn a_loop_that_a_gpu_thread_may_not_finish_runs_on_the_host() {
    let graph = using_kernel(|k| {
        let (item, index) = (k.index(), k.index_type());
        let x = k.get(k.operand(0), item);
        let (start, end) = (k.int(index, 0), k.convert(x, index));
        let y = k.for_loop(start, end, &[x], |k, _, y| vec![k.binary(Binary::Add, y[0], x)]);
        k.set(k.result(0), item, y[0]);
        Ok(Some(Items::new(4)))
    });
    assert_eq!(gpu_thunks(&graph), ["host"]);
}

#[test]
fn items_share_vectors_if_they_keep_in_step_and_threads_if_they_cost_enough() {
    assert!(cpu_plan("ragged", None).contains("items at a time"));
    assert!(!cpu_plan("collatz_i32[37]", None).contains("items at a time"));
    assert!(cpu_plan("both_131", None).contains("pieces"));
    assert!(!cpu_plan("kernel_plain_67", None).contains("pieces"));
}

#[test]
fn a_loop_is_one_kernel_unless_it_calls_a_function() {
    let plan = cpu_plan("kernel_scan_130", Some(LoopForm::Serial));
    assert!(plan.contains("one kernel") && !plan.contains("repeat"), "{plan}");
    let plan = cpu_plan("function_scan_130", Some(LoopForm::Serial));
    assert!(plan.contains("body| call    custom function"), "{plan}");
}
