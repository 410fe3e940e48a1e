//! The Hub's database. Every SQL statement of the Hub is in this crate, written once for SQLite and PostgreSQL.
//!
//! The layers, lowest first:
//!
//! - `error`, `lock_key`: the crate's error type, and the names of leases.
//! - `vault`: encryption at rest, with a key that is kept outside the database.
//! - `session`: the [`Session`] domain type.
//! - `sql`, `cache`, `migrations`: typed statements, the row cache and the schema.
//! - `db`: [`Store`] and [`AuditedTransaction`], with one module of queries for each group of tables.
//! - `failure_detector`: the eviction of replicas that have stopped sending heartbeats.
//! - `maintenance`: what an admin does to the database directly, such as a backup.

mod cache;
mod db;
mod error;
mod failure_detector;
mod lock_key;
mod maintenance;
mod migrations;
mod session;
mod sql;
mod vault;

pub use db::Store;
pub use db::audit::AuditedTransaction;
pub use db::bundles::{ChunkExtent, SealedChunk};
pub use db::devices::{Device, EnrollmentStatus, WorkerBuild};
pub use db::ephemeral::EphemeralKind;
pub use db::idempotency::IdempotencyRecord;
pub use db::invitations::INVITATION_PREFIX;
pub use db::operations::{OperationState, StoredOperation};
pub use db::policies::{Firmness, PolicyRule, RuleSelection, RuleSubject};
pub use db::presence::{PresenceRow, ProjectPresence};
pub use db::projects::{Project, SealedSecret};
pub use db::replicas::{MembershipLock, Replica};
pub use db::runs::{Run, StoredModel, TranscriptRow};
pub use db::sessions::{ExpiredSession, ExpiryReason, McpSession, SessionFilter};
pub use db::spending::{SpendingCap, SpendingTotal};
pub use db::tokens::{Login, NewToken, TokenKind, generate_secret};
pub use db::webhooks::Webhook;
pub use error::{StoreError, not_found_error};
pub use failure_detector::{FailureDetector, HEARTBEAT_INTERVAL, LEASE_TIMEOUT};
pub use lock_key::LockKey;
pub use maintenance::{Maintenance, issue_admin_token};
pub use session::{
    EditorState, Location, MachineAssignment, MoveDestination, MoveStage, ProjectBinding,
    ProjectDevice, Session, SessionMove, TargetKind,
};
pub use vault::{Sealed, Vault, encrypt};
