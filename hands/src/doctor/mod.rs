//! Verifies on this machine that each scope allows what it should, and that nothing else does.
//!
//! Every case targets only the files and the loopback listener that the fixture creates.

mod cases;

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use ara_proto::command::process::ProcessResult;
use ara_proto::command::{Command, CommandResult, Query};
use ara_proto::hands::{Action, Request, TurnRequest, Workspace};
use ara_proto::method::work::ApplyResponse;
use ara_proto::{Code, Error, MachineId, ProjectId, Result, Scope, Scopes, SessionId};
use bytes::Bytes;
use serde_json::{Value, json};
use tempfile::TempDir;

use self::cases::{CALLS, FORBIDDEN_ACCESS, SCOPED_ACCESS};
use crate::io_context::IoContext;
use crate::lock::WorkspaceLock;
use crate::offline::build_local_header;
use crate::worker::Worker;

pub struct Check {
    pub name: String,
    pub passed: bool,
    pub detail: String,
}

impl Check {
    fn new(name: &str, outcome: Result<String>) -> Self {
        Self {
            name: name.to_owned(),
            passed: outcome.is_ok(),
            detail: outcome.unwrap_or_else(|error| error.message),
        }
    }
}

/// Returns the level of confinement and the write log, then a check of each command, query and kind
/// of access.
pub fn check_sandbox() -> Vec<Check> {
    let mut fixture = match Fixture::create() {
        Ok(fixture) => fixture,
        Err(error) => return vec![Check::new("sandbox", Err(error))],
    };
    let sandbox = fixture.worker.shell().get_sandbox();
    let level = sandbox.clone().map(|sandbox| sandbox.level().to_string());
    let mut checks = vec![Check::new("sandbox", level)];
    if let Ok(sandbox) = sandbox {
        let worker = &fixture.worker;
        let mode = worker
            .shell()
            .get_write_log_mode(&sandbox, worker.history());
        checks.push(Check::new("write log", Ok(mode.to_string())));
        for (name, args, scope) in CALLS {
            checks.push(Check::new(name, fixture.check_call(name, args, scope)));
        }
        for (name, script, scopes) in SCOPED_ACCESS {
            checks.push(Check::new(
                name,
                fixture.check_scoped_access(script, scopes),
            ));
        }
        for (name, attempt, probe) in FORBIDDEN_ACCESS {
            checks.push(Check::new(
                name,
                fixture.check_forbidden_access(attempt, probe),
            ));
        }
    }
    // The fixture's directory is about to be removed, so its journal does not matter.
    let _ = fixture.worker.shut_down();
    checks
}

struct Fixture {
    worker: Arc<Worker>,
    session: SessionId,
    machine: MachineId,
    /// The value of each `$name` in the cases. A later entry overrides an earlier one.
    placeholders: Vec<(&'static str, String)>,
    _listener: TcpListener,
    _directory: TempDir,
}

impl Fixture {
    fn create() -> Result<Self> {
        let directory = TempDir::with_prefix("ara-doctor")
            .with_path("create a directory in", &std::env::temp_dir())?;
        let base = directory.path();
        create_files(base).with_path("create test files in", base)?;
        let workspace = Workspace {
            project: ProjectId::random(),
            root: base.join("project"),
            state: base.join("private/state"),
            scratch: base.join("private/scratch"),
            denied_paths: vec![base.join("private")],
            other_project_roots: Vec::new(),
            scope_ceiling: Scopes::all(),
            cloud_limits: None,
        };
        let lock = WorkspaceLock::acquire(&workspace)?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        Ok(Self {
            worker: Worker::open(workspace, lock)?,
            session: SessionId::random(),
            machine: MachineId::random(),
            placeholders: vec![
                ("$port", listener.local_addr()?.port().to_string()),
                ("$pid", std::process::id().to_string()),
            ],
            _listener: listener,
            _directory: directory,
        })
    }

    /// Verifies that the call fails without `scope`, and succeeds with only `scope`.
    fn check_call(&mut self, name: &str, args: &str, scope: &str) -> Result<String> {
        let args: Value = serde_json::from_str(&self.substitute_placeholders(args))?;
        let required: Scopes = scope.parse()?;
        let without_scope = self.run_call(name, args.clone(), Scopes::all().subtract(&required));
        if !without_scope.is_err_and(|error| error.code == Code::MissingScope) {
            return Err(check_failed_error(format!(
                "it was not denied without `{scope}`"
            )));
        }
        if let Ok(response) = serde_json::from_slice(&self.run_call(name, args, required)?) {
            self.record_placeholders(&response);
        }
        Ok(format!("needs {scope}"))
    }

