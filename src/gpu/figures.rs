//! A device's costs as a list of numbers, for a file or for a worker's clients.

use std::time::Duration;

use rlx_kernel::{Costs, CpuTarget, HostCosts, Rate};

/// All but the description of the host's CPU.
pub(crate) fn of(costs: &Costs) -> impl Iterator<Item = u64> + use<> {
    let times = [costs.launch, costs.repeated_launch, costs.wait, costs.readback, costs.copy];
    let of_device = [
        costs.upload,
        costs.download,
        costs.memory,
        costs.cycles,
        costs.stalls,
        costs.instructions,
    ];
    let rates = of_device.into_iter().chain([costs.host.cycles, costs.host.memory]);
    times.each_ref().map(nanoseconds).into_iter().chain(rates.map(|rate| rate.0))
}

/// Gives nothing unless there are as many figures as [`of`] gives.
pub(crate) fn costs(figures: &[u64], cpu: CpuTarget) -> Option<Costs> {
    let mut figures = figures.iter().copied();
    let mut next = || figures.next();
    let costs = Costs {
        launch: Duration::from_nanos(next()?),
        repeated_launch: Duration::from_nanos(next()?),
        wait: Duration::from_nanos(next()?),
        readback: Duration::from_nanos(next()?),
        copy: Duration::from_nanos(next()?),
        upload: Rate(next()?),
        download: Rate(next()?),
        memory: Rate(next()?),
        cycles: Rate(next()?),
        stalls: Rate(next()?),
        instructions: Rate(next()?),
        host: HostCosts { cpu, cycles: Rate(next()?), memory: Rate(next()?) },
    };
    next().is_none().then_some(costs)
}

pub(super) fn nanoseconds(time: &Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}
