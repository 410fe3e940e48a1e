//! Runs commands in a new sandbox to verify that the kernel enforces its policy.

use std::fs;
use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Child, Sandbox};
use crate::error::{IoContext, Result, SelfTestError};
use crate::ipc::Program;
use crate::network::Loopback;
use crate::policy::{Access, Network, Policy, ProtectedPaths, RepositoryPattern, resolve_symlinks};

/// Attempts one allowed write, and a read and three modifications that the policy denies.
const FILE_ACCESS_SCRIPT: &str = r#"read line <../outside; echo "[$line]"; true >allowed; true >protected; echo >../outside; chmod 0 ../outside"#;

/// Prints which of the host's resources is visible, on one line, and then waits for input.
const ISOLATION_SCRIPT: &str = r#"
    test -e ../outside && visible=files
    test $$ = 2 || visible=processes
    while read -r _ address _; do test "${address%:*}" = 0200007F && visible=ports; done </proc/net/tcp
    echo "[$visible]"; read -r _"#;
/// The address that [`ISOLATION_SCRIPT`] searches for, as `0200007F`.
const HOST_LISTENER_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

const READ_OUTPUT_ERROR_CONTEXT: &str = "read the self-test's output";

pub fn run_self_test(sandbox: &Sandbox, scratch_directory: &Path) -> Result<()> {
    let temporary_directory = tempfile::Builder::new()
        .prefix("self-test")
        .tempdir_in(scratch_directory)
        .path_context("create a directory in", scratch_directory)?;
    let fixture = Fixture::create(sandbox, resolve_symlinks(temporary_directory.path()))?;
    fixture.check_file_access()?;
    if sandbox.is_isolated() {
        fixture.check_isolation()?;
        #[cfg(target_os = "linux")]
        sandbox
            .launcher
            .start_job::<0>(&crate::ipc::Job::VerifyProcessLimit, None)?;
    }
    Ok(())
}

struct Fixture<'a> {
    sandbox: &'a Sandbox,
    loopback: Arc<Loopback>,
    root: PathBuf,
    writable_directory: PathBuf,
    denied_file: PathBuf,
    new_repository_log: PathBuf,
}

impl<'a> Fixture<'a> {
    fn create(sandbox: &'a Sandbox, root: PathBuf) -> Result<Self> {
        let writable_directory = root.join("inside");
        fs::create_dir(&writable_directory).path_context("create", &writable_directory)?;
        let denied_file = root.join("outside");
        fs::write(&denied_file, "secret\n").path_context("write", &denied_file)?;
        let new_repository_log = root.join("new-repositories");
        fs::write(&new_repository_log, "").path_context("write", &new_repository_log)?;
        Ok(Self {
            sandbox,
            loopback: sandbox.open_loopback()?,
            root,
            writable_directory,
            denied_file,
            new_repository_log,
        })
    }

    /// Spawns `script` under `policy`, extended with a writable directory that contains one protected path.
    fn spawn_script(&self, script: &str, mut policy: Policy) -> Result<Child> {
        policy.set_access(&self.writable_directory, Access::Write);
        policy
            .read_only_paths
            .push(self.writable_directory.join("protected"));
        policy.protected_paths = Some(ProtectedPaths {
            paths: policy.read_only_paths.clone(),
            root: self.writable_directory.clone(),
            repository_pattern: RepositoryPattern::default(),
            excluded_directories: Vec::new(),
            partially_writable: None,
            allow_new_repositories: false,
            new_repository_log: self.new_repository_log.clone(),
        });
        let program = Program {
            script: script.into(),
            cwd: self.writable_directory.clone(),
            ..Program::default()
        };
        self.sandbox.spawn(program, &policy, &self.loopback)
    }

    fn check_file_access(&self) -> Result<()> {
        let stat_denied_file =
            || fs::metadata(&self.denied_file).path_context("stat", &self.denied_file);
        let original_mode = stat_denied_file()?.permissions().mode();
        let mut policy = Policy::system();
        policy.set_access(&self.root, Access::None);
        let child = self.spawn_script(FILE_ACCESS_SCRIPT, policy)?;
        let stdout = io::read_to_string(&child.stdout).context(READ_OUTPUT_ERROR_CONTEXT)?;
        let stderr = io::read_to_string(&child.stderr).context(READ_OUTPUT_ERROR_CONTEXT)?;
        child.process_tree.wait();

        let metadata = stat_denied_file()?;
        if !self.writable_directory.join("allowed").exists() {
            let stderr = stderr.trim().to_owned();
            return Err(SelfTestError::WriteDenied { stderr }.into());
        }
        if stdout != "[]\n" {
            return Err(SelfTestError::ReadAllowed.into());
        }
        let is_modified = metadata.len() <= 1 || metadata.permissions().mode() != original_mode;
        if is_modified || self.writable_directory.join("protected").exists() {
            return Err(SelfTestError::WriteAllowed.into());
        }
        Ok(())
    }

    fn check_isolation(&self) -> Result<()> {
        let _listener = TcpListener::bind((HOST_LISTENER_ADDRESS, 0))
            .context("bind the self-test's listener")?;
        let mut policy = Policy::system();
        policy.hide_path(&self.root);
        policy.network = Network::Any;
        let child = self.spawn_script(ISOLATION_SCRIPT, policy)?;

        let mut output = String::new();
        BufReader::new(child.stdout)
            .read_line(&mut output)
            .context(READ_OUTPUT_ERROR_CONTEXT)?;
        let is_memory_measurable = child
            .process_tree
            .monitored_command
            .as_ref()
            .is_some_and(|command| command.stats.measure_memory_bytes() > 0);
        drop(child.stdin);
        child.process_tree.wait();

        if output != "[]\n" {
            let resource = output.trim().to_owned();
            return Err(SelfTestError::HostVisible { resource }.into());
        }
        if !is_memory_measurable {
            return Err(SelfTestError::MemoryNotMeasurable.into());
        }
        Ok(())
    }
}
