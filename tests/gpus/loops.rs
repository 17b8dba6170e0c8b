//! Loops and branches of launches on each GPU, in plans that are made by hand.

use std::sync::Arc;

use rlx::runtime::{Address, Launch, LibraryCall, Location, Offset, Segment, Slot, Thunk};
use rlx::{Cancel, CompareOp, DType, Name, Plan, Program, Target, Tensor, TensorType};
use rlx_kernel::ir::{Access, Binary, Expr, Kernel, KernelBuilder, Scalar};
use rlx_kernel::{Counter, Machine, Matrix, Product};
use rlx_testing::driver::Trial;

use crate::opened::{self, Opened};
use crate::stand_in::{self, Vendor};

const LANES: usize = 4;

pub fn trials() -> Vec<Trial> {
    let mut trials = opened::trials(&[
        ("nested_loops_see_each_of_their_counters", nested),
        ("a_long_loop_takes_few_submissions_and_no_readback", long),
        ("a_while_and_a_branch_follow_their_conditions", conditions),
        ("a_deadline_ends_a_long_loop", deadline),
    ]);
    trials.extend(stand_in::trials(&[
        ("a_loop_with_products_is_replayed_as_a_graph", graphs),
        ("a_team_can_have_all_the_shared_memory_of_its_target", large_shared),
    ]));
    trials
}

fn slot(id: usize, dtype: DType, elements: usize) -> Slot {
    let location = Location::Arena(Address { segment: Segment(0), offset: Offset(64 * id) });
    Slot { id, name: Name::default(), ty: TensorType::new(dtype, [elements]), location }
}

fn input() -> Slot {
    slot(0, DType::U32, LANES)
}

fn state() -> Slot {
    slot(1, DType::U32, LANES)
}

fn launch(b: KernelBuilder, slots: Vec<Slot>, counters: &[usize], pieces: usize) -> Thunk {
    let params = counters.iter().copied().map(Counter).collect();
    let kernel = Arc::new(b.finish());
    Thunk::Launch(Launch {
        kernel,
        label: String::new(),
        slots,
        params,
        pieces,
        cycles: 0.0,
        effort: Default::default(),
    })
}

fn copy(from: Slot, to: Slot) -> Thunk {
    let mut b = KernelBuilder::new(Scalar::I32);
    let (source, target) = (b.argument(from.ty.dtype, false), b.argument(to.ty.dtype, true));
    let piece = b.expr(Expr::Piece, Scalar::I32);
    let value = b.load(Access::new(source, piece.into()));
    b.store(Access::new(target, piece.into()), value);
    launch(b, vec![from, to], &[], LANES)
}

/// What `mix` does to one lane. The order of the values shows in the result.
fn mixed(state: u32, counters: &[usize]) -> u32 {
    counters.iter().fold(state, |state, &value| state.wrapping_mul(31).wrapping_add(value as u32))
}

fn mix(counters: &[usize]) -> Thunk {
    let mut b = KernelBuilder::new(Scalar::I32);
    let (array, piece) = (b.argument(DType::U32, true), b.expr(Expr::Piece, Scalar::I32));
    let (mut value, factor) = (b.load(Access::new(array, piece.into())), b.int(Scalar::U32, 31));
    for _ in counters {
        let counter = b.param();
        let (scaled, counter) =
            (b.binary(Binary::Mul, value, factor), b.bitcast(counter, Scalar::U32));
        value = b.binary(Binary::Add, scaled, counter);
    }
    b.store(Access::new(array, piece.into()), value);
    launch(b, vec![state()], counters, LANES)
}

/// Whether counter 0 is below the input's element at a position.
fn is_below(position: i64, condition: &Slot) -> Thunk {
    let mut b = KernelBuilder::new(Scalar::I32);
    let (bounds, result) = (b.argument(DType::U32, false), b.argument(DType::Bool, true));
    let (position, zero, counter) =
        (b.int(Scalar::I32, position), b.int(Scalar::I32, 0), b.param());
    let (bound, counter) =
        (b.load(Access::new(bounds, position.into())), b.bitcast(counter, Scalar::U32));
    let holds = b.compare(CompareOp::Lt, counter, bound);
    b.store(Access::new(result, zero.into()), holds);
    launch(b, vec![input(), condition.clone()], &[0], 1)
}

