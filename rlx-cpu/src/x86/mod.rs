//! Emits AVX-512 or AVX2 code for a kernel in legal form.
//!
//! ```text
//! Kernel --usage--> what folds, what dies --select--> Function --regalloc2, assemble--> bytes
//! ```
//!
//! Selection names instructions by mnemonic alone, and [`forms`] finds the encoding that takes
//! their operands. So one line of selection serves every width, and registers, memory and
//! immediates alike.
//!
//! | Value | Where it lives |
//! |---|---|
//! | Scalar integer or bool | A general register. A bool is 0 or 1; above 32 bits is junk |
//! | Scalar float, or vector | The low end of a vector register; the rest is junk |
//! | Mask on AVX-512 | The low bits of a `k` register; the rest is junk |
//! | Mask on AVX2 | A vector of 32-bit lanes, each all ones or all zeros |
//! | Constant | An immediate, or the pool after the code |

mod assemble;
mod bitwise;
mod forms;
mod function;
mod invariants;
mod operation;
mod pool;
mod registers;
mod select;
#[cfg(all(test, target_arch = "x86_64"))]
mod tests;
mod usage;
mod writer;

use rlx_kernel::ir::Kernel;
pub(crate) use select::{supports, supports_access};

use crate::jit::{JitError, ScratchLayout};

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Isa {
    /// With F, VL, BW and DQ, and all that `Avx2` has.
    Avx512,
    /// With FMA, F16C and BMI2.
    Avx2,
}

impl Isa {
    /// Whether this CPU has `vpdpbusd` on these vectors.
    pub fn has_byte_products(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        return self == Isa::Avx512 && std::arch::is_x86_feature_detected!("avx512vnni");
        #[cfg(not(target_arch = "x86_64"))]
        false
    }
}

/// The kernel's code, followed by its constants.
pub(crate) fn emit(
    kernel: &Kernel,
    scratch: &ScratchLayout,
    isa: Isa,
) -> Result<Vec<u8>, JitError> {
    let function = select::select(kernel, scratch, isa);
    let options = regalloc2::RegallocOptions {
        validate_ssa: cfg!(debug_assertions),
        ..regalloc2::RegallocOptions::default()
    };
    let allocation = regalloc2::run(&function, &registers::environment(isa), &options)
        .map_err(|error| JitError::Codegen(format!("register allocation failed: {error}")))?;
    assemble::assemble(&function, &allocation)
}
