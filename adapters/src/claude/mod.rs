//! The adapter for Claude Code. It changes no settings file, and has three parts:
//!
//! - A plugin (`plugin.js`) receives each tool call once the user's own rules have allowed it, and
//!   asks `tools` what to do. The worker serves Read, Edit and Write (`files`).
//! - `CLAUDE_CODE_SHELL_PREFIX` names a `helper` that sends each shell command to `shell`.
//! - A settings hook, the other `helper`, blocks any call that the plugin did not announce.

mod client_files;
mod files;
mod helper;
mod protocol;
mod server;
mod settings;
mod shell;
mod tools;

use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;

use ara_proto::{Code, Result, ResultExt};
use serde_json::json;
use tokio::net::UnixListener;
use tokio::process::Command;
use tokio::task::JoinSet;

use self::client_files::ClientFiles;
pub(crate) use self::helper::run_helper;
use self::protocol::{GUARD_HELPER, PROJECT_VARIABLE, SHELL_HELPER, SOCKET_VARIABLE};
use self::server::Adapter;
use crate::launch::{
    Launch, LaunchOptions, create_socket_directory, probe_client, reject_options, unconfined_error,
};
use crate::review_server::start_review_server;
use crate::session::AgentSession;

const PROGRAM: &str = "claude";

/// The options that disable plugins, or run the conversation in another process or directory.
const UNCONFINED_OPTIONS: &[&str] = &[
    "--bare",
    "--safe-mode",
    "--bg",
    "--background",
    "--cloud",
    "--environment",
    "--teleport",
    "--desktop",
    "--chrome",
    "--worktree",
    "-w",
    "--tmux",
];
/// The subcommands that attach to conversations in other processes.
const UNCONFINED_SUBCOMMANDS: &[&str] = &["agents", "attach", "respawn", "remote-control"];

/// Starts the adapter, and checks that the installed Claude Code loads its plugin.
pub async fn prepare_launch(session: Arc<AgentSession>, options: LaunchOptions) -> Result<Launch> {
    let mut arguments = options.arguments;
    reject_options(&arguments, UNCONFINED_OPTIONS)?;
    reject_options(&arguments[..arguments.len().min(1)], UNCONFINED_SUBCOMMANDS)?;
    let client_files = ClientFiles::locate()?;
    let user_settings = settings::take_settings_option(&mut arguments)?;
    settings::check_hooks_enabled(&user_settings, client_files.config_directory())?;

    let directory = tempfile::tempdir_in(&options.private_directory)?;
    let socket_directory = create_socket_directory()?;
    let plugin_socket = socket_directory.path().join("plugin");
    let helper_socket = socket_directory.path().join("helper");
    let shell_prefix = directory.path().join(SHELL_HELPER);
    let guard = directory.path().join(GUARD_HELPER);
    symlink(&options.executable, &shell_prefix)?;
    symlink(&options.executable, &guard)?;
    let plugin_directory = directory.path().join("plugin");
    write_plugin(&plugin_directory, &plugin_socket)
        .with_code(Code::Io, "cannot write the plugin for Claude Code")?;

    let adapter = Arc::new(Adapter::new(
        session.clone(),
        client_files,
        shell_prefix.clone(),
    ));
    let mut servers = JoinSet::new();
    servers.spawn(
        adapter
            .clone()
            .serve_plugin(UnixListener::bind(plugin_socket)?),
    );
    servers.spawn(
        adapter
            .clone()
            .serve_helpers(UnixListener::bind(&helper_socket)?),
    );
    check_plugin_loads(&adapter, directory.path(), &plugin_directory).await?;

    let settings_path = directory.path().join("settings.json");
    let settings = settings::build_settings(user_settings, &shell_prefix, &guard)?;
    std::fs::write(&settings_path, settings.to_string())?;
    let endpoint = start_review_server(session, &mut servers).await?;
    let headers = json!({"Authorization": format!("Bearer {}", endpoint.token)});
    let server =
        json!({"type": "http", "url": endpoint.url, "headers": headers, "alwaysLoad": true});
    let mcp_config_path = directory.path().join("mcp.json");
    std::fs::write(
        &mcp_config_path,
        json!({"mcpServers": {"ara": server}}).to_string(),
    )?;
    let mut command = Command::new(PROGRAM);
    command
        // This option takes several values, so it must not precede the user's prompt.
        .arg("--mcp-config")
        .arg(mcp_config_path)
        .arg("--plugin-dir")
        .arg(plugin_directory)
        .arg("--settings")
        .arg(settings_path)
        .args(arguments)
        .env(settings::SHELL_PREFIX_VARIABLE, shell_prefix)
        .env(SOCKET_VARIABLE, helper_socket)
        .env_remove(PROJECT_VARIABLE);
    Ok(Launch {
        command,
        _servers: servers,
        _directories: vec![directory, socket_directory],
    })
}

fn write_plugin(directory: &Path, socket_path: &Path) -> std::io::Result<()> {
    let manifest = json!({"name": "ara", "version": ara_proto::VERSION});
    let socket_literal = json!(socket_path.to_string_lossy()).to_string();
    let module = include_str!("plugin.js").replace("__SOCKET_PATH__", &socket_literal);
    std::fs::create_dir_all(directory.join(".claude-plugin"))?;
    std::fs::create_dir_all(directory.join("hooks"))?;
    std::fs::write(
        directory.join(".claude-plugin/plugin.json"),
        manifest.to_string(),
    )?;
    std::fs::write(
        directory.join("hooks/hooks.json"),
        r#"{"modules": ["./plugin.js"]}"#,
    )?;
    std::fs::write(directory.join("hooks/plugin.js"), module)
}

/// Starts the client without a conversation, and without the user's hooks and servers. A version,
/// a variable or an organization's policy that keeps the plugin from loading shows here.
async fn check_plugin_loads(
    adapter: &Adapter,
    working_directory: &Path,
    plugin_directory: &Path,
) -> Result<()> {
    let mut command = Command::new(PROGRAM);
    command
        .args(["--init-only", "--setting-sources=", "--strict-mcp-config"])
        .arg("--plugin-dir")
        .arg(plugin_directory)
        .current_dir(working_directory);
    let output = probe_client(&mut command).await?;
    if adapter.has_plugin_started() {
        return Ok(());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    let reason = format!(
        "Claude Code did not load Ara's plugin. {:.300}",
        stderr.trim()
    );
    Err(unconfined_error(reason.trim_end()).with_hint(
        "Update Claude Code to 2.1.361 or later, unset `CLAUDE_CODE_SAFE_MODE` and \
         `CLAUDE_CODE_SIMPLE`, and check that your organization allows plugins' hooks",
    ))
}
