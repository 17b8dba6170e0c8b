//! Offers a worker ten times what it can serve, from 64 connections that do not wait for answers.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rlx::runtime::ByteSize;
use rlx_remote::protocol::{InferRequest, InferResponse, TensorHeader};
use tokio::task::JoinSet;
use tonic::Code;
use tonic::transport::Channel;

use crate::clock::quantile;
use crate::echo::{call, connect};
use crate::server::Server;

const CLIENTS: usize = 64;
const OVERLOAD: f64 = 10.0;
/// The second half shows whether memory still grows.
const HALF: Duration = Duration::from_secs(6);
const MOST_GROWTH: f64 = 1.25;
/// For 99 refusals in 100.
const SLOWEST_REFUSAL_MS: f64 = 50.0;

const ELEMENTS: usize = 1 << 16;
const MODEL: &str = "rlx 1
input x: f32[65536]
y = scan(; x;) length=2000 {
  input h: f32[65536]
  next = tanh(h)
  yield next
}
output y";

/// The milliseconds that each answer took.
#[derive(Default)]
struct Tally {
    served: Vec<f64>,
    refused: Vec<f64>,
}

/// Fails if memory grows or refusals are slow. The worker is the `rlx` beside this program.
pub fn measure() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let model = folder.path().join("model.rlx");
    std::fs::write(&model, MODEL)?;
    let mut command = Command::new(std::env::current_exe()?.with_file_name("rlx"));
    command.args(["serve", "--listen", "127.0.0.1:0", "--log", "warn"]).arg(model);
    let worker = Server::start(command.env_remove("RLX_WORKER_TOKEN"))?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(load(&worker))
}

async fn load(worker: &Server) -> Result<()> {
    let mut channels = Vec::new();
    for _ in 0..CLIENTS {
        channels.push(connect(&worker.address, true).await?);
    }
    let (name, datatype) = ("x".into(), "FP32".into());
    let request = InferRequest {
        model_name: "model".into(),
        inputs: vec![TensorHeader {
            name,
            datatype,
            shape: vec![ELEMENTS as i64],
            ..Default::default()
        }],
        raw_inputs: vec![0.5f32.to_le_bytes().repeat(ELEMENTS).into()],
        ..InferRequest::default()
    };
    offer(&channels, &request, 1, Duration::ZERO).await?;
    let start = Instant::now();
    let capacity = offer(&channels, &request, 30, Duration::ZERO).await?.served.len() as f64
        / start.elapsed().as_secs_f64();
    println!(
        "it serves {capacity:.0} requests a second, with a peak of {}",
        ByteSize(peak(worker)?)
    );

    let gap = Duration::from_secs_f64(1.0 / (OVERLOAD * capacity));
    let (mut peaks, mut is_quick) = (Vec::new(), true);
    for _ in 0..2 {
        let count = HALF.div_duration_f64(gap) as u32;
        let Tally { mut served, mut refused } = offer(&channels, &request, count, gap).await?;
        let [median, slowest] = [0.5, 0.99].map(|share| quantile(&mut refused, share));
        peaks.push(peak(worker)?);
        println!(
            "{count} offered in {HALF:?}: {} served in a median of {:.0} ms; {} refused in a median \
             of {median:.1} ms, 99% within {slowest:.1} ms; peak {}",
            served.len(),
            quantile(&mut served, 0.5),
            refused.len(),
            ByteSize(peaks[peaks.len() - 1])
        );
        is_quick &= slowest <= SLOWEST_REFUSAL_MS;
    }
    ensure!(peaks[1] as f64 <= peaks[0] as f64 * MOST_GROWTH, "the worker's memory still grows");
    ensure!(is_quick, "refusals are missing, or take over {SLOWEST_REFUSAL_MS} ms");
    Ok(())
}

/// Sends a request after each gap. Any answer but a result or a full queue is an error.
async fn offer(
    clients: &[Channel],
    request: &InferRequest,
    count: u32,
    gap: Duration,
) -> Result<Tally> {
    let (mut calls, mut tally, start) = (JoinSet::new(), Tally::default(), Instant::now());
    for (number, channel) in (0..count).zip(clients.iter().cycle()) {
        tokio::time::sleep_until((start + gap * number).into()).await;
        let path = "/inference.GRPCInferenceService/ModelInfer";
        let (call, sent) = (call(channel.clone(), path, request.clone()), Instant::now());
        calls.spawn(async move { (call.await.map(|_: InferResponse| ()), sent.elapsed()) });
    }
    for (outcome, time) in calls.join_all().await {
        let ms = 1e3 * time.as_secs_f64();
        match outcome {
            Ok(()) => tally.served.push(ms),
            Err(status) if status.code() == Code::ResourceExhausted => tally.refused.push(ms),
            Err(status) => return Err(status.into()),
        }
    }
    Ok(tally)
}

/// The most that the worker has had resident, as Linux counts it.
fn peak(worker: &Server) -> Result<usize> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", worker.child.id()))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(line.trim().trim_end_matches(" kB").parse::<usize>()? << 10)
}
