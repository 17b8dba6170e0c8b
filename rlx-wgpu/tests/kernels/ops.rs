//! Every expression, on the edge values of every register type.

use rlx_ir::{CompareOp, DType};
use rlx_kernel::ir::{Binary, Expr, Scalar, Unary, Val};

use crate::case::{Case, Draft, Floats};

const INTEGERS: [Scalar; 4] = [Scalar::I32, Scalar::U32, Scalar::I64, Scalar::U64];
const NUMBERS: [Scalar; 5] = [Scalar::I32, Scalar::U32, Scalar::I64, Scalar::U64, Scalar::F32];

/// WGSL allows a division 2.5 ULP, and a square root is the inverse of an approximation to 2 ULP.
const DIVISION: Floats = Floats::Ulps(3);
const SQUARE_ROOT: Floats = Floats::Ulps(5);

pub fn cases() -> Vec<(String, Case)> {
    let mut cases = vec![
        ("bool_logic".to_owned(), bool_logic()),
        ("float_signs".to_owned(), float_signs()),
        ("float_picks".to_owned(), float_picks()),
        ("float_extremes".to_owned(), float_extremes()),
        ("float_arithmetic".to_owned(), float_arithmetic()),
        ("float_division".to_owned(), float_division()),
        ("float_square_root".to_owned(), float_square_root()),
        ("float_identities_are_not_assumed".to_owned(), float_identities()),
    ];
    for scalar in INTEGERS {
        cases.push((format!("{}_arithmetic", scalar.dtype()), integer_arithmetic(scalar)));
        cases.push((format!("{}_division", scalar.dtype()), integer_division(scalar)));
        cases.push((format!("{}_from_float", scalar.dtype()), integer_from_float(scalar)));
    }
    for scalar in NUMBERS {
        cases.push((format!("{}_comparisons", scalar.dtype()), comparisons(scalar)));
        cases.push((format!("{}_constants", scalar.dtype()), constants(scalar)));
    }
    for (from, to) in INTEGERS.into_iter().flat_map(|from| NUMBERS.map(|to| (from, to))) {
        if from != to {
            cases.push((format!("{}_to_{}", from.dtype(), to.dtype()), conversion(from, to)));
        }
    }
    cases
}

fn float_bits(values: &[f32]) -> Vec<u64> {
    values.iter().flat_map(|x| [x.to_bits(), (-x).to_bits()]).map(u64::from).collect()
}

/// Floats whose sums, products and quotients are never subnormal, which drivers may flush.
fn tame_floats() -> Vec<u64> {
    let finite = [0.0, 1e-9, 0.3, 0.5, 1.0, 1.5, 2.5, 7.75, 8388607.5, 8388609.0, 3e12];
    [float_bits(&finite), float_bits(&[f32::INFINITY, f32::NAN])].concat()
}

fn edges(scalar: Scalar) -> Vec<u64> {
    let signed = |magnitudes: &[u64], mask: u64| -> Vec<u64> {
        magnitudes.iter().flat_map(|&x| [x, x.wrapping_neg() & mask]).collect()
    };
    let narrow = [0, 1, 2, 7, 31, 0x100_0001, 0x1234_5678, 0x7fff_ffff, 0x8000_0000];
    match scalar {
        Scalar::Bool => vec![0, 1],
        Scalar::I32 | Scalar::U32 => signed(&narrow, u32::MAX.into()),
        Scalar::I64 | Scalar::U64 => {
            let wide = [63, 1 << 32, (1 << 53) + 1, 0x0123_4567_89ab_cdef, (1 << 63) - 1, 1 << 63];
            signed(&[&narrow[..], &wide].concat(), u64::MAX)
        }
        Scalar::F32 | Scalar::F64 => {
            let signalling_nan = f32::from_bits(0x7f80_0001);
            let rare = [1e-45, 1e-40, f32::MIN_POSITIVE, f32::MAX, signalling_nan];
            [tame_floats(), float_bits(&rare)].concat()
        }
    }
}

