//! Rollback, revert, undo and redo, which first stop the processes of the turns that they undo.

use ara_history::{Actor, RelPath, UndoOptions, UndoTarget};
use ara_proto::method::work::{TransactionResponse, TurnState};
use ara_proto::{CheckpointId, ProcessId, Result};

use super::SessionActions;
use crate::permissions::WritePermissions;

#[derive(Clone, Copy)]
pub enum UndoMethod {
    Rollback,
    Revert,
    Undo,
    Redo,
}

impl UndoMethod {
    fn check_write(self, permissions: &WritePermissions, path: &RelPath) -> Result<()> {
        match self {
            Self::Rollback => permissions.check_own_undo(path, "session.rollback"),
            Self::Undo => permissions.check_own_undo(path, "session.undo"),
            Self::Revert => permissions.check_write(path, "session.revert"),
            Self::Redo => permissions.check_write(path, "session.redo"),
        }
    }
}

impl SessionActions<'_> {
    pub fn undo_changes(
        &self,
        method: UndoMethod,
        options: &UndoOptions,
    ) -> Result<TransactionResponse> {
        let history = &self.project.history;
        let actor = &self.caller.actor;
        let config = self.project.load_config_or_last_valid();
        let permissions = WritePermissions::new(&self.project.workspace, &config, self.caller);
        let check_write = |path: &_| method.check_write(&permissions, path);

        let processes = self.list_processes_to_stop(options)?;
        // An undo that is going to be rejected must not stop anything, so a dry run comes first.
        if !processes.is_empty() && !history.has_undecided_changes(actor, options)? {
            // Without an operation id, history does not record the dry run's response.
            let dry_run_actor = Actor {
                operation: None,
                ..actor.clone()
            };
            let dry_run = UndoOptions {
                dry_run: true,
                ..options.clone()
            };
            history.undo(&dry_run_actor, &dry_run, &check_write)?;
            self.kill_processes(|process| processes.contains(&process.id));
        }
        Ok(history.undo(actor, options, &check_write)?)
    }

    /// Lists the processes of the undone turns and, for a rollback, of the turns still running.
    fn list_processes_to_stop(&self, options: &UndoOptions) -> Result<Vec<ProcessId>> {
        if options.dry_run || !self.processes.is_any_running() {
            return Ok(Vec::new());
        }
        let history = &self.project.history;
        let mut processes = history.list_processes_to_stop(&self.caller.actor, options)?;
        let UndoTarget::Rollback(target) = &options.target else {
            return Ok(processes);
        };

        let timeline = history.get_timeline(self.caller.session(), None)?;
        let find_index = |id: &CheckpointId| {
            timeline
                .checkpoints
                .iter()
                .position(|checkpoint| checkpoint.id == *id)
        };
        let target_index = target.as_ref().and_then(find_index);
        for turn in &timeline.turns {
            if turn.state == TurnState::Running && find_index(&turn.checkpoint) >= target_index {
                processes.extend_from_slice(&turn.processes);
            }
        }
        Ok(processes)
    }
}
