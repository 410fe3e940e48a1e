//! `/readyz` and `/metrics`.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use super::{ApiError, ApiState};
use crate::metrics::Gauges;
use crate::shutdown::shutdown_error;

/// Metrics matter most when the database is failing, so after this timeout the gauges that need it
/// keep their previous values.
const POOL_LOAD_TIMEOUT: Duration = Duration::from_millis(500);
const METRICS_CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn check_readiness(State(state): State<Arc<ApiState>>) -> Result<&'static str, ApiError> {
    if state.draining.is_cancelled() {
        return Err(shutdown_error().into());
    }
    state.services.health.check_database().await?;
    Ok("ready\n")
}

pub async fn render_metrics(State(state): State<Arc<ApiState>>) -> impl IntoResponse {
    let pool_load = tokio::time::timeout(POOL_LOAD_TIMEOUT, state.services.pool.get_load());
    if let Ok(Ok(load)) = pool_load.await {
        state
            .metrics
            .set_sandbox_counts(load.offered_sandboxes, load.used_sandboxes);
    }
    let queue_load = state.queue.get_load();
    let text = state.metrics.render(Gauges {
        online_devices: queue_load.online_devices,
        open_operations: queue_load.open_operations,
        open_runs: state.runs.count_active(),
        replicas: state.replicas.get_replica_count(),
    });
    (
        [(CONTENT_TYPE, METRICS_CONTENT_TYPE)],
        text.unwrap_or_default(),
    )
}
