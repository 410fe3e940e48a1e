//! The traversal that compares a walker's cached tree with the disk.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::{io, mem};

use parking_lot::Mutex;
use rayon::prelude::*;
use rustix::fs::FileType;

use super::rules::{CacheDetection, TrackingDecision, TrackingRules};
use super::tree::{DirectoryNode, ExcludedNode, NamedNode, Node, search_children};
use super::{
    DirtyCandidate, MAX_TRACKED_FILE_BYTES, TrackingMode, TrackingPatterns, WalkResult, Walker,
};
use crate::disk::{
    DiskError, FINDER_FILE_NAME, PathContext, Root, is_readable, list_names, open_directory,
    stat_at, stat_descriptor,
};
use crate::error::Result;
use crate::exclusion::ExclusionReason;
use crate::file_state::FileKind;
use crate::path::{PathSet, RelPath};
use crate::stat::{Stat, StatFingerprint};
use crate::time::{UnixNanos, get_timestamp_granularity, now};

/// Above this many candidates, a refreshing walk defers new directories, to bound its memory.
const MAX_CANDIDATES: usize = 100_000;
/// The children of a directory with at least this many are examined in parallel.
const MIN_PARALLEL_CHILDREN: usize = 1024;

impl Walker {
    /// Walks `scope`, updates the cached tree, and returns the differences.
    pub fn walk(
        &mut self,
        root: &Root,
        scope: &PathSet,
        patterns: &TrackingPatterns,
        mode: TrackingMode,
    ) -> Result<WalkResult> {
        let walk = Walk {
            scope,
            mode,
            scenes_only: self.scenes_only,
            excluded_inodes: &self.excluded_inodes,
            start_time: now(),
            result: Mutex::default(),
        };
        let path = RelPath::default();
        let Some(descriptor) = root.open_directory(&path).with_path(&path)? else {
            return Err(DiskError::not_found(&path).into());
        };
        let directory = OpenDirectory {
            stat: stat_descriptor(&descriptor).with_path(&path)?,
            descriptor,
            path,
            move_time: 0,
        };
        let node = self.root.get_or_insert_default();
        walk.visit_directory(node, &directory, TrackingRules::new(patterns))?;
        Ok(walk.result.into_inner())
    }
}

struct Walk<'a> {
    scope: &'a PathSet,
    mode: TrackingMode,
    scenes_only: bool,
    excluded_inodes: &'a Mutex<HashMap<u64, ExclusionReason>>,
    start_time: UnixNanos,
    result: Mutex<WalkResult>,
}

/// A directory that is being visited.
struct OpenDirectory {
    descriptor: OwnedFd,
    path: RelPath,
    stat: Stat,
    /// When this directory or an ancestor was moved here, if that was after the last walk, or 0.
    move_time: UnixNanos,
}

/// An existing child of a directory that is being visited.
struct DirEntry<'a> {
    parent: &'a OpenDirectory,
    path: &'a RelPath,
    stat: &'a Stat,
    is_readable: bool,
}

/// The result of examining a child's name.
enum ChildStatus {
    OutOfScope,
    Missing,
    Present(Stat),
}

impl OpenDirectory {
    /// Returns the latest time at which a child can have been removed.
    fn get_removal_time(&self) -> UnixNanos {
        self.stat.ctime.max(self.move_time)
    }
}

