//! How long a thread and a submission may run, so that no driver cuts them short.

use rlx_kernel::ir::Kernel;
use rlx_runtime::gpu::{Budget, Work};
use wgpu::DeviceType;

use crate::Error;

/// Mesa 22's lavapipe silently ends a thread's loops after this many tests of their conditions.
const LOOP_TESTS: usize = 65_535;

/// What lowering may give one thread. A loop tests once more than it iterates, and the threads of
/// a wave share the count while each loop runs for as long as the slowest of them needs.
pub(crate) const THREAD_ITERATIONS: usize = 16_384;

/// Systems reset a GPU that is busy with one submission for about two seconds. These are estimates
/// of a fraction of that on slow hardware.
pub(crate) fn submission_budget(kind: DeviceType) -> Budget {
    let statements = match kind {
        DeviceType::DiscreteGpu => 1 << 36,
        DeviceType::IntegratedGpu | DeviceType::VirtualGpu | DeviceType::Other => 1 << 33,
        DeviceType::Cpu => 1 << 31,
    };
    Budget { statements, in_sequence: 1 << 26 }
}

/// What one thread does. Refuses loops that are sure to be cut.
pub(crate) fn measure(kernel: &Kernel) -> Result<Work, Error> {
    let work = Work::of(kernel, THREAD_ITERATIONS);
    if work.loop_tests > LOOP_TESTS {
        let what = "loop iterations in one thread";
        return Err(Error::Limit { what, needed: work.loop_tests, limit: LOOP_TESTS });
    }
    Ok(work)
}
