//! Calibration and placement on the simulator, judged by its virtual clock.

use rlx::runtime::Device as _;
use rlx::sim::Profile;
use rlx::{Compiler, Costs, Device, Graph, Options, Placement};
use rlx_testing::compare;

use crate::loops::{chains, gradient, network, streams};
use crate::{inputs_of, parsed, simulator};

/// The virtual seconds of one run, and its host ops.
pub fn measure(compiler: &Compiler, graph: &Graph) -> (f64, usize) {
    let (program, inputs) = (compiler.compile(graph).unwrap(), inputs_of(graph));
    let (clock, mut resident) = (compiler.simulator().unwrap(), program.resident(&inputs).unwrap());
    let start = clock.now();
    let counts = resident.run().unwrap();
    ((clock.now() - start).as_secs_f64(), counts.host_ops)
}

fn assert_auto_is_near_the_best(profile: Profile) {
    let placements = [Placement::Auto, Placement::Device, Placement::Host];
    let compilers = placements.map(|placement| simulator(profile.clone(), placement));
    let mut wins_of_host = Vec::new();
    for (lanes, steps) in [(1, 4), (1, 300), (2, 3000), (24, 100), (200, 20), (1500, 8)] {
        let kinds = [
            ("chains", chains(lanes, steps)),
            ("streams", streams(lanes, steps)),
            ("gradient of streams", gradient(&streams(lanes, steps))),
            ("network", network(lanes.div_ceil(16), steps.min(1000))),
            ("gradient of network", gradient(&network(lanes.div_ceil(16), steps.min(50)))),
        ];
        for (kind, graph) in kinds {
            let [auto, device, host] = compilers.each_ref().map(|own| measure(own, &graph));
            assert!(device.1 == 0 && host.1 > 0);
            let times = [auto.0, device.0, host.0];
            assert!(auto.0 <= 1.1 * device.0.min(host.0), "{kind}, {lanes} by {steps}: {times:?}");
            wins_of_host.extend((device.0.max(host.0) > 1.5 * auto.0).then_some(host.0 < device.0));
        }
    }
    // Neither forced placement would pass for `auto`.
    assert!(wins_of_host.contains(&true) && wins_of_host.contains(&false));
}

#[test]
fn auto_is_near_the_better_forced_placement_on_a_discrete_gpu() {
    assert_auto_is_near_the_best(Profile::discrete());
}

#[test]
fn auto_is_near_the_better_forced_placement_on_an_integrated_gpu() {
    assert_auto_is_near_the_best(Profile::integrated());
}

#[test]
fn a_calibration_repeats_itself_and_is_made_once() {
    let [first, second] = [(); 2].map(|()| simulator(Profile::integrated(), Placement::Auto));
    assert_eq!(first.costs().unwrap(), second.costs().unwrap());
    let before = first.simulator().unwrap().snapshot();
    // The call is too clear for a trial.
    let graph = gradient(&streams(1, 2));
    assert_eq!(first.plan(&graph).unwrap().target.costs(), first.costs().unwrap());
    assert_eq!(first.simulator().unwrap().snapshot(), before);

    let (program, inputs) = (first.compile(&graph).unwrap(), inputs_of(&graph));
    compare(&program.run(&inputs).unwrap(), &rlx::interpret(&graph, &inputs).unwrap()).unwrap();
}

#[test]
fn nothing_is_measured_unless_a_choice_depends_on_it() {
    let calls = |graph: &Graph, placement, costs| {
        let options = Options { device: Device::Sim, placement, costs, ..Options::default() };
        let compiler = Compiler::new(&options).unwrap();
        compiler.plan(graph).unwrap();
        compiler.simulator().unwrap().snapshot().calls
    };
    assert_eq!(calls(&parsed("input x: f32[4]\ny = exp(x)\noutput y"), Placement::Auto, None), 0);
    assert_eq!(calls(&chains(1, 9), Placement::Host, None), 0);
    assert_eq!(calls(&chains(1, 9), Placement::Device, None), 0);
    assert_eq!(calls(&chains(1, 9), Placement::Auto, Some(Costs::DESKTOP)), 0);
}
