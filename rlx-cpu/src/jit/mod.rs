//! Compiles a kernel to machine code, in this process.
//!
//! ```text
//! scheduled form --vectorize--> vector form --legalize--> legal form --emit--> bytes --> Compiled
//! ```
//!
//! # What an emitter is given
//!
//! A kernel in vector form whose index type is `I64`, and a [`ScratchLayout`]. Also:
//!
//! - No vector is wider than the emitter's registers, but it may be narrower: 2 lanes or more.
//! - Every `Index` has at most one term, with stride 1. Its offset is under 2^30 bytes in magnitude,
//!   and so is the scratch, so that their sum is a 32-bit displacement.
//! - Every expression but a load has passed the emitter's `supports(expr, result, operand_types)`,
//!   and every load and store its `supports_access(dtype, lanes, masked)`. What failed is gone: see
//!   [`crate::legalize`].
//!
//! Since the rest is rewritten to them, an emitter must support:
//!
//! - every scalar expression, except `Narrow`, `Scale`, `DotBytes` and `Packed`;
//! - `Const`, `Splat`, `Pack` and `Extract` of every vector type, masks included;
//! - `Shuffle` and `Packed` of vectors;
//! - scalar loads and stores without a mask, of every element type except f16 and bf16.
//!
//! # What it gives
//!
//! Position-independent code with its constants. The bytes are mapped at a page boundary, and the
//! first is the entry, which takes the operands of [`Compiled::call`] in the System V convention
//! on x86-64, and in that of C elsewhere.

mod compiled;
mod emitter;

pub use compiled::Compiled;
pub use emitter::Emitter;
use rlx_kernel::ir::Kernel;

/// Why a kernel could not be compiled.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JitError {
    /// No emitter has this name.
    #[error("unknown emitter {0:?}: expected avx512, avx2 or portable")]
    UnknownEmitter(String),
    /// The emitter's code would not run here.
    #[error("the {emitter} emitter cannot be used on this CPU: it needs {needs}")]
    Unavailable {
        /// The emitter that was asked for.
        emitter: Emitter,
        /// The CPU features that it uses.
        needs: &'static str,
    },
    /// The kernel's scratch arrays cannot be addressed.
    #[error("a kernel needs more than the limit of {DISPLACEMENT_LIMIT} bytes of scratch")]
    ScratchTooLarge,
    /// The emitter failed on a valid kernel.
    #[error("cannot generate machine code: {0}")]
    Codegen(String),
    /// The operating system refused executable memory.
    #[error("cannot map generated code as executable: {0}")]
    Map(#[from] std::io::Error),
}

/// Bounds the size of the scratch and the offset of an index, in bytes. Twice this fits an `i32`.
pub(crate) const DISPLACEMENT_LIMIT: usize = 1 << 30;

/// A cache line, and the widest vector.
const SCRATCH_ALIGNMENT: usize = 64;

/// Where a kernel's scratch arrays lie in the one block that its caller supplies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ScratchLayout {
    /// For each array, in bytes. Each is a multiple of 64.
    pub offsets: Vec<usize>,
    /// The size of the block.
    pub bytes: usize,
}

impl ScratchLayout {
    /// Puts the arrays one after another.
    pub fn of(kernel: &Kernel) -> Result<ScratchLayout, JitError> {
        let mut layout = ScratchLayout { offsets: Vec::new(), bytes: 0 };
        for array in &kernel.scratch {
            let end = layout.bytes.saturating_add(rlx_kernel::staggered(
                array.len.saturating_mul(array.dtype.size()),
            ));
            if end > DISPLACEMENT_LIMIT {
                return Err(JitError::ScratchTooLarge);
            }
            layout.offsets.push(layout.bytes);
            layout.bytes = end.next_multiple_of(SCRATCH_ALIGNMENT);
        }
        Ok(layout)
    }
}
