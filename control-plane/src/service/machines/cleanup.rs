//! Expires, closes and destroys the machines that no session uses.

use std::sync::Arc;
use std::time::Duration;

use ara_proto::command::process::{self, ProcessStatus};
use ara_proto::hands::Action;
use ara_proto::method::fleet::{Machine, MachineState};
use ara_proto::method::session::SessionState;
use ara_proto::{Code, DeviceId, Result, Scopes, SessionId};
use ara_store::Session;

use super::state::MachineEvent;
use super::{MachineLease, Machines};
use crate::service::session_lookup::SessionLookup;
use crate::service::worker_client::{DispatchRequest, is_host_failure};
use crate::tasks::spawn_logged;

impl Machines {
    /// Discards every machine on a device that will never respond again.
    pub(in crate::service) async fn abandon_machines(
        &self,
        device: &DeviceId,
        reason: &str,
    ) -> Result<()> {
        let machines = self.store.list_undestroyed_machines(Some(device.clone()));
        for machine in machines.await? {
            let event = MachineEvent::Lost(reason.to_owned());
            self.apply_event(&machine.id, machine.state, event).await?;
            self.store.mark_machine_destroyed(&machine.id).await?;
        }
        Ok(())
    }

    /// Expires machines whose warm period has elapsed, closes idle sandboxes, and finishes the
    /// shutdowns that a stopped Hub left incomplete.
    pub async fn reconcile(self: &Arc<Self>) -> Result<()> {
        for machine in self.store.list_undestroyed_machines(None).await? {
            self.reconcile_machine(machine).await?;
        }
        self.spawn_destroy_machines(None);
        Ok(())
    }

    async fn reconcile_machine(self: &Arc<Self>, machine: Machine) -> Result<()> {
        let is_in_use = matches!(machine.state, MachineState::Starting | MachineState::Active);
        let is_orphaned = is_in_use && self.has_session_ended(&machine.session).await;
        let machines = self.clone();
        if is_orphaned || machine.state == MachineState::Closing {
            spawn_logged("close machine", async move {
                machines
                    .close_machine_if(&machine.session, needs_shutdown)
                    .await?;
                Ok(())
            });
            return Ok(());
        }
        let warm_period = self.timeouts.warm_period;
        if self.clock.now() <= machine.changed_at + warm_period {
            return Ok(());
        }
        self.apply_event(&machine.id, machine.state, MachineEvent::WarmPeriodElapsed)
            .await?;
        if is_in_use && machine.cloud {
            spawn_logged("close idle sandbox", async move {
                machines.close_if_idle(&machine.session, warm_period).await
            });
        }
        Ok(())
    }

    async fn has_session_ended(&self, id: &SessionId) -> bool {
        let session = self.store.require_live_session(id).await;
        session.is_err_and(|error| error.code == Code::NoSession)
    }

    /// Closes the session's sandbox if the session has been unused for `idle_timeout` and runs no
    /// process. Sessions live for days and would otherwise keep the pool full. The session's next
    /// call resumes the warm sandbox or gets a new one.
    pub(super) async fn close_if_idle(
        self: &Arc<Self>,
        id: &SessionId,
        idle_timeout: Duration,
    ) -> Result<()> {
        let session = self.store.require_session(id).await?;
        if session.is_moving() || self.clock.now() <= session.active_at + idle_timeout {
            return Ok(());
        }
        let Some(lease) = MachineLease::from_session(&session) else {
            return Ok(());
        };
        let action = Action::from_query(process::List {});
        // The Hub makes this query itself, and the session may lack the `read` scope.
        let request = DispatchRequest {
            scopes: Scopes::all(),
            ..DispatchRequest::new(&session, lease.target.clone(), &action)
        };
        let response = match self.workers.send(request).await {
            Err(error) if is_host_failure(&error) => {
                return self.mark_machine_lost(&lease, &error).await;
            }
            response => response?,
        };
        let process::ListResult { processes } = serde_json::from_slice(&response)?;
        let has_running_process = processes
            .iter()
            .any(|process| process.status == ProcessStatus::Running);
        if !has_running_process {
            let is_still_idle =
                |current: &Session| !current.is_moving() && current.active_at == session.active_at;
            self.close_machine_if(id, is_still_idle).await?;
        }
        Ok(())
    }

    /// Destroys the discarded and expired machines of `device`, or of every device if it is `None`.
    /// An offline device is skipped, and handled when it reconnects.
    pub(in crate::service) fn spawn_destroy_machines(self: &Arc<Self>, device: Option<DeviceId>) {
        let machines = self.clone();
        spawn_logged("destroy machines", async move {
            for machine in machines.store.list_undestroyed_machines(device).await? {
                machines.destroy_if_unusable(&machine).await?;
            }
            Ok(())
        });
    }

    async fn destroy_if_unusable(&self, machine: &Machine) -> Result<()> {
        let is_unusable = matches!(
            machine.state,
            MachineState::Discarded | MachineState::Expired
        );
        if !is_unusable || !self.workers.is_online(&machine.target).await {
            return Ok(());
        }
        let Some(session) = self.store.get_session(&machine.session).await? else {
            return Ok(());
        };
        let request = DispatchRequest::new(&session, machine.into(), &Action::DestroyMachine);
        match self.workers.send(request).await {
            // The next reconciliation retries.
            Err(error) if error.code != Code::NoSuchProject => Ok(()),
            _ => Ok(self.store.mark_machine_destroyed(&machine.id).await?),
        }
    }
}

fn needs_shutdown(session: &Session) -> bool {
    let machine_state = session.machine.as_ref().map(|machine| machine.state);
    session.state == SessionState::Ended || machine_state == Some(MachineState::Closing)
}
