//! The settings that the adapter passes to Claude Code with `--settings`.

use std::ffi::OsString;
use std::path::Path;

use ara_proto::schema::Object;
use ara_proto::{Code, Error, Result, ResultExt};
use serde_json::{Value, json};

use crate::launch::unconfined_error;

pub const SHELL_PREFIX_VARIABLE: &str = "CLAUDE_CODE_SHELL_PREFIX";
const SETTINGS_OPTION: &str = "--settings";

/// Removes `--settings` from `arguments`, and returns its content. The client would use only the
/// last one, so the user's and the adapter's must be merged.
pub fn take_settings_option(arguments: &mut Vec<OsString>) -> Result<Object> {
    let mut settings = Object::new();
    let mut remaining = std::mem::take(arguments).into_iter();
    while let Some(argument) = remaining.next() {
        let text = argument.to_string_lossy();
        if text == SETTINGS_OPTION {
            settings = load_settings(&remaining.next().unwrap_or_default().to_string_lossy())?;
        } else if let Some((SETTINGS_OPTION, value)) = text.split_once('=') {
            settings = load_settings(value)?;
        } else {
            arguments.push(argument);
        }
    }
    Ok(settings)
}

fn load_settings(json_or_path: &str) -> Result<Object> {
    let context = "`--settings` must be a JSON object, or the path of a file that holds one";
    let text = if json_or_path.trim_start().starts_with('{') {
        json_or_path.to_owned()
    } else {
        std::fs::read_to_string(json_or_path).with_code(Code::BadArguments, context)?
    };
    serde_json::from_str(&text).with_code(Code::BadArguments, context)
}

/// Fails if the user has disabled hooks. [`build_settings`] would enable theirs along with Ara's.
pub fn check_hooks_enabled(option_settings: &Object, config_directory: &Path) -> Result<()> {
    let paths_by_precedence = [
        ".claude/settings.local.json".into(),
        ".claude/settings.json".into(),
        config_directory.join("settings.json"),
    ];
    let files = paths_by_precedence
        .iter()
        .filter_map(|path| load_settings(path.to_str()?).ok());
    let is_disabled = std::iter::once(option_settings.clone())
        .chain(files)
        .find_map(|settings| settings.get("disableAllHooks")?.as_bool());
    if is_disabled == Some(true) {
        return Err(unconfined_error("its settings have `disableAllHooks`")
            .with_hint("Remove `disableAllHooks` from Claude Code's settings"));
    }
    Ok(())
}

/// Adds the adapter's settings to the user's `--settings`. They override every settings file but
/// the organization's, and hooks and permission rules add to those of the files.
pub fn build_settings(user_settings: Object, shell_prefix: &Path, guard: &Path) -> Result<Value> {
    let guard_hook = json!({
        "type": "command", "command": guard.to_string_lossy(), "args": [], "onFailure": "block",
    });
    let worktree_hook = json!({
        "type": "command",
        "command": "/bin/sh",
        "args": ["-c", "echo 'Ara cannot confine a worktree' >&2; exit 1"],
    });
    let overrides = json!({
        "disableAllHooks": false,
        // The client's sandbox would keep the shell prefix from reaching the adapter.
        "sandbox": {"enabled": false},
        // The client makes no edit itself, so `/rewind` would have no files to restore.
        "fileCheckpointingEnabled": false,
        "env": {
            SHELL_PREFIX_VARIABLE: shell_prefix.to_string_lossy(),
            "CLAUDE_CODE_SIMPLE": "0",
            "CLAUDE_CODE_SAFE_MODE": "0",
            // This moves a conversation to a daemon, which would outlive the adapter.
            "CLAUDE_CODE_DISABLE_AGENT_VIEW": "1",
        },
        "permissions": {"deny": ["NotebookEdit", "EnterWorktree", "Workflow", "Glob", "Grep"]},
        "hooks": {
            // Bash needs no guard: the shell prefix confines it even without the plugin.
            "PreToolUse": [{"matcher": "^(?!Bash$).*", "hooks": [guard_hook]}],
            "WorktreeCreate": [{"hooks": [worktree_hook]}],
        },
    });
    let mut settings = Value::Object(user_settings);
    merge_settings(&mut settings, overrides)?;
    Ok(settings)
}

/// Merges objects by key, concatenates arrays and replaces scalars.
fn merge_settings(settings: &mut Value, overrides: Value) -> Result<()> {
    match (settings, overrides) {
        (Value::Object(settings), Value::Object(overrides)) => {
            for (key, value) in overrides {
                merge_settings(settings.entry(key).or_insert(Value::Null), value)?;
            }
        }
        (Value::Array(settings), Value::Array(overrides)) => settings.extend(overrides),
        (settings @ (Value::Object(_) | Value::Array(_)), _) => {
            let message = format!("`--settings` has a value of the wrong type: {settings}");
            return Err(Error::new(Code::BadArguments, message));
        }
        (settings, overrides) => *settings = overrides,
    }
    Ok(())
}
