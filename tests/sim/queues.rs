//! The queue's depth, bytes and deadline, and the counters of commands and traffic.

use std::sync::Arc;

use rlx::runtime::gpu::Statistics;
use rlx::runtime::{Cancel, Device, Error};
use rlx::sim::{Profile, WhenFull};

use crate::{Sim, negation, two_loops};

#[test]
fn a_run_is_one_submission_of_an_upload_a_launch_and_a_readback() {
    let sim = Sim::without_host(Profile::roomy());
    let _program = sim.run(&negation(1));
    let expected = Statistics {
        accepted: 3,
        completed: 3,
        submissions: 1,
        launches: 1,
        readbacks: 1,
        bytes_to_device: 1024,
        bytes_to_host: 1024,
        allocations: 1,
        live_allocations: 1,
        segments: 1,
        resident_bytes: 2048,
        peak_resident_bytes: 2048,
        ..Statistics::default()
    };
    assert_eq!(sim.statistics(), expected);
}

#[test]
fn queued_work_runs_only_when_it_is_flushed() {
    let (sim, case) = (Sim::without_host(Profile::roomy()), negation(1));
    let plan = Arc::new(sim.compile(&case).plan().clone());
    let mut arena = sim.device().load(&plan).unwrap().allocate().unwrap();
    arena.write(plan.inputs[0].address().unwrap(), case.inputs[0].bytes()).unwrap();
    arena.run(0..1, &[], &mut [], &Cancel::new()).unwrap();
    let state = || {
        let Statistics { queued, queued_bytes, completed, .. } = sim.statistics();
        (queued, queued_bytes, completed, sim.device().snapshot().ticks > 0)
    };
    assert_eq!(state(), (2, 1024, 0, false));
    arena.wait().unwrap();
    assert_eq!(state(), (0, 0, 2, true));
}

#[test]
fn a_queue_flushes_itself_at_its_depth() {
    for (queue_depth, flushes) in [(1, 2), (2, 1), (3, 0)] {
        let sim = Sim::without_host(Profile { queue_depth, ..Profile::roomy() });
        sim.run(&negation(1));
        let counts = sim.statistics();
        assert_eq!((counts.automatic_flushes, counts.submissions), (flushes, flushes + 1));
    }
}

#[test]
fn an_upload_of_more_than_the_queues_bytes_goes_in_parts() {
    let sim = Sim::without_host(Profile { queue_bytes: 1024, ..Profile::roomy() });
    sim.run(&negation(4));
    let counts = sim.statistics();
    assert_eq!((counts.accepted, counts.automatic_flushes, counts.bytes_to_device), (6, 3, 4096));
}

#[test]
fn a_full_queue_can_refuse_and_the_device_still_works() {
    let profile = Profile { queue_bytes: 1024, when_full: WhenFull::Refuse, ..Profile::roomy() };
    let (sim, large) = (Sim::without_host(profile), negation(2));
    let error = sim.compile(&large).run(&large.inputs).unwrap_err();
    assert!(matches!(error, Error::QueueFull { commands: 1, bytes: 1024, .. }), "{error}");
    let counts = sim.statistics();
    assert_eq!((counts.refused, counts.discarded, counts.automatic_flushes), (1, 1, 0));
    sim.run(&negation(1));
}

#[test]
fn a_submission_that_misses_its_deadline_by_one_tick_loses_the_device() {
    let (unhurried, case) = (Sim::without_host(Profile::roomy()), negation(1));
    unhurried.run(&case);
    let needed = unhurried.device().snapshot().ticks - Profile::roomy().link.wait_ticks;
    Sim::without_host(Profile { deadline_ticks: needed, ..Profile::roomy() }).run(&case);

    let sim = Sim::without_host(Profile { deadline_ticks: needed - 1, ..Profile::roomy() });
    let program = sim.compile(&case);
    assert!(matches!(program.run(&case.inputs), Err(Error::TimedOut { .. })));
    assert_eq!(sim.device().snapshot().ticks, needed - 1);
    assert!(matches!(program.run(&case.inputs), Err(Error::DeviceLost { .. })));
}

#[test]
fn the_traffic_of_host_ops_is_what_the_plan_says() {
    let (sim, case) = (Sim::open(Profile::roomy()), two_loops());
    let program = sim.compile(&case);
    let mut resident = program.resident(&case.inputs).unwrap();
    let before = sim.statistics();
    resident.run().unwrap();
    let (after, planned) = (sim.statistics(), program.plan().counts());
    assert_eq!(after.bytes_to_host - before.bytes_to_host, planned.bytes_to_host);
    assert_eq!(after.bytes_to_device - before.bytes_to_device, planned.bytes_to_device);
    assert_eq!(after.launches - before.launches, planned.launches);
    assert_eq!(after.readbacks - before.readbacks, 2);
}

#[test]
fn sixteen_threads_share_one_program() {
    let (sim, case) = (Sim::open(Profile::cramped()), two_loops());
    let program = sim.compile(&case);
    std::thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| case.check(&program.run(&case.inputs).unwrap()).unwrap());
        }
    });
    assert_eq!(sim.statistics().launches, 16 * program.plan().counts().launches);
}
