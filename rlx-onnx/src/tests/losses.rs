//! The losses of classifiers.

use std::f64::consts::LN_2;

use super::models::*;

#[test]
fn a_likelihood_loss_weighs_ignores_and_reduces() {
    let (x, labels, weights) = (counting(&[3, 2]), ints(&[1, 7, 0]), floats(&[2], &[1, 3]));
    let loss = |reduction| {
        let op = node("y = NegativeLogLikelihoodLoss x labels weights").int("ignore_index", 7);
        apply(op.string("reduction", reduction), &[&x, &labels, &weights]).remove(0)
    };
    assert_close(&loss("none"), &[3], &[-6.0, 0.0, -5.0]);
    assert_close(&loss("sum"), &[], &[-11.0]);
    assert_close(&loss("mean"), &[], &[-2.75]);
}

#[test]
fn cross_entropy_also_gives_the_log_probabilities() {
    let op = node("y logs = SoftmaxCrossEntropyLoss x labels");
    let outputs = apply(op, &[&floats(&[2, 2], &[3, 3, 0, 1000]), &ints(&[1, 0])]);
    assert_close(&outputs[0], &[], &[(LN_2 + 1000.0) / 2.0]);
    assert_close(&outputs[1], &[2, 2], &[-LN_2, -LN_2, -1000.0, 0.0]);
}

#[test]
fn labels_that_do_not_fit_the_scores_are_refused() {
    let (op, x) = (node("y = SoftmaxCrossEntropyLoss x labels"), counting(&[2, 3]));
    assert_refused(try_node(21, op.clone(), &[&x, &ints(&[0])]), &["shape [2]", "i64[1]"]);
    let model = graph("x -> y", [constant("labels", &ints(&[0, 3])), op]);
    assert_refused(try_run(21, model, &[("x", &x)]), &["axis 1", "found 3"]);
}
