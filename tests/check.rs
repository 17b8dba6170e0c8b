//! `Compiler::check` names the node and the step where a device goes wrong, or a NaN begins.

use rlx::custom::{CustomOp, Item, Items, Registry};
use rlx::{Builder, CompareOp, Compiler, DType, Direction, Graph, Op, Options, ReduceOp, Result};
use rlx::{ScanOutputs, Tensor, TensorType, UnaryOp, Value, Verdict};

/// The identity by its definition, but its kernel takes the magnitude.
fn faulty() -> Op {
    let op = CustomOp::new("faulty", |operands, _| Ok(operands.to_vec())).function(|call| {
        call.result::<f32>(0)?.copy_from_slice(call.operand::<f32>(0)?);
        Ok(())
    });
    let kernel = |k: &mut Item| {
        let i = k.index();
        let x = k.get(k.operand(0), i);
        let y = k.math(UnaryOp::Abs, x);
        k.set(k.result(0), i, y);
        Ok(Some(Items::new(k.signature().results[0].elements())))
    };
    let mut registry = Registry::new();
    registry.register_with_kernel(op, kernel).unwrap();
    registry.op("faulty", &[]).unwrap()
}

/// The total of a scan that applies `op` to the running sums of `x`.
fn running_sums(op: Op, direction: Direction) -> Result<Graph> {
    let mut b = Builder::new();
    let x = b.input("x", TensorType::new(DType::F32, [6]))?;
    let (x, zero) = (b.neg(x)?, b.scalar(DType::F32, 0.0));
    b.set_name("sums");
    let scan = b.scan_with(6, direction, &[zero], &[x], |b, sum, x| {
        b.set_name("next");
        let next = b.sub(sum[0], x[0])?;
        b.set_name("suspect");
        Ok(ScanOutputs { carries: vec![next], per_step: vec![b.apply(op, &[next])?] })
    })?;
    b.set_name("total");
    let total = b.reduce(ReduceOp::Sum, scan.per_step[0], &[0])?;
    Ok(b.finish([("total", total)])?)
}

fn check(graph: &Graph, x: &[f32]) -> Result<Verdict> {
    let shape = graph.shape(graph.input_values()[0]);
    Compiler::new(&Options::default())?.check(graph, &[Tensor::new(shape, x)?], None)
}

const DIPS: [f32; 6] = [1.0, 1.0, 1.0, -4.0, 1.0, 1.0];

#[test]
fn a_run_that_is_right_agrees() -> Result<()> {
    let verdict = check(&running_sums(faulty(), Direction::Forward)?, &[1.0; 6])?;
    assert_eq!(verdict, Verdict::Agree { difference: 0.0 });
    Ok(())
}

#[test]
fn a_wrong_kernel_is_named_with_its_step() -> Result<()> {
    let verdict = check(&running_sums(faulty(), Direction::Forward)?, &DIPS)?;
    let expected = "the device and the interpreter part at custom \"suspect\", in step 3 of scan \"sums\"\n  \
                    f32[]: the device gives 1.0, and the interpreter -1.0\n  1 of 1 elements differ";
    assert_eq!(verdict.to_string(), expected);
    Ok(())
}

#[test]
fn a_reversed_scan_names_the_index_that_it_reads() -> Result<()> {
    let dips = [1.0, -9.0, 1.0, 1.0, 1.0, 1.0];
    let Verdict::Part(finding) = check(&running_sums(faulty(), Direction::Reverse)?, &dips)? else {
        panic!("they part")
    };
    assert_eq!(finding.path[0].step, Some(1));
    Ok(())
}

#[test]
fn a_while_names_its_step() -> Result<()> {
    let mut b = Builder::new();
    let x = b.input("x", TensorType::new(DType::F32, []))?;
    let [one, floor] = [1.0, -5.0].map(|number| b.scalar(DType::F32, number));
    let step = |b: &mut Builder, now: &[Value]| {
        let next = b.sub(now[0], one)?;
        Ok(vec![next, b.apply(faulty(), &[next])?])
    };
    let last = b.while_loop(&[x, x], |b, now| b.compare(CompareOp::Gt, now[0], floor), step)?;
    let Verdict::Part(finding) = check(&b.finish([("y", last[1])])?, &[7.0])? else {
        panic!("they part")
    };
    let path: Vec<_> = finding.path.iter().map(|place| (place.op, place.step)).collect();
    assert_eq!(path, [("while", Some(7)), ("custom", None)]);
    Ok(())
}

