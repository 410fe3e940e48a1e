//! A session, with what each call needs to know of its project, its location and its machine.

use ara_proto::method::admin::AuditEvent;
use ara_proto::method::fleet::MachineState;
use ara_proto::method::session::{self, CLOUD, Claim, SessionState};
use ara_proto::{
    Author, Code, DeviceId, Error, MachineId, OperationId, ProjectId, Scopes, SessionId, Target,
    Timestamp, TokenId, UserId,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug)]
pub struct Session {
    pub id: SessionId,
    pub user_id: UserId,
    pub user_name: String,
    /// The token that began the session.
    pub token_id: TokenId,
    pub author: Author,
    /// Whether the caller that began the session was known to be an agent, and not merely named as one.
    pub created_by_agent: bool,
    pub label: Option<String>,
    /// The scopes that the caller asked for, if it named any.
    pub requested: Option<Scopes>,
    pub granted: Scopes,
    pub denied: Scopes,
    pub approved_by: String,
    /// Incremented by each move. Workers reject operations that carry an earlier epoch.
    pub epoch: u64,
    /// `None` until the session is bound to a project.
    pub project: Option<ProjectBinding>,
    pub location: Location,
    /// The session's latest machine, in any state, unless another session has taken it over.
    pub machine: Option<MachineAssignment>,
    /// The current step of a move, for display.
    pub progress: Option<String>,
    pub state: SessionState,
    /// Whether the session may have changed files.
    pub has_changes: bool,
    pub claims: Vec<Claim>,
    pub editor_state: Option<EditorState>,
    pub began_at: Timestamp,
    pub active_at: Timestamp,
}

/// The project that a session is bound to.
#[derive(Clone, Debug, PartialEq)]
pub struct ProjectBinding {
    pub id: ProjectId,
    pub name: String,
    /// Incremented by each change to the setup or the secrets. 0 if the project has never had either.
    pub setup_version: u64,
    /// `None` for a git repository, which is on no device.
    pub device: Option<ProjectDevice>,
}

/// The device that has a project's directory.
#[derive(Clone, Debug, PartialEq)]
pub struct ProjectDevice {
    pub id: DeviceId,
    pub name: String,
    pub scope_ceiling: Scopes,
}

/// The kind of target that runs operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetKind {
    /// The project's directory, on its device.
    Device,
    /// A sandbox on a pool host.
    Cloud,
}

/// Where a session's files are.
#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    Device,
    Cloud,
    Moving(SessionMove),
}

/// A move that has not finished. Until it does, the session's files are at `from`.
#[derive(Clone, Debug, PartialEq)]
pub struct SessionMove {
    pub from: TargetKind,
    pub to: MoveDestination,
    pub stage: MoveStage,
    /// The id of the import on a device. Every attempt uses this id, so the import runs at most once.
    pub operation: OperationId,
}

#[derive(Clone, Debug, PartialEq)]
pub enum MoveDestination {
    Cloud,
    Device {
        project: ProjectId,
        device: DeviceId,
    },
}

/// The serialized names are the stored format of `sessions.moving`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MoveStage {
    /// The session asked for the cloud when it began, and runs nothing until it is there.
    #[serde(rename = "planned")]
    Planned,
    /// The source is finishing the session's turns and storing its bundle.
    #[serde(rename = "leaving")]
    Exporting,
    /// The destination device may have received the request to import the bundle.
    #[serde(rename = "arriving")]
    Importing,
}

/// A machine that is assigned to a session.
#[derive(Clone, Debug, PartialEq)]
pub struct MachineAssignment {
    pub id: MachineId,
    pub state: MachineState,
    /// The device or pool host that runs the machine.
    pub device: DeviceId,
    /// During a move, `project` and `target_kind` can be those of the destination.
    pub project: ProjectId,
    pub target_kind: TargetKind,
}

/// What a person's editor has reported about work in progress.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EditorState {
    /// The targets of the edit in progress, and the time at which that report expires.
    pub gesture: Option<(Vec<Target>, Timestamp)>,
    /// The paths that have unsaved changes.
    pub unsaved: Vec<String>,
}

impl From<TargetKind> for Location {
    fn from(kind: TargetKind) -> Self {
        match kind {
            TargetKind::Device => Self::Device,
            TargetKind::Cloud => Self::Cloud,
        }
    }
}

impl Location {
    /// Returns the kind of target that has the files, which during a move is the source.
    pub fn get_target_kind(&self) -> TargetKind {
        match self {
            Self::Device => TargetKind::Device,
            Self::Cloud => TargetKind::Cloud,
            Self::Moving(pending) => pending.from,
        }
    }
}

impl MoveDestination {
    pub fn get_target_kind(&self) -> TargetKind {
        match self {
            Self::Cloud => TargetKind::Cloud,
            Self::Device { .. } => TargetKind::Device,
        }
    }
}

