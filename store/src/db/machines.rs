//! Machines.

use ara_proto::method::fleet::{Machine, MachineRef, MachineState};
use ara_proto::{DeviceId, MachineId, UserId};

use super::Store;
use crate::error::Result;
use crate::session::Session;
use crate::sql::{impl_from_row, sql};

impl_from_row!(Machine {
    id, session = "session_id", target = "device_id", device_name, project = "project_id", cloud, state, reason,
    changed_at,
});
impl_from_row!(MachineRef { id, state, reason });

macro_rules! select_machines_where {
    ($condition:literal) => {
        concat!(
            "SELECT m.*, (SELECT d.name FROM devices d WHERE d.id = m.device_id) AS device_name
             FROM machines m JOIN projects p ON p.id = m.project_id WHERE ",
            $condition
        )
    };
}

impl Store {
    /// Inserts a machine on `device`, with the project and target kind of `session`, and assigns it to `session`.
    pub async fn insert_machine(
        &self,
        machine: &MachineRef,
        session: &Session,
        device: &DeviceId,
    ) -> Result<()> {
        let insert = sql!(
            "INSERT INTO machines (id, session_id, project_id, scopes, setup_version, state, reason, scrapped, changed_at,
                                   device_id, cloud)
             VALUES ($1, $2, $3, $4, $5, $6, $7, 0, $8, $9, $10)",
            machine.id, session.id, session.get_project_id().cloned(), session.granted, session.get_setup_version(),
            machine.state, machine.reason, self.clock.now(), device, session.location.get_target_kind()
        );
        insert.execute(&self.pool).await?;
        self.assign_machine(&machine.id, session).await
    }

    /// Assigns `machine` to `session`, and records the session's scopes, because a machine is reused only with the
    /// scopes that it last had.
    pub async fn assign_machine(&self, machine: &MachineId, session: &Session) -> Result<()> {
        let update_machine = "UPDATE machines SET session_id = $2, scopes = $3 WHERE id = $1";
        sql!(update_machine, machine, session.id, session.granted)
            .execute(&self.pool)
            .await?;
        let update_session = "UPDATE sessions SET machine_id = $1 WHERE id = $2";
        sql!(update_session, machine, session.id)
            .execute(&self.pool)
            .await?;
        // The machine's previous session has changed too.
        self.session_cache.invalidate_all();
        Ok(())
    }

    /// Sets a machine's state and reason to those of `to`. Returns false if its state is no longer `from`.
    pub async fn transition_machine(&self, from: MachineState, to: &MachineRef) -> Result<bool> {
        let update = sql!(
            "UPDATE machines SET state = $3, reason = $4, changed_at = $5 WHERE id = $1 AND state = $2 RETURNING session_id",
            to.id,
            from,
            to.state,
            to.reason,
            self.clock.now()
        );
        let Some(session) = update.fetch_optional(&self.pool).await? else {
            return Ok(false);
        };
        self.session_cache.invalidate(&session);
        Ok(true)
    }

    pub async fn get_machine(&self, id: &MachineId) -> Result<Option<MachineRef>> {
        sql!("SELECT * FROM machines WHERE id = $1", id)
            .fetch_optional(&self.pool)
            .await
    }

    /// Returns the warm or closing machines that `session` could reuse: its own first, then the most recent.
    pub async fn list_reusable_machines(&self, session: &Session) -> Result<Vec<Machine>> {
        let text = select_machines_where!(
            "state IN ('warm', 'closing') AND project_id = $1 AND scopes = $2 AND m.setup_version = $3 AND cloud = $5
             ORDER BY session_id = $4 DESC, changed_at DESC LIMIT 16"
        );
        let select = sql!(
            text,
            session.get_project_id().cloned(),
            session.granted,
            session.get_setup_version(),
            session.id,
            session.location.get_target_kind()
        );
        select.fetch_all(&self.pool).await
    }

    /// Returns the machines that occupy a sandbox on a pool host, oldest first.
    pub async fn list_cloud_machines(&self) -> Result<Vec<Machine>> {
        let select = select_machines_where!(
            "state IN ('starting', 'active', 'closing', 'warm') AND cloud = 1 ORDER BY changed_at"
        );
        sql!(select).fetch_all(&self.pool).await
    }

    /// Returns the most recently changed machines of `user`, or of all users.
    pub async fn list_machines(&self, user: Option<UserId>) -> Result<Vec<Machine>> {
        let select = select_machines_where!(
            "user_id = COALESCE($1, user_id) ORDER BY changed_at DESC LIMIT 1000"
        );
        sql!(select, user).fetch_all(&self.pool).await
    }

    /// Returns the machines that may still have files or processes on `device`, or on any device.
    pub async fn list_undestroyed_machines(
        &self,
        device: Option<DeviceId>,
    ) -> Result<Vec<Machine>> {
        let select = match device {
            Some(device) => sql!(
                select_machines_where!("scrapped = 0 AND m.device_id = $1"),
                device
            ),
            None => sql!(select_machines_where!("scrapped = 0")),
        };
        select.fetch_all(&self.pool).await
    }

    pub async fn mark_machine_destroyed(&self, id: &MachineId) -> Result<()> {
        sql!("UPDATE machines SET scrapped = 1 WHERE id = $1", id)
            .execute(&self.pool)
            .await
    }
}
