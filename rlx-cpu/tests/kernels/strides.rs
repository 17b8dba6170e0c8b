//! Accesses that become shuffles, in buffers that end with the last element that they want.

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rlx_ir::DType;
use rlx_kernel::ir::{Access, Control, Index, KernelBuilder, LaneKind, Scalar};

use crate::data;
use crate::harness::Case;

/// One of each size, and each that a register holds in another form.
const TYPES: [DType; 6] = [DType::F32, DType::I64, DType::I8, DType::BF16, DType::F16, DType::Bool];

/// Copies a grid of `[copies, lanes]` elements, given how far apart they are in each array.
fn check_copy(counts: [usize; 2], from: [i64; 2], to: [i64; 2]) {
    let mut rng = SmallRng::seed_from_u64(0);
    let (mut builder, mut buffers) = (KernelBuilder::new(Scalar::I64), Vec::new());
    let reaches = |strides: [i64; 2]| [0, 1].map(|axis| strides[axis] * (counts[axis] as i64 - 1));
    for dtype in TYPES {
        let (input, output) = (builder.argument(dtype, false), builder.argument(dtype, true));
        for strides in [from, to] {
            let len = 1 + reaches(strides).map(i64::unsigned_abs).iter().sum::<u64>();
            buffers.push(data::buffer(&mut rng, dtype, len as usize));
        }
        builder.lanes(LaneKind::Copies, counts[0], |builder, copy| {
            builder.lanes(LaneKind::Vector, counts[1], |builder, lane| {
                let index = |strides: [i64; 2]| {
                    let first =
                        Index::constant(reaches(strides).iter().map(|reach| -reach.min(&0)).sum());
                    first.plus(&copy.into(), strides[0]).plus(&lane.into(), strides[1])
                };
                let element = builder.load(Access::new(input, index(from)));
                builder.store(Access::new(output, index(to)), element);
                Vec::new()
            });
            Vec::new()
        });
    }
    let (case, name) = (
        Case { kernel: builder.finish(), buffers, params: vec![] },
        format!("{counts:?} {from:?} {to:?}"),
    );
    for vector_bytes in [16, 32, 64] {
        case.check_vector_form(vector_bytes, &name);
    }
    case.check_everywhere(&name);
}

#[test]
fn strided_loads_stay_between_their_first_and_last_elements() {
    for (stride, lanes) in
        [(-1, 2), (-1, 21), (2, 5), (2, 16), (-2, 9), (3, 23), (4, 8), (-7, 16), (8, 19)]
    {
        check_copy([1, lanes], [0, stride], [0, 1]);
    }
}

#[test]
fn reversed_stores_write_only_their_own_elements() {
    for lanes in [2, 3, 16, 21] {
        check_copy([1, lanes], [0, 1], [0, -1]);
    }
}

#[test]
fn blocks_of_any_shape_are_transposed() {
    for (copies, lanes, stride) in [(16, 16, 16), (4, 19, 5), (9, 3, 40), (2, 2, 7), (18, 7, -20)] {
        check_copy([copies, lanes], [1, stride], [lanes as i64, 1]);
    }
}

#[test]
fn copies_are_interleaved_only_if_they_leave_no_gap() {
    for (copies, lanes, stride) in
        [(2, 2, 2), (2, 19, 2), (3, 21, 3), (4, 7, 4), (7, 9, 7), (3, 9, 4)]
    {
        check_copy([copies, lanes], [lanes as i64, 1], [1, stride]);
    }
}