impl Walk<'_> {
    fn visit_directory(
        &self,
        node: &mut DirectoryNode,
        directory: &OpenDirectory,
        mut rules: TrackingRules,
    ) -> Result<()> {
        let path = &directory.path;
        let mut result = WalkResult::default();
        self.update_child_names(node, directory, &mut result)
            .with_path(path)?;
        self.update_rules(node, directory, &mut rules)
            .with_path(path)?;
        let statuses = self.stat_children(node, directory).with_path(path)?;

        let mut subdirectories = Vec::new();
        for ((name, child), status) in node.children.iter_mut().zip(statuses) {
            let stat = match status {
                ChildStatus::OutOfScope => continue,
                ChildStatus::Missing => {
                    let removed = mem::replace(child, Node::Absent);
                    let time = directory.get_removal_time();
                    report_removal(removed, &path.join(&name), time, &mut result);
                    continue;
                }
                ChildStatus::Present(stat) => stat,
            };
            if matches!(child, Node::File(fingerprint) if *fingerprint == stat.fingerprint) {
                continue;
            }
            let child_path = path.join(&name);
            let entry = DirEntry {
                parent: directory,
                path: &child_path,
                stat: &stat,
                is_readable: is_readable(&directory.descriptor, name, &stat),
            };
            let move_time = self
                .update_node(child, &entry, &rules, &mut result)
                .with_path(&child_path)?;
            if let Some(move_time) = move_time
                && let Node::Directory(child) = child
            {
                subdirectories.push((child, child_path, stat, move_time));
            }
        }
        if !self.scenes_only && !result.is_empty() {
            self.result.lock().append(result);
        }

        subdirectories
            .into_par_iter()
            .try_for_each(|(child, path, stat, move_time)| {
                if self.try_defer(child) {
                    return Ok(());
                }
                let descriptor = open_directory(&directory.descriptor, path.file_name());
                let Some(descriptor) = descriptor.with_path(&path)? else {
                    return Ok(());
                };
                let subdirectory = OpenDirectory {
                    descriptor,
                    path,
                    stat,
                    move_time,
                };
                self.visit_directory(child, &subdirectory, rules.clone())
            })?;
        node.children
            .retain(|(_, child)| !matches!(child, Node::Absent));
        Ok(())
    }

    /// Defers a new directory to another walk if this one has too many candidates. A frozen walk
    /// never defers, because it must find all changes of a command.
    fn try_defer(&self, node: &DirectoryNode) -> bool {
        if self.mode == TrackingMode::Frozen || node.is_listed {
            return false;
        }
        let mut result = self.result.lock();
        if result.candidates.len() <= MAX_CANDIDATES {
            return false;
        }
        result.is_incomplete = true;
        true
    }

    /// Makes `node.children` contain each name that the walk must examine.
    fn update_child_names(
        &self,
        node: &mut DirectoryNode,
        directory: &OpenDirectory,
        result: &mut WalkResult,
    ) -> io::Result<()> {
        let OpenDirectory { path, stat, .. } = directory;
        if !self.scope.contains(path) {
            // Only the children that lead to the scope are examined.
            for scope_path in &self.scope.0 {
                if let Some(suffix) = scope_path.strip_prefix(path)
                    && let Some(name) = suffix.split(|byte| *byte == b'/').next()
                {
                    node.get_or_insert_child(name);
                }
            }
            return Ok(());
        }
        if node.fingerprint == stat.fingerprint {
            return Ok(());
        }

        let names = list_names(&directory.descriptor, |name, kind| {
            self.includes_entry(name, kind)
        })?;
        // Removals are taken from the listing. On a case-insensitive volume, `stat` would not show
        // that a name has changed its case.
        for (name, removed) in replace_child_names(node, names) {
            let time = directory.get_removal_time();
            report_removal(removed, &path.join(name), time, result);
        }
        // File systems with coarse timestamps may also fail to update those of directories.
        let is_coarse = get_timestamp_granularity(stat.ctime) > get_timestamp_granularity(1);
        node.fingerprint = if is_coarse {
            StatFingerprint::NONE
        } else {
            stat.get_trusted_fingerprint(self.start_time)
        };
        if !node.is_listed {
            node.is_listed = true;
            result.newly_listed.push(path.clone());
        }
        Ok(())
    }

    fn includes_entry(&self, name: &[u8], kind: FileType) -> bool {
        if !self.scenes_only {
            return name != FINDER_FILE_NAME;
        }
        matches!(kind, FileType::Directory | FileType::Unknown)
            || name.ends_with(b".scene")
            || name == b".gitignore"
    }

    /// Loads the directory's ignore files, and turns its parent's `rules` into its own.
    fn update_rules(
        &self,
        node: &mut DirectoryNode,
        directory: &OpenDirectory,
        rules: &mut TrackingRules,
    ) -> io::Result<()> {
        let OpenDirectory {
            descriptor, path, ..
        } = directory;
        let has_all_names = self.scope.contains(path);
        let may_have_child =
            |name: &[u8]| !has_all_names || search_children(&node.children, name).is_ok();
        let is_nested_repository = !path.is_root()
            && may_have_child(b".git")
            && (has_all_names || stat_at(descriptor, b".git")?.is_some());
        match self.mode {
            TrackingMode::Refresh => node.ignores.update(descriptor, may_have_child)?,
            TrackingMode::Frozen => node.ignores.load_once(descriptor, may_have_child)?,
        }
        if is_nested_repository || path.file_name() == b".git" {
            rules.clear_ignores();
        }
        rules.enter_directory(path, &node.ignores, node.is_ignored);
        Ok(())
    }

    fn stat_children(
        &self,
        node: &DirectoryNode,
        directory: &OpenDirectory,
    ) -> io::Result<Vec<ChildStatus>> {
        let is_in_scope = self.scope.contains(&directory.path);
        let stat_child = |(name, _): &NamedNode| {
            if !is_in_scope && !self.scope.intersects(&directory.path.join(name)) {
                return Ok(ChildStatus::OutOfScope);
            }
            let stat = stat_at(&directory.descriptor, name)?;
            Ok(stat.map_or(ChildStatus::Missing, ChildStatus::Present))
        };
        if node.children.len() < MIN_PARALLEL_CHILDREN {
            return node.children.iter().map(stat_child).collect();
        }
        let children = node.children.par_iter().with_min_len(256);
        children.map(stat_child).collect()
    }

    /// Updates `node` to match `entry`. For a directory that must be visited, returns its
    /// [`OpenDirectory::move_time`].
    fn update_node(
        &self,
        node: &mut Node,
        entry: &DirEntry,
        rules: &TrackingRules,
        result: &mut WalkResult,
    ) -> io::Result<Option<UnixNanos>> {
        let DirEntry { path, stat, .. } = *entry;
        let decision = self.decide_tracking(node, entry, rules)?;
        if let Node::Excluded(excluded) = node {
            let previous = mem::replace(&mut excluded.fingerprint, stat.fingerprint);
            if previous != StatFingerprint::NONE && previous != stat.fingerprint {
                let modified = (path.clone(), excluded.reason);
                result.modified_untracked.push(modified);
            }
            match decision {
                None => return Ok(None),
                Some(TrackingDecision::Excluded(_)) => {}
                Some(_) => result.exclusion_updates.push((path.clone(), None)),
            }
        }
        if let Some(TrackingDecision::Excluded(reason)) = decision {
            self.exclude_node(node, entry, reason, rules, result);
            return Ok(None);
        }

        if stat.kind != FileKind::Directory {
            let fingerprint = stat.get_trusted_fingerprint(self.start_time);
            if let replaced @ Node::Directory(_) = mem::replace(node, Node::File(fingerprint)) {
                report_removal(replaced, path, entry.parent.get_removal_time(), result);
            }
            let candidate = DirtyCandidate::from_stat(path.clone(), stat, entry.parent.move_time);
            result.candidates.push(candidate);
            return Ok(None);
        }

        let node = node.make_directory();
        if let Some(decision) = decision {
            node.is_ignored = decision == TrackingDecision::TrackedWhileSmall;
            node.decision_digest = rules.digest;
        }
        Ok(self.update_directory_node(node, entry, result))
    }

    fn update_directory_node(
        &self,
        node: &mut DirectoryNode,
        entry: &DirEntry,
        result: &mut WalkResult,
    ) -> Option<UnixNanos> {
        let DirEntry { path, stat, .. } = *entry;
        let move_time = entry.parent.move_time;
        let previous = node.inode_and_mode.replace((stat.inode, stat.mode));
        if previous != node.inode_and_mode {
            let candidate = DirtyCandidate::without_fingerprint(path.clone(), move_time);
            result.candidates.push(candidate);
        }

        let is_still_empty = node.children.is_empty() && node.fingerprint == stat.fingerprint;
        let is_skipped = self.scenes_only
            && (path.file_name() == b".git" || (node.is_ignored && path.is_dependency_directory()));
        if !entry.is_readable || is_still_empty || is_skipped {
            return None;
        }
        let is_new_here = match previous {
            Some((inode, _)) => inode != stat.inode,
            None => !node.is_listed,
        };
        if is_new_here {
            Some(stat.ctime.max(move_time))
        } else {
            Some(move_time)
        }
    }

    fn exclude_node(
        &self,
        node: &mut Node,
        entry: &DirEntry,
        reason: ExclusionReason,
        rules: &TrackingRules,
        result: &mut WalkResult,
    ) {
        let DirEntry { path, stat, .. } = *entry;
        let is_directory = stat.kind == FileKind::Directory;
        let excluded = Node::Excluded(Box::new(ExcludedNode {
            reason,
            fingerprint: stat.fingerprint,
            decision_digest: rules.digest ^ stat.fingerprint.0,
        }));
        let previous = mem::replace(node, excluded);
        let is_same_reason = matches!(&previous, Node::Excluded(old) if old.reason == reason);
        let has_changed_kind = match previous {
            Node::File(_) => is_directory,
            Node::Directory(_) => !is_directory,
            Node::Absent | Node::Excluded(_) => false,
        };

        if has_changed_kind {
            let first_index = result.candidates.len();
            report_removal(previous, path, entry.parent.get_removal_time(), result);
            let removed = result.candidates.drain(first_index..);
            result.displaced.extend(removed);
        }
        if !is_same_reason {
            result.exclusion_updates.push((path.clone(), Some(reason)));
            result.modified_untracked.push((path.clone(), reason));
        }
        if is_directory && reason != ExclusionReason::Cache {
            self.excluded_inodes.lock().insert(stat.inode, reason);
        }
    }

    /// Decides whether `entry` is tracked. Returns `None` if the previous decision still applies.
    fn decide_tracking(
        &self,
        node: &Node,
        entry: &DirEntry,
        rules: &TrackingRules,
    ) -> io::Result<Option<TrackingDecision>> {
        if !self.needs_decision(node, entry, rules) {
            return Ok(None);
        }
        let stat = entry.stat;
        let decision = if !entry.is_readable {
            TrackingDecision::Excluded(ExclusionReason::Unreadable)
        } else if stat.kind == FileKind::Directory {
            match self.find_renamed_exclusion(stat.inode) {
                Some(reason) => TrackingDecision::Excluded(reason),
                None => {
                    let detection = get_cache_detection(node);
                    rules.decide_directory(&entry.parent.descriptor, entry.path, detection)?
                }
            }
        } else if stat.size > MAX_TRACKED_FILE_BYTES {
            TrackingDecision::Excluded(ExclusionReason::LargeFile)
        } else {
            TrackingDecision::Tracked
        };
        Ok(Some(decision))
    }

    fn needs_decision(&self, node: &Node, entry: &DirEntry, rules: &TrackingRules) -> bool {
        let is_directory = entry.stat.kind == FileKind::Directory;
        let is_refresh = self.mode == TrackingMode::Refresh;
        match node {
            Node::Absent => true,
            Node::File(_) => is_directory || (is_refresh && entry.is_readable),
            Node::Directory(node) => {
                let is_undecided = !node.is_listed && node.decision_digest == 0;
                let may_be_stale = node.decision_digest != rules.digest;
                !is_directory || is_undecided || (is_refresh && entry.is_readable && may_be_stale)
            }
            Node::Excluded(node) => {
                is_refresh && node.decision_digest != rules.digest ^ entry.stat.fingerprint.0
            }
        }
    }

    /// In a frozen walk, returns why the directory with `inode` was excluded under an earlier name.
    fn find_renamed_exclusion(&self, inode: u64) -> Option<ExclusionReason> {
        match self.mode {
            TrackingMode::Frozen => self.excluded_inodes.lock().get(&inode).copied(),
            TrackingMode::Refresh => None,
        }
    }
}

