//! Metrics for Prometheus. They contain no user or project names, so `/metrics` needs no token.

use std::fmt;
use std::time::Duration;

use ara_proto::Code;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

pub struct Metrics {
    registry: Registry,
    call_seconds: Family<[(&'static str, &'static str); 1], Histogram>,
    errors: Family<[(&'static str, String); 1], Counter>,
    online_devices: Gauge,
    open_operations: Gauge,
    open_runs: Gauge,
    replicas: Gauge,
    sandboxes_offered: Gauge,
    sandboxes_in_use: Gauge,
}

/// The values that are sampled at each scrape.
pub struct Gauges {
    pub online_devices: usize,
    pub open_operations: usize,
    pub open_runs: usize,
    pub replicas: usize,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("ara");
        let call_seconds: Family<_, Histogram> =
            Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.0005, 4.0, 10)));
        registry.register("call_seconds", "Calls, by method", call_seconds.clone());
        let errors = Family::default();
        registry.register("errors", "Calls that failed, by code", errors.clone());
        let mut register_gauge = |name: &str, help: &str| {
            let gauge = Gauge::default();
            registry.register(name, help, gauge.clone());
            gauge
        };
        Self {
            online_devices: register_gauge("devices_online", "Devices that are polling"),
            open_operations: register_gauge("operations_open", "Operations in devices' queues"),
            open_runs: register_gauge("runs_open", "Runs that have not ended"),
            replicas: register_gauge(
                "replicas",
                "Replicas that this one knows of, itself included",
            ),
            sandboxes_offered: register_gauge(
                "sandboxes_offered",
                "Cloud sandboxes on hosts that are online",
            ),
            sandboxes_in_use: register_gauge(
                "sandboxes_in_use",
                "Cloud sandboxes that sessions hold",
            ),
            call_seconds,
            errors,
            registry,
        }
    }
}

impl Metrics {
    pub fn record_call(&self, method: &'static str, elapsed: Duration, error_code: Option<Code>) {
        self.call_seconds
            .get_or_create(&[("method", method)])
            .observe(elapsed.as_secs_f64());
        if let Some(code) = error_code {
            self.errors
                .get_or_create(&[("code", code.to_string())])
                .inc();
        }
    }

    pub fn set_sandbox_counts(&self, offered: u64, in_use: usize) {
        set_gauge(&self.sandboxes_offered, offered);
        set_gauge(&self.sandboxes_in_use, in_use);
    }

    /// Returns all metrics in the OpenMetrics text format.
    pub fn render(&self, gauges: Gauges) -> Result<String, fmt::Error> {
        set_gauge(&self.online_devices, gauges.online_devices);
        set_gauge(&self.open_operations, gauges.open_operations);
        set_gauge(&self.open_runs, gauges.open_runs);
        set_gauge(&self.replicas, gauges.replicas);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)?;
        Ok(text)
    }
}

fn set_gauge(gauge: &Gauge, value: impl TryInto<i64>) {
    gauge.set(value.try_into().unwrap_or(i64::MAX));
}
