//! Copies small inputs to the start of a cache line, where a long run would read them many times.
//!
//! A vector that straddles two lines takes two loads. Callers' arrays are seldom aligned to a line,
//! and a recurrent network that rereads such weights at each step takes 1.4 times as long.

use rlx_ir::Tensor;
use rlx_kernel::Costs;
use rlx_runtime::{ALIGNMENT, Plan, Result, cost};

use super::pages::Pages;

/// Copying so many bytes for each second of a run adds about 1% to it.
const BYTES_PER_SECOND: f64 = 5e8;
/// What is beyond the second-level cache arrives no faster for being aligned.
const MOST_BYTES: usize = 1 << 20;

pub(super) struct AlignedInputs {
    /// For each input, where its copy starts, if it may have one.
    starts: Vec<Option<usize>>,
    copies: Option<Pages>,
}

impl AlignedInputs {
    /// The smallest inputs get room first.
    pub fn new(plan: &Plan) -> Result<AlignedInputs> {
        let seconds = cost::run_time(plan, &Costs::DESKTOP)?.as_secs_f64();
        let allowance = MOST_BYTES.min((seconds * BYTES_PER_SECOND) as usize);
        let bytes = |&input: &usize| plan.inputs[input].ty.bytes();
        let mut by_size =
            Vec::from_iter((0..plan.inputs.len()).filter(|at| bytes(at) >= ALIGNMENT));
        by_size.sort_by_key(bytes);
        let (mut starts, mut used) = (vec![None; plan.inputs.len()], 0);
        for input in by_size {
            let end = used + bytes(&input).next_multiple_of(ALIGNMENT);
            if end <= allowance {
                starts[input] = Some(std::mem::replace(&mut used, end));
            }
        }
        Ok(AlignedInputs { starts, copies: (used > 0).then(|| Pages::new(used)).transpose()? })
    }

    /// Where kernels should read the input at this position, until it is asked for again.
    pub fn start(&mut self, position: usize, input: &Tensor) -> *const u8 {
        let bytes = input.aligned_bytes();
        match (self.starts[position], &mut self.copies) {
            (Some(start), Some(copies)) if !bytes.as_ptr().addr().is_multiple_of(ALIGNMENT) => {
                let copy = &mut copies[start..][..bytes.len()];
                copy.copy_from_slice(bytes);
                copy.as_ptr()
            }
            _ => bytes.as_ptr(),
        }
    }
}
