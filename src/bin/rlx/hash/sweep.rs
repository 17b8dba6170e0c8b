//! `rlx hash --sweep`: times a grid of batches on the host and on a device.

use std::time::Instant;

use anyhow::{Result, ensure};
use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};
use rlx::{Builder, Compiler, DType, Options, Tensor, TensorType};
use rlx_hash::Function;
use serde_json::{Value, json};

use super::arguments::Arguments;
use super::output::Output;
use crate::bench::milliseconds;

/// Each size of message, with the numbers of them.
const GRID: [(usize, &[usize]); 4] = [
    (32, &[10_000, 100_000, 1_000_000, 3_000_000]),
    (1 << 10, &[1_000, 10_000, 100_000]),
    (16 << 10, &[1_000, 10_000]),
    (256 << 10, &[100, 1_000]),
];

/// A warm time is the median of so many.
const WARM_RUNS: usize = 3;

/// Bounds the digests of one batch, of which the sweep holds a few copies.
const MOST_OUTPUT_BYTES: usize = 1 << 30;

const HEADINGS: &str = " message    count      MB |     host     cold     warm | \
                        start-up   upload   kernel download |   cold   warm | digests\n";

/// What was measured for one batch. Times are in milliseconds.
struct Cell {
    message_bytes: usize,
    count: usize,
    host: f64,
    cold: f64,
    warm: f64,
    start_up: f64,
    upload: f64,
    kernel: f64,
    download: f64,
    /// Whether the device could not take the batch, and left it to a host op.
    is_host_op: bool,
    matches: bool,
}

pub fn sweep(arguments: &Arguments, function: Function, output: &mut Output) -> Result<()> {
    let sizes = GRID.iter().flat_map(|&(bytes, counts)| counts.iter().map(move |&n| (bytes, n)));
    let sizes = sizes.filter(|&(bytes, count)| {
        arguments.up_to.is_none_or(|most| bytes * count <= most)
            && count.saturating_mul(function.length()) <= MOST_OUTPUT_BYTES
    });
    let sizes: Vec<_> = sizes.collect();
    ensure!(!sizes.is_empty(), "no batch of the grid is within --up-to and has digests that fit");
    let options = arguments.options()?;
    // A process loads a driver only once, so every cold time is charged with this first opening.
    let (_, opening) = timed(|| Ok(Compiler::new(&options)?))?;
    let (algorithm, length, device) = (function.algorithm(), function.length(), options.device);
    if !arguments.json {
        let title = format!(
            "{algorithm}, {length} bytes out, on {device}; the host is the reference crate on one \
             thread\ntimes in ms, then the speed-ups\n{HEADINGS}"
        );
        output.print(title.as_bytes())?;
    }
    let mut cells = Vec::new();
    for (message_bytes, count) in sizes {
        if output.is_closed() {
            break;
        }
        let cell = measure(function, [count, message_bytes], &options, opening)?;
        if !arguments.json {
            output.print(cell.as_text().as_bytes())?;
        }
        cells.push(cell);
    }
    let (cold, warm) = (break_even(&cells, |cell| cell.cold), break_even(&cells, |cell| cell.warm));
    let summary = if arguments.json {
        json!({
            "algorithm": algorithm.to_string(),
            "length": length,
            "device": device.to_string(),
            "cells": Vec::from_iter(cells.iter().map(Cell::as_json)),
            "break_even_cold_bytes": cold,
            "break_even_warm_bytes": warm,
        })
        .to_string()
    } else {
        let [cold, warm] = [cold, warm].map(|bytes| {
            bytes.map_or("none on this grid".into(), |bytes| format!("{:.1} MB", megabytes(bytes)))
        });
        format!("break-even, cold: {cold}\nbreak-even, warm: {warm}")
    };
    output.print(format!("{summary}\n").as_bytes())?;
    ensure!(cells.iter().all(|cell| cell.matches), "the device's digests differ from the host's");
    Ok(())
}

