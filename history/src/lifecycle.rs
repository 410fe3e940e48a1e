//! Opening, reconfiguring, flushing and setting aside a history.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use ara_proto::{Code, Timestamp};

use crate::branch_storage::load_branches;
use crate::disk::PathContext;
use crate::error::{Error, Result};
use crate::history::{History, open_journal};
use crate::journal::{BranchBase, ChangeId, TreeId};
use crate::recovery::recover_turns;
use crate::session_markers::SessionMarkers;
use crate::settings::Settings;
use crate::state::{Configuration, Transaction};

impl History {
    /// Opens the history of `root`, which is stored in `state_directory`, and recovers from any
    /// crash. The caller must first stop all processes of the previous worker. Branches get their
    /// directories in `branches_directory`.
    pub fn open(
        root: &Path,
        state_directory: &Path,
        branches_directory: &Path,
        settings: Settings,
    ) -> Result<Self> {
        create_private_directory(state_directory)?;
        let history = Self::new(root, state_directory, branches_directory, settings)?;
        history.transact(|transaction| {
            let live = history.shared.live.clone();
            let journal = transaction.journal;
            transaction
                .working_copies
                .load(journal, TreeId::LIVE, live, BranchBase::default())?;
            load_branches(&history, transaction)?;
            load_interrupted_commands(transaction)
        })?;
        history.lock_state().recovery.assume_crash();
        history.transact(|transaction| transaction.record_lost_writes())?;
        recover_turns(&history)?;
        Ok(history)
    }

    /// Renames the damaged history in `state_directory`, so that the next open starts a new one.
    /// Returns its new path. Fails if its journal is intact.
    pub fn set_aside(state_directory: &Path) -> Result<PathBuf> {
        if !is_damaged(state_directory)? {
            return Err(Error::NotDamaged(state_directory.to_owned()));
        }
        let extension = format!("damaged-{}", Timestamp::now().as_millisecond());
        let new_path = state_directory.with_extension(extension);
        fs::rename(state_directory, &new_path).with_path(state_directory.display())?;
        create_private_directory(state_directory)?;
        SessionMarkers::new(state_directory).mark_lost(&SessionMarkers::new(&new_path))?;
        Ok(new_path)
    }

    /// Replaces the settings, except for [`Settings::track_ignored`].
    pub fn configure(&self, mut settings: Settings) -> Result<()> {
        let mut state = self.lock_state();
        settings.track_ignored = state.configuration.settings.track_ignored;
        if state.configuration.settings != settings {
            state.configuration = Configuration::new(settings, self.get_live_root()?)?;
            state.pruning.next_check_time = 0;
        }
        Ok(())
    }

    /// Makes the journal durable.
    pub fn flush(&self) -> Result<()> {
        recover_turns(self)?;
        self.transact(|transaction| transaction.commit_durably())
    }
}

fn create_private_directory(path: &Path) -> Result<()> {
    let result = DirBuilder::new().recursive(true).mode(0o700).create(path);
    Ok(result.with_path(path.display())?)
}

fn is_damaged(state_directory: &Path) -> Result<bool> {
    if !state_directory.exists() {
        return Ok(false);
    }
    match open_journal(state_directory).and_then(|journal| Ok(journal.is_intact()?)) {
        Ok(is_intact) => Ok(!is_intact),
        Err(error) if error.get_code() == Code::HistoryDamaged => Ok(true),
        Err(error) => Err(error),
    }
}

/// Registers the commands that were running at the crash, so that recovery can attribute their
/// changes.
fn load_interrupted_commands(transaction: &mut Transaction) -> Result<()> {
    for command in transaction.journal.list_commands()? {
        let turn = transaction.journal.get_entry(command.turn)?;
        let attribution = &mut transaction.attribution;
        let id = attribution.allocate_command_id();
        attribution
            .scanned
            .add(id, &turn, command.write_set, ChangeId::default());
    }
    Ok(())
}
