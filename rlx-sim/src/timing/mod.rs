//! Turns the work that a launch has executed into time.
//!
//! Each block of a kernel has a [`Price`], and the engine adds it up whenever it runs the block. A
//! launch then takes as long as the tightest of four bounds: its longest thread, the instructions of
//! all threads, the threads that fit on the processor at once, and its memory traffic.

mod price;

use crate::{GpuCosts, HostCosts};
pub(crate) use price::Price;

/// The threads of a GPU that are issued one instruction together.
pub(crate) const WARP: usize = 32;

/// What an instruction takes, in cycles.
#[derive(Clone, Copy, Debug)]
struct Timing {
    /// Until its unit accepts another.
    issue: f64,
    /// Until its result can be used.
    latency: f64,
}

const fn timing(issue: f64, latency: f64) -> Timing {
    Timing { issue, latency }
}

/// A GPU or a host, as the clock sees it.
#[derive(Clone, Debug)]
pub(crate) struct Processor {
    /// 0 for a GPU.
    pub vector_bytes: usize,
    cycles_per_tick: f64,
    cores: usize,
    /// The warps that one core issues to at once. The host has one thread there.
    schedulers: f64,
    /// The threads that can be under way on all cores together.
    resident_threads: usize,
    /// What a launch takes more if it has several threads.
    sharing_ticks: u64,
    bytes_per_tick: f64,
    cache_bytes: usize,
    float: Timing,
    integer: Timing,
    division: Timing,
    /// How many times slower f64 is issued.
    f64_slowdown: f64,
    argument: Timing,
    scratch: Timing,
    /// One round of a fold.
    shuffle: Timing,
    barrier_cycles: f64,
}

impl Processor {
    pub fn gpu(costs: &GpuCosts) -> Processor {
        Processor {
            vector_bytes: 0,
            cycles_per_tick: costs.megahertz as f64 / 1e3,
            cores: costs.cores,
            schedulers: costs.core_lanes as f64 / WARP as f64,
            resident_threads: costs.cores.saturating_mul(costs.core_threads),
            sharing_ticks: 0,
            bytes_per_tick: costs.memory_gigabytes_per_second as f64,
            cache_bytes: costs.cache_bytes,
            float: timing(1.0, 4.0),
            integer: timing(1.0, 4.0),
            division: timing(8.0, 32.0),
            f64_slowdown: costs.f64_slowdown as f64,
            argument: timing(4.0, costs.memory_cycles as f64),
            scratch: timing(2.0, 24.0),
            shuffle: timing(4.0, 28.0),
            barrier_cycles: costs.barrier_cycles as f64,
        }
    }

    pub fn host(costs: &HostCosts) -> Processor {
        Processor {
            vector_bytes: costs.vector_bytes,
            cycles_per_tick: costs.megahertz as f64 / 1e3,
            cores: costs.threads,
            schedulers: 1.0,
            resident_threads: costs.threads,
            sharing_ticks: if costs.threads > 1 { costs.sharing_ticks } else { 0 },
            bytes_per_tick: costs.memory_gigabytes_per_second as f64,
            cache_bytes: costs.cache_bytes,
            float: timing(0.5, 4.0),
            integer: timing(0.25, 1.0),
            division: timing(5.0, 14.0),
            f64_slowdown: 1.0,
            argument: timing(0.5, 8.0),
            scratch: timing(0.5, 6.0),
            shuffle: timing(1.0, 6.0),
            barrier_cycles: 0.0,
        }
    }

    /// The time of a launch that did this work, without its latency.
    pub fn ticks(&self, work: &Work) -> u64 {
        let issuing = work.issued / (self.cores as f64 * self.schedulers);
        let waves = work.threads.div_ceil(self.resident_threads) as f64;
        let in_waves = waves * work.thread_cycles / work.threads.max(1) as f64;
        let computing = work.longest.max(issuing).max(in_waves) / self.cycles_per_tick;
        let sharing = if work.threads > 1 { self.sharing_ticks } else { 0 };
        let uncached = work.bytes.saturating_sub(self.cache_bytes);
        let running = (computing.ceil() as u64).max(self.copy_ticks(uncached));
        running.saturating_add(sharing)
    }

    /// The time to move so many bytes, its loads and stores together.
    pub fn copy_ticks(&self, bytes: usize) -> u64 {
        (bytes as f64 / self.bytes_per_tick).ceil() as u64
    }
}

/// What one batch of threads has executed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Effort {
    /// From its start to its end, if nothing else runs.
    pub cycles: f64,
    /// The cycles for which its warps, all together, hold a scheduler.
    pub issued: f64,
}

/// What one launch has executed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Work {
    threads: usize,
    /// The most [`Effort::cycles`] of any batch.
    longest: f64,
    /// The sum of those cycles over all threads.
    thread_cycles: f64,
    issued: f64,
    /// The distinct bytes of its arguments that it touched.
    pub bytes: usize,
}

impl Work {
    pub fn add(&mut self, threads: usize, Effort { cycles, issued }: Effort) {
        self.threads += threads;
        self.longest = self.longest.max(cycles);
        self.thread_cycles += cycles * threads as f64;
        self.issued += issued;
    }
}