fn repeat(counter: usize, steps: usize, body: Vec<Thunk>) -> Thunk {
    Thunk::Repeat { name: Name::default(), counter: Counter(counter), steps, body }
}

/// Copies the input to the output, and then runs `thunk`.
fn program(gpu: &Opened, [input, output]: [Slot; 2], thunk: Thunk) -> Program {
    gpu.load(Plan {
        decisions: Default::default(),
        target: gpu.device.target().clone(),
        thunks: vec![copy(input.clone(), output.clone()), thunk],
        inputs: vec![input],
        outputs: vec![output],
        constants: Vec::new(),
        segments: vec![256],
        counters: 2,
    })
}

fn lanes(values: [u32; LANES]) -> [Tensor; 1] {
    [Tensor::new([LANES], &values).unwrap()]
}

/// The inner loop has whole blocks and some steps that are left, and its counter is read after it.
fn nested(gpu: Opened) {
    let inner = repeat(1, 150, vec![mix(&[0, 1]), mix(&[1])]);
    let empty = repeat(1, 0, vec![mix(&[0])]);
    let program = program(&gpu, [input(), state()], repeat(0, 3, vec![empty, inner, mix(&[1, 0])]));
    for first in [[0, 1, 2, 3], [9, 8, 7, 6]] {
        let outer_step = |state, outer| {
            let state = (0..150).fold(state, |state, inner| mixed(state, &[outer, inner, inner]));
            mixed(state, &[150, outer])
        };
        let expected = first.map(|state| (0..3).fold(state, outer_step));
        assert_eq!(program.run(&lanes(first)).unwrap(), lanes(expected));
    }
    let counts = program.resident(&lanes([0; LANES])).unwrap().run().unwrap();
    assert_eq!(counts.launches, 1 + 3 * 301);
}

fn long(gpu: Opened) {
    const STEPS: usize = 5000;
    let program = program(&gpu, [input(), state()], repeat(0, STEPS, vec![mix(&[0])]));
    let expected = [1, 2, 3, 4].map(|state| mixed(state, &Vec::from_iter(0..STEPS)));
    assert_eq!(program.run(&lanes([1, 2, 3, 4])).unwrap(), lanes(expected));
    let statistics = program.statistics().unwrap();
    assert_eq!((statistics.launches, statistics.readbacks), (1 + STEPS, 1));
    assert!(statistics.submissions <= 5, "{statistics:?}");
}

fn conditions(gpu: Opened) {
    let (more, is_early) = (slot(2, DType::Bool, 1), slot(3, DType::Bool, 1));
    let branch = Thunk::Branch {
        name: Name::default(),
        condition: is_early.clone(),
        then_thunks: vec![mix(&[0]), mix(&[0])],
        else_thunks: vec![mix(&[0])],
    };
    let thunk = Thunk::While {
        name: Name::default(),
        counter: Counter(0),
        test: vec![is_below(0, &more)],
        condition: more,
        body: vec![is_below(1, &is_early), branch],
    };
    let program = program(&gpu, [input(), state()], thunk);
    for (steps, early, seen) in [(4, 2, &[0, 0, 1, 1, 2, 3][..]), (0, 5, &[]), (2, 0, &[0, 1])] {
        let first = lanes([steps, early, 7, 8]);
        let expected = [steps, early, 7, 8].map(|state| mixed(state, seen));
        assert_eq!(program.run(&first).unwrap(), lanes(expected));
        let counts = program.resident(&first).unwrap().run().unwrap();
        assert_eq!(counts.launches, 2 + 2 * steps as usize + seen.len());
    }
}

/// That it loads and starts at all shows that nothing grows with the steps.
fn deadline(gpu: Opened) {
    let program = program(&gpu, [input(), state()], repeat(0, 1 << 40, vec![mix(&[0])]));
    let cancel = Cancel::after(std::time::Duration::from_millis(20)).unwrap();
    let error = program.until(&cancel).run(&lanes([0; LANES])).unwrap_err();
    assert!(matches!(error, rlx::runtime::Error::DeadlinePassed), "{error}");
    opened::assert_at_rest(&program);
}

