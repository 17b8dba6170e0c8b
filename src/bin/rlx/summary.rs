//! The totals that `explain` and `bench` both report, over all of a model's stages.

use std::fmt;

use rlx::runtime::ByteSize;
use rlx::{Counts, Plan};
use serde_json::{Value, json};

#[derive(Default)]
pub struct Summary {
    pub device: String,
    stages: usize,
    counts: Counts,
    arena_bytes: usize,
}

impl Summary {
    /// Adds a stage, with what a run of it counts.
    pub fn add(&mut self, plan: &Plan, counts: Counts) {
        self.device = plan.target.name.to_string();
        self.stages += 1;
        self.arena_bytes += plan.arena_bytes();
        let total = &mut self.counts;
        total.host_ops += counts.host_ops;
        total.launches = total.launches.saturating_add(counts.launches);
        total.bytes_to_host += counts.bytes_to_host;
        total.bytes_to_device += counts.bytes_to_device;
    }

    pub fn as_json(&self) -> Value {
        json!({
            "device": self.device,
            "stages": self.stages,
            "host_ops": self.counts.host_ops,
            "launches": self.counts.launches,
            "bytes_to_host": self.counts.bytes_to_host,
            "bytes_to_device": self.counts.bytes_to_device,
            "arena_bytes": self.arena_bytes,
        })
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.stages > 1 {
            write!(f, "stages {}, ", self.stages)?;
        }
        write!(
            f,
            "launches {}, host ops {}, down {}, up {}, arena {}",
            self.counts.launches,
            self.counts.host_ops,
            ByteSize(self.counts.bytes_to_host),
            ByteSize(self.counts.bytes_to_device),
            ByteSize(self.arena_bytes)
        )
    }
}
