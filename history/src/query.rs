//! Read-only queries: a session's diff and timeline, and the workspace's transactions.

use std::path::Path;

use ara_proto::SessionId;
use ara_proto::change::Changes;
use ara_proto::command::history::{List, ListResult, Show, ShowResult};
use ara_proto::limits::MIB;
use ara_proto::method::work::{Checkpoint, Diff, Timeline, TurnSummary};

use crate::branch_storage::{diff_against_base, has_reviewable_changes, resolve_tree};
use crate::error::{Error, Result};
use crate::history::History;
use crate::journal::{ChangeState, JournalEntry, PathChange, TransactionFilter, TreeId};
use crate::path::RelPath;
use crate::review::{
    NetChange, Page, PatchWriter, SecretDetector, build_outline, get_timestamp,
    list_unrecorded_paths, parse_cursor, sum_edits, sum_entry, summarize_transaction,
};
use crate::selection::select_since;

const TIMELINE_PAGE_SIZE: usize = 200;
const DEFAULT_LIST_PAGE_SIZE: usize = 50;
const MAX_LIST_PAGE_SIZE: usize = 1000;
/// The maximum number of changed paths that a timeline lists per branch.
const MAX_UNSAVED_PATHS: usize = 1000;

impl History {
    /// Returns the changes that a rollback to `request.checkpoint` would undo.
    pub fn get_diff(
        &self,
        session: &SessionId,
        request: &Diff,
        contains_secret: SecretDetector,
    ) -> Result<Changes> {
        let session = request.of.as_ref().unwrap_or(session);
        let path_filter = self.parse_path_filter(request.path.as_deref())?;
        let patch_writer = if request.patch {
            Some(self.create_patch_writer(contains_secret))
        } else {
            None
        };
        let page = Page::new(request.cursor.as_deref(), path_filter, patch_writer)?;
        self.flush_write_logs()?;
        self.transact(|transaction| {
            let journal = transaction.journal;
            let branch_tree = match &request.branch {
                Some(branch) => Some(resolve_tree(journal, session, Some(branch))?),
                None => None,
            };
            let selection =
                select_since(journal, session, request.checkpoint.as_ref(), branch_tree)?;
            let net_changes = sum_edits(
                &mut transaction.blobs(),
                to_effective_edits(selection.changes),
            )?;
            let mut changes = page.render(&mut transaction.blobs(), net_changes)?;
            changes.unrecorded = list_unrecorded_paths(&selection.entries);
            if branch_tree.is_none() {
                for (tree, branch) in journal.list_branches(session)? {
                    if has_reviewable_changes(journal, tree)? {
                        changes.unsubmitted.push(branch);
                    }
                }
            }
            Ok(changes)
        })
    }

    /// Returns one page of `session`'s checkpoints and turns, oldest first. The first page has the
    /// newest ones.
    pub fn get_timeline(&self, session: &SessionId, cursor: Option<&str>) -> Result<Timeline> {
        let before_id = parse_cursor(cursor)?.unwrap_or(i64::MAX);
        self.transact(|transaction| {
            let journal = transaction.journal;
            let excluded_paths = transaction.list_excluded_paths(TreeId::LIVE)?;
            let mut timeline = Timeline {
                revision: journal.get_revision(TreeId::LIVE)?,
                turn_count: journal.count_turns(session)?,
                outside_history: excluded_paths
                    .iter()
                    .map(|excluded| excluded.path.to_string())
                    .collect(),
                history_bytes: transaction.get_history_size()?,
                ..Timeline::default()
            };
            let mut entries =
                journal.list_checkpoints(session, before_id, TIMELINE_PAGE_SIZE + 1)?;
            if entries.len() > TIMELINE_PAGE_SIZE {
                entries.truncate(TIMELINE_PAGE_SIZE);
                timeline.cursor = entries.last().map(|oldest| oldest.id.0.to_string());
            }
            for entry in entries.into_iter().rev() {
                append_to_timeline(&mut timeline, entry);
            }
            for (tree, branch) in journal.list_branches(session)? {
                let outline = build_outline(diff_against_base(journal, tree)?);
                let paths = outline.iter().flat_map(|item| item.paths());
                timeline
                    .unsaved
                    .extend(paths.take(MAX_UNSAVED_PATHS).map(RelPath::to_string));
                timeline.branches.push(branch);
            }
            Ok(timeline)
        })
    }

