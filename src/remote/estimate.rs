//! What a graph would take on each worker, by the cost model and the worker's own figures.

use std::time::Duration;

use rlx_ir::{DType, Graph, MAX_TENSOR_BYTES, Port};
use rlx_kernel::{Costs, CpuTarget, GpuTarget, Machine, Rate, Target};
use rlx_remote::{Description, Link, Patience, Report};
use rlx_runtime::{ByteSize, Candidate};

use super::constant_bytes;
use crate::auto::{Request, first_line};
use crate::budget::plan_within_budget;
use crate::gpu::figures;
use crate::{Device, Options, Result};

/// A survey for people waits for every probe, and for the links of a few slow workers.
const LONG_SURVEY: Duration = Duration::from_secs(10);

/// A candidate for each worker, in the list's order. Those that take longer to answer than `local`,
/// the time of the work on this machine, are not waited for.
pub(crate) fn candidates(request: &Request, local: Duration) -> Result<Vec<Candidate>> {
    let mut estimates: Vec<(Description, Result<Candidate, String>)> = Vec::new();
    let mut estimate = |description: Description| {
        if let Some((_, known)) = estimates.iter().find(|(other, _)| *other == description) {
            return known.clone();
        }
        estimates.push((description.clone(), on_device(request, &description)));
        estimates[estimates.len() - 1].1.clone()
    };
    let candidate = |Report { address, state }| {
        let there = state.and_then(|(standing, link)| {
            Ok(across(link, estimate(standing.description)?, request))
        });
        let there = there.unwrap_or_else(|problem| Candidate {
            obstacle: Some(problem),
            ..Candidate::default()
        });
        Candidate { device: address, ..there }
    };
    let reports = request.options.workers.survey(local, Patience::Little)?;
    Ok(reports.into_iter().map(candidate).collect())
}

/// The worker's own part. Its device is open already.
fn on_device(request: &Request, description: &Description) -> Result<Candidate, String> {
    let costs = read(&description.figures).ok_or("its figures are of another version of RLX")?;
    let target = target(&description.device, &costs, request.options);
    let plan = plan_within_budget(request.graph, &target, request.options, &|| Ok(costs));
    let offer = plan.and_then(|plan| request.offer(plan, &costs, Duration::ZERO));
    offer.map(|offer| offer.candidate).map_err(|error| first_line(&error))
}

/// Adds the network's part: the graph once, and the inputs and outputs of each run.
fn across(link: Link, there: Candidate, request: &Request) -> Candidate {
    let trip = |bytes: usize| {
        let sending = Rate(link.bytes_per_second).seconds(bytes as f64);
        link.latency.saturating_add(Duration::try_from_secs_f64(sending).unwrap_or(Duration::MAX))
    };
    let graph: &Graph = request.graph;
    let size = |port: &Port| graph.ty(port.value).bytes();
    let each_run = graph.inputs().iter().chain(graph.outputs()).map(size);
    let each_run = trip(each_run.fold(0, usize::saturating_add));
    Candidate {
        // It is first asked whether it has the graph.
        start: there.start.saturating_add(link.latency).saturating_add(trip(constant_bytes(graph))),
        transfers: there.transfers.saturating_add(request.all_runs(each_run)),
        ..there
    }
}

/// A typical device of the worker's backend, or of any if this build lacks that.
fn target(device: &str, costs: &Costs, options: &Options) -> Target {
    let typical = device.parse().ok().and_then(|device: Device| device.typical_target(options));
    let machine = match device {
        "cpu" => Machine::Cpu(costs.host.cpu),
        _ => Machine::Gpu(GpuTarget::PORTABLE),
    };
    let (name, dtypes) = (device.into(), DType::ALL.into());
    typical
        .unwrap_or(Target { name, dtypes, largest_buffer: MAX_TENSOR_BYTES, machine })
        .with_costs(*costs)
}

/// The figures that a worker sends: those of its CPU, and then the rest.
pub(super) fn write(costs: &Costs) -> Vec<u64> {
    let CpuTarget { threads, vector_bytes, vector_registers, has_scale, has_byte_products } =
        costs.host.cpu;
    let cpu = [threads, vector_bytes, vector_registers, has_scale.into(), has_byte_products.into()];
    cpu.into_iter().map(|figure| figure as u64).chain(figures::of(costs)).collect()
}

/// The scheduler is given only a CPU that might exist.
fn read(all: &[u64]) -> Option<Costs> {
    let [
        threads @ 1..=1024,
        bytes @ (16 | 32 | 64),
        registers @ (16 | 32),
        scale,
        products,
        ref rest @ ..,
    ] = *all
    else {
        return None;
    };
    let cpu = CpuTarget {
        threads: threads as usize,
        vector_bytes: bytes as usize,
        vector_registers: registers as usize,
        has_scale: scale != 0,
        has_byte_products: products != 0,
    };
    figures::costs(rest, cpu)
}

/// Whether any worker can be used, and a line on each.
pub(crate) fn status(options: &Options) -> (bool, String) {
    if options.workers.is_empty() {
        return (false, "no worker is listed\n  help: set RLX_WORKERS=host:port,host:port".into());
    }
    let reports = match options.workers.survey(LONG_SURVEY, Patience::Much) {
        Ok(reports) => reports,
        Err(error) => return (false, error.to_string()),
    };
    let line = |Report { address, state }: &Report| match state {
        Ok((standing, Link { latency, bytes_per_second })) => format!(
            "\n  {address}: {}, {} free, {latency:.1?} away at {}/s",
            standing.description.device,
            ByteSize(standing.free_memory),
            ByteSize(*bytes_per_second as usize)
        ),
        Err(problem) => format!("\n  {address}: {problem}"),
    };
    let healthy = reports.iter().filter(|report| report.state.is_ok()).count();
    let lines: String = reports.iter().map(line).collect();
    (healthy > 0, format!("{healthy} of {} workers can be used{lines}", reports.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_come_back_unless_they_are_cut_or_impossible() {
        let mut figures = write(&Costs::DATA_CENTRE);
        assert_eq!(read(&figures), Some(Costs::DATA_CENTRE));
        assert_eq!(read(&figures[..figures.len() - 1]), None);
        figures[1] = 0;
        assert_eq!(read(&figures), None);
    }
}
