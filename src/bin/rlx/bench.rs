//! `rlx bench`: the time to compile, and the median time of a run with its inputs on the device.

use std::time::{Duration, Instant};

use anyhow::Result;
use rlx::{Model, Prepared, Summary};

use crate::arguments::Bench;
use crate::timeline;

/// Long enough for pages to be touched, helpers to start and clocks to rise. At least one run.
const WARM_UP: Duration = Duration::from_millis(100);

/// How long runs are timed for, unless their number is given.
const TIMED: Duration = Duration::from_millis(500);

/// The fewest runs that have a median apart from their extremes.
const FEWEST_RUNS: usize = 3;

pub fn bench(arguments: &Bench) -> Result<String> {
    let start = Instant::now();
    let model = arguments.job.open_model()?;
    let load_ms = milliseconds(start.elapsed());
    let inputs = arguments.job.read_inputs(model.file())?;
    let (cancel, start) = (arguments.timeout.start()?, Instant::now());
    let inputs = inputs.named();
    let stages = model.prepare_until(&inputs, &cancel)?;
    let compile_ms = milliseconds(start.elapsed());

    let mut residents = Vec::new();
    for Prepared { program, inputs, .. } in &stages {
        residents.push(program.until(&cancel).resident(inputs)?);
    }
    let (mut summary, virtual_start) = (Summary::default(), virtual_now(&model));
    for (stage, resident) in stages.iter().zip(&mut residents) {
        summary.add(stage.program.plan(), resident.run()?);
    }
    let virtual_ms =
        virtual_now(&model).zip(virtual_start).map(|(end, start)| milliseconds(end - start));
    let mut times = if let [only] = &mut residents[..] {
        let times = time_runs(arguments, || Ok(only.run().map(drop)?))?;
        drop(residents);
        times
    } else {
        // Reading the sizes and choosing the next stage are part of a run.
        drop(residents);
        time_runs(arguments, || Ok(model.run_until(&inputs, &cancel).map(drop)?))?
    };
    if let Some(path) = &arguments.trace {
        let (now, mut spans) = (|| virtual_now(&model).unwrap_or_else(Instant::now), Vec::new());
        for Prepared { program, inputs, .. } in &stages {
            spans.extend(program.until(&cancel).trace(inputs, &now)?);
        }
        timeline::write(path, &summary.device, &spans)?;
    }
    times.sort_unstable();
    let runs = times.len();
    let median_ms = milliseconds((times[(runs - 1) / 2] + times[runs / 2]) / 2);
    let (min_ms, max_ms) = (milliseconds(times[0]), milliseconds(times[runs - 1]));

    if arguments.json {
        let mut report = crate::summary::as_json(&summary);
        report["load_ms"] = load_ms.into();
        report["compile_ms"] = compile_ms.into();
        report["median_ms"] = median_ms.into();
        report["min_ms"] = min_ms.into();
        report["max_ms"] = max_ms.into();
        report["runs"] = runs.into();
        if let Some(virtual_ms) = virtual_ms {
            report["virtual_ms"] = virtual_ms.into();
        }
        return Ok(format!("{report}\n"));
    }
    let simulated = virtual_ms.map(|ms| format!("virtual {ms:.4} ms\n")).unwrap_or_default();
    Ok(format!(
        "compiled for {} in {compile_ms:.1} ms\n\
         median {median_ms:.4} ms of {runs} runs, from {min_ms:.4} to {max_ms:.4}\n{simulated}{summary}\n",
        summary.device
    ))
}

/// The time on the device's clock, if that is a simulator's.
#[cfg_attr(not(feature = "sim"), allow(unused_variables))]
fn virtual_now(model: &Model) -> Option<Instant> {
    #[cfg(feature = "sim")]
    return model.compiler().simulator().map(rlx::runtime::Device::now);
    #[cfg(not(feature = "sim"))]
    None
}

/// The time of each run after the warm-up.
fn time_runs(arguments: &Bench, mut run: impl FnMut() -> Result<()>) -> Result<Vec<Duration>> {
    let start = Instant::now();
    while start.elapsed() < WARM_UP {
        run()?;
    }
    let is_enough = |runs, elapsed| match arguments.runs {
        Some(wanted) => runs == wanted.get(),
        None => runs >= FEWEST_RUNS && elapsed >= TIMED,
    };
    let (mut times, first) = (Vec::new(), Instant::now());
    while !is_enough(times.len(), first.elapsed()) {
        let start = Instant::now();
        run()?;
        times.push(start.elapsed());
    }
    Ok(times)
}

pub fn milliseconds(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e6
}
