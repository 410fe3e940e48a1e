//! `ara mcp install`.

use std::path::{Path, PathBuf};

use ara_device_agent::{Settings, config_file, get_executable_path};
use ara_proto::decode::{decode_params, parse_json};
use ara_proto::schema::Object;
use ara_proto::{Code, Error, Result, ResultExt};
use clap::{Args, ValueEnum};
use serde_json::{Value, json};
use toml_edit::{DocumentMut, Item, Table};

use crate::context::Context;
use crate::environment::get_variable;
use crate::output::{BOLD, escape_control, paint};

#[derive(Args)]
pub struct Install {
    /// Default: show all
    client: Option<McpClient>,
    /// Add it to the client's settings, keeping what is there
    #[arg(long, requires = "client")]
    write: bool,
    /// Let the client work in any of your projects. Default: only in the one that it is started for
    #[arg(long)]
    all_projects: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum McpClient {
    #[value(alias = "claude")]
    ClaudeCode,
    Cursor,
    Codex,
    #[value(name = "opencode")]
    OpenCode,
    #[value(alias = "gemini-cli")]
    Gemini,
}

impl McpClient {
    /// Returns the client's settings file. A relative path is specific to one project.
    fn get_settings_path(self) -> PathBuf {
        match self {
            Self::ClaudeCode => ".mcp.json".into(),
            Self::Cursor => ".cursor/mcp.json".into(),
            Self::OpenCode => "opencode.json".into(),
            Self::Gemini => ".gemini/settings.json".into(),
            Self::Codex => match get_variable("CODEX_HOME") {
                Some(codex_home) => Path::new(&codex_home).join("config.toml"),
                None => dirs::home_dir()
                    .unwrap_or_default()
                    .join(".codex/config.toml"),
            },
        }
    }

    /// Returns the text of `settings` with Ara's `entry` added or replaced.
    fn insert_entry(self, settings: &str, entry: &Value) -> Result<String> {
        let file_name = self.get_settings_path().display().to_string();
        match self {
            Self::Codex => insert_toml_entry(settings, entry, &file_name),
            Self::OpenCode => insert_json_entry(settings, "mcp", entry, &file_name),
            Self::ClaudeCode | Self::Cursor | Self::Gemini => {
                insert_json_entry(settings, "mcpServers", entry, &file_name)
            }
        }
    }

    /// Builds the entry that starts `command`, and makes its tools usable without further steps.
    fn build_entry(self, command: String, args: Vec<String>, env: Option<Value>) -> Value {
        let mut entry = json!({"command": command, "args": args});
        let mut env_key = "env";
        match self {
            // Otherwise the model sees the tools only after searching for them.
            Self::ClaudeCode => entry["alwaysLoad"] = true.into(),
            Self::Codex => {
                entry["omit_tools_from"] = json!(["deferred"]);
                // `codex exec` cancels a call that needs approval. Ara's scopes confine each one.
                entry["default_tools_approval_mode"] = "approve".into();
                entry["env_vars"] = json!(["ARA_URL", "ARA_TOKEN", "ARA_CA"]);
            }
            Self::OpenCode => {
                let argv = [vec![command], args].concat();
                entry = json!({"type": "local", "command": argv});
                env_key = "environment";
            }
            Self::Cursor | Self::Gemini => {}
        }
        if let Some(env) = env {
            entry[env_key] = env;
        }
        entry
    }
}

fn insert_toml_entry(settings: &str, entry: &Value, file_name: &str) -> Result<String> {
    let mut document: DocumentMut = settings
        .parse()
        .with_code(Code::BadSettings, format!("{file_name} is not TOML"))?;
    let mut implicit_table = Table::new();
    implicit_table.set_implicit(true);
    let servers = document
        .entry("mcp_servers")
        .or_insert(Item::Table(implicit_table));
    let Some(servers) = servers.as_table_like_mut() else {
        return Err(Error::new(Code::BadSettings, "`mcp_servers` must be a table").at(file_name));
    };
    let entry =
        toml_edit::ser::to_document(entry).with_code(Code::Internal, "cannot write TOML")?;
    servers.insert("ara", Item::Table(entry.into_table()));
    Ok(document.to_string())
}

fn insert_json_entry(
    settings: &str,
    servers_key: &str,
    entry: &Value,
    file_name: &str,
) -> Result<String> {
    let decode_object = |value| decode_params::<Object>(value).map_err(|error| error.at(file_name));
    let mut document = decode_object(parse_json(settings.as_bytes(), file_name)?)?;
    let mut servers = decode_object(document.get(servers_key).cloned().unwrap_or_default())?;
    servers.insert("ara".to_owned(), entry.clone());
    document.insert(servers_key.to_owned(), servers.into());
    Ok(serde_json::to_string_pretty(&document)? + "\n")
}

impl Install {
    pub fn run(self, context: &Context) -> Result<()> {
        match self.client {
            Some(client) if self.write => self.write_entry(context, client),
            Some(client) => self.print_entries(context, &[client]),
            None => self.print_entries(context, McpClient::value_variants()),
        }
    }

