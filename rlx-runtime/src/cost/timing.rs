//! Times a program on its device's own clock, with made-up inputs.

use std::time::Duration;

use rlx_ir::Tensor;

use crate::{Device, Program, Result};

/// The most timings of one thing. The shortest counts.
const SAMPLES: usize = 7;
/// A timing of this length is long enough, however the clock jitters.
pub(super) const LONG: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub(super) struct Timing {
    pub least: Duration,
    /// From there to the median.
    pub jitter: Duration,
}

/// What [`run_time`](super::run_time) estimates, measured. The program's time must not depend on its
/// inputs, and it must call no user's code.
pub fn measured_time(device: &dyn Device, program: &Program) -> Result<Duration> {
    Ok(Timing::of_run(device, program)?.least)
}

impl Timing {
    pub fn of(device: &dyn Device, mut work: impl FnMut() -> Result<()>) -> Result<Timing> {
        let mut times: Vec<Duration> = Vec::new();
        loop {
            let start = device.now();
            work()?;
            let time = device.now() - start;
            // A simulated clock repeats itself exactly. The first run also warms up.
            let is_enough = times.last() == Some(&time) || (times.len() >= 2 && time > LONG);
            times.push(time);
            if is_enough || times.len() == SAMPLES {
                break;
            }
        }
        times.sort_unstable();
        Ok(Timing { least: times[0], jitter: times[(times.len() - 1) / 2] - times[0] })
    }

    /// With the inputs on the device, and the outputs left there.
    pub fn of_run(device: &dyn Device, program: &Program) -> Result<Timing> {
        let inputs = inputs_of(program)?;
        let mut resident = program.resident(&inputs)?;
        Timing::of(device, || resident.run().map(drop))
    }

    pub fn beyond(self, other: Timing) -> Duration {
        self.least.saturating_sub(other.least)
    }
}

/// Every float is about a half, so that no subnormal or special case changes a time. The rest is zero.
pub(super) fn inputs_of(program: &Program) -> Result<Vec<Tensor>> {
    let mut inputs = Vec::new();
    for slot in &program.plan().inputs {
        let mut tensor = Tensor::zeros(slot.ty.clone())?;
        if slot.ty.dtype.is_float() {
            tensor.bytes_mut().fill(0x3f);
        }
        inputs.push(tensor);
    }
    Ok(inputs)
}
