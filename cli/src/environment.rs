//! The environment variables that the CLI reads.

use ara_proto::{Code, Error, Result};

/// The variables that coding agents set in their shells, each with the agent's name.
const AGENT_SHELL_VARIABLES: [(&str, &str); 6] = [
    // Not `CLAUDECODE`, which is also set in a person's IDE terminal.
    ("CLAUDE_CODE_CHILD_SESSION", "claude-code"),
    ("CURSOR_AGENT", "cursor"),
    ("CODEX_THREAD_ID", "codex"),
    ("CODEX_SANDBOX", "codex"),
    ("GEMINI_CLI", "gemini"),
    ("OPENCODE", "opencode"),
];

/// Returns the variable `name`. A blank value counts as unset.
pub fn get_variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .filter(|value| !value.trim().is_empty())
}

/// Returns whether the environment selects a Hub or a login, in place of the saved ones.
pub fn has_hub_variable() -> bool {
    get_variable("ARA_URL").is_some() || get_variable("ARA_TOKEN").is_some()
}

/// Returns the name of the coding agent in whose shell this process runs.
pub fn detect_agent_shell() -> Option<&'static str> {
    AGENT_SHELL_VARIABLES
        .iter()
        .find(|(variable, _)| get_variable(variable).is_some())
        .map(|(_, agent)| *agent)
}

/// Returns the secret in the variable `name`. The error shows only the start of `name`, in case the
/// user passed the secret itself.
pub fn read_secret_variable(name: &str) -> Result<String> {
    get_variable(name).ok_or_else(|| {
        let message = format!("the variable {name:.8}… is not set");
        Error::new(Code::BadArguments, message)
            .with_hint("Export it, and pass its name, not its value")
    })
}

pub fn get_user_name() -> String {
    get_variable("USER")
        .or_else(|| get_variable("LOGNAME"))
        .unwrap_or_else(|| "admin".to_owned())
}
