//! Shows that the stand-in catches the mistakes that it exists for, by making them on purpose.

use std::sync::Arc;

use rlx::runtime::Thunk;
use rlx::{Graph, Options, Tensor};
use rlx_kernel::ir::{Access, Array, Block, Expr, Stmt};
use rlx_testing::driver::Trial;

use crate::opened::Opened;
use crate::runs::inputs_of;
use crate::stand_in::{self, IGNORING_WAITS, Vendor};

/// Its kernel stages tiles of the operands in shared memory, more than once.
pub const PRODUCT: &str =
    "rlx 1\ninput a: f32[128,96]\ninput b: f32[96,128]\nc = dot(a, b) contract=[1:0]\noutput c";

/// Its result fills the end of the arena.
const NEGATION: &str = "rlx 1\ninput x: f32[16]\ny = neg(x)\noutput y";

pub fn trials() -> Vec<Trial> {
    stand_in::trials(&[
        ("catches_each_removed_barrier", removed_barrier),
        ("catches_a_removed_wait", removed_wait),
        ("catches_a_store_that_is_off_by_one", store_off_by_one),
        ("catches_an_index_into_shared_memory_that_is_off_by_one", shared_off_by_one),
    ])
}

fn edit_blocks(block: &mut Block, edit: &mut dyn FnMut(&mut Vec<Stmt>)) {
    edit(&mut block.stmts);
    for stmt in &mut block.stmts {
        match stmt {
            Stmt::For { body, .. } | Stmt::While { body, .. } => edit_blocks(body, edit),
            Stmt::Lanes(lanes) => edit_blocks(&mut lanes.body, edit),
            Stmt::If { then_block, else_block, .. } => {
                edit_blocks(then_block, edit);
                edit_blocks(else_block, edit);
            }
            _ => {}
        }
    }
}

/// Whether a graph still gives the CPU's result after an edit to each list of its statements.
fn survives(
    source: &str,
    options: &Options,
    edit: &mut dyn FnMut(&mut Vec<Stmt>),
) -> Result<bool, String> {
    let graph: Graph = source.parse().unwrap();
    let gpu = Opened::new(options).unwrap();
    let mut plan = rlx::plan_for(&graph, gpu.device.target(), options).unwrap();
    for thunk in &mut plan.thunks {
        if let Thunk::Launch(launch) = thunk {
            edit_blocks(&mut Arc::make_mut(&mut launch.kernel).body, edit);
        }
    }
    let inputs: Vec<Tensor> = inputs_of(&graph);
    let outputs = gpu.load(plan).run(&inputs);
    let expected = rlx::compile(&graph, &Options::default()).unwrap().run(&inputs).unwrap();
    Ok(rlx_testing::compare(&outputs.map_err(|error| error.to_string())?, &expected).is_ok())
}

fn removed_barrier(vendor: &Vendor) {
    let mut barriers = 0;
    let mut count = |stmts: &mut Vec<Stmt>| {
        barriers += stmts.iter().filter(|stmt| **stmt == Stmt::Barrier).count();
    };
    assert_eq!(survives(PRODUCT, &vendor.options(0), &mut count), Ok(true));
    assert!(barriers >= 2, "one orders the reads after the writes, and one the next writes");
    for removed in 0..barriers {
        for &number in vendor.working {
            let mut seen = 0..;
            let mut remove = |stmts: &mut Vec<Stmt>| {
                stmts.retain(|stmt| *stmt != Stmt::Barrier || seen.next() != Some(removed));
            };
            let outcome = survives(PRODUCT, &vendor.options(number), &mut remove);
            assert_eq!(outcome, Ok(false), "barrier {removed}, device {number}");
        }
    }
}

fn removed_wait(vendor: &Vendor) {
    assert_eq!(survives(NEGATION, &vendor.options(0), &mut |_| {}), Ok(true));
    assert_eq!(survives(NEGATION, &vendor.options(IGNORING_WAITS), &mut |_| {}), Ok(false));
}

fn shift(stmts: &mut [Stmt], is_chosen: fn(&Access, bool) -> bool) {
    for stmt in stmts {
        match stmt {
            Stmt::Store(access, _) if is_chosen(access, true) => access.index.offset += 1,
            Stmt::Let(_, Expr::Load(access)) if is_chosen(access, false) => {
                access.index.offset += 1
            }
            _ => {}
        }
    }
}

fn store_off_by_one(vendor: &Vendor) {
    let edit = &mut |stmts: &mut Vec<Stmt>| shift(stmts, |_, is_store| is_store);
    let error = survives(NEGATION, &vendor.options(0), edit).unwrap_err();
    assert!(error.contains("a kernel reaches outside the device's allocations"), "{error}");
}

/// Where the mistake stays within an array, the result shows it.
fn shared_off_by_one(vendor: &Vendor) {
    let is_shared_load =
        |access: &Access, is_store: bool| !is_store && matches!(access.array, Array::Scratch(_));
    let edit = &mut |stmts: &mut Vec<Stmt>| shift(stmts, is_shared_load);
    assert_ne!(survives(PRODUCT, &vendor.options(0), edit), Ok(true));
}