    /// Returns one page of the live tree's transactions, newest first.
    pub fn list_transactions(&self, request: &List) -> Result<ListResult> {
        let page_size = request
            .limit
            .unwrap_or(DEFAULT_LIST_PAGE_SIZE)
            .clamp(1, MAX_LIST_PAGE_SIZE);
        let filter = TransactionFilter {
            before_revision: parse_cursor(request.cursor.as_deref())?.unwrap_or(i64::MAX),
            session: request.session.as_ref(),
            author: request.author.as_ref(),
            path: &self.parse_path_filter(request.path.as_deref())?,
            // The extra row shows whether there is another page.
            limit: page_size + 1,
        };
        self.transact(|transaction| {
            let entries = transaction.journal.list_transactions(&filter)?;
            let mut transactions = Vec::new();
            for entry in entries.iter().take(page_size) {
                transactions.push(summarize_transaction(entry)?);
            }
            let mut cursor = None;
            if entries.len() > page_size {
                cursor = transactions
                    .last()
                    .map(|oldest| oldest.revision.to_string());
            }
            Ok(ListResult {
                transactions,
                revision: transaction.journal.get_revision(TreeId::LIVE)?,
                cursor,
            })
        })
    }

    /// Returns a transaction with one page of its changes.
    pub fn show_transaction(
        &self,
        request: &Show,
        contains_secret: SecretDetector,
    ) -> Result<ShowResult> {
        let path_filter = self.parse_path_filter(request.path.as_deref())?;
        let patch_writer = if request.patch {
            Some(self.create_patch_writer(contains_secret))
        } else {
            None
        };
        let page = Page::new(request.cursor.as_deref(), path_filter, patch_writer)?;
        self.flush_write_logs()?;
        self.transact(|transaction| {
            let Some(entry) = transaction.journal.find_transaction(&request.transaction)? else {
                return Err(Error::NoSuchTransaction(request.transaction.clone()));
            };
            let net_changes = sum_entry(&mut transaction.blobs(), &entry)?;
            let mut changes = page.render(&mut transaction.blobs(), net_changes)?;
            changes.unrecorded = list_unrecorded_paths([&entry]);
            Ok(ShowResult {
                transaction: summarize_transaction(&entry)?,
                changes,
            })
        })
    }

    /// Parses a request's `path`. As in commands, it can be an absolute path inside the project.
    fn parse_path_filter(&self, input: Option<&str>) -> Result<RelPath> {
        let mut input = input.unwrap_or_default();
        let root = self.get_live_root()?;
        if input.starts_with('/')
            && let Some(relative_path) = root.strip_root(Path::new(input)).and_then(Path::to_str)
        {
            input = relative_path;
        }
        Ok(RelPath::parse_filter(input))
    }

    fn create_patch_writer<'a>(&self, contains_secret: SecretDetector<'a>) -> PatchWriter<'a> {
        let excerpt = self.read_file(None, ".git/config", 0, MIB as u64);
        let git_config = excerpt.map(|excerpt| excerpt.bytes).unwrap_or_default();
        PatchWriter::new(&git_config, contains_secret)
    }
}

/// Returns the edits that lead from a checkpoint to the current state: the inverses of the earlier
/// changes that have been undone since, newest first, and then the applied changes.
fn to_effective_edits(changes: Vec<PathChange>) -> impl Iterator<Item = NetChange> {
    let (applied, undone): (Vec<_>, Vec<_>) = changes
        .into_iter()
        .partition(|change| change.state == ChangeState::Applied);
    let inverses = undone.into_iter().rev().map(|change| NetChange {
        edit: change.edit.inverse(),
        unsure: false,
    });
    inverses.chain(applied.into_iter().map(NetChange::from))
}

/// Appends the checkpoint of `entry`, and also its turn unless it is an explicit checkpoint.
fn append_to_timeline(timeline: &mut Timeline, entry: JournalEntry) {
    let Some(checkpoint_id) = entry.checkpoint.clone() else {
        return;
    };
    let is_turn = entry.kind.is_some();
    timeline.checkpoints.push(Checkpoint {
        id: checkpoint_id.clone(),
        revision: entry.metadata.revision,
        label: entry.why.clone(),
        auto: is_turn,
    });
    if is_turn {
        timeline.turns.push(TurnSummary {
            checkpoint: checkpoint_id,
            transaction: entry.get_transaction_id(),
            state: entry.state,
            at: get_timestamp(&entry),
            why: entry.why,
            commands: entry.metadata.commands,
            processes: entry.metadata.processes,
            changed: entry.change_count,
            undone: entry.undone,
        });
    }
}
