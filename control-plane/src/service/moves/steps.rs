//! Performs the steps that the state machine of a move chooses.

use ara_proto::Result;
use ara_proto::hands::Action;
use ara_proto::method::session::SessionState;
use ara_proto::method::work::TransactionResponse;
use ara_store::{Location, MoveDestination, MoveStage, Session, SessionMove, TargetKind};

use super::state::{MoveEvent, MoveStep, choose_next_step};
use super::{Moves, get_stage};
use crate::locks::SessionLock;
use crate::service::audit::build_action_event;
use crate::service::session_lookup::SessionLookup;
use crate::service::worker_client::{
    DispatchRequest, DispatchTarget, explain_scope_ceiling, is_host_failure,
};
use crate::service::{Attempt, MachineLease};

/// The result of a successful import.
struct Import {
    /// The session as it is at its destination, not yet stored.
    session: Session,
    merge: Option<TransactionResponse>,
}

impl Moves {
    /// Runs the state machine from `step` to its end, and returns the merge if there was one.
    #[tracing::instrument(
        level = "debug",
        name = "move",
        skip_all,
        fields(operation = %plan.operation, session = %lock.session_id())
    )]
    pub(super) async fn run_move(
        &self,
        lock: &SessionLock,
        plan: SessionMove,
        mut step: MoveStep,
    ) -> Result<Option<TransactionResponse>> {
        let id = lock.session_id();
        let mut outcome: Result<Option<Import>> = Ok(None);
        loop {
            tracing::debug!(?step, "running a step of the move");
            outcome = match step {
                MoveStep::Export => {
                    // A failure here precedes any change, so there is nothing to release.
                    self.begin_move(lock, &plan).await?;
                    self.export_session(lock, &plan).await.map(|()| None)
                }
                MoveStep::StartSandbox | MoveStep::Merge | MoveStep::RetryMerge => {
                    self.import_session(lock, &plan, step).await.map(Some)
                }
                MoveStep::Commit => return self.commit_move(outcome?).await,
                MoveStep::Suspend => {
                    let progress = "waiting for the device to report whether it has merged";
                    self.set_progress(lock, progress).await?;
                    let hint = "Wake the device. The session's next call completes the move";
                    return outcome.map(|_| None).map_err(|error| error.with_hint(hint));
                }
                MoveStep::Replan => {
                    self.release_destination(lock).await?;
                    return outcome.map(|_| None);
                }
                MoveStep::Abort => {
                    self.abort_move(lock).await?;
                    return outcome.map(|_| None);
                }
            };
            step = match &outcome {
                Ok(None) => {
                    let destination = plan.to.get_target_kind();
                    choose_next_step(Some(plan.stage), MoveEvent::Exported { destination })
                }
                Ok(Some(_)) => choose_next_step(Some(plan.stage), MoveEvent::Imported),
                // The failure may have been in the write of the stage, so the stored one decides.
                Err(error) => {
                    let stored_stage = get_stage(&*self.store.require_session(id).await?);
                    choose_next_step(stored_stage, MoveEvent::from_error(error))
                }
            };
        }
    }

    /// Records the move and raises the session's epoch, which fences off every call sent before.
    async fn begin_move(&self, lock: &SessionLock, plan: &SessionMove) -> Result<()> {
        let id = lock.session_id();
        if plan.to.get_target_kind() == TargetKind::Cloud {
            let session = self.store.require_session(id).await?;
            self.machines.wait_for_capacity(&session).await?;
            self.store.require_live_session(id).await?;
        }
        Ok(self.store.begin_move(id, plan).await?)
    }

    async fn export_session(&self, lock: &SessionLock, plan: &SessionMove) -> Result<()> {
        let session = self.store.require_session(lock.session_id()).await?;
        let lease = MachineLease::from_session(&session);
        // A sandbox stores each turn in the bundle before it acknowledges it, so a cloud session
        // without a sandbox has nothing to export.
        if lease.is_some() || !session.is_in_cloud() {
            self.set_progress(lock, "finishing its turns").await?;
            let target = match &lease {
                Some(lease) => lease.target.clone(),
                None => DispatchTarget::for_project_directory(&session)?,
            };
            let action = Action::ExportSession {
                include_files: plan.to.get_target_kind() == TargetKind::Cloud,
            };
            let request = DispatchRequest::new(&session, target, &action);
            if let Err(error) = self.workers.send(request).await {
                match &lease {
                    Some(lease) if session.is_in_cloud() && is_host_failure(&error) => {
                        self.machines.mark_machine_lost(lease, &error).await?;
                    }
                    _ => return Err(error),
                }
            }
        }
        let session = self.store.require_session(lock.session_id()).await?;
        self.machines.close_open_machine(lock, &session).await?;
        Ok(())
    }

    async fn import_session(
        &self,
        lock: &SessionLock,
        plan: &SessionMove,
        step: MoveStep,
    ) -> Result<Import> {
        if step == MoveStep::Merge {
            let importing = SessionMove {
                stage: MoveStage::Importing,
                ..plan.clone()
            };
            self.store
                .update_move(lock.session_id(), &importing)
                .await?;
        }
        let stored = self.store.require_session(lock.session_id()).await?;
        let mut session = Session::clone(&stored);
        session.location = Location::from(plan.to.get_target_kind());
        let MoveDestination::Device { project, .. } = &plan.to else {
            self.start_sandbox(lock, &session).await?;
            return Ok(Import {
                session,
                merge: None,
            });
        };
        let different_project = session.get_project_id() != Some(project);
        if different_project {
            // The session keeps only the scopes that policy would give it in that project.
            let project = self
                .projects
                .require_project(&session.user_id, Some(project.as_str()))
                .await?;
            session.requested = Some(session.granted.clone());
            self.sessions
                .bind_project(&mut session, Some(&project))
                .await?;
        }
        let action = Action::ImportSession {
            ended: session.state == SessionState::Ended,
            different_project,
        };
        let attempt = Attempt {
            is_retry: step == MoveStep::RetryMerge,
            ..Attempt::for_operation(plan.operation.clone())
        };
        let merge = self.merge_bundle(lock, &session, &action, attempt).await?;
        Ok(Import {
            session,
            merge: Some(merge),
        })
    }

    async fn start_sandbox(&self, lock: &SessionLock, session: &Session) -> Result<()> {
        self.set_progress(lock, "starting a sandbox").await?;
        let lease = self.machines.assign_machine(lock, session).await?;
        let request = DispatchRequest::new(session, lease.target.clone(), &Action::Overview);
        self.machines.send_to_machine(&lease, request).await?;
        Ok(())
    }

    async fn merge_bundle(
        &self,
        lock: &SessionLock,
        session: &Session,
        action: &Action,
        attempt: Attempt,
    ) -> Result<TransactionResponse> {
        self.set_progress(lock, "merging").await?;
        let mask = self.masks.get_mask(session).await?;
        let audit_event = build_action_event(session, action, &attempt, &mask);
        let build_request = |target| DispatchRequest {
            attempt,
            audit_event: Some(audit_event),
            ..DispatchRequest::new(session, target, action)
        };
        let response = match session.state {
            SessionState::Live => {
                let lease = self.machines.assign_machine(lock, session).await?;
                let request = build_request(lease.target.clone());
                self.machines.send_to_machine(&lease, request).await
            }
            SessionState::Ended => {
                let target = DispatchTarget::for_project_directory(session)?;
                self.workers.send(build_request(target)).await
            }
        };
        let response = response.map_err(|error| explain_scope_ceiling(&session.granted, error))?;
        Ok(serde_json::from_slice(&response)?)
    }

    async fn commit_move(&self, import: Option<Import>) -> Result<Option<TransactionResponse>> {
        let Some(Import { session, merge }) = import else {
            return Ok(None);
        };
        self.store.finish_move(&session).await?;
        if !session.is_in_cloud() {
            self.store.delete_bundle_log(&session.id).await?;
        }
        self.notifier.notify_all();
        let target = session.to_view().target.unwrap_or_default();
        let event = session.build_audit_event("session.move", target);
        self.store.record_audit_event(event).await?;
        Ok(merge)
    }

    pub(super) async fn abort_move(&self, lock: &SessionLock) -> Result<()> {
        self.release_destination(lock).await?;
        Ok(self.store.clear_move(lock.session_id()).await?)
    }

    /// Closes a machine that the move started at its destination, and deletes a partial bundle.
    async fn release_destination(&self, lock: &SessionLock) -> Result<()> {
        let id = lock.session_id();
        let session = self.store.require_session(id).await?;
        if let Some(machine) = session.get_open_machine() {
            let is_at_source = machine.target_kind == session.location.get_target_kind()
                && session.get_project_id() == Some(&machine.project);
            if !is_at_source {
                self.machines.close_open_machine(lock, &session).await?;
            }
        }
        if !session.is_in_cloud() {
            self.store.delete_bundle_log(id).await?;
        }
        Ok(self.store.set_move_progress(id, None).await?)
    }

    async fn set_progress(&self, lock: &SessionLock, progress: &str) -> Result<()> {
        let progress = Some(progress.to_owned());
        Ok(self
            .store
            .set_move_progress(lock.session_id(), progress)
            .await?)
    }
}
