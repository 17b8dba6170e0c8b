//! The totals that `explain` and `bench` both report, as JSON.

use rlx::Summary;
use serde_json::{Value, json};

pub fn as_json(summary: &Summary) -> Value {
    json!({
        "device": summary.device,
        "stages": summary.stages,
        "host_ops": summary.counts.host_ops,
        "launches": summary.counts.launches,
        "bytes_to_host": summary.counts.bytes_to_host,
        "bytes_to_device": summary.counts.bytes_to_device,
        "arena_bytes": summary.arena_bytes,
    })
}
