//! `session.move`: the source exports the session as a bundle, the destination imports it, and one
//! database write switches the session over.
//!
//! Until that write the session is at its source, and an interrupted move is aborted. The exception
//! is a merge into a device's files, which cannot be aborted: once it may have been sent, it is
//! retried until its outcome is known. `state` chooses each step, and `steps` performs it.

mod state;
mod steps;

use std::sync::Arc;
use std::time::Duration;

use ara_proto::hands::Action;
use ara_proto::method::session::{CLOUD, Move, MoveResponse, SessionState};
use ara_proto::method::work::TransactionResponse;
use ara_proto::{Code, Error, OperationId, Result, ResultExt, SessionId, limits};
use ara_store::{MoveDestination, MoveStage, Session, SessionMove, Store};
use tokio::task::JoinHandle;
use tracing::Instrument;

use self::state::{MoveEvent, MoveStep, choose_next_step};
use super::session_lookup::SessionLookup;
use super::worker_client::WorkerClient;
use super::{Infrastructure, Machines, Masks, Projects, Sessions};
use crate::locks::{Locks, SessionLock};
use crate::notifier::ChangeNotifier;

pub struct Moves {
    store: Arc<Store>,
    locks: Arc<Locks>,
    notifier: Arc<ChangeNotifier>,
    machines: Arc<Machines>,
    workers: Arc<WorkerClient>,
    projects: Arc<Projects>,
    sessions: Arc<Sessions>,
    masks: Arc<Masks>,
}

impl Moves {
    pub(super) fn new(
        base: &Infrastructure,
        machines: &Arc<Machines>,
        workers: &Arc<WorkerClient>,
        projects: &Arc<Projects>,
        sessions: &Arc<Sessions>,
        masks: &Arc<Masks>,
    ) -> Self {
        Self {
            store: base.store.clone(),
            locks: base.locks.clone(),
            notifier: base.notifier.clone(),
            machines: machines.clone(),
            workers: workers.clone(),
            projects: projects.clone(),
            sessions: sessions.clone(),
            masks: masks.clone(),
        }
    }

    /// Handles `session.move`.
    pub(super) async fn move_session(
        self: &Arc<Self>,
        session: &Session,
        params: Move,
    ) -> Result<MoveResponse> {
        let export = Action::ExportSession {
            include_files: false,
        };
        export.authorize(&session.author, &session.granted)?;
        let destination = self.resolve_destination(session, &params.target).await?;
        let moves = self.clone();
        let id = session.id.clone();
        // A separate task, because the move continues if the caller stops waiting.
        let task = async move { moves.start_move(&id, destination).await };
        let task = tokio::spawn(task.in_current_span());
        let wait_timeout = match params.wait {
            Some(_) => limits::clamp_wait(params.wait),
            None => Duration::MAX,
        };
        let mut is_done = false;
        let mut merge = None;
        if let Ok(joined) = tokio::time::timeout(wait_timeout, task).await {
            merge = joined.with_code(Code::Internal, "the move's task failed")??;
            is_done = true;
        }
        let mut response = MoveResponse {
            session: session.id.clone(),
            info: self.store.require_session(&session.id).await?.to_view(),
            done: is_done,
            changes: Vec::new(),
            more_changes: 0,
        };
        if let Some(merge) = merge {
            response.changes = merge.changes;
            response.more_changes = merge.more_changes;
        }
        Ok(response)
    }

    /// Resolves the `target` parameter. On a device, the project is identified by its name.
    async fn resolve_destination(
        &self,
        session: &Session,
        target: &str,
    ) -> Result<MoveDestination> {
        let name = &session.require_project()?.name;
        if target == CLOUD {
            return Ok(MoveDestination::Cloud);
        }
        let chosen = self
            .projects
            .choose_project(&session.user_id, Some(name), Some(target));
        let project = match chosen.await {
            Err(error) if error.code == Code::NoSuchProject => None,
            project => project?,
        };
        if let Some(project) = project
            && let Some(device) = project.device_id
        {
            return Ok(MoveDestination::Device {
                project: project.id,
                device,
            });
        }
        let message = format!("the device `{target:.100}` has no project `{name}`");
        Err(Error::new(Code::CannotMove, message)
            .at_parameter("target")
            .with_hint(format!(
                "On that device, run `ara project add DIR --name '{name}'`"
            )))
    }

