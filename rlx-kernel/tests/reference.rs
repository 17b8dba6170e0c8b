//! The printer, the verifier and the evaluator, on small kernels.

use rlx_ir::{CompareOp, DType};
use rlx_kernel::ir::{
    Access, Array, Binary, Control, Expr, Fault, Form, Index, Kernel, KernelBuilder, LaneKind,
    Scalar, Type, Val,
};

const INPUT: Array = Array::Argument(0);
const OUTPUT: Array = Array::Argument(1);

/// A kernel from one i32 array to another, which stores what `build` gives at element 0.
fn kernel(build: impl FnOnce(&mut KernelBuilder) -> Val) -> Kernel {
    let mut builder = KernelBuilder::new(Scalar::I32);
    builder.argument(DType::I32, false);
    builder.argument(DType::I32, true);
    let result = build(&mut builder);
    builder.store(Access::new(OUTPUT, Index::constant(0)), result);
    builder.finish()
}

fn input(builder: &mut KernelBuilder, position: i64) -> Val {
    builder.load(Access::new(INPUT, Index::constant(position)))
}

fn run(kernel: &Kernel, form: Form, input: &[i32]) -> Result<i32, Fault> {
    kernel.verify(form).unwrap();
    let mut input: Vec<u8> = input.iter().flat_map(|x| x.to_le_bytes()).collect();
    let mut output = [0; 4];
    kernel.evaluate(&mut [&mut input, &mut output], &[], 0)?;
    Ok(i32::from_le_bytes(output))
}

#[track_caller]
fn assert_refused(kernel: &Kernel, form: Form, reason: &str) {
    let message = kernel.verify(form).unwrap_err().to_string();
    assert!(message.contains(reason), "{message}");
}

/// A `Vector` region of three lanes that sums what `body` gives.
fn sum_lanes(
    builder: &mut KernelBuilder,
    body: impl FnOnce(&mut KernelBuilder, Val) -> Val,
) -> Val {
    builder.lanes(LaneKind::Vector, 3, |builder, lane| vec![(Binary::Add, body(builder, lane))])[0]
}

fn lane_sum() -> Kernel {
    kernel(|builder| {
        sum_lanes(builder, |builder, lane| builder.load(Access::new(INPUT, lane.into())))
    })
}

/// Sums the first three elements with a masked vector of four.
fn vector_sum() -> Kernel {
    kernel(|builder| {
        let ty = Type { scalar: Scalar::I32, lanes: 4 };
        let (three, zero) = (builder.int(Scalar::I32, 3), builder.int(ty, 0));
        let mask = builder.expr(Expr::LanesBelow(three), ty.with(Scalar::Bool));
        let access = Access { mask: Some(mask), ..Access::new(INPUT, Index::constant(0)) };
        let loaded = builder.expr(Expr::Load(access), ty);
        let terms = builder.select(mask, loaded, zero);
        builder.expr(Expr::Fold(Binary::Add, terms), Scalar::I32)
    })
}

fn fibonacci() -> Kernel {
    kernel(|builder| {
        let [zero, one] = [0, 1].map(|value| builder.int(Scalar::I32, value));
        let steps = input(builder, 0);
        builder.for_loop(zero, steps, &[zero, one], |builder, _, pair| {
            vec![pair[1], builder.binary(Binary::Add, pair[0], pair[1])]
        })[0]
    })
}

#[test]
fn a_kernel_prints_one_statement_on_each_line() {
    let expected = "\
kernel(arg0: i32, arg1: mut i32) {
  %0: i32 = 0
  %1: i32 = 1
  %2: i32 = load arg0[0]
  %7: i32, %8: i32 = for %3 in %0..%2 carry(%4 = %0, %5 = %1) {
    %6: i32 = add %4, %5
    yield %5, %6
  }
  store %7 to arg1[0]
}
";
    assert_eq!(fibonacci().to_string(), expected);
}

#[test]
fn carries_all_change_at_once() {
    assert_eq!(run(&fibonacci(), Form::Scheduled, &[10]), Ok(55));
    assert_eq!(run(&fibonacci(), Form::Scheduled, &[-1]), Ok(0));
}

