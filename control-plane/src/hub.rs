//! The composition root: builds every layer of one replica, and connects them.

use std::fs::File;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ara_proto::device::WorkerReport;
use ara_proto::{Checksum, Clock, Result};
use ara_store::{Store, Vault};
use axum::Router;
use axum_server::tls_rustls::RustlsConfig;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::background::BackgroundTasks;
use crate::brain::{Models, Runs, RunsDependencies};
use crate::http::{ApiState, RateLimiter, build_api_router, build_replica_router};
use crate::locks::Locks;
use crate::metrics::Metrics;
use crate::queue::Queue;
use crate::replicas::{JoinOptions, JoinReason, PeerListener, Replicas, join_cluster};
use crate::router::MethodRouter;
use crate::service::{Infrastructure, MachineTimeouts, Services};
use crate::tasks::spawn_until_shutdown;
use crate::web::{self, Oidc, OidcConfig, Submissions, WebState};

pub struct Config {
    /// `sqlite:PATH` or `postgres://…`.
    pub database: String,
    /// The file with the age key that encrypts secrets. It is created if it is missing.
    pub key_file: PathBuf,
    /// Identifies this host and the Hub's home directory, from which only one Hub runs at a time.
    pub home: Checksum,
    /// The URL that clients use, if a proxy or a DNS name is in front of the Hub.
    pub public_url: Option<Url>,
    /// How long a target has to confirm a machine's shutdown.
    pub shutdown_timeout: Duration,
    /// How long an unused machine stays warm.
    pub warm_for: Duration,
    /// How long a session waits for a cloud sandbox.
    pub capacity_timeout: Duration,
    /// The Hub's own binary, which it trusts as a worker.
    pub own_worker: WorkerReport,
    pub oidc: Option<OidcConfig>,
}

/// One replica, from the time it joins until it shuts down or is evicted.
pub struct Hub {
    config: Arc<Config>,
    base: Infrastructure,
    api: Arc<ApiState>,
    web_router: Router,
    /// Present if there can be other replicas.
    peer_listener: Option<PeerListener>,
    /// Cancelled when the replica must stop serving.
    pub shutdown: CancellationToken,
}

impl Hub {
    /// Opens the database, and joins the other replicas if there is a `replica_address`.
    pub async fn open(
        config: &Arc<Config>,
        url: &Url,
        replica_address: Option<SocketAddr>,
        join_reason: JoinReason,
    ) -> Result<Self> {
        let oidc = match &config.oidc {
            Some(oidc_config) => Some(Oidc::new(oidc_config.clone(), url)?),
            None => None,
        };
        let store = Arc::new(Store::open(&config.database, Clock::system()).await?);
        let (vault, peer_listener) = match replica_address {
            Some(address) => {
                let options = JoinOptions {
                    address,
                    home: config.home,
                    key_file: &config.key_file,
                    reason: join_reason,
                };
                let (vault, peer_listener) = join_cluster(&store, options).await?;
                (vault, Some(peer_listener))
            }
            None => {
                let sample = store.get_sealed_sample().await?;
                (Vault::open(&config.key_file, Vec::new(), sample)?, None)
            }
        };
        let base = build_infrastructure(store, vault, url);
        if peer_listener.is_some() {
            base.replicas.refresh_peers().await?;
            spawn_heartbeat(&base);
        }
        let api = Arc::new(build_api_state(config, &base));
        Ok(Self {
            config: config.clone(),
            web_router: web::build_router(build_web_state(&base, &api, oidc)),
            shutdown: base.shutdown.clone(),
            base,
            api,
            peer_listener,
        })
    }

    /// Excludes other Hubs from an SQLite database for as long as the returned file is open.
    pub async fn lock_database_file(&self) -> Result<Option<File>> {
        Ok(self.base.store.lock_database_file().await?)
    }

    pub async fn create_first_admin(&self, name: &str) -> Result<Option<String>> {
        self.api.services.accounts.create_first_admin(name).await
    }

    /// Resumes the work that stopped replicas left, and starts the background tasks.
    pub async fn start(&self) -> Result<()> {
        let services = &self.api.services;
        self.base.replicas.announce_join().await;
        services
            .worker_builds
            .trust_own_build(&self.config.own_worker)
            .await?;
        self.api.runs.resume_all().await?;
        let tasks = BackgroundTasks {
            base: self.base.clone(),
            services: services.clone(),
            runs: self.api.runs.clone(),
            warm_period: self.config.warm_for,
        };
        tasks.spawn_all();
        Ok(())
    }

    pub fn build_public_router(&self) -> Router {
        build_api_router(self.api.clone()).merge(self.web_router.clone())
    }

    /// Returns the TLS configuration and the routes of the replica port, if there is one.
    pub fn build_replica_endpoint(&self) -> Option<(RustlsConfig, Router)> {
        let listener = self.peer_listener.as_ref()?;
        let router = build_replica_router(self.api.clone(), &listener.password);
        Some((listener.tls.clone(), router))
    }

