//! Loops in one kernel have no races, keep to a thread's iterations, and run in chunks only when safe.

use rlx_ir::{Builder, DType, Direction, Op, ReduceOp, Result, ScanOutputs, Tensor, Value};
use rlx_kernel::ir::{Block, Expr, Stmt};
use rlx_kernel::{GpuTarget, Launch, LoopForm, Tuning};
use rlx_testing::{Case, random_case};

use crate::{H100, check_with, expanded, launches, runs_on, target};

/// The evaluator takes one thread at a time.
const SMALL: GpuTarget = GpuTarget { largest_team: 8, ..H100 };

fn forced(form: LoopForm) -> Tuning {
    Tuning { loop_form: Some(form), ..Tuning::default() }
}

fn labels(launches: &[Launch]) -> String {
    launches.iter().map(|launch| format!("{}\n", launch.label)).collect()
}

fn case(
    inputs: Vec<Tensor>,
    build: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>>,
) -> Case {
    let mut b = Builder::new();
    let input =
        |(n, tensor): (usize, &Tensor)| b.input(&format!("x{n}"), tensor.ty().clone()).unwrap();
    let values: Vec<Value> = inputs.iter().enumerate().map(input).collect();
    let outputs = build(&mut b, &values).unwrap();
    let graph =
        b.finish(outputs.into_iter().enumerate().map(|(n, y)| (format!("y{n}"), y))).unwrap();
    Case { name: "loop".into(), graph, inputs }
}

fn floats(shape: &[usize], element: impl Fn(usize) -> f64) -> Tensor {
    let elements: Vec<f64> = (0..shape.iter().product()).map(element).collect();
    Tensor::from_f64(DType::F32, shape, &elements).unwrap()
}

/// `h = a * h + b` and `g = g / 2 + h`, with a coefficient for each step.
fn linear(first: f64, a: Tensor, b: Tensor, direction: Direction) -> Case {
    let steps = a.shape()[0];
    case(vec![floats(&[], |_| first), a, b], |b, inputs| {
        let results = b.scan_with(steps, direction, &[inputs[0]; 2], &inputs[1..], |b, h, x| {
            let (scaled, two) = (b.mul(x[0], h[0])?, b.scalar(DType::F32, 2.0));
            let (next, half) = (b.add(scaled, x[1])?, b.div(h[1], two)?);
            let carries = vec![next, b.add(half, h[0])?];
            Ok(ScanOutputs { per_step: carries.clone(), carries })
        })?;
        Ok(results.flatten())
    })
}

#[test]
fn chunks_agree_with_the_plain_loop_in_either_direction() {
    for (steps, direction) in
        [(100, Direction::Forward), (101, Direction::Forward), (103, Direction::Reverse)]
    {
        let a = floats(&[steps], |n| (n % 5) as f64 / 2.0 - 1.0);
        let case = linear(3.0, a, floats(&[steps], |n| (n % 7) as f64), direction);
        let launches = check_with(&case, &target(SMALL), &forced(LoopForm::Chunks));
        assert!(labels(&launches).contains("for each of 10 "), "{}", labels(&launches));
    }
}

#[test]
fn a_recurrence_that_chunks_would_spoil_runs_plainly() {
    let all = |value: f64| floats(&[1600], |_| value);
    let spike =
        |n: usize| [3e38, 3e38, -3e38, -3e38].get(n.wrapping_sub(39)).copied().unwrap_or(0.0);
    let cases = [
        // The summary of 40 steps is 2^40 * h - (2^40 - 1), whose second term is rounded.
        linear(1.0, all(2.0), all(-1.0), Direction::Forward),
        // The overflow comes only where two chunks meet.
        linear(0.0, all(1.0), floats(&[1600], spike), Direction::Forward),
        // A coefficient whose product underflows to 0 must not turn infinity into NaN.
        linear(f64::INFINITY, all(0.01), all(1.0), Direction::Forward),
    ];
    for case in cases {
        let launches = check_with(&case, &target(SMALL), &forced(LoopForm::Chunks));
        assert!(labels(&launches).contains("for each of 40 "), "{}", labels(&launches));
    }
}

#[test]
fn a_long_running_sum_and_a_long_sort_take_many_threads() {
    let x = floats(&[1100], |n| (n * n % 17) as f64 - 8.0);
    for direction in [Direction::Forward, Direction::Reverse] {
        let op = Op::Cumulative { op: ReduceOp::Sum, axis: 0, direction };
        let case = case(vec![x.clone()], |b, x| b.push(op, x));
        let launches = check_with(&case, &target(SMALL), &Tuning::default());
        assert!(labels(&launches).contains("for each of 35 lanes"), "{}", labels(&launches));
    }
    let keys = floats(&[1 << 16], |n| n as f64);
    let case = case(vec![keys], |b, x| b.push(Op::Sort { axis: 0, descending: false }, x));
    assert!(launches(&case.graph, &target(H100)).iter().all(|launch| launch.pieces >= 1 << 14));
}

