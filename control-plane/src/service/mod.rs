//! The Hub's services. Each one owns its state, and holds only the services that it calls.
//!
//! The dependency order is that of [`Services::new`], lowest first.

mod accounts;
mod approvals;
mod attempt;
mod audit;
mod bundles;
mod caller;
mod devices;
mod dispatcher;
mod health;
mod machines;
mod masks;
mod moves;
mod notifications;
mod policy;
mod presence;
mod projects;
mod session_calls;
mod session_lookup;
mod sessions;
mod terminator;
mod turns;
mod worker_client;

use std::sync::Arc;

use ara_proto::method::{EmptyResponse, Method};
use ara_proto::{Clock, Result};
use ara_store::{Store, Vault};
use bytes::Bytes;
use serde::Serialize;
use tokio_util::sync::CancellationToken;
use url::Url;

pub use self::accounts::Accounts;
pub use self::approvals::Approvals;
pub use self::attempt::Attempt;
pub use self::audit::AuditLog;
pub use self::bundles::Bundles;
pub use self::caller::Caller;
pub use self::devices::{DeviceConnections, Devices, WorkerBuilds, check_protocol, revoked_error};
pub use self::dispatcher::Dispatcher;
pub use self::health::Health;
pub use self::machines::{MachineLease, MachineTimeouts, Machines, Pool};
pub use self::masks::Masks;
pub use self::moves::Moves;
pub use self::notifications::Notifications;
pub use self::policy::Policies;
pub use self::presence::{ActivityTracker, Presence};
pub use self::projects::{Projects, Setups};
pub use self::session_calls::SessionCalls;
pub use self::sessions::{McpSessions, Sessions};
pub use self::terminator::SessionTerminator;
use self::turns::Turns;
use self::worker_client::WorkerClient;
use crate::locks::Locks;
use crate::notifier::ChangeNotifier;
use crate::queue::Queue;
use crate::replicas::Replicas;

/// The layer below the services. A service's constructor clones the parts that it uses.
#[derive(Clone)]
pub struct Infrastructure {
    pub store: Arc<Store>,
    pub vault: Arc<Vault>,
    pub queue: Arc<Queue>,
    pub replicas: Arc<Replicas>,
    pub locks: Arc<Locks>,
    pub notifier: Arc<ChangeNotifier>,
    pub clock: Clock,
    pub shutdown: CancellationToken,
    /// The Hub's public URL, or its listen address if it has none.
    pub url: Url,
}

/// Every service that the layers above call.
#[derive(Clone)]
pub struct Services {
    pub accounts: Arc<Accounts>,
    pub activity: Arc<ActivityTracker>,
    pub approvals: Arc<Approvals>,
    pub audit_log: Arc<AuditLog>,
    pub bundles: Arc<Bundles>,
    pub device_connections: Arc<DeviceConnections>,
    pub devices: Arc<Devices>,
    pub dispatcher: Arc<Dispatcher>,
    pub health: Arc<Health>,
    pub machines: Arc<Machines>,
    pub masks: Arc<Masks>,
    pub mcp_sessions: Arc<McpSessions>,
    pub moves: Arc<Moves>,
    pub notifications: Arc<Notifications>,
    pub policies: Arc<Policies>,
    pub pool: Arc<Pool>,
    pub presence: Arc<Presence>,
    pub projects: Arc<Projects>,
    pub session_calls: Arc<SessionCalls>,
    pub sessions: Arc<Sessions>,
    pub setups: Arc<Setups>,
    pub terminator: Arc<SessionTerminator>,
    pub worker_builds: Arc<WorkerBuilds>,
}

impl Services {
    pub fn new(base: &Infrastructure, timeouts: MachineTimeouts) -> Self {
        let activity = Arc::new(ActivityTracker::new(base.clock.clone()));
        let audit_log = Arc::new(AuditLog::new(base.store.clone()));
        let masks = Arc::new(Masks::new(base));
        let policies = Arc::new(Policies::new(base.store.clone()));
        let bundles = Arc::new(Bundles::new(base));
        let pool = Arc::new(Pool::new(base));
        let workers = Arc::new(WorkerClient::new(base));
        let machines = Arc::new(Machines::new(base, &pool, &workers, timeouts));
        let terminator = Arc::new(SessionTerminator::new(base, &machines, &activity));
        let device_connections = Arc::new(DeviceConnections::new(base, &machines, &terminator));
        let worker_builds = Arc::new(WorkerBuilds::new(base, &device_connections));
        let devices = Arc::new(Devices::new(
            base,
            &device_connections,
            &machines,
            &terminator,
        ));
        let accounts = Arc::new(Accounts::new(base, &audit_log, &devices, &terminator));
        let projects = Arc::new(Projects::new(base, &pool, &terminator));
        let setups = Arc::new(Setups::new(base, &projects, &masks));
        let sessions = Arc::new(Sessions::new(base, &projects, &policies, &masks));
        let mcp_sessions = Arc::new(McpSessions::new(base, &sessions));
        let approvals = Arc::new(Approvals::new(base, &projects, &policies, &masks));
        let moves = Arc::new(Moves::new(
            base, &machines, &workers, &projects, &sessions, &masks,
        ));
        let dispatcher = Arc::new(Dispatcher::new(
            base, &audit_log, &masks, &activity, &machines, &moves, &workers,
        ));
        let presence = Arc::new(Presence::new(base, &activity, &dispatcher));
        let session_calls = Arc::new(SessionCalls {
            store: base.store.clone(),
            activity: activity.clone(),
            approvals: approvals.clone(),
            dispatcher: dispatcher.clone(),
            moves: moves.clone(),
            presence: presence.clone(),
            sessions: sessions.clone(),
            terminator: terminator.clone(),
            turns: Turns::new(base, &dispatcher, &presence),
        });
        Self {
            accounts,
            activity,
            approvals,
            audit_log,
            bundles,
            device_connections,
            devices,
            dispatcher,
            health: Arc::new(Health::new(base)),
            machines,
            masks,
            mcp_sessions,
            moves,
            notifications: Arc::new(Notifications::new(base)),
            policies,
            pool,
            presence,
            projects,
            session_calls,
            sessions,
            setups,
            terminator,
            worker_builds,
        }
    }
}

/// Formats the Hub's URL as users write it, without a trailing slash.
pub fn format_address(url: &Url) -> &str {
    url.as_str().trim_end_matches('/')
}

pub fn encode_json(value: &impl Serialize) -> Result<Bytes> {
    Ok(serde_json::to_vec(value)?.into())
}

/// Runs the handler of the method `M` and encodes its response as JSON. A handler whose return
/// type is not `M::Response` does not compile.
pub async fn handle_method<M, F>(params: M, handler: impl FnOnce(M) -> F) -> Result<Bytes>
where
    M: Method,
    F: Future<Output = Result<M::Response>>,
{
    encode_json(&handler(params).await?)
}

/// Like [`handle_method`], for a method whose response has no fields.
pub async fn handle_empty_method<M, F>(params: M, handler: impl FnOnce(M) -> F) -> Result<Bytes>
where
    M: Method<Response = EmptyResponse>,
    F: Future<Output = Result<()>>,
{
    handler(params).await?;
    encode_json(&EmptyResponse {})
}
