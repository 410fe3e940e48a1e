//! Binds the Hub's ports, serves them, and shuts the Hub down.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ara_proto::{Code, Error, Result, ResultExt};
use axum::Router;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use tokio::net::TcpSocket;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::hub::{Config, Hub};
use crate::replicas::JoinReason;

/// How long calls in flight get to finish at shutdown. Clients retry longer ones with their
/// idempotency keys.
const GRACEFUL_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);
/// How long each of the final flush and the closing of the database may take.
const DATABASE_CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
const REJOIN_INTERVAL: Duration = Duration::from_secs(1);
/// Large enough for a fleet that connects all at once.
const LISTEN_BACKLOG: u32 = 4096;

pub struct ListenConfig {
    pub address: SocketAddr,
    /// PEM files: the certificate chain, then its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// Allows plain HTTP on a non-loopback address, as behind a proxy that terminates TLS.
    pub allow_http: bool,
    /// Where other replicas reach this one, if the database is PostgreSQL.
    pub replica_address: SocketAddr,
    /// How long a replica keeps serving, with `/readyz` failing, after it is told to stop. Applies
    /// only while there are other replicas.
    pub drain: Duration,
}

pub struct Server {
    hub: Hub,
    config: Arc<Config>,
    listener: TcpListener,
    /// Present if the database is PostgreSQL.
    replica_listener: Option<TcpListener>,
    tls: Option<RustlsConfig>,
    hub_url: Url,
    listen_url: Url,
    drain_period: Duration,
    _database_lock: Option<File>,
}

impl Server {
    /// Binds the ports and opens the database. Nothing is served until [`Self::run`].
    pub async fn bind(listen: ListenConfig, config: Config) -> Result<Self> {
        let tls = load_tls_config(&listen).await?;
        let listener = bind_listener(listen.address)?;
        let mut replica_listener = None;
        if config.database.starts_with("postgres") {
            replica_listener = Some(bind_listener(listen.replica_address)?);
        }
        let scheme = if tls.is_some() { "https" } else { "http" };
        let listen_url = build_listen_url(scheme, listener.local_addr()?)?;
        let hub_url = config.public_url.as_ref().unwrap_or(&listen_url).clone();
        let config = Arc::new(config);
        let replica_address = get_local_address(replica_listener.as_ref())?;
        let hub = Hub::open(&config, &hub_url, replica_address, JoinReason::ProcessStart).await?;
        Ok(Self {
            _database_lock: hub.lock_database_file().await?,
            hub,
            config,
            listener,
            replica_listener,
            tls,
            hub_url,
            listen_url,
            drain_period: listen.drain,
        })
    }

    /// Returns the URL at which programs on this host reach the Hub. With TLS that is the public
    /// URL, because the certificate names the public host.
    pub fn get_local_url(&self) -> &Url {
        if self.tls.is_some() {
            &self.hub_url
        } else {
            &self.listen_url
        }
    }

    /// Creates the first admin and returns their token, if the database has no users.
    pub async fn create_first_admin(&self, name: &str) -> Result<Option<String>> {
        self.hub.create_first_admin(name).await
    }

    /// Serves until `stop` is cancelled. A replica that has been evicted discards its state and
    /// joins again as a new one.
    pub async fn run(mut self, stop: CancellationToken) -> Result<()> {
        loop {
            let serve_outcome = self.serve_hub(&stop).await;
            self.hub.shutdown.cancel();
            let close_outcome = self.close_hub(&stop).await;
            if let Err(error) = serve_outcome
                && (self.replica_listener.is_none() || !error.is_transient())
            {
                return Err(error);
            }
            if stop.is_cancelled() {
                return close_outcome;
            }
            tracing::warn!("this replica lost its leases, and joins again");
            let Some(hub) = stop.run_until_cancelled(self.rejoin_cluster()).await else {
                return Ok(());
            };
            self.hub = hub?;
        }
    }

