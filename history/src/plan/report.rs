//! Describing a plan to its caller: its edits if it succeeded, or else its conflicts.

use std::collections::BTreeSet;

use ara_proto::method::work::TransactionResponse;

use super::PathConflict;
use crate::error::{ConflictReport, Result};
use crate::file_state::Edit;
use crate::journal::{JournalEntry, TreeId};
use crate::path::RelPath;
use crate::review::{NetChange, Page, expand_reftable_changes};
use crate::stat::StatFingerprint;
use crate::state::Transaction;

const MAX_REPORTED_CONFLICTS: usize = 50;

/// Builds the response for an undo or a merge that has not applied its `edits` yet.
pub(crate) fn build_response(
    transaction: &mut Transaction,
    tree: TreeId,
    edits: &[(Edit, StatFingerprint)],
    unsure_paths: &BTreeSet<&RelPath>,
) -> Result<TransactionResponse> {
    transaction.finish_external_entries()?;
    let changes = edits.iter().map(|(edit, _)| NetChange {
        edit: edit.clone(),
        unsure: unsure_paths.contains(&edit.path),
    });
    let changes = expand_reftable_changes(&mut transaction.blobs(), changes.collect())?;
    let page = Page::first().render(&mut transaction.blobs(), changes)?;
    Ok(TransactionResponse {
        transaction: None,
        revision: transaction.journal.get_revision(tree)?,
        more_changes: page.total - page.changes.len(),
        changes: page.changes,
        not_undone: Vec::new(),
        of: None,
    })
}

/// Describes `conflicts`, with the author of each conflicting change outside `own_entries`.
pub(crate) fn build_conflict_report(
    transaction: &mut Transaction,
    tree: TreeId,
    own_entries: &[JournalEntry],
    conflicts: Vec<PathConflict>,
) -> Result<ConflictReport> {
    let mut report = ConflictReport {
        conflicts: Vec::new(),
        total_count: conflicts.len(),
    };
    for path_conflict in conflicts.into_iter().take(MAX_REPORTED_CONFLICTS) {
        let writer = find_writer(transaction, tree, own_entries, &path_conflict)?;
        let mut conflict = path_conflict.conflict;
        conflict.transaction = writer.as_ref().and_then(JournalEntry::get_transaction_id);
        conflict.author = writer.map(|entry| entry.author);
        // From the caller's point of view, the current content is the other side.
        std::mem::swap(&mut conflict.ours, &mut conflict.theirs);
        report.conflicts.push(conflict);
    }
    Ok(report)
}

/// Returns the entry outside `own_entries` that wrote the conflicting content.
pub(crate) fn find_writer(
    transaction: &mut Transaction,
    tree: TreeId,
    own_entries: &[JournalEntry],
    conflict: &PathConflict,
) -> Result<Option<JournalEntry>> {
    let PathConflict { path, conflict, .. } = conflict;
    let (overlaps, mut blobs) = transaction.overlaps_and_blobs();
    overlaps.find_writer(&mut blobs, tree, path, conflict, own_entries)
}
