//! The two programs that Claude Code starts for a tool call. They use no runtime, to start quickly.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use super::protocol::{
    EXIT_BLOCK, GUARD_HELPER, HelperRequest, PROJECT_VARIABLE, SHELL_HELPER, SOCKET_VARIABLE,
    ShellRequest,
};
use crate::process::{EXIT_NOT_RUN, ProcessEvent};

/// The end of the script of every tool command, before the path of a file.
const CWD_SUFFIX: &str = " && pwd -P >| ";

/// Runs the helper that `arguments[0]` names. Returns `None` if it names none.
pub fn run_helper(arguments: &[OsString]) -> Option<ExitCode> {
    let (program, arguments) = arguments.split_first()?;
    let (result, failure_code) = match Path::new(program).file_name()?.to_str()? {
        SHELL_HELPER => (run_shell(arguments), EXIT_NOT_RUN),
        GUARD_HELPER => (run_guard(), EXIT_BLOCK),
        _ => return None,
    };
    let code = result.unwrap_or_else(|error| {
        let _ = writeln!(
            io::stderr(),
            "The call to Ara failed, and no tool runs without it: {error}"
        );
        failure_code
    });
    Some(u8::try_from(code).map_or(ExitCode::FAILURE, ExitCode::from))
}

fn run_guard() -> io::Result<i32> {
    let tool_use = serde_json::from_reader(io::stdin().lock())?;
    send_request(&HelperRequest::Guard(tool_use))
}

fn run_shell(arguments: &[OsString]) -> io::Result<i32> {
    let [script] = arguments else {
        return Err(io::Error::other("the shell prefix takes one argument"));
    };
    let text = script.to_string_lossy();
    // The prefix also wraps the user's own hooks and servers. Only a script that has their
    // variable, and also lacks the form of a tool command, runs unconfined.
    if std::env::var_os(PROJECT_VARIABLE).is_some() && !text.contains(CWD_SUFFIX) {
        return Err(Command::new("/bin/sh").arg("-c").arg(script).exec());
    }
    let request = parse_script(&text, std::env::current_dir()?).ok_or_else(|| {
        io::Error::other(
            "this version of Claude Code wraps commands in an unknown form; update Ara",
        )
    })?;
    send_request(&HelperRequest::Run(request))
}

/// Parses `PRELUDE && eval COMMAND [< /dev/null] && pwd -P >| FILE`. The prelude loads the user's
/// aliases from a file that no confined command can read, so it is dropped.
fn parse_script(script: &str, cwd: PathBuf) -> Option<ShellRequest> {
    let (head, cwd_file) = script.rsplit_once(CWD_SUFFIX)?;
    let words = shlex::split(head.trim_suffix(" < /dev/null"))?;
    let [.., eval, command] = &words[..] else {
        return None;
    };
    let [cwd_file] = &shlex::split(cwd_file)?[..] else {
        return None;
    };
    if eval != "eval" {
        return None;
    }
    Some(ShellRequest {
        command: command.clone(),
        cwd,
        cwd_file: cwd_file.into(),
    })
}

/// Sends `request`, copies the response's output to this process's, and returns its exit code.
/// If this process is killed, the connection closes, and the adapter stops the command.
fn send_request(request: &HelperRequest) -> io::Result<i32> {
    let socket_path = std::env::var_os(SOCKET_VARIABLE).unwrap_or_default();
    let mut stream = UnixStream::connect(socket_path)?;
    stream.write_all((serde_json::to_string(request)? + "\n").as_bytes())?;
    for line in BufReader::new(stream).lines() {
        match serde_json::from_str(&line?)? {
            ProcessEvent::Output { stdout, stderr } => {
                io::stdout().write_all(stdout.as_bytes())?;
                io::stdout().flush()?;
                io::stderr().write_all(stderr.as_bytes())?;
            }
            ProcessEvent::Exit { code, report } => {
                io::stderr().write_all(report.as_bytes())?;
                return Ok(code);
            }
        }
    }
    Err(io::Error::other("`ara claude` has exited"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_yields_the_command_of_its_last_eval() {
        let script = r#"{ 'eval' 'x' || :; } && eval 'echo '"'"'a'"'"' && pwd -P >| b' < /dev/null && pwd -P >| '/t m/cwd'"#;
        let expected = ShellRequest {
            command: "echo 'a' && pwd -P >| b".to_owned(),
            cwd: "/".into(),
            cwd_file: "/t m/cwd".into(),
        };
        assert_eq!(parse_script(script, "/".into()), Some(expected));
    }

    #[test]
    fn an_unknown_form_is_rejected() {
        for script in [
            "ls",
            "eval ls",
            "run ls && pwd -P >| f",
            "eval ls && pwd -P >| f; x",
        ] {
            assert_eq!(parse_script(script, "/".into()), None, "{script}");
        }
    }
}
