//! The `run.*` methods, and the runs that this replica is driving.

mod caps;
mod events;
mod start;
mod supervision;

use std::collections::HashMap;
use std::sync::Arc;

use ara_proto::method::admin::AuditEvent;
use ara_proto::method::run::{self, Cancel};
use ara_proto::{Error, Result, RunId, SessionId};
use ara_store::{Run, not_found_error};
use parking_lot::Mutex;

use super::RunsDependencies;
use super::active_run::ActiveRun;
use crate::service::Caller;

/// Starts, resumes, reports and cancels runs.
pub struct Runs {
    dependencies: Arc<RunsDependencies>,
    active_runs: Mutex<HashMap<RunId, Arc<ActiveRun>>>,
}

impl Runs {
    pub fn new(dependencies: RunsDependencies) -> Arc<Self> {
        Arc::new(Self {
            dependencies: Arc::new(dependencies),
            active_runs: Mutex::default(),
        })
    }

    /// Counts the runs that this replica is driving.
    pub fn count_active(&self) -> usize {
        self.active_runs.lock().len()
    }

    /// Cancels the runs of `session_id` that this replica is driving, without waiting for them.
    pub fn cancel_in_session(&self, session_id: &SessionId) {
        for active_run in self.active_runs.lock().values() {
            if active_run.session_id == *session_id {
                active_run.cancellation.cancel();
            }
        }
    }

    /// Implements `run.cancel`. Admins pay for the model, so they may cancel any run, but they
    /// receive no prompt, answer or error of another user's.
    pub async fn cancel(self: &Arc<Self>, caller: &Caller, params: Cancel) -> Result<run::Run> {
        let may_cancel_any = caller.is_admin() && !caller.is_agent() && params.session.is_none();
        let run = match self
            .get_own_run(caller, &params.run, params.session.as_ref())
            .await
        {
            Ok(run) => self.cancel_and_audit(caller, run).await?,
            Err(error) if may_cancel_any => {
                let run = self
                    .dependencies
                    .store
                    .get_run(&params.run)
                    .await?
                    .ok_or(error)?;
                let run = self.cancel_and_audit(caller, run).await?;
                Run {
                    prompt: String::new(),
                    answer: None,
                    error: None,
                    ..run
                }
            }
            Err(error) => return Err(error),
        };
        self.build_run_view(run).await
    }

    /// Stops `run` unless it has finished, and returns its final row.
    async fn cancel_and_audit(self: &Arc<Self>, caller: &Caller, run: Run) -> Result<Run> {
        let store = &self.dependencies.store;
        if !run.state.is_terminal() {
            self.stop(&run.id).await?;
            let audit_event = AuditEvent {
                session: Some(run.session_id.clone()),
                ..caller.build_audit_event("run.cancel", &run.id)
            };
            store.record_audit_event(audit_event).await?;
        }
        Ok(store.get_run(&run.id).await?.unwrap_or(run))
    }

    /// Implements `run.list`: the newest runs in the sessions that `caller` may use.
    pub async fn list(&self, caller: &Caller, params: run::List) -> Result<Vec<run::Run>> {
        let RunsDependencies {
            store, sessions, ..
        } = &*self.dependencies;
        let mut views = Vec::new();
        for run in store.list_runs(&caller.user, params).await? {
            if sessions
                .get_own_session(caller, &run.session_id)
                .await
                .is_ok()
            {
                views.push(self.build_run_view(run).await?);
            }
        }
        Ok(views)
    }

    fn get_active_run(&self, run_id: &RunId) -> Option<Arc<ActiveRun>> {
        self.active_runs.lock().get(run_id).cloned()
    }

    /// Returns the run `run_id` if `caller` may use its session, which must be `session_id` if that
    /// is given. Otherwise fails with `NotFound`, so that the run's existence is not revealed.
    async fn get_own_run(
        &self,
        caller: &Caller,
        run_id: &RunId,
        session_id: Option<&SessionId>,
    ) -> Result<Run> {
        let RunsDependencies {
            store, sessions, ..
        } = &*self.dependencies;
        let Some(run) = store.get_run(run_id).await? else {
            return Err(run_not_found_error(run_id));
        };
        if session_id.is_some_and(|session_id| *session_id != run.session_id) {
            return Err(run_not_found_error(run_id));
        }
        match sessions.get_own_session(caller, &run.session_id).await {
            Ok(_) => Ok(run),
            Err(error) if error.is_transient() => Err(error),
            Err(_) => Err(run_not_found_error(run_id)),
        }
    }

    /// Converts a stored `run` to its API form.
    async fn build_run_view(&self, run: Run) -> Result<run::Run> {
        let machine = match &run.machine_id {
            Some(machine_id) => self.dependencies.store.get_machine(machine_id).await?,
            None => None,
        };
        Ok(run::Run {
            id: run.id.clone(),
            run: run.id,
            session: run.session_id,
            state: run.state,
            prompt: run.prompt,
            model: run.model,
            answer: run.answer,
            error: run.error,
            checkpoint: run.checkpoint,
            machine,
            usage: run.usage,
            started_at: run.started_at,
        })
    }
}

fn run_not_found_error(run_id: &RunId) -> Error {
    not_found_error("run", run_id, "run --list")
}
