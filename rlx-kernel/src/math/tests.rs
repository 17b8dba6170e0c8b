//! The math functions against `libm` in f64, on each kind of machine.

use std::f64::consts::FRAC_PI_2;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rlx_ir::{BinaryOp, DType, Op, Tensor, UnaryOp};

use crate::element::harness::{GPU, MACHINES, run};

const TYPES: [DType; 2] = [DType::F32, DType::F64];

/// The number of arguments drawn from each distribution.
const DRAWS: usize = 200;

fn special_values(dtype: DType) -> Vec<f64> {
    let extremes = match dtype {
        DType::F32 => [f32::from_bits(1), f32::MIN_POSITIVE, f32::MAX].map(f64::from),
        _ => [f64::from_bits(1), f64::MIN_POSITIVE, f64::MAX],
    };
    let plain = [0.0, 0.5, 1.0, 2.0, 3.0, f64::INFINITY, f64::NAN];
    plain.into_iter().chain(extremes).flat_map(|x| [x, -x]).collect()
}

/// Every bit pattern is as likely as any other.
fn any_float(dtype: DType, random: &mut SmallRng) -> f64 {
    match dtype {
        DType::F32 => f32::from_bits(random.random()).into(),
        _ => f64::from_bits(random.random()),
    }
}

/// A little past the logarithms of the least and the greatest float.
fn log_limit(dtype: DType) -> f64 {
    if dtype == DType::F32 { 110.0 } else { 750.0 }
}

fn arguments(dtype: DType) -> Vec<f64> {
    let mut random = SmallRng::seed_from_u64(1);
    let mut values = special_values(dtype);
    for _ in 0..DRAWS {
        values.push(any_float(dtype, &mut random));
        values.extend([1.5, 8.0, log_limit(dtype)].map(|limit| random.random_range(-limit..limit)));
    }
    values
}

/// The error in units of the last place. A zero, an infinity or a NaN must be matched exactly.
fn ulps(dtype: DType, found: f64, exact: f64) -> f64 {
    let (nearest, digits, least_exponent) =
        if dtype == DType::F32 { (f64::from(exact as f32), 24, -126) } else { (exact, 53, -1022) };
    if found.to_bits() == nearest.to_bits() || (found.is_nan() && exact.is_nan()) {
        return 0.0;
    }
    if exact == 0.0 || !exact.is_finite() || !found.is_finite() {
        return f64::INFINITY;
    }
    let exponent = libm::ilogb(exact).max(least_exponent);
    (found - exact).abs() / libm::scalbn(1.0, exponent + 1 - digits)
}

/// In f64 the reference's own error counts against the limit too.
fn check(op: Op, dtype: DType, columns: &[Vec<f64>], limit: f64, exact: impl Fn(&[f64]) -> f64) {
    let tensor = |column: &Vec<f64>| Tensor::from_f64(dtype, [column.len()], column).unwrap();
    let operands: Vec<Tensor> = columns.iter().map(tensor).collect();
    let columns: Vec<Vec<f64>> = operands.iter().map(Tensor::to_f64).collect();
    for machine in MACHINES {
        for (i, found) in run(machine, &op, &operands).to_f64().into_iter().enumerate() {
            let row: Vec<f64> = columns.iter().map(|column| column[i]).collect();
            let error = ulps(dtype, found, exact(&row));
            assert!(
                error <= limit,
                "{op:?} of {dtype} {row:?} on {machine:?} is {found:?}, {error} ULP from {:?}",
                exact(&row)
            );
        }
    }
}

fn check_unary(op: UnaryOp, exact: fn(f64) -> f64, extra: &[f64]) {
    for dtype in TYPES {
        let column = [&arguments(dtype), extra].concat();
        check(Op::Unary(op), dtype, &[column], 4.0, |row| exact(row[0]));
    }
}

/// Every pair of special values, and then drawn pairs.
fn pairs(dtype: DType, mut draw: impl FnMut(&mut SmallRng) -> [f64; 2]) -> [Vec<f64>; 2] {
    let mut random = SmallRng::seed_from_u64(2);
    let special = special_values(dtype);
    let crossed = special.iter().flat_map(|&a| special.iter().map(move |&b| [a, b]));
    let rows: Vec<[f64; 2]> = crossed.chain((0..DRAWS).map(|_| draw(&mut random))).collect();
    [0, 1].map(|side| rows.iter().map(|row| row[side]).collect())
}

/// Either side of where exp overflows, and where it is subnormal, in each type.
const EXP_EDGES: [f64; 8] = [88.72, 88.73, -95.0, -103.9, 709.78, 709.79, -720.0, -745.1];

