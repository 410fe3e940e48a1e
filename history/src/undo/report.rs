//! What an undo reports: the changes that it skipped, or the conflicts that stopped it.

use std::collections::BTreeSet;

use ara_proto::SessionId;
use ara_proto::change::{IrreversibleEffect, SkippedChange, TransactionKind};

use super::UndoTarget;
use crate::attribution::truncate_effects;
use crate::error::{Error, Result, UndoResolution};
use crate::file_state::Edit;
use crate::git::find_git_directory;
use crate::journal::{Journal, JournalEntry};
use crate::path::RelPath;
use crate::plan::{PathConflict, build_conflict_report, find_writer};
use crate::selection::Selection;
use crate::stat::StatFingerprint;
use crate::state::Transaction;

/// The number of skipped changes that a response lists, not counting unsure ones.
const MAX_REPORTED_EFFECTS: usize = 1000;

const UNSURE_REASON: &str = "it changed while a command ran, and was not named in `undoUnsure`";
const DISPLACED_REASON: &str =
    "a directory that history does not track has replaced it; move that away and undo again";
const ABSENT_REASON: &str = "this change is not in the files now; if it is stashed or on another \
                             git branch, revert it once it is back";
const OPEN_DATABASE_REASON: &str = "a program that has this SQLite database open will not see the \
                                    undo, and may overwrite it; if one has, stop it and check the \
                                    data";

/// The selected paths that an undo leaves unchanged.
#[derive(Default)]
pub(super) struct SkippedPaths {
    /// Paths with unsure changes that the caller did not confirm.
    pub unsure: BTreeSet<RelPath>,
    /// Paths that an excluded directory has replaced.
    pub displaced: BTreeSet<RelPath>,
    /// Paths whose changes are not in the current files.
    pub absent: BTreeSet<RelPath>,
}

pub(super) fn list_skipped_changes(
    selection: &Selection,
    edits: &[(Edit, StatFingerprint)],
    skipped: &SkippedPaths,
) -> Vec<SkippedChange> {
    let mut effects = Vec::new();
    let mut add_effect = |path: &RelPath, reason: &str| {
        effects.push(IrreversibleEffect {
            what: path.to_string(),
            reason: reason.to_owned(),
        });
    };
    for path in &skipped.displaced {
        add_effect(path, DISPLACED_REASON);
    }
    for path in &skipped.absent {
        add_effect(path, ABSENT_REASON);
    }
    for (edit, _) in edits {
        // SQLite deletes the write-ahead log when the last connection closes, so a log suggests
        // that the database is open.
        if let Some(database) = edit.path.as_bytes().strip_suffix(b"-wal") {
            add_effect(&RelPath::new(database), OPEN_DATABASE_REASON);
        }
    }
    effects.extend(list_recorded_effects(&selection.entries));

    let unsure = skipped.unsure.iter().map(|path| SkippedChange {
        what: path.to_string(),
        reason: UNSURE_REASON.to_owned(),
        unsure: true,
    });
    let effects = truncate_effects(effects, MAX_REPORTED_EFFECTS);
    let effects = effects.into_iter().map(SkippedChange::from);
    unsure.chain(effects).collect()
}

pub(super) fn describe_lost_session(session: &SessionId) -> SkippedChange {
    SkippedChange {
        what: session.to_string(),
        reason: "its first turns were in a damaged journal, which has been set aside".to_owned(),
        unsure: false,
    }
}

/// Returns the distinct irreversible effects of `entries` that no earlier undo has listed.
fn list_recorded_effects(entries: &[JournalEntry]) -> Vec<IrreversibleEffect> {
    let mut seen = BTreeSet::new();
    entries
        .iter()
        .filter(|entry| !entry.undone && !entry.metadata.are_effects_reported)
        .flat_map(|entry| &entry.metadata.irreversible_effects)
        .filter(|effect| seen.insert((&effect.what, &effect.reason)))
        .cloned()
        .collect()
}

/// Keeps later rollbacks from listing the effects of those `entries` that are never marked as
/// undone, because they have no changes.
pub(super) fn mark_effects_reported(journal: &Journal, entries: &[JournalEntry]) -> Result<()> {
    for entry in entries {
        if entry.transaction.is_none() && !entry.metadata.irreversible_effects.is_empty() {
            let mut entry = entry.clone();
            entry.metadata.are_effects_reported = true;
            journal.update_metadata(&entry)?;
        }
    }
    Ok(())
}

pub(super) fn build_conflict_error(
    transaction: &mut Transaction,
    target: &UndoTarget,
    selection: &Selection,
    conflicts: Vec<PathConflict>,
) -> Result<Error> {
    let tree = selection.tree;
    let entries = &selection.entries;
    let exclusions = &transaction.working_copies.get_state(tree)?.exclusions;
    // A git directory is only consistent as a whole, and a dependency directory or an excluded one
    // may have thousands of conflicts.
    let get_path_to_keep = |PathConflict { path, .. }: &PathConflict| {
        find_git_directory(path)
            .or_else(|| path.find_dependency_directory())
            .or_else(|| path.ancestors().find(|each| exclusions.contains_key(each)))
            .unwrap_or_else(|| path.clone())
    };
    let keep = conflicts.iter().map(get_path_to_keep).collect();

    let revert_target = match target {
        UndoTarget::Undo | UndoTarget::Redo => {
            entries.first().and_then(JournalEntry::get_transaction_id)
        }
        _ => None,
    };
    let expected_checkout = conflicts
        .iter()
        .find_map(|conflict| conflict.expected_checkout.clone());
    // An external edit holds everything that a person did between two scans, so reverting one would
    // be poor advice.
    let mut later_transaction = None;
    if let Some(first) = conflicts.first()
        && let Some(writer) = find_writer(transaction, tree, entries, first)?
        && writer.kind != Some(TransactionKind::External)
    {
        later_transaction = writer.get_transaction_id();
    }

    Ok(Error::UndoConflict {
        report: build_conflict_report(transaction, tree, entries, conflicts)?,
        resolution: Box::new(UndoResolution {
            keep,
            revert_target,
            expected_checkout,
            later_transaction,
        }),
    })
}
