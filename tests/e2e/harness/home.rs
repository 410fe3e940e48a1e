//! An isolated user account: an `ARA_HOME`, a home directory and a project directory.

use std::ffi::OsStr;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::{CommandOutput, Error, Process, Value, parse_error, run_command, wait_until};

pub const ARA_BINARY: &str = env!("CARGO_BIN_EXE_ara");

/// The only variables that commands inherit from the test runner.
const INHERITED_VARIABLES: [&str; 4] = ["ARA_WRITE_LOG", "PATH", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"];

pub struct Home {
    /// `ARA_HOME`. Its name has a leading dash, spaces and non-ASCII characters, to test quoting.
    pub ara_dir: PathBuf,
    /// `HOME`.
    pub user_dir: PathBuf,
    /// The working directory of commands, named `demo`.
    pub project_dir: PathBuf,
    /// The parent of the three directories above. Tests may create their own files in it.
    pub root_dir: PathBuf,
    env: Vec<(String, String)>,
    _temp_dir: tempfile::TempDir,
}

impl Home {
    pub fn new() -> Self {
        let temp_dir = tempfile::TempDir::with_prefix("ara-test-").unwrap();
        let root_dir = temp_dir.path().canonicalize().unwrap();
        let user_dir = root_dir.join("user");
        let project_dir = root_dir.join("demo");
        std::fs::create_dir(&user_dir).unwrap();
        std::fs::create_dir(&project_dir).unwrap();
        Self {
            ara_dir: root_dir.join("-ara höme #1"),
            user_dir,
            project_dir,
            root_dir,
            env: Vec::new(),
            _temp_dir: temp_dir,
        }
    }

    /// Sets an environment variable for all later commands.
    pub fn set_env(&mut self, name: &str, value: impl Into<String>) {
        self.env.push((name.to_owned(), value.into()));
    }

    /// Points rustup and pyenv at the test runner's toolchains, which are not under `user_dir`.
    pub fn inherit_toolchains(&mut self) {
        for (name, default_dir) in [("RUSTUP_HOME", ".rustup"), ("PYENV_ROOT", ".pyenv")] {
            let value = std::env::var(name).unwrap_or_else(|_| {
                let path = std::env::home_dir().unwrap().join(default_dir);
                path.display().to_string()
            });
            self.set_env(name, value);
        }
    }

    /// Builds a command that runs `program` in this account's environment and project directory.
    pub fn build_command(&self, program: impl AsRef<OsStr>) -> Command {
        let inherited =
            std::env::vars().filter(|(name, _)| INHERITED_VARIABLES.contains(&name.as_str()));
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(inherited)
            .env("ARA_HOME", &self.ara_dir)
            .env("HOME", &self.user_dir)
            .env("USER", "owner")
            .env("ARA_KEY_STORE", "file")
            .envs(self.env.iter().cloned())
            .current_dir(&self.project_dir)
            .stdin(Stdio::null());
        command
    }

    pub fn build_ara_command(&self, args: &[&str]) -> Command {
        let mut command = self.build_command(ARA_BINARY);
        command.args(args);
        command
    }

    /// Runs `ara` with `args`.
    pub fn run(&self, args: &[&str]) -> CommandOutput {
        run_command(&mut self.build_ara_command(args))
    }

    pub fn run_with_input(&self, args: &[&str], input: &str) -> CommandOutput {
        let mut child = self
            .build_ara_command(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let stdin = child.stdin.as_mut().unwrap();
        stdin.write_all(input.as_bytes()).unwrap();
        child.wait_with_output().unwrap().into()
    }

    /// Runs `ara`, asserts that it succeeds, and returns its standard output.
    #[track_caller]
    pub fn run_ok(&self, args: &[&str]) -> String {
        self.run(args).expect_success()
    }

    /// Runs `ara` with `--json`, asserts that it succeeds, and parses its standard output.
    #[track_caller]
    pub fn run_json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.run_ok(&[args, &["--json"]].concat())).unwrap()
    }

    /// Runs `ara` with `--json`, asserts that it exits with status 1, and returns the error.
    #[track_caller]
    pub fn run_error(&self, args: &[&str]) -> Error {
        let output = self.run(&[args, &["--json"]].concat());
        assert_eq!(output.status, 1, "{}{}", output.stdout, output.stderr);
        parse_error(&serde_json::from_str(&output.stdout).unwrap())
    }

    /// Runs `script` with `sh -e`, asserts that it succeeds, and returns its standard output.
    #[track_caller]
    pub fn run_script(&self, script: &str) -> String {
        run_command(self.build_command("sh").args(["-ec", script])).expect_success()
    }

    /// Starts `ara` with `args` in the background.
    pub fn spawn(&self, args: &[&str]) -> Process {
        self.spawn_command(self.build_ara_command(args))
    }

    pub fn spawn_command(&self, command: Command) -> Process {
        Process::spawn(command, &self.root_dir)
    }

    /// Waits until `ara agent status` reports `expected_state`.
    #[track_caller]
    pub fn wait_for_agent_state(&self, expected_state: &str) {
        wait_until(
            &format!("the device agent is {expected_state}"),
            || self.run_json(&["agent", "status"]),
            |status| status["state"] == expected_state,
        );
    }
}

impl Drop for Home {
    /// Stops the daemons that `ara up` or `ara mcp` started in this account.
    fn drop(&mut self) {
        if self.ara_dir.join("logs").exists() {
            let _ = self.build_ara_command(&["down"]).current_dir("/").output();
        }
    }
}
