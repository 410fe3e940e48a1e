//! Partial write logs, whose reports can be late or lost. A report confirms a change that a scan
//! has recorded as unsure. The absence of a report proves nothing.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use ara_proto::SessionId;

use super::{Authors, CommandId, select_turn_per_session};
use crate::error::Result;
use crate::file_state::{BlobHash, FileKind, FileState};
use crate::git;
use crate::journal::{ChangeId, EntryId, Journal, JournalEntry, PathChange};
use crate::path::RelPath;

/// How many ended commands can still receive reports.
const MAX_ENDED_COMMANDS: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Between the two scans.
    Foreground,
    /// Running without a closing scan. Its reported paths are read individually.
    Background,
    /// The command's changes have at most this id.
    Ended(ChangeId),
}

struct ReportedCommand {
    turn: EntryId,
    session: Option<SessionId>,
    /// The command's changes have higher ids than this.
    previous_change: ChangeId,
    phase: Phase,
    /// For a background command, only the paths that have not been read since their report.
    paths: BTreeSet<RelPath>,
    has_new_reports: bool,
    /// Makes a test's command count as having reported every path.
    #[cfg(test)]
    reports_everything: bool,
}

/// The commands of the live tree that can receive reports.
#[derive(Default)]
pub(crate) struct ReportedCommands {
    commands: BTreeMap<CommandId, ReportedCommand>,
    #[cfg(test)]
    pub reports_everything: bool,
}

impl ReportedCommands {
    pub fn add(&mut self, id: CommandId, turn: &JournalEntry, previous_change: ChangeId) {
        let ended = self.commands.iter().rev();
        let ended = ended.filter(|(_, command)| matches!(command.phase, Phase::Ended(_)));
        if let Some(oldest_id) = ended.map(|(id, _)| *id).nth(MAX_ENDED_COMMANDS) {
            self.commands.remove(&oldest_id);
        }
        let command = ReportedCommand {
            turn: turn.id,
            session: turn.session.clone(),
            previous_change,
            phase: Phase::Foreground,
            paths: BTreeSet::new(),
            has_new_reports: false,
            #[cfg(test)]
            reports_everything: self.reports_everything,
        };
        self.commands.insert(id, command);
    }

    pub fn add_background(&mut self, id: CommandId, turn: &JournalEntry) {
        self.add(id, turn, ChangeId::default());
        self.set_phase(id, Phase::Background);
    }

    /// Records that the closing scan of command `id` has recorded the changes up to `last_change`.
    pub fn mark_ended(&mut self, id: CommandId, last_change: ChangeId) {
        self.set_phase(id, Phase::Ended(last_change));
    }

    pub fn remove(&mut self, id: CommandId) {
        self.commands.remove(&id);
    }

    pub fn has_background_commands(&self) -> bool {
        let mut commands = self.commands.values();
        commands.any(|command| command.phase == Phase::Background)
    }

    pub fn add_report(&mut self, id: CommandId, path: RelPath) {
        if let Some(command) = self.commands.get_mut(&id) {
            command.has_new_reports |= command.paths.insert(path);
        }
    }

    /// Returns the paths that background commands have reported and that must be read, sorted.
    pub fn list_background_paths(&self) -> BTreeSet<RelPath> {
        let commands = self.commands.values();
        let background = commands.filter(|command| command.phase == Phase::Background);
        background.flat_map(|each| each.paths.clone()).collect()
    }

    /// Forgets the background reports, so that none is taken as evidence for a later change.
    pub fn clear_background_paths(&mut self) {
        for command in self.commands.values_mut() {
            if command.phase == Phase::Background {
                command.paths.clear();
            }
        }
    }

    /// Returns `None` unless a background command has reported `path`.
    pub(super) fn attribute_background_change(&self, path: &RelPath) -> Option<Authors> {
        let mut writers: Vec<_> = self.commands.values().rev().collect();
        writers.retain(|each| !matches!(each.phase, Phase::Ended(_)) && each.has_reported(path));
        if !writers.iter().any(|each| each.phase == Phase::Background) {
            return None;
        }
        let turns = select_turn_per_session(writers.iter().map(|each| (each.turn, &each.session)));
        let is_unsure = turns.len() > 1;
        Some(Authors { turns, is_unsure })
    }

    /// Clears the unsure flag of the changes that new reports name, and removes those changes from
    /// the other turns that had them. Returns those turns.
    pub fn confirm_reported_changes(&mut self, journal: &Journal) -> Result<BTreeSet<EntryId>> {
        let mut reduced_turns = BTreeSet::new();
        for command in self.commands.values() {
            if let Phase::Ended(last_change) = command.phase
                && command.has_new_reports
            {
                for change in self.list_confirmed_changes(journal, command, last_change)? {
                    journal.set_unsure_flag(change.id, &change.edit.path, false)?;
                    reduced_turns.extend(journal.void_duplicate_changes(change.id)?);
                }
            }
        }
        for command in self.commands.values_mut() {
            command.has_new_reports = false;
        }
        Ok(reduced_turns)
    }

    fn list_confirmed_changes(
        &self,
        journal: &Journal,
        command: &ReportedCommand,
        last_change: ChangeId,
    ) -> Result<Vec<PathChange>> {
        let mut changes = journal.list_unsure_changes(command.turn, command.previous_change)?;
        changes.retain(|change| change.id <= last_change);
        let (confirmed, unsure): (Vec<_>, Vec<_>) = changes.into_iter().partition(|change| {
            let has_other_writer = self.commands.values().any(|other| {
                other.session != command.session
                    && other.has_reported(&change.edit.path)
                    && other.was_running_at(change.id)
            });
            command.has_reported(&change.edit.path) && !has_other_writer
        });
        if may_contain_rename(&unsure, &confirmed) {
            return Ok(Vec::new());
        }
        Ok(confirmed)
    }

    fn set_phase(&mut self, id: CommandId, phase: Phase) {
        if let Some(command) = self.commands.get_mut(&id) {
            command.phase = phase;
            command.has_new_reports = !command.paths.is_empty();
            #[cfg(test)]
            {
                command.has_new_reports |= command.reports_everything;
            }
        }
    }
}

impl ReportedCommand {
    fn has_reported(&self, path: &RelPath) -> bool {
        #[cfg(test)]
        if self.reports_everything {
            return true;
        }
        self.paths.contains(path)
    }

    /// Returns whether `change` was recorded between the command's two scans.
    fn was_running_at(&self, change: ChangeId) -> bool {
        let has_ended = matches!(self.phase, Phase::Ended(last_change) if last_change < change);
        change > self.previous_change && !has_ended
    }
}

/// Returns whether content that an `unsure` change removed may have moved to a `confirmed` one.
/// Keeping the first and undoing the second would then leave it at neither path.
fn may_contain_rename(unsure: &[PathChange], confirmed: &[PathChange]) -> bool {
    let written_hashes: HashSet<_> = confirmed
        .iter()
        .filter_map(|change| get_content_hash(&change.edit.after))
        .collect();
    unsure.iter().any(|PathChange { edit, .. }| {
        let Some(old_hash) = get_content_hash(&edit.before) else {
            return false;
        };
        // A deleted file may have been edited as well as moved, so its hash need not reappear.
        let is_deleted = get_content_hash(&edit.after).is_none();
        !git::is_hidden_from_diff(&edit.path) && (is_deleted || written_hashes.contains(&old_hash))
    })
}

fn get_content_hash(state: &Option<FileState>) -> Option<BlobHash> {
    match state {
        Some(state) if state.kind != FileKind::Directory => Some(state.hash),
        _ => None,
    }
}
