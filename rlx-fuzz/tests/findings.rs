//! What the fuzzers have found, reduced.

use rlx::{Graph, Options};

#[test]
fn carries_that_never_meet_may_have_more_lanes_together_than_a_word_counts() {
    let text = "rlx 1
        input x: bf16[4294967296]
        a, b = scan(; x, x;) length=4 {
          input a: bf16[4294967296]
          input b: bf16[4294967296]
          c = sin(a)
          d = cos(b)
          yield c, d
        }
        output a
        output b";
    let graph: Graph = text.parse().unwrap();
    let plan = rlx::plan(&graph, &Options::default()).unwrap();
    assert!(plan.launches().iter().all(|launch| launch.cycles > 1e6), "{plan}");
}

#[test]
fn two_reductions_in_one_nest_may_have_more_steps_together_than_a_word_counts() {
    let text = "rlx 1
        input x: f16[1000,1000,5003]
        input w: f16[1000,1000,5000]
        y = convolution(x, w) steps=[1000]
        z = window_reduce(x) op=sum window=[1000,1000,5001] steps=[1000,1000,1000]
        output y
        output z";
    let graph: Graph = text.parse().unwrap();
    let plan = rlx::plan(&graph, &Options::default()).unwrap();
    assert!(plan.launches().iter().any(|launch| launch.cycles > 1e9), "{plan}");
}
