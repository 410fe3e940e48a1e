//! The commands that have a complete write log, and their writes that are not yet in the journal.

use std::collections::{BTreeMap, HashMap};

use ara_proto::SessionId;

use super::{Authors, CommandId, select_turn_per_session};
use crate::disk::{WatchId, WriterWatcher};
use crate::file_state::FileState;
use crate::journal::{ChangeId, EntryId};
use crate::path::RelPath;
use crate::settings::Settings;

pub(crate) struct LoggedCommand {
    pub turn: EntryId,
    pub session: Option<SessionId>,
}

/// What a command has left at a path.
#[derive(Clone)]
pub(crate) enum WriteResult {
    /// The operation determines the state, as a removal, a rename or a change of mode does.
    Known(Option<FileState>),
    /// The content must be read from this file. `watch` is `None` if its writers cannot be counted.
    Written {
        inode: u64,
        mode: u32,
        watch: Option<WatchId>,
    },
}

/// A change whose old state is the path's index entry.
#[derive(Clone)]
pub(crate) struct LoggedWrite {
    /// More than one if their opens overlap. The latest comes last.
    pub commands: Vec<CommandId>,
    pub result: WriteResult,
    /// Whether an undo could remove something that is not the command's.
    pub is_unsure: bool,
}

#[derive(Default)]
pub(crate) struct LoggedCommands {
    pub commands: HashMap<CommandId, LoggedCommand>,
    pub watcher: WriterWatcher,
    /// The paths whose indexed content may not be durable, each with the command that wrote it.
    pub unsynced_paths: HashMap<RelPath, Option<CommandId>>,
    /// The settings under which this process last scanned the whole live tree for a command.
    pub snapshot_settings: Option<Settings>,
    writes: BTreeMap<RelPath, LoggedWrite>,
    /// The changes that were recorded as sure while their file was still open.
    provisional_changes: HashMap<WatchId, Vec<(ChangeId, RelPath)>>,
}

impl LoggedWrite {
    pub fn get_watch(&self) -> Option<WatchId> {
        match self.result {
            WriteResult::Written { watch, .. } => watch,
            WriteResult::Known(_) => None,
        }
    }
}

impl LoggedCommands {
    pub fn has_commands(&self) -> bool {
        !self.commands.is_empty()
    }

    pub fn get_write(&self, path: &RelPath) -> Option<&LoggedWrite> {
        self.writes.get(path)
    }

    /// Returns the paths at or below `directory` that `command`, or else any command, has written,
    /// sorted.
    pub fn list_paths(&self, directory: &RelPath, command: Option<CommandId>) -> Vec<RelPath> {
        let (lower_bound, upper_bound) = directory.get_descendant_bounds();
        let own_write = self.writes.get_key_value(directory);
        own_write
            .into_iter()
            .chain(self.writes.range(lower_bound..upper_bound))
            .filter(|(_, write)| command.is_none_or(|id| write.commands.contains(&id)))
            .map(|(path, _)| path.clone())
            .collect()
    }

    pub fn insert_write(&mut self, path: RelPath, write: LoggedWrite) {
        if let Some(watch) = write.get_watch() {
            self.watcher.retain(watch);
        }
        self.remove_write(&path);
        self.writes.insert(path, write);
    }

    /// Returns whether `path` had a write.
    pub fn remove_write(&mut self, path: &RelPath) -> bool {
        let Some(write) = self.writes.remove(path) else {
            return false;
        };
        if let Some(watch) = write.get_watch() {
            self.release_watch(watch);
        }
        true
    }

    pub fn release_watch(&mut self, watch: WatchId) {
        if self.watcher.release(watch) {
            self.provisional_changes.remove(&watch);
        }
    }

    /// Removes the exited command `id` from the write at `path`, which other commands share.
    pub fn remove_writer(&mut self, path: &RelPath, id: CommandId) {
        if let Some(write) = self.writes.get_mut(path) {
            write.commands.retain(|command| *command != id);
        }
    }

    pub fn get_authors(&self, write: &LoggedWrite) -> Authors {
        let commands = write.commands.iter().rev();
        let commands = commands.filter_map(|id| self.commands.get(id));
        let turns = select_turn_per_session(commands.map(|each| (each.turn, &each.session)));
        let is_unsure = write.is_unsure || turns.len() > 1;
        Authors { turns, is_unsure }
    }

    pub fn add_provisional_change(&mut self, watch: WatchId, id: ChangeId, path: &RelPath) {
        let changes = self.provisional_changes.entry(watch).or_default();
        changes.push((id, path.clone()));
    }

    pub fn take_provisional_changes(&mut self, watch: WatchId) -> Vec<(ChangeId, RelPath)> {
        self.provisional_changes.remove(&watch).unwrap_or_default()
    }
}
