//! A project's setup: its environment variables, setup script and secrets.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use ara_proto::device::SealedSetup;
use ara_proto::hands::{Origin, Setup, SetupKey};
use ara_proto::method::fleet::{ProjectSetup, RemoveSecret, Secret, SetSecret, SetUpProject};
use ara_proto::method::session::no_session_error;
use ara_proto::secret::MIN_SECRET_BYTES;
use ara_proto::{Clock, Code, Error, MachineId, ProjectId, Result, limits};
use ara_store::{
    Device, MoveDestination, MoveStage, Project, Sealed, Session, Store, Vault, not_found_error,
};

use super::Projects;
use crate::service::devices::{check_admission, parse_recipient};
use crate::service::session_lookup::SessionLookup;
use crate::service::worker_client::DispatchTarget;
use crate::service::{Caller, Infrastructure, Masks};

/// How long a pulled setup is valid.
const SETUP_TTL: Duration = Duration::from_secs(300);
const MAX_SETUP_BYTES: usize = limits::MIB;
const SECRET_BYTES: RangeInclusive<usize> = MIN_SECRET_BYTES..=64 * 1024;

pub struct Setups {
    store: Arc<Store>,
    vault: Arc<Vault>,
    clock: Clock,
    projects: Arc<Projects>,
    masks: Arc<Masks>,
}

impl Setups {
    pub(in crate::service) fn new(
        base: &Infrastructure,
        projects: &Arc<Projects>,
        masks: &Arc<Masks>,
    ) -> Self {
        Self {
            store: base.store.clone(),
            vault: base.vault.clone(),
            clock: base.clock.clone(),
            projects: projects.clone(),
            masks: masks.clone(),
        }
    }

    fn decrypt_setup(&self, project: &Project) -> Result<ProjectSetup> {
        match &project.sealed_setup {
            Some(sealed_setup) => Ok(self.vault.unseal(sealed_setup)?),
            None => Ok(ProjectSetup::default()),
        }
    }

    /// Handles `project.setup`.
    pub async fn update_setup(
        &self,
        caller: &Caller,
        params: SetUpProject,
    ) -> Result<ProjectSetup> {
        let project = self
            .projects
            .require_project(&caller.user, params.project.as_deref())
            .await?;
        let previous = self.decrypt_setup(&project)?;
        let mut setup = previous.clone();
        for (name, value) in params.env {
            check_variable(&name, value.as_deref().unwrap_or_default())?;
            match value {
                Some(value) => setup.env.insert(name, value),
                None => setup.env.remove(&name),
            };
        }
        setup.script = params.script.or(setup.script);
        setup.script.take_if(|script| script.trim().is_empty());
        let setup_bytes = serde_json::to_vec(&setup)?.len();
        if setup_bytes > MAX_SETUP_BYTES {
            let message =
                format!("a project's setup must be at most 1 MiB, got {setup_bytes} bytes");
            return Err(Error::new(Code::TooLarge, message));
        }
        if setup != previous {
            let sealed_setup = self.vault.seal(&setup)?;
            let mut transaction = self.store.begin_audited().await?;
            transaction.set_setup(&project.id, &sealed_setup).await?;
            let subject = summarize_setup_changes(&previous, &setup);
            let event = caller.build_project_event(&project.name, "project.setup", subject);
            transaction.commit([event]).await?;
        }
        Ok(setup)
    }

    pub async fn list_secrets(&self, caller: &Caller) -> Result<Vec<Secret>> {
        Ok(self.store.list_secret_names(&caller.user).await?)
    }

    pub async fn set_secret(&self, caller: &Caller, params: SetSecret) -> Result<Secret> {
        check_variable(&params.name, &params.value)?;
        if !SECRET_BYTES.contains(&params.value.len()) {
            let message = format!(
                "a secret's `value` must have {} to {} bytes",
                SECRET_BYTES.start(),
                SECRET_BYTES.end()
            );
            return Err(Error::new(Code::BadArguments, message).at_parameter("value"));
        }
        let project = self
            .projects
            .require_project(&caller.user, params.project.as_deref())
            .await?;
        let sealed_value = self.vault.seal(&params.value)?;
        let mut transaction = self.store.begin_audited().await?;
        transaction
            .set_secret(&project.id, &params.name, &sealed_value)
            .await?;
        let id = format!("{}/{}", project.name, params.name);
        let event = caller.build_project_event(&project.name, "secret.set", &id);
        transaction.commit([event]).await?;
        Ok(Secret {
            id,
            project: project.name,
            name: params.name,
            changed_at: self.clock.now(),
        })
    }

    pub async fn remove_secret(&self, caller: &Caller, params: RemoveSecret) -> Result<()> {
        let project = self
            .projects
            .require_project(&caller.user, params.project.as_deref())
            .await?;
        let mut transaction = self.store.begin_audited().await?;
        if !transaction.remove_secret(&project.id, &params.name).await? {
            return Err(not_found_error("secret", params.name, "secret list"));
        }
        let id = format!("{}/{}", project.name, params.name);
        let event = caller.build_project_event(&project.name, "secret.remove", id);
        Ok(transaction.commit([event]).await?)
    }

