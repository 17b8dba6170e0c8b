//! Kernels that users write for custom ops, as the scalar code of one item.
//!
//! The user's code runs once for each use, and leaves a verified `Template`. That is copied into
//! whatever kernel the scheduler wants it in: in vector lanes, in a GPU's threads, or inside a loop.

mod bounds;
mod inline;
mod item;
mod schedule;
mod survey;
mod template;

pub(crate) use inline::Binding;
pub use item::{Item, Items};
use rlx_ir::custom::{Custom, CustomOp, Failure, KernelBody, Signature};
use rlx_ir::{DType, Result, Tensor};
pub use schedule::label;
pub(crate) use schedule::{CustomStep, gpu_refusal, signature};
use template::Template;

use crate::target::{CpuTarget, Machine};

/// What a kernel is told when it is only evaluated.
const REFERENCE: CpuTarget = CpuTarget {
    threads: 1,
    vector_bytes: 0,
    vector_registers: 0,
    has_scale: false,
    has_byte_products: false,
};

/// Bytes of this make a bool that is true, and floats that are too large to vanish in a sum.
const STALE: u8 = 0x7B;

type Writer = dyn Fn(&mut Item<'_>) -> Result<Option<Items>, Failure> + Send + Sync;

struct UserKernel(Box<Writer>);

/// The op with a kernel. `kernel` writes the code of one item and says how many there are, or
/// declines the target or the size with `None`.
pub fn with_kernel(
    op: CustomOp,
    kernel: impl Fn(&mut Item<'_>) -> Result<Option<Items>, Failure> + Send + Sync + 'static,
) -> CustomOp {
    op.kernel_body(UserKernel(Box::new(kernel)))
}

impl KernelBody for UserKernel {
    fn evaluate(
        &self,
        op: &Custom,
        signature: &Signature,
        operands: &[Tensor],
        mut results: Vec<&mut [u8]>,
    ) -> Result<()> {
        let template = Template::record(op, signature, Machine::Cpu(REFERENCE), &DType::ALL)?;
        let template = template.ok_or_else(|| declined(op))?;
        // On a device a result starts as whatever its memory held, so that must make no difference.
        let mut dirty: Vec<_> = results.iter().map(|bytes| vec![STALE; bytes.len()]).collect();
        op.guard("kernel", || {
            run_items(&template, operands, results.iter_mut().map(|bytes| &mut **bytes))?;
            run_items(&template, operands, dirty.iter_mut().map(Vec::as_mut_slice))?;
            for (position, ty) in signature.results.iter().enumerate() {
                let mut pairs = results[position].iter().zip(&dirty[position]);
                if let Some(byte) = pairs.position(|(clean, dirty)| clean != dirty) {
                    let element = byte / ty.dtype.size();
                    let problem = "is not written, or depends on a result before it is";
                    return Err(format!("element {element} of result {position} {problem}").into());
                }
            }
            Ok(())
        })
    }
}

fn run_items<'a>(
    template: &Template,
    operands: &[Tensor],
    results: impl Iterator<Item = &'a mut [u8]>,
) -> Result<(), Failure> {
    let mut operands = operands.to_vec();
    let mut arguments: Vec<&mut [u8]> = operands.iter_mut().map(Tensor::bytes_mut).collect();
    arguments.extend(results.map(|bytes| &mut *bytes));
    let run = |item| template.kernel.evaluate(&mut arguments, &[], item);
    Ok((0..template.items.count).try_for_each(run)?)
}

fn declined(op: &Custom) -> rlx_ir::Error {
    op.error("its kernel declines the CPU, and it has no function")
}
