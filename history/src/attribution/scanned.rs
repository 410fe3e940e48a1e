//! The commands whose changes are found by a scan before and a scan after them.

use ara_proto::SessionId;

use super::{CommandId, select_turn_per_session};
use crate::exclusion::ExclusionReason;
use crate::journal::{ChangeId, EntryId, JournalEntry, TreeId};
use crate::path::{PathSet, RelPath};

/// Whether an excluded path that changed was already excluded before the change.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ExclusionAge {
    Existing,
    New,
}

/// A shell command between its opening and closing scans.
pub(crate) struct ScannedCommand {
    pub id: CommandId,
    turn: EntryId,
    tree: TreeId,
    session: Option<SessionId>,
    pub write_set: PathSet,
    /// The command's changes have higher ids than this.
    pub previous_change: ChangeId,
    /// The command may have moved a file out of an excluded directory, so that a file which it
    /// added is the only copy.
    pub may_have_moved_untracked: bool,
    /// Another command of the same session may have made one of the attributed changes.
    pub shares_changes: bool,
}

/// Oldest first.
#[derive(Default)]
pub(crate) struct ScannedCommands(Vec<ScannedCommand>);

impl ScannedCommands {
    pub fn add(
        &mut self,
        id: CommandId,
        turn: &JournalEntry,
        write_set: PathSet,
        previous_change: ChangeId,
    ) {
        self.0.push(ScannedCommand {
            id,
            turn: turn.id,
            tree: turn.tree,
            session: turn.session.clone(),
            write_set,
            previous_change,
            may_have_moved_untracked: false,
            shares_changes: false,
        });
    }

    pub fn find(&self, turn: EntryId) -> Option<&ScannedCommand> {
        self.0.iter().find(|command| command.turn == turn)
    }

    pub fn remove(&mut self, turn: EntryId) {
        self.0.retain(|command| command.turn != turn);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn has_commands(&self, tree: TreeId) -> bool {
        self.0.iter().any(|command| command.tree == tree)
    }

    /// Returns whether `path` is in the write set of a command.
    pub fn can_write(&self, tree: TreeId, path: &RelPath) -> bool {
        self.0.iter().any(|command| command.can_write(tree, path))
    }

    /// Returns, for each session, the turn of its latest command that could write `path`.
    pub(super) fn attribute_change(&mut self, tree: TreeId, path: &RelPath) -> Vec<EntryId> {
        let mut writers: Vec<_> = self.0.iter_mut().rev().collect();
        writers.retain(|command| command.can_write(tree, path));
        for index in 1..writers.len() {
            let (later, earlier) = writers.split_at_mut(index);
            for command in later {
                command.shares_changes |= command.session == earlier[0].session;
            }
        }
        select_turn_per_session(writers.iter().map(|each| (each.turn, &each.session)))
    }

    /// Returns the turns of the commands that could write within the excluded `path`.
    pub(super) fn mark_untracked_change(
        &mut self,
        tree: TreeId,
        path: &RelPath,
        reason: ExclusionReason,
        age: ExclusionAge,
    ) -> Vec<EntryId> {
        let may_hold_only_copies = age == ExclusionAge::Existing
            && !matches!(reason, ExclusionReason::Cache | ExclusionReason::LargeFile);
        let mut turns = Vec::new();
        for command in &mut self.0 {
            if command.tree == tree && command.write_set.intersects(path) {
                command.may_have_moved_untracked |= may_hold_only_copies;
                turns.push(command.turn);
            }
        }
        turns
    }
}

impl ScannedCommand {
    fn can_write(&self, tree: TreeId, path: &RelPath) -> bool {
        self.tree == tree && self.write_set.contains(path)
    }
}
