//! What a worker tells Prometheus.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tonic::Code;

pub(super) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// No label holds what a client has chosen, so the number of series is bounded.
type Labels<const N: usize> = [(&'static str, &'static str); N];

pub(super) struct Metrics {
    registry: Registry,
    requests: Family<Labels<2>, Counter>,
    seconds: Family<Labels<1>, Histogram, fn() -> Histogram>,
    pub compiles: Counter,
    gauges: [Gauge; 4],
}

/// What is read when the metrics are.
pub(super) struct Levels {
    pub open_requests: usize,
    pub cached_graphs: usize,
    pub cached_bytes: usize,
    pub free_memory: usize,
}

impl Metrics {
    pub fn new() -> Metrics {
        // From 100 µs to 100 s.
        let histogram: fn() -> _ = || Histogram::new(exponential_buckets(1e-4, 4.0, 11));
        let (requests, seconds) = (Family::default(), Family::new_with_constructor(histogram));
        let (mut registry, compiles) = (Registry::with_prefix("rlx"), Counter::default());
        registry.register("requests", "Requests, by their gRPC status", requests.clone());
        registry.register("request_seconds", "From arrival to response", seconds.clone());
        registry.register("compiles", "Uploaded graphs that were compiled", compiles.clone());
        let gauges = [
            ("open_requests", "Runs and uploads that hold a place in the queue"),
            ("cached_graphs", "Uploaded graphs in the cache"),
            ("cached_bytes", "The memory that those hold"),
            ("free_memory_bytes", "What the device has free"),
        ];
        let gauges = gauges.map(|(name, help)| {
            let gauge = Gauge::default();
            registry.register(name, help, gauge.clone());
            gauge
        });
        Metrics { registry, requests, seconds, compiles, gauges }
    }

    pub fn count(&self, method: &'static str, code: Code, time: Duration) {
        self.requests.get_or_create(&[("method", method), ("code", code_name(code))]).inc();
        self.seconds.get_or_create(&[("method", method)]).observe(time.as_secs_f64());
    }

    pub fn text(&self, levels: Levels) -> String {
        let Levels { open_requests, cached_graphs, cached_bytes, free_memory } = levels;
        let levels = [open_requests, cached_graphs, cached_bytes, free_memory];
        for (gauge, level) in self.gauges.iter().zip(levels) {
            gauge.set(i64::try_from(level).unwrap_or(i64::MAX));
        }
        let mut text = String::new();
        let encoded = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        encoded.expect("a string takes any text");
        text
    }
}

fn code_name(code: Code) -> &'static str {
    match code {
        Code::Ok => "ok",
        Code::Cancelled => "cancelled",
        Code::InvalidArgument => "invalid_argument",
        Code::DeadlineExceeded => "deadline_exceeded",
        Code::NotFound => "not_found",
        Code::ResourceExhausted => "resource_exhausted",
        Code::FailedPrecondition => "failed_precondition",
        Code::Aborted => "aborted",
        Code::OutOfRange => "out_of_range",
        Code::Unimplemented => "unimplemented",
        Code::Unavailable => "unavailable",
        Code::Unauthenticated => "unauthenticated",
        _ => "other",
    }
}