impl Session {
    /// Returns the session's project, or `NoSuchProject` if it is not bound to one.
    pub fn require_project(&self) -> ara_proto::Result<&ProjectBinding> {
        self.project.as_ref().ok_or_else(|| {
            let message = "`project` is required unless there is exactly one project";
            Error::new(Code::NoSuchProject, message)
                .at_parameter("project")
                .with_hint("Name one as `project`; `ara project list` and `ara_describe` list them")
        })
    }

    /// Sets the session's project. A session in a git repository is in the cloud, and any other is on the device.
    pub fn bind_project(&mut self, project: impl Into<ProjectBinding>) {
        let project = project.into();
        let kind = match project.device {
            Some(_) => TargetKind::Device,
            None => TargetKind::Cloud,
        };
        match &mut self.location {
            Location::Moving(pending) => pending.from = kind,
            location => *location = kind.into(),
        }
        self.project = Some(project);
    }

    pub fn get_project_id(&self) -> Option<&ProjectId> {
        Some(&self.project.as_ref()?.id)
    }

    pub fn get_project_name(&self) -> Option<&str> {
        Some(&self.project.as_ref()?.name)
    }

    pub fn is_in_project(&self, name_or_id: &str) -> bool {
        self.project
            .as_ref()
            .is_some_and(|project| project.name == name_or_id || project.id.as_str() == name_or_id)
    }

    /// Returns the device of the session's project, even while the session is in the cloud.
    pub fn get_device(&self) -> Option<&ProjectDevice> {
        self.project.as_ref()?.device.as_ref()
    }

    pub fn get_device_id(&self) -> Option<&DeviceId> {
        Some(&self.get_device()?.id)
    }

    /// Returns the project's setup version, or 0 if the session has no project.
    pub fn get_setup_version(&self) -> u64 {
        self.project
            .as_ref()
            .map_or(0, |project| project.setup_version)
    }

    pub fn get_move(&self) -> Option<&SessionMove> {
        match &self.location {
            Location::Moving(pending) => Some(pending),
            Location::Device | Location::Cloud => None,
        }
    }

    pub fn is_moving(&self) -> bool {
        self.get_move().is_some()
    }

    /// Whether the session's files are in the cloud. A move changes the result only when it finishes.
    pub fn is_in_cloud(&self) -> bool {
        self.location.get_target_kind() == TargetKind::Cloud
    }

    /// Whether the session is in the cloud, or will be before it runs anything.
    pub fn targets_cloud(&self) -> bool {
        let stage = self.get_move().map(|pending| pending.stage);
        self.is_in_cloud() || stage == Some(MoveStage::Planned)
    }

    /// Returns the session's machine until that has finished closing.
    pub fn get_open_machine(&self) -> Option<&MachineAssignment> {
        use MachineState::{Active, Closing, Starting};
        self.machine
            .as_ref()
            .filter(|machine| matches!(machine.state, Starting | Active | Closing))
    }

    /// Returns the session's machine if that accepts operations.
    pub fn get_usable_machine(&self) -> Option<&MachineAssignment> {
        self.get_open_machine()
            .filter(|machine| machine.state != MachineState::Closing)
    }

    /// Builds the audit event for `action`, performed in this session on `subject`.
    pub fn build_audit_event(&self, action: &str, subject: impl ToString) -> AuditEvent {
        let device = if self.is_in_cloud() {
            self.machine.as_ref().map(|machine| &machine.device)
        } else {
            self.get_device_id()
        };
        AuditEvent {
            user: self.user_name.clone(),
            action: action.to_owned(),
            subject: subject.to_string(),
            author: Some(self.author.to_string()),
            device: device.cloned(),
            project: self.get_project_name().map(str::to_owned),
            session: Some(self.id.clone()),
            approved_by: Some(self.approved_by.clone()),
            ..AuditEvent::default()
        }
    }

    /// Returns the session as the API shows it.
    pub fn to_view(&self) -> session::Session {
        let mut target = self.get_device_id().map(ToString::to_string);
        let mut device_name = self.get_device().map(|device| device.name.clone());
        if self.targets_cloud() {
            target = Some(CLOUD.to_owned());
            device_name = Some(CLOUD.to_owned());
        }
        session::Session {
            id: self.id.clone(),
            author: self.author.clone(),
            label: self.label.clone(),
            project: self.get_project_name().map(str::to_owned),
            target,
            device_name,
            progress: self.progress.clone(),
            granted: self.granted.clone(),
            denied: self.denied.clone(),
            approved_by: self.approved_by.clone(),
            state: self.state,
            began_at: self.began_at,
            active_at: self.active_at,
        }
    }
}
