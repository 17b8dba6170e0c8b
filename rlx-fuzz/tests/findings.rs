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
