//! Registering this process as a replica.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use ara_proto::{Checksum, Code, Error, Result, ResultExt, generate_random_text};
use ara_store::{FailureDetector, HEARTBEAT_INTERVAL, MembershipLock, Replica, Store, Vault};
use axum_server::tls_rustls::RustlsConfig;

/// The credentials of the port on which other replicas reach this one.
#[derive(Clone)]
pub struct PeerListener {
    pub tls: RustlsConfig,
    pub password: String,
}

pub struct JoinOptions<'a> {
    /// The address at which other replicas reach this one.
    pub address: SocketAddr,
    /// Identifies this host and the Hub's home directory, from which only one process runs at a time.
    pub home: Checksum,
    pub key_file: &'a Path,
    pub reason: JoinReason,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JoinReason {
    /// The process has just started. An earlier replica with the same home is dead, and is evicted at once.
    ProcessStart,
    /// The process was evicted, and joins again under a new id.
    Rejoin,
}

/// Registers this process as a replica. Fails if a live replica uses a different vault key.
pub async fn join_cluster(
    store: &Store,
    options: JoinOptions<'_>,
) -> Result<(Vault, PeerListener)> {
    let (certificate, tls) = generate_certificate(options.address).await?;
    let password = generate_random_text(40);
    if options.reason == JoinReason::ProcessStart {
        for peer in store.list_other_replicas().await? {
            if peer.home == options.home {
                store.evict_replica(&peer).await?;
            }
        }
    }
    let (vault, _membership_lock) = open_shared_vault(store, options.key_file).await?;
    let replica = Replica {
        id: store.replica_id().clone(),
        home: options.home,
        address: options.address.to_string(),
        certificate,
        sealed_password: vault.seal(&password)?,
        key_id: vault.key_id(),
        key_file: std::path::absolute(options.key_file)?.display().to_string(),
        heartbeat_count: 0,
    };
    store.register_replica(&replica).await?;
    Ok((vault, PeerListener { tls, password }))
}

/// Returns a self-signed certificate for `address` as PEM, and the server configuration that presents it.
async fn generate_certificate(address: SocketAddr) -> Result<(String, RustlsConfig)> {
    let context = "cannot generate a certificate for other replicas";
    let generated = rcgen::generate_simple_self_signed([address.ip().to_string()])
        .with_code(Code::Internal, context)?;
    let chain = vec![generated.cert.der().to_vec()];
    let tls = RustlsConfig::from_der(chain, generated.signing_key.serialize_der())
        .await
        .with_code(Code::Internal, context)?;
    Ok((generated.cert.pem(), tls))
}

/// Opens the vault once every other replica has the same key, evicting the dead replicas that do not. The returned
/// lock keeps that true until this replica is registered.
async fn open_shared_vault(store: &Store, key_file: &Path) -> Result<(Vault, MembershipLock)> {
    let mut detector = FailureDetector::default();
    loop {
        let membership_lock = store.lock_membership().await?;
        let mut peers = store.list_other_replicas().await?;
        let peer_keys = peers
            .iter()
            .map(|peer| (PathBuf::from(&peer.key_file), peer.key_id))
            .collect();
        let vault = Vault::open(key_file, peer_keys, store.get_sealed_sample().await?)?;
        peers.retain(|peer| peer.key_id != vault.key_id());
        if peers.is_empty() {
            return Ok((vault, membership_lock));
        }
        drop(membership_lock);
        if let Some(peer) = detector.find_live_peer(&peers) {
            return Err(key_mismatch_error(key_file, peer));
        }
        detector.evict_unresponsive(store, &peers).await?;
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
    }
}

fn key_mismatch_error(key_file: &Path, peer: &Replica) -> Error {
    let message = format!(
        "the key in {} is not the one that the replica at {} uses",
        key_file.display(),
        peer.address
    );
    let hint = format!(
        "Copy that replica's {}, and name the copy with `--key-file`",
        peer.key_file
    );
    Error::new(Code::BadSettings, message).with_hint(hint)
}
