//! The virtual clock charges the profile's costs for what was really executed.

use rlx::runtime::Device;
use rlx::sim::Profile;
use rlx::{Placement, Tensor};
use rlx_kernel::LoopForm;
use rlx_testing::Case;

use crate::{Sim, case, halving, negation, two_loops};

/// The ticks of one run, its transfers included.
fn ticks(sim: &Sim, case: &Case) -> u64 {
    let program = sim.compile(case);
    let before = sim.device().snapshot().ticks;
    program.run(&case.inputs).unwrap();
    sim.device().snapshot().ticks - before
}

/// The ticks of one run whose inputs are on the device, and whose outputs stay there.
fn resident_ticks(sim: &Sim, case: &Case) -> u64 {
    let program = sim.compile(case);
    let mut resident = program.resident(&case.inputs).unwrap();
    let start = sim.device().now();
    resident.run().unwrap();
    (sim.device().now() - start).as_nanos() as u64
}

type Change = fn(&mut Profile);

/// How many ticks a change to the default profile adds to a run.
fn added(placement: Placement, case: &Case, change: Change) -> i64 {
    let mut changed = Profile::default();
    change(&mut changed);
    let [before, after] =
        [Profile::default(), changed].map(|profile| ticks(&Sim::placing(placement, profile), case));
    after as i64 - before as i64
}

fn product(dtype: &str, side: usize) -> Case {
    case(&format!("input x: {dtype}[{side},{side}]\ny = dot(x, x) contract=[1:0]\noutput y"))
}

/// So many steps of a chain that each of `width` elements goes through by itself.
fn chain(steps: usize, width: usize) -> Case {
    case(&format!(
        "input x: f32[{width}]
         y = scan(; x; ) length={steps} {{
           input x: f32[{width}]
           next = tanh(x)
           yield next
         }}
         output y"
    ))
}

#[test]
fn latencies_and_the_rate_of_transfers_are_charged_exactly() {
    let added = |change| added(Placement::Device, &negation(12), change);
    assert_eq!(added(|profile| profile.gpu.launch_ticks += 7), 7);
    assert_eq!(added(|profile| profile.link.wait_ticks += 7), 7);
    assert_eq!(added(|profile| profile.link.transfer_ticks += 7), 2 * 7);
    assert_eq!(added(|profile| profile.link.gigabytes_per_second = 1), 2 * (12 - 1) * 1024);
}

#[test]
fn each_figure_of_the_gpu_changes_the_time_of_a_launch() {
    let (products, stream) = (product("f64", 128), negation(4096));
    let changes: [(&Case, Change); 9] = [
        (&products, |profile| profile.gpu.cores = 1),
        (&products, |profile| profile.gpu.core_lanes = 32),
        (&products, |profile| profile.gpu.megahertz /= 2),
        (&products, |profile| profile.gpu.f64_slowdown *= 8),
        (&products, |profile| profile.gpu.memory_cycles *= 8),
        (&products, |profile| profile.gpu.barrier_cycles *= 8),
        (&stream, |profile| profile.gpu.core_threads = 32),
        (&stream, |profile| profile.gpu.memory_gigabytes_per_second /= 2),
        (&stream, |profile| profile.gpu.cache_bytes = 0),
    ];
    for (position, (case, change)) in changes.into_iter().enumerate() {
        assert!(added(Placement::Device, case, change) > 0, "change {position}");
    }
}

#[test]
fn each_figure_of_the_host_changes_the_time_of_a_host_op() {
    let changes: [Change; 6] = [
        |profile| profile.host.threads = 1,
        |profile| profile.host.vector_bytes = 16,
        |profile| profile.host.megahertz /= 2,
        |profile| profile.host.launch_ticks += 1,
        |profile| profile.host.sharing_ticks += 1,
        |profile| (profile.host.cache_bytes, profile.host.memory_gigabytes_per_second) = (0, 1),
    ];
    for (position, change) in changes.into_iter().enumerate() {
        assert!(added(Placement::Host, &chain(16, 32768), change) > 0, "change {position}");
    }
}

#[test]
fn a_launch_that_streams_runs_at_the_rate_of_memory() {
    let mut profile = Profile::default();
    (profile.gpu.cache_bytes, profile.gpu.memory_gigabytes_per_second) = (0, 128);
    let fixed = profile.gpu.launch_ticks + profile.link.wait_ticks;
    assert_eq!(
        resident_ticks(&Sim::without_host(profile), &negation(1024)),
        fixed + (2 << 20) / 128
    );
}

#[test]
fn a_large_product_runs_at_a_fair_share_of_the_peak_and_no_faster() {
    let mut profile = Profile::default();
    (profile.gpu.cores, profile.gpu.launch_ticks, profile.link.wait_ticks) = (1, 0, 0);
    let per_tick = (profile.gpu.core_lanes * profile.gpu.megahertz) as f64 / 1e3;
    let taken = resident_ticks(&Sim::without_host(profile), &product("f32", 256));
    let share = 256f64.powi(3) / per_tick / taken as f64;
    assert!((0.25..=1.0).contains(&share), "{share}");
}

#[test]
fn a_while_loop_costs_its_real_number_of_steps() {
    for sim in [Sim::open(Profile::default()), Sim::without_host(Profile::default())] {
        let [few, more, most] = [20, 70, 120].map(|steps| {
            ticks(&sim, &Case { inputs: vec![Tensor::scalar(2f32.powi(steps))], ..halving() })
        });
        assert!(more > few + 20, "{few} {more}");
        assert!((most - more).abs_diff(more - few) <= 1, "{few} {more} {most}");
    }
}

#[test]
fn the_same_work_is_slow_on_one_thread_and_fast_on_many() {
    let mut profile = Profile::default();
    (profile.gpu.launch_ticks, profile.link.wait_ticks) = (0, 0);
    let sim = Sim::looping(LoopForm::Lanes, profile);
    let [serial, wide] =
        [chain(16_384, 1), chain(16, 1024)].map(|case| resident_ticks(&sim, &case));
    assert!(serial > 100 * wide, "{serial} {wide}");
}

#[test]
fn each_launch_of_a_replayed_loop_has_its_own_latency() {
    let [before, after] = [1000, 1007].map(|replayed_launch_ticks| {
        let mut profile = Profile::default();
        profile.gpu.replayed_launch_ticks = replayed_launch_ticks;
        resident_ticks(&Sim::looping(LoopForm::Shared, profile), &chain(600, 64))
    });
    // A step or two may be outside the loop, so that its carries can trade places.
    assert!((7 * 598..=7 * 600).contains(&(after - before)), "{before} {after}");
}

#[test]
fn the_same_calls_give_the_same_bits_and_the_same_snapshot() {
    let case = two_loops();
    let [first, second] = [(); 2].map(|()| {
        let sim = Sim::open(Profile::cramped());
        (sim.compile(&case).run(&case.inputs).unwrap(), sim.device().snapshot())
    });
    assert_eq!(first, second);
}

#[test]
fn an_integrated_gpu_wins_on_transfers_and_a_discrete_one_on_arithmetic() {
    let [discrete, integrated] =
        [Profile::discrete(), Profile::integrated()].map(Sim::without_host);
    let (stream, products) = (negation(1024), product("f32", 256));
    assert!(ticks(&integrated, &stream) < ticks(&discrete, &stream));
    assert!(resident_ticks(&discrete, &products) < resident_ticks(&integrated, &products));
}
