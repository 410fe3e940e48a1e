//! A workspace's change history: what changed, who changed it, and how to undo it while keeping
//! other authors' work.
//!
//! The journal records each *change* of a path from one file state to another. A change belongs to
//! an *entry*: a [`Turn`], an external edit, an undo or a merge. Ara's own writes are staged in a
//! [`StagingArea`], logged durably, and then applied. A shell command's writes come from its
//! [`CommandLog`], or else from scans around it. All other writes are detected when a path is next
//! read. An undo toggles recorded changes and merges the difference into the current files.
//! A bundle transfers files and history to another
//! machine.
//!
//! # Layers
//!
//! Each module imports only from those listed before it.
//!
//! 1. Values: `fault`, `path`, `time`, `file_state`, `stat`, `settings`, `actor`, `exclusion`.
//! 2. Storage: `journal` (all SQL), `store` (blobs), `disk` (the workspace's files), then `error`.
//! 3. Comparison: `git`, `merge`, `review`, `path_filter`, `selection`.
//! 4. Owners of in-memory state: `attribution`, `walk`, `working_copy`, `quota`,
//!    `session_markers`.
//! 5. Transactions: `state`, `staging`, `plan`, and `history`, which holds the lock.
//! 6. Maintenance: `scan`, `branch_storage`, `prune`, `capacity`, `recovery`, `operation`,
//!    `linked_worktree`, `write_log`.
//! 7. Entry points: `lifecycle`, `turn`, `undo`, `branch`, `bundle`, `read`, `query`.
//!
//! One mutex covers the journal and Ara's own writes. Walks and shell commands run outside it.

mod actor;
mod attribution;
mod branch;
mod branch_storage;
mod bundle;
mod capacity;
mod disk;
mod error;
mod exclusion;
mod fault;
mod file_state;
mod git;
mod history;
mod journal;
mod lifecycle;
mod linked_worktree;
mod merge;
mod operation;
mod path;
mod path_filter;
mod plan;
mod prune;
mod query;
mod quota;
mod read;
mod recovery;
mod review;
mod scan;
mod selection;
mod session_markers;
mod settings;
mod staging;
mod stat;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod time;
mod turn;
mod undo;
mod walk;
mod working_copy;
mod write_log;

pub use crate::actor::Actor;
pub use crate::attribution::CommandId;
pub use crate::bundle::{Bundle, BundleStore, BundleSync, ExportOptions, ImportOptions};
pub use crate::disk::remove_tree;
pub use crate::error::{Error, Result};
pub use crate::exclusion::{ExcludedPath, ExclusionReason};
pub use crate::file_state::FileKind;
pub use crate::history::History;
pub use crate::linked_worktree::WorktreeSnapshot;
pub use crate::operation::OperationOutcome;
pub use crate::path::RelPath;
pub use crate::read::FileExcerpt;
pub use crate::recovery::RollbackRemainder;
pub use crate::review::SecretDetector;
pub use crate::settings::Settings;
pub use crate::staging::{StagingArea, WriteCheck, WriteExemption};
pub use crate::turn::{Turn, TurnOptions};
pub use crate::undo::{UndoOptions, UndoTarget};
pub use crate::write_log::{
    CommandLog, FileOperation, FileTarget, OperationStatus, UntrackedAccess, WriteDenial,
    WriteVerdict,
};
