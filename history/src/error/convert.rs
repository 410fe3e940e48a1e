//! Conversion of [`Error`] to the error that users see: its code, location, hint and details.

use std::collections::BTreeSet;

use ara_proto::method::session::stale_epoch_error;
use ara_proto::{Code, Hint, Reference, hint};

use super::{
    CheckoutMismatch, ConflictReport, Error, MergeResolution, UndoResolution, format_paths,
};
use crate::path::RelPath;

impl Error {
    pub fn get_code(&self) -> Code {
        match self {
            Self::Callback(error) => error.code,
            Self::Journal(error) => error.get_code(),
            Self::Store(error) => error.get_code(),
            Self::Disk(error) => error.get_code(),
            Self::OutcomeJson(_)
            | Self::NotATransaction
            | Self::NoBranchDirectory
            | Self::BundleEncoding(_) => Code::Internal,
            Self::InvalidPattern { .. } => Code::BadSettings,
            Self::StaleEpoch(_) => Code::Moved,
            Self::StaleRevision { .. } => Code::StaleRevision,
            Self::FileTooLarge { .. }
            | Self::PatchTooLarge { .. }
            | Self::TooManyBranches { .. } => Code::TooLarge,
            Self::PatchContainsSecret { .. } => Code::Forbidden,
            Self::QuotaExceeded(_) | Self::UnstoredFile(_) | Self::LowDiskSpace { .. } => {
                Code::DiskLow
            }
            Self::SessionHistoryLost(_) => Code::HistoryDamaged,
            Self::NotDamaged(_) => Code::BadArguments,
            Self::NoSuchTransaction(_) | Self::TransactionInOtherBranch => Code::NoSuchTransaction,
            Self::NoSuchCheckpoint(_) | Self::NoTurnOutcome(_) => Code::NoSuchCheckpoint,
            Self::InvalidCursor(_)
            | Self::UnmatchedUndoPath(_)
            | Self::UnmatchedUnsurePaths { .. }
            | Self::UnmatchedKeepPath(_)
            | Self::PartialGitDirectory { .. }
            | Self::UnmatchedOverwritePath { .. } => Code::BadArguments,
            Self::NothingToUndo { .. } | Self::NothingToRedo(_) | Self::UndoDuringTurn => {
                Code::NothingToUndo
            }
            Self::UnsureChanges { .. } => Code::UnsureChanges,
            Self::UndoConflict { .. } | Self::OpenForWriting(_) => Code::UndoConflict,
            Self::NoSuchBranch(_) | Self::BranchClosed => Code::NoSuchBranch,
            Self::BranchBusy | Self::MergeConflict { .. } | Self::CheckoutMismatch(_) => {
                Code::MergeConflict
            }
            Self::OpenBranch(_) => Code::CannotMove,
            Self::NewerBundleFormat(_) => Code::NewerFormat,
            Self::DamagedBundle(_) => Code::HistoryDamaged,
            Self::SyncInvalidated => Code::Interrupted,
        }
    }
}

impl From<Error> for ara_proto::Error {
    fn from(error: Error) -> Self {
        let base = Self::from_error(error.get_code(), &error);
        match error {
            Error::Callback(error) => error,
            Error::Journal(error) => error.into(),
            Error::Store(error) => error.into(),
            Error::Disk(error) => error.into(),
            Error::StaleEpoch(session) => stale_epoch_error(&session),
            Error::StaleRevision { path, current, .. } => base.with_details(|details| {
                details.path = Some(path.to_string());
                details.revision = Some(current);
            }),
            Error::FileTooLarge { .. } => base.with_hint("Change it with `shell.run`"),
            Error::QuotaExceeded(usage) => base
                .with_hint(
                    "End idle sessions, or under `[history]` in ara.toml raise `quota` or \
                     `exclude` large directories. Turns that add no data still run",
                )
                .with_details(|details| details.history_bytes = Some(usage.used_bytes)),
            Error::LowDiskSpace { free_bytes, .. } => {
                base.with_details(|details| details.free_bytes = Some(free_bytes))
            }
            Error::SessionHistoryLost(_) => {
                base.with_hint("Undo those turns by hand, or with git. Later turns can be undone")
            }
            Error::NotDamaged(_) => {
                base.with_hint("To free space, lower `keep_days` under `[history]` in ara.toml")
            }

            Error::InvalidCursor(_) => base.at("cursor"),
            Error::PatchTooLarge { path, .. } | Error::PatchContainsSecret { path } => base
                .at(path.to_string())
                .with_hint("Request only the other paths, or undo that change"),

            Error::NothingToUndo {
                latest: Some((transaction, _)),
                ..
            } => base.with_hint(hint![
                "To undo that transaction: ",
                Reference::Revert(transaction)
            ]),
            Error::UndoDuringTurn => base.with_hint(build_running_turn_hint(
                ". Or revert a transaction by its id",
            )),
            Error::UnmatchedUndoPath(_) => base.with_hint(
                "Name a path that the diff shows. On the command line, paths are relative to the \
                 current directory",
            ),
            Error::UnmatchedUnsurePaths { .. } => base.at_parameter("undoUnsure").with_hint(
                "Name its files, or all in a directory as `DIRECTORY/**`. To undo more of another \
                 transaction, revert that one",
            ),
            Error::UnsureChanges { paths, .. } => {
                base.with_details(|details| details.unsure = Some(to_strings(&paths)))
            }
            Error::OpenForWriting(paths) => base
                .with_hint(
                    "Stop the server or other program that is using the file, and undo again. To undo \
                     only the rest, pass these paths as `keep`",
                )
                .with_details(|details| details.keep = Some(to_strings(&paths))),
            Error::UndoConflict { report, resolution } => add_conflicts(base, report)
                .with_hint(build_undo_hint(&resolution))
                .with_details(|details| details.keep = Some(to_strings(&resolution.keep))),

            Error::TooManyBranches { .. } => base.with_hint("Submit or discard a branch"),
            Error::BranchBusy => base.with_hint(build_running_turn_hint(", then submit again")),
            Error::UnmatchedKeepPath(_) => base.at_parameter("keep"),
            Error::PartialGitDirectory { git_directory, .. } => base
                .at_parameter("keep")
                .with_hint(format!("Keep all of `{git_directory}`")),
            Error::UnmatchedOverwritePath {
                conflicting_paths, ..
            } => {
                let paths = Vec::from_iter(conflicting_paths).join(", ");
                base.at_parameter("overwrite")
                    .with_hint(format!("Name some of: {paths}"))
            }
            Error::MergeConflict { report, resolution } => {
                add_conflicts(base, report).with_hint(get_merge_hint(resolution))
            }

            Error::OpenBranch(_) => base.with_hint("Submit or discard the branch, then move"),
            Error::CheckoutMismatch(mismatch) => {
                base.at(".git").with_hint(build_checkout_hint(&mismatch))
            }
            Error::DamagedBundle(_) => base.with_hint("Restore the Hub's database from a backup"),
            Error::SyncInvalidated => base.with_hint(hint![
                "Check ",
                Reference::method("session.diff"),
                ", then run the call again"
            ]),
            _ => base,
        }
    }
}

