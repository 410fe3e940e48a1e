//! Projects, with their setups and secrets.

use ara_proto::device::{RegisteredProject, SettingsReport};
use ara_proto::method::fleet::Secret;
use ara_proto::method::session::CLOUD;
use ara_proto::{DeviceId, ProjectId, Scopes, UserId};
use sqlx::AnyConnection;

use super::Store;
use super::audit::AuditedTransaction;
use super::devices::{Device, EnrollmentStatus};
use super::policies::inherit_firm_rules;
use crate::error::{Result, StoreError};
use crate::session::{ProjectBinding, ProjectDevice};
use crate::sql::{impl_from_row, sql};
use crate::vault::Sealed;

/// A directory on a device, or a git repository.
#[derive(Clone, Debug)]
pub struct Project {
    pub id: ProjectId,
    pub name: String,
    pub path: String,
    /// `None` for a git repository. The next three fields then describe the cloud: enrolled, with every scope.
    pub device_id: Option<DeviceId>,
    pub device_name: String,
    pub enrollment_status: EnrollmentStatus,
    pub scope_ceiling: Scopes,
    pub sealed_origin: Option<Sealed>,
    pub sealed_setup: Option<Sealed>,
    pub setup_version: u64,
}

impl_from_row!(Project {
    id, name, path, device_id, device_name, enrollment_status = "standing", scope_ceiling = "ceiling",
    sealed_origin, sealed_setup, setup_version,
});

impl From<&Project> for ProjectBinding {
    fn from(project: &Project) -> Self {
        Self {
            id: project.id.clone(),
            name: project.name.clone(),
            setup_version: project.setup_version,
            device: project.device_id.clone().map(|id| ProjectDevice {
                id,
                name: project.device_name.clone(),
                scope_ceiling: project.scope_ceiling.clone(),
            }),
        }
    }
}

#[derive(Clone, Debug)]
pub struct SealedSecret {
    pub name: String,
    pub sealed_value: Sealed,
}

struct SetupTransfer {
    from: ProjectId,
    to: ProjectId,
}

struct DeviceSettings {
    scope_ceiling: Scopes,
    paused: bool,
    revision: u64,
}

impl_from_row!(SealedSecret { name, sealed_value });
impl_from_row!(SetupTransfer { from = "old_id", to = "new_id" });
impl_from_row!(DeviceSettings { scope_ceiling = "ceiling", paused, revision = "reported" });
impl_from_row!(RegisteredProject { id, name, path });
impl_from_row!(Secret {
    id,
    project,
    name,
    changed_at
});

/// Moves the setup and secrets of each replaced project of `user` to its successor, unless that has its own.
///
/// A directory that is added again, or added on the device that replaces a revoked one, is a new project with the same
/// path. Secrets cannot be read back, so its owner could not copy them.
pub(super) async fn transfer_setups(connection: &mut AnyConnection, user: &UserId) -> Result<()> {
    let select = sql!(
        "SELECT MAX(old_project.id) AS old_id, MIN(new_project.id) AS new_id
         FROM projects old_project JOIN devices old_device ON old_device.id = old_project.device_id
         JOIN projects new_project ON new_project.user_id = $1 AND new_project.path = old_project.path
         JOIN devices new_device ON new_device.id = new_project.device_id
         WHERE old_project.user_id = $1 AND old_project.setup_version > 0
         AND (old_project.removed = 1 AND new_device.id = old_device.id OR old_device.standing = 'revoked')
         AND new_project.setup_version = 0 AND new_project.removed = 0 AND new_device.standing <> 'revoked'
         GROUP BY old_project.path",
        user
    );
    for SetupTransfer { from, to } in select.fetch_all(&mut *connection).await? {
        let copy_setup = sql!(
            "UPDATE projects SET setup_version = 1, sealed_setup = (SELECT sealed_setup FROM projects WHERE id = $1)
             WHERE id = $2 AND setup_version = 0",
            from, to
        );
        // A concurrent transaction may have given the new project a setup.
        if copy_setup.execute_and_count(&mut *connection).await? == 0 {
            continue;
        }
        let move_secrets = "UPDATE secrets SET project_id = $2 WHERE project_id = $1";
        sql!(move_secrets, from, to)
            .execute(&mut *connection)
            .await?;
        let clear_setup =
            "UPDATE projects SET setup_version = 0, sealed_setup = NULL WHERE id = $1";
        sql!(clear_setup, from).execute(&mut *connection).await?;
    }
    Ok(())
}