    /// Moves the session to `destination`, and returns the merge if that is a device.
    async fn start_move(
        &self,
        id: &SessionId,
        destination: MoveDestination,
    ) -> Result<Option<TransactionResponse>> {
        let lock = self.locks.lock_session(id).await?;
        let session = self.store.require_session(id).await?;
        // An explicit move to a device replaces a planned move to the cloud.
        if get_stage(&session) == Some(MoveStage::Planned)
            && !matches!(destination, MoveDestination::Cloud)
        {
            self.abort_move(&lock).await?;
        }
        self.recover_move(&lock).await?;
        let session = self.store.require_session(id).await?;
        let is_at_destination = match &destination {
            MoveDestination::Cloud => session.is_in_cloud(),
            MoveDestination::Device { project, .. } => {
                !session.is_in_cloud() && session.get_project_id() == Some(project)
            }
        };
        if is_at_destination {
            return Ok(None);
        }
        let plan = SessionMove {
            from: session.location.get_target_kind(),
            to: destination,
            stage: MoveStage::Exporting,
            operation: OperationId::random(),
        };
        self.run_move(&lock, plan, MoveStep::Export).await
    }

    /// Returns the session once no move is in progress. Other calls must not use a moving session.
    pub(super) async fn wait_for_move(self: &Arc<Self>, id: &SessionId) -> Result<Arc<Session>> {
        let session = self.store.require_session(id).await?;
        if !session.is_moving() {
            return Ok(session);
        }
        // Wait for capacity outside the session lock. Under it, concurrent callers would each wait
        // for the full timeout in turn.
        if session.targets_cloud()
            && !session.is_in_cloud()
            && session.state == SessionState::Live
            && session.get_open_machine().is_none()
        {
            self.machines.wait_for_capacity(&session).await?;
        }
        let recovery = self.spawn_recovery(id.clone());
        let Ok(joined) = tokio::time::timeout(limits::MAX_WAIT, recovery).await else {
            let message = match &self.store.require_session(id).await?.progress {
                Some(progress) => format!("the session is still moving: {progress}"),
                None => "the session is still moving".to_owned(),
            };
            return Err(Error::new(Code::Moved, message));
        };
        joined.with_code(Code::Internal, "the move's task failed")??;
        self.store.require_session(id).await
    }

    /// Completes or aborts the moves that a stopped Hub left behind. A planned move of a live
    /// session is left for that session's next call.
    pub async fn recover_interrupted_moves(self: &Arc<Self>) -> Result<()> {
        for session in self.store.list_moving_sessions().await? {
            let is_planned = get_stage(&session) == Some(MoveStage::Planned);
            if is_planned && session.state == SessionState::Live {
                continue;
            }
            let is_unlocked = self.locks.try_lock_session(&session.id).await?.is_some();
            if is_unlocked {
                self.spawn_recovery(session.id);
            }
        }
        Ok(())
    }

    fn spawn_recovery(self: &Arc<Self>, id: SessionId) -> JoinHandle<Result<()>> {
        let moves = self.clone();
        let task = async move {
            let lock = moves.locks.lock_session(&id).await?;
            moves.recover_move(&lock).await
        };
        tokio::spawn(task.in_current_span())
    }

    /// Completes or aborts the move that the session has on record, if any.
    async fn recover_move(&self, lock: &SessionLock) -> Result<()> {
        let session = self.store.require_session(lock.session_id()).await?;
        let Some(plan) = session.get_move() else {
            return Ok(());
        };
        let event = MoveEvent::Recovered {
            source: plan.from,
            is_live: session.state == SessionState::Live,
        };
        let step = choose_next_step(Some(plan.stage), event);
        let Err(error) = self.run_move(lock, plan.clone(), step).await else {
            return Ok(());
        };
        // After a rejected merge the session stays at its source, and its next call can proceed there.
        let is_rejected = matches!(
            MoveEvent::from_error(&error),
            MoveEvent::Failed {
                may_have_run: false
            }
        );
        if step == MoveStep::RetryMerge && is_rejected {
            return Ok(());
        }
        Err(error)
    }
}

fn get_stage(session: &Session) -> Option<MoveStage> {
    session.get_move().map(|plan| plan.stage)
}
