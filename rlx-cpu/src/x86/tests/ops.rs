//! Every expression and access, for every type and width.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rlx_ir::{CompareOp, DType};
use rlx_kernel::ir::Scalar::{self, Bool, F32, F64, I32, I64, U32, U64};
use rlx_kernel::ir::{Access, Binary, Expr, KernelBuilder, Type, Unary};

use super::domains::{Domain, anything, divisor, number, shift_count, small, small_or_nan};
use super::sweep::sweep;
use super::{access, any_nan, available, check, load, to_bytes, widest};
use crate::x86::supports_access;

const FLOATS: [Scalar; 2] = [F32, F64];
const INTEGERS: [Scalar; 4] = [I32, U32, I64, U64];
const NUMBERS: [Scalar; 6] = [I32, U32, I64, U64, F32, F64];
const BITS: [Scalar; 5] = [Bool, I32, U32, I64, U64];
const ALL: [Scalar; 7] = [Bool, I32, U32, I64, U64, F32, F64];
const RELATIONS: [CompareOp; 6] = {
    use CompareOp::*;
    [Eq, Ne, Lt, Le, Gt, Ge]
};

fn sweep_binary(ops: &[Binary], scalars: &[Scalar], right: Domain) {
    for &op in ops {
        for &scalar in scalars {
            sweep(&[(scalar, anything), (scalar, right)], scalar, 1, &|b, x, lanes| {
                b.expr(Expr::Binary(op, x[0], x[1]), scalar, lanes)
            });
        }
    }
}

#[test]
fn unary_ops_match_the_evaluator() {
    use Unary::*;
    let groups: [(&[Unary], &[Scalar]); 4] = [
        (&[Neg], &NUMBERS),
        (&[Abs], &[I32, I64, F32, F64]),
        (&[Not], &BITS),
        (&[Floor, Ceil, Round, Trunc, Sqrt], &FLOATS),
    ];
    for (ops, scalars) in groups {
        for (&op, &scalar) in ops.iter().flat_map(|op| scalars.iter().map(move |s| (op, s))) {
            sweep(&[(scalar, anything)], scalar, 1, &|b, x, lanes| {
                b.expr(Expr::Unary(op, x[0]), scalar, lanes)
            });
        }
    }
}

#[test]
fn arithmetic_matches_the_evaluator() {
    use Binary::*;
    sweep_binary(&[Add, Sub, Mul, Max, Min], &NUMBERS, anything);
    sweep_binary(&[Div, PickGreater, PickLess], &FLOATS, anything);
    sweep_binary(&[Div, Rem], &INTEGERS, divisor);
    for scalar in FLOATS {
        sweep(&[(scalar, anything), (scalar, small_or_nan)], scalar, 1, &|b, x, lanes| {
            b.expr(Expr::Scale(x[0], x[1]), scalar, lanes)
        });
    }
}

#[test]
fn logic_and_shifts_match_the_evaluator() {
    sweep_binary(&[Binary::And, Binary::Or, Binary::Xor], &BITS, anything);
    sweep_binary(&[Binary::ShiftLeft, Binary::ShiftRight], &INTEGERS, shift_count);
}

#[test]
fn rotations_and_their_near_misses_match_the_evaluator() {
    for scalar in [U32, U64, I32] {
        sweep(&[(scalar, anything)], scalar, 2, &|b, x, _| Some(b.builder.rotate_left(x[0], 13)));
    }
    for (other, down) in [(0, 18), (1, 19)] {
        sweep(&[(U32, anything as Domain); 2], U32, 8, &|b, x, lanes| {
            let [up, down] = [13, down].map(|n| b.builder.int(Type { scalar: U32, lanes }, n));
            let high = b.builder.binary(Binary::ShiftLeft, x[0], up);
            let low = b.builder.binary(Binary::ShiftRight, x[other], down);
            b.expr(Expr::Binary(Binary::Or, low, high), U32, lanes)
        });
    }
}

