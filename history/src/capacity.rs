//! Which turns run while history is over its quota or the disk is low.
//!
//! What a command writes is known only afterwards. So every turn starts, and one that adds data is
//! rolled back. [`Overflow`] bounds how much history can grow that way.

use std::collections::{HashMap, HashSet};

use ara_proto::SessionId;
use ara_proto::change::TransactionKind;

use crate::error::{Error, Result};
use crate::file_state::{BlobHash, FileState};
use crate::history::History;
use crate::journal::{JournalEntry, TreeId};
use crate::path::RelPath;
use crate::prune::ensure_capacity;
use crate::quota::Overflow;
use crate::review::NetChange;
use crate::state::Transaction;
use crate::time::now;

/// Prepares for a turn of `session`. Restricts the turn if there is no capacity for new data.
pub(crate) fn admit_turn(history: &History, session: &SessionId) -> Result<()> {
    let is_check_due = now() >= history.lock_state().pruning.next_check_time;
    if is_check_due {
        match ensure_capacity(history) {
            Ok(()) => history.lock_state().pruning.overflow = None,
            Err(Error::QuotaExceeded { .. } | Error::LowDiskSpace { .. }) => {
                history.transact(begin_overflow)?;
            }
            Err(error) => return Err(error),
        }
        history.transact(|transaction| {
            // A cloud workspace has no Hub on its disk, and is rebuilt from its bundle.
            if !transaction.configuration.settings.track_ignored {
                history.shared.reserve.allocate();
            }
            store_omitted_files(transaction)
        })?;
    }
    history.shared.session_markers.insert(session)
}

/// Lets the journal and the Hub write again after a command has filled the disk.
pub(crate) fn release_reserve_if_disk_is_full(history: &History) {
    if history.shared.reserve.release_if_disk_is_full() {
        history.lock_state().pruning.next_check_time = 0;
    }
}

/// Fails if `turn` began without capacity for new data, and its `changes` add some.
pub(crate) fn check_turn_growth(
    transaction: &mut Transaction,
    turn: &JournalEntry,
    changes: &[NetChange],
) -> Result<()> {
    let overflow = transaction.pruning.overflow;
    if overflow.is_some_and(|overflow| overflow.start_time <= turn.time) && adds_data(changes) {
        transaction.check_strict_capacity(0)?;
    }
    Ok(())
}

fn begin_overflow(transaction: &mut Transaction) -> Result<()> {
    let overflow = Overflow::new(transaction.get_history_size()?);
    transaction.pruning.overflow.get_or_insert(overflow);
    transaction.check_capacity(0)
}

/// Returns whether `changes` write new content, other than to replace a larger amount.
fn adds_data(changes: &[NetChange]) -> bool {
    let edits = changes.iter().map(|change| &change.edit);
    let old_sizes = map_sizes(edits.clone().filter_map(|edit| edit.before.as_ref()));
    let new_sizes = map_sizes(edits.filter_map(|edit| edit.after.as_ref()));
    let sum_difference = |sizes: &HashMap<BlobHash, u64>, others: &HashMap<BlobHash, u64>| {
        let difference = sizes.iter().filter(|(hash, _)| !others.contains_key(*hash));
        difference.map(|(_, size)| size).sum::<u64>()
    };
    let added_bytes = sum_difference(&new_sizes, &old_sizes);
    added_bytes > 0 && added_bytes >= sum_difference(&old_sizes, &new_sizes)
}

/// Returns the size of each distinct content. An empty one counts as one byte.
fn map_sizes<'a>(states: impl Iterator<Item = &'a FileState>) -> HashMap<BlobHash, u64> {
    states
        .map(|state| (state.hash, state.size.max(1)))
        .collect()
}

/// Stores the live files whose content was omitted while the disk was full. Fails if one that no
/// turn wrote still does not fit, because a command could destroy it for good.
fn store_omitted_files(transaction: &mut Transaction) -> Result<()> {
    let large_blobs = transaction.large_blobs;
    let hashes = HashSet::<BlobHash>::from_iter(large_blobs.list_omitted_blobs()?);
    let live = transaction.working_copies.live.clone();
    for hash in hashes {
        for path in transaction.journal.list_live_paths_with_content(&hash)? {
            let observed = live.get_root()?.read_file_state(&path, None, large_blobs)?;
            if let Some(state) = observed.state
                && large_blobs.is_omitted(&state)
                && !is_written_by_turn(transaction, &path)?
            {
                transaction.pruning.next_check_time = 0;
                return Err(Error::UnstoredFile(path));
            }
        }
    }
    Ok(())
}

fn is_written_by_turn(transaction: &Transaction, path: &RelPath) -> Result<bool> {
    let journal = transaction.journal;
    let changes = journal.list_latest_changes(TreeId::LIVE, path)?;
    let Some(change) = changes.first() else {
        return Ok(false);
    };
    Ok(journal.get_entry(change.entry)?.kind == Some(TransactionKind::Turn))
}
