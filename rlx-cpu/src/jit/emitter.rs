//! The emitters, the CPUs that they suit, and the passes that lead to them.

use std::fmt;
use std::str::FromStr;

use rlx_ir::DType;
use rlx_kernel::ir::{Expr, Form, Kernel, KernelBuilder, Type};
use rlx_kernel::{CpuTarget, vectorize};

use super::{Compiled, JitError, ScratchLayout};
use crate::legalize::{Support, legalize};
use crate::portable::{self, PortableSupport};
use crate::x86::{self, Isa};

/// A way to turn kernels into machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Emitter {
    /// 512-bit vectors on x86-64.
    Avx512,
    /// 256-bit vectors on x86-64.
    Avx2,
    /// 128-bit vectors, through Cranelift.
    Portable,
}

impl Emitter {
    /// Every emitter, fastest first.
    pub const ALL: [Emitter; 3] = [Emitter::Avx512, Emitter::Avx2, Emitter::Portable];

    /// The fastest emitter for this CPU. If none suits it, `Portable`, which then says why.
    pub fn best() -> Emitter {
        Emitter::available().first().copied().unwrap_or(Emitter::Portable)
    }

    /// The emitters whose code this CPU can run, fastest first.
    pub fn available() -> Vec<Emitter> {
        Emitter::ALL.into_iter().filter(|emitter| emitter.is_available()).collect()
    }

    /// What options and messages call it.
    pub fn name(self) -> &'static str {
        match self {
            Emitter::Avx512 => "avx512",
            Emitter::Avx2 => "avx2",
            Emitter::Portable => "portable",
        }
    }

    /// What lowering needs to know in order to write kernels for this emitter.
    pub fn target(self, threads: usize) -> CpuTarget {
        let (vector_bytes, vector_registers) = match self {
            Emitter::Avx512 => (64, 32),
            Emitter::Avx2 => (32, 16),
            Emitter::Portable if cfg!(target_arch = "x86_64") => (portable::VECTOR_BYTES, 16),
            Emitter::Portable => (portable::VECTOR_BYTES, 32),
        };
        let has_scale = self == Emitter::Avx512;
        let has_byte_products = self == Emitter::Avx512 && Isa::Avx512.has_byte_products();
        CpuTarget { threads, vector_bytes, vector_registers, has_scale, has_byte_products }
    }

    /// Compiles a kernel in scheduled form. Any number of threads may do so at once.
    pub fn compile(self, kernel: &Kernel) -> Result<Compiled, JitError> {
        if !self.is_available() {
            return Err(JitError::Unavailable { emitter: self, needs: self.needs() });
        }
        inspect("scheduled", kernel, Form::Scheduled);
        let kernel = vectorize(kernel, self.target(1).vector_bytes);
        inspect("vector", &kernel, Form::Vector);
        let scratch = ScratchLayout::of(&kernel)?;
        let legal = |support: &dyn Support| {
            let kernel = legalize(&kernel, support);
            inspect("legal", &kernel, Form::Vector);
            kernel
        };
        let code = match self {
            Emitter::Avx512 => x86::emit(&legal(&Isa::Avx512), &scratch, Isa::Avx512)?,
            Emitter::Avx2 => x86::emit(&legal(&Isa::Avx2), &scratch, Isa::Avx2)?,
            Emitter::Portable => portable::emit(&legal(&PortableSupport), &scratch)?,
        };
        Ok(Compiled::new(&code, scratch.bytes)?)
    }

    fn needs(self) -> &'static str {
        match self {
            Emitter::Avx512 => "x86-64 with AVX-512 F, VL, BW and DQ",
            Emitter::Avx2 => "x86-64 with AVX2, FMA, F16C and BMI2",
            Emitter::Portable => "AArch64, or x86-64 with SSE4.1",
        }
    }

    #[cfg(target_arch = "x86_64")]
    fn is_available(self) -> bool {
        use std::arch::is_x86_feature_detected as has;
        match self {
            Emitter::Avx512 => {
                let extensions = has!("avx512vl") && has!("avx512bw") && has!("avx512dq");
                has!("avx512f") && extensions && Emitter::Avx2.is_available()
            }
            Emitter::Avx2 => has!("avx2") && has!("fma") && has!("f16c") && has!("bmi2"),
            Emitter::Portable => has!("sse4.1"),
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn is_available(self) -> bool {
        self == Emitter::Portable && cfg!(target_arch = "aarch64")
    }
}

impl Support for Isa {
    fn expr(&self, builder: &KernelBuilder, expr: &Expr, result: Type) -> bool {
        let operands: Vec<Type> = expr.operands().into_iter().map(|x| builder.ty(x)).collect();
        x86::supports(*self, expr, result, &operands)
    }

    fn access(&self, dtype: DType, lanes: usize, masked: bool) -> bool {
        x86::supports_access(*self, dtype, lanes, masked)
    }
}

/// Traces a kernel between two passes and, in a debug build, verifies it.
fn inspect(stage: &str, kernel: &Kernel, form: Form) {
    tracing::trace!("{stage} form:\n{kernel}");
    if cfg!(debug_assertions)
        && let Err(error) = kernel.verify(form)
    {
        panic!("the {stage} form of a kernel is invalid: {error}\n{kernel}");
    }
}

impl fmt::Display for Emitter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Emitter {
    type Err = JitError;

    fn from_str(name: &str) -> Result<Emitter, JitError> {
        let found = Emitter::ALL.into_iter().find(|emitter| emitter.name() == name);
        found.ok_or_else(|| JitError::UnknownEmitter(name.to_owned()))
    }
}
