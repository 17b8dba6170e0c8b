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

#[test]
fn a_checked_conversion_keeps_values_and_rounds_floats_once() {
    let converted = |tensor: Tensor, dtype| tensor.convert_checked(dtype).unwrap();
    let wide = Tensor::new([4], &[0.1, f64::NEG_INFINITY, 1e-60, -0.0]).unwrap();
    let narrow = Tensor::new([4], &[0.1, f32::NEG_INFINITY, 0.0, -0.0]).unwrap();
    assert_eq!(converted(wide, DType::F32), narrow);
    assert!(converted(Tensor::scalar(f64::NAN), DType::F16).to_f64()[0].is_nan());
    assert_eq!(
        converted(Tensor::scalar(i64::from(i32::MIN)), DType::I32),
        Tensor::scalar(i32::MIN)
    );
    assert_eq!(converted(Tensor::scalar(-3.0_f32), DType::I8), Tensor::scalar(-3_i8));
    assert_eq!(converted(Tensor::scalar(1_u8), DType::Bool), Tensor::scalar(true));
    assert_eq!(converted(Tensor::scalar(true), DType::F64), Tensor::scalar(1.0));

    // Each is a tie as an f32, and is not as an f64.
    let nudge = 0.5_f64.powi(40);
    assert_eq!(converted(Tensor::scalar(2049.0 + nudge), DType::F16).to_f64(), [2050.0]);
    assert_eq!(converted(Tensor::scalar(-259.0 + nudge), DType::BF16).to_f64(), [-258.0]);
    assert_eq!(converted(Tensor::scalar(65520.0 - 1e-6), DType::F16).to_f64(), [65504.0]);
}

#[test]
fn a_checked_conversion_refuses_to_change_a_value() {
    let table = Tensor::new([2, 2], &[0, 1, 1_i64 << 31, 3]).unwrap();
    assert_eq!(
        table.convert_checked(DType::I32).unwrap_err().to_string(),
        "expected numbers that i32 can hold, found 2147483648 at [1, 0] of i64[2,2]"
    );
    let lossy = [
        (Tensor::scalar(-1_i8), DType::U64),
        (Tensor::scalar(2_u8), DType::Bool),
        (Tensor::scalar(16_777_217), DType::F32),
        (Tensor::scalar(i64::MAX), DType::F64),
        (Tensor::scalar(70_000), DType::F16),
        (Tensor::scalar(0.5), DType::I64),
        (Tensor::scalar(0.5), DType::Bool),
        (Tensor::scalar(2_f64.powi(63)), DType::I64),
        (Tensor::scalar(f32::NAN), DType::I32),
        (Tensor::scalar(f32::INFINITY), DType::U64),
        (Tensor::scalar(1e39), DType::F32),
        (Tensor::scalar(65520_f32), DType::F16),
    ];
    for (tensor, dtype) in lossy {
        assert!(tensor.convert_checked(dtype).is_err(), "{tensor} as {dtype}");
    }
}

/// A part of a tensor's bytes, as memory that has another owner.
struct Part(Tensor, std::ops::Range<usize>);

impl AsRef<[u8]> for Part {
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes()[self.1.clone()]
    }
}

impl AsMut<[u8]> for Part {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0.bytes_mut()[self.1.clone()]
    }
}

#[test]
fn borrowed_memory_is_read_in_place_and_never_written() {
    let owner = Tensor::new([2], &[1u16, 2]).unwrap();
    let mut tensor = Tensor::borrowing(owner.ty().clone(), Part(owner.clone(), 0..4)).unwrap();
    assert_eq!(tensor.bytes().as_ptr(), owner.bytes().as_ptr());
    assert_ne!(tensor.owned().unwrap().bytes().as_ptr(), owner.bytes().as_ptr());
    tensor.bytes_mut()[0] = 7;
    assert_eq!((tensor.to_i64(), owner.to_i64()), (vec![7, 2], vec![1, 2]));
}

#[test]
fn borrowed_memory_that_kernels_cannot_read_is_copied() {
    let owner = Tensor::new([3], &[0u8, 2, 1]).unwrap();
    let borrowed = |dtype, shape: [usize; 1], range| {
        Tensor::borrowing(TensorType::new(dtype, shape), Part(owner.clone(), range))
    };
    assert_eq!(borrowed(DType::U16, [1], 1..3).unwrap().as_slice::<u16>().unwrap(), [258]);
    assert_eq!(borrowed(DType::Bool, [3], 0..3).unwrap().bytes(), [0, 1, 1]);
    assert!(borrowed(DType::U8, [2], 0..3).is_err());
}

#[test]
fn a_borrowed_bool_above_one_is_found_anywhere() {
    for place in [0, 127, 128, 255, 256, 299] {
        let bytes: Vec<u8> = (0..300).map(|at| if at == place { 2 } else { 1 }).collect();
        let tensor = Tensor::borrowing(TensorType::new(DType::Bool, [300]), bytes).unwrap();
        assert_eq!(tensor.bytes(), [1; 300]);
    }
}

#[test]
fn lent_memory_is_written_in_place() {
    let (ty, room) = (TensorType::new(DType::U16, [1]), || Tensor::new([3], &[0u8; 3]).unwrap());
    let memory = Part(room(), 0..2);
    let start = memory.as_ref().as_ptr();
    assert_eq!(Tensor::within(ty.clone(), memory).unwrap().bytes_mut().as_ptr(), start);
    assert!(Tensor::within(ty, Part(room(), 1..3)).is_err());
}