fn measure(function: Function, shape: [usize; 2], options: &Options, opening: f64) -> Result<Cell> {
    let [count, message_bytes] = shape;
    let mut messages = Tensor::zeros(TensorType::new(DType::U8, shape))?;
    SmallRng::seed_from_u64(count as u64).fill_bytes(messages.bytes_mut());
    let mut expected = vec![0; count * function.length()];
    let (_, host) = timed(|| {
        let digests = expected.chunks_mut(function.length());
        for (message, digest) in messages.bytes().chunks(message_bytes).zip(digests) {
            function.digest_into(message, digest);
        }
        Ok(())
    })?;

    let mut b = Builder::new();
    let input = b.input("messages", messages.ty().clone())?;
    let digests = function.hash(&mut b, input)?;
    let graph = b.finish([("digests", digests)])?;
    let compiler = Compiler::new(options)?;
    let (program, compiling) = timed(|| Ok(compiler.compile(&graph)?))?;
    let (inputs, mut outputs) = ([messages], Vec::new());
    let (_, first_run) = timed(|| Ok(program.run_into(&inputs, &mut outputs)?))?;
    let mut matches = outputs[0].bytes() == expected;
    let warm = median(|| Ok(program.run_into(&inputs, &mut outputs)?))?;
    matches &= outputs[0].bytes() == expected;

    let arrays = program.run_on_device(&[program.upload(&inputs[0])?])?;
    let download = median(|| Ok(arrays[0].download().map(drop)?))?;
    let (mut resident, upload) = timed(|| Ok(program.resident(&inputs)?))?;
    let is_host_op = resident.run()?.host_ops > 0;
    let kernel = median(|| Ok(resident.run().map(drop)?))?;
    let start_up = opening + compiling;
    Ok(Cell {
        message_bytes,
        count,
        host,
        cold: start_up + first_run,
        warm,
        start_up,
        upload,
        kernel,
        download,
        is_host_op,
        matches,
    })
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let start = Instant::now();
    Ok((work()?, milliseconds(start.elapsed())))
}

fn median(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let times = (0..WARM_RUNS).map(|_| Ok(timed(&mut work)?.1));
    let mut times = times.collect::<Result<Vec<f64>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[WARM_RUNS / 2])
}

/// The smallest batch from which on the device wins at every size.
fn break_even(cells: &[Cell], time: fn(&Cell) -> f64) -> Option<usize> {
    let losses = cells.iter().filter(|cell| cell.is_host_op || time(cell) >= cell.host);
    let largest_loss = losses.map(Cell::bytes).max().unwrap_or(0);
    cells.iter().map(Cell::bytes).filter(|&bytes| bytes > largest_loss).min()
}

fn megabytes(bytes: usize) -> f64 {
    bytes as f64 / 1e6
}

impl Cell {
    fn bytes(&self) -> usize {
        self.message_bytes * self.count
    }

    fn as_text(&self) -> String {
        let Cell { message_bytes, count, host, cold, warm, .. } = *self;
        let Cell { start_up, upload, kernel, download, .. } = *self;
        format!(
            "{message_bytes:>8} {count:>8} {:>7.1} | {host:>8.2} {cold:>8.2} {warm:>8.2} | \
             {start_up:>8.2} {upload:>8.2} {kernel:>8.2} {download:>8.2} | {:>5.2}x {:>5.2}x | {}{}\n",
            megabytes(self.bytes()),
            host / cold,
            host / warm,
            if self.matches { "match" } else { "DIFFER" },
            if self.is_host_op { ", from a host op" } else { "" },
        )
    }

    fn as_json(&self) -> Value {
        json!({
            "message_bytes": self.message_bytes,
            "count": self.count,
            "host_ms": self.host,
            "cold_ms": self.cold,
            "warm_ms": self.warm,
            "start_up_ms": self.start_up,
            "upload_ms": self.upload,
            "kernel_ms": self.kernel,
            "download_ms": self.download,
            "cold_speed_up": self.host / self.cold,
            "warm_speed_up": self.host / self.warm,
            "host_op": self.is_host_op,
            "digests_match": self.matches,
        })
    }
}
