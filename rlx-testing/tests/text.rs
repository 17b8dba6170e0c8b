//! Every case is a valid graph, and survives a trip through the text form.

use rlx_ir::{Graph, verify};
use rlx_testing::{Case, random_case, table};

fn assert_valid_and_round_trips(case: Case) {
    assert_eq!(verify(&case.graph), Ok(()), "{}", case.name);
    let text = case.graph.to_string();
    let read: Graph = text.parse().unwrap_or_else(|error| panic!("{}: {error}", case.name));
    assert!(read == case.graph, "{} changed:\n{text}\n{read}", case.name);
}

#[test]
fn table_cases_round_trip() {
    table().into_iter().for_each(assert_valid_and_round_trips);
}

#[test]
fn random_cases_round_trip() {
    (0..300).map(random_case).for_each(assert_valid_and_round_trips);
}
