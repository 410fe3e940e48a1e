//! Sending a run's calls through the same services as any other caller's, and waiting out a device
//! that is away.

use std::time::Duration;

use ara_proto::command::Query;
use ara_proto::method::SessionCall;
use ara_proto::method::run::RunState;
use ara_proto::method::work::{self, ApplyResponse};
use ara_proto::{Code, Error, Execution, Result, ResultExt, Scope};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use tokio::task::JoinHandle;
use tracing::Instrument;

use super::Driver;
use crate::service::Attempt;

/// How often a call to an unavailable device is retried. A device's reconnection also retries it.
const DEVICE_RETRY_INTERVAL: Duration = Duration::from_secs(15);

/// A session call with the attempt that identifies it across retries.
#[derive(Clone)]
pub struct ToolRequest {
    /// An error here means that the model's call was invalid. It becomes the call's result.
    pub call: Result<SessionCall>,
    pub attempt: Attempt,
}

pub enum ToolResponse {
    Apply(Box<ApplyResponse>),
    /// The JSON response of any other method.
    Json(Bytes),
}

pub type ToolTask = JoinHandle<Result<ToolResponse>>;

impl ToolRequest {
    pub fn new(call: Result<SessionCall>) -> Self {
        Self {
            call,
            attempt: Attempt::new(),
        }
    }

    pub fn for_query(query: impl Into<Query>) -> Self {
        Self::new(
            work::Query::from_typed(query)
                .map(SessionCall::Query)
                .map_err(Error::from),
        )
    }

    pub fn is_read_only(&self) -> bool {
        matches!(self.call, Ok(SessionCall::Query(_) | SessionCall::Diff(_)))
    }
}

impl Driver {
    /// Executes a request of the brain's own. Returns `None` if it fails in a way that the run survives.
    pub(super) async fn fetch<T: DeserializeOwned>(
        &mut self,
        request: ToolRequest,
    ) -> Result<Option<T>> {
        // A denied call would be audited as the agent's attempt.
        if request.is_read_only() && !self.get_live_session().await?.granted.allows(&Scope::Read) {
            return Ok(None);
        }
        let task = self.spawn_request(&request);
        Ok(match self.wait_for_response(&request, task).await? {
            Ok(ToolResponse::Json(json)) => serde_json::from_slice(&json).ok(),
            _ => None,
        })
    }

    /// Executes `request` in a separate task, so that cancelling the run never drops an operation
    /// that is partway through the queue.
    pub(super) fn spawn_request(&self, request: &ToolRequest) -> ToolTask {
        let ToolRequest { call, mut attempt } = request.clone();
        attempt.cancellation = Some(self.active_run.cancellation.clone());
        let dependencies = self.dependencies.clone();
        let session_id = self.run.session_id.clone();
        let run_id = self.run.id.clone();
        let has_checkpoint = self.run.checkpoint.is_some();
        let task = async move {
            let session = dependencies.sessions.get_live_session(&session_id).await?;
            match call? {
                SessionCall::Apply(apply) => {
                    let response = dependencies
                        .session_calls
                        .apply(&session, apply, attempt)
                        .await?;
                    // Stored by this task, so that a run that was cancelled meanwhile can be rolled back.
                    if !has_checkpoint {
                        dependencies
                            .store
                            .record_first_checkpoint(&run_id, &response.checkpoint)
                            .await?;
                    }
                    Ok(ToolResponse::Apply(Box::new(response)))
                }
                call => {
                    let json = dependencies
                        .session_calls
                        .execute(&session, call, attempt)
                        .await?;
                    Ok(ToolResponse::Json(json))
                }
            }
        };
        tokio::spawn(task.in_current_span())
    }

    /// Waits for `task`, and retries `request` while the session moves or its device is unavailable.
    /// Each retry has the same operation id, so the call runs at most once.
    ///
    /// The outer error ends the run. The inner error is reported to the model.
    pub(super) async fn wait_for_response(
        &mut self,
        request: &ToolRequest,
        mut task: ToolTask,
    ) -> Result<Result<ToolResponse>> {
        let notifier = self.dependencies.notifier.clone();
        let mut may_have_run = request.attempt.is_retry;
        loop {
            // Subscribe first, so that a reconnection during the call is not missed.
            let notified = notifier.notified();
            let response = self
                .active_run
                .run_until_cancelled(task)
                .await?
                .with_code(Code::Internal, "a tool call did not finish")?;
            match response {
                Err(error) if error.code == Code::Moved => {}
                Err(error) if is_device_unavailable(&error) => {
                    may_have_run |= error.execution == Execution::MayHaveRun;
                    self.wait_for_device(&error, notified).await?;
                }
                Err(error) if is_fatal_to_run(&error) => return Err(error),
                response => {
                    self.set_state(RunState::Running).await?;
                    return Ok(response);
                }
            }
            let mut retry = request.clone();
            retry.attempt.is_retry = may_have_run;
            task = self.spawn_request(&retry);
        }
    }

    /// Waits for `notified` or the retry interval. The run's state returns to `Running` early if the
    /// device is back, since the retried call may take long.
    async fn wait_for_device(
        &mut self,
        error: &Error,
        notified: impl Future<Output = ()>,
    ) -> Result<()> {
        self.set_state(RunState::WaitingForDevice).await?;
        let wait = tokio::time::timeout(DEVICE_RETRY_INTERVAL, notified);
        let _ = self.active_run.run_until_cancelled(wait).await?;
        let session = self.get_live_session().await?;
        if error.code != Code::DevicePaused
            && !session.is_in_cloud()
            && let Some(device_id) = session.get_device_id()
            && self.dependencies.queue.is_online(device_id).await
        {
            self.set_state(RunState::Running).await?;
        }
        Ok(())
    }
}

/// Returns whether the call can get a result once the device is back.
fn is_device_unavailable(error: &Error) -> bool {
    matches!(
        error.code,
        Code::DeviceOffline | Code::DevicePaused | Code::OutcomeUnknown
    )
}

/// Returns whether `error` would fail every call, so that the model cannot work around it.
fn is_fatal_to_run(error: &Error) -> bool {
    matches!(
        error.code,
        Code::WorkerNotTrusted
            | Code::DeviceRevoked
            | Code::AwaitingApproval
            | Code::NoSession
            | Code::NoSuchProject
            | Code::SandboxUnavailable
            | Code::SetupFailed
            | Code::NoCapacity
            | Code::FetchFailed
            | Code::Database
            | Code::HubUnreachable
            | Code::Internal
    )
}
