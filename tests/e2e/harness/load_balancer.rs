//! A round-robin HTTP load balancer with health checks.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;

use super::loopback::{RUNTIME, build_forwarding_client, serve_router};

const HEALTH_CHECK_TIMEOUT: Duration = Duration::from_secs(2);
const HEALTH_CHECK_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone)]
struct Backend {
    url: String,
    /// Whether the latest request to `/readyz` succeeded.
    is_ready: bool,
}

/// Forwards each request to the next ready backend. A request is never retried on another backend,
/// even if its backend hangs.
pub struct LoadBalancer {
    pub url: String,
    backends: Arc<Mutex<Vec<Backend>>>,
}

impl LoadBalancer {
    pub fn start(backend_urls: impl IntoIterator<Item = String>) -> Self {
        let backends = backend_urls.into_iter().map(|url| Backend {
            url,
            is_ready: true,
        });
        let backends = Arc::new(Mutex::new(backends.collect::<Vec<_>>()));
        let client = build_forwarding_client();
        RUNTIME.spawn(run_health_checks(Arc::downgrade(&backends), client.clone()));

        let weak_backends = Arc::downgrade(&backends);
        let request_count = Arc::new(AtomicUsize::new(0));
        let forward = async move |request: Request| {
            let mut candidates = weak_backends.upgrade()?.lock().unwrap().clone();
            if candidates.iter().any(|backend| backend.is_ready) {
                candidates.retain(|backend| backend.is_ready);
            }
            let index = request_count.fetch_add(1, Ordering::Relaxed) % candidates.len();
            let (head, body) = request.into_parts();
            let body = axum::body::to_bytes(body, usize::MAX).await.ok()?;
            let response = client
                .request(
                    head.method,
                    format!("{}{}", candidates[index].url, head.uri),
                )
                .headers(head.headers)
                .body(body)
                .send()
                .await
                .ok()?;
            Some((
                response.status(),
                response.headers().clone(),
                Body::from_stream(response.bytes_stream()),
            ))
        };
        let handler = async move |request| forward(request).await.ok_or(StatusCode::BAD_GATEWAY);
        Self {
            url: serve_router(Router::new().fallback(handler)),
            backends,
        }
    }

    /// Marks backend `index` as ready, without waiting for its next health check.
    pub fn mark_ready(&self, index: usize) {
        self.backends.lock().unwrap()[index].is_ready = true;
    }
}

/// Polls `/readyz` on each backend until the load balancer is dropped.
async fn run_health_checks(weak_backends: Weak<Mutex<Vec<Backend>>>, client: reqwest::Client) {
    while let Some(backends) = weak_backends.upgrade() {
        let snapshot = backends.lock().unwrap().clone();
        for (index, backend) in snapshot.iter().enumerate() {
            let response = client
                .get(format!("{}/readyz", backend.url))
                .timeout(HEALTH_CHECK_TIMEOUT)
                .send()
                .await;
            let is_ready = response.is_ok_and(|response| response.status().is_success());
            backends.lock().unwrap()[index].is_ready = is_ready;
        }
        drop(backends);
        tokio::time::sleep(HEALTH_CHECK_INTERVAL).await;
    }
}