#[test]
fn trees_of_logic_match_the_evaluator() {
    for seed in 0..12 {
        let scalar = INTEGERS[seed as usize % INTEGERS.len()];
        sweep(&[(scalar, anything as Domain); 4], scalar, 4, &|b, x, _| {
            let mut rng = SmallRng::seed_from_u64(seed);
            let mut trees: Vec<_> = (0..6).map(|_| x[rng.random_range(0..x.len())]).collect();
            while trees.len() > 1 {
                let mut left = trees.swap_remove(rng.random_range(0..trees.len()));
                if rng.random() {
                    left = b.builder.unary(Unary::Not, left);
                }
                let op = [Binary::And, Binary::Or, Binary::Xor][rng.random_range(0..3)];
                let right = rng.random_range(0..trees.len());
                trees[right] = b.builder.binary(op, left, trees[right]);
            }
            trees.pop()
        });
    }
}

#[test]
fn multiply_adds_fold_any_negations() {
    for (scalar, signs) in FLOATS.into_iter().flat_map(|s| (0..8).map(move |signs| (s, signs))) {
        sweep(&[(scalar, anything as Domain); 3], scalar, 1, &|b, x, lanes| {
            let [p, q, r] = [0, 1, 2].map(|i| match signs >> i & 1 {
                1 => b.builder.unary(Unary::Neg, x[i]),
                _ => x[i],
            });
            b.expr(Expr::Fma(p, q, r), scalar, lanes)
        });
    }
}

#[test]
fn comparisons_match_the_evaluator() {
    for (op, scalar) in RELATIONS.into_iter().flat_map(|op| NUMBERS.map(|scalar| (op, scalar))) {
        sweep(&[(scalar, anything as Domain); 2], Bool, 1, &|b, x, lanes| {
            b.expr(Expr::Compare(op, x[0], x[1]), Bool, lanes)
        });
    }
}

#[test]
fn a_mask_of_any_width_selects_lanes_of_any_other() {
    for (number, scalar) in ALL.into_iter().enumerate() {
        let data = (scalar, anything as Domain);
        sweep(&[(Bool, anything), data, data], scalar, 1, &|b, x, lanes| {
            b.expr(Expr::Select(x[0], x[1], x[2]), scalar, lanes)
        });
        for (turn, compared) in [U32, I64, F32, F64].into_iter().enumerate() {
            let op = RELATIONS[(number + turn) % RELATIONS.len()];
            sweep(
                &[(compared, anything), (compared, anything), data],
                scalar,
                1,
                &|b, x, lanes| {
                    let mask = b.builder.compare(op, x[0], x[1]);
                    let otherwise = b.builder.int(Type { scalar, lanes }, turn as i64 % 2);
                    b.expr(Expr::Select(mask, x[2], otherwise), scalar, lanes)
                },
            );
        }
    }
}

#[test]
fn conversions_match_the_evaluator() {
    let fitting = |to: Scalar| -> Domain {
        match to {
            I32 => |rng, from| number(from, rng.random_range(-2e9..2e9)),
            U32 => |rng, from| number(from, rng.random_range(0.0..4e9)),
            I64 => |rng, from| number(from, rng.random_range(-9e18..9e18)),
            _ => |rng, from| number(from, rng.random_range(0.0..18e18)),
        }
    };
    for (from, to) in NUMBERS.into_iter().flat_map(|from| NUMBERS.map(|to| (from, to))) {
        let domain = if from.is_float() && to.is_integer() { fitting(to) } else { anything };
        sweep(&[(from, domain)], to, 1, &|b, x, lanes| b.expr(Expr::Convert(x[0]), to, lanes));
        if from.size() == to.size() {
            sweep(&[(from, anything)], to, 1, &|b, x, lanes| {
                b.expr(Expr::Bitcast(x[0]), to, lanes)
            });
        }
    }
    for dtype in [DType::F16, DType::BF16] {
        sweep(&[(F32, anything)], F32, 1, &|b, x, lanes| {
            b.expr(Expr::Narrow(dtype, x[0]), F32, lanes)
        });
    }
}

