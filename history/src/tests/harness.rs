//! A project in a temporary directory, and helpers that all tests share.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use ara_proto::change::{Change, Changes, Conflict};
use ara_proto::command::history::ApplyResponse;
use ara_proto::method::work::{Diff, Submit, TransactionResponse};
use ara_proto::{BranchId, Code, Error, Result, SessionId};

use crate::disk::stat_descriptor;
use crate::time::{get_timestamp_granularity, now};
use crate::{
    Actor, History, RelPath, SecretDetector, Settings, StagingArea, Turn, TurnOptions, UndoOptions,
    UndoTarget, WriteCheck, WriteExemption,
};

pub const ALLOW_ALL: WriteCheck = &|_| Ok(());
pub const NO_EXEMPTION: WriteExemption = &|_, _| false;
pub const NO_SECRETS: SecretDetector = &|_| false;

/// Rolls back everything that the actor's session did.
pub const ROLLBACK_ALL: UndoTarget = UndoTarget::Rollback(None);

/// The mode and content of each path in a directory tree.
pub type Snapshot = BTreeMap<PathBuf, String>;

/// A project directory and its open history.
///
/// Commands run between two scans. Unless a test turns that off, their partial log reports every
/// path, so that their changes are sure.
pub struct Project {
    /// Contains `root`, `state` and `branches`.
    pub home: PathBuf,
    pub root: PathBuf,
    history: Option<History>,
    _temporary_directory: Option<tempfile::TempDir>,
}

impl std::ops::Deref for Project {
    type Target = History;

    fn deref(&self) -> &History {
        self.history.as_ref().unwrap()
    }
}

impl Project {
    /// Creates a project whose initial files `script` writes.
    pub fn new(script: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        let root = home.path().join("root");
        fs::create_dir(&root).unwrap();
        run_shell(&root, script);
        let project = Self::open(home.path());
        Self {
            _temporary_directory: Some(home),
            ..project
        }
    }

    pub fn open(home: &Path) -> Self {
        let mut project = Self {
            home: home.to_owned(),
            root: home.join("root"),
            history: None,
            _temporary_directory: None,
        };
        project.reopen();
        project
    }

    /// Opens another handle to the history, as a second process would.
    pub fn open_history(&self) -> crate::Result<History> {
        History::open(
            &self.root,
            &self.home.join("state"),
            &self.home.join("branches"),
            Settings::default(),
        )
    }

    pub fn close(&mut self) {
        self.history = None;
    }

    pub fn reopen(&mut self) {
        self.close();
        let history = self.open_history().unwrap();
        self.history = Some(history);
        self.set_reports_everything(true);
    }

    /// Sets whether the commands that begin from now on count as having reported every path.
    pub fn set_reports_everything(&self, is_enabled: bool) {
        self.lock_state().attribution.reported.reports_everything = is_enabled;
    }

    /// Reports that the running command of `turn` has written `paths`.
    pub fn report_writes(&self, turn: &Turn, paths: &[&str]) {
        for path in paths {
            self.add_write_report(turn.get_command_id().unwrap(), RelPath::new(path));
        }
    }

    /// Like [`Self::start_command`], but the command reports nothing by itself.
    pub fn start_unreported_command(&self, actor: &Actor) -> Turn {
        self.set_reports_everything(false);
        let turn = self.start_command(actor);
        self.set_reports_everything(true);
        turn
    }

    /// Runs `script` in the project without telling history, as a person would. Returns its output.
    pub fn run_shell(&self, script: &str) -> String {
        run_shell(&self.root, script)
    }

    pub fn read_text(&self, path: &str) -> String {
        fs::read_to_string(self.root.join(path)).unwrap()
    }

