//! The real backends under limits on their queues and memory, and after faults.

use std::num::NonZeroUsize;
use std::time::Duration;

use rlx::runtime::Error;
use rlx::{Builder, Compiler, DType, Graph, LimitOverrides, Options, Tensor, TensorType, WhenFull};
use rlx_kernel::{GpuTarget, Machine, Target};
use rlx_testing::driver::Trial;
use rlx_testing::{random_case, table};

use crate::common;
use crate::opened::{self, Opened, assert_at_rest};
use crate::stand_in::{self, Mishap, Vendor};

/// 64 KiB of f32, which is large enough to be shared.
const WIDTH: usize = 16 << 10;
const ROW_BYTES: usize = 4 * WIDTH;

pub fn trials() -> Vec<Trial> {
    let mut trials = opened::trials(&[
        ("a_cramped_device_gives_the_same_answers", cramped),
        ("a_full_queue_refuses_if_it_is_told_to", refusal),
        ("the_arena_that_was_used_longest_ago_is_evicted", eviction),
        ("programs_share_a_large_constant_until_it_is_evicted", shared_constant),
        ("an_array_is_never_evicted", arrays_stay),
    ]);
    trials.extend(stand_in::trials(&[
        ("a_device_that_faults_must_be_reopened", |vendor| mishap(vendor, Mishap::Fault)),
        ("a_device_that_hangs_times_out", |vendor| mishap(vendor, Mishap::Hang)),
    ]));
    trials.push(Trial::test("no_launch_needs_more_segments_than_bindings", || {
        few_bindings();
        Ok(())
    }));
    trials
}

fn limited(options: &Options, device_limits: LimitOverrides) -> Compiler {
    Compiler::new(&Options { device_limits, ..options.clone() }).unwrap()
}

fn holding(gpu: &Opened, rows: usize) -> Compiler {
    let resident_bytes = Some(rows * ROW_BYTES);
    limited(&gpu.options, LimitOverrides { resident_bytes, ..Default::default() })
}

fn filled(rows: usize, value: f32) -> Vec<Tensor> {
    vec![Tensor::new([rows, WIDTH], &vec![value; rows * WIDTH]).unwrap()]
}

/// Its arena is two rows.
fn negation() -> Graph {
    format!("rlx 1\ninput x: f32[1,{WIDTH}]\ny = neg(x)\noutput y").parse().unwrap()
}

fn cramped(gpu: Opened) {
    let one = Some(NonZeroUsize::MIN);
    let limits = LimitOverrides {
        queue_depth: one,
        queue_bytes: Some(100),
        submissions_in_flight: one,
        largest_binding: Some(512),
        segment_bytes: Some(128),
        ..Default::default()
    };
    let compiler = limited(&gpu.options, limits);
    for case in (0..6).map(random_case) {
        common::check(&compiler.compile(&case.graph).unwrap(), &case);
    }
    let statistics = compiler.statistics().unwrap();
    assert_eq!(statistics.submissions, statistics.accepted);
    assert_eq!((statistics.live_allocations, statistics.resident_bytes), (0, 0));
}

/// A run of `negation` is an upload, a launch and a readback.
fn refusal(gpu: Opened) {
    let refusing = |depth, bytes| LimitOverrides {
        queue_depth: NonZeroUsize::new(depth),
        queue_bytes: Some(bytes),
        when_full: Some(WhenFull::Refuse),
        ..Default::default()
    };
    let compile = |limits| limited(&gpu.options, limits).compile(&negation()).unwrap();
    assert_eq!(compile(refusing(3, ROW_BYTES)).run(&filled(1, 2.0)).unwrap(), filled(1, -2.0));
    for limits in [refusing(2, ROW_BYTES), refusing(3, ROW_BYTES / 2)] {
        let (program, mut outputs) = (compile(limits), filled(1, -2.0));
        let error = program.run_into(&filled(1, 2.0), &mut outputs).unwrap_err();
        assert!(matches!(error, Error::QueueFull { .. }) && outputs.is_empty(), "{error}");
        assert_at_rest(&program);
    }
}

