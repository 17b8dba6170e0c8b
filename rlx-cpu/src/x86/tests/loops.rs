//! Loops and branches: that they are right under pressure, and what their code looks like.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use rlx_ir::{CompareOp, DType};
use rlx_kernel::ir::Scalar::{Bool, F32, I64};
use rlx_kernel::ir::{Binary, Control, Expr, Index, Kernel, KernelBuilder, Type, Unary, Val};

use super::{access, any_nan, available, check, compile, load, random_floats, to_bytes, widest};
use crate::x86::Isa;

/// The instructions of the first loop to end, which is an innermost one.
fn inner_loop(isa: Isa, kernel: &Kernel) -> Vec<Instruction> {
    let code = compile(isa, kernel);
    let mut decoded = Vec::new();
    for instruction in Decoder::new(64, &code, DecoderOptions::NONE) {
        decoded.push(instruction);
        let target = instruction.near_branch_target();
        if instruction.op0_kind() == OpKind::NearBranch64 && target <= instruction.ip() {
            assert_eq!(target % 64, 0, "the loop is aligned");
            decoded.retain(|instruction| instruction.ip() >= target);
            return decoded;
        }
    }
    panic!("there is no loop");
}

fn count(code: &[Instruction], matches: impl Fn(&Instruction) -> bool) -> usize {
    code.iter().filter(|instruction| matches(instruction)).count()
}

fn uses_stack(instruction: &Instruction) -> bool {
    instruction.memory_base() == Register::RSP
}

fn stores_to_stack(instruction: &Instruction) -> bool {
    uses_stack(instruction) && instruction.op0_kind() == OpKind::Memory
}

/// `c0 + x * (c1 + x * ...)`
fn polynomial(b: &mut KernelBuilder, x: Val, degree: usize) -> Val {
    let ty = b.ty(x);
    (0..degree).fold(b.float(ty, 0.125), |sum, power| {
        let coefficient = b.float(ty, 0.1 / (power + 2) as f64);
        b.fma(sum, x, coefficient)
    })
}

/// Two tiles of a product whose depth is the parameter, each followed by a polynomial.
fn product(ty: Type, rows: usize, columns: usize) -> Kernel {
    let mut b = KernelBuilder::new(I64);
    let [left, right, out] = [false, false, true].map(|written| b.argument(DType::F32, written));
    let depth = b.param();
    let width = columns * ty.lanes;
    let [zero, tiles, stride, tile_len] = [0, 2, width, rows * width].map(|n| b.int(I64, n as i64));
    b.for_loop(zero, tiles, &[], |b, tile, _| {
        let initial = vec![b.float(ty, 0.0); rows * columns];
        let sums = b.for_loop(zero, depth, &initial, |b, k, sums| {
            let row = Some(b.binary(Binary::Mul, k, stride));
            let weights: Vec<Val> =
                (0..columns).map(|j| load(b, ty, access(right, row, j * ty.lanes))).collect();
            let mut next = Vec::new();
            for (i, sums) in sums.chunks(columns).enumerate() {
                let x = b.load(access(left, Some(k), i * 8));
                let x = b.expr(Expr::Splat(x), ty);
                next.extend(weights.iter().zip(sums).map(|(&w, &sum)| b.fma(x, w, sum)));
            }
            next
        });
        let start = Some(b.binary(Binary::Mul, tile, tile_len));
        let results: Vec<Val> = sums.iter().map(|&sum| polynomial(b, sum, 3)).collect();
        for (position, (&sum, result)) in sums.iter().zip(results).enumerate() {
            let result = b.binary(Binary::Mul, sum, result);
            b.store(access(out, start, position * ty.lanes), result);
        }
        Vec::new()
    });
    b.finish()
}

#[test]
fn a_product_loop_has_no_moves_and_no_stack_traffic() {
    for (isa, rows, columns) in [(Isa::Avx512, 6, 4), (Isa::Avx2, 4, 3), (Isa::Avx2, 6, 2)] {
        let kernel = product(widest(isa, F32), rows, columns);
        let code = inner_loop(isa, &kernel);
        let of = |mnemonic| count(&code, |instruction| instruction.mnemonic() == mnemonic);
        assert_eq!(count(&code, uses_stack), 0);
        assert_eq!(of(Mnemonic::Vfmadd231ps), rows * columns);
        assert_eq!((of(Mnemonic::Vbroadcastss), of(Mnemonic::Vmovups)), (rows, columns));
        // The rest are the row's position, the count, its test and the jump.
        assert_eq!(code.len(), rows * columns + rows + columns + 4);
        for depth in [0, 1, 7].into_iter().filter(|_| available().contains(&isa)) {
            check(isa, &kernel, [64, 512, 768].map(random_floats).into(), &[depth], any_nan);
        }
    }
}

