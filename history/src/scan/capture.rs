//! Reading a scan's candidates, storing their content and recording their changes.

use std::collections::HashSet;
use std::os::fd::OwnedFd;

use ara_proto::limits::MIB;
use rayon::prelude::*;

use super::Scan;
use crate::attribution::ExclusionAge;
use crate::disk::{ObservedFile, PathContext, is_readable, stat_at};
use crate::error::Result;
use crate::exclusion::ExclusionReason;
use crate::file_state::{FileKind, FileState};
use crate::journal::{IndexEntry, TreeId};
use crate::path::RelPath;
use crate::stat::StatFingerprint;
use crate::state::{Observation, Transaction};
use crate::store::Pack;
use crate::walk::{DirtyCandidate, TrackingMode};

/// These limits on a batch bound both its memory and the time for which it holds the lock.
const MAX_BATCH_PATHS: usize = 16_384;
const MAX_BATCH_BYTES: u64 = 16 * MIB as u64;

/// A candidate whose fingerprint differs from its index entry's.
struct DirtyPath<'a> {
    candidate: &'a DirtyCandidate,
    previous: Option<IndexEntry>,
    /// `None` until the path has been read, and if reading it was not permitted.
    current: Option<ObservedFile>,
}

impl Scan<'_> {
    /// Reads and records `candidates` in batches. Before each batch, passes the number of remaining
    /// candidates to `report_progress`.
    pub(super) fn capture_candidates(
        &self,
        mut candidates: &[DirtyCandidate],
        mode: TrackingMode,
        report_progress: impl Fn(usize),
    ) -> Result<()> {
        while !candidates.is_empty() {
            report_progress(candidates.len());
            let (batch, rest) = candidates.split_at(get_batch_length(candidates));
            self.capture_batch(batch, mode)?;
            candidates = rest;
        }
        Ok(())
    }

    fn capture_batch(&self, batch: &[DirtyCandidate], mode: TrackingMode) -> Result<()> {
        let mut dirty_paths = self.history.transact(|transaction| {
            let dirty_paths = self.find_dirty_paths(transaction, batch)?;
            // A frozen scan records the work of a command or prepares an undo, so it must not fail
            // for lack of space.
            if mode == TrackingMode::Refresh {
                let sizes = dirty_paths.iter().map(|dirty| dirty.candidate.size);
                transaction.check_capacity(sizes.sum())?;
            }
            Ok(dirty_paths)
        })?;

        let chunk_length = dirty_paths
            .len()
            .div_ceil(4 * rayon::current_num_threads())
            .clamp(1, 512);
        let packs: Vec<_> = dirty_paths
            .par_chunks_mut(chunk_length)
            .map(|chunk| self.read_and_pack(chunk))
            .collect::<Result<_>>()?;

        self.history.transact(|transaction| {
            let packs = packs.into_iter().flatten().collect();
            transaction.blobs().insert_packs(packs)?;
            self.record_dirty_paths(transaction, dirty_paths)
        })
    }

    fn find_dirty_paths<'a>(
        &self,
        transaction: &Transaction,
        batch: &'a [DirtyCandidate],
    ) -> Result<Vec<DirtyPath<'a>>> {
        let journal = transaction.journal;
        let mut dirty_paths = Vec::new();
        let mut seen_paths = HashSet::new();
        for candidate in batch {
            // A walk reports a path twice when a file replaces a directory, but that is one change.
            if !seen_paths.insert(&candidate.path) {
                continue;
            }
            let previous = journal.find_index_entry(self.tree, &candidate.path)?;
            if let Some(entry) = &previous
                && entry.fingerprint == candidate.fingerprint
                && entry.fingerprint != StatFingerprint::NONE
            {
                continue;
            }
            dirty_paths.push(DirtyPath {
                candidate,
                previous,
                current: None,
            });
        }
        Ok(dirty_paths)
    }

    /// Sets [`DirtyPath::current`] for each of `dirty_paths`, and moves the new content into packs.
    fn read_and_pack(&self, dirty_paths: &mut [DirtyPath]) -> Result<Vec<Pack>> {
        let have_same_parent = |first: &DirtyPath, second: &DirtyPath| {
            first.candidate.path.split_last().0 == second.candidate.path.split_last().0
        };
        for siblings in dirty_paths.chunk_by_mut(have_same_parent) {
            let first_path = &siblings[0].candidate.path;
            let parent = self.root.open_parent(first_path).with_path(first_path)?;
            for dirty in siblings {
                dirty.current = self.read_path(parent.as_ref(), dirty)?;
            }
        }

        let states = dirty_paths
            .iter()
            .filter_map(|dirty| dirty.current.as_ref()?.state.as_ref());
        let packs = Pack::build_all(states)?;
        for dirty in dirty_paths {
            if let Some(current) = &mut dirty.current
                && let Some(state) = &mut current.state
            {
                state.content = None;
            }
        }
        Ok(packs)
    }

    /// Returns `None` if reading is not permitted. Omits content that is already stored.
    fn read_path(
        &self,
        parent: Option<&OwnedFd>,
        dirty: &DirtyPath,
    ) -> Result<Option<ObservedFile>> {
        let path = &dirty.candidate.path;
        let previous = dirty.previous.as_ref();
        let cached = previous.and_then(IndexEntry::get_cached_state);
        let large_blobs = &self.history.shared.large_blobs;
        let result = self
            .root
            .read_file_state_in(parent, path, cached, large_blobs);
        if result.is_err() && parent.is_some_and(|parent| is_read_denied(parent, path)) {
            return Ok(None);
        }
        let mut observed = result?;
        if let Some(state) = &mut observed.state
            && let Some((cached_state, _)) = cached
            && state.has_same_content(cached_state)
        {
            state.content = None;
        }
        Ok(Some(observed))
    }

    fn record_dirty_paths(
        &self,
        transaction: &mut Transaction,
        dirty_paths: Vec<DirtyPath>,
    ) -> Result<()> {
        let tree = self.tree;
        let mut cached_parent: Option<(&[u8], bool)> = None;
        for dirty in dirty_paths {
            let candidate = dirty.candidate;
            let path = &candidate.path;
            // A command that made a file unreadable may have written it first.
            if has_become_unreadable(&dirty) {
                transaction.attribution.record_untracked_change(
                    tree,
                    path,
                    ExclusionReason::Unreadable,
                    ExclusionAge::New,
                );
            }
            let Some(current) = dirty.current else {
                continue;
            };
            let tree_state = transaction.working_copies.get_state(tree)?;
            let is_logged =
                tree == TreeId::LIVE && transaction.attribution.logged.get_write(path).is_some();
            if is_logged || tree_state.touched_paths.contains(path) {
                // Ara has written, logged or read the path since the walk, so `current` may be stale.
                transaction.observe_path(tree, path, candidate.ancestor_ctime)?;
                continue;
            }

            let (parent, _) = path.split_last();
            let is_parent_listed = match cached_parent {
                Some((cached, is_listed)) if cached == parent => is_listed,
                _ => transaction.journal.is_listed(tree, &RelPath::new(parent))?,
            };
            cached_parent = Some((parent, is_parent_listed));
            let observation = Observation {
                path,
                previous: dirty.previous,
                current: &current,
                ancestor_ctime: candidate.ancestor_ctime,
                is_parent_listed,
            };
            transaction.record_observation(tree, observation)?;
        }
        Ok(())
    }
}

