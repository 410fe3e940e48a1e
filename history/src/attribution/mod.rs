//! Decides whose change a detected change is, from evidence and never from durations.
//!
//! | The change is | It belongs to |
//! |---|---|
//! | In a command's complete log (`logged`) | That command. Unsure if another writer had the file too |
//! | In a command's partial log (`reported`) | That command |
//! | In no log, while a command without a complete log runs (`scanned`) | That command, unsure |
//! | Anything else | Nobody: it is an external edit |
//!
//! A tree that only commands can write, such as a branch, has no unsure changes.

mod logged;
mod notes;
mod reported;
mod scanned;

use std::collections::HashMap;
use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use ara_proto::SessionId;

pub(crate) use self::logged::{LoggedCommand, LoggedCommands, LoggedWrite, WriteResult};
pub(crate) use self::notes::{CommandNotes, truncate_effects};
pub(crate) use self::reported::ReportedCommands;
pub(crate) use self::scanned::{ExclusionAge, ScannedCommands};
use crate::actor::Actor;
use crate::error::Result;
use crate::exclusion::ExclusionReason;
use crate::journal::{ChangeId, EntryId, Journal, TreeId};
use crate::path::RelPath;

/// Identifies a shell command while its history is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CommandId(u64);

impl fmt::Display for CommandId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl FromStr for CommandId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

/// The turns in which a change is recorded.
#[derive(Default)]
pub(crate) struct Authors {
    /// At most one for each session. Empty for an external edit.
    pub turns: Vec<EntryId>,
    pub is_unsure: bool,
}

#[derive(Default)]
pub(crate) struct Attribution {
    pub logged: LoggedCommands,
    pub reported: ReportedCommands,
    pub scanned: ScannedCommands,
    /// What has yet to be added to the metadata of each turn.
    pub notes: HashMap<EntryId, CommandNotes>,
    /// The changes that the current transaction has added to finished turns.
    pub late_changes: Vec<(EntryId, ChangeId)>,
    /// In a cloud workspace, the only actor that can write.
    pub sole_actor: Option<Actor>,
    command_count: u64,
}

impl Attribution {
    pub fn allocate_command_id(&mut self) -> CommandId {
        self.command_count += 1;
        CommandId(self.command_count)
    }

    /// Returns whether a person can write to `tree` without going through Ara.
    pub fn has_external_writers(&self, tree: TreeId) -> bool {
        tree == TreeId::LIVE && self.sole_actor.is_none()
    }

    /// Returns whether a running command depends on which paths of `tree` are tracked.
    pub fn has_commands(&self, tree: TreeId) -> bool {
        self.scanned.has_commands(tree) || (tree == TreeId::LIVE && self.logged.has_commands())
    }

    /// Attributes a change to `path` for which memory holds no [`LoggedWrite`].
    pub fn attribute_change(
        &mut self,
        journal: &Journal,
        tree: TreeId,
        path: &RelPath,
    ) -> Result<Authors> {
        if tree == TreeId::LIVE {
            // The write was logged, but a crash or a failed transaction has lost its result.
            let turns = journal.list_logged_writers(path)?;
            if !turns.is_empty() {
                let is_unsure = true;
                return Ok(Authors { turns, is_unsure });
            }
            if let Some(authors) = self.reported.attribute_background_change(path) {
                return Ok(authors);
            }
        }
        Ok(Authors {
            turns: self.scanned.attribute_change(tree, path),
            is_unsure: self.has_external_writers(tree),
        })
    }

    /// Records, for each scanned command that could write it, that the excluded `path` may have
    /// changed.
    pub fn record_untracked_change(
        &mut self,
        tree: TreeId,
        path: &RelPath,
        reason: ExclusionReason,
        age: ExclusionAge,
    ) {
        for turn in self.scanned.mark_untracked_change(tree, path, reason, age) {
            self.get_notes(turn).add_untracked_change(path, reason);
        }
    }

    pub fn get_notes(&mut self, turn: EntryId) -> &mut CommandNotes {
        self.notes.entry(turn).or_default()
    }
}

/// Keeps the first of `turns` for each session.
fn select_turn_per_session<'a>(
    turns: impl Iterator<Item = (EntryId, &'a Option<SessionId>)>,
) -> Vec<EntryId> {
    let mut sessions = Vec::new();
    let mut selected = Vec::new();
    for (turn, session) in turns {
        if !sessions.contains(&session) {
            sessions.push(session);
            selected.push(turn);
        }
    }
    selected
}