    fn write_entry(&self, context: &Context, client: McpClient) -> Result<()> {
        let path = std::path::absolute(client.get_settings_path())?;
        let entry = self.build_entry(context, client)?;
        update_file(&path, |settings| client.insert_entry(settings, &entry))?;
        context
            .output
            .print_result(&json!({ "file": path.to_string_lossy() }), |_| {
                format!("Added Ara to {}.", path.display())
            });
        Ok(())
    }

    fn print_entries(&self, context: &Context, clients: &[McpClient]) -> Result<()> {
        let mut results = Vec::new();
        for client in clients {
            let name = client
                .to_possible_value()
                .unwrap_or_default()
                .get_name()
                .to_owned();
            let path = client.get_settings_path().display().to_string();
            let setting = client.insert_entry("", &self.build_entry(context, *client)?)?;
            context.output.print(format!(
                "{} in {path}, or `ara mcp install {name} --write`:\n\n{} ",
                paint(BOLD, &name),
                escape_control(&setting)
            ));
            results.push(json!({"id": name, "file": path, "setting": setting}));
        }
        context.output.print_if_json(&results);
        Ok(())
    }

    fn build_entry(&self, context: &Context, client: McpClient) -> Result<Value> {
        let mut project = context.options.project.clone();
        // A project's own settings name it, since not every client starts its servers there.
        if project.is_none()
            && client.get_settings_path().is_relative()
            && let Some(settings) = Settings::find(&context.home)?
        {
            project = settings
                .find_project_at(".".as_ref())
                .map(|project| project.name.clone());
        }
        let mut args = vec!["mcp".to_owned()];
        if !self.all_projects {
            args.push("--one-project".to_owned());
        }
        if let Some(project) = project {
            args.push(format!("--project={project}"));
        }
        let env = (!context.home.is_standard())
            .then(|| json!({"ARA_HOME": context.home.root().to_string_lossy()}));
        Ok(client.build_entry(get_command(client)?, args, env))
    }
}

/// Returns how the client should name this executable. A project's settings are shared through git,
/// so they get the plain name if `PATH` leads here.
fn get_command(client: McpClient) -> Result<String> {
    const NAME: &str = "ara";
    let executable = get_executable_path()?;
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&search_path)
        .find_map(|directory| directory.join(NAME).canonicalize().ok());
    if client.get_settings_path().is_relative() && found == Some(executable.canonicalize()?) {
        return Ok(NAME.to_owned());
    }
    Ok(executable.to_string_lossy().into_owned())
}

/// Replaces the text of the file at `path`, which is created if it does not exist.
fn update_file(path: &Path, update: impl FnOnce(&str) -> Result<String>) -> Result<()> {
    if !path.exists() {
        let context = format!("cannot create {}", path.display());
        std::fs::create_dir_all(path.parent().unwrap_or(path)).with_code(Code::Io, &context)?;
        return std::fs::write(path, update("")?).with_code(Code::Io, context);
    }
    let text = std::fs::read_to_string(path)
        .with_code(Code::BadSettings, format!("cannot read {}", path.display()))?;
    config_file::rewrite_preserving_mode(path, update(&text)?.as_bytes())
}
