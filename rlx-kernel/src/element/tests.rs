//! Every elementwise op on every type, against the graph's interpreter.

use rlx_ir::{BinaryOp, CompareOp, DType, Op, ReduceOp, Tensor, TensorType, UnaryOp, evaluate};

use super::Elements;
use super::harness::{GPU, MACHINES, kernel_for, run};
use crate::ir::{Access, Index, KernelBuilder, Scalar, Val};

fn converted(x: Tensor, to: DType) -> Tensor {
    evaluate(&Op::Convert(to), &[x]).unwrap().remove(0)
}

/// The values at which ops on this type change their behaviour.
fn edges(dtype: DType) -> Tensor {
    if dtype.is_float() {
        let special = [0.0, -0.0, 1e-7, 65504.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
        let values = [[1.0, -1.0, 0.5, 2.0, -2.5, 3.0, -7.0], special].concat();
        return Tensor::from_f64(dtype, [values.len()], &values).unwrap();
    }
    let width = 8 * dtype.size() as i64;
    let top = 1i64 << (width - 1);
    let values = [0, 1, -1, 2, 3, -7, 8, width - 1, width, top, top.wrapping_sub(1)];
    converted(Tensor::new([values.len()], &values).unwrap(), dtype)
}

fn pick(x: &Tensor, shape: &[usize], positions: impl Iterator<Item = usize>) -> Tensor {
    let size = x.dtype().size();
    let bytes: Vec<u8> = positions.flat_map(|i| &x.bytes()[i * size..][..size]).copied().collect();
    Tensor::from_bytes(TensorType::new(x.dtype(), shape), &bytes).unwrap()
}

fn pairs(dtype: DType) -> [Tensor; 2] {
    let x = edges(dtype);
    let n = x.shape()[0];
    [pick(&x, &[n * n], (0..n * n).map(|i| i / n)), pick(&x, &[n * n], (0..n * n).map(|i| i % n))]
}

/// How many representable values a float result may be from the interpreter's.
fn allowance(op: &Op, dtype: DType) -> u64 {
    use UnaryOp::*;
    let is_approximate = matches!(
        op,
        Op::Unary(Exp | Expm1 | Log | Log1p | Tanh | Logistic | Sin | Cos | Erf)
            | Op::Binary(BinaryOp::Pow)
    );
    match dtype {
        DType::F32 | DType::F64 if is_approximate => 4,
        DType::F16 | DType::BF16 if is_approximate => 1,
        _ => 0,
    }
}

fn element_bits(x: &Tensor) -> Vec<u64> {
    let join = |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    x.bytes().chunks(x.dtype().size()).map(join).collect()
}

fn check(op: Op, operands: &[Tensor]) {
    let count = operands[0].shape()[0];
    let spread = |x: &Tensor| pick(x, &[count], (0..count).map(|i| i % x.ty().elements()));
    let full: Vec<Tensor> = operands.iter().map(spread).collect();
    let expected = evaluate(&op, &full).unwrap().remove(0);
    let picks_a_zero = matches!(op, Op::Binary(BinaryOp::Max | BinaryOp::Min));
    // Only the float functions depend on the machine.
    let machines = if expected.dtype().is_float() { &MACHINES[1..] } else { &MACHINES[..1] };
    for &machine in machines {
        let found = run(machine, &op, operands);
        let values = found.to_f64().into_iter().zip(expected.to_f64());
        let bits = element_bits(&found).into_iter().zip(element_bits(&expected));
        for (i, ((a, b), (a_bits, b_bits))) in values.zip(bits).enumerate() {
            assert!(
                a_bits.abs_diff(b_bits) <= allowance(&op, found.dtype())
                    || (a.is_nan() && b.is_nan())
                    || (picks_a_zero && a == 0.0 && b == 0.0),
                "{op:?} of {} {:?} on {machine:?} is {a:?}, not {b:?}",
                operands[0].dtype(),
                full.iter().map(|x| x.to_f64()[i]).collect::<Vec<_>>(),
            );
        }
    }
}

#[test]
fn unary_ops_match_the_interpreter() {
    for dtype in DType::ALL {
        for op in UnaryOp::ALL.into_iter().filter(|op| op.accepts(dtype)) {
            check(Op::Unary(op), &[edges(dtype)]);
        }
    }
}

#[test]
fn binary_ops_match_the_interpreter() {
    for dtype in DType::ALL {
        for op in BinaryOp::ALL.into_iter().filter(|op| op.accepts(dtype)) {
            check(Op::Binary(op), &pairs(dtype));
        }
    }
}

#[test]
fn constant_right_operands_give_the_same_results() {
    use BinaryOp::*;
    for dtype in DType::ALL {
        let x = edges(dtype);
        for op in [Div, Rem, Pow, ShiftLeft, ShiftRight].into_iter().filter(|op| op.accepts(dtype))
        {
            for position in 0..x.shape()[0] {
                check(Op::Binary(op), &[x.clone(), pick(&x, &[], [position].into_iter())]);
            }
        }
    }
}

#[test]
fn integers_beside_a_multiple_of_the_divisor_are_divided_exactly() {
    for dtype in [DType::U8, DType::I16, DType::U16, DType::I32, DType::U32] {
        let most = (1i64 << (8 * dtype.size() - usize::from(dtype.is_signed()))) - 1;
        let divisors = (3..60).chain((2..9).map(|part| most / part)).chain([most - 1, most]);
        let (mut a, mut b) = (Vec::new(), Vec::new());
        for divisor in divisors {
            for multiple in [divisor, most / 3 / divisor * divisor, most / divisor * divisor] {
                for dividend in [multiple - 1, multiple, multiple + 1, 1 - multiple, -multiple] {
                    a.push(dividend as f64);
                    b.push(divisor as f64);
                }
            }
        }
        let operands = [a, b].map(|all| Tensor::from_f64(dtype, [all.len()], &all).unwrap());
        check(Op::Binary(BinaryOp::Div), &operands);
        check(Op::Binary(BinaryOp::Rem), &operands);
    }
}

#[test]
fn comparisons_and_selects_match_the_interpreter() {
    use CompareOp::*;
    for dtype in DType::ALL {
        let [a, b] = pairs(dtype);
        for op in [Eq, Ne, Lt, Le, Gt, Ge] {
            check(Op::Compare(op), &[a.clone(), b.clone()]);
        }
        check(Op::Select, &[converted(a.clone(), DType::Bool), a, b]);
    }
}

#[test]
fn conversions_saturate_wrap_and_round_as_the_interpreter_does() {
    let limits = [7, 8, 15, 16, 31, 32, 63, 64].map(|bits| (1u128 << bits) as f64);
    let near =
        |x: f64| [x, x - 0.5, x - 1.0, x + 1.0, x.next_down(), (x as f32).next_down().into()];
    let floats: Vec<f64> = limits.into_iter().flat_map(near).flat_map(|x| [x, -x]).collect();
    for from in DType::ALL {
        let near_limits = Tensor::from_f64(from, [floats.len()], &floats).unwrap();
        for to in DType::ALL {
            check(Op::Convert(to), &[edges(from)]);
            check(Op::Convert(to), std::slice::from_ref(&near_limits));
            if Op::Bitcast(to).result_types(&[near_limits.ty()]).is_ok() {
                check(Op::Bitcast(to), &[edges(from)]);
            }
        }
    }
}

#[test]
fn narrow_results_are_wrapped_before_the_next_op_reads_them() {
    let cases =
        [(DType::I8, 100.0, -56.0), (DType::U16, 4e4, 14464.0), (DType::F16, 4e4, f64::INFINITY)];
    for (dtype, half, expected) in cases {
        let found = computed(DType::F64, |elements| {
            let x = elements.constant(&Tensor::from_f64(dtype, [], &[half]).unwrap(), 0);
            let sum = elements.apply(&Op::Binary(BinaryOp::Add), dtype, &[x, x]);
            elements.apply(&Op::Convert(DType::F64), dtype, &[sum])
        });
        assert_eq!(found.to_f64(), [expected]);
    }
}

#[test]
fn identities_are_reductions_of_nothing() {
    use ReduceOp::*;
    for dtype in DType::ALL {
        let nothing = [Tensor::zeros(TensorType::new(dtype, [0])).unwrap()];
        for op in [Sum, Product, Max, Min].into_iter().filter(|op| op.binary().accepts(dtype)) {
            let expected = evaluate(&Op::Reduce { op, axes: vec![0] }, &nothing).unwrap();
            assert_eq!(computed(dtype, |elements| elements.identity(op, dtype)), expected[0]);
        }
    }
}

#[test]
fn narrow_ops_use_no_64_bit_type_on_a_gpu() {
    for dtype in DType::ALL.into_iter().filter(|dtype| dtype.size() < 8) {
        let unary =
            UnaryOp::ALL.into_iter().filter(|op| op.accepts(dtype)).map(|op| (Op::Unary(op), 1));
        let binary =
            BinaryOp::ALL.into_iter().filter(|op| op.accepts(dtype)).map(|op| (Op::Binary(op), 2));
        for (op, operands) in unary.chain(binary) {
            let (kernel, _) = kernel_for(GPU, &op, &vec![edges(dtype); operands]);
            assert!(kernel.types.iter().all(|ty| ty.scalar.size() < 8), "{kernel}");
        }
    }
}

/// The one value that `build` makes.
fn computed(dtype: DType, build: impl FnOnce(&mut Elements<'_>) -> Val) -> Tensor {
    let mut builder = KernelBuilder::new(Scalar::I64);
    let output = builder.argument(dtype, true);
    let value = build(&mut Elements { builder: &mut builder, machine: MACHINES[0] });
    builder.store(Access::new(output, Index::constant(0)), value);
    let mut result = Tensor::zeros(TensorType::new(dtype, [])).unwrap();
    builder.finish().evaluate(&mut [result.bytes_mut()], &[], 0).unwrap();
    result
}