    pub fn take_snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot::new();
        let mut pending_directories = vec![self.root.clone()];
        while let Some(directory) = pending_directories.pop() {
            for entry in fs::read_dir(directory).unwrap() {
                let path = entry.unwrap().path();
                let metadata = path.symlink_metadata().unwrap();
                let mode = metadata.permissions().mode() & 0o7777;
                let description = if metadata.is_symlink() {
                    format!("symlink {}", path.read_link().unwrap().display())
                } else if metadata.is_dir() {
                    pending_directories.push(path.clone());
                    format!("{mode:o} directory")
                } else {
                    format!(
                        "{mode:o} {}",
                        String::from_utf8_lossy(&fs::read(&path).unwrap())
                    )
                };
                snapshot.insert(
                    path.strip_prefix(&self.root).unwrap().to_owned(),
                    description,
                );
            }
        }
        snapshot
    }

    pub fn execute_sql(&self, sql: &str, params: impl rusqlite::Params) {
        self.transact(|transaction| Ok(transaction.journal.execute_for_test(sql, params)?))
            .unwrap();
    }

    pub fn start_turn(&self, actor: &Actor) -> Turn {
        self.begin_turn(actor, TurnOptions::default()).unwrap()
    }

    /// Starts a turn with a running command that may write anywhere.
    pub fn start_command(&self, actor: &Actor) -> Turn {
        let mut turn = self.start_turn(actor);
        turn.begin_command(None).unwrap();
        turn
    }

    /// Commits one turn with the edits that `stage` makes, in `branch` or in the live tree.
    pub fn try_edit(
        &self,
        actor: &Actor,
        branch: Option<&BranchId>,
        stage: impl FnOnce(&mut StagingArea) -> Result<()>,
    ) -> Result<ApplyResponse> {
        let options = TurnOptions {
            branch: branch.cloned(),
            ..TurnOptions::default()
        };
        let mut turn = self.begin_turn(actor, options)?;
        turn.edit(ALLOW_ALL, stage)?;
        try_commit(turn)
    }

    pub fn write_file(&self, actor: &Actor, path: &str, text: &str) -> ApplyResponse {
        self.try_edit(actor, None, |staging| stage_write(staging, path, text))
            .unwrap()
    }

    pub fn replace_text(&self, actor: &Actor, path: &str, old: &str, new: &str) -> ApplyResponse {
        self.try_edit(actor, None, |staging| {
            stage_replace(staging, path, old, new)
        })
        .unwrap()
    }

    pub fn rename_file(&self, actor: &Actor, from: &str, to: &str) {
        self.try_edit(actor, None, |staging| stage_rename(staging, from, to))
            .unwrap();
    }

    /// Commits one turn whose command is `script`, in `branch` or in the live tree.
    pub fn try_run_command(
        &self,
        actor: &Actor,
        branch: Option<&BranchId>,
        script: &str,
    ) -> Result<ApplyResponse> {
        let options = TurnOptions {
            branch: branch.cloned(),
            ..TurnOptions::default()
        };
        let mut turn = self.begin_turn(actor, options)?;
        turn.begin_command(None)?;
        run_shell(&self.get_directory(branch)?, script);
        try_commit(turn)
    }

    pub fn run_command(&self, actor: &Actor, script: &str) -> ApplyResponse {
        self.try_run_command(actor, None, script).unwrap()
    }

    pub fn run_in_branch(&self, actor: &Actor, branch: &BranchId, script: &str) -> ApplyResponse {
        self.try_run_command(actor, Some(branch), script).unwrap()
    }

    /// Commits one turn whose command is `script`, and whose changes are all unsure.
    pub fn run_unreported_command(&self, actor: &Actor, script: &str) -> ApplyResponse {
        let turn = self.start_unreported_command(actor);
        self.run_shell(script);
        commit_turn(turn)
    }

    pub fn undo_with(&self, actor: &Actor, options: &UndoOptions) -> Result<TransactionResponse> {
        Ok(self.undo(actor, options, ALLOW_ALL)?)
    }

    /// Undoes `target`. Fails if that includes an unsure change.
    pub fn undo_target(&self, actor: &Actor, target: UndoTarget) -> Result<TransactionResponse> {
        self.undo_with(actor, &UndoOptions::new(target))
    }

    /// Undoes `target`, including the unsure changes to `unsure_paths` and keeping the other ones.
    pub fn undo_unsure(
        &self,
        actor: &Actor,
        target: UndoTarget,
        unsure_paths: &[&str],
    ) -> Result<TransactionResponse> {
        let options = UndoOptions {
            undo_unsure: Some(to_strings(unsure_paths)),
            ..UndoOptions::new(target)
        };
        self.undo_with(actor, &options)
    }

    /// Undoes `target` with all of its unsure changes. Only for tests that cause such changes.
    pub fn undo_including_unsure(
        &self,
        actor: &Actor,
        target: UndoTarget,
    ) -> Result<TransactionResponse> {
        let mut options = UndoOptions::new(target);
        match self.undo_with(actor, &options) {
            Err(error) if error.code == Code::UnsureChanges => {
                options.undo_unsure = error.details.unsure;
                self.undo_with(actor, &options)
            }
            result => result,
        }
    }

    /// Rolls back the actor's session. Fails if that includes an unsure change.
    pub fn rollback(&self, actor: &Actor) -> Result<TransactionResponse> {
        self.undo_target(actor, ROLLBACK_ALL)
    }

    pub fn diff_session(&self, actor: &Actor, request: &Diff) -> Changes {
        self.get_diff(&actor.session, request, NO_SECRETS).unwrap()
    }

    /// Returns the first page of the diff of the actor's session.
    pub fn list_changes(&self, actor: &Actor) -> Vec<Change> {
        self.diff_session(actor, &Diff::default()).changes
    }

    pub fn create_branch(&self, actor: &Actor) -> BranchId {
        self.open_branch(actor, Some("why".into())).unwrap().branch
    }

    pub fn submit(&self, actor: &Actor, branch: &BranchId) -> Result<TransactionResponse> {
        self.submit_overwriting(actor, branch, &[])
    }

    pub fn submit_overwriting(
        &self,
        actor: &Actor,
        branch: &BranchId,
        paths: &[&str],
    ) -> Result<TransactionResponse> {
        let request = Submit {
            branch: branch.clone(),
            why: None,
            overwrite: to_strings(paths),
            keep: Vec::new(),
            of: None,
        };
        Ok(self.submit_branch(actor, &request, ALLOW_ALL, NO_EXEMPTION)?)
    }
}

