//! Defines the ops, and the Rust function that says what they mean.

use std::ops::Range;

use rlx_ir::custom::{Call, CustomOp, Failure, Signature};
use rlx_ir::{DType, Element, Op, Result};
use rlx_runtime::Registry;

use crate::batch::{Batch, LENGTH};
use crate::{Algorithm, Function, kernel};

/// With rotations and three-input logic, a round takes 90.
const OPERATIONS_PER_PERMUTATION: f64 = 24.0 * 90.0;

/// The parts of a batch for each thread, so that uneven messages even out.
const PARTS_PER_THREAD: usize = 8;

/// Adds an op for each algorithm, named `rlx.Shake256` and so on. In ONNX that is the op `Shake256`
/// of the domain `rlx`.
pub fn register(registry: &mut Registry) -> Result<()> {
    Algorithm::ALL.into_iter().try_for_each(|algorithm| register_one(registry, algorithm))
}

pub(crate) fn of(function: Function) -> Result<Op> {
    let mut registry = Registry::new();
    register_one(&mut registry, function.algorithm())?;
    // The shape rule refuses a result of this size.
    let length = i64::try_from(function.length()).unwrap_or(i64::MAX);
    registry.op(&name(function.algorithm()), &[(LENGTH, length.into())])
}

fn name(algorithm: Algorithm) -> String {
    format!("rlx.{}", algorithm.op_name())
}

fn register_one(registry: &mut Registry, algorithm: Algorithm) -> Result<()> {
    let batch = move |of: &Signature| Batch::new(algorithm, &of.operands, &of.attributes);
    let op = CustomOp::new(&name(algorithm), move |operands, attributes| {
        Ok(vec![Batch::new(algorithm, operands, attributes)?.result()])
    })
    .attribute_or(LENGTH, algorithm.usual_length() as i64)
    .function(move |call| hash_on_host(&batch(call.signature())?, call))
    .cost(move |signature| {
        let permutations = batch(signature).map_or(0, |batch| batch.permutations());
        permutations as f64 * OPERATIONS_PER_PERMUTATION
    });
    registry
        .register_with_kernel(op, move |item| Ok(kernel::write(&batch(item.signature())?, item)))
}

fn hash_on_host(batch: &Batch, call: &mut Call<'_>) -> Result<(), Failure> {
    let (bytes, digests) = (call.operand::<u8>(0)?, call.result::<u8>(0)?);
    if digests.is_empty() {
        return Ok(());
    }
    let offsets = match call.signature().operands.get(1).map(|offsets| offsets.dtype) {
        None => Vec::new(),
        Some(DType::I32) => clamped_offsets::<i32>(call, bytes.len())?,
        Some(DType::U32) => clamped_offsets::<u32>(call, bytes.len())?,
        Some(DType::I64) => clamped_offsets::<i64>(call, bytes.len())?,
        Some(_) => clamped_offsets::<u64>(call, bytes.len())?,
    };
    let range = |message: usize| -> Range<usize> {
        match batch.message_bytes {
            Some(size) => message * size..(message + 1) * size,
            None => offsets[message]..offsets[message + 1].max(offsets[message]),
        }
    };
    let length = batch.function.length();
    let per_part = batch.count().div_ceil(call.threads() * PARTS_PER_THREAD);
    call.in_parallel(digests.chunks_mut(per_part * length).enumerate(), |(part, digests)| {
        for (message, digest) in (part * per_part..).zip(digests.chunks_mut(length)) {
            batch.function.digest_into(&bytes[range(message)], digest);
        }
    });
    Ok(())
}

fn clamped_offsets<T: Element + Into<i128>>(call: &Call<'_>, most: usize) -> Result<Vec<usize>> {
    let clamp = |&offset: &T| offset.into().clamp(0, most as i128) as usize;
    Ok(call.operand::<T>(1)?.iter().map(clamp).collect())
}
