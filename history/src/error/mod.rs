//! The crate's errors. `convert` maps them to the codes, hints and details that users see.

mod convert;

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use ara_proto::change::{Conflict, Revision};
use ara_proto::{Author, BranchId, CheckpointId, SessionId, TransactionId};

use crate::disk::DiskError;
use crate::journal::JournalError;
use crate::path::RelPath;
use crate::store::StoreError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An error from a function that the caller passed in.
    #[error(transparent)]
    Callback(ara_proto::Error),
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("cannot encode or decode the recorded outcome of an operation")]
    OutcomeJson(#[from] serde_json::Error),
    #[error("invalid pattern under `[{table}]`")]
    InvalidPattern {
        table: &'static str,
        source: ara_git::PatternError,
    },

    // Turns.
    #[error("session `{0}` has a later epoch")]
    StaleEpoch(SessionId),
    #[error("`{path}` has changed since revision {expected}")]
    StaleRevision {
        path: RelPath,
        expected: Revision,
        current: Revision,
    },
    #[error("`{path}` is too large to edit: it must be at most {} MiB", limit_bytes >> 20)]
    FileTooLarge { path: RelPath, limit_bytes: u64 },
    #[error("{0}")]
    QuotaExceeded(Box<QuotaUsage>),
    #[error("the disk is too full for history to keep a copy of `{0}`")]
    UnstoredFile(RelPath),
    #[error(
        "only {} MiB of disk space are free, and history reserves {} MiB for undo",
        free_bytes >> 20,
        min_free_bytes >> 20
    )]
    LowDiskSpace {
        free_bytes: u64,
        min_free_bytes: u64,
    },

    // Damage.
    #[error(
        "nothing was changed: the turns of session `{0}` were in a damaged journal, which has been set aside"
    )]
    SessionHistoryLost(SessionId),
    #[error("nothing was changed: the history in `{}` is not damaged", .0.display())]
    NotDamaged(PathBuf),

    // Lookups and review.
    #[error("no transaction `{0}` in this project")]
    NoSuchTransaction(TransactionId),
    #[error("no checkpoint `{0}` in this session")]
    NoSuchCheckpoint(CheckpointId),
    #[error("no turn result is recorded for checkpoint `{0}`")]
    NoTurnOutcome(CheckpointId),
    #[error("the journal entry is not a transaction")]
    NotATransaction,
    #[error("`cursor` must come from the previous page, got `{0:.200}`")]
    InvalidCursor(String),
    #[error("cannot build a patch: `{path}` must be at most {} MiB", limit_bytes >> 20)]
    PatchTooLarge { path: RelPath, limit_bytes: u64 },
    #[error("cannot build a patch: `{path}` contains a secret")]
    PatchContainsSecret { path: RelPath },

    // Undo.
    #[error("{author} has nothing to undo{}", format_latest_author(latest))]
    NothingToUndo {
        author: Author,
        /// The latest transaction and its author, if it is one that could be reverted.
        latest: Option<(TransactionId, Author)>,
    },
    #[error("{0} has nothing to redo")]
    NothingToRedo(Author),
    #[error("nothing was changed: a turn of this session is still running")]
    UndoDuringTurn,
    #[error("the transaction is in another session's branch")]
    TransactionInOtherBranch,
    #[error("nothing was changed: there is no change to undo at `{0:.200}`")]
    UnmatchedUndoPath(String),
    #[error(
        "nothing was changed: `undoUnsure` matches no change of {transaction}{}, which is next to undo",
        why.as_ref().map(|why| format!(" ({why:.80})")).unwrap_or_default()
    )]
    UnmatchedUnsurePaths {
        transaction: TransactionId,
        why: Option<String>,
    },
    #[error(
        "nothing was changed: a person, not the command, may have changed {}{}",
        format_paths(paths),
        format_open_paths(open_paths)
    )]
    UnsureChanges {
        paths: BTreeSet<RelPath>,
        /// Those of `paths` that a process has open for writing.
        open_paths: BTreeSet<RelPath>,
    },
    #[error("nothing was changed: another process has {} open for writing", format_paths(.0))]
    OpenForWriting(BTreeSet<RelPath>),
    #[error("nothing was changed: {report}")]
    UndoConflict {
        report: ConflictReport,
        resolution: Box<UndoResolution>,
    },

    // Branches.
    #[error("no open branch `{0}` in this session")]
    NoSuchBranch(BranchId),
    #[error("the branch has been submitted or discarded")]
    BranchClosed,
    #[error("the branch has no directory")]
    NoBranchDirectory,
    #[error("a session must have at most {limit} open branches")]
    TooManyBranches { limit: usize },
    #[error("a turn is still running in the branch")]
    BranchBusy,
    #[error("`keep` lists `{0}`, which the branch has not changed")]
    UnmatchedKeepPath(RelPath),
    #[error("`keep` must list a git directory as a whole, got `{path}`")]
    PartialGitDirectory {
        path: RelPath,
        git_directory: RelPath,
    },
    #[error("`overwrite` lists `{path:.200}`, which had no conflict in an earlier submit")]
    UnmatchedOverwritePath {
        path: String,
        conflicting_paths: BTreeSet<String>,
    },
    #[error("nothing was changed: {report}")]
    MergeConflict {
        report: ConflictReport,
        resolution: MergeResolution,
    },

    // Bundles.
    #[error("the session's branch `{0}` is still open")]
    OpenBranch(BranchId),
    #[error(
        "nothing was changed: the session's git work builds on {}, which the device does not have checked out",
        .0.checkout
    )]
    CheckoutMismatch(Box<CheckoutMismatch>),
    #[error("the session's bundle has format {0}, which is newer than this release supports")]
    NewerBundleFormat(u8),
    #[error("the session's bundle is damaged")]
    DamagedBundle(#[from] BundleDamage),
    #[error("cannot encode a bundle")]
    BundleEncoding(#[source] Box<dyn std::error::Error + Send + Sync>),
    #[error("the sandbox was rebuilt before this call's changes were stored")]
    SyncInvalidated,
}

/// What holds the space of a history that has reached its quota.
#[derive(Debug)]
pub struct QuotaUsage {
    pub quota_bytes: u64,
    pub used_bytes: u64,
    /// Top-level paths with the uncompressed size of all their versions, largest first.
    pub largest_paths: Vec<(RelPath, u64)>,
    /// The live session that prevents pruning.
    pub oldest_session: Option<(SessionId, Author)>,
}

impl fmt::Display for QuotaUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "history would exceed its quota of {} MiB",
            self.quota_bytes >> 20
        )?;
        for (index, (path, size)) in self.largest_paths.iter().enumerate() {
            let separator = if index == 0 {
                "; before compression, it holds"
            } else {
                ","
            };
            write!(f, "{separator} {} MiB of `{path}`", size >> 20)?;
        }
        if let Some((session, author)) = &self.oldest_session {
            write!(
                f,
                "; the live session `{session}` of {author} retains everything since its first turn"
            )?;
        }
        Ok(())
    }
}

