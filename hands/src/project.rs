//! The project that a worker serves: its directories, its history and its `ara.toml`.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use ara_history::{History, Settings};
use ara_proto::hands::Workspace;
use ara_proto::method::work::{Document, DocumentKind, Overview};
use ara_proto::{BranchId, Result, limits};

use crate::caller::Caller;
use crate::config::{Config, ConfigCache};
use crate::credentials::CredentialScanner;
use crate::io_context::IoContext;
use crate::permissions::check_not_internal;
use crate::scene;

const MAX_SCENE_BYTES: u64 = 256 * limits::MIB as u64;

pub struct Project {
    pub workspace: Workspace,
    pub history: History,
    pub credentials: CredentialScanner,
    config: ConfigCache,
}

pub struct SceneFile {
    pub path: String,
    pub bytes: Vec<u8>,
}

impl Project {
    pub fn open(mut workspace: Workspace) -> Result<Self> {
        check_root_exists(&workspace)?;
        fs::create_dir_all(&workspace.scratch).with_path("create", &workspace.scratch)?;
        workspace.denied_paths.push(workspace.state.clone());
        // Permission checks compare resolved paths.
        let other_paths = [&mut workspace.scratch, &mut workspace.root];
        for path in workspace.denied_paths.iter_mut().chain(other_paths) {
            *path = ara_sandbox::resolve_symlinks(path);
        }

        let settings = Settings {
            track_ignored: workspace.cloud_limits.is_some(),
            ..Settings::default()
        };
        let history = History::open(
            &workspace.root,
            &get_history_directory(&workspace),
            &workspace.scratch.join("branches"),
            settings,
        )?;
        Ok(Self {
            credentials: CredentialScanner::new(workspace.root.clone()),
            workspace,
            history,
            config: ConfigCache::default(),
        })
    }

    pub fn is_cloud_sandbox(&self) -> bool {
        self.workspace.cloud_limits.is_some()
    }

    /// Reads `ara.toml`, and fails if it is invalid.
    pub fn load_config(&self) -> Result<Arc<Config>> {
        self.config.load(&self.history)
    }

    /// Reads `ara.toml`, or returns the last valid one. An invalid file must not prevent queries
    /// and undo.
    pub fn load_config_or_last_valid(&self) -> Arc<Config> {
        self.load_config()
            .unwrap_or_else(|_| self.config.get_last_valid())
    }

    /// An invalid `ara.toml` stops agents, whose permissions depend on it. People continue, so that
    /// they can repair it.
    pub fn load_config_for(&self, caller: &Caller) -> Result<Arc<Config>> {
        if caller.is_agent() {
            self.load_config()
        } else {
            Ok(self.load_config_or_last_valid())
        }
    }

    pub fn list_scenes(&self, branch: Option<&BranchId>) -> Result<Vec<String>> {
        let paths = self.history.list_scenes(branch)?;
        Ok(paths.iter().map(ToString::to_string).collect())
    }

    /// Reads the scene at `path`, or the main scene if `path` is `None`.
    pub fn read_scene(&self, branch: Option<&BranchId>, path: Option<&str>) -> Result<SceneFile> {
        let Some(path) = path else {
            let config = self.load_config_or_last_valid();
            let scenes = self.list_scenes(branch)?;
            let main_scene = scene::require_main_scene(config.main_scene.as_deref(), &scenes)?;
            return self.read_scene(branch, Some(main_scene));
        };
        let file = self.history.read_file(branch, path, 0, MAX_SCENE_BYTES)?;
        check_not_internal(
            &self.workspace,
            &self.workspace.root.join(file.path.as_path()),
        )?;
        Ok(SceneFile {
            path: file.path.to_string(),
            bytes: file.bytes,
        })
    }

    pub fn build_overview(&self) -> Result<Overview> {
        let scenes = self.list_scenes(None)?;
        let config = self.load_config_or_last_valid();
        let main_scene =
            scene::select_main_scene(config.main_scene.as_deref(), &scenes).map(str::to_owned);
        let mut documents = Vec::with_capacity(scenes.len());
        for path in scenes {
            let file = self.read_scene(None, Some(&path)).ok();
            documents.push(Document {
                id: file.and_then(|file| scene::read_scene_id(&file.bytes)),
                kind: DocumentKind::Scene,
                path,
            });
        }
        Ok(Overview {
            revision: self.history.get_revision()?,
            documents,
            main_scene,
        })
    }
}

pub fn get_history_directory(workspace: &Workspace) -> PathBuf {
    workspace.state.join("history")
}

pub fn check_root_exists(workspace: &Workspace) -> Result<()> {
    match workspace.root.try_exists() {
        Ok(false) => Err(ara_proto::device::missing_root_error(
            workspace.root.display(),
        )),
        Ok(true) | Err(_) => Ok(()),
    }
}
