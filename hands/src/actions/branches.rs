//! Submitting and discarding a branch.

use ara_proto::method::work::{Branch, Submit, TransactionResponse};
use ara_proto::{BranchId, Result, SessionId};

use super::SessionActions;
use crate::permissions::WritePermissions;

impl SessionActions<'_> {
    pub fn submit_branch(&self, submit: &Submit) -> Result<TransactionResponse> {
        let history = &self.project.history;
        let config = self.project.load_config_for(self.caller)?;
        let permissions = WritePermissions::new(&self.project.workspace, &config, self.caller);
        let owner = submit.of.as_ref().unwrap_or(self.caller.session());
        history.check_branch_idle(owner, &submit.branch)?;
        self.kill_branch_processes(owner, &submit.branch)?;
        Ok(history.submit_branch(
            &self.caller.actor,
            submit,
            &|path| permissions.check_write(path, "session.submit"),
            &|path, content| permissions.is_exempt(path, content),
        )?)
    }

    pub fn discard_branch(&self, branch: &BranchId) -> Result<Branch> {
        self.kill_branch_processes(self.caller.session(), branch)?;
        Ok(self
            .project
            .history
            .discard_branch(&self.caller.actor, branch)?)
    }

    fn kill_branch_processes(&self, owner: &SessionId, branch: &BranchId) -> Result<()> {
        self.project.history.check_branch(owner, branch)?;
        self.kill_processes(|process| process.branch.as_ref() == Some(branch));
        Ok(())
    }
}