/// Makes `projects` the only projects of `device`, and returns those that it had before.
async fn replace_device_projects(
    connection: &mut AnyConnection,
    device: &Device,
    projects: &[RegisteredProject],
) -> Result<Vec<RegisteredProject>> {
    let mark_removed = "UPDATE projects SET removed = 1 WHERE device_id = $1 AND removed = 0 RETURNING id, name, path";
    let previous: Vec<RegisteredProject> = sql!(mark_removed, device.id)
        .fetch_all(&mut *connection)
        .await?;
    let mut has_new_project = false;
    for project in projects {
        if !previous.contains(project) {
            has_new_project = true;
            inherit_firm_rules(connection, &device.user_id, project).await?;
        }
        // The WHERE clause keeps a device from taking over another device's project by reporting its id.
        let upsert = sql!(
            "INSERT INTO projects (id, user_id, device_id, name, path, removed, setup_version)
             VALUES ($1, $2, $3, $4, $5, 0, 0)
             ON CONFLICT (id) DO UPDATE SET name = $4, path = $5, removed = 0 WHERE projects.device_id = $3",
            project.id, device.user_id, device.id, project.name, project.path
        );
        upsert.execute(&mut *connection).await?;
    }
    if has_new_project {
        transfer_setups(connection, &device.user_id).await?;
    }
    Ok(previous)
}

impl Store {
    /// Updates the Hub's copy of the settings of `device`, and returns the previous copy. A report with an older
    /// revision changes nothing, and is returned as it is.
    pub async fn apply_settings_report(
        &self,
        device: &Device,
        report: &SettingsReport,
    ) -> Result<SettingsReport> {
        let mut tx = self.pool.begin().await?;
        // The no-op update locks the row, because the agent and its owner's command often report at the same time.
        let lock_row =
            "UPDATE devices SET paused = paused WHERE id = $1 RETURNING ceiling, paused, reported";
        let previous: DeviceSettings = sql!(lock_row, device.id)
            .fetch_optional(&mut *tx)
            .await?
            .ok_or_else(|| StoreError::not_found("device", &device.id, "device list"))?;
        if report.revision < previous.revision {
            return Ok(report.clone());
        }
        let update = sql!(
            "UPDATE devices SET ceiling = $2, paused = $3, reported = $4 WHERE id = $1",
            device.id,
            report.ceiling,
            report.paused,
            report.revision
        );
        update.execute(&mut *tx).await?;
        let previous_projects = replace_device_projects(&mut tx, device, &report.projects).await?;
        tx.commit().await?;
        self.invalidate_caches();
        Ok(SettingsReport {
            revision: previous.revision,
            projects: previous_projects,
            ceiling: previous.scope_ceiling,
            paused: previous.paused,
        })
    }

    pub async fn list_projects(&self, user: &UserId) -> Result<Vec<Project>> {
        let select = sql!(
            "SELECT p.*, COALESCE(d.name, $2) AS device_name, COALESCE(standing, $3) AS standing, COALESCE(ceiling, $4) AS ceiling
             FROM projects p LEFT JOIN devices d ON d.id = p.device_id
             WHERE p.user_id = $1 AND removed = 0 ORDER BY p.name, device_name",
            user, CLOUD, EnrollmentStatus::Enrolled, Scopes::all()
        );
        select.fetch_all(&self.pool).await
    }

    pub async fn list_secret_names(&self, user: &UserId) -> Result<Vec<Secret>> {
        let select = sql!(
            "SELECT p.name || '/' || s.name AS id, p.name AS project, s.name, changed_at
             FROM secrets s JOIN projects p ON p.id = s.project_id LEFT JOIN devices d ON d.id = p.device_id
             WHERE p.user_id = $1 AND removed = 0 AND COALESCE(standing, '') <> 'revoked' ORDER BY 1",
            user
        );
        select.fetch_all(&self.pool).await
    }

    pub async fn list_secrets(&self, project: &ProjectId) -> Result<Vec<SealedSecret>> {
        sql!("SELECT * FROM secrets WHERE project_id = $1", project)
            .fetch_all(&self.pool)
            .await
    }