/// The conflicts that stopped an undo or a merge. In each, `theirs` is the current content.
#[derive(Debug)]
pub struct ConflictReport {
    /// The first few conflicts.
    pub conflicts: Vec<Conflict>,
    pub total_count: usize,
}

/// The ways to get past the conflicts of an undo.
#[derive(Debug)]
pub struct UndoResolution {
    /// The value of `keep` that avoids all conflicts.
    pub keep: BTreeSet<RelPath>,
    /// The target of an `undo` or `redo`. Those take no `keep`, so the caller must revert it.
    pub revert_target: Option<TransactionId>,
    /// A description of the git checkout that the undo requires.
    pub expected_checkout: Option<String>,
    /// The transaction that made the first conflicting change.
    pub later_transaction: Option<TransactionId>,
}

/// The way to get past the conflicts of a submit or an import.
#[derive(Clone, Copy, Debug)]
pub enum MergeResolution {
    EditBranch,
    /// The branch's session has ended, so its files cannot be edited.
    ChooseSides,
    RestoreCheckout,
    ResetCommits,
    ResetGitFiles,
    RevertImportedTurn,
}

/// The git checkout that an imported session started from.
#[derive(Debug)]
pub struct CheckoutMismatch {
    /// A description for users.
    pub checkout: String,
    /// The branch's ref, or `HEAD` if it was detached.
    pub reference: String,
    pub commit: String,
    pub different_project: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum BundleDamage {
    #[error("a chunk is empty")]
    EmptyChunk,
    #[error("a delta has no first chunk")]
    MissingFirstChunk,
    #[error("{0:?} is not a valid path within a project")]
    InvalidPath(RelPath),
    #[error("a file's size or mode is out of range")]
    InvalidFileState,
    #[error("a file's content is missing")]
    MissingBlob,
    #[error("a large file's content does not match its hash")]
    HashMismatch,
    #[error(transparent)]
    Undecodable(Box<dyn std::error::Error + Send + Sync>),
}

impl BundleDamage {
    pub(crate) fn undecodable(source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Undecodable(Box::new(source))
    }
}

impl fmt::Display for ConflictReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_DESCRIBED: usize = 3;
        for (index, conflict) in self.conflicts.iter().take(MAX_DESCRIBED).enumerate() {
            if index > 0 {
                f.write_str("; ")?;
            }
            if let Some(description) = describe_later_commit(conflict) {
                f.write_str(&description)?;
                continue;
            }
            write!(f, "`{}` was also changed", conflict.path)?;
            if let Some(location) = &conflict.location {
                write!(f, " at {location}")?;
            }
            if let Some(author) = &conflict.author {
                write!(f, " by {author}")?;
            }
        }
        if self.total_count > MAX_DESCRIBED {
            let omitted_count = self.total_count - MAX_DESCRIBED;
            write!(f, "; and {omitted_count} more conflicts")?;
        }
        Ok(())
    }
}