#[test]
fn exp_is_accurate() {
    check_unary(UnaryOp::Exp, libm::exp, &EXP_EDGES);
}

#[test]
fn expm1_is_accurate() {
    check_unary(UnaryOp::Expm1, libm::expm1, &EXP_EDGES);
}

#[test]
fn logistic_is_accurate_down_to_subnormal_results() {
    let exact = |x: f64| libm::exp(x.min(0.0)) / (1.0 + libm::exp(-x.abs()));
    check_unary(UnaryOp::Logistic, exact, &EXP_EDGES);
}

#[test]
fn tanh_is_accurate() {
    check_unary(UnaryOp::Tanh, libm::tanh, &[0.173, 0.174, 9.0, 19.0]);
}

#[test]
fn erf_is_accurate() {
    check_unary(UnaryOp::Erf, libm::erf, &[0.999, 1.001, 3.9, 5.9]);
}

#[test]
fn logarithms_are_accurate() {
    check_unary(UnaryOp::Log, libm::log, &[0.9999999, 1.0000001, 1e-40, 1e-310]);
    check_unary(UnaryOp::Log1p, libm::log1p, &[-0.9999999, -0.293, 0.415]);
}

#[test]
fn sin_and_cos_are_accurate_even_beside_their_zeros() {
    let multiples = (0..160).map(|step| 1.2f64.powi(step).round() * FRAC_PI_2);
    // The f32 and the f64 that are nearest to a multiple of pi/2.
    let hardest = [libm::scalbn(16367173.0, 72), libm::scalbn(6381956970095103.0, 797)];
    let extra: Vec<f64> = multiples.chain(hardest).collect();
    check_unary(UnaryOp::Sin, libm::sin, &extra);
    check_unary(UnaryOp::Cos, libm::cos, &extra);
}

#[test]
fn sin_never_passes_one() {
    // Every f32 whose sine is within 2 ULP of 1.
    let peak = std::f32::consts::FRAC_PI_2.to_bits();
    let angles: Vec<f32> = (peak - 4200..peak + 4200).map(f32::from_bits).collect();
    let angles = [Tensor::new([angles.len()], &angles).unwrap()];
    for machine in [MACHINES[0], GPU] {
        let sines = run(machine, &Op::Unary(UnaryOp::Sin), &angles).to_f64();
        assert_eq!(sines.into_iter().reduce(f64::max), Some(1.0));
    }
}

#[test]
fn landmark_values_are_exact() {
    use UnaryOp::*;
    const FAR: f64 = f64::INFINITY;
    let landmarks = [
        (Exp, 0.0, 1.0),
        (Exp, -FAR, 0.0),
        (Expm1, -FAR, -1.0),
        (Cos, 0.0, 1.0),
        (Sin, FRAC_PI_2, 1.0),
        (Tanh, FAR, 1.0),
        (Tanh, -FAR, -1.0),
        (Logistic, 0.0, 0.5),
        (Logistic, FAR, 1.0),
        (Erf, FAR, 1.0),
    ];
    for (op, x, expected) in landmarks {
        for dtype in TYPES {
            check(Op::Unary(op), dtype, &[vec![x]], 0.0, |_| expected);
        }
    }
}

#[test]
fn pow_is_accurate_over_the_whole_range_of_results() {
    for dtype in TYPES {
        let columns = pairs(dtype, |random| {
            let base = if random.random() {
                any_float(dtype, random).abs()
            } else {
                random.random_range(0.5..2.0)
            };
            [base, random.random_range(-1.0..1.0) * log_limit(dtype) / base.ln()]
        });
        check(Op::Binary(BinaryOp::Pow), dtype, &columns, 4.0, |row| libm::pow(row[0], row[1]));
    }
}

#[test]
fn small_whole_powers_are_exact() {
    let rows = (-10..=10).flat_map(|base| (0..=7).map(move |exponent| (base, exponent)));
    let (bases, exponents) =
        rows.map(|row: (i32, i32)| (f64::from(row.0), f64::from(row.1))).unzip();
    let columns = [bases, exponents];
    for dtype in TYPES {
        check(Op::Binary(BinaryOp::Pow), dtype, &columns, 0.0, |row| {
            (row[0] as i64).pow(row[1] as u32) as f64
        });
    }
}

#[test]
fn rem_is_exact_for_every_magnitude() {
    for dtype in TYPES {
        let columns = pairs(dtype, |random| {
            let divisor = any_float(dtype, random);
            let multiple = divisor * f64::from(random.random_range(1..1000));
            [if random.random() { multiple } else { any_float(dtype, random) }, divisor]
        });
        check(Op::Binary(BinaryOp::Rem), dtype, &columns, 0.0, |row| libm::fmod(row[0], row[1]));
    }
}
