//! How fast a GPU and its host are, as plain data.

use std::time::Duration;

use crate::target::CpuTarget;

/// So many of something in a second: at least 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate(pub u64);

impl Rate {
    /// So many billions in a second.
    pub const fn giga(billions: u64) -> Rate {
        Rate(billions * 1_000_000_000)
    }

    /// The seconds that an amount takes.
    pub fn seconds(self, amount: f64) -> f64 {
        amount / self.0.max(1) as f64
    }
}

/// What a launch asks of a GPU, beyond what an empty one does.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Effort {
    /// The cycles that one thread takes on any GPU: its instructions, and the chains through its carries.
    pub latency: f64,
    /// The further cycles for which it waits on loads and on other chains, unless the GPU overlaps its steps.
    pub stalls: f64,
    /// Those of all its threads, and of the idle lanes of their warps.
    pub instructions: f64,
    /// What it moves to and from the device's memory.
    pub bytes: f64,
}

impl Effort {
    pub(crate) fn times(self, factor: f64) -> Effort {
        let parts = [self.latency, self.stalls, self.instructions, self.bytes];
        let [latency, stalls, instructions, bytes] = parts.map(|part| part * factor);
        Effort { latency, stalls, instructions, bytes }
    }
}

/// The figures by which work is placed on a GPU or on its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Costs {
    /// What each launch adds, however little it does.
    pub launch: Duration,
    /// The same in a device loop, which a backend may replay.
    pub repeated_launch: Duration,
    /// Learning that the device has finished.
    pub wait: Duration,
    /// Waiting for the device, and reading a few bytes back.
    pub readback: Duration,
    /// What each further transfer adds, however small it is.
    pub copy: Duration,
    /// Bytes from the host to the device.
    pub upload: Rate,
    /// Bytes from the device to the host.
    pub download: Rate,
    /// Bytes between kernels and the device's memory.
    pub memory: Rate,
    /// The cycles of [`Effort::latency`].
    pub cycles: Rate,
    /// Those of [`Effort::stalls`], which pass faster on a device that hides some.
    pub stalls: Rate,
    /// The instructions of all threads together, when they fill the device.
    pub instructions: Rate,
    /// What runs its host ops.
    pub host: HostCosts,
}

/// The figures of a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostCosts {
    /// What its work is scheduled for.
    pub cpu: CpuTarget,
    /// The scheduler's cycles.
    pub cycles: Rate,
    /// Bytes between kernels and its memory.
    pub memory: Rate,
}

impl Costs {
    /// Round figures for a card like the H100, on PCIe. None of them was measured.
    pub const DATA_CENTRE: Costs = Costs {
        launch: Duration::from_micros(4),
        repeated_launch: Duration::from_micros(2),
        wait: Duration::from_micros(6),
        readback: Duration::from_micros(12),
        copy: Duration::from_micros(4),
        upload: Rate::giga(12),
        download: Rate::giga(12),
        memory: Rate::giga(2500),
        cycles: Rate(1_700_000_000),
        stalls: Rate(1_700_000_000),
        instructions: Rate::giga(25_000),
        host: HostCosts::DESKTOP,
    };

    /// Round figures for a small desktop card, through WebGPU. None of them was measured.
    pub const DESKTOP: Costs = Costs {
        launch: Duration::from_micros(8),
        repeated_launch: Duration::from_micros(8),
        wait: Duration::from_micros(100),
        readback: Duration::from_micros(150),
        copy: Duration::from_micros(10),
        upload: Rate::giga(6),
        download: Rate::giga(6),
        memory: Rate::giga(300),
        cycles: Rate(1_700_000_000),
        stalls: Rate(1_700_000_000),
        instructions: Rate::giga(5000),
        host: HostCosts::DESKTOP,
    };
}

impl HostCosts {
    /// Round figures for eight cores with AVX2.
    pub const DESKTOP: HostCosts = HostCosts {
        cpu: CpuTarget {
            threads: 8,
            vector_bytes: 32,
            vector_registers: 16,
            has_scale: false,
            has_byte_products: false,
        },
        cycles: Rate::giga(3),
        memory: Rate::giga(30),
    };
}