/// A command can write a cache's name, tag and ignore rule, but must not thereby take existing
/// files out of history.
fn get_cache_detection(node: &Node) -> CacheDetection {
    match node {
        Node::Directory(node) if node.is_listed => CacheDetection::Disabled,
        Node::Excluded(node) if node.reason == ExclusionReason::LargeDirectory => {
            CacheDetection::Disabled
        }
        _ => CacheDetection::Enabled,
    }
}

/// Makes the sorted `names` the children of `node`, keeping existing nodes. Returns the removed
/// ones.
fn replace_child_names(node: &mut DirectoryNode, names: Vec<Box<[u8]>>) -> Vec<NamedNode> {
    let old_children = mem::replace(&mut node.children, Vec::with_capacity(names.len()));
    let mut old_children = old_children.into_iter().peekable();
    let mut removed = Vec::new();
    for name in names {
        while let Some(child) = old_children.next_if(|(old_name, _)| *old_name < name) {
            removed.push(child);
        }
        let existing = old_children.next_if(|(old_name, _)| *old_name == name);
        node.children.push(existing.unwrap_or((name, Node::Absent)));
    }
    removed.extend(old_children);
    removed
}

/// Reports `node` and all its descendants as removed, at `time` or earlier.
fn report_removal(node: Node, path: &RelPath, time: UnixNanos, result: &mut WalkResult) {
    match node {
        Node::Absent => return,
        Node::File(_) => {}
        Node::Directory(directory) => {
            for (name, child) in directory.children {
                report_removal(child, &path.join(name), time, result);
            }
        }
        Node::Excluded(excluded) => {
            result.exclusion_updates.push((path.clone(), None));
            let modified = (path.clone(), excluded.reason);
            result.modified_untracked.push(modified);
        }
    }
    let candidate = DirtyCandidate::without_fingerprint(path.clone(), time);
    result.candidates.push(candidate);
}