/// A kernel with one piece for each pair of a left and a right operand.
fn pairs(scalar: Scalar, left: &[u64], right: &[u64]) -> (Draft, Val, Val) {
    let all = left.iter().flat_map(|&a| right.iter().map(move |&b| (a, b)));
    let (left, right): (Vec<u64>, Vec<u64>) = all.unzip();
    let mut draft = Draft::new(left.len());
    let (a, b) = (draft.input(scalar.dtype(), &left), draft.input(scalar.dtype(), &right));
    (draft, a, b)
}

fn output_unary(draft: &mut Draft, ops: &[Unary], x: Val) {
    for &op in ops {
        let result = draft.builder.unary(op, x);
        draft.output(result);
    }
}

fn output_binary(draft: &mut Draft, ops: &[Binary], a: Val, b: Val) {
    for &op in ops {
        let result = draft.builder.binary(op, a, b);
        draft.output(result);
    }
}

fn bool_logic() -> Case {
    let (mut draft, a, b) = pairs(Scalar::Bool, &[0, 1], &[0, 1]);
    output_unary(&mut draft, &[Unary::Not], a);
    output_binary(&mut draft, &[Binary::And, Binary::Or, Binary::Xor], a, b);
    let truth = draft.builder.int(Scalar::Bool, 1);
    let implication = draft.builder.select(a, b, truth);
    draft.output(implication);
    draft.finish(Floats::Bits)
}

fn integer_arithmetic(scalar: Scalar) -> Case {
    use Binary::*;
    let (mut draft, a, b) = pairs(scalar, &edges(scalar), &edges(scalar));
    output_unary(&mut draft, &[Unary::Neg, Unary::Not], a);
    if scalar.is_signed() {
        output_unary(&mut draft, &[Unary::Abs], a);
    }
    output_binary(&mut draft, &[Add, Sub, Mul, Max, Min, And, Or, Xor], a, b);
    let last_bit = draft.builder.int(scalar, 8 * scalar.size() as i64 - 1);
    let count = draft.builder.binary(And, b, last_bit);
    output_binary(&mut draft, &[ShiftLeft, ShiftRight], a, count);
    draft.finish(Floats::Bits)
}

fn integer_division(scalar: Scalar) -> Case {
    let minus_one = u64::MAX >> (64 - 8 * scalar.size());
    let mut divisors = edges(scalar);
    divisors.retain(|&bits| bits != 0 && !(scalar.is_signed() && bits == minus_one));
    let (mut draft, a, b) = pairs(scalar, &edges(scalar), &divisors);
    let seven = draft.builder.int(scalar, 7);
    for divisor in [b, seven] {
        output_binary(&mut draft, &[Binary::Div, Binary::Rem], a, divisor);
    }
    draft.finish(Floats::Bits)
}

fn comparisons(scalar: Scalar) -> Case {
    use CompareOp::*;
    let (mut draft, a, b) = pairs(scalar, &edges(scalar), &edges(scalar));
    for op in [Eq, Ne, Lt, Le, Gt, Ge] {
        let holds = draft.builder.compare(op, a, b);
        let chosen = draft.builder.select(holds, a, b);
        let reflexive = draft.builder.compare(op, a, a);
        [holds, chosen, reflexive].into_iter().for_each(|value| draft.output(value));
    }
    draft.finish(Floats::Bits)
}

/// Constants of any bits compile, as do ops on them that WGSL would refuse to evaluate early.
fn constants(scalar: Scalar) -> Case {
    let mut draft = Draft::new(1);
    let never = draft.input(DType::Bool, &[0]);
    for bits in edges(scalar) {
        let constant = draft.builder.expr(Expr::Const(bits), scalar);
        let mut wild = draft.builder.binary(Binary::Mul, constant, constant);
        wild = draft.builder.binary(Binary::Add, wild, constant);
        wild = draft.builder.unary(Unary::Neg, wild);
        wild = match scalar {
            Scalar::F32 => draft.builder.binary(Binary::Div, wild, constant),
            _ => draft.builder.binary(Binary::ShiftLeft, wild, constant),
        };
        let kept = draft.builder.select(never, wild, constant);
        draft.output(kept);
    }
    draft.finish(Floats::Bits)
}

