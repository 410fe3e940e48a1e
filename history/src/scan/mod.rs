//! Change detection for a whole scope: walk it, read the candidates in parallel, and record them
//! under the lock.

mod capture;

use ara_proto::command::history::ScanProgress;

use crate::attribution::ExclusionAge;
use crate::disk::{ObservedFile, Root};
use crate::error::Result;
use crate::history::History;
use crate::journal::TreeId;
use crate::path::{PathSet, RelPath};
use crate::stat::StatFingerprint;
use crate::state::{Configuration, Observation, Transaction};
use crate::walk::{DirtyCandidate, TrackingMode, WalkResult, Walker};

impl History {
    /// Creates or updates the snapshot of the live tree that shell commands are compared with.
    pub fn scan(&self) -> Result<()> {
        scan_live_tree(self)
    }

    /// Returns the progress of the first snapshot.
    pub fn get_scan_progress(&self) -> ScanProgress {
        self.shared.scan_progress.lock().clone()
    }
}

/// Records every change in the live tree, and reevaluates which paths are tracked.
pub(crate) fn scan_live_tree(history: &History) -> Result<()> {
    let scope = PathSet::everything();
    scan_then(history, TreeId::LIVE, &scope, TrackingMode::Refresh, |_| {
        Ok(())
    })
}

/// Records every change within `scope`, without changing which paths are tracked.
pub(crate) fn scan_frozen(history: &History, tree: TreeId, scope: &PathSet) -> Result<()> {
    scan_then(history, tree, scope, TrackingMode::Frozen, |_| Ok(()))
}

/// Records every change within `scope`, then runs `body` before any other scan of `tree` can start.
///
/// While a command is running in `tree`, the scan is frozen regardless of `mode`.
pub(crate) fn scan_then<T>(
    history: &History,
    tree: TreeId,
    scope: &PathSet,
    mode: TrackingMode,
    body: impl FnOnce(&mut Transaction) -> Result<T>,
) -> Result<T> {
    let working_copy = history.get_working_copy(tree)?;
    let mut walker_guard = working_copy.walker.lock();
    if let Some(root) = working_copy.root.get() {
        let _blob_guard = history.shared.blob_gc_lock.read();
        // On failure the walker is dropped, and later reloaded from the index. A walker that is
        // ahead of the journal would never report the unrecorded paths again.
        let mut walker = std::mem::take(&mut *walker_guard);
        let scan = Scan {
            history,
            tree,
            root,
        };
        while scan.run_pass(&mut walker, scope, mode)? == PassOutcome::Incomplete {}
        *walker_guard = walker;
    }
    history.transact(body)
}

#[derive(PartialEq)]
enum PassOutcome {
    Complete,
    /// The walk deferred some directories, or must be repeated.
    Incomplete,
}

struct Scan<'a> {
    history: &'a History,
    tree: TreeId,
    root: &'a Root,
}

impl Scan<'_> {
    fn run_pass(
        &self,
        walker: &mut Walker,
        scope: &PathSet,
        mut mode: TrackingMode,
    ) -> Result<PassOutcome> {
        let Self { history, tree, .. } = *self;
        let mut touched_paths = Vec::new();
        let mut ignored_exclusions = Vec::new();
        let patterns = history.transact(|transaction| {
            let tree_state = transaction.working_copies.get_state_mut(tree)?;
            let in_scope = |path: &RelPath| scope.intersects(path);
            touched_paths.extend(tree_state.touched_paths.extract_if(in_scope));
            ignored_exclusions = tree_state.list_ignored_exclusions();
            if transaction.attribution.has_commands(tree) {
                mode = TrackingMode::Frozen;
            }
            let Configuration { settings, patterns } = &*transaction.configuration;
            if mode == TrackingMode::Refresh && !patterns.outer_ignores.is_current() {
                let live_root = history.get_live_root()?;
                *transaction.configuration = Configuration::new(settings.clone(), live_root)?;
            }
            Ok(transaction.configuration.patterns.clone())
        })?;
        let was_loaded = walker.is_loaded();
        if !was_loaded {
            self.load_walker(walker)?;
        }

        // Force-tracked paths come first, because their index entries are deleted together with an
        // excluded directory that the walk finds missing.
        for path in &touched_paths {
            walker
                .force_tracked
                .insert_if_within(&ignored_exclusions, path);
        }
        self.capture_force_tracked(walker, scope, mode)?;

        let mut result = walker.walk(self.root, scope, &patterns, mode)?;
        if was_loaded && mode == TrackingMode::Refresh && result.is_large() {
            // An ignored directory may have outgrown its budget, which a new walker measures.
            *walker = Walker::default();
            return Ok(PassOutcome::Incomplete);
        }
        // The walker misses a path that was created and deleted between two walks, although the
        // path may have an index entry.
        for path in touched_paths {
            if !walker.contains(&path) {
                let candidate = DirtyCandidate::without_fingerprint(path, 0);
                result.candidates.push(candidate);
            }
        }
        let progress = ProgressReporter::new(self, walker, scope);
        history.transact(|transaction| begin_recording(transaction, tree, &result))?;
        self.capture_candidates(&result.candidates, mode, |remaining_count| {
            progress.report_remaining(remaining_count);
        })?;
        history.transact(|transaction| finish_recording(transaction, tree, &result))?;

        if !result.exclusion_updates.is_empty() {
            walker.force_tracked.invalidate();
            let state = history.lock_state();
            let tree_state = state.working_copies.get_state(tree)?;
            ignored_exclusions = tree_state.list_ignored_exclusions();
        }
        let force_tracked = &mut walker.force_tracked;
        if force_tracked.reload_git_index(self.root, &ignored_exclusions) {
            self.capture_force_tracked(walker, &PathSet::everything(), mode)?;
        }

        if result.is_incomplete {
            progress.report_remaining(0);
            return Ok(PassOutcome::Incomplete);
        }
        progress.report_done();
        Ok(PassOutcome::Complete)
    }

    fn capture_force_tracked(
        &self,
        walker: &mut Walker,
        scope: &PathSet,
        mode: TrackingMode,
    ) -> Result<()> {
        let candidates = walker.force_tracked.find_candidates(self.root, scope);
        self.capture_candidates(&candidates, mode, |_| {})
    }

    /// Loads the journal's index into a new `walker`, one page per transaction.
    fn load_walker(&self, walker: &mut Walker) -> Result<()> {
        let Self { history, tree, .. } = *self;
        let mut cursor = RelPath::default();
        let exclusions = history.transact(|transaction| {
            if let Some(entry) = transaction.journal.find_index_entry(tree, &cursor)? {
                walker.insert_index_entry(&cursor, &entry);
            }
            let tree_state = transaction.working_copies.get_state(tree)?;
            Ok(tree_state.exclusions.clone())
        })?;
        while let Some(page) = history
            .transact(|transaction| Ok(transaction.journal.read_index_page(tree, &mut cursor)?))?
        {
            for (path, entry) in &page {
                walker.insert_index_entry(path, entry);
            }
        }
        for (path, reason) in &exclusions {
            walker.insert_exclusion(path, *reason);
        }

        // An interrupted command may have changed git's index, so only the journal's index shows
        // which files were force-tracked.
        history.transact(|transaction| {
            let journal = transaction.journal;
            let tree_state = transaction.working_copies.get_state(tree)?;
            for directory in tree_state.list_ignored_exclusions() {
                for path in journal.list_indexed_descendants(tree, &directory)? {
                    walker.force_tracked.insert(&directory, &path);
                }
            }
            Ok(())
        })
    }
}

