//! `ara.toml`: a project's own settings.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ara_git::{IgnoreRules, PathKind, PatternError};
use ara_history::{History, Settings};
use ara_proto::command::process::Run;
use ara_proto::{Code, Error, Result, Scope, did_you_mean, limits};
use parking_lot::Mutex;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

pub const CONFIG_FILE_NAME: &str = "ara.toml";
const FORMAT_VERSION: i64 = 1;
const MAX_FILE_BYTES: u64 = limits::MIB as u64;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("{CONFIG_FILE_NAME} must be at most 1 MiB, got {size} bytes")]
    TooLarge { size: u64 },
    #[error(transparent)]
    Unreadable(Box<ara_history::Error>),
    #[error("{CONFIG_FILE_NAME}, line {line}: the file must be UTF-8 text")]
    NotUtf8 {
        line: usize,
        source: std::str::Utf8Error,
    },
    #[error("{CONFIG_FILE_NAME}, line {line}: {}", source.message())]
    Invalid {
        line: usize,
        source: Box<toml::de::Error>,
    },
    #[error(
        "{CONFIG_FILE_NAME} has `version` {version}, but this release supports at most \
         {FORMAT_VERSION}"
    )]
    NewerVersion { version: i64 },
    #[error(
        "{CONFIG_FILE_NAME} has no task `{name:.80}`{}",
        did_you_mean(name, known_tasks)
    )]
    NoSuchTask {
        name: String,
        known_tasks: Vec<String>,
    },
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        let message = error.to_string();
        match error {
            ConfigError::TooLarge { .. } => Self::new(Code::BadSettings, message),
            ConfigError::Unreadable(cause) => {
                Self::from_error(Code::BadSettings, &cause).at(CONFIG_FILE_NAME)
            }
            ConfigError::NotUtf8 { line, .. } | ConfigError::Invalid { line, .. } => {
                Self::new(Code::BadSettings, message).at(format!("{CONFIG_FILE_NAME}:{line}"))
            }
            ConfigError::NewerVersion { .. } => Self::new(Code::NewerFormat, message),
            ConfigError::NoSuchTask { known_tasks, .. } => Self::new(Code::NoSuchTask, message)
                .at_argument("name")
                .with_details(|details| details.tasks = Some(known_tasks)),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(rename = "version")]
    _version: u32,
    pub main_scene: Option<String>,
    assets: Option<Patterns>,
    history: HistoryConfig,
    cloud: CloudConfig,
    tasks: BTreeMap<String, TaskConfig>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HistoryConfig {
    caches: Option<Patterns>,
    exclude: Option<Patterns>,
    quota: Option<ByteSize>,
    min_free: Option<ByteSize>,
    keep_days: Option<u16>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct CloudConfig {
    include: Option<Patterns>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a `command`")]
struct TaskConfig {
    #[serde(alias = "run")]
    command: String,
    #[serde(default, deserialize_with = "deserialize_task_scope")]
    scope: Option<Scope>,
    cwd: Option<String>,
    env: Option<BTreeMap<String, String>>,
    timeout: Option<f64>,
    writes: Option<Vec<String>>,
    #[serde(default)]
    background: bool,
}

fn deserialize_task_scope<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Scope>, D::Error> {
    let scope = Scope::deserialize(deserializer)?;
    if !Scope::TASKS.contains(&scope) {
        return Err(D::Error::custom(format!(
            "a task's `scope` must be play, import, bake, build or run, got `{scope}`"
        )));
    }
    Ok(Some(scope))
}

/// A list of patterns in the syntax of `.gitignore`.
#[derive(Deserialize)]
#[serde(try_from = "Vec<String>")]
struct Patterns {
    lines: Vec<String>,
    rules: IgnoreRules,
}

impl TryFrom<Vec<String>> for Patterns {
    type Error = PatternError;

    fn try_from(lines: Vec<String>) -> Result<Self, Self::Error> {
        let rules = IgnoreRules::from_patterns_ignoring_case(&lines)?;
        Ok(Self { lines, rules })
    }
}

fn get_pattern_lines(patterns: Option<&Patterns>) -> &[String] {
    patterns.map_or(&[], |patterns| &patterns.lines)
}

/// A size such as "20 GiB".
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
struct ByteSize(u64);

impl TryFrom<String> for ByteSize {
    type Error = String;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match parse_size::parse_size(&text) {
            Ok(bytes) => Ok(Self(bytes)),
            Err(_) => Err(format!(
                "expected a size such as \"20 GiB\", got \"{text:.80}\""
            )),
        }
    }
}

/// A task's command, and the scope that running it requires.
pub struct Task {
    pub run: Run,
    pub scope: Scope,
}

impl Config {
    fn parse(bytes: &[u8]) -> Result<Self, ConfigError> {
        // TOML keeps the CRs of a multi-line string, and a shell would treat them as part of a
        // word.
        let bytes = bstr::ByteSlice::replace(bytes, "\r\n", "\n");
        let get_line_number = |offset: usize| {
            1 + memchr::memchr_iter(b'\n', &bytes[..offset.min(bytes.len())]).count()
        };
        let locate_error = |error: toml::de::Error| ConfigError::Invalid {
            line: get_line_number(error.span().map_or(0, |span| span.start)),
            source: Box::new(error),
        };
        let text = str::from_utf8(&bytes).map_err(|source| ConfigError::NotUtf8 {
            line: get_line_number(source.valid_up_to()),
            source,
        })?;

        // The version is checked first, since a newer file may have keys that are unknown here.
        let table: toml::Table = text.parse().map_err(locate_error)?;
        if let Some(version) = table.get("version").and_then(toml::Value::as_integer)
            && version > FORMAT_VERSION
        {
            return Err(ConfigError::NewerVersion { version });
        }
        toml::from_str(text).map_err(locate_error)
    }

    /// Returns the `edit:` scope that a change to `path` requires.
    pub fn classify_path(&self, path: &str) -> Scope {
        let default_scope = Scope::classify_path(path);
        let Some(assets) = &self.assets else {
            return default_scope;
        };
        let path = Path::new(path.trim_start_matches('/'));
        if default_scope == Scope::EditScene {
            Scope::EditScene
        } else if assets.rules.is_ignored_with_parents(path, PathKind::File) {
            Scope::EditAssets
        } else {
            Scope::EditCode
        }
    }

    /// Returns the task `name`. Its scope is the configured one, or else the scope of the same
    /// name, or else `run`.
    pub fn get_task(&self, name: &str) -> Result<Task, ConfigError> {
        let task = self
            .tasks
            .get(name)
            .ok_or_else(|| ConfigError::NoSuchTask {
                name: name.to_owned(),
                known_tasks: self.tasks.keys().cloned().collect(),
            })?;
        let scope_of_same_name = Scope::TASKS
            .into_iter()
            .find(|scope| scope.to_string() == name);
        Ok(Task {
            run: Run {
                command: task.command.clone(),
                cwd: task.cwd.clone(),
                env: task.env.clone(),
                timeout: task.timeout,
                writes: task.writes.clone(),
                background: task.background,
                ..Run::default()
            },
            scope: task
                .scope
                .clone()
                .or(scope_of_same_name)
                .unwrap_or(Scope::Run),
        })
    }

    /// Returns the patterns of the ignored files that may be exported to the cloud.
    pub fn get_cloud_includes(&self) -> &[String] {
        get_pattern_lines(self.cloud.include.as_ref())
    }

    fn to_history_settings(&self) -> Settings {
        let mut settings = Settings {
            caches: get_pattern_lines(self.history.caches.as_ref()).to_vec(),
            exclude: get_pattern_lines(self.history.exclude.as_ref()).to_vec(),
            ..Settings::default()
        };
        if let Some(ByteSize(bytes)) = self.history.quota {
            settings.quota_bytes = bytes;
        }
        if let Some(ByteSize(bytes)) = self.history.min_free {
            settings.min_free_bytes = bytes;
        }
        if let Some(days) = self.history.keep_days {
            settings.retention = Duration::from_hours(24 * u64::from(days));
        }
        settings
    }
}

/// The last valid `ara.toml` of the live project, which also governs its branches.
#[derive(Default)]
pub struct ConfigCache(Mutex<CachedConfig>);

#[derive(Default)]
struct CachedConfig {
    bytes: Vec<u8>,
    config: Arc<Config>,
}

impl ConfigCache {
    /// Reads the file and, if it has changed, applies its settings to `history`.
    pub fn load(&self, history: &History) -> Result<Arc<Config>> {
        let bytes = read_config_file(history)?;
        let mut cached = self.0.lock();
        if cached.bytes != bytes {
            let config = Config::parse(&bytes)?;
            history.configure(config.to_history_settings())?;
            cached.bytes = bytes;
            cached.config = Arc::new(config);
        }
        Ok(Arc::clone(&cached.config))
    }

    pub fn get_last_valid(&self) -> Arc<Config> {
        Arc::clone(&self.0.lock().config)
    }
}

fn read_config_file(history: &History) -> Result<Vec<u8>, ConfigError> {
    match history.read_file(None, CONFIG_FILE_NAME, 0, MAX_FILE_BYTES) {
        Ok(file) if file.size > MAX_FILE_BYTES => Err(ConfigError::TooLarge { size: file.size }),
        Ok(file) => Ok(file.bytes),
        Err(error) if error.get_code() == Code::NoSuchFile => Ok(Vec::new()),
        Err(error) => Err(ConfigError::Unreadable(Box::new(error))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expect_error(text: &str) -> Error {
        Config::parse(text.as_bytes()).err().expect(text).into()
    }

    #[test]
    fn byte_order_mark_and_crlf_are_accepted() {
        let text = "\u{feff}assets = [\"art/\"]\r\n\r\n[tasks.bake]\r\ncommand = \"make\"\r\n";
        let config = Config::parse(text.as_bytes()).unwrap();
        assert_eq!(config.get_task("bake").unwrap().scope, Scope::Bake);
    }

    #[test]
    fn asset_patterns_replace_the_defaults_and_ignore_case() {
        let config = Config::parse(b"assets = [\"art/\"]").unwrap();
        assert_eq!(config.classify_path("Art/a.txt"), Scope::EditAssets);
        assert_eq!(config.classify_path("art/a.scene"), Scope::EditScene);
        assert_eq!(config.classify_path("logo.png"), Scope::EditCode);
    }

    #[test]
    fn an_invalid_setting_reports_its_line() {
        for invalid in [
            "[tasks.a\n",
            "main_scen = \"a\"",
            "assets = [\"a{\"]",
            "history.quota = \"lots\"",
            "tasks.a = { command = \"x\", scope = \"net\" }",
        ] {
            let error = expect_error(&format!("# settings\n\n{invalid}"));
            assert_eq!(error.code, Code::BadSettings, "{invalid}");
            assert_eq!(
                error.location.unwrap().to_string(),
                "ara.toml:3",
                "{invalid}"
            );
        }
    }

    #[test]
    fn a_newer_version_is_rejected_before_unknown_keys() {
        assert_eq!(expect_error("version = 2\nnew = 1").code, Code::NewerFormat);
    }
}
