//! Gives subnormal numbers back to a thread on which XLA has the processor flush them to zero.
//!
//! A new thread inherits the mode, so helpers that start in here keep their subnormals too.

#![allow(unsafe_code)]

/// Calls `work` with flushing off, and then puts the mode back. `work` must not unwind.
pub fn with_subnormals<T>(work: impl FnOnce() -> T) -> T {
    let found = mode::read();
    mode::write(found & !mode::FLUSHES);
    // Not inlined, so that none of its arithmetic moves across the writes.
    #[inline(never)]
    fn call<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    let result = call(work);
    mode::write(found);
    result
}

#[cfg(target_arch = "x86_64")]
mod mode {
    use std::arch::asm;

    /// Flush-to-zero and denormals-are-zero, in MXCSR.
    pub const FLUSHES: u32 = 1 << 15 | 1 << 6;

    pub fn read() -> u32 {
        let mut mode = 0u32;
        // SAFETY: it writes four bytes to a local.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack)) };
        mode
    }

    pub fn write(mode: u32) {
        // SAFETY: the mode is the one that Rust assumes, or the one that the caller came with.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod mode {
    use std::arch::asm;

    /// FZ and FZ16, in FPCR.
    pub const FLUSHES: u64 = 1 << 24 | 1 << 19;

    pub fn read() -> u64 {
        let mode;
        // SAFETY: it only reads a register.
        unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nostack)) };
        mode
    }

    pub fn write(mode: u64) {
        // SAFETY: the mode is the one that Rust assumes, or the one that the caller came with.
        unsafe { asm!("msr fpcr, {}", in(reg) mode, options(nostack)) };
    }
}

/// XLA leaves other processors as they are.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod mode {
    pub const FLUSHES: u32 = 0;

    pub fn read() -> u32 {
        0
    }

    pub fn write(_mode: u32) {}
}
