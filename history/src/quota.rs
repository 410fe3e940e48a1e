//! The storage limits, and the state that schedules pruning.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::Path;

use ara_proto::SessionId;
use ara_proto::limits::MIB;

use crate::disk::PathContext;
use crate::error::{Error, QuotaUsage, Result};
use crate::journal::Journal;
use crate::settings::Settings;
use crate::store::get_free_bytes;
use crate::time::{UnixNanos, now};

/// How much history may grow during an [`Overflow`], through external edits and rejected turns.
const MAX_OVERFLOW_BYTES: u64 = 256 * MIB as u64;
/// The number of paths that a quota error names.
const MAX_LISTED_PATHS: usize = 3;

#[derive(Default)]
pub(crate) struct PruneState {
    /// What was last written to the journal for each live session.
    pub sessions: HashMap<SessionId, SessionRecord>,
    /// Turns skip the storage checks until this time.
    pub next_check_time: UnixNanos,
    pub last_prune_time: UnixNanos,
    /// The size of the last scan that exceeded the quota. Pruning tries to free this much.
    pub rejected_bytes: u64,
    pub overflow: Option<Overflow>,
}

#[derive(Clone, Copy)]
pub(crate) struct SessionRecord {
    pub epoch: u64,
    pub time: UnixNanos,
}

/// A period without capacity for new data, in which only turns that add none may commit.
#[derive(Clone, Copy)]
pub(crate) struct Overflow {
    pub start_time: UnixNanos,
    /// The size of history at which no further turn starts.
    pub limit_bytes: u64,
}

impl Overflow {
    pub fn new(used_bytes: u64) -> Self {
        Self {
            start_time: now(),
            limit_bytes: used_bytes + MAX_OVERFLOW_BYTES,
        }
    }
}

impl PruneState {
    /// Fails if `additional_bytes` would exceed the quota, and schedules pruning in that case.
    pub fn check_quota(
        &mut self,
        journal: &Journal,
        settings: &Settings,
        used_bytes: u64,
        additional_bytes: u64,
    ) -> Result<()> {
        if used_bytes + additional_bytes <= settings.quota_bytes {
            return Ok(());
        }
        self.rejected_bytes = additional_bytes;
        self.next_check_time = 0;
        let mut largest_paths = Vec::from_iter(journal.sum_content_sizes()?);
        largest_paths.retain(|(_, size)| *size >= MIB as u64);
        largest_paths.sort_by_key(|(_, size)| Reverse(*size));
        largest_paths.truncate(MAX_LISTED_PATHS);
        Err(Error::QuotaExceeded(Box::new(QuotaUsage {
            quota_bytes: settings.quota_bytes,
            used_bytes,
            largest_paths,
            oldest_session: journal.find_oldest_live_session()?,
        })))
    }
}

/// Fails if writing `additional_bytes` would leave less than `min_free_bytes` on the volume of
/// `directory`.
pub(crate) fn check_free_space(
    directory: &Path,
    min_free_bytes: u64,
    additional_bytes: u64,
) -> Result<()> {
    let free_bytes = get_free_bytes(directory).with_path(directory.display())?;
    if free_bytes < min_free_bytes.saturating_add(additional_bytes) {
        return Err(Error::LowDiskSpace {
            free_bytes,
            min_free_bytes,
        });
    }
    Ok(())
}
