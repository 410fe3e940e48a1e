//! The device's enrollment and its owner's settings. They are reported to the Hub, which cannot change them.

use std::io;
use std::path::{Path, PathBuf};

use ara_client::ConnectionConfig;
use ara_proto::device::{RegisteredProject, SettingsReport};
use ara_proto::{Code, DeviceId, Error, ProjectId, Result, Scopes, limits};
use serde::{Deserialize, Serialize};

use crate::config_file;
use crate::home::Home;
use crate::keys::KeyStore;

/// The characters of a default project name that are reserved for a numeric suffix.
const NAME_SUFFIX_CHARS: usize = 10;

#[derive(Debug, thiserror::Error)]
enum ProjectError {
    #[error("cannot open {}", path.display())]
    Open { path: PathBuf, source: io::Error },
    #[error("{} cannot be a project: it is not a directory", .0.display())]
    NotADirectory(PathBuf),
    #[error("{} cannot be a project: it is or contains a home directory", .0.display())]
    HomeDirectory(PathBuf),
    #[error("{} cannot be a project: it overlaps Ara's own files", .0.display())]
    OverlapsAraHome(PathBuf),
    #[error("{} cannot be a project: its path is not valid UTF-8", .0.display())]
    NonUtf8Path(PathBuf),
    #[error("{} cannot be a project: it overlaps the project `{}` at {}", path.display(), other.name, other.path)]
    OverlapsProject {
        path: PathBuf,
        other: RegisteredProject,
    },
    #[error("another project is named `{0}`")]
    DuplicateName(String),
    #[error("{} is already the project `{}`", .0.path, .0.name)]
    DuplicatePath(RegisteredProject),
    #[error("`{}` is still at {}", .0.name, .0.path)]
    NotMoved(RegisteredProject),
    #[error("no project `{0}` on this machine")]
    NotFound(String),
}

impl From<ProjectError> for Error {
    fn from(cause: ProjectError) -> Self {
        let code = match cause {
            ProjectError::DuplicateName(_) | ProjectError::DuplicatePath(_) => Code::AlreadyExists,
            ProjectError::NotFound(_) => Code::NoSuchProject,
            _ => Code::BadProject,
        };
        let error = Self::from_error(code, &cause);
        let hint = match cause {
            ProjectError::OverlapsAraHome(_) => "Keep ARA_HOME outside your projects",
            ProjectError::OverlapsProject { .. } => {
                "Work in that project, or first remove it with `ara project remove`"
            }
            ProjectError::DuplicatePath(_) => "Remove that project with `ara project remove`",
            ProjectError::NotMoved(_) => {
                "Move the directory first: this command only records its new path"
            }
            _ => return error,
        };
        error.with_hint(hint)
    }
}

/// The content of `settings.toml`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub device: DeviceId,
    pub name: String,
    /// The user to whom the Hub assigned the device.
    pub owner: String,
    /// Whether the device's invitation allows it to offer cloud sandboxes.
    pub pool: bool,
    /// Increases with each change.
    pub revision: u64,
    pub key_store: KeyStore,
    /// The maximum scopes of any session on this device.
    #[serde(rename = "ceiling")]
    pub scope_ceiling: Scopes,
    pub paused: bool,
    /// Whether the Hub has reported that the device is revoked. Only a new enrollment clears this.
    pub revoked: bool,
    pub hub: ConnectionConfig,
    /// The registered projects, sorted by name.
    #[serde(default)]
    pub projects: Vec<RegisteredProject>,
}

impl Settings {
    pub(crate) fn get_path(home: &Home) -> PathBuf {
        home.root().join("device/settings.toml")
    }

    /// Reads the settings. Returns `None` if `home` is not enrolled.
    pub fn find(home: &Home) -> Result<Option<Self>> {
        config_file::read(&Self::get_path(home))
    }