/// Each step multiplies the state by the input twice, which adds 2 to its corner.
fn graphs(vendor: &'static Vendor) {
    let [shear, state, half] = [0, 1, 2].map(|id| slot(id, DType::F32, 4));
    let matrix = Matrix { start: 0, by_columns: false, leading: 2, batch_stride: 4 };
    let (left, right, result, dtype) = (matrix, matrix, matrix, DType::F32);
    let product = Product { dtype, batch: 1, rows: 2, depth: 2, columns: 2, left, right, result };
    let multiply = |from: &Slot, to: &Slot| {
        let (left, right, result) = (from.clone(), shear.clone(), to.clone());
        Thunk::Library(Box::new(LibraryCall { library: "library", product, left, right, result }))
    };
    let thunk = repeat(0, 5 * 64 + 3, vec![multiply(&state, &half), multiply(&half, &state)]);
    let program = program(&Opened::new(&vendor.options(0)).unwrap(), [shear, state], thunk);
    let tensor = |corner: f32| [Tensor::new([4], &[1.0, corner, 0.0, 1.0]).unwrap()];

    // Each block first runs as plain calls: one of the five whole ones, and the one for the rest.
    for (corner, graphs) in [(1.0, 4), (2.0, 6)] {
        let before = stand_in::graphs_launched();
        assert_eq!(program.run(&tensor(corner)).unwrap(), tensor(corner * 647.0));
        assert_eq!(stand_in::graphs_launched() - before, graphs);
    }
}

/// A team reverses its lanes through the far ends of two arrays that fill the target's shared memory.
fn reverse(target: &Target) -> Thunk {
    let Machine::Gpu(target) = target.machine else { panic!("it is a GPU") };
    assert!(target.shared_bytes > 48 << 10);
    let (mut b, len) = (KernelBuilder::new(Scalar::I32), target.shared_bytes / 8);
    let (array, member) = (b.argument(DType::U32, true), b.team(LANES));
    let [near, far] = [len - LANES, len - 1].map(|at| b.int(Scalar::I32, at as i64));
    let (own, opposite) = (b.binary(Binary::Add, near, member), b.binary(Binary::Sub, far, member));
    let [first, second] = [(); 2].map(|()| b.shared(DType::U32, len));
    let value = b.load(Access::new(array, member.into()));
    let doubled = b.binary(Binary::Add, value, value);
    b.store(Access::new(first, own.into()), value);
    b.store(Access::new(second, own.into()), doubled);
    b.barrier();
    let [x, y] = [first, second].map(|shared| b.load(Access::new(shared, opposite.into())));
    let sum = b.binary(Binary::Add, x, y);
    b.store(Access::new(array, member.into()), sum);
    launch(b, vec![state()], &[], 1)
}

/// The largest team has as much shared memory as a kernel may declare, and many folds beside it.
fn many_folds() -> Thunk {
    let mut b = KernelBuilder::new(Scalar::I32);
    let (array, member) = (b.argument(DType::U32, true), b.team(Kernel::MAX_TEAM));
    let (shared, mut value) =
        (b.shared(DType::U32, 10 << 10), b.load(Access::new(array, member.into())));
    for _ in 0..70 {
        let total = b.team_fold(Binary::Add, value, Kernel::MAX_TEAM);
        value = b.binary(Binary::Xor, value, total);
    }
    b.store(Access::new(shared, member.into()), value);
    b.barrier();
    let position = b.bitcast(value, Scalar::I32);
    let other = b.load(Access::new(shared, position.into()));
    b.store(Access::new(array, member.into()), other);
    launch(b, vec![state()], &[], 1)
}

/// Kernels with counters and with large shared arrays, for the real compilers.
pub fn kernels(target: &Target) -> [Arc<Kernel>; 3] {
    [mix(&[0, 1]), reverse(target), many_folds()].map(|thunk| match thunk {
        Thunk::Launch(launch) => launch.kernel,
        _ => unreachable!("all are launches"),
    })
}

fn large_shared(vendor: &'static Vendor) {
    let gpu = Opened::new(&vendor.options(0)).unwrap();
    let program = program(&gpu, [input(), state()], reverse(gpu.device.target()));
    assert_eq!(program.run(&lanes([1, 2, 3, 4])).unwrap(), lanes([12, 9, 6, 3]));
}
