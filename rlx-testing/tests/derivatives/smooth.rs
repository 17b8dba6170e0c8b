//! The derivatives of seeded random graphs, with loops and branches nested in them.

use rlx_ir::DType;
use rlx_testing::smooth_graph;

use crate::differences::{check_for, check_twice, completed};

#[test]
fn first_and_second_derivatives_of_random_smooth_graphs() {
    for seed in 0..100 {
        let graph = smooth_graph(seed, 3, DType::F64);
        let case = completed(&format!("smooth_{seed}"), graph, &[], seed);
        check_for(&case, &["b"]);
        check_twice(&case);
    }
}
