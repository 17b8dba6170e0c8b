//! The emitter for every CPU: 128-bit vectors, through Cranelift.
//!
//! A scalar bool is an `i8` that is 0 or 1. Every vector fills a register, with its lanes at the low
//! end. The lanes of a mask are all ones or all zeros, and as wide as their number allows.

mod exprs;
mod fma;
mod memory;
mod translate;

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use rlx_ir::DType;
use rlx_kernel::ir::{Binary, Expr, Kernel, KernelBuilder, Scalar, Type};

use crate::jit::{JitError, ScratchLayout};
use crate::legalize::Support;

/// The width of a vector register.
pub const VECTOR_BYTES: usize = 16;

/// Compiles a legal kernel for this CPU.
pub fn emit(kernel: &Kernel, scratch: &ScratchLayout) -> Result<Vec<u8>, JitError> {
    let cpu = cranelift_native::builder().map_err(|reason| JitError::Codegen(reason.into()))?;
    emit_for(cpu, kernel, scratch)
}

fn emit_for(
    cpu: isa::Builder,
    kernel: &Kernel,
    scratch: &ScratchLayout,
) -> Result<Vec<u8>, JitError> {
    let isa = configure(cpu).map_err(JitError::Codegen)?;
    let mut context = Context::for_function(translate::function(kernel, scratch, &*isa)?);
    let code = context
        .compile(&*isa, &mut ControlPlane::default())
        .map_err(|error| JitError::Codegen(format!("Cranelift: {:?}", error.inner)))?;
    if !code.buffer.relocs().is_empty() {
        return Err(JitError::Codegen("Cranelift needs a library call on this CPU".into()));
    }
    Ok(code.code_buffer().to_vec())
}

fn configure(cpu: isa::Builder) -> Result<OwnedTargetIsa, String> {
    let mut flags = settings::builder();
    for (name, value) in [
        // The kernel's expressions are already shared, hoisted and in a chosen order.
        ("opt_level", "none"),
        ("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }),
        // A frame with many spills must not step over the stack's guard page.
        ("enable_probestack", "true"),
        ("probestack_strategy", "inline"),
        ("unwind_info", "false"),
    ] {
        flags.set(name, value).map_err(|error| error.to_string())?;
    }
    cpu.finish(settings::Flags::new(flags)).map_err(|error| error.to_string())
}

/// What this emitter does itself.
pub struct PortableSupport;

impl Support for PortableSupport {
    fn expr(&self, builder: &KernelBuilder, expr: &Expr, result: Type) -> bool {
        match *expr {
            Expr::Narrow(..) | Expr::Scale(..) | Expr::DotBytes(..) => false,
            Expr::Fold(..) => result.scalar == Scalar::Bool,
            Expr::Packed(..) => result.is_vector(),
            _ if !result.is_vector() => true,
            Expr::Binary(Binary::Div | Binary::Rem, ..) => result.scalar.is_float(),
            Expr::Binary(Binary::ShiftLeft | Binary::ShiftRight, _, count) => {
                builder.as_int(count).is_some()
            }
            Expr::Convert(x) => {
                let (from, to) = (builder.ty(x).scalar, result.scalar);
                from.is_float() == to.is_float() || (from.size(), to.size()) == (4, 4)
            }
            _ => true,
        }
    }

    fn access(&self, dtype: DType, _lanes: usize, masked: bool) -> bool {
        !masked && !matches!(dtype, DType::F16 | DType::BF16)
    }
}
