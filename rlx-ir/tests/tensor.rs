//! Tensors: their memory, their equality and their limits.

use rlx_ir::{DType, Tensor, TensorType};

#[test]
fn a_write_leaves_clones_alone_and_keeps_the_alignment() {
    let original = Tensor::new([3], &[1_u8, 2, 3]).unwrap();
    let mut column = original.reshaped([3, 1]).unwrap();
    assert_eq!(column.bytes().as_ptr(), original.bytes().as_ptr());
    column.bytes_mut()[0] = 9;
    assert_eq!((original.bytes(), column.bytes()), (&[1, 2, 3][..], &[9, 2, 3][..]));
    assert_eq!([&original, &column].map(|tensor| tensor.bytes().as_ptr().addr() % 64), [0, 0]);
}

#[test]
fn equality_is_by_type_and_bits() {
    assert_eq!(Tensor::scalar(f32::NAN), Tensor::scalar(f32::NAN));
    assert_ne!(Tensor::scalar(0_f32), Tensor::scalar(-0_f32));
    assert_ne!(Tensor::scalar(0_f32), Tensor::scalar(0_i32));
}

#[test]
fn bools_from_bytes_are_normalised() {
    let tensor = Tensor::from_bytes(TensorType::new(DType::Bool, [3]), &[0, 1, 200]).unwrap();
    assert_eq!(tensor.as_slice(), Ok(&[false, true, true][..]));
}

#[test]
fn wrong_sizes_and_types_are_refused() {
    let message = |result: rlx_ir::Result<Tensor>| result.unwrap_err().to_string();
    assert_eq!(message(Tensor::new([2, 2], &[1, 2, 3])), "i32[2,2] has 4 elements, found 3");
    let short = Tensor::from_bytes(TensorType::new(DType::F32, [2]), &[0; 7]);
    assert_eq!(message(short), "f32[2] has 8 bytes, found 7");
    for shape in [vec![usize::MAX, 2], vec![0, 1 << 32, 1 << 32], vec![1 << 39]] {
        assert!(
            message(Tensor::zeros(TensorType::new(DType::F32, shape))).contains("is too large")
        );
    }
    let as_floats = Tensor::scalar(1).as_slice::<f32>().unwrap_err();
    assert_eq!(as_floats.to_string(), "expected a tensor of f32, found i32[]");
}

#[test]
fn a_summary_shows_the_first_elements() {
    let tensor = Tensor::from_f64(DType::F32, [3, 3], &[0.1; 9]).unwrap();
    assert_eq!(tensor.to_string(), "f32[3,3] [0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1, ...]");
}
