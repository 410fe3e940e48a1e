//! Copies of the owner's settings for git, npm and pip, without the credentials in those files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::SystemTime;

use ara_proto::Result;
use ara_proto::hands::Workspace;
use parking_lot::Mutex;

use super::unconfined;
use super::variables::{Variables, contains_url_credentials, is_credential_name};
use crate::io_context::IoContext;

/// The committer's identity, and the handling of files and branches. Signing needs a key, so it is
/// omitted.
const COPIED_GIT_KEYS: &str = r"^(user\.(name|email)|(author|committer|alias|filter|init|pull|merge|rebase|diff|safe)\..*|core\.(autocrlf|eol|excludesfile|attributesfile|quotepath))$";
/// git would start maintenance in the background, where the end of the command would kill it.
const DISABLE_GIT_MAINTENANCE: &str = "[maintenance]\n\tauto = false\n";
/// In a pool that root runs, the worker and the commands are different users, and either may have
/// created a repository.
const POOL_GIT_CONFIG: &str =
    "[user]\n\tname = Ara\n\temail = ara@sandbox.invalid\n[safe]\n\tdirectory = *\n";

#[derive(Default)]
pub struct ToolSettings {
    /// Holds the copies. It is read-only to commands, so it cannot contain a symbolic link of
    /// theirs.
    pub directory: PathBuf,
    /// The start of git's copy.
    git_defaults: &'static str,
    pub git_sources: Vec<PathBuf>,
    npm_source: Option<PathBuf>,
    pip_sources: Vec<PathBuf>,
    /// The modification time of each source when it was last copied.
    copied_versions: Mutex<Option<Vec<Option<SystemTime>>>>,
}

impl ToolSettings {
    pub fn for_pool(directory: PathBuf) -> Self {
        Self {
            directory,
            git_defaults: POOL_GIT_CONFIG,
            ..Self::default()
        }
    }

    pub fn for_owner(directory: PathBuf, home: &Path, variables: &Variables) -> Self {
        let get_path = |variable: &str, default: PathBuf| {
            ara_sandbox::resolve_symlinks(&variables.get(variable).map_or(default, PathBuf::from))
        };
        let config_home = get_path("XDG_CONFIG_HOME", home.join(".config"));
        Self {
            directory,
            git_sources: vec![
                config_home.join("git/config"),
                get_path("GIT_CONFIG_GLOBAL", home.join(".gitconfig")),
            ],
            npm_source: Some(get_path("NPM_CONFIG_USERCONFIG", home.join(".npmrc"))),
            pip_sources: vec![
                get_path("PIP_CONFIG_FILE", config_home.join("pip/pip.conf")),
                home.join("Library/Application Support/pip/pip.conf"),
                home.join(".pip/pip.conf"),
            ],
            ..Self::default()
        }
    }

    /// Brings the copies up to date, and returns the variables that point to them.
    pub fn refresh_copies(
        &self,
        workspace: &Workspace,
        variables: &Variables,
    ) -> Result<[(&'static str, PathBuf); 3]> {
        let git_copy = self.directory.join("gitconfig");
        let npm_copy = self.directory.join("npmrc");
        let pip_copy = self.directory.join("pip.conf");
        let sources = self
            .git_sources
            .iter()
            .chain(&self.npm_source)
            .chain(&self.pip_sources);
        let versions: Vec<_> = sources
            .map(|path| path.metadata().ok()?.modified().ok())
            .collect();

        let mut copied_versions = self.copied_versions.lock();
        // On macOS the copies are in the user's cache directory, which anyone may empty.
        if copied_versions.as_ref() != Some(&versions) || !git_copy.exists() {
            let mut git_config = [DISABLE_GIT_MAINTENANCE, self.git_defaults].concat();
            for source in &self.git_sources {
                git_config.extend(read_git_settings(source, workspace, variables));
            }
            let npm_config = self
                .npm_source
                .as_deref()
                .and_then(read_without_credentials);
            let pip_config = self
                .pip_sources
                .iter()
                .find_map(|source| read_without_credentials(source));

            fs::create_dir_all(&self.directory).with_path("create", &self.directory)?;
            for (path, text) in [
                (&git_copy, git_config),
                (&npm_copy, npm_config.unwrap_or_default()),
                (&pip_copy, pip_config.unwrap_or_default()),
            ] {
                fs::write(path, text).with_path("write", path)?;
            }
            *copied_versions = Some(versions);
        }
        Ok([
            ("GIT_CONFIG_GLOBAL", git_copy),
            ("NPM_CONFIG_USERCONFIG", npm_copy),
            ("PIP_CONFIG_FILE", pip_copy),
        ])
    }
}

/// Has git read `source` from within the project, so that an identity under `includeIf` is found.
fn read_git_settings(
    source: &Path,
    workspace: &Workspace,
    variables: &Variables,
) -> Option<String> {
    if !source.exists() {
        return None;
    }
    let output = unconfined::build_command("git", variables, workspace)
        .ok()?
        .args(["config", "--includes", "--null", "--file"])
        .arg(source)
        .args(["--get-regexp", COPIED_GIT_KEYS])
        .current_dir(&workspace.root)
        // Other variables, such as `LD_LIBRARY_PATH`, may point into the project.
        .envs(variables.get_key_value("HOME"))
        .stdin(Stdio::null())
        .output()
        .ok()?;

    let mut config = String::new();
    for entry in String::from_utf8_lossy(&output.stdout).split_terminator('\0') {
        if contains_url_credentials(entry) {
            continue;
        }
        let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
        let (section, name) = key.rsplit_once('.')?;
        let header = match section.split_once('.') {
            Some((section, subsection)) => format!("{section} {}", quote_git_value(subsection)),
            None => section.to_owned(),
        };
        config += &format!("[{header}]\n\t{name} = {}\n", quote_git_value(value));
    }
    Some(config)
}

fn quote_git_value(value: &str) -> String {
    let escaped = value
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n");
    format!("\"{escaped}\"")
}

/// Reads an INI-style file, without its comments and the lines that may hold a credential.
fn read_without_credentials(source: &Path) -> Option<String> {
    let mut filtered = String::new();
    for line in fs::read_to_string(source).ok()?.lines() {
        let name = line.split('=').next().unwrap_or_default();
        let is_comment = line.trim_start().starts_with(['#', ';']);
        if !is_comment && !is_credential_name(name) && !contains_url_credentials(line) {
            filtered.push_str(line);
            filtered.push('\n');
        }
    }
    Some(filtered)
}