fn conversion(from: Scalar, to: Scalar) -> Case {
    let mut draft = Draft::new(edges(from).len());
    let x = draft.input(from.dtype(), &edges(from));
    let converted = draft.builder.convert(x, to);
    draft.output(converted);
    if from.size() == to.size() {
        let same_bits = draft.builder.bitcast(x, to);
        draft.output(same_bits);
    }
    draft.finish(Floats::Bits)
}

fn integer_from_float(scalar: Scalar) -> Case {
    let bound = 2f32.powi(8 * scalar.size() as i32 - i32::from(scalar.is_signed()));
    let mut values = vec![0.0, -0.75, 0.75, 1.5, 16777216.0, bound / 3.0, bound.next_down()];
    if scalar.is_signed() {
        values.extend([-1.5, -bound / 3.0, -bound]);
    }
    let bits: Vec<u64> = values.iter().map(|x| x.to_bits().into()).collect();
    let mut draft = Draft::new(bits.len());
    let x = draft.input(DType::F32, &bits);
    let converted = draft.builder.convert(x, scalar);
    draft.output(converted);
    draft.finish(Floats::Bits)
}

fn float_signs() -> Case {
    let (mut draft, x, _) = pairs(Scalar::F32, &edges(Scalar::F32), &[0]);
    output_unary(&mut draft, &[Unary::Neg, Unary::Abs], x);
    draft.finish(Floats::Ulps(0))
}

fn float_picks() -> Case {
    let (mut draft, a, b) = pairs(Scalar::F32, &edges(Scalar::F32), &edges(Scalar::F32));
    output_binary(&mut draft, &[Binary::PickGreater, Binary::PickLess], a, b);
    draft.finish(Floats::Bits)
}

fn float_extremes() -> Case {
    let (mut draft, a, b) = pairs(Scalar::F32, &edges(Scalar::F32), &edges(Scalar::F32));
    output_binary(&mut draft, &[Binary::Max, Binary::Min], a, b);
    draft.finish(Floats::Ulps(0))
}

fn float_arithmetic() -> Case {
    let (mut draft, a, b) = pairs(Scalar::F32, &tame_floats(), &tame_floats());
    output_unary(&mut draft, &[Unary::Floor, Unary::Ceil, Unary::Round, Unary::Trunc], a);
    output_binary(&mut draft, &[Binary::Add, Binary::Sub, Binary::Mul], a, b);
    // The product is exact, so the result is the same with one rounding or two.
    let four = draft.builder.float(Scalar::F32, 4.0);
    let fused = draft.builder.fma(a, four, b);
    draft.output(fused);
    draft.finish(Floats::Ulps(0))
}

fn float_division() -> Case {
    let (mut draft, a, b) = pairs(Scalar::F32, &tame_floats(), &tame_floats());
    output_binary(&mut draft, &[Binary::Div], a, b);
    output_binary(&mut draft, &[Binary::Div], a, a);
    draft.finish(DIVISION)
}

fn float_square_root() -> Case {
    let (mut draft, x, _) = pairs(Scalar::F32, &tame_floats(), &[0]);
    output_unary(&mut draft, &[Unary::Sqrt], x);
    draft.finish(SQUARE_ROOT)
}

/// Algebra that holds for real numbers, which drivers would apply to floats if they could see it.
fn float_identities() -> Case {
    use Binary::*;
    let (mut draft, a, b) = pairs(Scalar::F32, &tame_floats(), &tame_floats());
    let zero = draft.builder.float(Scalar::F32, 0.0);
    output_binary(&mut draft, &[Mul], a, zero);
    output_binary(&mut draft, &[Sub], a, a);

    let rounder = draft.builder.float(Scalar::F32, 12582912.0);
    for addend in [b, rounder] {
        let sum = draft.builder.binary(Add, a, addend);
        output_binary(&mut draft, &[Sub], sum, addend);
        output_binary(&mut draft, &[Sub], sum, a);
        let difference = draft.builder.binary(Sub, a, addend);
        output_binary(&mut draft, &[Add], difference, addend);
    }

    let one = draft.builder.float(Scalar::F32, 1.0);
    let is_positive = draft.builder.compare(CompareOp::Gt, b, zero);
    let gate = draft.builder.select(is_positive, one, zero);
    output_binary(&mut draft, &[Mul], a, gate);
    draft.finish(Floats::Ulps(0))
}
