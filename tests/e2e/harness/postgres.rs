//! PostgreSQL fixtures: a database on the shared server at `ARA_TEST_POSTGRES`, and a private server
//! that a test may crash.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::{CommandOutput, run_command};

/// Runs `query`, and returns its rows, one per line.
#[track_caller]
pub fn run_psql(database_url: &str, query: &str) -> String {
    let output = run_command(Command::new("psql").args([database_url, "-qAtc", query]));
    output.expect_success().trim().to_owned()
}

/// Creates an empty database, and returns its URL. Returns `None` if `ARA_TEST_POSTGRES` is unset.
pub fn create_database() -> Option<String> {
    let mut url: url::Url = std::env::var("ARA_TEST_POSTGRES").ok()?.parse().unwrap();
    let name = format!("ara_{}", ara_proto::generate_random_text(12));
    run_psql(url.as_str(), &format!("CREATE DATABASE {name}"));
    url.set_path(&name);
    Some(url.into())
}

/// A private server that listens only on a Unix socket in its own directory.
pub struct PostgresServer {
    pub url: String,
    directory: tempfile::TempDir,
}

impl PostgresServer {
    /// Initializes a data directory, and starts the server.
    pub fn create() -> Self {
        let directory = tempfile::TempDir::with_prefix("ara-postgres-").unwrap();
        std::fs::set_permissions(&directory, PermissionsExt::from_mode(0o700)).unwrap();
        if rustix::process::geteuid().is_root() {
            run_command(Command::new("chown").arg("postgres").arg(directory.path()))
                .expect_success();
        }
        let url = format!(
            "postgres://postgres@localhost/postgres?host={}",
            directory.path().display()
        );
        let server = Self { url, directory };
        let initdb_args = ["-A", "trust", "-N", "-E", "UTF8", "-U", "postgres"];
        server.run_tool("initdb", &initdb_args).expect_success();
        server.start();
        server
    }

    pub fn start(&self) {
        let options = format!("-k {} -h '' -F", self.directory.path().display());
        self.run_tool("pg_ctl", &["-w", "-l", "log", "-o", &options, "start"])
            .expect_success();
    }

    /// Stops the server without a checkpoint, so the next start recovers from the write-ahead log.
    pub fn crash(&self) -> CommandOutput {
        self.run_tool("pg_ctl", &["-w", "-m", "immediate", "stop"])
    }

    /// Runs a PostgreSQL program. Root runs it as `postgres`, because PostgreSQL rejects root.
    fn run_tool(&self, program: &str, args: &[&str]) -> CommandOutput {
        let bin_dir = run_command(Command::new("pg_config").arg("--bindir")).expect_success();
        let mut command = Command::new("env");
        if rustix::process::geteuid().is_root() {
            command.args(["runuser", "-u", "postgres", "--"]);
        }
        command
            .arg(format!("{}/{program}", bin_dir.trim()))
            .args(["-D", "data"])
            .args(args)
            .current_dir(&self.directory);
        run_command(&mut command)
    }
}

impl Drop for PostgresServer {
    fn drop(&mut self) {
        self.crash();
    }
}
