//! Every emitter against the kernel evaluator, on random kernels and on the cases that they miss.

mod data;
mod harness;
mod random;
mod strides;

use harness::Case;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rlx_cpu::Emitter;
use rlx_ir::DType;
use rlx_kernel::ir::{
    Access, Array, Binary, Control, Expr, Index, KernelBuilder, LaneKind, Scalar, Val,
};

/// The number of random kernels in each test. `RLX_SEEDS=FROM..TO` asks for others.
fn seeds(count: u64) -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("RLX_SEEDS") else { return 0..count };
    let (from, to) = range.split_once("..").expect("RLX_SEEDS is FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

/// Element `lane + offset` of an array.
fn element(array: Array, lane: Val, offset: i64) -> Access {
    Access::new(array, Index { offset, ..lane.into() })
}

/// Runs `body` in a vector region, in a loop that covers `blocks * lanes` positions.
fn for_each(
    builder: &mut KernelBuilder,
    (blocks, lanes): (i64, usize),
    body: impl FnOnce(&mut KernelBuilder, Val),
) {
    let (start, end) = (builder.int(Scalar::I64, 0), builder.int(Scalar::I64, blocks));
    builder.for_loop(start, end, &[], |builder, block, _| {
        builder.lanes(LaneKind::Vector, lanes, |builder, lane| {
            let position =
                builder.index_value(&Index::from(lane).plus(&block.into(), lanes as i64));
            body(builder, position);
            Vec::new()
        })
    });
}

#[test]
fn vector_forms_of_random_kernels_match_the_scheduled_form() {
    for seed in seeds(60) {
        let case = random::case(seed, 30, true);
        for vector_bytes in [0, 16, 32, 64] {
            case.check_vector_form(vector_bytes, &format!("seed {seed}"));
        }
    }
}

#[test]
fn random_kernels_match_the_evaluator() {
    for emitter in harness::emitters() {
        // Narrow vectors make more code, and Cranelift is slow in a debug build.
        for seed in seeds(if emitter == Emitter::Portable { 24 } else { 64 }) {
            random::case(seed, 20, emitter.target(1).has_scale)
                .check(emitter, &format!("seed {seed}"));
        }
    }
}

#[test]
fn more_carries_than_registers_rotate() {
    const CARRIES: usize = 36;
    for (dtype, lanes) in [(DType::F32, 4), (DType::Bool, 4), (DType::I64, 1), (DType::F64, 1)] {
        let mut builder = KernelBuilder::new(Scalar::I64);
        let (input, output) = (builder.argument(dtype, false), builder.argument(dtype, true));
        let (start, steps) = (builder.int(Scalar::I64, 0), builder.param());
        let op = if dtype == DType::Bool { Binary::Xor } else { Binary::Sub };
        for_each(&mut builder, (1, lanes), |builder, lane| {
            let row = |array, carry: usize| element(array, lane, (carry * lanes) as i64);
            let initial: Vec<Val> =
                (0..CARRIES).map(|carry| builder.load(row(input, carry))).collect();
            let last = builder.for_loop(start, steps, &initial, |builder, _, current| {
                let mut next = current.to_vec();
                next[5] = builder.binary(op, current[5], current[20]);
                next.rotate_left(1);
                next
            });
            for (carry, value) in last.into_iter().enumerate() {
                builder.store(row(output, carry), value);
            }
        });
        let mut rng = SmallRng::seed_from_u64(1);
        let buffers = vec![data::buffer(&mut rng, dtype, CARRIES * lanes); 2];
        Case { kernel: builder.finish(), buffers, params: vec![7] }.check_everywhere(dtype.name());
    }
}

#[test]
fn half_floats_widen_exactly_and_round_to_even() {
    for (dtype, dropped_bits) in [(DType::F16, 13), (DType::BF16, 16)] {
        let mut builder = KernelBuilder::new(Scalar::I64);
        let halves = builder.argument(dtype, false);
        let (wide, rounded) = (builder.argument(DType::F32, true), builder.argument(dtype, true));
        // Every exponent, with the fractions at both ends.
        let ends = |bits: &u16| matches!(bits & 0x7f, 0 | 1 | 0x7e | 0x7f);
        let patterns: Vec<u8> = (0..=u16::MAX).filter(ends).flat_map(u16::to_le_bytes).collect();
        let count = patterns.len() as i64 / 2;
        for_each(&mut builder, (count / 16, 16), |builder, position| {
            let x = builder.load(element(halves, position, 0));
            builder.store(element(wide, position, 0), x);
            let bits = builder.bitcast(x, Scalar::U32);
            for (row, nudge) in (0..).zip([-1, 0, 1]) {
                let near_tie = builder.int(Scalar::U32, (1 << (dropped_bits - 1)) + nudge);
                let near_tie = builder.binary(Binary::Or, bits, near_tie);
                let near_tie = builder.bitcast(near_tie, Scalar::F32);
                let narrowed = builder.expr(Expr::Narrow(dtype, near_tie), Scalar::F32);
                builder.store(element(rounded, position, row * count), near_tie);
                builder.store(element(wide, position, (row + 1) * count), narrowed);
            }
        });
        let outputs = [vec![0; patterns.len() * 8], vec![0; patterns.len() * 3]];
        let buffers = [patterns].into_iter().chain(outputs).collect();
        Case { kernel: builder.finish(), buffers, params: vec![] }.check_everywhere(dtype.name());
    }
}

#[test]
fn lanes_compare_with_the_ends_of_the_integers() {
    let mut builder = KernelBuilder::new(Scalar::I64);
    let (input, output) =
        (builder.argument(DType::I64, false), builder.argument(DType::Bool, true));
    let mut len = 0;
    for_each(&mut builder, (1, 5), |builder, lane| {
        let ends = [0, 1].map(|end| builder.load(Access::new(input, Index::constant(end))));
        let shifted = builder.index_value(&Index { offset: -2, ..lane.into() });
        let wraps = builder.binary(Binary::Add, ends[1], shifted);
        for op in random::COMPARISONS {
            for (a, b) in [(shifted, ends[0]), (ends[1], shifted), (wraps, ends[1])] {
                let holds = builder.compare(op, a, b);
                builder.store(element(output, lane, len), holds);
                len += 5;
            }
        }
    });
    let ends = [i64::MIN, i64::MAX].into_iter().flat_map(i64::to_le_bytes).collect();
    let buffers = vec![ends, vec![0; len as usize]];
    Case { kernel: builder.finish(), buffers, params: vec![] }.check_everywhere("ends");
}

#[test]
fn dead_lanes_do_not_divide_by_zero() {
    let mut builder = KernelBuilder::new(Scalar::I64);
    let (input, output) = (builder.argument(DType::I32, false), builder.argument(DType::I32, true));
    for_each(&mut builder, (1, 3), |builder, lane| {
        let (hundred, divisor) =
            (builder.int(Scalar::I32, 100), builder.load(element(input, lane, 0)));
        let quotient = builder.binary(Binary::Div, hundred, divisor);
        builder.store(element(output, lane, 0), quotient);
    });
    let buffers = vec![[3, -7, 100].into_iter().flat_map(i32::to_le_bytes).collect(); 2];
    Case { kernel: builder.finish(), buffers, params: vec![] }.check_everywhere("division");
}

#[test]
fn an_unknown_emitter_is_named_in_the_error() {
    assert_eq!("avx2".parse::<Emitter>().unwrap(), Emitter::Avx2);
    let error = "neon".parse::<Emitter>().unwrap_err().to_string();
    assert_eq!(error, "unknown emitter \"neon\": expected avx512, avx2 or portable");
}

#[test]
fn scratch_that_cannot_be_addressed_is_refused() {
    let mut builder = KernelBuilder::new(Scalar::I64);
    builder.scratch(DType::F64, usize::MAX / 4);
    let error = Emitter::best().compile(&builder.finish()).unwrap_err().to_string();
    assert_eq!(error, "a kernel needs more than the limit of 1073741824 bytes of scratch");
}
