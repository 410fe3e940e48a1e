//! Lets a rename happen, and notes its result for every path of the moved trees.

use super::Recorder;
use super::apply::Perform;
use super::capture::{Refusal, Tracking};
use crate::attribution::{LoggedWrite, WriteResult};
use crate::exclusion::ExclusionReason;
use crate::file_state::{FileKind, is_directory};
use crate::journal::TreeId;
use crate::path::RelPath;
use crate::state::WriterStatus;

/// An arriving tree's files are recorded in batches of this size, which bounds their watches.
const MAX_WATCHED_FILES: usize = 512;

type Result<T> = std::result::Result<T, Refusal>;

/// One direction of a rename.
struct Move<'a> {
    from: Option<&'a RelPath>,
    /// `None` if the destination is not tracked.
    to: Option<&'a RelPath>,
    /// `from` and its tracked descendants, parents first. Empty if `from` is not tracked.
    sources: Vec<RelPath>,
    /// Whether the source is excluded but not a cache, so that an undo could not move it back.
    is_only_copy: bool,
}

impl Move<'_> {
    fn find_destination(&self, source: &RelPath) -> Option<RelPath> {
        Some(self.to?.join(source.strip_prefix(self.from?)?))
    }
}

impl Recorder<'_, '_> {
    pub(super) fn rename_entry(
        &mut self,
        [from, to]: [Option<&RelPath>; 2],
        is_exchange: bool,
        perform: impl Perform,
    ) -> Result<()> {
        let mut moves = vec![self.plan_move(from, to)?];
        if is_exchange {
            moves.push(self.plan_move(to, from)?);
        }
        let paths = self.list_affected_paths(&moves)?;
        self.capture_paths(&paths)?;
        // Between two names of one inode, a rename succeeds and changes nothing.
        let is_noop = match (from, to) {
            (Some(from), Some(to)) => {
                let inodes = [self.root.stat_path(from)?, self.root.stat_path(to)?];
                matches!(inodes, [Some(first), Some(second)] if first.inode == second.inode)
            }
            _ => false,
        };
        if is_noop {
            self.perform_operation(&[], perform)?;
            return Ok(());
        }
        if !self.perform_operation(&paths, perform)? {
            return Ok(());
        }

        let mut moved_writes = Vec::new();
        for each in &moves {
            for source in &each.sources {
                if let Some(destination) = each.find_destination(source) {
                    moved_writes.push((destination, self.get_current_write(source)?));
                }
            }
        }
        let watches = moved_writes
            .iter()
            .filter_map(|(_, write)| write.get_watch());
        let watches: Vec<_> = watches.collect();
        for watch in &watches {
            self.transaction.attribution.logged.watcher.retain(*watch);
        }
        let result = self.apply_moves(&moves, &paths, moved_writes);
        self.release_watches(watches);
        result
    }

    fn plan_move<'a>(
        &mut self,
        from: Option<&'a RelPath>,
        to: Option<&'a RelPath>,
    ) -> Result<Move<'a>> {
        let mut planned = Move {
            from,
            to: None,
            sources: Vec::new(),
            is_only_copy: false,
        };
        if let Some(to) = to
            && let Tracking::Tracked = self.check_tracking(to)?
        {
            planned.to = Some(to);
        }
        let Some(from) = from else {
            return Ok(planned);
        };
        match self.check_tracking(from)? {
            Tracking::Tracked => {
                planned.sources.push(from.clone());
                planned.sources.extend(self.list_tracked_descendants(from)?);
            }
            Tracking::Untracked(exclusion) => {
                planned.is_only_copy =
                    exclusion.is_some_and(|exclusion| exclusion.reason != ExclusionReason::Cache);
            }
        }
        Ok(planned)
    }

    fn list_affected_paths(&self, moves: &[Move]) -> Result<Vec<RelPath>> {
        let mut paths = Vec::new();
        for each in moves {
            for source in &each.sources {
                paths.push(source.clone());
                paths.extend(each.find_destination(source));
            }
            if let Some(to) = each.to
                && each.sources.is_empty()
            {
                // An unknown tree can arrive at paths whose deletion has not been recorded yet.
                paths.push(to.clone());
                let journal = self.transaction.journal;
                paths.extend(journal.list_indexed_descendants(TreeId::LIVE, to)?);
            }
        }
        paths.sort_unstable();
        paths.dedup();
        Ok(paths)
    }

    fn apply_moves(
        &mut self,
        moves: &[Move],
        paths: &[RelPath],
        moved_writes: Vec<(RelPath, LoggedWrite)>,
    ) -> Result<()> {
        for path in moves.iter().flat_map(|each| [each.from, each.to]).flatten() {
            self.forget_tree(path)?;
        }
        for path in paths {
            self.insert_own_write(path, WriteResult::Known(None));
        }

        let mut new_exclusions = Vec::new();
        for (path, write) in moved_writes {
            let is_excluded = new_exclusions.iter().any(|each| path.starts_with(each));
            let is_directory =
                matches!(&write.result, WriteResult::Known(state) if is_directory(state));
            if is_excluded {
                self.discard_destination(&path)?;
            } else if is_directory && !self.add_new_directory(&path)? {
                self.discard_destination(&path)?;
                new_exclusions.push(path);
            } else {
                self.add_moved_entry(&path, write)?;
            }
        }
        for each in moves {
            if let Some(to) = each.to
                && each.sources.is_empty()
            {
                self.add_unknown_tree(to, each.is_only_copy)?;
            }
        }
        Ok(())
    }

    /// Notes the entry that has arrived at `root` from an untracked path, with its descendants.
    fn add_unknown_tree(&mut self, root: &RelPath, is_unsure: bool) -> Result<()> {
        let stat = self.root.stat_path(root)?;
        if stat.is_some_and(|stat| stat.kind == FileKind::Directory) {
            let patterns = &self.transaction.configuration.patterns;
            if !patterns.fits_budget(self.root, root) {
                self.command.created_directories.insert(root.clone());
                self.exclude_new_directory(root, ExclusionReason::LargeDirectory)?;
                return self.discard_destination(root);
            }
        }
        let mut pending_paths = vec![root.clone()];
        let mut batch = Vec::new();
        while let Some(path) = pending_paths.pop() {
            let journal = self.transaction.journal;
            journal.insert_logged_write(&path, self.command.turn)?;
            self.add_unknown_entry(&path, is_unsure)?;
            if self.command.directories.get(&path) == Some(&None) {
                let names = self.root.list_directory(&path)?;
                pending_paths.extend(names.iter().map(|name| path.join(name)));
            }
            batch.push(path);
            if batch.len() == MAX_WATCHED_FILES {
                for path in batch.drain(..) {
                    self.record_write(&path, WriterStatus::Running)?;
                }
            }
        }
        Ok(())
    }

    /// Forgets what is known about the directories at and below `path`, which has been moved or
    /// replaced.
    fn forget_tree(&mut self, path: &RelPath) -> Result<()> {
        let mut directories = Vec::new();
        if self.command.directories.contains_key(path) {
            let known_directories = self.command.directories.keys();
            directories.extend(
                known_directories
                    .filter(|each| each.starts_with(path))
                    .cloned(),
            );
        }
        directories.push(path.clone());
        for directory in directories {
            self.forget_directory(&directory)?;
        }
        Ok(())
    }
}