fn eviction(gpu: Opened) {
    let compiler = holding(&gpu, 4);
    let programs = [(); 3].map(|()| compiler.compile(&negation()).unwrap());
    // Loading the last has evicted the first.
    for (position, evictions) in [(1, 1), (0, 2), (1, 2), (2, 3), (1, 3), (0, 4)] {
        assert_eq!(programs[position].run(&filled(1, 3.0)).unwrap(), filled(1, -3.0));
        assert_eq!(compiler.statistics().unwrap().evictions, evictions, "program {position}");
    }
    assert_eq!(compiler.statistics().unwrap().peak_resident_bytes, 4 * ROW_BYTES);
}

/// Adds a row of weights to each row of its input.
fn weighted(rows: usize) -> (Graph, Vec<Tensor>) {
    let weights: Vec<f32> = (0..WIDTH).map(|at| at as f32).collect();
    let mut b = Builder::new();
    let x = b.input("x", TensorType::new(DType::F32, [rows, WIDTH])).unwrap();
    let constant = b.constant(Tensor::new([WIDTH], &weights).unwrap());
    let y = b.add(x, constant).unwrap();
    (
        b.finish([("y", y)]).unwrap(),
        vec![Tensor::new([rows, WIDTH], &weights.repeat(rows)).unwrap()],
    )
}

fn shared_constant(gpu: Opened) {
    let compiler = holding(&gpu, 7);
    let [(one, first), (two, second)] = [1, 2].map(weighted);
    let [one, two] = [one, two].map(|graph| compiler.compile(&graph).unwrap());
    let statistics = compiler.statistics().unwrap();
    assert_eq!((statistics.bytes_to_device, statistics.resident_bytes), (ROW_BYTES, 7 * ROW_BYTES));

    drop(one.upload(&filled(7, 0.0)[0]).unwrap());
    let statistics = compiler.statistics().unwrap();
    assert_eq!((statistics.evictions, statistics.resident_bytes), (3, 0));
    assert_eq!(one.run(&filled(1, 0.0)).unwrap(), first);
    drop(one);
    assert_eq!(two.run(&filled(2, 0.0)).unwrap(), second);
    drop(two);
    assert_eq!(compiler.statistics().unwrap().live_allocations, 0);
}

fn arrays_stay(gpu: Opened) {
    let program = holding(&gpu, 3).compile(&negation()).unwrap();
    let array = program.upload(&filled(2, 5.0)[0]).unwrap();
    let error = program.run(&filled(1, 1.0)).unwrap_err();
    assert!(matches!(error, Error::OutOfMemory { .. }), "{error}");
    assert_eq!([array.download().unwrap()], *filled(2, 5.0));
    drop(array);
    assert_eq!(program.run(&filled(1, 1.0)).unwrap(), filled(1, -1.0));
}

fn mishap(vendor: &Vendor, mishap: Mishap) {
    let submission_deadline = (mishap == Mishap::Hang).then_some(Duration::from_millis(30));
    let compiler =
        limited(&vendor.options(0), LimitOverrides { submission_deadline, ..Default::default() });
    let program = compiler.compile(&negation()).unwrap();
    match (mishap, mishap.during(|| program.run(&filled(1, 1.0)).unwrap_err())) {
        (Mishap::Fault, Error::DeviceLost { .. }) | (Mishap::Hang, Error::TimedOut { .. }) => {}
        (_, error) => panic!("{error}"),
    }
    assert_at_rest(&program);
    let later = [
        program.run(&filled(1, 1.0)).unwrap_err().to_string(),
        compiler.compile(&negation()).unwrap_err().to_string(),
    ];
    assert!(later.iter().all(|error| error.contains("must be reopened")), "{later:?}");
    let reopened = rlx::compile(&negation(), &vendor.options(0)).unwrap();
    assert_eq!(reopened.run(&filled(1, 1.0)).unwrap(), filled(1, -1.0));
}

/// With a segment for each buffer. Lowering verifies its plan, which checks the bindings.
fn few_bindings() {
    let gpu = GpuTarget { bindings: 4, segment_bytes: 0, ..GpuTarget::PORTABLE };
    let target = Target { machine: Machine::Gpu(gpu), ..rlx_wgpu::target() };
    for case in table().into_iter().chain((0..100).map(random_case)) {
        let options = Options { placement: rlx::Placement::Host, ..Options::default() };
        if let Err(error) = rlx::plan_for(&case.graph, &target, &options) {
            panic!("{}: {error}", case.name);
        }
    }
}
