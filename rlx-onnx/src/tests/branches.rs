//! If.

use rlx_ir::{MAX_NESTING, Op, Tensor};

use super::models::*;
use crate::file::proto::NodeProto;

fn choose(then_node: NodeProto, else_node: NodeProto) -> NodeProto {
    let branch = |node| graph("-> r", [node]);
    node("y = If c").graph("then_branch", branch(then_node)).graph("else_branch", branch(else_node))
}

fn is_branch(op: &Op) -> bool {
    matches!(op, Op::If(_))
}

/// `-x` if the greatest of `levels` is 1, and `2x` otherwise.
fn by_level(levels: Tensor) -> Run {
    let nodes = [
        constant("one", &Tensor::from_f64(levels.dtype(), [], &[1.0]).unwrap()),
        node("level = ReduceMax levels"),
        node("c = Equal level one"),
        choose(node("r = Neg x"), node("r = Add x x")),
    ];
    run(graph("levels x -> y", nodes), &[("levels", &levels), ("x", &counting(&[2]))])
}

#[test]
fn like_branches_on_data_are_chosen_at_run_time() {
    for (levels, expected) in [(floats(&[1], &[1]), [-1, -2]), (ints(&[1, 2]), [2, 4])] {
        let run = by_level(levels);
        assert_eq!(run.outputs, [floats(&[2], &expected)]);
        assert!(run.has(is_branch) && run.pinned().is_empty());
    }
}

#[test]
fn a_branch_on_one_integer_input_pins_it() {
    for (level, expected) in [(1, [-1, -2]), (2, [2, 4])] {
        let run = by_level(ints(&[level]));
        assert_eq!(run.outputs, [floats(&[2], &expected)]);
        assert!(!run.has(is_branch) && run.pinned() == ["levels"]);
    }
}

#[test]
fn a_branch_in_a_loop_pins_nothing() {
    let body = graph("i held x -> held y", [choose(node("r = Neg x"), node("r = Add x x"))]);
    let nodes = [constant("n", &int(3)), node("z = Loop n _ start").graph("body", body)];
    let inputs = [("c", &Tensor::scalar(false)), ("start", &counting(&[2]))];
    let run = run(graph("c start -> z", nodes), &inputs);
    assert_eq!(run.outputs, [floats(&[2], &[8, 16])]);
    assert!(run.pinned().is_empty());
}

#[test]
fn unlike_branches_pin_the_condition_and_what_the_chosen_one_needs() {
    let model =
        graph("c x shape -> y", [choose(node("r = Reshape x shape"), node("r = Identity x"))]);
    let (x, shape) = (counting(&[2]), ints(&[2, 1]));
    let with =
        |holds| run(model.clone(), &[("c", &Tensor::scalar(holds)), ("x", &x), ("shape", &shape)]);
    assert_eq!(
        (with(true).pinned(), with(true).outputs),
        (vec!["c", "shape"], vec![counting(&[2, 1])])
    );
    assert_eq!((with(false).pinned(), with(false).outputs), (vec!["c"], vec![x.clone()]));
}

#[test]
fn a_branch_that_is_not_taken_need_not_fit_the_shapes() {
    let model = graph("c x -> y", [choose(node("r = Neg x"), node("r = MatMul x x"))]);
    let x = counting(&[1, 2]);
    let with = |holds| try_run(21, model.clone(), &[("c", &Tensor::scalar(holds)), ("x", &x)]);
    assert_eq!(with(true).unwrap().outputs, [floats(&[1, 2], &[-1, -2])]);
    assert_refused(with(false), &["MatMul node \"r\"", "f32[1,2]"]);
}

#[test]
fn a_condition_on_a_shape_is_settled_without_pinning() {
    let nodes = [
        node("size = Size x"),
        constant("two", &int(2)),
        node("c = Equal size two"),
        choose(node("r = Neg x"), node("r = Abs x")),
    ];
    let run = run(graph("x -> y", nodes), &[("x", &counting(&[2]))]);
    assert_eq!(run.outputs, [floats(&[2], &[-1, -2])]);
    assert!(!run.has(is_branch) && run.pinned().is_empty());
}

#[test]
fn unlike_branches_on_data_read_the_condition() {
    let nodes = [node("c = ReduceMax flags"), choose(node("r = Not flags"), node("r = Not c"))];
    for (flag, shape) in [(true, 300), (false, 1)] {
        let flags = Tensor::new([300], &[flag; 300]).unwrap();
        let run = run(graph("flags -> y", nodes.clone()), &[("flags", &flags)]);
        assert_eq!(run.outputs, [Tensor::new([shape], &vec![!flag; shape]).unwrap()]);
        assert!(run.earlier.len() == 1 && run.pinned().is_empty() && !run.has(is_branch));
    }
}

#[test]
fn deeply_nested_unlike_branches_take_no_exponential_time() {
    let giving = |extent| graph("-> k", [constant("k", &counting(&[extent]))]);
    let mut model = nested_branches(MAX_NESTING, giving(3), &giving(2));
    // A condition that is an input itself would be pinned with no attempt at a run-time branch.
    model.input[0].name = "x".into();
    model.node.insert(0, node("c = Equal x x"));
    assert_eq!(run(model, &[("x", &counting(&[]))]).outputs, [counting(&[3])]);
}
