//! Merging a branch into the live tree.

use std::collections::BTreeSet;

use ara_proto::change::{Conflict, ConflictLocation, SkippedChange, TransactionKind};
use ara_proto::method::work::{Submit, TransactionResponse, TurnState};
use ara_proto::{BranchId, SessionId};

use crate::actor::Actor;
use crate::branch_storage::{
    close_branch, diff_against_base, resolve_and_validate_branch, resolve_tree,
};
use crate::error::{Error, MergeResolution, Result};
use crate::file_state::Edit;
use crate::git::checkout::{find_checkout_changes, is_head_file};
use crate::git::{self, GitFileKind, refs};
use crate::history::History;
use crate::journal::{ChangeState, EntryId, Journal, JournalEntry, TreeId};
use crate::operation::record_response;
use crate::path::{PathSet, RelPath};
use crate::path_filter::PathFilter;
use crate::plan::{PathConflict, Plan, build_conflict_report, build_response};
use crate::prune::ensure_capacity;
use crate::recovery::recover_turns;
use crate::scan::scan_frozen;
use crate::staging::{StagingArea, WriteCheck, WriteExemption};
use crate::stat::StatFingerprint;
use crate::state::Transaction;

/// The number of earlier conflicts whose paths an error about `overwrite` suggests.
const MAX_SUGGESTED_PATHS: usize = 20;

impl History {
    /// Fails, as a submit would, while a turn is running in `branch`.
    pub fn check_branch_idle(&self, session: &SessionId, branch: &BranchId) -> Result<()> {
        recover_turns(self)?;
        self.transact(|transaction| {
            let tree = resolve_tree(transaction.journal, session, Some(branch))?;
            check_no_running_turn(transaction.journal, tree)
        })
    }

    /// Merges a branch into the live tree as one transaction, and closes it.
    ///
    /// After a conflict the branch stays open. On the next submit, the branch's side wins at each
    /// reported conflict where it has changed since and the live side has not.
    pub fn submit_branch(
        &self,
        actor: &Actor,
        request: &Submit,
        write_check: WriteCheck,
        exemption: WriteExemption,
    ) -> Result<TransactionResponse> {
        recover_turns(self)?;
        ensure_capacity(self)?;
        let session = request.of.as_ref().unwrap_or(&actor.session);
        let tree = resolve_and_validate_branch(self, session, &request.branch)?;
        scan_frozen(self, tree, &PathSet::everything())?;

        let mut merge = BranchMerge {
            tree,
            request,
            write_check,
            exemption,
            conflicts_to_save: Vec::new(),
        };
        let result = close_branch(self, tree, |transaction| {
            let edits = merge.plan_edits(transaction)?;
            merge.apply_edits(transaction, actor, &edits)
        });
        if !merge.conflicts_to_save.is_empty() {
            self.transact(|transaction| {
                let journal = transaction.journal;
                Ok(journal.set_reported_conflicts(tree, &merge.conflicts_to_save)?)
            })?;
        }
        result
    }
}

struct BranchMerge<'a> {
    tree: TreeId,
    request: &'a Submit,
    write_check: WriteCheck<'a>,
    exemption: WriteExemption<'a>,
    /// All conflicts reported so far, if this merge had some. The merge's transaction is then
    /// rolled back, so another one saves them.
    conflicts_to_save: Vec<Conflict>,
}

impl BranchMerge<'_> {
    /// Returns the edits that merge the branch into the live tree, or fails with the conflicts.
    fn plan_edits(
        &mut self,
        transaction: &mut Transaction,
    ) -> Result<Vec<(Edit, StatFingerprint)>> {
        let journal = transaction.journal;
        let request = self.request;
        check_no_running_turn(journal, self.tree)?;
        let changes = diff_against_base(journal, self.tree)?;
        let mut edits: Vec<_> = changes.into_iter().map(|change| change.edit).collect();
        remove_kept_edits(&mut edits, &request.keep)?;

        let mut branch = StagingArea::unrestricted(transaction, self.tree);
        let get_branch_state = StagingArea::get_state;
        let checkout_changes = find_checkout_changes(&mut branch, edits.iter(), &get_branch_state)?;
        let (ref_edits, mut edits): (Vec<_>, Vec<_>) =
            edits.into_iter().partition(refs::is_ref_edit);
        let ref_edits = refs::normalize_ref_edits(&mut branch, ref_edits, get_branch_state)?;
        edits.extend(ref_edits);

        let reported = journal.list_reported_conflicts(self.tree)?;
        validate_overwrite_paths(&request.overwrite, &reported)?;
        let mut live = StagingArea::new(transaction, TreeId::LIVE, self.write_check);
        let mut plan = Plan::rebase_edits(&mut live, edits, &|conflict| {
            is_resolved(conflict, &reported, &request.overwrite)
        })?;
        plan.protect_checkouts(&mut live, &checkout_changes)?;
        let edits = live.list_checked_edits(self.exemption)?;
        if plan.conflicts.is_empty() {
            return Ok(edits);
        }

        self.conflicts_to_save.clone_from(&reported);
        for PathConflict { conflict, .. } in &plan.conflicts {
            if !reported.contains(conflict) {
                self.conflicts_to_save.push(conflict.clone());
            }
        }
        Err(Error::MergeConflict {
            resolution: choose_resolution(request, &plan.conflicts),
            report: build_conflict_report(transaction, TreeId::LIVE, &[], plan.conflicts)?,
        })
    }

    fn apply_edits(
        &self,
        transaction: &mut Transaction,
        actor: &Actor,
        edits: &[(Edit, StatFingerprint)],
    ) -> Result<TransactionResponse> {
        let journal = transaction.journal;
        let mut response = build_response(transaction, TreeId::LIVE, edits, &BTreeSet::new())?;
        for excluded in transaction.list_excluded_paths(self.tree)? {
            let reason = excluded.reason;
            response.not_undone.push(SkippedChange {
                what: excluded.path.to_string(),
                reason: format!(
                    "it was not merged, since history does not track it: it is {reason}"
                ),
                unsure: false,
            });
        }

        let opening_entry = journal.get_entry(EntryId(self.tree.0))?;
        let why = self.request.why.clone().or(opening_entry.why);
        let entry = JournalEntry::new(TreeId::LIVE, TransactionKind::Merge, Some(actor), why);
        let entry = journal.insert_entry(entry)?;
        transaction.apply_edits(&entry, edits, ChangeState::Applied)?;
        // An output that was built in the branch reflects no live edit after the branch was opened.
        let base = transaction.working_copies.get_state(self.tree)?.base;
        transaction.backdate_build_outputs(TreeId::LIVE, edits, base.time);

        let entry = transaction.finish_entry(&entry, TurnState::Done)?;
        response.transaction = entry.get_transaction_id();
        response.revision = journal.get_revision(TreeId::LIVE)?;
        record_response(journal, actor, &response)?;
        Ok(response)
    }
}

