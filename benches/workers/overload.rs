//! Offers a worker ten times what it can serve, from 64 connections that do not wait for answers.

use std::time::{Duration, Instant};

use rlx::runtime::ByteSize;
use rlx_remote::protocol::messages::{InferRequest, InferResponse, TensorHeader};
use tokio::task::JoinSet;
use tonic::Code;
use tonic::transport::Channel;

use crate::echo::{call, connect};
use crate::{Result, Server, quantile, verdict};

const CLIENTS: usize = 64;
const OVERLOAD: f64 = 10.0;
/// The second half shows whether memory still grows.
const HALF: Duration = Duration::from_secs(6);
const MOST_GROWTH: f64 = 1.25;
/// For 99 refusals in 100.
const SLOWEST_REFUSAL: Duration = Duration::from_millis(50);

const ELEMENTS: usize = 1 << 16;
const MODEL: &str = "rlx 1
input x: f32[65536]
y = scan(; x;) length=2000 {
  input h: f32[65536]
  next = tanh(h)
  yield next
}
output y";

#[derive(Default)]
struct Tally {
    served: Vec<Duration>,
    refused: Vec<Duration>,
}

pub fn measure() -> Result<bool> {
    let folder = tempfile::tempdir()?;
    let model = folder.path().join("model.rlx");
    std::fs::write(&model, MODEL)?;
    let worker = Server::worker(&[&model.to_string_lossy()])?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(load(&worker))
}

async fn load(worker: &Server) -> Result<bool> {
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
            "{count} offered in {HALF:?}: {} served in a median of {:.0?}; {} refused in a median \
             of {median:.1?}, 99% within {slowest:.1?}; peak {}",
            served.len(),
            quantile(&mut served, 0.5),
            refused.len(),
            ByteSize(peaks[peaks.len() - 1])
        );
        is_quick &= !refused.is_empty() && slowest <= SLOWEST_REFUSAL;
    }
    let is_bounded = peaks[1] as f64 <= peaks[0] as f64 * MOST_GROWTH;
    println!("bounded memory: {}; quick refusals: {}", verdict(is_bounded), verdict(is_quick));
    Ok(is_bounded && is_quick)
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
        match outcome {
            Ok(()) => tally.served.push(time),
            Err(status) if status.code() == Code::ResourceExhausted => tally.refused.push(time),
            Err(status) => return Err(status.into()),
        }
    }
    Ok(tally)
}

/// The most that the worker has had resident, as Linux counts it.
fn peak(worker: &Server) -> Result<usize> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", worker.child.id()))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no VmHWM")?;
    Ok(line.trim().trim_end_matches(" kB").parse::<usize>()? << 10)
}