fn to_strings(paths: &BTreeSet<RelPath>) -> Vec<String> {
    paths.iter().map(RelPath::to_string).collect()
}

fn add_conflicts(error: ara_proto::Error, report: ConflictReport) -> ara_proto::Error {
    let first_path = report.conflicts.first().map(|first| first.path.clone());
    error
        .at(first_path.unwrap_or_default())
        .with_details(|details| details.conflicts = Some(report.conflicts))
}

fn build_running_turn_hint(suffix: &str) -> Hint {
    hint![
        "Wait for it with `turn.wait`, or stop it with ",
        Reference::method("session.interrupt"),
        suffix
    ]
}

fn build_undo_hint(resolution: &UndoResolution) -> String {
    let mut hint = "To undo the rest, ".to_owned();
    if let Some(transaction) = &resolution.revert_target {
        hint += &format!("revert {transaction} and ");
    }
    let paths = format_paths(&resolution.keep);
    hint += &format!("pass `keep` (`--keep PATH`) with {paths}");
    if let Some(checkout) = &resolution.expected_checkout {
        hint += &format!(". Or first go back to {checkout} in git");
    }
    if let Some(transaction) = &resolution.later_transaction {
        hint += &format!(". Or first revert {transaction}, which made the later change");
    }
    hint
}

fn get_merge_hint(resolution: MergeResolution) -> &'static str {
    match resolution {
        MergeResolution::EditBranch => {
            "Resolve those conflicts in the branch, or list their paths in `overwrite`, and submit \
             again"
        }
        MergeResolution::ChooseSides => {
            "List each path in `overwrite` for the branch's side, or in `keep` for the project's. \
             For git's own files, keep `.git`: the work is then merged as uncommitted changes"
        }
        MergeResolution::RestoreCheckout => {
            "The project has checked out a different commit since the branch was opened. In the \
             session's branch, return to the original checkout: `git symbolic-ref HEAD \
             refs/heads/NAME` if it left that git branch, and `git reset --soft COMMIT` if it \
             committed there. Then submit again: its files are merged as uncommitted changes"
        }
        MergeResolution::ResetCommits => {
            "Both sides have moved a git branch. In the session's branch, undo its commits with \
             `git reset --soft`, and submit again"
        }
        MergeResolution::ResetGitFiles => {
            "Git's own files are never overwritten. In the session's branch, undo that change \
             (`git reset` does so for the index), and submit again"
        }
        MergeResolution::RevertImportedTurn => {
            "Revert the turn that made the change, or make the file match the device's, then move \
             again"
        }
    }
}

fn build_checkout_hint(mismatch: &CheckoutMismatch) -> String {
    if mismatch.different_project {
        return "Check that commit out on the device, on that branch, then move again. Or export \
                the work with `ara diff --patch`"
            .to_owned();
    }
    let CheckoutMismatch {
        reference, commit, ..
    } = mismatch;
    format!(
        "In the session, keep its commits on a branch and return to the original checkout: \
         `git branch ara-work; git update-ref {reference} {commit}; git symbolic-ref HEAD \
         {reference}`. Its files are then merged as uncommitted changes"
    )
}
