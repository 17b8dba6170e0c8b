//! Multiply-adds that round once, also on an x86 CPU that has no instruction for that.
//!
//! The math functions are wrong with two roundings, so such a CPU calls a function for each lane.

use cranelift_codegen::ir::types::{F32, I64};
use cranelift_codegen::ir::{AbiParam, InstBuilder, Signature, Value};

use super::translate::Translator;

extern "C" fn single(a: f32, b: f32, c: f32) -> f32 {
    libm::fmaf(a, b, c)
}

extern "C" fn double(a: f64, b: f64, c: f64) -> f64 {
    libm::fma(a, b, c)
}

impl Translator<'_> {
    /// `a * b + c`. A vector uses the first `lanes` of its register.
    pub fn fma(&mut self, operands @ [a, b, c]: [Value; 3], lanes: usize) -> Value {
        if self.isa.has_native_fma() {
            return self.cursor.ins().fma(a, b, c);
        }
        if !self.type_of(a).is_vector() {
            return self.call_fma(operands);
        }
        (0..lanes as u8).fold(c, |vector, lane| {
            let scalars = operands.map(|operand| self.cursor.ins().extractlane(operand, lane));
            let result = self.call_fma(scalars);
            self.cursor.ins().insertlane(vector, result, lane)
        })
    }

    fn call_fma(&mut self, operands: [Value; 3]) -> Value {
        let float = self.type_of(operands[0]);
        let mut signature = Signature::new(self.isa.default_call_conv());
        signature.params = vec![AbiParam::new(float); 3];
        signature.returns = vec![AbiParam::new(float)];
        let signature = self.cursor.func.import_signature(signature);
        let function = if float == F32 { single as *const () } else { double as *const () };
        let address = self.cursor.ins().iconst(I64, function as i64);
        let call = self.cursor.ins().call_indirect(signature, address, &operands);
        self.cursor.func.dfg.first_result(call)
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
#[allow(unsafe_code)]
mod tests {
    use std::num::NonZeroUsize;

    use cranelift_codegen::settings::Configurable;
    use rlx_ir::{DType, Graph, Tensor};
    use rlx_kernel::ir::Kernel;
    use rlx_kernel::vectorize;
    use rlx_runtime::{Device, Options, lower};

    use crate::jit::ScratchLayout;
    use crate::legalize::legalize;
    use crate::portable::{PortableSupport, VECTOR_BYTES, emit_for};
    use crate::{Compiled, Cpu, Emitter};

    /// Whole vectors of either type, and a tail.
    const ARGUMENTS: [f64; 7] = [0.3, 6.25, 7.7, 21.991, 355.0, 9_999.9, 103_993.0];

    fn run_without_fma(kernel: &Kernel, buffers: &mut [Tensor]) {
        let mut cpu = cranelift_native::builder().unwrap();
        cpu.set("has_fma", "false").unwrap();
        let kernel = legalize(&vectorize(kernel, VECTOR_BYTES), &PortableSupport);
        let layout = ScratchLayout::of(&kernel).unwrap();
        let code = emit_for(cpu, &kernel, &layout).unwrap();
        let compiled = Compiled::new(&code, layout.bytes).unwrap();
        let mut scratch = memmap2::MmapMut::map_anon(layout.bytes).unwrap();
        let pointers: Vec<_> = buffers.iter_mut().map(|t| t.bytes_mut().as_mut_ptr()).collect();
        // SAFETY: the evaluator ran this kernel on equal buffers, with no parameters and no fault.
        unsafe { compiled.call(pointers.as_ptr(), [].as_ptr(), 0, scratch.as_mut_ptr()) };
    }

    #[test]
    fn math_gives_the_same_bits_on_a_cpu_without_fma() {
        let cpu = Cpu::new(NonZeroUsize::MIN, Emitter::Portable).unwrap();
        for dtype in [DType::F32, DType::F64] {
            for formula in ["sin(x)", "cos(x)", "pow(x, k)", "rem(x, k)"] {
                let text = format!(
                    "rlx 1\ninput x: {dtype}[7]\nk: {dtype}[] = constant(5.1)\n\
                     y = {formula}\noutput y"
                );
                let graph: Graph = text.parse().unwrap();
                let plan = lower(&graph, cpu.target(), &Options::default()).unwrap();
                let kernel = &plan.launches()[0].kernel;
                let filled = |_| Tensor::from_f64(dtype, [7], &ARGUMENTS).unwrap();
                let [mut expected, mut found] =
                    [(); 2].map(|()| kernel.arguments.iter().map(filled).collect::<Vec<_>>());

                let mut bytes: Vec<_> = expected.iter_mut().map(Tensor::bytes_mut).collect();
                kernel.evaluate(&mut bytes, &[], 0).unwrap();
                run_without_fma(kernel, &mut found);
                assert_eq!(found, expected, "{formula} in {dtype}");
            }
        }
    }
}