    /// Shuts the Hub down once `stop` is cancelled. If there are other replicas, it first reports
    /// not ready for `drain_period`, so that the load balancer moves its traffic.
    pub fn shut_down_on(&self, stop: CancellationToken, drain_period: Duration) {
        let api = self.api.clone();
        spawn_until_shutdown(&self.shutdown, async move {
            stop.cancelled().await;
            api.draining.cancel();
            if api.replicas.get_replica_count() > 1 {
                tokio::time::sleep(drain_period).await;
            }
            api.shutdown.cancel();
        });
    }

    /// Stores the buffered audit events and the state of the queue.
    pub async fn flush(&self) -> Result<()> {
        self.base.store.flush_audit_log().await?;
        self.base.queue.close().await
    }

    pub async fn close_database(&self) -> Result<()> {
        Ok(self.base.store.close().await?)
    }
}

fn build_infrastructure(store: Arc<Store>, vault: Vault, url: &Url) -> Infrastructure {
    let vault = Arc::new(vault);
    let shutdown = CancellationToken::new();
    let replicas = Arc::new(Replicas::new(
        store.clone(),
        vault.clone(),
        shutdown.clone(),
    ));
    Infrastructure {
        queue: Queue::start(store.clone(), replicas.clone(), shutdown.clone()),
        locks: Arc::new(Locks::new(store.clone())),
        notifier: Arc::default(),
        clock: store.clock().clone(),
        url: url.clone(),
        store,
        vault,
        replicas,
        shutdown,
    }
}

/// Sends heartbeats until this replica is evicted, and then shuts it down.
fn spawn_heartbeat(base: &Infrastructure) {
    let replicas = base.replicas.clone();
    let shutdown = base.shutdown.clone();
    spawn_until_shutdown(&base.shutdown, async move {
        replicas.heartbeat_loop().await;
        shutdown.cancel();
    });
}

fn build_api_state(config: &Config, base: &Infrastructure) -> ApiState {
    let timeouts = MachineTimeouts {
        shutdown: config.shutdown_timeout,
        warm_period: config.warm_for,
        capacity: config.capacity_timeout,
    };
    let services = Services::new(base, timeouts);
    let models = Arc::new(Models::new(
        base.store.clone(),
        base.vault.clone(),
        base.clock.clone(),
    ));
    let runs = build_runs(base, &services, &models);
    let metrics = Arc::new(Metrics::default());
    let router = MethodRouter::new(
        base,
        services.clone(),
        runs.clone(),
        models,
        metrics.clone(),
    );
    ApiState {
        router: Arc::new(router),
        services,
        runs,
        queue: base.queue.clone(),
        replicas: base.replicas.clone(),
        locks: base.locks.clone(),
        notifier: base.notifier.clone(),
        metrics,
        rate_limiter: RateLimiter::default(),
        clock: base.clock.clone(),
        hub_url: base.url.clone(),
        public_url: config.public_url.clone(),
        draining: base.shutdown.child_token(),
        shutdown: base.shutdown.clone(),
    }
}

fn build_runs(base: &Infrastructure, services: &Services, models: &Arc<Models>) -> Arc<Runs> {
    let runs = Runs::new(RunsDependencies {
        store: base.store.clone(),
        locks: base.locks.clone(),
        replicas: base.replicas.clone(),
        queue: base.queue.clone(),
        notifier: base.notifier.clone(),
        clock: base.clock.clone(),
        shutdown: base.shutdown.clone(),
        models: models.clone(),
        approvals: services.approvals.clone(),
        dispatcher: services.dispatcher.clone(),
        machines: services.machines.clone(),
        masks: services.masks.clone(),
        policies: services.policies.clone(),
        presence: services.presence.clone(),
        projects: services.projects.clone(),
        session_calls: services.session_calls.clone(),
        sessions: services.sessions.clone(),
    });
    // The reference is weak because `runs` holds the services, and a cycle would leak an evicted Hub.
    let weak_runs = Arc::downgrade(&runs);
    services.terminator.add_listener(move |session| {
        if let Some(runs) = weak_runs.upgrade() {
            runs.cancel_in_session(session);
        }
    });
    runs
}

fn build_web_state(base: &Infrastructure, api: &ApiState, oidc: Option<Oidc>) -> WebState {
    let services = &api.services;
    WebState {
        hub_url: base.url.clone(),
        key_id: base.vault.key_id().to_string(),
        oidc,
        submissions: Submissions {
            store: base.store.clone(),
            vault: base.vault.clone(),
            locks: base.locks.clone(),
        },
        clock: base.clock.clone(),
        router: api.router.clone(),
        accounts: services.accounts.clone(),
        approvals: services.approvals.clone(),
        dispatcher: services.dispatcher.clone(),
        pool: services.pool.clone(),
        presence: services.presence.clone(),
        sessions: services.sessions.clone(),
    }
}
