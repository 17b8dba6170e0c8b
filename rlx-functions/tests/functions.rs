//! The builder functions, in the interpreter, against published values and their definitions.
//!
//! The Python package's tests compare them with JAX at length.

use rlx_functions::gradients::{self, Rule};
use rlx_functions::indexing::{self, Dimensions, Misfit};
use rlx_functions::linalg::{self, Triangular};
use rlx_functions::{bits, control, elementary, random, special};
use rlx_ir::{BinaryOp, Builder, DType, ReduceOp, Result, Tensor, TensorType, Value, interpret};

fn run<const N: usize>(build: impl FnOnce(&mut Builder) -> Result<[Value; N]>) -> [Vec<f64>; N] {
    let mut b = Builder::new();
    let outputs = build(&mut b).unwrap().map(|value| ("", value));
    let results = interpret(&b.finish(outputs).unwrap(), &[]).unwrap();
    std::array::from_fn(|position| results[position].to_f64())
}

fn tensor(b: &mut Builder, dtype: DType, shape: &[usize], elements: &[f64]) -> Value {
    b.constant(Tensor::from_f64(dtype, shape, elements).unwrap())
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64]) {
    assert_eq!(found.len(), expected.len());
    for (x, y) in found.iter().zip(expected) {
        assert!(x == y || (x - y).abs() <= 1e-13 * y.abs(), "{found:?} is not {expected:?}");
    }
}

/// The known answers that come with the Random123 library.
#[test]
fn the_generators_give_their_known_answers() {
    let [first, second, _, philox] = run(|b| {
        let mut words = |words: [u32; 2]| words.map(|word| b.constant(Tensor::scalar(word)));
        let (key, counter) = (words([0x1319_8a2e, 0x0370_7344]), words([0x243f_6a88, 0x85a3_08d3]));
        let [first, second] = random::threefry(b, key, counter)?;
        let ty = TensorType::new(DType::U32, [4]);
        let zeros = b.full(ty.clone(), 0.0)?;
        let [state, words] = random::philox_bits(b, zeros, &ty)?;
        Ok([first, second, state, words])
    });
    assert_eq!([first[0], second[0]], [0xc492_3a9c_u32, 0x483d_f7a0].map(f64::from));
    assert_eq!(philox, [0x6627_e8d5_u32, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8].map(f64::from));
}

#[test]
fn functions_of_one_float_match_the_c_library() {
    type Pair = (fn(&mut Builder, Value) -> Result<Value>, fn(f64) -> f64);
    let pairs: [Pair; 5] = [
        (special::erfc, libm::erfc),
        (special::lgamma, libm::lgamma),
        (elementary::cbrt, libm::cbrt),
        (elementary::asinh, libm::asinh),
        (elementary::round_away, libm::round),
    ];
    let points = [0.0, 1e-9, 0.5, 1.0, 1.001, 2.0, 2.5, -0.5, -3.3, 9.7, 25.0, 1e9, f64::INFINITY];
    for (build, reference) in pairs {
        let [found] = run(|b| {
            let x = tensor(b, DType::F64, &[points.len()], &points);
            Ok([build(b, x)?])
        });
        assert_close(&found, &points.map(reference));
    }
}

/// Over all whole `k`, the sum of `(q + k)^-2` is `(pi / sin(pi q))^2`, and that of `(q + k)^-3`
/// is that times `pi / tan(pi q)`.
#[test]
fn zeta_of_a_negative_number_counts_the_terms_on_both_sides_of_zero() {
    use std::f64::consts::PI;
    let points = [-1e-9, -0.25, -5.125, -9.75, -10.25, -11.875, -20.25, -1e6 - 0.25];
    for (s, sign) in [(2.0, 1.0), (3.0, -1.0)] {
        let [own, mirrored] = run(|b| {
            let (s, q) = (b.scalar(DType::F64, s), tensor(b, DType::F64, &[points.len()], &points));
            let mirrored = tensor(b, DType::F64, &[points.len()], &points.map(|q| 1.0 - q));
            Ok([special::zeta(b, s, q)?, special::zeta(b, s, mirrored)?])
        });
        let found: Vec<f64> = own.iter().zip(mirrored).map(|(x, y)| x + sign * y).collect();
        let expected = points.map(|q| {
            let angle = PI * q.fract();
            (PI / angle.sin()).powi(2) * if s == 2.0 { 1.0 } else { PI / angle.tan() }
        });
        assert_close(&found, &expected);
    }
}

/// Both when the steps are written out and when they are a loop.
#[test]
fn factors_multiply_back_and_solve() {
    for size in [1, 3, 6] {
        let element = |at: usize| {
            1.0 / (1 + at / size + at % size) as f64 + f64::from(at.is_multiple_of(size + 1))
        };
        let elements: Vec<f64> = (0..size * size).map(element).collect();
        let [product, solved, factor, determinant] = run(|b| {
            let a = tensor(b, DType::F64, &[size, size], &elements);
            let factor = linalg::cholesky(b, a)?;
            let upper = b.transpose(factor, &[1, 0])?;
            let how = Triangular { lower: true, ..Triangular::default() };
            let half = linalg::triangular_solve(b, factor, a, how)?;
            let (solved, reversed) = (b.matmul(factor, half)?, b.reverse(a, &[0])?);
            Ok([b.matmul(factor, upper)?, solved, factor, linalg::determinant(b, reversed)?])
        });
        assert_close(&product, &elements);
        assert_close(&solved, &elements);
        let volume: f64 = factor.iter().step_by(size + 1).map(|x| x * x).product();
        assert_close(&determinant, &[volume * (-1f64).powi(size as i32 / 2)]);
    }
}