/// Returns how many of the leading `candidates` form one batch.
fn get_batch_length(candidates: &[DirtyCandidate]) -> usize {
    let mut length = 0;
    let mut total_bytes = 0;
    for candidate in candidates.iter().take(MAX_BATCH_PATHS) {
        if total_bytes >= MAX_BATCH_BYTES {
            break;
        }
        // The cap keeps at least eight files in a batch, so that large ones are read in parallel.
        total_bytes += candidate.size.min(MAX_BATCH_BYTES / 8);
        length += 1;
    }
    length
}

fn is_read_denied(parent: &OwnedFd, path: &RelPath) -> bool {
    let name = path.file_name();
    matches!(stat_at(parent, name), Ok(Some(stat)) if !is_readable(parent, name, &stat))
}

fn has_become_unreadable(dirty: &DirtyPath) -> bool {
    let is_unreadable_file = |state: &Option<FileState>| {
        let state = state.as_ref();
        state.is_some_and(|state| state.kind == FileKind::File && state.mode & 0o400 == 0)
    };
    let previous = dirty.previous.as_ref();
    let current = dirty.current.as_ref();
    previous.is_some_and(|entry| !is_unreadable_file(&entry.state))
        && current.is_none_or(|observed| is_unreadable_file(&observed.state))
}
