//! Kernels whose threads part and meet, against the kernel IR's evaluator.

use rlx_ir::{CompareOp, DType};
use rlx_kernel::ir::{Access, Binary, Control, Form, Index, Kernel, KernelBuilder, Scalar, Val};

use super::*;
use crate::Profile;
use crate::memory::POISON;

/// A kernel that stores one i32 for each thread. `value` takes the member and the thread's number.
fn kernel(team: usize, value: impl FnOnce(&mut KernelBuilder, Val, Val) -> Val) -> Kernel {
    let mut b = KernelBuilder::new(Scalar::I32);
    let out = b.argument(DType::I32, true);
    let member = if team > 1 { b.team(team) } else { int(&mut b, 0) };
    let piece = b.expr(rlx_kernel::ir::Expr::Piece, Scalar::I32);
    let thread = b.index_value(&Index::from(member).plus(&piece.into(), team as i64));
    let value = value(&mut b, member, thread);
    b.store(Access::new(out, thread.into()), value);
    let kernel = b.finish();
    kernel.verify(Form::Scheduled).unwrap();
    kernel
}

fn int(b: &mut KernelBuilder, value: i64) -> Val {
    b.int(Scalar::I32, value)
}

fn with(b: &mut KernelBuilder, op: Binary, value: Val, constant: i64) -> Val {
    let constant = int(b, constant);
    b.binary(op, value, constant)
}

fn simulate(kernel: &Kernel, pieces: usize, elements: usize) -> Result<Vec<u8>, Stop> {
    let processor = Processor::gpu(&Profile::default().gpu);
    let mut bytes = vec![0; 4 * elements];
    let arguments = &[Extent { region: 0, bytes: 0..bytes.len() }];
    let regions = &mut [Region::Written(&mut bytes)];
    let call = Call { regions, arguments, params: &[], pieces: 0..pieces };
    Engine::default().launch(&processor, &Code::new(kernel, &processor), call, &|| Ok(()))?;
    Ok(bytes)
}

#[track_caller]
fn check(kernel: &Kernel, pieces: usize) {
    let mut expected = vec![0; 4 * pieces * kernel.team];
    (0..pieces).for_each(|piece| kernel.evaluate(&mut [&mut expected], &[], piece).unwrap());
    assert_eq!(simulate(kernel, pieces, pieces * kernel.team).unwrap(), expected);
}

#[test]
fn threads_leave_a_loop_one_by_one_and_keep_their_swapped_carries() {
    let fibonacci = kernel(1, |b, zero, thread| {
        let (one, steps) = (int(b, 1), with(b, Binary::Rem, thread, 7));
        let last = b.for_loop(zero, steps, &[zero, one], |b, step, pair| {
            let sum = b.binary(Binary::Add, pair[0], pair[1]);
            vec![b.binary(Binary::Add, sum, step), pair[0]]
        });
        b.binary(Binary::Sub, last[0], last[1])
    });
    check(&fibonacci, 300);
}

#[test]
fn branches_nest_in_a_loop_whose_length_depends_on_data() {
    let collatz = kernel(1, |b, zero, thread| {
        let (one, start) = (int(b, 1), with(b, Binary::Add, thread, 1));
        let test = |b: &mut KernelBuilder, state: &[Val]| b.compare(CompareOp::Gt, state[0], one);
        b.while_loop(&[start, zero], test, |b, state| {
            let low = with(b, Binary::And, state[0], 1);
            let is_even = b.compare(CompareOp::Eq, low, zero);
            let next = b.if_else(
                is_even,
                |b| vec![with(b, Binary::Div, state[0], 2)],
                |b| vec![b.index_value(&Index::constant(1).plus(&state[0].into(), 3))],
            );
            vec![next[0], with(b, Binary::Add, state[1], 1)]
        })[1]
    });
    check(&collatz, 40);
}

#[test]
fn teams_of_one_batch_have_their_own_scratch_folds_and_lengths() {
    for (team, pieces) in [(8, 35), (512, 2)] {
        let rotations = kernel(team, |b, member, thread| {
            let (shared, private) = (b.shared(DType::I32, team), b.scratch(DType::I32, 1));
            let piece = b.expr(rlx_kernel::ir::Expr::Piece, Scalar::I32);
            let (start, end) = (int(b, -1), with(b, Binary::Rem, piece, 3));
            let neighbour = with(b, Binary::Xor, member, 5);
            let own = || Access::new(private, Index::constant(0));
            b.store(own(), thread);
            b.for_loop(start, end, &[], |b, _, _| {
                let value = b.load(own());
                b.store(Access::new(shared, member.into()), value);
                b.barrier();
                let other = b.load(Access::new(shared, neighbour.into()));
                let total = b.team_fold(Binary::Add, value, 4);
                let next = b.binary(Binary::Sub, total, other);
                b.store(own(), next);
                b.barrier();
                Vec::new()
            });
            b.load(own())
        });
        check(&rotations, pieces);
    }
}

#[test]
fn scratch_that_was_never_written_holds_poison() {
    let unwritten = kernel(1, |b, _, _| {
        let scratch = b.scratch(DType::I32, 1);
        b.load(Access::new(scratch, Index::constant(0)))
    });
    assert_eq!(simulate(&unwritten, 2, 2).unwrap(), [POISON; 8]);
}

#[test]
fn an_access_outside_its_array_is_an_error() {
    let error = simulate(&kernel(1, |_, _, thread| thread), 6, 5).unwrap_err().to_string();
    assert!(error.starts_with("element 5 of ") && error.ends_with("but it has 5"), "{error}");
}