/// Describes a conflict on a git branch in git's terms.
fn describe_later_commit(conflict: &Conflict) -> Option<String> {
    let branch = conflict.path.strip_prefix(".git/refs/heads/")?;
    // A deleted branch has no value, and other causes are described in parentheses.
    let is_commit =
        |side: &serde_json::Value| side.as_str().is_some_and(|text| !text.starts_with('('));
    if !is_commit(&conflict.theirs) {
        return None;
    }
    let subject = match &conflict.author {
        Some(author) if *author != Author::external() => format!("{author} has"),
        _ => "you have".to_owned(),
    };
    Some(format!(
        "{subject} committed since, or otherwise moved the branch `{branch}`"
    ))
}

fn format_latest_author(latest: &Option<(TransactionId, Author)>) -> String {
    match latest {
        Some((_, author)) => format!("; the latest transaction is by {author}"),
        None => String::new(),
    }
}

fn format_open_paths(paths: &BTreeSet<RelPath>) -> String {
    if paths.is_empty() {
        return String::new();
    }
    format!(
        "; another process has {} open for writing, so stop the server or program before you undo that",
        format_paths(paths)
    )
}

/// Lists the first few of `paths`, and counts the rest.
fn format_paths(paths: &BTreeSet<RelPath>) -> String {
    const MAX_LISTED: usize = 10;
    let quoted: Vec<_> = paths
        .iter()
        .take(MAX_LISTED)
        .map(|path| format!("`{path}`"))
        .collect();
    let mut text = quoted.join(", ");
    if paths.len() > MAX_LISTED {
        text += &format!(" and {} more", paths.len() - MAX_LISTED);
    }
    text
}
