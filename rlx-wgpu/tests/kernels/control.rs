//! Loops, branches and lane regions.

use rlx_ir::{CompareOp, DType};
use rlx_kernel::ir::{Access, Binary, Control, Index, LaneKind, Scalar};

use crate::case::{Case, Draft, Floats};

pub fn cases() -> Vec<(String, Case)> {
    let cases = [
        ("carries_that_swap_are_not_overwritten", swapping_carries()),
        ("threads_leave_a_while_loop_at_different_times", collatz()),
        ("nested_loops_and_lanes_multiply_matrices", product()),
    ];
    cases.map(|(name, case)| (name.to_owned(), case)).into()
}

/// Piece `n` takes `n - 2` steps, so the first three take none.
fn swapping_carries() -> Case {
    let mut draft = Draft::new(70);
    let b = &mut draft.builder;
    let [zero, one, two] = [0, 1, 2].map(|value| b.int(Scalar::I32, value));
    let last = b.for_loop(two, draft.piece, &[zero, one, two], |b, step, carries| {
        vec![carries[1], carries[0], b.binary(Binary::Add, carries[0], step)]
    });
    last.into_iter().for_each(|value| draft.output(value));
    draft.finish(Floats::Bits)
}

fn collatz() -> Case {
    let mut draft = Draft::new(100);
    let b = &mut draft.builder;
    let [zero, one, three] = [0, 1, 3].map(|value| b.int(Scalar::I32, value));
    let last = b.while_loop(
        &[draft.piece, zero],
        |b, carries| b.compare(CompareOp::Gt, carries[0], one),
        |b, carries| {
            let low_bit = b.binary(Binary::And, carries[0], one);
            let is_odd = b.compare(CompareOp::Eq, low_bit, one);
            let next = b.if_else(
                is_odd,
                |b| {
                    let tripled = b.binary(Binary::Mul, carries[0], three);
                    vec![b.binary(Binary::Add, tripled, one)]
                },
                |b| vec![b.binary(Binary::ShiftRight, carries[0], one)],
            );
            vec![next[0], b.binary(Binary::Add, carries[1], one)]
        },
    );
    draft.output(last[1]);
    draft.finish(Floats::Bits)
}

/// One row for each piece, one column for each lane. Small integers make every sum exact.
fn product() -> Case {
    let (rows, blocks, block, columns) = (9, 3, 4, 5);
    let matrix = |len: i64| -> Vec<u64> {
        (0..len).map(|i| ((i * 7 % 11 - 5) as f32).to_bits().into()).collect()
    };
    let mut draft = Draft::new(rows as usize);
    let left = draft.array(DType::F32, &matrix(rows * blocks * block), false);
    let right = draft.array(DType::F32, &matrix(blocks * block * columns), false);
    let result = draft.array(DType::F32, &matrix(rows * columns), true);
    let row: Index = draft.piece.into();
    let b = &mut draft.builder;
    let [start, outer_end, inner_end] = [0, blocks, block].map(|value| b.int(Scalar::I32, value));
    let zero = b.float(Scalar::F32, 0.0);
    let greatest = b.lanes(LaneKind::Copies, columns as usize, |b, column| {
        let sums = b.for_loop(start, outer_end, &[zero], |b, outer, sums| {
            b.for_loop(start, inner_end, sums, |b, inner, sums| {
                let depth = Index::from(inner).plus(&outer.into(), block);
                let x = b.load(Access::new(left, depth.clone().plus(&row, blocks * block)));
                let y = b.load(Access::new(right, Index::from(column).plus(&depth, columns)));
                vec![b.fma(x, y, sums[0])]
            })
        });
        b.store(Access::new(result, Index::from(column).plus(&row, columns)), sums[0]);
        vec![(Binary::Max, sums[0])]
    });
    draft.output(greatest[0]);
    draft.finish(Floats::Ulps(0))
}