/// Carries that each step through a polynomial with invariants of their own, and through a slow
/// path of high pressure when a lane passes `limit`.
fn recurrence(ty: Type, carries: usize, invariants: usize, limit: Option<f64>) -> Kernel {
    let mut b = KernelBuilder::new(I64);
    let [input, out] = [false, true].map(|written| b.argument(DType::F32, written));
    let mut vectors = (0..).map(|n| load(&mut b, ty, access(input, None, n)));
    let initial: Vec<Val> = vectors.by_ref().take(carries).collect();
    let weights: Vec<Val> = vectors.take(carries * invariants).collect();
    let [start, end] = [0, 9].map(|n| b.int(I64, n));
    let last = b.for_loop(start, end, &initial, |b, step, current| {
        let advance = |(&state, weights): (&Val, &[Val])| {
            let x = load(b, ty, access(input, Some(step), 0));
            let x = weights.iter().fold(x, |sum, &weight| b.fma(state, weight, sum));
            let fast = polynomial(b, x, 4);
            let Some(limit) = limit else { return fast };
            let limit = b.float(ty, limit);
            let is_large = b.compare(CompareOp::Gt, x, limit);
            let any = b.expr(Expr::Fold(Binary::Or, is_large), Bool);
            let slow = |b: &mut KernelBuilder| {
                let root = b.unary(Unary::Sqrt, x);
                let terms: Vec<Val> = (1..40).map(|degree| polynomial(b, root, degree)).collect();
                let sum = terms.into_iter().rfold(x, |sum, term| b.binary(Binary::Min, sum, term));
                vec![b.select(is_large, sum, fast)]
            };
            b.if_else(any, slow, |_| vec![fast])[0]
        };
        current.iter().zip(weights.chunks(invariants)).map(advance).collect()
    });
    for (position, value) in last.into_iter().enumerate() {
        b.store(access(out, None, position * ty.lanes), value);
    }
    b.finish()
}

#[test]
fn loops_with_more_values_than_registers_are_right() {
    for isa in available() {
        for ty in [F32.into(), widest(isa, F32)] {
            let limit = ty.is_vector().then_some(0.9);
            for (carries, invariants, limit) in [(40, 2, None), (150, 1, None), (5, 9, limit)] {
                let buffers = [400, carries * ty.lanes].map(random_floats);
                check(
                    isa,
                    &recurrence(ty, carries, invariants, limit),
                    buffers.into(),
                    &[],
                    any_nan,
                );
            }
        }
    }
}

#[test]
fn invariants_that_do_not_fit_are_memory_operands() {
    for isa in [Isa::Avx512, Isa::Avx2] {
        let code = inner_loop(isa, &recurrence(widest(isa, F32), 8, 6, None));
        assert!(count(&code, |i| uses_stack(i) && i.mnemonic() == Mnemonic::Vfmadd231ps) > 16);
        assert_eq!(count(&code, stores_to_stack), 0);
        // One load of the input, and for each carry a move of it and a first coefficient.
        let is_fma = |i: &Instruction| format!("{:?}", i.mnemonic()).starts_with("Vfmadd");
        assert!(count(&code, |i| !is_fma(i)) <= 1 + 8 * 2 + 3);
    }
}

#[test]
fn a_cold_branch_spills_nothing_on_the_hot_path() {
    for (isa, carries) in [(Isa::Avx512, 8), (Isa::Avx2, 3)] {
        let code = inner_loop(isa, &recurrence(widest(isa, F32), carries, 2, Some(0.9)));
        assert_eq!(count(&code, stores_to_stack), 0);
        assert_eq!(count(&code, uses_stack), 0);
        assert_eq!(count(&code, |i| matches!(i.mnemonic(), Mnemonic::Jmp | Mnemonic::Vminps)), 0);
    }
}

#[test]
fn carries_that_rotate_survive_nested_loops_and_branches() {
    let mut b = KernelBuilder::new(I64);
    let arrays: Vec<_> = (0..24).map(|_| b.argument(DType::I64, true)).collect();
    let scratch = [3, 8].map(|len| b.scratch(DType::I64, len))[1];
    let [one, seven] = [1, 7].map(|n| b.int(I64, n));
    let (steps, piece) = (b.param(), b.expr(Expr::Piece, I64));
    let initial: Vec<Val> = arrays.iter().map(|&array| b.load(access(array, None, 0))).collect();
    let last = b.for_loop(one, steps, &initial, |b, step, current| {
        b.store(access(scratch, Some(step), 0), current[3]);
        b.prefetch(arrays[0], Index { offset: 1 << 20, ..step.into() });
        let goes_on =
            |b: &mut KernelBuilder, inner: &[Val]| b.compare(CompareOp::Lt, inner[0], piece);
        b.while_loop(&[&[step], current].concat(), goes_on, |b, inner| {
            let rest = b.binary(Binary::Rem, inner[1], seven);
            let is_low = b.compare(CompareOp::Le, rest, one);
            let saved = b.load(access(scratch, Some(step), 0));
            let mix =
                |b: &mut KernelBuilder| vec![b.binary(Binary::Add, inner[2], saved), inner[1]];
            let pair = b.if_else(is_low, mix, |b| vec![inner[1], b.unary(Unary::Not, rest)]);
            for (&array, &value) in arrays.iter().zip(&inner[1..]) {
                b.store(access(array, Some(inner[0]), 0), value);
            }
            [&[b.binary(Binary::Add, inner[0], one)], &inner[3..], &pair].concat()
        })[1..]
            .to_vec()
    });
    for (&array, value) in arrays.iter().zip(last) {
        b.store(access(array, None, 0), value);
    }
    let kernel = b.finish();
    for (isa, steps) in available().into_iter().flat_map(|isa| [-1, 2, 8].map(|n| (isa, n))) {
        let buffers = (0..24).map(|n| to_bytes(DType::I64, [n * 1_000_003; 8]));
        check(isa, &kernel, buffers.collect(), &[steps], any_nan);
    }
}