/// Publishes the progress of the live tree's first full scan. Does nothing for any other scan.
struct ProgressReporter<'a> {
    history: &'a History,
    total_count: Option<u64>,
}

impl<'a> ProgressReporter<'a> {
    fn new(scan: &Scan<'a>, walker: &Walker, scope: &PathSet) -> Self {
        let history = scan.history;
        let is_first_snapshot = scan.tree == TreeId::LIVE
            && scope.contains(&RelPath::default())
            && !history.get_scan_progress().done;
        let total_count = if is_first_snapshot {
            Some(walker.count_files())
        } else {
            None
        };
        Self {
            history,
            total_count,
        }
    }

    fn report_remaining(&self, remaining_count: usize) {
        if let Some(total) = self.total_count {
            *self.history.shared.scan_progress.lock() = ScanProgress {
                done: false,
                files: total.saturating_sub(remaining_count as u64),
                total,
            };
        }
    }

    fn report_done(&self) {
        if let Some(total) = self.total_count {
            *self.history.shared.scan_progress.lock() = ScanProgress {
                done: true,
                files: total,
                total,
            };
        }
    }
}

/// Records the part of `result` that must precede the reading of its candidates.
fn begin_recording(transaction: &mut Transaction, tree: TreeId, result: &WalkResult) -> Result<()> {
    for (path, reason) in &result.modified_untracked {
        let exclusions = &transaction.working_copies.get_state(tree)?.exclusions;
        let age = if exclusions.contains_key(path) {
            ExclusionAge::Existing
        } else {
            ExclusionAge::New
        };
        transaction
            .attribution
            .record_untracked_change(tree, path, *reason, age);
    }

    let missing = ObservedFile {
        state: None,
        fingerprint: StatFingerprint::NONE,
        ctime: 0,
    };
    for candidate in &result.displaced {
        let path = &candidate.path;
        let observation = Observation {
            path,
            previous: transaction.journal.find_index_entry(tree, path)?,
            current: &missing,
            ancestor_ctime: candidate.ancestor_ctime,
            is_parent_listed: true,
        };
        transaction.record_observation(tree, observation)?;
    }

    // A path that starts or stops being tracked is indexed from scratch, which records no change.
    for (path, _) in &result.exclusion_updates {
        transaction.journal.delete_index_subtree(tree, path)?;
    }
    Ok(())
}

/// Records the part of `result` that must follow the reading of its candidates.
fn finish_recording(
    transaction: &mut Transaction,
    tree: TreeId,
    result: &WalkResult,
) -> Result<()> {
    let journal = transaction.journal;
    for directory in &result.newly_listed {
        journal.mark_listed(tree, directory)?;
    }
    for (path, reason) in &result.exclusion_updates {
        let exclusions = &mut transaction.working_copies.get_state_mut(tree)?.exclusions;
        if let Some(reason) = *reason {
            journal.put_exclusion(tree, path, reason)?;
            exclusions.insert(path.clone(), reason);
        } else {
            journal.delete_exclusion(tree, path)?;
            exclusions.remove(path);
        }
    }
    Ok(())
}
