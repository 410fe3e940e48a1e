//! Whose change is whose: with the write log, with and without namespaces, and by scans alone.

mod concurrent_work;
#[cfg(target_os = "linux")]
mod crashes;
#[cfg(target_os = "linux")]
mod property;
mod restoration;
#[cfg(target_os = "linux")]
mod write_log;

use crate::harness::*;

/// A cache through which a test and its command signal each other.
const GATE_SETTINGS: &str = "[history]\ncaches = ['/.gate/']\n";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Log,
    LogWithoutNamespaces,
    Scan,
    ScanWithoutNamespaces,
}

impl Mode {
    const LOGGED: [Self; 2] = [Self::Log, Self::LogWithoutNamespaces];

    fn list_supported() -> Vec<Self> {
        if cfg!(target_os = "linux") {
            vec![Self::Log, Self::LogWithoutNamespaces, Self::Scan]
        } else {
            vec![Self::Scan]
        }
    }

    fn has_log(self) -> bool {
        Self::LOGGED.contains(&self)
    }

    fn get_variables(self) -> [(&'static str, &'static str); 2] {
        let has_namespaces = matches!(self, Self::Log | Self::Scan);
        let format_switch = |is_on| if is_on { "on" } else { "off" };
        [
            ("ARA_WRITE_LOG", format_switch(self.has_log())),
            ("ARA_NAMESPACES", format_switch(has_namespaces)),
        ]
    }
}

struct Fixture {
    ara: Ara,
    mode: Mode,
}

impl std::ops::Deref for Fixture {
    type Target = Ara;

    fn deref(&self) -> &Ara {
        &self.ara
    }
}

impl Fixture {
    /// Starts a device in `mode`, with a project whose files `script` writes.
    fn start(mode: Mode, script: &str) -> Self {
        println!("mode: {mode:?}");
        let mut ara = Ara::start();
        for (name, value) in mode.get_variables() {
            ara.device.set_env(name, value);
        }
        ara.device.inherit_toolchains();
        ara.start_agent();
        ara.write_file("ara.toml", GATE_SETTINGS);
        ara.run_script(&format!("mkdir .gate; {script}"));
        Self { ara, mode }
    }

    /// Lazily starts one fixture for each supported mode.
    fn start_in_each_mode(script: &str) -> impl Iterator<Item = Self> {
        let modes = Mode::list_supported().into_iter();
        modes.map(move |mode| Self::start(mode, script))
    }

    /// Lazily starts one fixture for each supported mode that has a complete log.
    fn start_with_each_log(script: &str) -> impl Iterator<Item = Self> {
        let modes = Mode::list_supported()
            .into_iter()
            .filter(|mode| mode.has_log());
        modes.map(move |mode| Self::start(mode, script))
    }

    /// Runs `script` in `session`, and then `concurrent_work` while the command is still running.
    fn run_during_command(&self, session: &Session, script: &str, concurrent_work: impl FnOnce()) {
        let command = add_gate(script);
        std::thread::scope(|scope| {
            scope.spawn(|| session.run_shell_ok(&command));
            self.pass_gate(concurrent_work);
        });
        self.run_script("rm .gate/*");
    }

    /// Waits for a command from [`add_gate`], runs `concurrent_work`, and lets the command exit.
    fn pass_gate(&self, concurrent_work: impl FnOnce()) {
        wait_for_path(self.get_path(".gate/reached"));
        let _opener = std::mem::DropGuard::new((), |()| self.write_file(".gate/open", ""));
        concurrent_work();
    }

    /// Rolls `session` back. With the log that must ask nothing. Without it, it must ask, and the
    /// answer is `agent_paths`.
    #[track_caller]
    fn roll_back(&self, session: &Session, agent_paths: &[&str]) -> Value {
        if self.mode.has_log() {
            return session.roll_back();
        }
        let before = self.read_tree();
        let result = session.call("session.rollback", json!({}));
        assert_eq!(expect_error_code(result), Code::UnsureChanges);
        assert_eq!(self.read_tree(), before);
        session.call_ok("session.rollback", json!({"undoUnsure": agent_paths}))
    }

    /// Runs `script` in a new session, and asserts that a rollback restores every file.
    #[track_caller]
    fn assert_restored_after(&self, script: &str) {
        let before = self.read_tree();
        let session = self.begin_session("a");
        session.run_shell_ok(script);
        assert!(self.read_tree() != before, "`{script}` changed nothing");
        self.roll_back(&session, &["**"]);
        assert_same_tree(&self.read_tree(), &before, script);
    }
}

/// Makes a command wait after `script` until [`Fixture::pass_gate`] has run.
fn add_gate(script: &str) -> String {
    format!("{script}\n: > .gate/reached; until [ -e .gate/open ]; do sleep 0.02; done")
}

fn list_changed_paths(session: &Session) -> Vec<String> {
    let changes = session.call_ok("session.diff", json!({}))["changes"].take();
    let paths = pluck_field(&changes, "path").into_iter();
    paths.map(|path| expect_str(path).to_owned()).collect()
}

#[track_caller]
fn assert_same_tree(actual: &FileTree, expected: &FileTree, context: &str) {
    let mut paths: Vec<_> = actual.keys().chain(expected.keys()).collect();
    paths.retain(|path| actual.get(*path) != expected.get(*path));
    // An index is restored entry by entry, without the cached stat data.
    paths.retain(|path| !path.ends_with(".git/index") || !actual.contains_key(*path));
    paths.truncate(20);
    assert!(paths.is_empty(), "{context}: {paths:?} differ");
}