#[test]
fn a_while_loop_tests_before_each_step() {
    let doubling = kernel(|builder| {
        let (start, limit) = (input(builder, 0), input(builder, 1));
        builder.while_loop(
            &[start],
            |builder, now| builder.compare(CompareOp::Lt, now[0], limit),
            |builder, now| vec![builder.binary(Binary::Add, now[0], now[0])],
        )[0]
    });
    assert_eq!(run(&doubling, Form::Scheduled, &[3, 20]), Ok(24));
    assert_eq!(run(&doubling, Form::Scheduled, &[30, 20]), Ok(30));
}

#[test]
fn only_lanes_that_are_not_masked_must_be_in_range() {
    for (kernel, form) in [(lane_sum(), Form::Scheduled), (vector_sum(), Form::Vector)] {
        assert_eq!(run(&kernel, form, &[1, 20, 300]), Ok(321));
        let fault = Fault::OutOfRange { array: INPUT, position: 2, len: 2 };
        assert_eq!(run(&kernel, form, &[1, 20]), Err(fault));
    }
}

#[test]
fn divisors_that_could_trap_are_faults() {
    let quotient = kernel(|builder| {
        let (a, b) = (input(builder, 0), input(builder, 1));
        builder.binary(Binary::Div, a, b)
    });
    assert_eq!(run(&quotient, Form::Scheduled, &[7, -2]), Ok(-3));
    for divisor in [0, -1] {
        let outcome = run(&quotient, Form::Scheduled, &[7, divisor]);
        assert!(matches!(outcome, Err(Fault::Divisor { .. })), "{outcome:?}");
    }
}

#[test]
fn each_form_refuses_what_belongs_to_the_other() {
    assert_refused(&lane_sum(), Form::Vector, "is left in vector form");
    assert_refused(&vector_sum(), Form::Scheduled, "which Scheduled form lacks");
    let nested =
        kernel(|builder| sum_lanes(builder, |builder, _| sum_lanes(builder, |_, lane| lane)));
    assert_refused(&nested, Form::Scheduled, "is a vector region inside another");
}

#[test]
fn a_value_cannot_leave_its_block() {
    let leaking = kernel(|builder| {
        let mut leaked = None;
        sum_lanes(builder, |_, lane| *leaked.insert(lane));
        leaked.unwrap()
    });
    assert_refused(&leaking, Form::Scheduled, "%0 is used where it is not visible");
}

#[test]
fn an_op_must_be_defined_for_its_operands() {
    let picking = kernel(|builder| {
        let x = input(builder, 0);
        builder.binary(Binary::PickLess, x, x)
    });
    assert_refused(&picking, Form::Scheduled, "`%1 = pickless %0, %0` cannot make i32");
}

#[test]
fn only_written_arguments_take_stores() {
    let mut kernel = fibonacci();
    kernel.arguments[1].written = false;
    assert_refused(&kernel, Form::Scheduled, "arg1[0] is stored to");
}

#[test]
fn a_loop_test_cannot_come_to_differ_between_lanes() {
    let diverging = kernel(|builder| {
        let start = input(builder, 0);
        sum_lanes(builder, |builder, lane| {
            builder.while_loop(
                &[start],
                |builder, now| builder.compare(CompareOp::Le, now[0], start),
                |builder, now| vec![builder.binary(Binary::Add, now[0], lane)],
            )[0]
        })
    });
    assert_refused(&diverging, Form::Scheduled, "controls a loop, but differs between lanes");
}

#[test]
fn a_branch_that_differs_between_lanes_cannot_store() {
    let diverging = kernel(|builder| {
        let chosen = input(builder, 0);
        sum_lanes(builder, |builder, lane| {
            let is_chosen = builder.compare(CompareOp::Eq, lane, chosen);
            let store = |builder: &mut KernelBuilder| {
                builder.store(Access::new(OUTPUT, lane.into()), lane);
                Vec::new()
            };
            builder.if_else(is_chosen, store, |_| Vec::new());
            lane
        })
    });
    assert_refused(&diverging, Form::Scheduled, "which differs between lanes");
}
