//! Tests against files that the real `git` writes.

mod classify;
mod ignore;
mod index;
mod layout;
#[path = "../../../tests/mutator.rs"]
mod mutator;

use std::path::PathBuf;
use std::process::Command;

/// A temporary directory that a shell script has populated.
struct Fixture {
    /// The canonical path.
    root: PathBuf,
    _directory: tempfile::TempDir,
}

impl Fixture {
    fn new(script: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let fixture = Self {
            root: directory.path().canonicalize().unwrap(),
            _directory: directory,
        };
        fixture.run_script(script);
        fixture
    }

    fn run_script(&self, script: &str) {
        let output = Command::new("sh")
            .args(["-ec", script])
            .current_dir(&self.root)
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env(
                "GIT_CONFIG_PARAMETERS",
                "'maintenance.auto=false' 'user.name=test' 'user.email=test'",
            )
            .output()
            .unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
    }
}