    /// Reads the settings. Fails if `home` is not enrolled.
    pub fn load(home: &Home) -> Result<Self> {
        Self::find(home)?
            .ok_or_else(|| Error::new(Code::NotEnrolled, "this machine is not enrolled with a Hub"))
    }

    pub(crate) fn save(&self, home: &Home) -> Result<()> {
        config_file::write(&Self::get_path(home), self)
    }

    /// Reads, modifies and writes the settings under a lock, so that concurrent updates all take effect.
    pub fn update<T>(home: &Home, modify: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let _lock = home.lock_directory("device")?;
        let original = Self::load(home)?;
        let mut settings = original.clone();
        let result = modify(&mut settings)?;
        if settings != original {
            settings.revision += 1;
            settings.save(home)?;
        }
        Ok(result)
    }

    pub fn to_report(&self) -> SettingsReport {
        SettingsReport {
            revision: self.revision,
            projects: self.projects.clone(),
            ceiling: self.scope_ceiling.clone(),
            paused: self.paused,
        }
    }

    /// Returns the project whose directory contains `path`.
    pub fn find_project_at(&self, path: &Path) -> Option<&RegisteredProject> {
        let path = path.canonicalize().ok()?;
        self.projects
            .iter()
            .find(|project| path.starts_with(&project.path))
    }

    /// Registers `directory` as a project. If it is already registered, changes at most its name.
    pub fn add_project(
        &mut self,
        home: &Home,
        directory: &Path,
        name: Option<&str>,
    ) -> Result<RegisteredProject> {
        let path = self.resolve_project_path(home, directory)?;
        let existing_index = self
            .projects
            .iter()
            .position(|project| project.path == path);
        let name = match (name, existing_index) {
            (Some(name), _) if self.is_name_used_elsewhere(name, &path) => {
                return Err(ProjectError::DuplicateName(name.to_owned()).into());
            }
            (Some(name), _) => name.to_owned(),
            (None, Some(index)) => self.projects[index].name.clone(),
            (None, None) => self.generate_project_name(&path),
        };
        limits::check_name("a project's name", &name)
            .map_err(|error| error.with_hint("Pass one with `--name`"))?;
        limits::check_project_count(self.projects.len() + usize::from(existing_index.is_none()))?;
        let id = match existing_index {
            Some(index) => self.projects.remove(index).id,
            None => ProjectId::random(),
        };
        Ok(self.insert_project(RegisteredProject { id, name, path }))
    }

    /// Records that the project `name` has moved to `directory`. The project keeps its id, and so its sessions and
    /// secrets.
    pub fn move_project(
        &mut self,
        home: &Home,
        name: &str,
        directory: &Path,
    ) -> Result<RegisteredProject> {
        let project = self.remove_project(name)?;
        if Path::new(&project.path).exists() {
            return Err(ProjectError::NotMoved(project).into());
        }
        let path = self.resolve_project_path(home, directory)?;
        if let Some(other) = self.projects.iter().find(|other| other.path == path) {
            return Err(ProjectError::DuplicatePath(other.clone()).into());
        }
        home.move_project_state(&project.path, &path)?;
        Ok(self.insert_project(RegisteredProject { path, ..project }))
    }

    /// Unregisters the project whose name, id or path is `selector`. Its files and history are not deleted.
    pub fn remove_project(&mut self, selector: &str) -> Result<RegisteredProject> {
        let path = Path::new(selector)
            .canonicalize()
            .unwrap_or_else(|_| selector.into());
        let matches_name_or_id = |project: &RegisteredProject| {
            project.name == selector || project.id.as_str() == selector
        };
        let matches_path = |project: &RegisteredProject| path == Path::new(&project.path);
        let index = self
            .projects
            .iter()
            .position(matches_name_or_id)
            .or_else(|| self.projects.iter().position(matches_path))
            .ok_or_else(|| ProjectError::NotFound(selector.to_owned()))?;
        Ok(self.projects.remove(index))
    }

