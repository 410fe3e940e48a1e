//! Bounding the size of history: live sessions retain their entries, and the rest expire by age or
//! to meet the quota.

use std::time::Duration;

use ara_proto::{SessionId, limits};

use crate::branch_storage::{close_branch, release_branch};
use crate::error::{Error, Result};
use crate::history::History;
use crate::quota::SessionRecord;
use crate::time::{UnixNanos, now, to_nanos};

/// How often an active session's timestamp is written to the journal.
const SESSION_REFRESH_INTERVAL: Duration = Duration::from_hours(1);
/// How long after the Hub's idle timeout a session is ended locally.
const SESSION_GRACE_PERIOD: Duration = Duration::from_hours(24);
/// An operation can be redelivered for this long.
const OPERATION_RETENTION: Duration = limits::SESSION_IDLE_TIMEOUT;
const MAX_PRUNE_INTERVAL: Duration = Duration::from_hours(24);
/// How long a successful check of the quota and the free space stays valid.
const CAPACITY_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// When pruning searches for unreferenced blobs.
#[derive(Clone, Copy, PartialEq)]
enum BlobCollection {
    IfEntriesExpired,
    Always,
}

impl History {
    /// Records that `session` is live, which retains its history. Fails if a higher `epoch` has
    /// been admitted.
    pub fn admit_session(&self, session: &SessionId, epoch: u64) -> Result<()> {
        let record = self.lock_state().pruning.sessions.get(session).copied();
        if let Some(record) = record
            && record.epoch == epoch
            && record.time > now() - to_nanos(SESSION_REFRESH_INTERVAL)
        {
            return Ok(());
        }
        self.transact(|transaction| {
            if !transaction.journal.upsert_session(session, epoch)? {
                return Err(Error::StaleEpoch(session.clone()));
            }
            let record = SessionRecord { epoch, time: now() };
            transaction.pruning.sessions.insert(session.clone(), record);
            Ok(())
        })
    }

    /// Returns the highest epoch that has been admitted for `session`, or 0.
    pub fn get_epoch(&self, session: &SessionId) -> Result<u64> {
        self.transact(|transaction| {
            Ok(transaction.journal.get_session_epoch(session)?.unwrap_or(0))
        })
    }

    /// Lets the history of `session` expire, including its unsubmitted branches.
    pub fn end_session(&self, session: &SessionId) -> Result<()> {
        let branches =
            self.transact(|transaction| Ok(transaction.journal.list_branches(session)?))?;
        for (_, branch) in branches {
            release_branch(self, session, &branch)?;
        }
        self.transact(|transaction| {
            transaction.pruning.sessions.remove(session);
            Ok(transaction.journal.delete_session(session)?)
        })
    }
}

/// Prunes if that is due or history is over its quota. Fails if there is still no capacity for new
/// work.
pub(crate) fn ensure_capacity(history: &History) -> Result<()> {
    let state = history.lock_state();
    if now() < state.pruning.next_check_time {
        return Ok(());
    }
    let last_prune_time = state.pruning.last_prune_time;
    let retention = state.configuration.settings.retention;
    drop(state);

    if last_prune_time < now() - to_nanos(retention.min(MAX_PRUNE_INTERVAL)) {
        prune_history(history, retention, BlobCollection::IfEntriesExpired)?;
    }
    // Over the quota, the retention shrinks in steps, so that the oldest entries expire first.
    for max_age in [retention, retention / 4, retention / 32, Duration::ZERO] {
        if !is_over_quota(history)? {
            break;
        }
        let collection = if max_age == retention {
            BlobCollection::Always
        } else {
            BlobCollection::IfEntriesExpired
        };
        prune_history(history, max_age, collection)?;
    }
    history.transact(|transaction| {
        let rejected_bytes = transaction.pruning.rejected_bytes;
        let result = transaction.check_strict_capacity(rejected_bytes);
        transaction.pruning.rejected_bytes = 0;
        result?;
        transaction.pruning.next_check_time = now() + to_nanos(CAPACITY_CHECK_INTERVAL);
        Ok(())
    })
}

fn is_over_quota(history: &History) -> Result<bool> {
    history.transact(|transaction| {
        let required_bytes = transaction.get_history_size()? + transaction.pruning.rejected_bytes;
        Ok(required_bytes > transaction.configuration.settings.quota_bytes)
    })
}

/// Deletes the entries that are older than `max_age` and than every live session.
fn prune_history(history: &History, max_age: Duration, collection: BlobCollection) -> Result<()> {
    end_idle_sessions(history)?;
    let cutoff = now().saturating_sub(to_nanos(max_age));
    close_expired_branches(history, cutoff)?;

    let Some(_blob_guard) = history.shared.blob_gc_lock.try_write() else {
        return Ok(());
    };
    let collects_blobs = history.transact(|transaction| {
        let journal = transaction.journal;
        transaction.pruning.last_prune_time = now();
        journal.delete_expired_operations(now() - to_nanos(OPERATION_RETENTION))?;
        let retention = transaction.configuration.settings.retention;
        let is_live = |session: &SessionId| Ok(journal.get_session_epoch(session)?.is_some());
        history
            .shared
            .session_markers
            .delete_expired(retention, is_live)?;
        let expired_count = journal.delete_expired_entries(cutoff)?;
        if expired_count == 0 && collection == BlobCollection::IfEntriesExpired {
            return Ok(false);
        }
        journal.delete_unreferenced_packs()?;
        Ok(true)
    })?;
    if !collects_blobs {
        return Ok(());
    }
    history.transact(|transaction| {
        // A large blob may be deleted only after the removal of its references is durable.
        transaction.commit_durably()?;
        let referenced = transaction.journal.list_referenced_large_blobs()?;
        Ok(transaction.large_blobs.retain(&referenced)?)
    })
}

fn end_idle_sessions(history: &History) -> Result<()> {
    let cutoff = now() - to_nanos(limits::SESSION_IDLE_TIMEOUT + SESSION_GRACE_PERIOD);
    let sessions = history
        .transact(|transaction| Ok(transaction.journal.list_sessions_idle_since(cutoff)?))?;
    for session in sessions {
        history.end_session(&session)?;
    }
    Ok(())
}

fn close_expired_branches(history: &History, cutoff: UnixNanos) -> Result<()> {
    let trees =
        history.transact(|transaction| Ok(transaction.journal.list_expired_branches(cutoff)?))?;
    for tree in trees {
        close_branch(history, tree, |_| Ok(()))?;
    }
    Ok(())
}