fn check_no_running_turn(journal: &Journal, tree: TreeId) -> Result<()> {
    let running = journal.list_running_entries()?;
    if running.iter().any(|entry| entry.tree == tree) {
        return Err(Error::BranchBusy);
    }
    Ok(())
}

fn remove_kept_edits(edits: &mut Vec<Edit>, keep: &[String]) -> Result<()> {
    let kept = PathFilter::parse(keep, edits.iter().map(|edit| &edit.path))
        .map_err(|input| Error::UnmatchedKeepPath(RelPath::parse_filter(input)))?;
    for path in kept.iter() {
        if let Some(git_directory) = git::find_git_directory(path)
            && git_directory != *path
        {
            return Err(Error::PartialGitDirectory {
                path: path.clone(),
                git_directory,
            });
        }
    }
    edits.retain(|edit| !kept.matches(&edit.path));
    Ok(())
}

/// Once conflicts have been `reported`, requires each path in `overwrite` to be among them.
fn validate_overwrite_paths(overwrite: &[String], reported: &[Conflict]) -> Result<()> {
    if reported.is_empty() {
        return Ok(());
    }
    for path in overwrite {
        if !reported.iter().any(|conflict| conflict.path == *path) {
            let suggested = reported.iter().take(MAX_SUGGESTED_PATHS);
            return Err(Error::UnmatchedOverwritePath {
                path: path.clone(),
                conflicting_paths: suggested.map(|conflict| conflict.path.clone()).collect(),
            });
        }
    }
    Ok(())
}

/// Returns whether the branch's side of `conflict` wins: the conflict has been `reported` before,
/// and the caller has since changed that side or listed the path in `overwrite`.
fn is_resolved(conflict: &Conflict, reported: &[Conflict], overwrite: &[String]) -> bool {
    // Overwriting a git ref would drop someone's commits.
    if git::find_git_directory(&RelPath::new(&conflict.path)).is_some() {
        return false;
    }
    let earlier: Vec<_> = reported
        .iter()
        .filter(|earlier| is_same_conflict(earlier, conflict))
        .collect();
    if earlier.is_empty() {
        return false;
    }
    overwrite.contains(&conflict.path) || earlier.iter().all(|old| old.theirs != conflict.theirs)
}

/// Compares two conflicts, ignoring the branch's side.
fn is_same_conflict(old: &Conflict, new: &Conflict) -> bool {
    let is_same_location = match (&old.location, &new.location) {
        // Lines may have moved since.
        (Some(ConflictLocation::Lines { .. }), Some(ConflictLocation::Lines { .. })) => true,
        (old_location, new_location) => old_location == new_location,
    };
    old.path == new.path && is_same_location && old.base == new.base && old.ours == new.ours
}

fn choose_resolution(request: &Submit, conflicts: &[PathConflict]) -> MergeResolution {
    // In a reftable, only the reported path names the ref.
    let paths: Vec<_> = conflicts
        .iter()
        .map(|each| RelPath::new(&each.conflict.path))
        .collect();
    let git_kinds: Vec<_> = paths.iter().filter_map(git::classify_path).collect();
    if request.of.is_some() {
        MergeResolution::ChooseSides
    } else if git_kinds.is_empty() {
        MergeResolution::EditBranch
    } else if paths.iter().any(is_head_file) {
        MergeResolution::RestoreCheckout
    } else if git_kinds.contains(&GitFileKind::Ref) {
        MergeResolution::ResetCommits
    } else {
        MergeResolution::ResetGitFiles
    }
}
