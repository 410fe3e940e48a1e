//! The audit log, a hash chain of events, and the transactions that commit together with their events.

use ara_proto::method::admin::{AuditEntry, AuditEvent, AuditHead, ListAudit};
use ara_proto::{Checksum, DeviceId, OperationId, SessionId, Timestamp};
use tokio::sync::MutexGuard;

use super::replicas::AdvisoryLock;
use super::{Store, Transaction};
use crate::error::{Result, StoreError};
use crate::sql::{Parameter, Statement, encode_json, impl_from_row, sql};

const EMPTY_CHAIN: AuditHead = AuditHead {
    entries: 0,
    hash: Checksum([0; 32]),
};
const MAX_COLUMN_VALUE: u64 = i64::MAX as u64;
const DEFAULT_PAGE_SIZE: u32 = 100;
const MAX_PAGE_SIZE: u32 = 10_000;

impl_from_row!(AuditEntry { id, at, event = "deed", hash });
impl_from_row!(AuditHead { entries = "id", hash });

#[derive(PartialEq)]
struct AuditRow {
    id: u64,
    at: Timestamp,
    /// The event exactly as stored, which is what `hash` covers.
    event_json: String,
    hash: Checksum,
    // The remaining columns repeat fields of the event, for filtering.
    user_name: String,
    action: String,
    author: Option<String>,
    project: Option<String>,
    device_id: Option<DeviceId>,
    session_id: Option<SessionId>,
}

impl_from_row!(AuditRow {
    id, at, event_json = "deed", hash, user_name, action, author, project, device_id, session_id,
});

impl AuditRow {
    /// Builds the row that follows `head`, and advances `head` to it.
    fn build_next(
        head: &mut AuditHead,
        at: Timestamp,
        event: AuditEvent,
        event_json: String,
    ) -> Self {
        let id = head.entries + 1;
        let milliseconds = at.as_millisecond();
        let hash = Checksum::compute(format!("{} {id} {milliseconds} {event_json}", head.hash));
        *head = AuditHead { entries: id, hash };
        Self {
            id,
            at,
            event_json,
            hash,
            user_name: event.user,
            action: event.action,
            author: event.author,
            project: event.project,
            device_id: event.device,
            session_id: event.session,
        }
    }

    fn as_parameters(&self) -> [&dyn Parameter; 10] {
        [
            &self.id,
            &self.at,
            &self.user_name,
            &self.action,
            &self.author,
            &self.project,
            &self.device_id,
            &self.session_id,
            &self.event_json,
            &self.hash,
        ]
    }
}

/// The events that wait to be written.
#[derive(Default)]
pub(super) struct AuditBuffer {
    pending: parking_lot::Mutex<Vec<PendingEvent>>,
    /// Admits one writer of the chain at a time in this process.
    writer: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
struct PendingEvent {
    at: Timestamp,
    event: AuditEvent,
    /// The stored operation whose outcome the event records. It is deleted in the same transaction.
    completed_operation: Option<OperationId>,
}

/// A transaction that commits together with its audit events, or not at all. Every change to permissions, setups and
/// secrets uses one. Only one is open at a time, across all replicas.
///
/// On SQLite it holds the only connection, so its owner must not use the [`Store`] until it ends.
#[must_use]
pub struct AuditedTransaction<'a> {
    store: &'a Store,
    pub(super) tx: Transaction,
    writer_guard: MutexGuard<'a, ()>,
}

impl AuditedTransaction<'_> {
    /// Commits the transaction with `events`. Once this returns, neither a cache nor a power failure can restore a
    /// permission that the transaction removed.
    pub async fn commit(self, events: impl IntoIterator<Item = AuditEvent>) -> Result<()> {
        let store = self.store;
        let events = events.into_iter().collect();
        let result = store
            .commit_with_events(self.tx, events, self.writer_guard)
            .await;
        // A commit that reports an error may still have been applied.
        store.invalidate_caches();
        result?;
        store.sync_wal().await
    }

    pub(super) fn now(&self) -> Timestamp {
        self.store.clock.now()
    }
}

