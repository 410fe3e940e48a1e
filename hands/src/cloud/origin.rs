//! Creates the bundle of a project that is a git URL.
//!
//! The repository is checked out in the worker's state directory, where no command can reach git's
//! configuration or its credential. It is then exported as a device's project would be.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use ara_history::{BundleStore, ExportOptions, History, Settings, remove_tree};
use ara_proto::hands::Origin;
use ara_proto::{Code, Error, Result, ResultExt, SessionId};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::io_context::IoContext;

/// The host's environment variables that git needs to reach a server.
const INHERITED_VARIABLES: [&str; 9] = [
    "PATH",
    "HTTPS_PROXY",
    "https_proxy",
    "NO_PROXY",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "GIT_SSL_CAINFO",
    "GIT_EXEC_PATH",
];

/// Checks out `origin` below `directory`, and exports it as the bundle of `session`. `log_length`
/// counts the chunks that interrupted attempts have left in the bundle.
pub fn export_checkout(
    directory: &Path,
    origin: &Origin,
    session: &SessionId,
    log_length: u64,
    store: &dyn BundleStore,
) -> Result<()> {
    let work_tree = directory.join("files");
    if let Err(error) = check_out(&work_tree, origin) {
        // The next attempt then starts with a fresh clone.
        let _ = remove_tree(directory);
        return Err(error);
    }
    let history = History::open(
        &work_tree,
        &directory.join("history"),
        &directory.join("copies"),
        Settings::default(),
    )?;
    let options = ExportOptions {
        session,
        include_files: true,
        allowed_patterns: &["*".to_owned()],
        find_excludes_file: &|_| None,
        log_length,
    };
    Ok(history.export_session(store, &options)?)
}

fn check_out(work_tree: &Path, origin: &Origin) -> Result<()> {
    let git = |args: &[&str]| run_git(work_tree, origin, args);
    if work_tree.join(".git").exists() {
        git(&["fetch", "--prune", "--force", "--tags", "origin"])?;
    } else {
        fs::create_dir_all(work_tree).with_path("create", work_tree)?;
        git(&[
            "clone",
            "--no-checkout",
            "--template=",
            "--",
            origin.url.as_str(),
            ".",
        ])?;
    }
    let reference = match &origin.reference {
        Some(reference) => reference.clone(),
        None => git(&["rev-parse", "--abbrev-ref", "origin/HEAD"])?
            .trim_prefix("origin/")
            .to_owned(),
    };
    let remote_branch = format!("refs/remotes/origin/{reference}");
    if git(&["rev-parse", "--verify", "--quiet", &remote_branch]).is_ok() {
        git(&[
            "checkout",
            "--force",
            "-B",
            &reference,
            &remote_branch,
            "--",
        ])?;
    } else {
        git(&["checkout", "--force", "--detach", &reference, "--"])?;
    }
    Ok(())
}

fn build_git_config(origin: &Origin) -> Vec<(&'static str, String)> {
    let mut config = vec![
        ("credential.helper", String::new()),
        ("maintenance.auto", "false".to_owned()),
        // Abort if the server sends nothing for a minute.
        ("http.lowSpeedLimit", "1".to_owned()),
        ("http.lowSpeedTime", "60".to_owned()),
    ];
    if let Some(credential) = &origin.credential {
        let header = format!(
            "Authorization: Basic {}",
            BASE64_STANDARD.encode(credential)
        );
        config.push(("http.extraHeader", header));
        // git would send the header to the target of a redirect.
        config.push(("http.followRedirects", "false".to_owned()));
    }
    config
}

/// Returns git's standard output, trimmed.
fn run_git(work_tree: &Path, origin: &Origin, args: &[&str]) -> Result<String> {
    let mut command = Command::new("git");
    command
        .args(args)
        .current_dir(work_tree)
        .stdin(Stdio::null())
        .env_clear();
    for name in INHERITED_VARIABLES {
        if let Some(value) = std::env::var_os(name) {
            command.env(name, value);
        }
    }
    command.env("GIT_TERMINAL_PROMPT", "0");
    command.env("GIT_ALLOW_PROTOCOL", origin.url.scheme());
    // The configuration goes in the environment, because any user can read a process's arguments.
    let config = build_git_config(origin);
    command.env("GIT_CONFIG_COUNT", config.len().to_string());
    for (index, (key, value)) in config.into_iter().enumerate() {
        command.env(format!("GIT_CONFIG_KEY_{index}"), key);
        command.env(format!("GIT_CONFIG_VALUE_{index}"), value);
    }

    let output = command
        .output()
        .with_code(Code::FetchFailed, "the pool host cannot run git")?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    let cause = stderr
        .lines()
        .find(|line| line.starts_with("fatal:"))
        .unwrap_or(stderr.trim());
    Err(Error::new(
        Code::FetchFailed,
        format!("cannot fetch {}: {cause:.500}", origin.url),
    ))
}