    /// Returns a session's setup, encrypted to `device`. Only the device that the session works on
    /// may pull it.
    pub async fn pull_setup(&self, device: &Device, key: SetupKey) -> Result<SealedSetup> {
        let session = self.store.require_session(&key.session).await?;
        let project_id = self.authorize_pull(device, &session, &key).await?;
        check_admission(device, &self.store.list_worker_builds().await?)?;
        let project = self
            .projects
            .require_project(&session.user_id, Some(project_id.as_str()))
            .await?;
        let origin: Option<Origin> = match &project.sealed_origin {
            Some(sealed_origin) => Some(self.vault.unseal(sealed_origin)?),
            None => None,
        };
        let ProjectSetup { env, script } = self.decrypt_setup(&project)?;
        let secrets = self.masks.decrypt_secrets(&project.id).await?;
        let setup = Setup {
            key,
            project: project.id,
            expires_at: self.clock.now() + SETUP_TTL,
            env,
            secrets: secrets
                .into_iter()
                .map(|(name, value)| (name, value.into()))
                .collect(),
            script,
            origin,
        };
        self.record_pull(device, &session, &project.name, &setup)
            .await?;
        let Sealed(sealed) = Sealed::for_recipient(&parse_recipient(&device.recipient)?, &setup)?;
        Ok(SealedSetup { sealed })
    }

    /// Returns the project whose setup `key` requests, if the session works on `device`.
    async fn authorize_pull(
        &self,
        device: &Device,
        session: &Session,
        key: &SetupKey,
    ) -> Result<ProjectId> {
        // An ended session can still be merged into a device, and that response shows file contents.
        if key.machine.is_none()
            && let Some(plan) = session.get_move()
            && plan.stage == MoveStage::Importing
            && let MoveDestination::Device {
                project,
                device: destination,
            } = &plan.to
            && *destination == device.id
        {
            return Ok(project.clone());
        }
        let machine_device = session.machine.as_ref().map(|machine| &machine.device);
        if session.get_device_id() != Some(&device.id) && machine_device != Some(&device.id) {
            return Err(no_session_error(&key.session));
        }
        self.store.check_session_live(session).await?;
        let target = match key.machine {
            Some(_) => session.get_usable_machine().map(DispatchTarget::from),
            None => DispatchTarget::for_project_directory(session).ok(),
        };
        if let Some(target) = target
            && target.device == device.id
            && target.machine == key.machine
        {
            return Ok(target.project);
        }
        let code = if session.is_in_cloud() {
            Code::Moved
        } else {
            Code::Cancelled
        };
        Err(Error::new(code, "the session no longer holds that machine"))
    }

    /// Records which secrets the device has received, so that its revocation can list them.
    async fn record_pull(
        &self,
        device: &Device,
        session: &Session,
        project_name: &str,
        setup: &Setup,
    ) -> Result<()> {
        let mut secret_names: Vec<&str> = setup.secrets.keys().map(String::as_str).collect();
        if let Some(origin) = &setup.origin
            && origin.credential.is_some()
        {
            secret_names.push("(repository)");
        }
        for name in secret_names {
            let mut secret_id = format!("{project_name}/{name}");
            // A pool host serves every user.
            if device.pool {
                secret_id = format!("{}: {secret_id}", session.user_name);
            }
            self.store
                .record_secret_pull(&device.id, &secret_id)
                .await?;
        }
        let machine = setup.key.machine.as_ref().map_or("", MachineId::as_str);
        let mut event = session.build_audit_event("setup.pull", machine);
        event.approved_by = None;
        Ok(self.store.record_audit_event(event).await?)
    }
}

fn check_variable(name: &str, value: &str) -> Result<()> {
    let is_identifier = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !is_identifier || name.starts_with(|first: char| first.is_ascii_digit()) {
        let message = format!(
            "a variable's name must consist of letters, digits and `_`, and must not start with a \
             digit, got `{name:.80}`"
        );
        return Err(Error::new(Code::BadArguments, message));
    }
    if value.contains('\0') {
        let message = format!("the value of the variable `{name:.80}` must not contain NUL");
        return Err(Error::new(Code::BadArguments, message));
    }
    limits::check_name("a variable's name", name)
}

/// Lists what changed by name only, because a value may be confidential.
fn summarize_setup_changes(previous: &ProjectSetup, current: &ProjectSetup) -> String {
    let mut changed = BTreeSet::new();
    for name in previous.env.keys().chain(current.env.keys()) {
        if previous.env.get(name) != current.env.get(name) {
            changed.insert(name.as_str());
        }
    }
    if previous.script != current.script {
        changed.insert("the script");
    }
    Vec::from_iter(changed).join(", ")
}
