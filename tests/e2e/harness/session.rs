//! Calls in one session.

use ara_proto::command::process::ProcessResult;

use super::{
    Api, CallResult, Code, Value, expect_str, get_error_details, json, parse_json, wait_until,
};

#[derive(Clone)]
pub struct Session {
    pub api: Api,
    pub id: String,
    /// The response to `session.begin`.
    pub begin_response: Value,
}

impl Session {
    /// Calls `method`, with this session's id added to `params`.
    pub fn call(&self, method: &str, mut params: Value) -> CallResult {
        params["session"] = self.id.as_str().into();
        self.api.call(method, params)
    }

    #[track_caller]
    pub fn call_ok(&self, method: &str, mut params: Value) -> Value {
        params["session"] = self.id.as_str().into();
        self.api.call_ok(method, params)
    }

    /// Builds the `apply` parameters for a turn with one command.
    pub fn build_turn(&self, command: &str, args: Value) -> Value {
        json!({"session": self.id, "why": "Test", "commands": [{"cmd": command, "args": args}]})
    }

    pub fn apply(&self, command: &str, args: Value) -> CallResult {
        self.api.call("apply", self.build_turn(command, args))
    }

    pub fn query(&self, query: &str, args: Value) -> CallResult {
        self.call("query", json!({"query": query, "args": args}))
    }

    #[track_caller]
    pub fn get_status(&self) -> Value {
        self.call_ok("session.status", json!({}))
    }

    /// Grants `scope` as the device's owner.
    #[track_caller]
    pub fn grant_scope(&self, scope: &str) {
        self.call_ok("session.grant", json!({"scopes": [scope]}));
    }

    /// Returns the content of `path` from `file.read`.
    #[track_caller]
    pub fn read_file(&self, path: &str) -> String {
        let result = self.query("file.read", json!({"path": path})).unwrap();
        expect_str(&result["content"]).to_owned()
    }

    /// Applies `file.write`, and returns the response to the turn.
    #[track_caller]
    pub fn write_file(&self, path: &str, content: &str) -> Value {
        self.apply("file.write", json!({"path": path, "content": content}))
            .unwrap()
    }

    /// Applies `shell.run` with `args`, and returns the command's result.
    #[track_caller]
    pub fn run_shell_with(&self, args: Value) -> Value {
        self.apply("shell.run", args).unwrap()["results"][0].take()
    }

    /// Runs `command`, and returns its result regardless of its exit code.
    #[track_caller]
    pub fn run_shell(&self, command: &str) -> Value {
        self.run_shell_with(json!({"command": command}))
    }

    /// Runs `command`, asserts that it succeeds without denials, and returns its standard output.
    #[track_caller]
    pub fn run_shell_ok(&self, command: &str) -> String {
        let result: ProcessResult = parse_json(&self.run_shell(command));
        assert_eq!(result.exit_code, Some(0), "{command}: {result:#?}");
        assert!(result.denials.is_empty(), "{command}: {result:#?}");
        result.stdout
    }

    /// Starts `command` in the background, and returns its process id.
    #[track_caller]
    pub fn start_process(&self, command: &str) -> Value {
        self.run_shell_with(json!({"command": command, "background": true}))["process"].take()
    }

    /// Returns the result of `process.read`.
    #[track_caller]
    pub fn read_process(&self, process: &Value) -> Value {
        self.query("process.read", json!({"process": process}))
            .unwrap()
    }

    /// Waits until the standard output of `process` contains `expected`, and returns that output.
    #[track_caller]
    pub fn wait_for_output(&self, process: &Value, expected: &str) -> String {
        let has_printed = |output: &Value| expect_str(&output["stdout"]).contains(expected);
        let output = wait_until(
            &format!("the process prints {expected:?}"),
            || self.read_process(process),
            |output| has_printed(output) || output["status"] != "running",
        );
        assert!(
            has_printed(&output),
            "the process ended without printing {expected:?}: {output}"
        );
        expect_str(&output["stdout"]).to_owned()
    }

    /// Rolls back the whole session, and asserts that no change is unsure.
    #[track_caller]
    pub fn roll_back(&self) -> Value {
        self.call_ok("session.rollback", json!({}))
    }

    /// Rolls back a session whose shell commands changed `command_paths`.
    ///
    /// With a complete write log, asserts that no change is unsure. Without one, those paths may be.
    /// Each is exact, or `DIRECTORY/**` where the names are unpredictable, as they are in `.git`.
    #[track_caller]
    pub fn roll_back_allowing_unsure(&self, command_paths: &[&str]) -> Value {
        if has_complete_write_log() {
            return self.roll_back();
        }
        let error = match self.call("session.rollback", json!({})) {
            Ok(response) => return response,
            Err(error) => error,
        };
        assert_eq!(error.code, Code::UnsureChanges, "{error}");
        let unsure_paths: Vec<String> = parse_json(&get_error_details(&error)["unsure"]);
        for path in &unsure_paths {
            assert!(
                command_paths
                    .iter()
                    .any(|pattern| matches_path(pattern, path)),
                "`{path}` is unsure, but only {command_paths:?} may be"
            );
        }
        self.call_ok("session.rollback", json!({"undoUnsure": unsure_paths}))
    }
}

/// Returns whether a device that a test starts with the default settings logs every write.
pub fn has_complete_write_log() -> bool {
    cfg!(target_os = "linux") && std::env::var("ARA_WRITE_LOG").as_deref() != Ok("off")
}

fn matches_path(pattern: &str, path: &str) -> bool {
    match pattern.strip_suffix("/**") {
        Some(directory) => std::path::Path::new(path).starts_with(directory),
        None => path == pattern,
    }
}
