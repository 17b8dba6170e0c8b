//! What is placed where, by the typical figures of a device that is absent.

use std::time::Duration;

use rlx::runtime::{Reason, Side};
use rlx::{Builder, Costs, DType, Graph, Options, Placement, Plan, Rate, Target, TensorType};
use rlx_hash::{Algorithm, Function};

use crate::loops::{chains, gradient, streams};
use crate::parsed;

fn plan(graph: &Graph, target: &Target) -> Plan {
    rlx::plan_for(graph, target, &Options::default()).unwrap()
}

fn host_ops(graph: &Graph, target: &Target) -> usize {
    plan(graph, target).counts().host_ops
}

#[test]
fn few_lanes_go_to_the_host_and_many_stay() {
    let cuda = rlx_cuda::target();
    assert_eq!(host_ops(&chains(1, 100_000), &cuda), 1);
    assert_eq!(host_ops(&chains(100_000, 1000), &cuda), 0);
    // A round trip takes longer than a short loop.
    assert_eq!(host_ops(&chains(1, 10), &cuda), 0);
}

#[test]
fn a_slow_link_keeps_a_loop_on_the_device() {
    let (graph, cuda) = (streams(2, 100_000), rlx_cuda::target());
    let slow = Costs { download: Rate(1_000_000), ..Costs::DATA_CENTRE };
    assert_eq!(host_ops(&graph, &cuda), 1);
    assert_eq!(host_ops(&graph, &cuda.with_costs(slow)), 0);
}

#[test]
fn a_gradient_stores_what_suits_the_side_that_runs_it() {
    for (lanes, side) in [(2, Placement::Host), (4096, Placement::Device)] {
        let placed = |placement| {
            let (graph, options) =
                (gradient(&streams(lanes, 100_000)), Options { placement, ..Options::default() });
            rlx::plan_for(&graph, &rlx_cuda::target(), &options).unwrap().decisions.graph
        };
        assert!(placed(Placement::Auto) == placed(side), "{lanes} lanes");
    }
}

#[test]
fn a_hash_is_placed_by_its_own_estimate() {
    let of_messages = |shape: [usize; 2]| {
        let mut b = Builder::new();
        let messages = b.input("messages", TensorType::new(DType::U8, shape)).unwrap();
        let function = Function::new(Algorithm::ALL[0], Algorithm::ALL[0].usual_length()).unwrap();
        let digests = function.hash(&mut b, messages).unwrap();
        host_ops(&b.finish([("digests", digests)]).unwrap(), &rlx_cuda::target())
    };
    assert_eq!([of_messages([1, 1 << 16]), of_messages([1 << 16, 64])], [1, 0]);
}

/// So many times over: an op in f64, which WebGPU lacks, and then `between` in f32.
fn alternating(times: usize, side: usize, between: &str) -> Graph {
    let mut text = format!("input x0: f32[{side},{side}]\n");
    for (n, next) in (0..times).zip(1..) {
        let between = between.replace('_', &format!("narrow{n}"));
        text += &format!(
            "wide{n}: f64[{side},{side}] = convert(x{n})
             root{n} = sqrt(wide{n})
             narrow{n}: f32[{side},{side}] = convert(root{n})
             x{next} = {between}\n"
        );
    }
    parsed(&format!("{text}output x{times}"))
}

#[test]
fn a_cheap_op_joins_the_host_ops_around_it_and_a_dear_one_does_not() {
    let wgpu = rlx_wgpu::target();
    assert_eq!(host_ops(&alternating(2, 2048, "exp(_)"), &wgpu), 1);
    assert_eq!(host_ops(&alternating(2, 2048, "dot(_, _) contract=[1:0]"), &wgpu), 2);
    assert_eq!(host_ops(&alternating(2, 16, "dot(_, _) contract=[1:0]"), &wgpu), 1);

    let forced = Options { placement: Placement::Host, ..Options::default() };
    let bouncing = rlx::plan_for(&alternating(2, 16, "exp(_)"), &wgpu, &forced).unwrap();
    assert_eq!(bouncing.counts().host_ops, 2);
}

#[test]
fn a_graph_of_many_windows_makes_one_round_trip() {
    assert_eq!(host_ops(&alternating(400, 4, "exp(_)"), &rlx_wgpu::target()), 1);
}

#[test]
fn each_choice_has_its_reason_and_its_costs() {
    let decisions = plan(&alternating(2, 16, "exp(_)"), &rlx_wgpu::target()).decisions;
    let refused = Reason::Refused("wgpu has no f64".into());
    let [first, _, _, between, ..] = &decisions.choices[..] else { panic!("{decisions}") };
    assert_eq!((&first.reason, first.on_device), (&refused, None));
    assert_eq!((&between.reason, between.side), (&Reason::Neighbours, Side::Host));
    assert_eq!(decisions.graph.unwrap().nodes()[between.node].op.name(), "exp");
    assert_eq!(decisions.sides[between.node], Some(Side::Host));
    // A readback and a copy, and a kibibyte each way.
    assert_eq!(between.transfers.unwrap().as_micros(), 160);
    assert!(between.on_device > Some(Duration::from_micros(8)));
}

#[test]
fn decisions_are_printed_for_people() {
    let graphs = [streams(2, 100_000), streams(4096, 1000), alternating(2, 16, "exp(_)")];
    let texts = graphs.map(|graph| plan(&graph, &rlx_wgpu::target()).decisions.to_string());
    insta::with_settings!(
        { snapshot_path => ".", prepend_module_to_snapshot => false, omit_expression => true },
        { insta::assert_snapshot!("decisions", texts.join("\n")) }
    );
}
