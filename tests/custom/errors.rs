//! A mistake in any part of a custom op is an error that names the op.

use std::num::NonZeroUsize;

use rlx::custom::kernel::{Binary, Index, Scalar};
use rlx::custom::{CustomOp, Failure, Item, Items};
use rlx::{DType, Graph, Options, Registry, TensorType, interpret};

use crate::custom_ops::ops::{like_first, registry};
use crate::{ONE_OP, assert_refused, floats, gpu, unweighed, using_kernel, zeros};

/// A graph of one op named `mine`.
fn using(op: CustomOp) -> rlx::ir::Result<Graph> {
    let mut registry = Registry::new();
    registry.register(op)?;
    registry.parse(&ONE_OP.replace("OP", "mine").replace("SIZE", "4"))
}

/// Each item writes a zero, `stride` elements after that of the one before.
fn fill(k: &mut Item, stride: i64, items: usize) -> Result<Option<Items>, Failure> {
    let (item, zero) = (k.index(), k.float(Scalar::F32, 0.0));
    k.set(k.result(0), Index::constant(0).plus(&item.into(), stride), zero);
    Ok(Some(Items::new(items)))
}

#[test]
fn bad_registrations_and_uses_are_refused() {
    let mut registry = registry();
    registry.register(zeros()).unwrap();
    assert_refused(registry.register(zeros()), "custom op \"mine\": it is registered twice");
    assert_refused(registry.register(CustomOp::new("bare", like_first)), "found neither");
    assert_refused(using(zeros().attribute_or("a b", 1)), "expected an identifier");
    assert_refused(using(zeros().attribute_or("a", 1).attribute_or("a", 2)), "declared twice");
    assert_refused(registry.op("other", &[]), "custom op \"other\": it is not registered");
    assert_refused(
        registry.op("both", &[("beta", 1.into())]),
        "expected a float, found an integer",
    );
}

#[test]
fn a_bad_shape_rule_is_an_error_that_names_the_op() {
    let with_rule = |rule: fn() -> Result<Vec<TensorType>, Failure>| {
        using(CustomOp::new("mine", move |_, _| rule()).function(|_| Ok(())))
    };
    assert_refused(with_rule(|| Err("no".into())), "custom op \"mine\": its shape rule failed: no");
    assert_refused(with_rule(|| panic!("oh")), "custom op \"mine\": its shape rule panicked: oh");
    assert_refused(with_rule(|| Ok(Vec::new())), "expected a result, found none");
    assert_refused(with_rule(|| Ok(vec![TensorType::new(DType::F32, [usize::MAX])])), "too large");
}

#[test]
fn a_function_that_misuses_its_call_is_an_error_that_names_the_op() {
    let run = |function: fn(&mut rlx::custom::Call) -> Result<(), Failure>| {
        let graph = using(zeros().function(function)).unwrap();
        let options = Options { threads: NonZeroUsize::new(2), ..Options::default() };
        rlx::compile(&graph, &options).unwrap().run(&floats(&[0.0; 4]))
    };
    let mistyped = run(|call| Ok(call.result::<i32>(0).map(drop)?));
    assert_refused(
        mistyped,
        "\"mine\": its function failed: result 0 is f32[4], and is taken as i32",
    );
    assert_refused(run(|call| Ok(call.operand::<f32>(1).map(drop)?)), "there is no operand 1");
    assert_refused(
        run(|call| Ok(call.result::<f32>(0).and(call.result::<f32>(0)).map(drop)?)),
        "taken twice",
    );
    let on_threads = run(|call| {
        call.in_parallel(0..8, |part| assert!(part != 5, "part five"));
        Ok(())
    });
    assert_refused(on_threads, "\"mine\": its function panicked: part five");
}

#[test]
fn a_bad_kernel_is_an_error_that_names_the_op() {
    let refused = |kernel, expected: &str| {
        let (graph, expected) =
            (using_kernel(kernel), format!("custom op \"mine\": its kernel {expected}"));
        assert_refused(rlx::plan(&graph, &Options::default()), &expected);
        assert_refused(interpret(&graph, &floats(&[0.0; 4])), &expected);
    };
    refused(|_| Err("no".into()), "failed: no");
    refused(|k| Ok(k.operand(3)).map(|_| None), "panicked: there is no operand 3");
    refused(|_| Ok(None), "declines the CPU, and it has no function");
    refused(
        |_| Ok(Some(Items::new(4))),
        "failed: result 0 is f32[4], and the items write at most 0",
    );
    refused(|k| fill(k, 1, 3), "failed: result 0 is f32[4], and the items write at most 3");
    refused(|k| Ok(k.param()).map(|_| Some(Items::new(4))), "failed: an item has no team");
    let mistyped = |k: &mut Item| {
        let one = k.int(Scalar::I32, 1);
        k.set(k.result(0), Index::constant(0), one);
        Ok(Some(Items::new(4)))
    };
    refused(mistyped, "failed: malformed kernel");
    let on_gpu = rlx::plan_for(&using_kernel(mistyped), &gpu(), &unweighed());
    assert_refused(on_gpu, "custom op \"mine\": its kernel failed: malformed kernel");
}

#[test]
fn the_interpreter_reports_an_access_that_a_device_would_drop() {
    let graph = using_kernel(|k| fill(k, 1, 5));
    assert_refused(interpret(&graph, &floats(&[0.0; 4])), "\"mine\": its kernel failed: element 4");
}

#[test]
fn the_interpreter_reports_an_element_that_a_device_would_leave_stale() {
    let run = |kernel| interpret(&using_kernel(kernel), &floats(&[1.0; 4]));
    assert_refused(run(|k| fill(k, 0, 4)), "element 1 of result 0 is not written");
    let accumulate = |k: &mut Item| {
        let item = k.index();
        let (x, before) = (k.get(k.operand(0), item), k.get(k.result(0), item));
        let sum = k.binary(Binary::Add, before, x);
        k.set(k.result(0), item, sum);
        Ok(Some(Items::new(4)))
    };
    assert_refused(run(accumulate), "element 0 of result 0 is not written, or depends on a result");
}

#[test]
fn a_bad_or_missing_gradient_rule_is_an_error_that_names_the_op() {
    let vjp = |op| rlx::vjp(&using(op).unwrap(), &["x"]);
    assert_refused(vjp(zeros()), "custom op \"mine\": it has no gradient rule");
    assert_refused(vjp(zeros().gradient(|_, _| panic!("oh"))), "its gradient rule panicked: oh");
    assert_refused(vjp(zeros().gradient(|_, _| Ok(Vec::new()))), "1 in all, found 0");
    let scalar = zeros().gradient(|b, _| Ok(vec![Some(b.scalar(DType::F32, 1.0))]));
    assert_refused(vjp(scalar), "expected f32[4] for operand 0, found f32[]");

    let root = registry().op("root", &[]).unwrap();
    let opaque =
        zeros().gradient(move |b, at| Ok(vec![Some(b.apply(root.clone(), at.cotangents)?)]));
    let graph = using(opaque).unwrap();
    assert!(rlx::vjp(&graph, &["x"]).is_ok());
    assert_refused(rlx::jvp(&graph, &["x"]), "\"mine\": forward mode has to differentiate");
}