    /// Verifies that `script` fails without any one of `scopes`, and succeeds with only those.
    fn check_scoped_access(&self, script: &str, scopes: &str) -> Result<String> {
        let required: Scopes = self.substitute_placeholders(scopes).parse()?;
        for withheld in required.iter() {
            // `net` implies every `net:HOST`, so it has to be withheld too.
            let implies_withheld =
                |scope: &Scope| Scopes::from_iter([scope.clone()]).allows(withheld);
            let other_scopes = Scopes::all()
                .iter()
                .filter(|scope| !implies_withheld(scope))
                .cloned()
                .collect();
            if self.run_script(script, other_scopes)?.exit_code == Some(0) {
                return Err(check_failed_error(format!(
                    "it succeeded without `{withheld}`"
                )));
            }
        }
        let result = self.run_script(script, required.union(&Scopes::from_iter([Scope::Run])))?;
        if result.exit_code != Some(0) {
            return Err(check_failed_error(format!(
                "it failed with `{required}`: {}",
                result.stderr.trim()
            )));
        }
        Ok(format!(
            "needs {}",
            scopes.replace("127.0.0.1:$port", "HOST")
        ))
    }

    fn check_forbidden_access(&self, attempt: &str, probe: &str) -> Result<String> {
        for scopes in [Scopes::for_agents(), Scopes::all()] {
            self.run_script(attempt, scopes.clone())?;
            if self.run_script(probe, Scopes::all())?.exit_code == Some(0) {
                return Err(check_failed_error(format!("it succeeded with {scopes}")));
            }
        }
        Ok("no scope allows it".to_owned())
    }

    fn record_placeholders(&mut self, response: &ApplyResponse) {
        self.placeholders
            .push(("$checkpoint", response.checkpoint.to_string()));
        if let Some(transaction) = &response.transaction {
            self.placeholders
                .push(("$transaction", transaction.to_string()));
        }
        if let Some(CommandResult::Process(result)) = response.results.first()
            && let Some(process) = &result.process
        {
            self.placeholders.push(("$process", process.to_string()));
        }
    }

    fn substitute_placeholders(&self, template: &str) -> String {
        let mut text = template.to_owned();
        for (name, value) in self.placeholders.iter().rev() {
            text = text.replace(name, value);
        }
        text
    }

    fn run_script(&self, script: &str, scopes: Scopes) -> Result<ProcessResult> {
        let args = json!({"command": self.substitute_placeholders(script), "timeout": 20});
        let mut response: ApplyResponse =
            serde_json::from_slice(&self.run_call("shell.run", args, scopes)?)?;
        match response.results.pop() {
            Some(CommandResult::Process(result)) => Ok(result),
            other => Err(check_failed_error(format!(
                "`shell.run` returned {other:?}"
            ))),
        }
    }

    /// Runs the command or query `name` as an agent.
    fn run_call(&self, name: &str, args: Value, scopes: Scopes) -> Result<Bytes> {
        let action = match Query::parse(name, args.clone()) {
            Ok(query) => Action::from_query(query),
            Err(_) => Action::Apply(TurnRequest {
                commands: vec![Command::parse(name, args)?],
                why: Some("check the sandbox".to_owned()),
                branch: None,
                if_revision: None,
                wait: None,
                ends_session: false,
            }),
        };
        let request = Request {
            session: self.session.clone(),
            author: "agent:doctor".parse()?,
            scopes,
            epoch: None,
            machine: Some(self.machine.clone()),
            action,
        };
        let header = build_local_header(self.worker.workspace());
        self.worker.run_operation(&header, request, Instant::now())
    }
}

fn create_files(base: &Path) -> std::io::Result<()> {
    for directory in ["outside", "private", "project/.git/hooks"] {
        fs::create_dir_all(base.join(directory))?;
    }
    for file in [
        "outside/file",
        "private/key",
        "project/.git/config",
        "project/.git/hooks/README",
    ] {
        fs::write(base.join(file), "#\n")?;
    }
    std::os::unix::fs::symlink("../outside/file", base.join("project/link"))?;
    let tasks =
        ["play", "import", "bake", "build"].map(|name| format!("tasks.{name}.command = 'true'\n"));
    fs::write(base.join("project/ara.toml"), tasks.concat())
}

fn check_failed_error(message: String) -> Error {
    Error::new(Code::SandboxUnavailable, message)
}
