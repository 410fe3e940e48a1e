//! The adapter for Codex, which sends its commands and file operations to an external executor.
//!
//! `executor` serves that protocol, through `processes` and `files`. With an executor Codex has no
//! local environment, so there is nothing to fall back to. `prompt` receives the user's prompts.

mod executor;
mod files;
mod processes;
mod prompt;
mod rpc;

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::Arc;

use ara_proto::{Result, Scope, generate_random_text};
use serde_json::{Value, json};
use tokio::net::{TcpListener, UnixListener};
use tokio::process::Command;
use tokio::sync::watch;
use tokio::task::JoinSet;

pub(crate) use self::prompt::run_helper;
use crate::launch::{
    Launch, LaunchOptions, create_socket_directory, probe_client, reject_options, unconfined_error,
};
use crate::review_server::start_review_server;
use crate::session::AgentSession;

const PROGRAM: &str = "codex";
/// The major and minor version of the oldest Codex that the adapter was tested with.
const MIN_VERSION: [u32; 2] = [0, 182];
const URL_TOKEN_CHARS: usize = 32;
const TOKEN_VARIABLE: &str = "ARA_REVIEW_TOKEN";

/// The options and subcommands that work in another process or directory.
const UNCONFINED_ARGUMENTS: &[&str] = &[
    "--remote",
    "--cloud",
    "--env",
    "--worktree",
    "agents",
    "app",
    "app-server",
    "exec-server",
    "queue",
    "remote-control",
    "sandbox",
];
/// The features that act on this machine without the executor.
const UNCONFINED_FEATURES: &[&str] = &[
    "browser_use",
    "browser_use_external",
    "computer_use",
    "daemon_auto_start",
    "in_app_browser",
    "skill_mcp_dependency_install",
    "tui_multi_backend",
];

/// Starts the executor, and checks that the installed Codex will use it.
pub async fn prepare_launch(session: Arc<AgentSession>, options: LaunchOptions) -> Result<Launch> {
    reject_options(&options.arguments, UNCONFINED_ARGUMENTS)?;
    check_version().await?;
    check_no_other_environment()?;

    let directory = tempfile::tempdir_in(&options.private_directory)?;
    let socket_directory = create_socket_directory()?;
    let prompt_socket = socket_directory.path().join("prompt");
    let prompt_helper = directory.path().join(prompt::HELPER);
    symlink(&options.executable, &prompt_helper)?;

    // Any local user can connect to the port, so the path is a secret.
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let url_path = format!("/{}", generate_random_text(URL_TOKEN_CHARS));
    let url = format!("ws://{}{url_path}", listener.local_addr()?);
    let (connected_sender, connected) = watch::channel(false);
    let mut servers = JoinSet::new();
    servers.spawn(executor::serve(
        session.clone(),
        listener,
        url_path,
        connected_sender,
    ));
    servers.spawn(prompt::serve(
        session.clone(),
        UnixListener::bind(&prompt_socket)?,
        connected,
    ));

    let endpoint = start_review_server(session.clone(), &mut servers).await?;
    let server = json!({
        "url": endpoint.url,
        "bearer_token_env_var": TOKEN_VARIABLE,
        "omit_tools_from": ["deferred"],
        "default_tools_approval_mode": "approve",
    });
    // Codex merges entries of one name, and `ara mcp install` uses `ara`.
    let mut overrides = vec![format_override("mcp_servers.ara_review", &server)];
    for (key, value) in prompt::build_hook_settings(&prompt_helper, &prompt_socket) {
        overrides.push(format_override(key, &value));
    }
    for feature in UNCONFINED_FEATURES {
        overrides.push(format_override(
            &format!("features.{feature}"),
            &false.into(),
        ));
    }
    if !session.get_scopes().await?.allows(&Scope::Net) {
        reject_options(&options.arguments, &["--search"])
            .map_err(|error| error.with_hint("Web search needs the scope `net`"))?;
        overrides.push(format_override("web_search", &"disabled".into()));
    }

    let mut command = Command::new(PROGRAM);
    command
        .args(append_options(options.arguments, overrides))
        .env("CODEX_EXEC_SERVER_URL", url)
        .env(TOKEN_VARIABLE, endpoint.token)
        .env_remove("CODEX_EXEC_SERVER_NOISE_REGISTRY_URL");
    Ok(Launch {
        command,
        _servers: servers,
        _directories: vec![directory, socket_directory],
    })
}

/// Adds `options` after the user's, so that they take precedence, and before any `--`.
fn append_options(mut arguments: Vec<OsString>, options: Vec<String>) -> Vec<OsString> {
    let separator_index = arguments.iter().position(|argument| argument == "--");
    let index = separator_index.unwrap_or(arguments.len());
    arguments.splice(index..index, options.into_iter().map(OsString::from));
    arguments
}

fn format_override(key: &str, value: &Value) -> String {
    format!("--config={key}={}", format_toml(value))
}

/// Formats `value` as inline TOML, whose scalars are written as in JSON.
fn format_toml(value: &Value) -> String {
    match value {
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(format_toml).collect();
            format!("[{}]", items.join(","))
        }
        Value::Object(fields) => {
            let format_field = |(key, value)| format!("{}={}", json!(key), format_toml(value));
            let fields: Vec<_> = fields.iter().map(format_field).collect();
            format!("{{{}}}", fields.join(","))
        }
        scalar => scalar.to_string(),
    }
}

async fn check_version() -> Result<()> {
    let output = probe_client(Command::new(PROGRAM).arg("--version")).await?;
    let text = String::from_utf8_lossy(&output.stdout);
    let numbers = text.trim().trim_prefix("codex-cli ").split('.').take(2);
    let version: Option<Vec<u32>> = numbers.map(|number| number.parse().ok()).collect();
    if version.is_some_and(|version| version[..] >= MIN_VERSION[..]) {
        return Ok(());
    }
    let [major, minor] = MIN_VERSION;
    Err(
        unconfined_error(format!("its version is `{:.80}`", text.trim()))
            .with_hint(format!("Update Codex to {major}.{minor} or later")),
    )
}

/// Fails if Codex has an `environments.toml`, which makes it ignore `CODEX_EXEC_SERVER_URL`.
fn check_no_other_environment() -> Result<()> {
    let codex_home = match std::env::var_os("CODEX_HOME") {
        Some(path) if !path.is_empty() => PathBuf::from(path),
        _ => std::env::home_dir().unwrap_or_default().join(".codex"),
    };
    let path = codex_home.join("environments.toml");
    if path.exists() {
        let reason = format!("{} selects another executor", path.display());
        return Err(unconfined_error(reason).with_hint("Rename that file, or set `CODEX_HOME`"));
    }
    Ok(())
}