impl Store {
    pub async fn begin_audited(&self) -> Result<AuditedTransaction<'_>> {
        let writer_guard = self.audit_buffer.writer.lock().await;
        Ok(AuditedTransaction {
            store: self,
            tx: self.begin_with_lock(AdvisoryLock::AuditLog).await?,
            writer_guard,
        })
    }

    /// Writes an event that belongs to no [`AuditedTransaction`]. If the write fails, the event goes to the Hub's own
    /// log, and stays buffered for the next write.
    pub async fn record_audit_event(&self, event: AuditEvent) -> Result<()> {
        self.buffer_event(event.clone(), None);
        let result = self.flush_audit_log().await;
        if result.is_err() {
            tracing::error!(
                event = encode_json(&event)?,
                "the event is not yet in the audit log"
            );
        }
        result
    }

    /// Buffers the outcome of an operation. The next [`Self::flush_audit_log`] writes `event` and deletes the stored
    /// operation, whose request may contain file content. Until then the operation stays stored, so a crash loses
    /// nothing.
    pub fn complete_operation(&self, id: OperationId, event: AuditEvent) {
        self.buffer_event(event, Some(id));
    }

    fn buffer_event(&self, event: AuditEvent, completed_operation: Option<OperationId>) {
        self.audit_buffer.pending.lock().push(PendingEvent {
            at: self.clock.now(),
            event,
            completed_operation,
        });
    }

    /// Writes all buffered events in one transaction.
    pub async fn flush_audit_log(&self) -> Result<()> {
        let writer_guard = self.audit_buffer.writer.lock().await;
        if self.audit_buffer.pending.lock().is_empty() {
            return Ok(());
        }
        let tx = self.begin_with_lock(AdvisoryLock::AuditLog).await?;
        self.commit_with_events(tx, Vec::new(), writer_guard).await
    }

    /// Appends the buffered events and then `events`, and commits `tx`. On failure, the buffered events stay buffered,
    /// and `events` are discarded with `tx`.
    async fn commit_with_events(
        &self,
        mut tx: Transaction,
        events: Vec<AuditEvent>,
        _writer_guard: MutexGuard<'_, ()>,
    ) -> Result<()> {
        let mut pending = self.audit_buffer.pending.lock().clone();
        let buffered_count = pending.len();
        pending.extend(events.into_iter().map(|event| PendingEvent {
            at: self.clock.now(),
            event,
            completed_operation: None,
        }));
        // The head is read each time, because another replica or `ara server login` may have advanced it.
        let head = sql!("SELECT id, hash FROM audit ORDER BY id DESC LIMIT 1")
            .fetch_optional(&mut *tx)
            .await?;
        for statement in build_append_statements(head.unwrap_or(EMPTY_CHAIN), pending)? {
            statement.execute(&mut *tx).await?;
        }
        tx.commit().await?;
        self.audit_buffer.pending.lock().drain(..buffered_count);
        Ok(())
    }

    /// Returns a page of entries, oldest first: those that follow `filter.after`, or else the newest.
    /// `filter.user` must be a name, and `filter.device` an id.
    pub async fn list_audit_entries(&self, filter: &ListAudit) -> Result<Vec<AuditEntry>> {
        macro_rules! select_page {
            ($order:literal) => {
                concat!(
                    "SELECT * FROM audit WHERE id > $1 AND at >= COALESCE($2, 0) AND user_name = COALESCE($3, user_name)
                     AND substr(action, 1, length($4)) = $4 AND (CAST($5 AS TEXT) IS NULL OR device_id = $5)
                     AND (CAST($6 AS TEXT) IS NULL OR session_id = $6) AND (CAST($8 AS TEXT) IS NULL OR lower(author) = lower($8))
                     AND (CAST($9 AS TEXT) IS NULL OR lower(project) = lower($9)) AND id < $10 AND at < $11
                     AND (CAST($12 AS TEXT) IS NULL OR lower(deed) LIKE lower($12) ESCAPE '!') ORDER BY id ",
                    $order,
                    " LIMIT $7"
                )
            };
        }
        self.flush_audit_log().await?;
        let text = match filter.after {
            Some(_) => select_page!("ASC"),
            None => select_page!("DESC"),
        };
        let action_prefix = filter.action.as_deref().unwrap_or_default();
        let text_pattern = filter.text.as_deref().map(build_text_pattern).transpose()?;
        let page_size = u64::from(filter.limit.unwrap_or(DEFAULT_PAGE_SIZE).min(MAX_PAGE_SIZE));
        let select = sql!(
            text,
            filter.after.unwrap_or(0),
            filter.since,
            filter.user,
            action_prefix,
            filter.device,
            filter.session,
            page_size,
            filter.author,
            filter.project,
            filter
                .before
                .map_or(MAX_COLUMN_VALUE, |id| id.min(MAX_COLUMN_VALUE)),
            filter.until.unwrap_or(Timestamp::MAX),
            text_pattern
        );
        let mut entries: Vec<AuditEntry> = select.fetch_all(&self.pool).await?;
        entries.sort_by_key(|entry| entry.id);
        Ok(entries)
    }

    /// Recomputes every row of the chain, and returns its head.
    pub async fn verify_audit_log(&self) -> Result<AuditHead> {
        self.flush_audit_log().await?;
        let mut head = EMPTY_CHAIN;
        loop {
            let select = sql!(
                "SELECT * FROM audit WHERE id > $1 ORDER BY id LIMIT $2",
                head.entries,
                u64::from(MAX_PAGE_SIZE)
            );
            let rows: Vec<AuditRow> = select.fetch_all(&self.pool).await?;
            if rows.is_empty() {
                return Ok(head);
            }
            for row in rows {
                let entry = head.entries + 1;
                let Ok(event) = serde_json::from_str(&row.event_json) else {
                    return Err(StoreError::AuditChainBroken { entry });
                };
                if row != AuditRow::build_next(&mut head, row.at, event, row.event_json.clone()) {
                    return Err(StoreError::AuditChainBroken { entry });
                }
            }
        }
    }
}

