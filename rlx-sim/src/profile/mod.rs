//! What a simulator is like, as plain data: its limits, its fault and its costs.

mod costs;

use std::time::Duration;

use rlx_ir::DType;
use rlx_kernel::{GpuTarget, Machine, Target};
use rlx_runtime::gpu::{Limits, WhenFull};
use rlx_runtime::{ALIGNMENT, Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Injection, NAME};
pub use costs::{GpuCosts, HostCosts, LinkCosts};

/// Kernels index at most 2^30 elements, of at most 8 bytes.
const LARGEST_BINDING: usize = (1usize << 30).saturating_mul(8);

/// Far above any real count of cores, lanes or threads, and low enough that no product overflows.
const LARGEST_COUNT: usize = 1 << 16;

/// The limits and the speed of a simulated GPU. The default is [`Profile::roomy`].
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    /// The commands that a queue holds before it is flushed.
    pub queue_depth: usize,
    /// The bytes of the uploads among those.
    pub queue_bytes: usize,
    /// Whether a full queue flushes, or refuses the next command.
    #[serde(with = "WhenFullByName")]
    pub when_full: WhenFull,
    /// How long one submission may take. One that is late loses the device.
    pub deadline_ticks: u64,
    /// The bytes of all arenas, constants and arrays together.
    pub resident_bytes: usize,
    /// The bytes of the largest tensor that a kernel takes.
    pub largest_binding: usize,
    /// The bytes at which an arena is split.
    pub segment_bytes: usize,
    /// A fault, whose call is counted from when the device is opened.
    pub fault: Option<Injection>,
    /// The speed of the GPU.
    pub gpu: GpuCosts,
    /// The speed of transfers and waits.
    pub link: LinkCosts,
    /// The speed of host ops.
    pub host: HostCosts,
}

#[derive(Deserialize, Serialize)]
#[serde(remote = "WhenFull", rename_all = "snake_case")]
enum WhenFullByName {
    Flush,
    Refuse,
}

impl Default for Profile {
    fn default() -> Profile {
        Profile::roomy()
    }
}

impl Profile {
    /// The names that [`named`](Profile::named) knows.
    pub const NAMES: [&str; 4] = ["roomy", "cramped", "discrete", "integrated"];

    /// Limits that few programs meet. It is the same as [`discrete`](Profile::discrete).
    pub fn roomy() -> Profile {
        Profile::discrete()
    }

    /// The same card, with a queue of one command, and bindings and segments of 64 KiB.
    pub fn cramped() -> Profile {
        let small = 64 << 10;
        Profile {
            queue_depth: 1,
            queue_bytes: small,
            largest_binding: small,
            segment_bytes: small,
            ..Profile::roomy()
        }
    }

    /// A desktop card with memory of its own, behind PCIe.
    pub fn discrete() -> Profile {
        let Limits { queue_depth, queue_bytes, when_full, submission_deadline, .. } =
            Limits::HARDWARE;
        Profile {
            queue_depth,
            queue_bytes,
            when_full,
            deadline_ticks: submission_deadline.as_nanos() as u64,
            resident_bytes: (1usize << 30).saturating_mul(8),
            largest_binding: 2 << 30,
            segment_bytes: 2 << 30,
            fault: None,
            gpu: GpuCosts::DISCRETE,
            link: LinkCosts::PCIE,
            host: HostCosts::DESKTOP,
        }
    }

    /// A small GPU that shares the host's memory, so transfers are cheap.
    pub fn integrated() -> Profile {
        Profile { gpu: GpuCosts::INTEGRATED, link: LinkCosts::SHARED_MEMORY, ..Profile::discrete() }
    }

    /// The profile with one of the [`NAMES`](Profile::NAMES).
    pub fn named(name: &str) -> Option<Profile> {
        let profiles = [Profile::roomy, Profile::cramped, Profile::discrete, Profile::integrated];
        Profile::NAMES.iter().position(|&known| known == name).map(|position| profiles[position]())
    }