    /// Serves until the current Hub shuts down.
    async fn serve_hub(&self, stop: &CancellationToken) -> Result<()> {
        let hub = &self.hub;
        hub.shut_down_on(stop.clone(), self.drain_period);
        let serve_replicas = async {
            if let Some(listener) = &self.replica_listener
                && let Some((tls, router)) = hub.build_replica_endpoint()
            {
                serve_router(listener, Some(tls), router, &hub.shutdown).await?;
            }
            Ok::<_, Error>(())
        };
        let serve_callers = async {
            hub.start().await?;
            let router = hub.build_public_router();
            serve_router(&self.listener, self.tls.clone(), router, &hub.shutdown).await
        };
        tokio::try_join!(serve_replicas, serve_callers)?;
        Ok(())
    }

    async fn close_hub(&self, stop: &CancellationToken) -> Result<()> {
        // A Hub that shut down unasked was evicted, and can store nothing. The replica that takes
        // its operations over asks the workers for their outcomes again.
        let mut flush_outcome = Ok(());
        if stop.is_cancelled() {
            flush_outcome = limit_database_wait(self.hub.flush()).await;
        }
        let close_outcome = limit_database_wait(self.hub.close_database()).await;
        flush_outcome.and(close_outcome)
    }

    async fn rejoin_cluster(&self) -> Result<Hub> {
        let replica_address = get_local_address(self.replica_listener.as_ref())?;
        loop {
            match Hub::open(
                &self.config,
                &self.hub_url,
                replica_address,
                JoinReason::Rejoin,
            )
            .await
            {
                Err(error) if error.is_transient() => {
                    tracing::warn!("cannot join the other replicas: {}", error.message);
                }
                outcome => return outcome,
            }
            tokio::time::sleep(REJOIN_INTERVAL).await;
        }
    }
}

async fn limit_database_wait(operation: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::time::timeout(DATABASE_CLOSE_TIMEOUT, operation)
        .await
        .with_code(Code::Database, "the database does not respond")?
}

async fn load_tls_config(listen: &ListenConfig) -> Result<Option<RustlsConfig>> {
    if let Some((certificate_chain, key)) = &listen.tls {
        let config = RustlsConfig::from_pem_file(certificate_chain, key)
            .await
            .with_code(Code::BadSettings, "cannot use the TLS certificate and key")?;
        return Ok(Some(config));
    }
    if listen.allow_http || listen.address.ip().is_loopback() {
        return Ok(None);
    }
    let message = format!(
        "{} is not loopback, and no certificate was given",
        listen.address
    );
    Err(Error::new(Code::NeedsTls, message).with_hint(
        "Pass `--tls-cert` and `--tls-key`, or `--allow-http` behind a proxy that terminates TLS",
    ))
}

fn bind_listener(address: SocketAddr) -> Result<TcpListener> {
    let bind = || {
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(LISTEN_BACKLOG)?.into_std()
    };
    bind().with_code(Code::AddressInUse, format!("cannot listen on {address}"))
}

fn get_local_address(listener: Option<&TcpListener>) -> Result<Option<SocketAddr>> {
    Ok(listener.map(TcpListener::local_addr).transpose()?)
}

fn build_listen_url(scheme: &str, mut address: SocketAddr) -> Result<Url> {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    Url::parse(&format!("{scheme}://{address}")).with_code(
        Code::AddressInUse,
        format!("{address} cannot be written as a URL"),
    )
}

/// Serves `router` until `shutdown` is cancelled.
async fn serve_router(
    listener: &TcpListener,
    tls: Option<RustlsConfig>,
    router: Router,
    shutdown: &CancellationToken,
) -> Result<()> {
    let handle = axum_server::Handle::new();
    let server = axum_server::from_tcp(listener.try_clone()?)?.handle(handle.clone());
    let shutdown = shutdown.clone();
    tokio::spawn(async move {
        shutdown.cancelled().await;
        handle.graceful_shutdown(Some(GRACEFUL_SHUTDOWN_TIMEOUT));
    });
    let service = router.into_make_service_with_connect_info::<SocketAddr>();
    match tls {
        Some(tls) => {
            let acceptor = RustlsAcceptor::new(tls).acceptor(NoDelayAcceptor);
            server.acceptor(acceptor).serve(service).await?;
        }
        None => server.acceptor(NoDelayAcceptor).serve(service).await?,
    }
    Ok(())
}