#[test]
fn lanes_can_be_taken_apart_and_put_together() {
    for scalar in ALL {
        sweep(&[(scalar, anything as Domain); 2], scalar, 2, &|b, x, lanes| {
            let reversed =
                (0..lanes).map(|n| b.expr(Expr::Extract(x[n / 3 % 2], lanes - 1 - n), scalar, 1));
            let reversed = reversed.collect::<Option<_>>()?;
            b.expr(Expr::Pack(reversed), scalar, lanes)
        });
        sweep(&[(scalar, anything)], scalar, 2, &|b, x, lanes| {
            let constants = (0..lanes).map(|n| b.builder.int(scalar, n as i64 % 3)).collect();
            let constants = b.expr(Expr::Pack(constants), scalar, lanes)?;
            let last = b.expr(Expr::Extract(x[0], lanes - 1), scalar, 1)?;
            let splat = b.expr(Expr::Splat(last), scalar, lanes)?;
            let op = if scalar == Bool { Binary::Xor } else { Binary::Sub };
            b.expr(Expr::Binary(op, splat, constants), scalar, lanes)
        });
    }
}

#[test]
fn folds_cover_every_lane_and_no_more() {
    use Binary::*;
    let numbers = NUMBERS.into_iter().flat_map(|scalar| {
        [(Add, small as Domain), (Mul, small), (Max, small_or_nan), (Min, small_or_nan)]
            .map(|(op, domain)| (op, scalar, domain))
    });
    for (op, scalar, domain) in numbers.chain([(And, Bool, small as Domain), (Or, Bool, small)]) {
        sweep(&[(scalar, domain)], scalar, 2, &|b, x, _| {
            let x = if op == Or { b.builder.unary(Unary::Not, x[0]) } else { x[0] };
            b.expr(Expr::Fold(op, x), scalar, 1)
        });
    }
}

#[test]
fn accesses_touch_only_the_lanes_below_their_bound() {
    for (isa, dtype) in available().into_iter().flat_map(|isa| DType::ALL.map(|dtype| (isa, dtype)))
    {
        let scalar = Scalar::holding(dtype);
        let exists =
            |&n: &usize| n <= widest(isa, scalar).lanes && supports_access(isa, dtype, n, false);
        for lanes in [1, 2, 4, 8, 16].into_iter().filter(exists) {
            let ty = Type { scalar, lanes };
            let mut b = KernelBuilder::new(I64);
            let arrays = [dtype, scalar.dtype()].map(|d| [false, true].map(|w| b.argument(d, w)));
            let params = [-3, 1, lanes as i64 - 1, 1 << 40];
            let mut bounds = vec![None];
            if supports_access(isa, dtype, lanes, true) {
                bounds.extend(params.map(|_| Some(b.param())));
                bounds.push(Some(b.int(I64, 1)));
            }
            for (number, bound) in bounds.into_iter().enumerate() {
                let mask = bound.map(|bound| match lanes {
                    1 => {
                        let zero = b.int(I64, 0);
                        b.compare(CompareOp::Gt, bound, zero)
                    }
                    _ => b.expr(Expr::LanesBelow(bound), ty.with(Bool)),
                });
                for (from, to) in [(0, 1), (1, 0)] {
                    let at = |array| Access { mask, ..access(array, None, number * 20 + 1) };
                    let value = load(&mut b, ty, at(arrays[from][0]));
                    b.store(at(arrays[to][1]), value);
                }
            }
            let kernel = b.finish();
            let mut rng = SmallRng::seed_from_u64(1);
            let buffers = kernel.arguments.iter().map(|argument| {
                let element = |_| match argument.dtype {
                    DType::Bool => rng.random_range(0..3) * 100,
                    DType::F32 => anything(&mut rng, F32),
                    _ => rng.random(),
                };
                to_bytes(argument.dtype, (0..128).map(element))
            });
            check(isa, &kernel, buffers.collect(), &params[..kernel.params], any_nan);
        }
    }
}
