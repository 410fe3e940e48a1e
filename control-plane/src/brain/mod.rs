//! The brain: Ara's own agent loop. A model proposes tool calls, and the brain executes them
//! through the same services, and under the same scopes, as any other caller.
//!
//! All state of a run is in its session's transcript, so any replica can resume the run from the
//! last entry. The replica that holds the run's lock drives it.
//!
//! - `quirk`, `transcript`: the stored conversation.
//! - `usage`, `spending`: token accounting, for a run and for a user.
//! - `provider`, `models`: clients for model APIs, and the models that an admin has added.
//! - `tools`, `instructions`: tool definitions with their translation to session calls, and the system prompt.
//! - `active_run`, `driver`: the in-memory state and the loop of one run.
//! - `runs`: the [`Runs`] service, which starts, resumes, reports and cancels runs.

mod active_run;
mod driver;
mod instructions;
mod models;
mod provider;
mod quirk;
mod runs;
mod spending;
mod tools;
mod transcript;
mod usage;

use std::sync::Arc;

use ara_proto::Clock;
use ara_store::Store;
use tokio_util::sync::CancellationToken;

pub use self::models::Models;
pub use self::runs::Runs;
pub use self::usage::{add_usage, format_usage};
use crate::locks::Locks;
use crate::notifier::ChangeNotifier;
use crate::queue::Queue;
use crate::replicas::Replicas;
use crate::service::{
    Approvals, Dispatcher, Machines, Masks, Policies, Presence, Projects, SessionCalls, Sessions,
};

/// The services that [`Runs`] and its drivers call.
pub struct RunsDependencies {
    pub store: Arc<Store>,
    pub locks: Arc<Locks>,
    pub replicas: Arc<Replicas>,
    pub queue: Arc<Queue>,
    pub notifier: Arc<ChangeNotifier>,
    pub clock: Clock,
    pub shutdown: CancellationToken,
    pub models: Arc<Models>,
    pub approvals: Arc<Approvals>,
    pub dispatcher: Arc<Dispatcher>,
    pub machines: Arc<Machines>,
    pub masks: Arc<Masks>,
    pub policies: Arc<Policies>,
    pub presence: Arc<Presence>,
    pub projects: Arc<Projects>,
    pub session_calls: Arc<SessionCalls>,
    pub sessions: Arc<Sessions>,
}
