//! Close calls between placements, which are settled by timing both.

use std::num::NonZeroU32;

use rlx::runtime::Reason;
use rlx::sim::Profile;
use rlx::{Compiler, Device, Graph, Options, Placement};
use rlx_testing::compare;

use crate::clock::measure;
use crate::loops::{gradient, network, streams};
use crate::{inputs_of, parsed, simulator};

fn options() -> Options {
    Options { device: Device::Sim, sim_profile: Profile::integrated(), ..Options::default() }
}

fn has_trial(compiler: &Compiler, graph: &Graph) -> bool {
    compiler.plan(graph).unwrap().decisions.alternatives[0].measured.is_some()
}

#[test]
fn auto_stays_near_the_best_through_the_sizes_at_which_the_sides_cross() {
    let placements = [Placement::Auto, Placement::Device, Placement::Host];
    let compilers = placements.map(|placement| simulator(Profile::integrated(), placement));
    let mut overruled = 0;
    for lanes in [8, 24, 64, 128] {
        for graph in [streams(2 * lanes, 60), network(lanes, 100), gradient(&network(lanes, 100))] {
            let [auto, device, host] = compilers.each_ref().map(|own| measure(own, &graph).0);
            assert!(auto <= 1.06 * device.min(host), "{lanes}: {:?}", [auto, device, host]);

            let program = compilers[0].compile(&graph).unwrap();
            let decisions = &program.plan().decisions;
            if decisions.choices.iter().any(|choice| choice.reason == Reason::Trial) {
                overruled += 1;
                assert_eq!(decisions.alternatives[0].measured.unwrap().as_secs_f64(), auto);
                assert!(decisions.to_string().contains("(measured "), "{decisions}");
                let inputs = inputs_of(&graph);
                let expected = rlx::interpret(&graph, &inputs).unwrap();
                compare(&program.run(&inputs).unwrap(), &expected).unwrap();
            }
        }
    }
    assert!(overruled > 0, "the estimates alone would pass");
}

#[test]
fn a_trial_is_held_once_for_each_graph() {
    let (compiler, graph) = (Compiler::new(&options()).unwrap(), network(32, 40));
    assert!(has_trial(&compiler, &graph));
    let before = compiler.simulator().unwrap().snapshot();
    assert!(has_trial(&compiler, &graph));
    assert_eq!(compiler.simulator().unwrap().snapshot(), before);

    let edited = graph.to_string().replace("tanh(", "logistic(").parse().unwrap();
    assert!(has_trial(&compiler, &edited));
    assert_ne!(compiler.simulator().unwrap().snapshot(), before);
}

#[test]
fn there_is_none_for_one_run_or_with_stated_figures() {
    let costs = Compiler::new(&options()).unwrap().costs().unwrap();
    let expected_runs = NonZeroU32::new(1);
    for options in [Options { costs, ..options() }, Options { expected_runs, ..options() }] {
        assert!(!has_trial(&Compiler::new(&options).unwrap(), &network(32, 40)));
    }
}

#[test]
fn a_loop_that_made_up_inputs_would_never_end_is_not_tried() {
    let graph = parsed(
        "input start: f32[256]
         last = while(; start) {
           input h: f32[256]
           largest = reduce(h) op=max axes=[0]
           square = mul(largest, largest)
           goes_on = le(square, largest)
           yield goes_on
         } do {
           input h: f32[256]
           next = mul(h, h)
           yield next
         }
         output last",
    );
    assert!(!has_trial(&Compiler::new(&options()).unwrap(), &graph));
}
