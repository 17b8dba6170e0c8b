//! Runs hand-built kernels in legal form, and compares them with the reference evaluator.

#![allow(unsafe_code)]

mod domains;
mod loops;
mod ops;
mod sweep;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rlx_ir::DType;
use rlx_kernel::ir::{Access, Array, Expr, Form, Index, Kernel, KernelBuilder, Scalar, Type, Val};

use super::{Isa, emit};
use crate::jit::{Compiled, Emitter, ScratchLayout};

/// The instruction sets that this CPU runs.
fn available() -> Vec<Isa> {
    let isas = [(Emitter::Avx512, Isa::Avx512), (Emitter::Avx2, Isa::Avx2)].into_iter();
    isas.filter(|pair| Emitter::available().contains(&pair.0)).map(|pair| pair.1).collect()
}

/// The vector of this scalar that fills a register.
fn widest(isa: Isa, scalar: Scalar) -> Type {
    let bytes = if isa == Isa::Avx512 { 64 } else { 32 };
    Type { scalar, lanes: bytes / scalar.size().max(4) }
}

fn access(array: Array, position: Option<Val>, offset: usize) -> Access {
    Access::new(
        array,
        Index { offset: offset as i64, ..position.map(Index::from).unwrap_or_default() },
    )
}

fn load(builder: &mut KernelBuilder, ty: Type, access: Access) -> Val {
    builder.expr(Expr::Load(access), ty)
}

fn to_bytes(dtype: DType, elements: impl IntoIterator<Item = u64>) -> Vec<u8> {
    elements
        .into_iter()
        .flat_map(|bits| bits.to_le_bytes().into_iter().take(dtype.size()))
        .collect()
}

fn random_floats(len: usize) -> Vec<u8> {
    let mut rng = SmallRng::seed_from_u64(len as u64);
    to_bytes(DType::F32, (0..len).map(|_| rng.random_range(-1f32..1.0).to_bits().into()))
}

fn compile(isa: Isa, kernel: &Kernel) -> Vec<u8> {
    kernel.verify(Form::Vector).unwrap();
    emit(kernel, &ScratchLayout::of(kernel).unwrap(), isa)
        .unwrap_or_else(|e| panic!("{e}\n{kernel}"))
}

/// Asserts that code and evaluator leave the same elements in the buffers, once `canonical` has
/// mapped those that may differ to one.
fn check(
    isa: Isa,
    kernel: &Kernel,
    buffers: Vec<Vec<u8>>,
    params: &[i64],
    canonical: impl Fn(DType, u64) -> u64,
) {
    #[derive(Clone)]
    #[repr(align(64))]
    struct Line(#[allow(dead_code)] [u8; 64]);

    let piece = 5;
    let mut expected = buffers.clone();
    let mut slices: Vec<&mut [u8]> = expected.iter_mut().map(Vec::as_mut_slice).collect();
    kernel.evaluate(&mut slices, params, piece).unwrap();

    let scratch_bytes = ScratchLayout::of(kernel).unwrap().bytes;
    let compiled = Compiled::new(&compile(isa, kernel), scratch_bytes).unwrap();
    let mut scratch = vec![Line([0; 64]); scratch_bytes / 64];
    let mut found = buffers;
    let pointers: Vec<*mut u8> = found.iter_mut().map(|buffer| buffer.as_mut_ptr()).collect();
    // SAFETY: the evaluator met no access out of range and no bad divisor in these buffers.
    unsafe {
        compiled.call(pointers.as_ptr(), params.as_ptr(), piece, scratch.as_mut_ptr().cast())
    };

    for (number, argument) in kernel.arguments.iter().enumerate() {
        let elements = |buffers: &[Vec<u8>]| -> Vec<u64> {
            let bits = |bytes: &[u8]| bytes.iter().rfold(0, |bits, &b| bits << 8 | u64::from(b));
            let chunks = buffers[number].chunks(argument.dtype.size());
            chunks.map(|bytes| canonical(argument.dtype, bits(bytes))).collect()
        };
        for (at, (found, expected)) in elements(&found).iter().zip(&elements(&expected)).enumerate()
        {
            assert!(
                found == expected,
                "{isa:?}: argument {number}[{at}] is {found:#x}, not {expected:#x}\n{kernel}"
            );
        }
    }
}

/// Maps every NaN to one.
fn any_nan(dtype: DType, bits: u64) -> u64 {
    let infinity = match dtype {
        DType::F16 => 0x7c00,
        DType::BF16 => 0x7f80,
        DType::F32 => f32::INFINITY.to_bits().into(),
        DType::F64 => f64::INFINITY.to_bits(),
        _ => return bits,
    };
    if magnitude(dtype, bits) > infinity { u64::MAX } else { bits }
}

fn magnitude(dtype: DType, bits: u64) -> u64 {
    bits & !(1 << (8 * dtype.size() - 1))
}
