//! Routes an admitted action to the module that implements it.

use ara_proto::Result;
use ara_proto::hands::Action;

use super::Worker;
use crate::actions::{SessionActions, UndoMethod};
use crate::caller::Caller;
use crate::operations::RunningOperation;
use crate::query::{QueryHandler, ResponseFormat};
use crate::response::serialize_response;
use crate::turn::TurnRunner;

impl Worker {
    /// Runs `action`, and returns its response as JSON. A turn reports its progress to `operation`.
    pub(super) fn dispatch_action(
        &self,
        caller: &Caller,
        action: Action,
        operation: &RunningOperation,
    ) -> Result<Vec<u8>> {
        let history = &self.project.history;
        let secrets = &*self.secrets;
        let actions = SessionActions {
            project: &self.project,
            operations: &self.operations,
            processes: &self.processes,
            machines: &self.machines,
            caller,
        };
        let undo =
            |method, options| serialize_response(secrets, actions.undo_changes(method, &options)?);

        match action {
            Action::Apply(request) => {
                let runner = TurnRunner {
                    project: &self.project,
                    secrets,
                    machines: &self.machines,
                    processes: &self.processes,
                    shell: &self.shell,
                };
                runner.run_turn(caller, &request, operation)
            }
            Action::Query { query, branch, raw } => {
                let handler = QueryHandler {
                    project: &self.project,
                    secrets,
                    operations: &self.operations,
                    processes: &self.processes,
                    scanner: &self.scanner,
                    caller,
                    branch: branch.as_ref(),
                };
                let format = if raw {
                    ResponseFormat::Raw
                } else {
                    ResponseFormat::Json
                };
                handler.run_query(query, format)
            }
            Action::Overview => serialize_response(secrets, self.project.build_overview()?),
            Action::Checkpoint(params) => serialize_response(
                secrets,
                history.create_checkpoint(&caller.actor, params.label)?,
            ),
            Action::Diff(params) => {
                let changes =
                    history.get_diff(caller.session(), &params, &secrets.build_detector())?;
                serialize_response(secrets, changes)
            }
            Action::Timeline { cursor } => serialize_response(
                secrets,
                history.get_timeline(caller.session(), cursor.as_deref())?,
            ),
            Action::Rollback(params) => undo(UndoMethod::Rollback, params.into()),
            Action::Revert(params) => undo(UndoMethod::Revert, params.into()),
            Action::Undo(params) => undo(UndoMethod::Undo, params.into()),
            Action::Redo(params) => undo(UndoMethod::Redo, params.into()),
            Action::Branch(params) => {
                serialize_response(secrets, history.open_branch(&caller.actor, params.why)?)
            }
            Action::Submit(params) => serialize_response(secrets, actions.submit_branch(&params)?),
            Action::Discard(params) => {
                serialize_response(secrets, actions.discard_branch(&params.branch)?)
            }
            Action::ExportSession { include_files } => {
                actions.export_session(
                    &self.open_bundle_store(caller),
                    &self.shell,
                    include_files,
                )?;
                serialize_response(secrets, ())
            }
            Action::ImportSession {
                ended,
                different_project,
            } => {
                let store = self.open_bundle_store(caller);
                serialize_response(
                    secrets,
                    actions.import_session(&store, ended, different_project)?,
                )
            }
            Action::Interrupt => {
                actions.interrupt_turns();
                serialize_response(secrets, ())
            }
            Action::Close { ended } => serialize_response(secrets, actions.close_machine(ended)?),
            Action::DestroyMachine => {
                actions.destroy_machine()?;
                serialize_response(secrets, ())
            }
        }
    }
}