    /// Returns the canonical path of `directory`, if it can be a project beside the registered ones.
    fn resolve_project_path(&self, home: &Home, directory: &Path) -> Result<String> {
        let path = check_project_directory(home, directory)?;
        for other in &self.projects {
            let other_path = Path::new(&other.path);
            if path != other_path && (path.starts_with(other_path) || other_path.starts_with(&path))
            {
                return Err(ProjectError::OverlapsProject {
                    path,
                    other: other.clone(),
                }
                .into());
            }
        }
        match path.to_str() {
            Some(text) => Ok(text.to_owned()),
            None => Err(ProjectError::NonUtf8Path(path).into()),
        }
    }

    /// Returns whether a project other than the one at `path` is named `name`.
    fn is_name_used_elsewhere(&self, name: &str, path: &str) -> bool {
        self.projects
            .iter()
            .any(|project| project.name == name && project.path != path)
    }

    /// Returns the last component of `path`, with a numeric suffix if another project has that name.
    fn generate_project_name(&self, path: &str) -> String {
        let directory_name = path.rsplit('/').next().unwrap_or(path);
        let base_name: String = directory_name
            .chars()
            .take(limits::MAX_NAME_CHARS - NAME_SUFFIX_CHARS)
            .collect();
        let mut name = base_name.clone();
        let mut suffix = 2;
        while self.is_name_used_elsewhere(&name, path) {
            name = format!("{base_name}-{suffix}");
            suffix += 1;
        }
        name
    }

    fn insert_project(&mut self, project: RegisteredProject) -> RegisteredProject {
        let index = self
            .projects
            .partition_point(|other| other.name < project.name);
        self.projects.insert_mut(index, project).clone()
    }
}

/// Checks that `directory` is allowed to be a project, and returns its canonical path.
pub fn check_project_directory(home: &Home, directory: &Path) -> Result<PathBuf> {
    let path = directory
        .canonicalize()
        .map_err(|source| ProjectError::Open {
            path: directory.to_owned(),
            source,
        })?;
    if !path.is_dir() {
        return Err(ProjectError::NotADirectory(path).into());
    }
    if contains_home_directory(&path) {
        return Err(ProjectError::HomeDirectory(path).into());
    }
    if home.overlaps(&path) {
        return Err(ProjectError::OverlapsAraHome(path).into());
    }
    Ok(path)
}

/// Returns whether the canonical `path` is, or contains, any user's home directory.
fn contains_home_directory(path: &Path) -> bool {
    let Some(parent) = path.parent() else {
        return true;
    };
    if ["/home", "/Users"]
        .map(Path::new)
        .into_iter()
        .any(|homes| path == homes || parent == homes)
    {
        return true;
    }
    let user_home = dirs::home_dir().and_then(|user_home| user_home.canonicalize().ok());
    user_home.is_some_and(|user_home| user_home.starts_with(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED_SETTINGS: &str = r#"format = 1
device = "dev_1"
name = "laptop"
owner = "ada"
pool = false
revision = 3
key_store = "file"
ceiling = []
paused = false
revoked = false

[hub]
url = "https://hub.test/"
allow_http = false

[[projects]]
id = "prj_1"
name = "app"
path = "/code/app"
"#;

    fn parse_settings() -> Settings {
        config_file::parse(STORED_SETTINGS, Path::new("settings.toml")).unwrap()
    }

    #[test]
    fn stored_form_round_trips() {
        assert_eq!(
            config_file::serialize(&parse_settings()).unwrap(),
            STORED_SETTINGS
        );
    }

    #[test]
    fn default_name_gets_a_suffix_if_it_is_in_use() {
        assert_eq!(
            parse_settings().generate_project_name("/other/app"),
            "app-2"
        );
    }

    #[test]
    fn root_directory_cannot_be_a_project() {
        let error =
            check_project_directory(&Home::at("/nonexistent".into()), Path::new("/")).unwrap_err();
        assert_eq!(error.code, Code::BadProject);
    }
}
