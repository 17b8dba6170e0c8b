//! The resident bytes, eviction, bindings and segments.

use rlx::runtime::{Device, Error, HostOpSpan};
use rlx::sim::Profile;
use rlx::{Placement, Program};

use crate::{Sim, case, negation};

fn with_kib(kib: usize) -> Sim {
    Sim::without_host(Profile { resident_bytes: kib << 10, ..Profile::roomy() })
}

#[test]
fn the_arena_that_was_used_longest_ago_is_evicted() {
    let (sim, case) = (with_kib(6), negation(1));
    let was_rebuilt = |program: &Program| {
        let before = sim.statistics().allocations;
        case.check(&program.run(&case.inputs).unwrap()).unwrap();
        sim.statistics().allocations > before
    };
    let [first, second, third] = std::array::from_fn(|_| sim.compile(&case));
    assert!(!was_rebuilt(&first));
    let fourth = sim.compile(&case);
    assert_eq!(sim.statistics().evictions, 1);
    assert_eq!([&third, &fourth, &first, &second].map(was_rebuilt), [false, false, false, true]);
    assert_eq!([&fourth, &first, &third].map(was_rebuilt), [false, false, true]);
    let counts = sim.statistics();
    assert_eq!((counts.evictions, counts.peak_resident_bytes), (3, 6 << 10));
}

#[test]
fn a_users_array_is_never_evicted() {
    let (sim, case) = (with_kib(3), negation(1));
    let (program, input) = (sim.compile(&case), &case.inputs[0]);
    let mut arrays: Vec<_> = (0..3).map(|_| program.upload(input).unwrap()).collect();
    assert_eq!((sim.statistics().evictions, sim.statistics().live_allocations), (1, 3));
    assert!(matches!(program.upload(input), Err(Error::OutOfMemory { bytes: 1024, .. })));
    assert!(matches!(program.run(&case.inputs), Err(Error::OutOfMemory { bytes: 2048, .. })));
    assert!(arrays.iter().all(|array| array.download().unwrap() == *input));
    arrays.truncate(1);
    case.check(&program.run(&case.inputs).unwrap()).unwrap();
}

#[test]
fn a_plan_that_can_never_fit_evicts_nothing() {
    let sim = with_kib(3);
    let _small = sim.compile(&negation(1));
    let error = sim.0.compile(&negation(2).graph).unwrap_err();
    assert_eq!(error.to_string(), "out of memory: cannot allocate 4 KiB on sim");
    assert_eq!(sim.statistics().evictions, 0);
}

#[test]
fn an_arena_is_split_at_the_segment_size() {
    for (segment_bytes, segments) in [(2048, 1), (1024, 2), (64, 2)] {
        let sim = Sim::without_host(Profile { segment_bytes, ..Profile::roomy() });
        let program = sim.run(&negation(1));
        assert_eq!((sim.statistics().segments, sim.statistics().resident_bytes), (segments, 2048));
        drop(program);
        let counts = sim.statistics();
        assert_eq!(
            (counts.allocations, counts.live_allocations, counts.segments),
            (segments, 0, 0)
        );
    }
}

#[test]
fn a_tensor_larger_than_a_binding_is_never_bound() {
    let sum =
        case("input x: f32[20000]\ngrown = exp(x)\ny = reduce(grown) op=sum axes=[0]\noutput y");
    let program = Sim::placing(Placement::Auto, Profile::cramped()).run(&sum);
    assert!(program.plan().segments.iter().all(|&bytes| bytes <= 64 << 10));
    let program = Sim::without_host(Profile::roomy()).run(&sum);
    assert!(program.plan().segments[0] >= 80_000);
}

#[test]
fn fresh_memory_holds_poison() {
    let sim = Sim::without_host(Profile::roomy());
    let plan = sim.compile(&negation(1)).plan().clone().into();
    let mut arena = sim.device().load(&plan).unwrap().allocate().unwrap();
    let mut contents = Vec::new();
    let spans = HostOpSpan::covering(&plan.outputs);
    arena.read(&spans, &mut |_, _, bytes| contents.extend_from_slice(bytes)).unwrap();
    assert_eq!(contents, [0xDE; 1024]);
}
