//! Entries: turns, checkpoints, external edits, undos and merges.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::str::FromStr;

use ara_proto::change::{IrreversibleEffect, Revision, TransactionKind};
use ara_proto::method::work::TurnState;
use ara_proto::{
    Author, CheckpointId, OperationId, ParseError, ProcessId, SessionId, TransactionId,
};
use rusqlite::{Params, Row};

use super::column::{Json, Text};
use super::{Journal, JournalError, Result, TreeId};
use crate::actor::Actor;
use crate::path::RelPath;
use crate::time::{UnixNanos, now};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct EntryId(pub i64);

#[derive(Clone)]
pub(crate) struct JournalEntry {
    pub id: EntryId,
    pub tree: TreeId,
    /// `None` for a marker, which has no changes: a manual checkpoint or the opening of a branch.
    pub kind: Option<TransactionKind>,
    pub state: TurnState,
    pub session: Option<SessionId>,
    pub author: Author,
    pub operation: Option<OperationId>,
    pub why: Option<String>,
    pub time: UnixNanos,
    pub checkpoint: Option<CheckpointId>,
    /// Assigned when the entry ends with at least one change.
    pub transaction: Option<(TransactionId, Revision)>,
    /// The number of items in the entry's diff.
    pub change_count: usize,
    pub undone: bool,
    /// The undo entry that this entry undid.
    pub reverses: Option<EntryId>,
    pub metadata: EntryMetadata,
}

/// Stored as JSON, so the serialized field names must not change.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub(crate) struct EntryMetadata {
    /// The tree's revision when the entry began.
    pub revision: Revision,
    pub commands: Vec<String>,
    /// The first few paths of the entry's diff.
    pub paths: Vec<String>,
    pub processes: Vec<ProcessId>,
    #[serde(rename = "notUndone")]
    pub irreversible_effects: Vec<IrreversibleEffect>,
    /// Whether a rollback has listed those effects, for an entry that has no change to undo.
    #[serde(rename = "reported", skip_serializing_if = "std::ops::Not::not")]
    pub are_effects_reported: bool,
    /// The excluded paths, other than caches, that the entry's commands may have changed.
    pub unrecorded: BTreeSet<String>,
    /// Whether a change has been attributed to one of the entry's commands.
    #[serde(rename = "charged")]
    pub has_attributed_changes: bool,
    /// The ids of changes that a concurrent turn of the same session may have made instead.
    #[serde(rename = "shared")]
    pub shared_change_ids: Vec<RangeInclusive<i64>>,
}

/// Selects transactions of the live tree.
pub(crate) struct TransactionFilter<'a> {
    /// An exclusive upper bound.
    pub before_revision: i64,
    pub session: Option<&'a SessionId>,
    pub author: Option<&'a Author>,
    /// A file or directory that the transaction must have changed. The root matches all.
    pub path: &'a RelPath,
    pub limit: usize,
}

impl JournalEntry {
    /// Creates a running entry that begins now. Without an `actor`, its author is external.
    pub fn new(
        tree: TreeId,
        kind: TransactionKind,
        actor: Option<&Actor>,
        why: Option<String>,
    ) -> Self {
        Self {
            id: EntryId::default(),
            tree,
            kind: Some(kind),
            state: TurnState::Running,
            session: actor.map(|actor| actor.session.clone()),
            author: actor.map_or_else(Author::external, |actor| actor.author.clone()),
            operation: actor.and_then(|actor| actor.operation.clone()),
            why,
            time: now(),
            checkpoint: None,
            transaction: None,
            change_count: 0,
            undone: false,
            reverses: None,
            metadata: EntryMetadata::default(),
        }
    }

    /// Creates a finished entry that only marks the current position in the live tree's history.
    pub fn new_marker(actor: &Actor, why: Option<String>) -> Self {
        Self {
            kind: None,
            state: TurnState::Done,
            ..Self::new(TreeId::LIVE, TransactionKind::Turn, Some(actor), why)
        }
    }

    /// Returns whether the entry only toggled the changes of other entries.
    pub fn is_undo(&self) -> bool {
        use TransactionKind::{Redo, Revert, Rollback, Undo};
        matches!(self.kind, Some(Rollback | Revert | Undo | Redo))
    }

