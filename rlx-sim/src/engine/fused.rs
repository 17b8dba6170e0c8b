//! Multiply-adds by this machine's own instruction, where a build for any x86-64 would call a function.
//!
//! Both round once, so the bits are the same. The calls took two thirds of the time of a product.

#![allow(unsafe_code)]

use rlx_kernel::ir::Scalar;

use super::formulas::{Formula, multiply_add};

/// The formula for `F32` or `F64`, if this machine has the instruction.
pub(super) fn formula(scalar: Scalar) -> Option<Formula> {
    let formula: Formula = match scalar {
        // SAFETY: the pointer is handed out only if the feature has been detected.
        Scalar::F32 => |out, operands| unsafe { singles(out, operands) },
        // SAFETY: as above.
        _ => |out, operands| unsafe { doubles(out, operands) },
    };
    std::arch::is_x86_feature_detected!("fma").then_some(formula)
}

#[target_feature(enable = "fma")]
fn singles(out: &mut [u64], operands: [&[u64]; 3]) {
    multiply_add(Scalar::F32, out, operands);
}

#[target_feature(enable = "fma")]
fn doubles(out: &mut [u64], operands: [&[u64]; 3]) {
    multiply_add(Scalar::F64, out, operands);
}
