//! The public descriptions of journal entries.

use std::collections::BTreeSet;

use ara_proto::Timestamp;
use ara_proto::change::Transaction;

use crate::error::{Error, Result};
use crate::journal::JournalEntry;

const NANOS_PER_MILLISECOND: i64 = 1_000_000;

/// Describes `entry`, which must have ended with changes.
pub(crate) fn summarize_transaction(entry: &JournalEntry) -> Result<Transaction> {
    let (Some((id, revision)), Some(kind)) = (&entry.transaction, entry.kind) else {
        return Err(Error::NotATransaction);
    };
    Ok(Transaction {
        id: id.clone(),
        revision: *revision,
        kind,
        author: entry.author.clone(),
        session: entry.session.clone(),
        why: entry.why.clone(),
        at: get_timestamp(entry),
        paths: entry.metadata.paths.clone(),
        changed: entry.change_count,
        undone: entry.undone,
    })
}

/// Returns the sorted, distinct excluded paths that the commands of `entries` may have changed.
pub(crate) fn list_unrecorded_paths<'a>(
    entries: impl IntoIterator<Item = &'a JournalEntry>,
) -> Vec<String> {
    let paths: BTreeSet<_> = entries
        .into_iter()
        .flat_map(|entry| &entry.metadata.unrecorded)
        .collect();
    paths.into_iter().cloned().collect()
}

/// Returns the time of `entry`, truncated to milliseconds.
pub(crate) fn get_timestamp(entry: &JournalEntry) -> Timestamp {
    Timestamp::from_millisecond(entry.time / NANOS_PER_MILLISECOND).unwrap_or_default()
}
