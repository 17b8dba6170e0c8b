//! Runs a kernel through an emitter and through the evaluator, and compares what they write.

#![allow(unsafe_code)]

use half::{bf16, f16};
use rlx_cpu::Emitter;
use rlx_ir::DType;
use rlx_kernel::ir::{Form, Kernel};
use rlx_kernel::vectorize;

/// The piece that every test runs.
const PIECE: usize = 3;

/// What the bytes on both sides of every buffer must still be after a run.
const GUARD: Line = Line([0xA5; LINE_BYTES]);

const LINE_BYTES: usize = 64;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; LINE_BYTES]);

/// Every emitter that this CPU has, or the one that `RLX_EMITTER` names.
pub fn emitters() -> Vec<Emitter> {
    std::env::var("RLX_EMITTER").map_or(Emitter::available(), |name| vec![name.parse().unwrap()])
}

/// A kernel in scheduled form, and what it is run on.
pub struct Case {
    pub kernel: Kernel,
    pub buffers: Vec<Vec<u8>>,
    pub params: Vec<i64>,
}

impl Case {
    pub fn check_everywhere(&self, name: &str) {
        emitters().into_iter().for_each(|emitter| self.check(emitter, name));
    }

    pub fn check(&self, emitter: Emitter, name: &str) {
        let expected = self.evaluate(&self.kernel);
        self.compare(&expected, &self.run(emitter), &format!("{name} on {emitter}"));
    }

    /// Checks the vector form alone. The evaluator also catches a load that is out of range.
    pub fn check_vector_form(&self, vector_bytes: usize, name: &str) {
        self.kernel.verify(Form::Scheduled).unwrap();
        let vectorized = vectorize(&self.kernel, vector_bytes);
        let name = format!("{name} with {vector_bytes}-byte vectors");
        vectorized.verify(Form::Vector).unwrap_or_else(|error| panic!("{name}: {error}"));
        self.compare(&self.evaluate(&self.kernel), &self.evaluate(&vectorized), &name);
    }

    fn evaluate(&self, kernel: &Kernel) -> Vec<Vec<u8>> {
        let mut buffers = self.buffers.clone();
        let mut slices: Vec<&mut [u8]> = buffers.iter_mut().map(Vec::as_mut_slice).collect();
        let outcome = kernel.evaluate(&mut slices, &self.params, PIECE);
        outcome.unwrap_or_else(|fault| panic!("{fault}\n{kernel}"));
        buffers
    }

    /// The kernel must have been evaluated without a fault.
    fn run(&self, emitter: Emitter) -> Vec<Vec<u8>> {
        let compiled = emitter.compile(&self.kernel).unwrap();
        let mut buffers: Vec<Guarded> =
            self.buffers.iter().map(|bytes| Guarded::new(bytes)).collect();
        let mut scratch = Guarded::new(&vec![0xDE; compiled.scratch_bytes()]);
        let pointers: Vec<*mut u8> = buffers.iter_mut().map(Guarded::pointer).collect();
        // SAFETY: the evaluator found every access in range and every divisor allowed, on buffers
        // with these contents. Each is its own allocation, aligned to a line.
        unsafe { compiled.call(pointers.as_ptr(), self.params.as_ptr(), PIECE, scratch.pointer()) };
        scratch.contents();
        buffers.iter().map(Guarded::contents).collect()
    }

    fn compare(&self, expected: &[Vec<u8>], found: &[Vec<u8>], name: &str) {
        for (number, argument) in self.kernel.arguments.iter().enumerate() {
            let dtype = argument.dtype;
            let [expected, found] = [expected, found].map(|all| all[number].chunks(dtype.size()));
            for (element, (expected, found)) in expected.zip(found).enumerate() {
                assert!(
                    expected == found || (is_nan(dtype, expected) && is_nan(dtype, found)),
                    "{name}: element {element} of argument {number} is {found:02x?}, \
                     not {expected:02x?}\n{}",
                    self.kernel
                );
            }
        }
    }
}

fn is_nan(dtype: DType, bytes: &[u8]) -> bool {
    match dtype {
        DType::F16 => f16::from_le_bytes(bytes.try_into().unwrap()).is_nan(),
        DType::BF16 => bf16::from_le_bytes(bytes.try_into().unwrap()).is_nan(),
        DType::F32 => f32::from_le_bytes(bytes.try_into().unwrap()).is_nan(),
        DType::F64 => f64::from_le_bytes(bytes.try_into().unwrap()).is_nan(),
        _ => false,
    }
}

/// A buffer between guard bytes.
struct Guarded {
    lines: Vec<Line>,
    len: usize,
}

impl Guarded {
    fn new(bytes: &[u8]) -> Guarded {
        let mut lines = vec![GUARD; bytes.len().div_ceil(LINE_BYTES) + 2];
        for (line, chunk) in lines[1..].iter_mut().zip(bytes.chunks(LINE_BYTES)) {
            line.0[..chunk.len()].copy_from_slice(chunk);
        }
        Guarded { lines, len: bytes.len() }
    }

    fn pointer(&mut self) -> *mut u8 {
        self.lines.as_mut_ptr().wrapping_add(1).cast()
    }

    /// Panics if a guard byte has changed.
    fn contents(&self) -> Vec<u8> {
        let mut guards: Vec<u8> = self.lines.iter().flat_map(|line| line.0).collect();
        let contents = guards.drain(LINE_BYTES..LINE_BYTES + self.len).collect();
        assert!(guards.iter().all(|&byte| byte == GUARD.0[0]), "a store is outside its buffer");
        contents
    }
}
