//! The rules of teams and of wide accesses, on kernels that are written out.

use rlx_ir::{CompareOp, DType};
use rlx_kernel::ir::{
    Access, Array, Binary, Control, Expr, Fault, Form, Index, Kernel, KernelBuilder, Scalar, Stmt,
    Val,
};

use super::{expanded, statements};

/// Each of four members stores what `build` gives for its number.
fn team(build: impl FnOnce(&mut KernelBuilder, Val) -> Val) -> Kernel {
    let mut builder = KernelBuilder::new(Scalar::I32);
    let (out, member) = (builder.argument(DType::I32, true), builder.team(4));
    let value = build(&mut builder, member);
    builder.store(Access::new(out, member.into()), value);
    builder.finish()
}

fn run(kernel: &Kernel) -> Result<[u8; 4], Fault> {
    let mut bytes = [0; 16];
    expanded(kernel).evaluate(&mut [&mut bytes], &[], 0)?;
    Ok([0, 4, 8, 12].map(|position| bytes[position]))
}

fn reversal(has_barrier: bool) -> Kernel {
    team(|b, member| {
        let shared = b.shared(DType::I32, 4);
        b.store(Access::new(shared, member.into()), member);
        if has_barrier {
            b.barrier();
        }
        b.load(Access::new(shared, Index::constant(3).plus(&member.into(), -1)))
    })
}

#[test]
fn members_exchange_values_across_a_barrier() {
    assert_eq!(run(&reversal(true)), Ok([3, 2, 1, 0]));
}

#[test]
fn a_missing_barrier_is_a_race() {
    let race = Fault::Race { array: Array::Scratch(0), position: 3, first: 3, second: 0 };
    assert_eq!(run(&reversal(false)), Err(race));
}

#[test]
fn a_team_fold_gives_each_group_its_total() {
    assert_eq!(run(&team(|b, member| b.team_fold(Binary::Add, member, 2))), Ok([1, 1, 5, 5]));
}

#[test]
fn a_barrier_that_some_members_skip_is_malformed() {
    let in_branch = team(|b, member| {
        let zero = b.int(Scalar::I32, 0);
        let is_first = b.compare(CompareOp::Eq, member, zero);
        let wait = |b: &mut KernelBuilder| {
            b.barrier();
            Vec::new()
        };
        b.if_else(is_first, wait, |_| Vec::new());
        member
    });
    let in_loop = team(|b, member| {
        let zero = b.int(Scalar::I32, 0);
        b.for_loop(zero, member, &[zero], |b, _, x| vec![b.team_fold(Binary::Max, x[0], 4)])[0]
    });
    for kernel in [in_branch, in_loop] {
        let error = kernel.verify(Form::Scheduled).unwrap_err().to_string();
        assert!(error.contains("which is not uniform"), "{error}");
    }
}

/// The lanes of each load, when `x[stride * piece + offset]` is added up for some offsets.
fn load_widths(stride: i64, offsets: std::ops::Range<i64>, stores_between: bool) -> Vec<usize> {
    let mut b = KernelBuilder::new(Scalar::I32);
    let (x, piece) = (b.argument(DType::F32, true), b.expr(Expr::Piece, Scalar::I32));
    let mut total = b.float(Scalar::F32, 0.0);
    for offset in offsets {
        let element = b.load(Access::new(x, Index::constant(offset).plus(&piece.into(), stride)));
        total = b.binary(Binary::Add, total, element);
        if stores_between {
            b.store(Access::new(x, Index::constant(1)), total);
        }
    }
    b.store(Access::new(x, Index::constant(0)), total);
    let kernel = expanded(&b.finish());
    let loads = statements(&kernel.body).into_iter().filter_map(|stmt| match stmt {
        Stmt::Let(value, Expr::Load(_)) => Some(kernel.ty(*value).lanes),
        _ => None,
    });
    loads.collect()
}

#[test]
fn accesses_are_only_as_wide_as_their_alignment() {
    assert_eq!(load_widths(8, 0..8, false), [4, 4]);
    assert_eq!(load_widths(8, 1..9, false), [1, 2, 4, 1]);
    assert_eq!(load_widths(6, 0..4, false), [2, 2]);
    assert_eq!(load_widths(5, 0..4, false), [1; 4]);
}

#[test]
fn loads_do_not_pass_a_store_to_their_array() {
    assert_eq!(load_widths(8, 0..4, true), [1; 4]);
}