    /// Reads a JSON object with the fields that differ from the profile that its `base` names, or
    /// from the default.
    pub fn from_json(text: &str) -> Result<Profile> {
        let mut changes: serde_json::Map<String, Value> =
            serde_json::from_str(text).map_err(invalid)?;
        let base = match changes.remove("base") {
            None => Profile::default(),
            Some(name) => name.as_str().and_then(Profile::named).ok_or_else(|| {
                invalid(format!(
                    "base: expected one of {}, found {name}",
                    Profile::NAMES.join(", ")
                ))
            })?,
        };
        let mut fields = serde_json::to_value(base).map_err(invalid)?;
        // One at a time, so that an error can name its field.
        for (name, value) in changes {
            match (&mut fields[&name], value) {
                (Value::Object(group), Value::Object(changes)) => group.extend(changes),
                (field, value) => *field = value,
            }
            Profile::deserialize(&fields).map_err(|cause| invalid(format!("{name}: {cause}")))?;
        }
        let profile = Profile::deserialize(&fields).map_err(invalid)?;
        profile.check()?;
        Ok(profile)
    }

    /// Refuses a figure that no device could have.
    pub(crate) fn check(&self) -> Result<()> {
        let Profile { gpu, link, host, .. } = self;
        let (count, positive) = (1..=LARGEST_COUNT, 1..=usize::MAX);
        let figures = [
            ("queue_depth", self.queue_depth, &positive),
            ("queue_bytes", self.queue_bytes, &(ALIGNMENT..=usize::MAX)),
            ("largest_binding", self.largest_binding, &(ALIGNMENT..=LARGEST_BINDING)),
            ("segment_bytes", self.segment_bytes, &(ALIGNMENT..=usize::MAX)),
            ("fault.call", self.fault.map_or(1, |fault| fault.call), &positive),
            ("gpu.cores", gpu.cores, &count),
            ("gpu.core_lanes", gpu.core_lanes, &count),
            ("gpu.core_threads", gpu.core_threads, &count),
            ("gpu.megahertz", gpu.megahertz, &positive),
            ("gpu.f64_slowdown", gpu.f64_slowdown, &positive),
            ("gpu.memory_gigabytes_per_second", gpu.memory_gigabytes_per_second, &positive),
            ("link.gigabytes_per_second", link.gigabytes_per_second, &positive),
            ("host.threads", host.threads, &count),
            ("host.megahertz", host.megahertz, &positive),
            ("host.memory_gigabytes_per_second", host.memory_gigabytes_per_second, &positive),
        ];
        for (name, found, range) in figures {
            if found < *range.start() {
                return Err(invalid(format!(
                    "{name}: expected at least {}, found {found}",
                    range.start()
                )));
            }
            if found > *range.end() {
                return Err(invalid(format!(
                    "{name}: expected at most {}, found {found}",
                    range.end()
                )));
            }
        }
        match host.vector_bytes {
            16 | 32 | 64 => Ok(()),
            found => {
                Err(invalid(format!("host.vector_bytes: expected 16, 32 or 64, found {found}")))
            }
        }
    }

    /// What it does not state is as on an NVIDIA or AMD GPU, but there is no library of products.
    pub(crate) fn target(&self) -> Target {
        Target {
            name: NAME.into(),
            dtypes: DType::ALL.into(),
            largest_buffer: self.largest_binding,
            machine: Machine::Gpu(GpuTarget {
                thread_iterations: 1 << 20,
                has_watchdog: false,
                largest_team: 1024,
                core_registers: 64 << 10,
                shared_bytes: 40 << 10,
                access_bytes: 16,
                cores: self.gpu.cores,
                bindings: 64,
                segment_bytes: self.segment_bytes,
                library: None,
                costs: rlx_kernel::Costs::DATA_CENTRE,
            }),
        }
    }

    pub(crate) fn limits(&self) -> Limits {
        Limits {
            queue_depth: self.queue_depth,
            queue_bytes: self.queue_bytes,
            when_full: self.when_full,
            submission_deadline: Duration::from_nanos(self.deadline_ticks),
            resident_bytes: self.resident_bytes,
            ..Limits::HARDWARE
        }
    }
}

fn invalid(problem: impl std::fmt::Display) -> Error {
    Error::Device { device: NAME.into(), problem: format!("invalid profile: {problem}") }
}
