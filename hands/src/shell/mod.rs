//! `shell.run` and `task.run`: turns a session's scopes into a sandbox policy, runs the command
//! under it, and reports what the sandbox denied.

mod context;
mod denial;
mod effects;
mod environment;
mod execute;
mod isolation;
mod job;
mod policy;
mod recording;
mod repositories;
mod restore_protected;
mod tool_settings;
mod toolchains;
mod unconfined;
mod variables;
mod worktree;
mod write_log;
mod write_reports;
mod write_set;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use ara_history::History;
use ara_proto::hands::Workspace;
use ara_proto::{Code, Error, Result};
use ara_sandbox::{Level, Sandbox, SandboxError, SandboxOptions};
use parking_lot::Mutex;

pub use self::context::CommandContext;
use self::environment::Environment;
pub use self::execute::convert_write_error;
pub use self::isolation::check_isolation;
pub use self::job::Job;
use self::repositories::{CachedRepositories, NewRepositoryLog};
use self::write_log::WriteLogMode;
use crate::lock::WorkspaceLock;

/// The arguments that make `ara` act as the sandbox's launcher.
pub const LAUNCHER_ARGS: [&str; 2] = ["hands", "--launcher"];

/// The state that all commands of a workspace share. It is initialized by the first command.
pub struct Shell {
    workspace: Workspace,
    lock: WorkspaceLock,
    sandbox: Mutex<Option<Arc<Sandbox>>>,
    environment: OnceLock<Environment>,
    write_log_mode: OnceLock<WriteLogMode>,
    cached_repositories: CachedRepositories,
    new_repository_log: NewRepositoryLog,
}

impl Shell {
    pub fn new(workspace: Workspace, lock: WorkspaceLock) -> Self {
        Self {
            new_repository_log: NewRepositoryLog::new(workspace.state.join("new-repositories")),
            workspace,
            lock,
            sandbox: Mutex::new(None),
            environment: OnceLock::new(),
            write_log_mode: OnceLock::new(),
            cached_repositories: CachedRepositories::default(),
        }
    }

    /// Returns the running sandbox, or starts one.
    pub fn get_sandbox(&self) -> Result<Arc<Sandbox>> {
        let mut current = self.sandbox.lock();
        if let Some(sandbox) = &*current
            && sandbox.is_alive()
        {
            return Ok(Arc::clone(sandbox));
        }
        let sandbox = match isolation::get_limits(&self.workspace) {
            Some(limits) => isolation::start_isolated_sandbox(
                limits,
                &self.workspace.scratch,
                Some(self.lock.as_file()),
            )?,
            None => self.start_strongest_sandbox()?,
        };
        *current = Some(Arc::clone(&sandbox));
        Ok(sandbox)
    }

    /// Returns how the changes of commands in the live files are found.
    pub fn get_write_log_mode(&self, sandbox: &Sandbox, history: &History) -> &WriteLogMode {
        self.write_log_mode
            .get_or_init(|| WriteLogMode::detect(sandbox, &self.workspace, history))
    }

    /// Starts the strongest level of confinement that passes its self-test on this machine.
    fn start_strongest_sandbox(&self) -> Result<Arc<Sandbox>> {
        let mut failures = Vec::new();
        for &level in Level::CANDIDATES {
            if level == Level::Namespaces && are_namespaces_disabled() {
                continue;
            }
            let options = SandboxOptions {
                level,
                limits: None,
                launcher_args: &LAUNCHER_ARGS,
                scratch_directory: &self.workspace.scratch,
                lock_file: Some(self.lock.as_file()),
            };
            let error = match Sandbox::start(options) {
                Ok(sandbox) => return Ok(sandbox),
                Err(error) => error,
            };
            // Linux also returns ENOSPC if it is out of namespaces, so only at the last level does
            // that error mean a full disk.
            if error.io_error_kind() == Some(io::ErrorKind::StorageFull)
                && Some(&level) == Level::CANDIDATES.last()
            {
                return Err(convert_sandbox_error(error));
            }
            let cause = error.format_with_sources();
            tracing::info!(error = %cause, "commands cannot be confined by {level}");
            failures.push(format!("{level}: {cause}"));
        }
        let message = format!("commands cannot be confined ({})", failures.join("; "));
        Err(Error::new(Code::SandboxUnavailable, message))
    }

    /// Returns the `core.excludesFile` that the owner's git uses in `work_tree`.
    pub fn find_git_excludes_file(&self, work_tree: &Path) -> Option<PathBuf> {
        let variables = &self.get_environment().variables;
        let mut git = unconfined::build_command("git", variables, &self.workspace).ok()?;
        git.args(["config", "--path", "--get", "core.excludesFile"])
            .current_dir(work_tree);
        for name in ["HOME", "XDG_CONFIG_HOME"] {
            git.envs(variables.get_key_value(name));
        }
        let stdout = String::from_utf8(git.output().ok()?.stdout).ok()?;
        Some(stdout.strip_suffix('\n')?.into())
    }

    fn get_environment(&self) -> &Environment {
        self.environment.get_or_init(|| {
            if self.workspace.cloud_limits.is_some() {
                Environment::for_pool(&self.workspace)
            } else {
                Environment::for_owner(&self.workspace)
            }
        })
    }
}

fn are_namespaces_disabled() -> bool {
    std::env::var_os("ARA_NAMESPACES").is_some_and(|value| value == "off")
}

fn convert_sandbox_error(error: SandboxError) -> Error {
    let code = error
        .io_error_kind()
        .map_or(Code::Io, |kind| Code::for_io_error(&kind.into()));
    Error::from_error(code, &error)
}