/// Returns the agent `name` in a new session.
pub fn create_agent(name: &str) -> Actor {
    Actor {
        session: SessionId::random(),
        author: format!("agent:{name}").parse().unwrap(),
        operation: None,
    }
}

pub fn try_commit(turn: Turn) -> Result<ApplyResponse> {
    let body = turn.commit(Vec::new(), |response| Ok(serde_json::to_vec(&response)?))?;
    Ok(serde_json::from_slice(&body)?)
}

pub fn commit_turn(turn: Turn) -> ApplyResponse {
    try_commit(turn).unwrap()
}

pub fn stage_write(staging: &mut StagingArea, path: &str, text: &str) -> Result<()> {
    let path = staging.resolve_path(path)?;
    Ok(staging.write_file(&path, text.into())?)
}

/// Replaces the first occurrence of `old`, which must be present.
pub fn stage_replace(staging: &mut StagingArea, path: &str, old: &str, new: &str) -> Result<()> {
    let resolved_path = staging.resolve_path(path)?;
    let text = String::from_utf8(staging.read_file(&resolved_path)?.to_vec()).unwrap();
    assert!(text.contains(old), "{old} is not in {text}");
    stage_write(staging, path, &text.replacen(old, new, 1))
}

pub fn stage_rename(staging: &mut StagingArea, from: &str, to: &str) -> Result<()> {
    staging.rename(&RelPath::new(from), to)?;
    Ok(())
}

pub fn stage_remove(staging: &mut StagingArea, path: &str) -> Result<()> {
    Ok(staging.remove(&RelPath::new(path))?)
}

/// Runs `script` in `directory`, asserts that it succeeds, and returns its standard output.
pub fn run_shell(directory: &Path, script: &str) -> String {
    let identity_variables = [
        "GIT_AUTHOR_NAME",
        "GIT_AUTHOR_EMAIL",
        "GIT_COMMITTER_NAME",
        "GIT_COMMITTER_EMAIL",
    ];
    let output = Command::new("sh")
        .args(["-ec", &format!("umask 022; {script}")])
        .current_dir(directory)
        .envs(identity_variables.map(|name| (name, "test")))
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .env("GIT_CONFIG_NOSYSTEM", "1")
        // Background maintenance would modify the repository during the test.
        .env("GIT_CONFIG_PARAMETERS", "'maintenance.auto=false'")
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{script}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Returns a script that appends to the file `name` and commits it with `name` as the message.
pub fn build_commit_script(name: &str) -> String {
    format!("echo more >> {name}; git add {name}; git commit -qm {name}")
}

/// Waits until new file timestamps are more than one granule later than the time of this call.
pub fn wait_for_newer_timestamps() {
    let started_at = now();
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        let ctime = stat_descriptor(tempfile::tempfile().unwrap())
            .unwrap()
            .ctime;
        if ctime > started_at + get_timestamp_granularity(ctime) {
            return;
        }
        assert!(
            Instant::now() < deadline,
            "the ctime of new files is still {ctime}"
        );
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Formats each change as `kind path`, followed by `?` if it is unsure.
pub fn summarize_changes(changes: &[Change]) -> Vec<String> {
    let summarize = |change: &Change| {
        let suffix = if change.unsure { "?" } else { "" };
        format!("{} {}{suffix}", change.kind, change.path)
    };
    changes.iter().map(summarize).collect()
}

pub fn list_paths(changes: &[Change]) -> Vec<&str> {
    changes.iter().map(|change| change.path.as_str()).collect()
}

pub fn to_strings(values: &[&str]) -> Vec<String> {
    values.iter().map(|value| (*value).to_owned()).collect()
}

/// Returns the error of `result` as a client would receive it.
#[track_caller]
pub fn expect_error<T>(result: Result<T, impl Into<Error>>) -> Error {
    match result {
        Ok(_) => panic!("expected an error, but the call succeeded"),
        Err(error) => error.into(),
    }
}

#[track_caller]
pub fn expect_error_code<T>(result: Result<T, impl Into<Error>>) -> Code {
    expect_error(result).code
}

#[track_caller]
pub fn expect_conflicts<T>(result: Result<T>) -> Vec<Conflict> {
    let error = expect_error(result);
    match &error.details.conflicts {
        Some(conflicts) => conflicts.clone(),
        None => panic!("expected conflicts, got {error}"),
    }
}

#[track_caller]
pub fn assert_hint_contains(error: &Error, expected: &str) {
    let hint = error.hint.to_string();
    assert!(hint.contains(expected), "`{expected}` is not in: {hint}");
}