#[test]
fn a_block_that_does_not_fit_is_moved_filled_or_dropped_whole() {
    let dimensions = Dimensions { block_axes: vec![1], start_axes: vec![0], ..Default::default() };
    let [moved, filled, dropped] = run(|b| {
        let x = tensor(b, DType::F32, &[4], &[1.0, 2.0, 3.0, 4.0]);
        let (starts, fill) =
            (tensor(b, DType::I8, &[2, 1], &[1.0, 3.0]), b.scalar(DType::F32, 9.0));
        let moved = indexing::gather(b, [x, starts], &dimensions, &[2], None)?;
        let filled = indexing::gather(b, [x, starts], &dimensions, &[2], Some(fill))?;
        let sum = Some(ReduceOp::Sum);
        Ok([
            moved,
            filled,
            indexing::scatter(b, [x, starts, filled], &dimensions, sum, Misfit::Drop)?,
        ])
    });
    assert_eq!(moved, [2.0, 3.0, 3.0, 4.0]);
    assert_eq!(filled, [2.0, 3.0, 9.0, 9.0]);
    assert_eq!(dropped, [1.0, 4.0, 6.0, 4.0]);
}

#[test]
fn integers_divide_and_shift_as_in_xla() {
    let [quotient, shifted, zeros] = run(|b| {
        let x = tensor(b, DType::I8, &[2], &[7.0, -128.0]);
        let y = tensor(b, DType::I8, &[2], &[0.0, 1.0]);
        Ok([
            bits::divide(b, x, y)?,
            bits::shift_right_logical(b, x, y)?,
            bits::leading_zeros(b, x)?,
        ])
    });
    assert_eq!([quotient, shifted, zeros], [[-1.0, -128.0], [7.0, 64.0], [5.0, 0.0]]);
}

#[test]
fn a_narrow_index_chooses_among_more_cases_than_it_can_count() {
    let [chosen] = run(|b| {
        let index = tensor(b, DType::I8, &[4], &[-1.0, 1.0, 126.0, 127.0]);
        let cases: Vec<Value> = (0..300).map(|case| b.scalar(DType::F32, case.into())).collect();
        Ok([control::select_n(b, index, &cases)?])
    });
    assert_eq!(chosen, [0.0, 1.0, 126.0, 127.0]);
}

#[test]
fn every_integer_is_finite() {
    let [flags] = run(|b| {
        let x = tensor(b, DType::I8, &[3], &[-128.0, 0.0, 127.0]);
        Ok([elementary::is_finite(b, x)?])
    });
    assert_eq!(flags, [1.0; 3]);
}

#[test]
fn bits_that_do_not_make_a_word_or_a_logical_reduction_are_refused() {
    let mut b = Builder::new();
    for shape in [&[][..], &[1]] {
        let byte = tensor(&mut b, DType::U8, shape, &[1.0]);
        let refusal = bits::bitcast(&mut b, byte, DType::U32).unwrap_err().to_string();
        assert!(refusal.contains("expected a last axis of 4"), "{refusal}");
        let refusal = bits::reduce(&mut b, BinaryOp::Add, byte, &[]).unwrap_err().to_string();
        assert!(refusal.contains("found add"), "{refusal}");
    }
}

#[test]
fn marks_change_the_gradient_and_leave_nothing_behind() -> Result<()> {
    let ty = TensorType::new(DType::F64, []);
    let mut b = Builder::new();
    let (residual, cotangent) = (b.input("", ty.clone())?, b.input("", ty.clone())?);
    let gradient = b.mul(residual, cotangent)?;
    let backward = &b.finish([("", gradient)])?;

    let mut b = Builder::new();
    let x = b.input("x", ty)?;
    let stopped = gradients::stop_gradient(&mut b, x)?;
    let results = &[b.sqrt(stopped)?];
    let rule = Rule { arguments: &[x], results, residuals: &[stopped], backward };
    let root = gradients::with_gradient(&mut b, rule)?[0];
    let y = b.mul(root, stopped)?;
    let graph = gradients::remove_marks(&rlx_opt::value_and_grad(&b.finish([("y", y)])?, &["x"])?)?;
    assert!(graph.nodes().iter().all(|node| !["custom", "bitcast"].contains(&node.op.name())));
    let outputs = interpret(&graph, &[Tensor::scalar(4.0)])?;
    assert_eq!([outputs[0].to_f64(), outputs[1].to_f64()], [[8.0], [16.0]]);
    Ok(())
}

#[test]
fn a_formula_that_fails_leaves_the_builder_usable() {
    let mut b = Builder::new();
    let (x, y) =
        (tensor(&mut b, DType::F32, &[2], &[0.0; 2]), tensor(&mut b, DType::F32, &[3], &[0.0; 3]));
    assert!(elementary::atan2(&mut b, x, y).unwrap_err().to_string().contains("do not broadcast"));
    assert!(linalg::lu(&mut b, x).unwrap_err().to_string().contains("expected matrices"));
    assert!(b.finish([("x", x)]).is_ok());
}
