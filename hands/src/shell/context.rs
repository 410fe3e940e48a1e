//! What the commands of one turn share.

use ara_proto::BranchId;
use ara_proto::hands::Workspace;

use crate::caller::Caller;
use crate::config::Config;
use crate::machine::MachineRegistry;
use crate::operations::RunningOperation;
use crate::permissions::WritePermissions;
use crate::process::ProcessTable;
use crate::project::Project;
use crate::secrets::SecretStore;

pub struct CommandContext<'a> {
    pub project: &'a Project,
    pub secrets: &'a SecretStore,
    pub machines: &'a MachineRegistry,
    pub processes: &'a ProcessTable,
    pub caller: &'a Caller,
    pub operation: &'a RunningOperation,
    /// `ara.toml` as of the start of the turn.
    pub config: &'a Config,
    pub permissions: &'a WritePermissions<'a>,
    pub branch: Option<&'a BranchId>,
    /// Whether the session ends with this turn.
    pub ends_session: bool,
}

impl CommandContext<'_> {
    pub fn workspace(&self) -> &Workspace {
        &self.project.workspace
    }

    pub fn can_access_outside_project(&self) -> bool {
        self.caller.can_access_outside_project(self.workspace())
    }
}
