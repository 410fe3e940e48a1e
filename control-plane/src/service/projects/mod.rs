//! Projects: resolving one by name, git repositories, and the setup that machines pull.

mod repositories;
mod setups;

use std::collections::BTreeSet;
use std::sync::Arc;

use ara_proto::format::did_you_mean;
use ara_proto::method::fleet::{self, DeviceState};
use ara_proto::method::session::CLOUD;
use ara_proto::{Code, Error, ProjectId, Result, UserId};
use ara_store::{EnrollmentStatus, Project, Session, Store, Vault, not_found_error};

pub use self::setups::Setups;
use super::devices::{describe_devices, revoked_error};
use super::{Caller, Infrastructure, Pool, SessionTerminator};
use crate::queue::Queue;

pub struct Projects {
    store: Arc<Store>,
    vault: Arc<Vault>,
    queue: Arc<Queue>,
    pool: Arc<Pool>,
    terminator: Arc<SessionTerminator>,
}

impl Projects {
    pub(super) fn new(
        base: &Infrastructure,
        pool: &Arc<Pool>,
        terminator: &Arc<SessionTerminator>,
    ) -> Self {
        Self {
            store: base.store.clone(),
            vault: base.vault.clone(),
            queue: base.queue.clone(),
            pool: pool.clone(),
            terminator: terminator.clone(),
        }
    }

    /// Returns the project that `name` and `target` select. Returns `None` if `name` is absent and
    /// there is not exactly one candidate.
    pub(super) async fn choose_project(
        &self,
        user: &UserId,
        name: Option<&str>,
        target: Option<&str>,
    ) -> Result<Option<Project>> {
        let projects = self.store.list_projects(user).await?;
        let mut candidates: Vec<&Project> = projects.iter().collect();
        if let Some(device) = target
            && device != CLOUD
        {
            candidates.retain(|project| is_on_device(project, device));
            if candidates.is_empty() {
                return Err(self.unknown_target_error(&projects, device).await?);
            }
        }
        if let Some(name) = name {
            candidates.retain(|project| project.name == name || project.id.as_str() == name);
        }
        retain_preferred(&mut candidates, |project| !is_revoked(project));
        if name.is_some() {
            // A repository can share its name with a clone of it. Only the cloud target prefers it.
            let prefers_repository = target == Some(CLOUD);
            retain_preferred(&mut candidates, |project| {
                project.device_id.is_none() == prefers_repository
            });
            self.prefer_online_devices(&mut candidates).await;
        }
        match (candidates.as_slice(), name) {
            ([project, ..], _) if is_revoked(project) => Err(revoked_error(&project.device_name)),
            ([project], _) => Ok(Some(Project::clone(project))),
            (_, None) => Ok(None),
            ([], Some(name)) => Err(unknown_project_error(&projects, name)),
            (_, Some(name)) => Err(ambiguous_project_error(&candidates, name)),
        }
    }

    /// A name that two devices share is ambiguous only while both are online or both are offline.
    async fn prefer_online_devices(&self, candidates: &mut Vec<&Project>) {
        if candidates.len() < 2 {
            return;
        }
        let device_ids = candidates
            .iter()
            .filter_map(|project| project.device_id.clone())
            .collect();
        let liveness = self.queue.get_liveness(device_ids).await;
        retain_preferred(candidates, |project| {
            let device = project.device_id.as_ref();
            device.is_none_or(|device| liveness.is_online(device))
        });
    }

    async fn unknown_target_error(&self, projects: &[Project], target: &str) -> Result<Error> {
        let mut targets = BTreeSet::new();
        for project in projects {
            if project.device_id.is_some() && !is_revoked(project) {
                targets.insert(project.device_name.as_str());
            }
        }
        if self.pool.has_hosts().await? {
            targets.insert(CLOUD);
        }
        let description = "device of yours with a project is named";
        let error = not_found_error(description, target, "project list").at_parameter("target");
        if targets.is_empty() {
            return Ok(error);
        }
        let targets = Vec::from_iter(targets).join(", ");
        Ok(error.with_hint(format!("Use one of: {targets}")))
    }

    pub(super) async fn require_project(
        &self,
        user: &UserId,
        name: Option<&str>,
    ) -> Result<Project> {
        let project = self.choose_project(user, name, None).await?;
        project.ok_or_else(|| {
            let message = "`project` must be given unless there is exactly one project";
            Error::new(Code::NoSuchProject, message).at_parameter("project")
        })
    }

    pub async fn get_session_project(&self, session: &Session) -> Result<Project> {
        let id = session.require_project()?.id.as_str();
        self.require_project(&session.user_id, Some(id)).await
    }

    /// Handles `project.list`.
    pub async fn list_projects(&self, caller: &Caller) -> Result<Vec<fleet::Project>> {
        let devices = self.store.list_devices(Some(caller.user.clone())).await?;
        let devices = describe_devices(&self.store, &self.queue, devices).await?;
        let cloud_state = if self.pool.has_hosts().await? {
            DeviceState::Online
        } else {
            DeviceState::Offline
        };
        let mut views = Vec::new();
        for project in self.store.list_projects(&caller.user).await? {
            if is_revoked(&project) {
                continue;
            }
            let mut state = cloud_state;
            if let Some(id) = &project.device_id {
                let Some(device) = devices.iter().find(|device| device.id == *id) else {
                    continue;
                };
                state = device.state;
            }
            views.push(fleet::Project {
                id: project.id,
                name: project.name,
                path: project.path,
                device: project.device_id,
                device_name: project.device_name,
                state,
            });
        }
        Ok(views)
    }
}

/// Keeps the candidates that satisfy `is_preferred`, or all of them if none does.
fn retain_preferred(candidates: &mut Vec<&Project>, is_preferred: impl Fn(&Project) -> bool) {
    if candidates.iter().any(|project| is_preferred(project)) {
        candidates.retain(|project| is_preferred(project));
    }
}

fn is_revoked(project: &Project) -> bool {
    project.enrollment_status == EnrollmentStatus::Revoked
}

fn is_on_device(project: &Project, name_or_id: &str) -> bool {
    let device_id = project.device_id.as_ref().map(|id| id.as_str());
    project.device_name == name_or_id || device_id == Some(name_or_id)
}

fn unknown_project_error(projects: &[Project], name: &str) -> Error {
    if name.parse::<ProjectId>().is_ok() {
        let message = format!("the project {name} has been removed, or is not yours on this Hub");
        return Error::new(Code::NoSuchProject, message)
            .at_parameter("project")
            .with_hint(
                "Check who you are signed in as with `ara doctor`. On its device, `--offline` still \
                 reviews and undoes",
            );
    }
    let suggestion = did_you_mean(name, projects.iter().map(|project| &project.name));
    let message = format!("no project `{name:.100}`{suggestion}");
    Error::new(Code::NoSuchProject, message).at_parameter("project")
}

fn ambiguous_project_error(candidates: &[&Project], name: &str) -> Error {
    let devices: Vec<_> = candidates
        .iter()
        .map(|project| format!("{} ({})", project.device_name, project.id))
        .collect();
    let message = format!("`{name}` is on several devices: {}", devices.join(", "));
    Error::new(Code::BadArguments, message)
        .at_parameter("target")
        .with_hint("Name the device as `target`, or the id as `project`")
}