#[test]
fn unrelated_carries_share_their_threads() {
    let case =
        case(vec![floats(&[40], |n| n as f64), floats(&[3, 7], |n| n as f64)], |b, first| {
            let results = b.scan_with(5, Direction::Forward, first, &[], |b, h, _| {
                Ok(ScanOutputs { carries: vec![b.tanh(h[0])?, b.sin(h[1])?], per_step: Vec::new() })
            })?;
            Ok(results.carries)
        });
    let launches = check_with(&case, &target(SMALL), &forced(LoopForm::Lanes));
    assert_eq!(labels(&launches), "scan, a thread for each of 280 lanes\n");
}

#[test]
fn teams_have_no_races_on_random_graphs() {
    let (target, mut all) = (target(SMALL), String::new());
    let is_small = |case: &Case| case.inputs.iter().all(|input| input.ty().elements() <= 64);
    for (seed, case) in (0..80).map(|seed| (seed, random_case(seed))).filter(|own| is_small(&own.1))
    {
        let form = if seed % 2 == 0 { LoopForm::Rows } else { LoopForm::Serial };
        if runs_on(&case, &target) {
            all += &labels(&check_with(
                &case,
                &target,
                &Tuning { shuffle: Some(seed), ..forced(form) },
            ));
        }
    }
    assert!(all.contains("one team of") && all.contains("rows"), "{all}");
}

/// The tests of loops whose bounds are constants, where a branch runs both sides.
fn loop_tests(block: &Block, constants: &mut Vec<(rlx_kernel::ir::Val, u64)>) -> u64 {
    let each = |stmt: &Stmt| match stmt {
        &Stmt::Let(value, Expr::Const(bits)) => {
            constants.push((value, bits));
            0
        }
        Stmt::For { end, body, .. } => {
            let steps = constants.iter().find(|own| own.0 == *end).map_or(1, |own| own.1);
            steps * (1 + loop_tests(body, constants)) + 1
        }
        Stmt::If { then_block, else_block, .. } => {
            loop_tests(then_block, constants) + loop_tests(else_block, constants)
        }
        _ => 0,
    };
    block.stmts.iter().map(each).sum()
}

#[test]
fn a_watchdog_bounds_the_iterations_of_nested_loops_and_math_together() {
    let inputs = vec![floats(&[3], |n| n as f64), floats(&[25, 4, 3], |n| (n % 5) as f64)];
    let case = case(inputs, |b, inputs| {
        let results = b.scan(&inputs[..1], &inputs[1..], |b, h, x| {
            b.scan(h, x, |b, h, x| {
                let (sine, half) = (b.sin(h[0])?, b.scalar(DType::F32, 0.5));
                let damped = b.mul(sine, half)?;
                let carries = vec![b.add(damped, x[0])?];
                Ok(ScanOutputs { per_step: carries.clone(), carries })
            })
        })?;
        Ok(results.flatten())
    });
    let target = target(GpuTarget { has_watchdog: true, thread_iterations: 200, ..SMALL });
    for form in [LoopForm::Lanes, LoopForm::Rows, LoopForm::Serial] {
        let launches = check_with(&case, &target, &forced(form));
        let tests =
            launches.iter().map(|own| loop_tests(&expanded(&own.kernel).body, &mut Vec::new()));
        assert!((20..=200).contains(&tests.max().unwrap()), "{}", labels(&launches));
    }
}

#[test]
fn a_refusal_names_the_inner_op() {
    let case = case(vec![floats(&[], |_| 1.0), floats(&[9], |_| 1.0)], |b, inputs| {
        let results = b.scan(&inputs[..1], &inputs[1..], |b, h, x| {
            b.set_name("widen");
            let wide = b.convert(h[0], DType::F64)?;
            let narrow = b.convert(wide, DType::F32)?;
            Ok(ScanOutputs { carries: vec![b.add(narrow, x[0])?], per_step: Vec::new() })
        })?;
        Ok(results.carries)
    });
    let (mut target, scan) = (target(H100), &case.graph.nodes()[0]);
    assert_eq!(rlx_kernel::refusal(&case.graph, scan, &target), None);
    target.dtypes.retain(|&dtype| dtype != DType::F64);
    let reason = rlx_kernel::refusal(&case.graph, scan, &target).unwrap();
    assert_eq!(reason, "gpu has no f64, in convert \"widen\"");
}
