//! The identity and scopes behind an operation.

use std::time::Instant;

use ara_history::Actor;
use ara_proto::hands::Workspace;
use ara_proto::{MachineId, Scope, Scopes, SessionId};

pub struct Caller {
    pub actor: Actor,
    /// The session's scopes, limited to the device's ceiling.
    pub scopes: Scopes,
    pub machine: Option<MachineId>,
    pub epoch: u64,
    /// When the worker read the operation.
    pub received_at: Instant,
}

impl Caller {
    pub fn session(&self) -> &SessionId {
        &self.actor.session
    }

    pub fn is_agent(&self) -> bool {
        !self.actor.author.is_human()
    }

    /// Returns whether the caller's commands can reach any host at all.
    pub fn has_network_access(&self) -> bool {
        self.scopes
            .iter()
            .any(|scope| matches!(scope, Scope::Net | Scope::NetHost(_)))
    }

    pub fn has_all_edit_scopes(&self) -> bool {
        Scope::EDITS.iter().all(|scope| self.scopes.allows(scope))
    }

    /// In a cloud sandbox, everything outside the project belongs to the host, and no scope opens
    /// it.
    pub fn can_access_outside_project(&self, workspace: &Workspace) -> bool {
        workspace.cloud_limits.is_none() && self.scopes.allows(&Scope::OutsideProject)
    }
}
