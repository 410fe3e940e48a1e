//! The `UserPromptSubmit` hook, which makes each prompt a checkpoint. It also blocks the prompt if
//! Codex has not connected to the executor, as a version that ignores it would not.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use ara_proto::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;

use crate::process::quote_word;
use crate::session::AgentSession;

/// The file name under which the `ara` executable acts as the hook.
pub const HELPER: &str = "ara-codex-prompt";
/// How Codex identifies the first hook for this event on its command line.
const HOOK_KEY: &str = "/<session-flags>/config.toml:user_prompt_submit:0:0";
const HOOK_TIMEOUT_SECONDS: u64 = 600;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const EXIT_BLOCK: u8 = 2;

#[derive(Deserialize)]
struct HookInput {
    prompt: String,
}

/// Builds the settings that declare the hook, and trust it for this launch. Codex skips a hook
/// unless it has the hash of its definition.
pub fn build_hook_settings(helper: &Path, socket: &Path) -> [(&'static str, Value); 2] {
    let command = [helper, socket].map(|path| quote_word(&path.to_string_lossy()));
    // The hash covers the JSON with its keys in alphabetical order.
    let hook = json!({
        "async": false, "command": command.join(" "), "timeout": HOOK_TIMEOUT_SECONDS, "type": "command",
    });
    let identity = json!({"event_name": "user_prompt_submit", "hooks": [hook]});
    let hash = format!(
        "sha256:{}",
        hex::encode(Sha256::digest(identity.to_string()))
    );
    [
        ("hooks.UserPromptSubmit", json!([{"hooks": [hook]}])),
        ("hooks.state", json!({HOOK_KEY: {"trusted_hash": hash}})),
    ]
}

/// Runs the hook if `arguments[0]` names it.
pub fn run_helper(arguments: &[OsString]) -> Option<ExitCode> {
    let [program, socket_path] = arguments else {
        return None;
    };
    if Path::new(program).file_name()? != HELPER {
        return None;
    }
    let reason = send_prompt(socket_path.as_ref())
        .unwrap_or_else(|error| format!("Cannot reach `ara codex`: {error}"));
    if reason.is_empty() {
        return Some(ExitCode::SUCCESS);
    }
    let _ = writeln!(io::stderr(), "{reason}");
    Some(EXIT_BLOCK.into())
}

/// Sends the hook's input, and returns the reason to block the prompt, which is empty if none.
fn send_prompt(socket_path: &Path) -> io::Result<String> {
    let mut stream = std::os::unix::net::UnixStream::connect(socket_path)?;
    io::copy(&mut io::stdin().lock(), &mut stream)?;
    stream.shutdown(Shutdown::Write)?;
    let mut reason = String::new();
    stream.read_to_string(&mut reason)?;
    Ok(reason)
}

pub async fn serve(
    session: Arc<AgentSession>,
    mut listener: UnixListener,
    mut connected: watch::Receiver<bool>,
) {
    loop {
        let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
        // If Ara is down, the first tool call reports it.
        let _ = serve_hook(&session, stream, &mut connected).await;
    }
}

async fn serve_hook(
    session: &AgentSession,
    mut stream: UnixStream,
    connected: &mut watch::Receiver<bool>,
) -> Result<()> {
    let mut input = Vec::new();
    stream.read_to_end(&mut input).await?;
    let connection = connected.wait_for(|is_connected| *is_connected);
    if tokio::time::timeout(CONNECT_TIMEOUT, connection)
        .await
        .is_err()
    {
        let reason = "This version of Codex does not use Ara's executor. Update Ara.";
        return Ok(stream.write_all(reason.as_bytes()).await?);
    }
    let input: HookInput = serde_json::from_slice(&input)?;
    session.record_prompt(&input.prompt).await
}
