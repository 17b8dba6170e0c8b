//! The figures that the clock charges by. A tick is a nanosecond.

use serde::{Deserialize, Serialize};

/// How fast the simulated GPU is.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct GpuCosts {
    /// Its multiprocessors or compute units. A team runs on one.
    pub cores: usize,
    /// The threads for which one core starts an instruction in each cycle.
    pub core_lanes: usize,
    /// The threads that can be under way on one core.
    pub core_threads: usize,
    /// Its clock rate.
    pub megahertz: usize,
    /// How many times slower it computes in f64 than in f32.
    pub f64_slowdown: usize,
    /// The latency of a load from its memory.
    pub memory_cycles: usize,
    /// What a team takes to meet.
    pub barrier_cycles: usize,
    /// The rate of its memory.
    pub memory_gigabytes_per_second: usize,
    /// How much of what a launch touches costs no time on that memory.
    pub cache_bytes: usize,
    /// What each launch takes beside its work.
    pub launch_ticks: u64,
    /// The same, for a launch in a loop that is replayed as a whole.
    pub replayed_launch_ticks: u64,
}

/// How fast the GPU and its host talk to each other.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct LinkCosts {
    /// What a wait that leaves the GPU idle takes beside the work.
    pub wait_ticks: u64,
    /// What each transfer takes beside its bytes.
    pub transfer_ticks: u64,
    /// The rate of a transfer, either way.
    pub gigabytes_per_second: usize,
}

/// How fast the simulated CPU is that runs host ops.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct HostCosts {
    /// The threads that share a launch.
    pub threads: usize,
    /// The width of a vector: 16, 32 or 64.
    pub vector_bytes: usize,
    /// Its clock rate.
    pub megahertz: usize,
    /// The rate of its memory.
    pub memory_gigabytes_per_second: usize,
    /// How much of what a launch touches costs no time on that memory.
    pub cache_bytes: usize,
    /// What each launch takes beside its work.
    pub launch_ticks: u64,
    /// What a launch takes more if threads share it.
    pub sharing_ticks: u64,
}

impl GpuCosts {
    pub(super) const DISCRETE: GpuCosts = GpuCosts {
        cores: 40,
        core_lanes: 128,
        core_threads: 2048,
        megahertz: 1700,
        f64_slowdown: 8,
        memory_cycles: 300,
        barrier_cycles: 30,
        memory_gigabytes_per_second: 500,
        cache_bytes: 4 << 20,
        launch_ticks: 4000,
        replayed_launch_ticks: 1500,
    };

    pub(super) const INTEGRATED: GpuCosts = GpuCosts {
        cores: 8,
        core_lanes: 64,
        core_threads: 1024,
        megahertz: 1300,
        f64_slowdown: 16,
        memory_gigabytes_per_second: HostCosts::DESKTOP.memory_gigabytes_per_second,
        cache_bytes: 1 << 20,
        launch_ticks: 6000,
        replayed_launch_ticks: 3000,
        ..GpuCosts::DISCRETE
    };
}

impl LinkCosts {
    pub(super) const PCIE: LinkCosts =
        LinkCosts { wait_ticks: 8000, transfer_ticks: 6000, gigabytes_per_second: 12 };

    pub(super) const SHARED_MEMORY: LinkCosts =
        LinkCosts { wait_ticks: 8000, transfer_ticks: 500, gigabytes_per_second: 40 };
}

impl HostCosts {
    pub(super) const DESKTOP: HostCosts = HostCosts {
        threads: 4,
        vector_bytes: 64,
        megahertz: 3500,
        memory_gigabytes_per_second: 50,
        cache_bytes: 8 << 20,
        launch_ticks: 20,
        sharing_ticks: 1000,
    };
}
