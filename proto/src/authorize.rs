//! The scope checks that need no access to a project's files.

use crate::command::{Command, RequiredScope};
use crate::{Code, Error, Result, Scope, Scopes};

impl Scope {
    /// Returns the error for a session that calls `name`, a command or method, without this scope.
    pub fn to_missing_error(&self, name: &str) -> Error {
        let message = format!("`{name}` needs the `{self}` scope, which this session lacks");
        Error::new(Code::MissingScope, message)
            .with_details(|details| details.scope = Some(self.clone()))
    }
}

impl Scopes {
    /// Fails unless this set allows `scope`, which the command or method `name` needs.
    pub fn require(&self, scope: &Scope, name: &str) -> Result<()> {
        if self.allows(scope) {
            return Ok(());
        }
        Err(scope.to_missing_error(name))
    }
}

impl Command {
    /// Fails if no `ara.toml` could let `scopes` run this command. The worker makes the exact check.
    pub fn authorize(&self, scopes: &Scopes) -> Result<()> {
        let required = self.get_required_scope();
        if required.may_be_met_by(scopes) {
            return Ok(());
        }
        let missing = match required {
            RequiredScope::Scope(scope) => scope,
            RequiredScope::PathClass => match self.get_targets().first() {
                Some(target) => Scope::classify_path(&target.path),
                None => Scope::EditCode,
            },
            RequiredScope::Task => Scope::Run,
        };
        Err(missing.to_missing_error(self.name()))
    }
}