#[test]
fn a_nan_is_followed_back_to_its_step_or_to_an_input() -> Result<()> {
    let graph = running_sums(Op::Unary(UnaryOp::Sqrt), Direction::Forward)?;
    let expected = "a NaN first appears at sqrt \"suspect\", in step 3 of scan \"sums\"\n  \
                    f32[] is NaN, from -1.0";
    assert_eq!(check(&graph, &DIPS)?.to_string(), expected);
    let expected = "a NaN first appears at input \"x\"\n  element [2] of f32[6] is NaN";
    assert_eq!(check(&graph, &[0.0, 0.0, f32::NAN, 0.0, 0.0, 0.0])?.to_string(), expected);
    Ok(())
}

#[test]
fn a_nan_in_a_gradient_is_found_in_the_backward_sweep() -> Result<()> {
    // At 0 the slope of the root is infinite, and that of the square is 0.
    let mut b = Builder::new();
    let x = b.input("x", TensorType::new(DType::F32, [6]))?;
    let zero = b.scalar(DType::F32, 0.0);
    let scan = b.scan(&[zero], &[x], |b, sum, x| {
        let square = b.mul(x[0], x[0])?;
        let norm = b.unary(UnaryOp::Sqrt, square)?;
        Ok(ScanOutputs { carries: vec![b.add(sum[0], norm)?], per_step: Vec::new() })
    })?;
    let graph = rlx::grad(&b.finish([("loss", scan.carries[0])])?, &["x"])?;
    let Verdict::Nan(finding) = check(&graph, &[1.0, 2.0, 3.0, 4.0, 0.0, 5.0])? else {
        panic!("it has a NaN")
    };
    assert!(finding.path.iter().any(|place| place.step == Some(4)), "{finding}");
    Ok(())
}

#[test]
fn a_wrong_small_element_is_not_hidden_by_a_large_one() -> Result<()> {
    let mut b = Builder::new();
    let x = b.input("x", TensorType::new(DType::F32, [3]))?;
    let twice = b.add(x, x)?;
    b.set_name("suspect");
    let y = b.apply(faulty(), &[twice])?;
    let verdict = check(&b.finish([("y", y)])?, &[1e6, 1.0, -1e-3])?;
    let expected = "the device and the interpreter part at custom \"suspect\"\n  element [2] of \
                    f32[3]: the device gives 0.002, and the interpreter -0.002\n  1 of 3 elements differ";
    assert_eq!(verdict.to_string(), expected);
    Ok(())
}

/// The device fuses the multiply-add, and so gives the square's rounding error where the interpreter
/// gives 0. Through a maximum with 0, a shaken run that goes the wrong way shows nothing.
#[test]
fn what_is_left_of_a_cancellation_may_differ() -> Result<()> {
    let text = "rlx 1
        input x: f32[4096]
        input squares: f32[4096]
        zero: f32[] = constant(0)
        zeros: f32[4096] = broadcast(zero) axes=[]
        square = mul(x, x)
        rest = add(square, squares)
        y = max(rest, zeros)
        output y";
    let x = Vec::from_iter((0..4096).map(|n| 1.0 + n as f32 / 4099.0));
    let mut squares = Vec::from_iter(x.iter().map(|x| -x * x));
    squares[0] = 1.0;
    let inputs = [Tensor::new([4096], &x)?, Tensor::new([4096], &squares)?];
    let verdict = Compiler::new(&Options::default())?.check(&text.parse()?, &inputs, None)?;
    assert!(matches!(verdict, Verdict::Agree { .. }), "{verdict}");
    Ok(())
}

/// The sum of `x` less its mean is 0 but for rounding, which the two sides do in different orders.
#[test]
fn a_tensor_that_has_wholly_cancelled_may_differ_and_hides_no_fault() -> Result<()> {
    let centred_sums = |is_faulty: bool| -> Result<Graph> {
        let mut b = Builder::new();
        let x = b.input("x", TensorType::new(DType::F32, [300, 8]))?;
        let (sums, count) = (b.reduce(ReduceOp::Sum, x, &[0])?, b.scalar(DType::F32, 300.0));
        let means = b.div(sums, count)?;
        let centred = b.sub(x, means)?;
        let terms = if is_faulty { b.apply(faulty(), &[centred])? } else { centred };
        let rest = b.reduce(ReduceOp::Sum, terms, &[0])?;
        Ok(b.finish([("rest", rest)])?)
    };
    let x = Vec::from_iter((0..2400).map(|n| (n as f32).sin()));
    assert_eq!(check(&centred_sums(false)?, &x)?, Verdict::Agree { difference: 0.0 });
    let Verdict::Part(finding) = check(&centred_sums(true)?, &x)? else { panic!("they part") };
    assert_eq!(finding.path[0].op, "custom");
    Ok(())
}