    /// Records that `device` has received the secret `secret_name`, which must be replaced if the device is lost.
    pub async fn record_secret_pull(&self, device: &DeviceId, secret_name: &str) -> Result<()> {
        let insert =
            "INSERT INTO secret_pulls (device_id, secret) VALUES ($1, $2) ON CONFLICT DO NOTHING";
        sql!(insert, device, secret_name).execute(&self.pool).await
    }

    pub async fn list_pulled_secrets(&self, device: &DeviceId) -> Result<Vec<String>> {
        let select = "SELECT secret FROM secret_pulls WHERE device_id = $1 ORDER BY 1";
        sql!(select, device).fetch_all(&self.pool).await
    }
}

impl AuditedTransaction<'_> {
    /// Adds or updates a git repository. `origin` is part of the setup, so `setup_version` starts at 1.
    pub async fn set_repository(
        &mut self,
        user: &UserId,
        name: &str,
        path: &str,
        origin: &Sealed,
    ) -> Result<ProjectId> {
        let upsert = sql!(
            "INSERT INTO projects (id, user_id, name, path, sealed_origin, removed, setup_version) VALUES ($1, $2, $3, $4, $5, 0, 1)
             ON CONFLICT (user_id, name) WHERE device_id IS NULL
             DO UPDATE SET path = $4, sealed_origin = $5, removed = 0, setup_version = projects.setup_version + 1 RETURNING id",
            ProjectId::random(), user, name, path, origin
        );
        let id = upsert.fetch_optional(&mut *self.tx).await?;
        id.ok_or(StoreError::MissingRow { table: "projects" })
    }

    /// Removes a git repository with its secrets and persistent grants. The next repository of that name reuses the
    /// row, and must not inherit them.
    pub async fn remove_repository(
        &mut self,
        user: &UserId,
        name_or_id: &str,
    ) -> Result<Option<ProjectId>> {
        let update = "UPDATE projects SET removed = 1, sealed_origin = NULL, sealed_setup = NULL
                      WHERE user_id = $1 AND $2 IN (name, id) AND device_id IS NULL AND removed = 0 RETURNING id";
        let removed: Option<ProjectId> = sql!(update, user, name_or_id)
            .fetch_optional(&mut *self.tx)
            .await?;
        if let Some(id) = &removed {
            sql!("DELETE FROM secrets WHERE project_id = $1", id)
                .execute(&mut *self.tx)
                .await?;
            let delete_grants = "DELETE FROM policies WHERE project = $1 AND approved_by <> ''";
            sql!(delete_grants, id).execute(&mut *self.tx).await?;
        }
        Ok(removed)
    }

    pub async fn set_setup(&mut self, project: &ProjectId, setup: &Sealed) -> Result<()> {
        let update = "UPDATE projects SET sealed_setup = $2 WHERE id = $1";
        sql!(update, project, setup).execute(&mut *self.tx).await?;
        self.increment_setup_version(project).await
    }

    pub async fn set_secret(
        &mut self,
        project: &ProjectId,
        name: &str,
        value: &Sealed,
    ) -> Result<()> {
        let upsert = sql!(
            "INSERT INTO secrets (project_id, name, sealed_value, changed_at) VALUES ($1, $2, $3, $4)
             ON CONFLICT (project_id, name) DO UPDATE SET sealed_value = $3, changed_at = $4",
            project, name, value, self.now()
        );
        upsert.execute(&mut *self.tx).await?;
        self.increment_setup_version(project).await
    }

    /// Returns false if `project` has no secret `name`.
    pub async fn remove_secret(&mut self, project: &ProjectId, name: &str) -> Result<bool> {
        let delete = "DELETE FROM secrets WHERE project_id = $1 AND name = $2";
        let deleted_count = sql!(delete, project, name)
            .execute_and_count(&mut *self.tx)
            .await?;
        self.increment_setup_version(project).await?;
        Ok(deleted_count == 1)
    }

    /// Keeps the machines that have the previous setup from being reused.
    async fn increment_setup_version(&mut self, project: &ProjectId) -> Result<()> {
        let update = "UPDATE projects SET setup_version = setup_version + 1 WHERE id = $1";
        sql!(update, project).execute(&mut *self.tx).await
    }
}
