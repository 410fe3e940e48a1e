//! Moving a session between targets, and shutting down its machine.

use std::time::Instant;

use ara_history::{BundleStore, ExportOptions, ImportOptions};
use ara_proto::hands::ShutdownStatus;
use ara_proto::method::work::TransactionResponse;
use ara_proto::{Error, Result};

use super::SessionActions;
use crate::operations::STOP_TIMEOUT;
use crate::permissions::WritePermissions;
use crate::shell::Shell;

impl SessionActions<'_> {
    /// Waits for the session's operations, stops its processes and writes its bundle. The caller's
    /// epoch already rejects new operations, so those in progress are the last.
    pub fn export_session(
        &self,
        store: &dyn BundleStore,
        shell: &Shell,
        include_files: bool,
    ) -> Result<()> {
        let session = self.caller.session();
        self.project.history.check_exportable(session)?;
        for operation in self.operations.list_all() {
            if operation.session == *session {
                operation.wait_for_completion();
            }
        }
        self.kill_processes(|process| process.session == *session);
        // A cloud sandbox saves every change to the bundle as it happens.
        if self.project.is_cloud_sandbox() {
            return Ok(());
        }

        let config = self.project.load_config()?;
        let options = ExportOptions {
            session,
            include_files,
            allowed_patterns: config.get_cloud_includes(),
            find_excludes_file: &|work_tree| shell.find_git_excludes_file(work_tree),
            log_length: 0,
        };
        Ok(self.project.history.export_session(store, &options)?)
    }

    /// Merges the session's bundle into the project.
    pub fn import_session(
        &self,
        store: &dyn BundleStore,
        ended: bool,
        different_project: bool,
    ) -> Result<TransactionResponse> {
        let config = self.project.load_config_for(self.caller)?;
        let permissions = WritePermissions::new(&self.project.workspace, &config, self.caller);
        let options = ImportOptions {
            actor: &self.caller.actor,
            ended,
            different_project,
            write_check: &|path| permissions.check_write(path, "session.move"),
            exemption: &|path, content| permissions.is_exempt(path, content),
        };
        Ok(self.project.history.import_session(store, &options)?)
    }

    pub fn interrupt_turns(&self) {
        self.operations
            .interrupt_session(self.caller.session(), self.caller.received_at);
    }

    /// Stops the session's turns and processes, and reports whether its machine can be reused.
    pub fn close_machine(&self, has_session_ended: bool) -> Result<ShutdownStatus> {
        let session = self.caller.session();
        let deadline = Instant::now() + STOP_TIMEOUT;
        let turns = self
            .operations
            .interrupt_session(session, self.caller.received_at);
        let have_processes_exited = self.kill_processes(|process| process.session == *session);
        let have_turns_completed = turns.iter().all(|turn| turn.wait_until(deadline));
        if has_session_ended {
            self.processes.remove_exited(session);
            // Ending a session may prune history, which must use the current retention settings.
            self.project.load_config_or_last_valid();
            self.project.history.end_session(session)?;
        }
        let Some(machine) = &self.caller.machine else {
            return Ok(ShutdownStatus::Clean);
        };

        let flush_result = self.project.history.flush();
        let reason = if !have_processes_exited {
            "a process is still alive".to_owned()
        } else if !have_turns_completed {
            "a turn has not finished".to_owned()
        } else if let Err(error) = flush_result {
            format!(
                "the journal was not flushed: {}",
                Error::from(error).message
            )
        } else {
            return Ok(self.machines.get_or_load(machine).get_shutdown_status());
        };
        Ok(ShutdownStatus::Unconfirmed { reason })
    }

    pub fn destroy_machine(&self) -> Result<()> {
        let Some(machine) = &self.caller.machine else {
            return Ok(());
        };
        self.kill_processes(|process| process.machine == *machine);
        self.machines.remove(machine)
    }
}
