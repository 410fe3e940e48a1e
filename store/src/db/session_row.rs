//! The conversion of a `sessions` row, joined with its project and machine, to a [`Session`].

use ara_proto::method::session::Claim;
use ara_proto::{DeviceId, OperationId, ProjectId};
use serde::{Deserialize, Serialize};
use sqlx::any::AnyRow;

use crate::error::Result;
use crate::session::{
    Location, MachineAssignment, MoveDestination, MoveStage, ProjectBinding, ProjectDevice,
    Session, SessionMove, TargetKind,
};
use crate::sql::{FromRow, impl_json_column, read_column};

/// Selects the columns that [`Session`] is read from.
macro_rules! select_sessions_where {
    ($condition:literal) => {
        concat!(
            "SELECT s.*, u.name AS user_name, p.name AS project_name, p.setup_version, p.device_id,
                    (SELECT d.name FROM devices d WHERE d.id = p.device_id) AS device_name,
                    (SELECT d.ceiling FROM devices d WHERE d.id = p.device_id) AS scope_ceiling,
                    m.id AS assigned_machine, m.state AS machine_state, m.device_id AS machine_device,
                    m.project_id AS machine_project, m.cloud AS machine_in_cloud
             FROM sessions s JOIN users u ON u.id = s.user_id LEFT JOIN projects p ON p.id = s.project_id
             LEFT JOIN machines m ON m.id = s.machine_id AND m.session_id = s.id WHERE ",
            $condition
        )
    };
}

pub(super) use select_sessions_where;

/// The JSON in `sessions.moving`. The source of the move is in `sessions.in_cloud`.
#[derive(Serialize, Deserialize)]
pub struct StoredMove {
    /// `None` for the cloud.
    to: Option<(ProjectId, DeviceId)>,
    stage: MoveStage,
    operation: OperationId,
}

impl_json_column!(StoredMove);

impl From<&SessionMove> for StoredMove {
    fn from(pending: &SessionMove) -> Self {
        let to = match &pending.to {
            MoveDestination::Cloud => None,
            MoveDestination::Device { project, device } => Some((project.clone(), device.clone())),
        };
        Self {
            to,
            stage: pending.stage,
            operation: pending.operation.clone(),
        }
    }
}

impl FromRow for Session {
    fn from_row(row: &AnyRow) -> Result<Self> {
        let claims: Option<Vec<Claim>> = read_column(row, "claims")?;
        Ok(Self {
            id: read_column(row, "id")?,
            user_id: read_column(row, "user_id")?,
            user_name: read_column(row, "user_name")?,
            token_id: read_column(row, "token_id")?,
            author: read_column(row, "author")?,
            created_by_agent: read_column(row, "marked")?,
            label: read_column(row, "label")?,
            requested: read_column(row, "requested")?,
            granted: read_column(row, "granted")?,
            denied: read_column(row, "denied")?,
            approved_by: read_column(row, "approved_by")?,
            epoch: read_column(row, "epoch")?,
            project: read_project(row)?,
            location: read_location(row)?,
            machine: read_machine(row)?,
            progress: read_column(row, "progress")?,
            state: read_column(row, "state")?,
            has_changes: read_column(row, "worked")?,
            claims: claims.unwrap_or_default(),
            editor_state: read_column(row, "in_hand")?,
            began_at: read_column(row, "began_at")?,
            active_at: read_column(row, "active_at")?,
        })
    }
}

fn read_project(row: &AnyRow) -> Result<Option<ProjectBinding>> {
    let Some(id) = read_column(row, "project_id")? else {
        return Ok(None);
    };
    Ok(Some(ProjectBinding {
        id,
        name: read_column(row, "project_name")?,
        setup_version: read_column(row, "setup_version")?,
        device: read_device(row)?,
    }))
}

fn read_device(row: &AnyRow) -> Result<Option<ProjectDevice>> {
    let Some(id) = read_column(row, "device_id")? else {
        return Ok(None);
    };
    Ok(Some(ProjectDevice {
        id,
        name: read_column(row, "device_name")?,
        scope_ceiling: read_column(row, "scope_ceiling")?,
    }))
}

fn read_location(row: &AnyRow) -> Result<Location> {
    let target_kind: TargetKind = read_column(row, "in_cloud")?;
    let Some(stored) = read_column::<Option<StoredMove>>(row, "moving")? else {
        return Ok(target_kind.into());
    };
    let to = match stored.to {
        Some((project, device)) => MoveDestination::Device { project, device },
        None => MoveDestination::Cloud,
    };
    Ok(Location::Moving(SessionMove {
        from: target_kind,
        to,
        stage: stored.stage,
        operation: stored.operation,
    }))
}

fn read_machine(row: &AnyRow) -> Result<Option<MachineAssignment>> {
    let Some(id) = read_column(row, "assigned_machine")? else {
        return Ok(None);
    };
    Ok(Some(MachineAssignment {
        id,
        state: read_column(row, "machine_state")?,
        device: read_column(row, "machine_device")?,
        project: read_column(row, "machine_project")?,
        target_kind: read_column(row, "machine_in_cloud")?,
    }))
}
