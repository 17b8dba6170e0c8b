//! Writes the spans of a run in the Trace Event Format, which Perfetto and Chrome open.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use rlx::runtime::{Span, Track};
use serde_json::json;

use crate::arrays::write_whole;

/// Each track is shown as a thread of one process.
const TRACKS: [Track; 3] = [Track::Device, Track::Transfers, Track::Host];

pub fn write(path: &Path, device: &str, spans: &[Span]) -> Result<()> {
    let start = spans.first().map_or_else(Instant::now, |span| span.time.start);
    let microseconds = |time: Instant| (time - start).as_nanos() as f64 / 1e3;
    let mut events = Vec::new();
    for (thread, track) in (1..).zip(TRACKS) {
        let name = match track {
            Track::Device => device,
            Track::Transfers => "transfers",
            Track::Host => "host ops",
        };
        let own = spans.iter().filter(|span| span.track == track);
        events.extend(own.clone().take(1).map(|_| {
            json!({"ph": "M", "name": "thread_name", "pid": 1, "tid": thread, "args": {"name": name}})
        }));
        events.extend(own.map(|Span { label, time, .. }| {
            let (begin, length) = (microseconds(time.start), (time.end - time.start).as_nanos());
            json!({"ph": "X", "name": label, "pid": 1, "tid": thread, "ts": begin, "dur": length as f64 / 1e3})
        }));
    }
    let trace = json!({"traceEvents": events, "displayTimeUnit": "ns"});
    write_whole(path, |file| Ok(serde_json::to_writer(file, &trace)?))
        .with_context(|| format!("cannot write {}", path.display()))
}
