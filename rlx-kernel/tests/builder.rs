//! Where the builder places expressions.

use rlx_ir::{CompareOp, DType};
use rlx_kernel::ir::{Access, Control, Index, KernelBuilder, Scalar};

#[test]
fn a_load_from_a_fixed_position_stays_in_the_branch_that_guards_it() {
    let mut b = KernelBuilder::new(Scalar::I64);
    let (from, to) = (b.argument(DType::I32, false), b.argument(DType::I32, true));
    let (len, one) = (b.param(), b.int(Scalar::I64, 1));
    let has_second = b.compare(CompareOp::Gt, len, one);
    let second = b.if_else(
        has_second,
        |b| vec![b.load(Access::new(from, Index::constant(1)))],
        |b| vec![b.int(Scalar::I32, 7)],
    );
    b.store(Access::new(to, Index::constant(0)), second[0]);

    let (mut only, mut result) = ([0u8; 4], [0u8; 4]);
    b.finish().evaluate(&mut [&mut only, &mut result], &[1], 0).unwrap();
    assert_eq!(i32::from_le_bytes(result), 7);
}
