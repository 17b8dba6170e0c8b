//! Large launches, transfers, the order of work, and refusals.

use std::sync::Arc;

use rlx_ir::DType;
use rlx_kernel::Machine;
use rlx_kernel::ir::{Access, Binary, Control, Scalar, Val};
use rlx_runtime::{Cancel, Device as _};

use crate::Device;
use crate::case::{Case, Draft, Floats, elements, read};

type Test = fn(&Device);

pub const TESTS: [(&str, Test); 10] = [
    ("each_piece_of_a_launch_wider_than_the_grid_runs_once", wide_launch),
    ("each_piece_of_a_launch_in_several_submissions_runs_once", split_launch),
    ("a_launch_of_no_pieces_changes_nothing", empty_launch),
    ("each_launch_sees_the_one_before", many_launches),
    ("writes_and_launches_take_effect_in_order", interleaving),
    ("threads_share_a_device", threads),
    ("a_thread_finishes_the_iterations_that_the_target_promises", promised_iterations),
    ("a_loop_that_a_driver_would_cut_short_is_refused", endless_loop),
    ("f64_is_refused", double_precision),
    ("an_error_in_wgpu_is_returned_and_the_device_still_works", oversized_segment),
];

/// Each piece adds what `amount` gives to its own element, which starts at 0.
fn accumulate(pieces: usize, amount: impl FnOnce(&mut Draft) -> Val) -> Case {
    let mut draft = Draft::new(pieces);
    let access =
        Access::new(draft.array(DType::I32, &vec![0; pieces + 1], true), draft.piece.into());
    let amount = amount(&mut draft);
    let before = draft.builder.load(access.clone());
    let after = draft.builder.binary(Binary::Add, before, amount);
    draft.builder.store(access, after);
    draft.finish(Floats::Bits)
}

fn add_piece(pieces: usize) -> Case {
    accumulate(pieces, |draft| draft.piece)
}

/// Adds 1 to `start` in each of `steps` steps.
fn count_up(draft: &mut Draft, start: Val, steps: Val) -> Val {
    let [zero, one] = [0, 1].map(|value| draft.builder.int(Scalar::I32, value));
    let b = &mut draft.builder;
    b.for_loop(zero, steps, &[start], |b, _, sums| vec![b.binary(Binary::Add, sums[0], one)])[0]
}

/// Checks the element of each piece, and that the one after the last is still 0.
fn assert_sums(bytes: &[u8], expected: impl Fn(u64) -> u64) {
    let (sums, after) = bytes.split_at(bytes.len() - 4);
    let wrong = (0..).zip(elements(DType::I32, sums)).find(|&(piece, sum)| sum != expected(piece));
    assert_eq!(wrong, None, "a piece and its sum");
    assert_eq!(after, [0; 4]);
}

/// Its argument is also larger than the upload buffer.
fn wide_launch(device: &Device) {
    let sums = add_piece(65_535 * 64 + 1000).run(device, 1).unwrap();
    assert_sums(&sums[0], |piece| piece);
}

/// A loop whose length is loaded has to be taken for a long one, though it is not.
fn split_launch(device: &Device) {
    let pieces = 300_001;
    let case = accumulate(pieces, |draft| {
        let steps = draft.input(DType::I8, &vec![2; pieces]);
        count_up(draft, draft.piece, steps)
    });
    assert_sums(&case.run(device, 1).unwrap()[0], |piece| piece + 2);
}

fn empty_launch(device: &Device) {
    assert_eq!(add_piece(0).run(device, 1).unwrap(), [[0; 4]]);
}

fn many_launches(device: &Device) {
    assert_sums(&add_piece(130).run(device, 1100).unwrap()[0], |piece| 1100 * piece);
}

fn interleaving(device: &Device) {
    let (plan, slots) = add_piece(3).plan(device, 1100);
    let mut arena = device.load(&Arc::new(plan)).unwrap().allocate().unwrap();
    let address = slots[0].address().unwrap();
    // The long run is submitted in parts, which takes the upload buffer away between two writes.
    for (base, launches) in [(10u32, 1), (20, 1100), (30, 2)] {
        arena.write(address, &[0xff; 12]).unwrap();
        arena.run(0..launches, &[], &mut [], &Cancel::new()).unwrap();
        arena.write(address, &base.to_le_bytes().repeat(3)).unwrap();
        arena.run(0..2, &[], &mut [], &Cancel::new()).unwrap();
        let sums = read(arena.as_mut(), &slots).unwrap();
        assert_sums(&sums[0], |piece| u64::from(base) + 2 * piece);
        arena.wait().unwrap();
    }
}

fn threads(device: &Device) {
    std::thread::scope(|scope| {
        for thread in 1..=4 {
            scope.spawn(move || {
                for _ in 0..20 {
                    let sums = add_piece(100).run(device, thread).unwrap();
                    assert_sums(&sums[0], |piece| thread as u64 * piece);
                }
            });
        }
    });
}

fn promised_iterations(device: &Device) {
    let Machine::Gpu(target) = device.target().machine else { panic!("wgpu is a GPU") };
    let steps = target.thread_iterations as u64;
    let case = accumulate(70, |draft| {
        let steps = draft.input(DType::I32, &[steps; 70]);
        count_up(draft, draft.piece, steps)
    });
    assert_sums(&case.run(device, 1).unwrap()[0], |piece| piece + steps);
}

fn endless_loop(device: &Device) {
    let case = accumulate(1, |draft| {
        let steps = draft.builder.int(Scalar::I32, 100_000);
        count_up(draft, draft.piece, steps)
    });
    let message = case.run(device, 1).unwrap_err().to_string();
    let expected =
        "wgpu: a kernel needs 100001 loop iterations in one thread, and the limit is 65535";
    assert_eq!(message.lines().next(), Some(expected));
}

fn double_precision(device: &Device) {
    let mut draft = Draft::new(1);
    let value = draft.input(DType::F64, &[0]);
    draft.output(value);
    let error = draft.finish(Floats::Bits).run(device, 1).unwrap_err();
    assert_eq!(error.to_string(), "wgpu: internal error: this backend cannot run f64");
}

fn oversized_segment(device: &Device) {
    let (mut plan, _) = add_piece(1).plan(device, 1);
    plan.segments[0] = 1 << 60;
    let Err(error) = device.load(&Arc::new(plan)).unwrap().allocate() else {
        panic!("an exabyte was allocated")
    };
    let message = error.to_string();
    assert!(message.starts_with("wgpu: ") && message.contains("1152921504606846976"), "{message}");
    assert_sums(&add_piece(5).run(device, 1).unwrap()[0], |piece| piece);
}
