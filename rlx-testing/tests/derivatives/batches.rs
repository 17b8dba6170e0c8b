//! `vmap` against running the graph on each member of the batch.

use rlx_ir::{Tensor, TensorType, interpret, verify};
use rlx_opt::vmap;
use rlx_testing::{Case, compare, random_case, table};

use crate::parse;

fn stack(members: &[&Tensor]) -> Tensor {
    let shape = [&[members.len()], members[0].shape()].concat();
    let bytes: Vec<u8> = members.iter().flat_map(|member| member.bytes()).copied().collect();
    Tensor::from_bytes(TensorType::new(members[0].dtype(), shape), &bytes).unwrap()
}

/// The same elements in another order, or half of a single one.
fn variation(x: &Tensor) -> Tensor {
    if let [only] = x.to_f64()[..] {
        return Tensor::from_f64(x.dtype(), x.shape(), &[(only / 2.0).trunc()]).unwrap();
    }
    let reversed: Vec<u8> = x.bytes().rchunks(x.dtype().size()).flatten().copied().collect();
    Tensor::from_bytes(x.ty().clone(), &reversed).unwrap()
}

/// A batch of two, which differ in the inputs that are `chosen` by position.
fn check(case: &Case, chosen: impl Fn(usize) -> bool) {
    let (mut other, mut stacked, mut names) =
        (case.inputs.clone(), case.inputs.clone(), Vec::new());
    for position in (0..other.len()).filter(|&position| chosen(position)) {
        other[position] = variation(&other[position]);
        stacked[position] = stack(&[&case.inputs[position], &other[position]]);
        names.push(&*case.graph.inputs()[position].name);
    }
    let batched = vmap(&case.graph, &names, 2).unwrap_or_else(|e| panic!("{}: {e}", case.name));
    verify(&batched).unwrap();
    let members = case.expected().into_iter().zip(interpret(&case.graph, &other).unwrap());
    let expected: Vec<Tensor> = members.map(|(first, second)| stack(&[&first, &second])).collect();
    let outcome = compare(&interpret(&batched, &stacked).unwrap(), &expected);
    outcome.unwrap_or_else(|difference| panic!("{} over {names:?}: {difference}", case.name));
}

#[test]
fn the_table_with_every_input_batched() {
    table().iter().for_each(|case| check(case, |_| true));
}

#[test]
fn the_table_with_some_inputs_batched() {
    table().iter().for_each(|case| check(case, |position| position % 2 == 1));
}

#[test]
fn random_graphs_with_some_inputs_batched() {
    for seed in 0..150 {
        check(&random_case(seed), |position| !(position as u64 + seed).is_multiple_of(3));
    }
}

#[test]
fn each_member_of_a_while_loop_stops_at_its_own_step() {
    let graph = parse(
        "input limit: i32[];; one: i32[] = constant(1)
         power = while(limit; one) {
           input limit: i32[];; input n: i32[];; more = lt(n, limit);; yield more
         } do {
           input limit: i32[];; input n: i32[];; doubled = add(n, n);; yield doubled
         }
         output power",
    );
    let limits = Tensor::new([4], &[100, 0, 5, 16]).unwrap();
    let powers = interpret(&vmap(&graph, &["limit"], 4).unwrap(), &[limits]).unwrap();
    assert_eq!(powers[0].to_i64(), [128, 1, 8, 16]);

    let empty = vmap(&graph, &["limit"], 0).unwrap();
    assert_eq!(empty.shape(empty.output_values()[0]), [0]);
}
