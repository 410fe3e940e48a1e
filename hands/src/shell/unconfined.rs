//! Programs that the worker runs outside the sandbox. None may come from a path that a command can
//! write.

use std::env;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use ara_proto::hands::Workspace;

use super::variables::Variables;

const LOGIN_SHELL_TIMEOUT: Duration = Duration::from_secs(10);
/// Delimits the variables in the output of a login shell.
const OUTPUT_DELIMITER: &str = "ARA_LOGIN_ENVIRONMENT";

/// Returns whether no command can influence what `path` resolves to. A symbolic link in a project
/// may point out of it now, and elsewhere a moment later.
pub fn is_trusted_path(path: &Path, workspace: &Workspace) -> bool {
    let is_writable_by_commands = |ancestor: &Path| {
        let resolved = ara_sandbox::resolve_symlinks(ancestor);
        let mut writable_roots = workspace
            .other_project_roots
            .iter()
            .chain([&workspace.root, &workspace.scratch]);
        writable_roots.any(|root| resolved.starts_with(root))
    };
    path.is_absolute() && !path.ancestors().any(is_writable_by_commands)
}

/// Builds a command for `program`, a name or a path. Its only variable is the trusted part of
/// `PATH`.
pub fn build_command(
    program: &str,
    variables: &Variables,
    workspace: &Workspace,
) -> io::Result<Command> {
    let mut directories: Vec<PathBuf> = Vec::new();
    if let Some(search_path) = variables.get("PATH") {
        directories
            .extend(env::split_paths(search_path).filter(|path| is_trusted_path(path, workspace)));
    }
    if directories.is_empty() {
        directories = vec!["/usr/bin".into(), "/bin".into()];
    }
    let executable = directories
        .iter()
        .map(|directory| directory.join(program))
        .find(|path| is_executable_file(path) && is_trusted_path(path, workspace))
        .ok_or_else(|| io::Error::other(format!("there is no `{program}` outside the project")))?;
    let mut command = Command::new(executable);
    command.env_clear().env(
        "PATH",
        env::join_paths(&directories).map_err(io::Error::other)?,
    );
    Ok(command)
}

pub fn is_executable_file(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}

/// Runs `shell` as a login shell, and returns the variables that the owner's profile leaves set.
pub fn read_login_variables(
    shell: &str,
    variables: &Variables,
    workspace: &Workspace,
) -> io::Result<Variables> {
    // A profile may print, hang, or start a daemon that keeps the output open. Hence the delimiters
    // and the timeout.
    let script = format!("printf {OUTPUT_DELIMITER}; /usr/bin/env -0; printf {OUTPUT_DELIMITER}");
    let (reader, writer) = UnixStream::pair()?;
    reader.set_read_timeout(Some(LOGIN_SHELL_TIMEOUT))?;
    let mut command = build_command(shell, variables, workspace)?;
    command
        .args(["-i", "-l", "-c", &script])
        .envs(variables.iter().filter(|(name, _)| *name != "PATH"))
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(OwnedFd::from(writer))
        .stderr(Stdio::null());
    // An interactive shell would otherwise take over the terminal that the agent was started from.
    let detach_from_terminal = || {
        rustix::process::setsid()?;
        Ok(())
    };
    #[allow(unsafe_code)]
    // SAFETY: `setsid` is one system call, which is safe between `fork` and `exec`.
    let mut child = unsafe { command.pre_exec(detach_from_terminal) }.spawn()?;
    // This closes the parent's copy of `writer`.
    drop(command);
    let output = read_delimited_output(reader);
    child.kill()?;
    child.wait()?;

    let Some(entries) = output.split(OUTPUT_DELIMITER).nth(1) else {
        return Err(io::Error::other("the shell printed no variables"));
    };
    let pairs = entries
        .split('\0')
        .filter_map(|entry| entry.split_once('='));
    Ok(pairs
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect())
}

/// Reads until the closing delimiter, the end of the stream or the timeout.
fn read_delimited_output(mut reader: UnixStream) -> String {
    let deadline = Instant::now() + LOGIN_SHELL_TIMEOUT;
    let mut output = Vec::new();
    let mut chunk = [0; 8192];
    while memchr::memmem::find_iter(&output, OUTPUT_DELIMITER).count() < 2
        && Instant::now() < deadline
        && let Ok(size @ 1..) = reader.read(&mut chunk)
    {
        output.extend(&chunk[..size]);
    }
    String::from_utf8_lossy_owned(output)
}