/// Builds the `LIKE` pattern, with `!` as its escape character, of the JSON that contains `text` in a string.
fn build_text_pattern(text: &str) -> Result<String> {
    let quoted = encode_json(&text)?;
    let mut pattern = String::from('%');
    for character in quoted.trim_prefix('"').trim_suffix('"').chars() {
        if matches!(character, '%' | '_' | '!') {
            pattern.push('!');
        }
        pattern.push(character);
    }
    pattern.push('%');
    Ok(pattern)
}

/// Builds the statements that append `events` to the chain, and delete the operations that those complete.
fn build_append_statements(
    mut head: AuditHead,
    events: Vec<PendingEvent>,
) -> Result<Vec<Statement>> {
    let mut rows = Vec::new();
    let mut completed_operations = Vec::new();
    for pending in events {
        let event_json = encode_json(&pending.event)?;
        rows.push(AuditRow::build_next(
            &mut head,
            pending.at,
            pending.event,
            event_json,
        ));
        completed_operations.extend(pending.completed_operation);
    }
    let mut statements = Statement::build_batches(
        "INSERT INTO audit (id, at, user_name, action, author, project, device_id, session_id, deed, hash) VALUES ROWS",
        rows.iter().map(AuditRow::as_parameters),
    );
    statements.extend(Statement::build_batches(
        "DELETE FROM operations WHERE id IN (ROWS)",
        completed_operations.iter().map(|id| [id as &dyn Parameter]),
    ));
    Ok(statements)
}
