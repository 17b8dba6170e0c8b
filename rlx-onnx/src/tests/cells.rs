//! RNN, GRU and LSTM, against their equations for one hidden unit.

use rlx_ir::{DType, Op, Tensor};

use super::models::*;

const SEQUENCE: [f64; 3] = [0.5, -1.0, 2.0];
const INPUT_WEIGHTS: [f64; 4] = [0.3, -0.6, 0.9, 0.7];
const HIDDEN_WEIGHTS: [f64; 4] = [0.8, 0.2, -0.4, 0.5];
const BIASES: [f64; 8] = [0.1, 0.2, 0.3, 0.4, -0.5, 0.6, -0.7, 0.8];

fn reals(shape: &[usize], elements: &[f64]) -> Tensor {
    Tensor::from_f64(DType::F32, shape, &elements[..shape.iter().product()]).unwrap()
}

/// X, W, R and B for one direction of a cell with this many gates.
fn operands(gates: usize) -> [Tensor; 4] {
    [
        reals(&[3, 1, 1], &SEQUENCE),
        reals(&[1, gates, 1], &INPUT_WEIGHTS),
        reals(&[1, gates, 1], &HIDDEN_WEIGHTS),
        reals(&[1, 2 * gates], &BIASES),
    ]
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

#[test]
fn gru_follows_its_equations_with_the_reset_on_either_side() {
    for linear_before_reset in [0, 1] {
        let mut hidden = 0.0;
        let expected = SEQUENCE.map(|x| {
            let seen = |gate: usize| x * INPUT_WEIGHTS[gate] + BIASES[gate];
            let recalled = |gate: usize, h: f64| h * HIDDEN_WEIGHTS[gate] + BIASES[3 + gate];
            let [update, reset] = [0, 1].map(|gate| sigmoid(seen(gate) + recalled(gate, hidden)));
            let past = [recalled(2, reset * hidden), reset * recalled(2, hidden)];
            hidden =
                (1.0 - update) * (seen(2) + past[linear_before_reset]).tanh() + update * hidden;
            hidden
        });
        let gru = node("y = GRU x w r b").int("linear_before_reset", linear_before_reset as i64);
        assert_close(&apply(gru, &operands(3).each_ref())[0], &[3, 1, 1, 1], &expected);
    }
}

#[test]
fn lstm_follows_its_equations_with_peepholes_a_clip_and_coupled_gates() {
    let peepholes = [0.25, -0.5, 0.75];
    for input_forget in [false, true] {
        let (mut hidden, mut memory) = (0.5, -1.5);
        let states = [hidden, memory].map(|state| reals(&[1, 1, 1], &[state]));
        let expected = SEQUENCE.map(|x| {
            let sums: [f64; 4] = std::array::from_fn(|gate| {
                x * INPUT_WEIGHTS[gate]
                    + hidden * HIDDEN_WEIGHTS[gate]
                    + BIASES[gate]
                    + BIASES[4 + gate]
            });
            let open =
                |gate: usize, c: f64| sigmoid((sums[gate] + peepholes[gate] * c).clamp(-1.0, 1.0));
            let input = open(0, memory);
            let forget = if input_forget { 1.0 - input } else { open(2, memory) };
            memory = forget * memory + input * sums[3].clamp(-1.0, 1.0).tanh();
            hidden = open(1, memory) * memory.tanh();
            hidden
        });
        let lstm = node("y h c = LSTM x w r b _ h0 c0 p")
            .float("clip", 1.0)
            .int("input_forget", input_forget.into());
        let inputs = [&operands(4)[..], &states, &[reals(&[1, 3], &peepholes)]].concat();
        let outputs = apply(lstm, &inputs.iter().collect::<Vec<_>>());
        assert_close(&outputs[0], &[3, 1, 1, 1], &expected);
        assert_close(&outputs[1], &[1, 1, 1], &[hidden]);
        assert_close(&outputs[2], &[1, 1, 1], &[memory]);
    }
}

#[test]
fn both_directions_stop_at_each_sequences_length_in_either_layout() {
    // With unit weights and Relu, the state is the running sum.
    let sums = node("y h = RNN x w r _ lengths h0")
        .string("direction", "bidirectional")
        .strings("activations", &["Relu", "Relu"]);
    let (ones, lengths) = (floats(&[2, 1, 1], &[1, 1]), Tensor::new([2], &[3i32, 2]).unwrap());

    let (x, initial) =
        (floats(&[3, 2, 1], &[1, 4, 2, 5, 3, 6]), floats(&[2, 2, 1], &[0, 10, 20, 30]));
    let time_first = apply(sums.clone(), &[&x, &ones, &ones, &lengths, &initial]);
    assert_eq!(time_first[0], floats(&[3, 2, 2, 1], &[1, 14, 26, 39, 3, 19, 25, 35, 6, 0, 23, 0]));
    assert_eq!(time_first[1], floats(&[2, 2, 1], &[6, 19, 26, 39]));

    let (x, initial) = (counting(&[2, 3, 1]), floats(&[2, 2, 1], &[0, 20, 10, 30]));
    let batch_first = apply(sums.int("layout", 1), &[&x, &ones, &ones, &lengths, &initial]);
    assert_eq!(batch_first[0], floats(&[2, 3, 2, 1], &[1, 26, 3, 25, 6, 23, 14, 39, 19, 35, 0, 0]));
    assert_eq!(batch_first[1], floats(&[2, 2, 1], &[6, 26, 19, 39]));
}

#[test]
fn only_the_activations_that_have_a_parameter_consume_one() {
    let rnn = node("y = RNN x w r")
        .string("direction", "bidirectional")
        .strings("activations", &["Relu", "Affine"])
        .floats("activation_alpha", &[2.0])
        .floats("activation_beta", &[1.0]);
    let ones = floats(&[2, 1, 1], &[1, 1]);
    assert_eq!(
        apply(rnn, &[&floats(&[1, 1, 1], &[3]), &ones, &ones]),
        [floats(&[1, 2, 1, 1], &[3, 7])]
    );
}

#[test]
fn a_step_has_two_products_over_all_gates() {
    let run = try_node(21, node("y = LSTM x w r b"), &operands(4).each_ref()).unwrap();
    let body =
        run.specialized.graph.nodes().iter().flat_map(|node| node.op.graphs()).next().unwrap();
    let products = body.nodes().iter().filter(|node| matches!(node.op, Op::Dot { .. }));
    assert_eq!(products.map(|node| body.shape(node.results[0])).collect::<Vec<_>>(), [[1, 4]; 2]);
}

#[test]
fn operands_and_attributes_that_do_not_fit_are_refused() {
    let attempt = |node| try_node(21, node, &operands(3).each_ref());
    let gru = node("y = GRU x w r b");
    assert_refused(
        attempt(node("y = LSTM x w r b")),
        &["f32[1,4,1] as W (\"w\"), found f32[1,3,1]"],
    );
    assert_refused(attempt(gru.clone().int("hidden_size", 2)), &["expected 1, as in R, found 2"]);
    assert_refused(
        attempt(gru.clone().string("direction", "up")),
        &["\"direction\"", "found \"up\""],
    );
    assert_refused(attempt(gru.clone().strings("activations", &["Tanh"])), &["expected 2 names"]);
    assert_refused(attempt(gru.strings("activations", &["Tanh", "Sine"])), &["found \"Sine\""]);
}