    pub fn get_transaction_id(&self) -> Option<TransactionId> {
        self.transaction.as_ref().map(|(id, _)| id.clone())
    }

    fn from_row(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            id: row.get(0)?,
            tree: row.get(1)?,
            kind: parse_optional(row, 2)?,
            state: row.get::<_, Text<_>>(3)?.0,
            session: parse_optional(row, 4)?,
            author: row.get::<_, Text<_>>(5)?.0,
            operation: parse_optional(row, 6)?,
            why: row.get(7)?,
            time: row.get(8)?,
            checkpoint: parse_optional(row, 9)?,
            transaction: parse_optional(row, 10)?.zip(row.get(11)?),
            change_count: row.get(12)?,
            undone: row.get(13)?,
            reverses: row.get(14)?,
            metadata: row.get::<_, Json<_>>(15)?.0,
        })
    }
}

fn parse_optional<T: FromStr<Err = ParseError>>(
    row: &Row,
    index: usize,
) -> rusqlite::Result<Option<T>> {
    let text: Option<Text<T>> = row.get(index)?;
    Ok(text.map(|text| text.0))
}

impl Journal {
    /// Inserts `entry`, and returns it with its id and starting revision set.
    pub fn insert_entry(&self, mut entry: JournalEntry) -> Result<JournalEntry> {
        entry.metadata.revision = self.get_revision(entry.tree)?;
        let sql = "INSERT INTO entries (space, kind, state, session, author, operation, why, at,
                                        checkpoint, reverses, notes)
                   VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let params = (
            entry.tree,
            entry.kind.map(Text),
            Text(entry.state),
            entry.session.as_ref().map(Text),
            Text(&entry.author),
            entry.operation.as_ref().map(Text),
            &entry.why,
            entry.time,
            entry.checkpoint.as_ref().map(Text),
            entry.reverses,
            Json(&entry.metadata),
        );
        entry.id = EntryId(self.insert(sql, params)?);
        Ok(entry)
    }

    pub fn update_metadata(&self, entry: &JournalEntry) -> Result<()> {
        let sql = "UPDATE entries SET notes = ? WHERE id = ?";
        self.execute(sql, (Json(&entry.metadata), entry.id))?;
        Ok(())
    }

    /// Stores the state, transaction, change count and metadata with which `entry` ended.
    pub fn update_outcome(&self, entry: &JournalEntry) -> Result<()> {
        let (transaction, revision) = entry.transaction.clone().unzip();
        let sql = "UPDATE entries SET state = ?, tx = ?, revision = ?, changed = ?, notes = ?
                   WHERE id = ?";
        let params = (
            Text(entry.state),
            transaction.map(Text),
            revision,
            entry.change_count,
            Json(&entry.metadata),
            entry.id,
        );
        self.execute(sql, params)?;
        Ok(())
    }

    /// Sets the time of `entry` to that of its latest change.
    pub fn update_time_from_changes(&self, entry: EntryId) -> Result<()> {
        let sql =
            "UPDATE entries SET at = (SELECT max(at) FROM steps WHERE entry = ?1) WHERE id = ?1";
        self.execute(sql, [entry])?;
        Ok(())
    }

    pub fn get_entry(&self, id: EntryId) -> Result<JournalEntry> {
        self.query_entry("SELECT * FROM entries WHERE id = ?", [id])?
            .ok_or(JournalError::MissingEntry(id.0))
    }

    pub fn find_transaction(&self, id: &TransactionId) -> Result<Option<JournalEntry>> {
        self.query_entry("SELECT * FROM entries WHERE tx = ?", [Text(id)])
    }

    /// Returns the entry that created checkpoint `id`, in any session.
    pub fn find_checkpoint(&self, id: &CheckpointId) -> Result<Option<JournalEntry>> {
        self.query_entry("SELECT * FROM entries WHERE checkpoint = ?", [Text(id)])
    }

    /// Returns the live tree's latest transaction that is not an external edit.
    pub fn find_latest_authored_transaction(&self) -> Result<Option<JournalEntry>> {
        let sql = "SELECT * FROM entries
                   WHERE revision IS NOT NULL AND space = 0 AND kind != 'external'
                   ORDER BY revision DESC LIMIT 1";
        self.query_entry(sql, [])
    }

    pub fn list_running_entries(&self) -> Result<Vec<JournalEntry>> {
        self.query_entries("SELECT * FROM entries WHERE state = 'running'", [])
    }

    /// Returns all entries of `session`, oldest first.
    pub fn list_session_entries(&self, session: &SessionId) -> Result<Vec<JournalEntry>> {
        let sql = "SELECT * FROM entries WHERE session = ? ORDER BY id";
        self.query_entries(sql, [Text(session)])
    }

    /// Returns the finished entries of `session` in `tree` from `first_id` on, oldest first.
    /// Omits markers.
    pub fn list_finished_entries(
        &self,
        session: &SessionId,
        tree: TreeId,
        first_id: EntryId,
    ) -> Result<Vec<JournalEntry>> {
        let sql = "SELECT * FROM entries
                   WHERE session = ? AND id >= ? AND +space = ?
                     AND kind IS NOT NULL AND state != 'running'
                   ORDER BY id";
        self.query_entries(sql, (Text(session), first_id, tree))
    }

    /// Returns the entries of `session` that have a checkpoint, newest first.
    pub fn list_checkpoints(
        &self,
        session: &SessionId,
        before_id: i64,
        limit: usize,
    ) -> Result<Vec<JournalEntry>> {
        let sql = "SELECT * FROM entries WHERE session = ? AND id < ? AND checkpoint IS NOT NULL
                   ORDER BY id DESC LIMIT ?";
        self.query_entries(sql, (Text(session), before_id, limit))
    }

    /// Returns the live tree's transactions that match `filter`, newest first.
    pub fn list_transactions(&self, filter: &TransactionFilter) -> Result<Vec<JournalEntry>> {
        // Each combination of filters gets its own statement, so that SQLite can use their indexes.
        let session_condition = match filter.session {
            Some(_) => "session = ?2 AND +space = 0",
            None => "space = 0",
        };
        let path_condition = if filter.path.is_root() {
            ""
        } else {
            "AND id IN (SELECT entry FROM steps
                        WHERE space = 0 AND path >= ?4 AND path < ?6 AND (path = ?4 OR path > ?5))"
        };
        let sql = format!(
            "SELECT * FROM entries
             WHERE {session_condition} AND revision < ?1 AND (?3 IS NULL OR author = ?3)
             {path_condition} ORDER BY revision DESC LIMIT ?7"
        );
        let (lower_bound, upper_bound) = filter.path.get_descendant_bounds();
        let params = (
            filter.before_revision,
            filter.session.map(Text),
            filter.author.map(Text),
            filter.path,
            lower_bound,
            upper_bound,
            filter.limit,
        );
        self.query_entries(&sql, params)
    }

    pub fn count_turns(&self, session: &SessionId) -> Result<usize> {
        let sql = "SELECT count(*) FROM entries WHERE session = ? AND kind = 'turn'";
        Ok(self.query_value(sql, [Text(session)])?.unwrap_or(0))
    }

    /// Returns the current revision of `tree`.
    pub fn get_revision(&self, tree: TreeId) -> Result<Revision> {
        let sql = "SELECT max(revision, coalesce(
                       (SELECT max(revision) FROM entries WHERE space = ?1),
                       (SELECT base_revision FROM branches WHERE space = ?1),
                       0))
                   FROM origin";
        Ok(self.query_value(sql, [tree])?.unwrap_or(0))
    }

    /// Returns the time of the last transaction up to `revision`, or else the journal's creation time.
    pub fn get_revision_time(&self, tree: TreeId, revision: Revision) -> Result<UnixNanos> {
        let sql = "SELECT coalesce((SELECT at FROM entries WHERE space = ? AND revision <= ?
                                    ORDER BY revision DESC LIMIT 1),
                                   (SELECT created FROM origin))";
        Ok(self.query_value(sql, (tree, revision))?.unwrap_or(0))
    }

    pub(super) fn query_entry(
        &self,
        sql: &str,
        params: impl Params,
    ) -> Result<Option<JournalEntry>> {
        self.query_optional(sql, params, JournalEntry::from_row)
    }

    fn query_entries(&self, sql: &str, params: impl Params) -> Result<Vec<JournalEntry>> {
        self.query_all(sql, params, JournalEntry::from_row)
    }
}
