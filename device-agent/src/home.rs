//! The directories in which Ara stores its state. Two homes share nothing.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use ara_proto::device::RegisteredProject;
use ara_proto::hands::{ResourceLimits, Workspace};
use ara_proto::{Checksum, Code, Error, ProjectId, Result, Scopes, generate_random_text};

use crate::error::PathContext;

#[derive(Clone, Debug)]
pub struct Home {
    root: PathBuf,
    /// Outside `root` by default: on macOS that path contains a space, which breaks many build tools.
    scratch: PathBuf,
}

impl Home {
    /// Returns the home at `ARA_HOME` if that is set, and otherwise the one in the platform's standard directories.
    pub fn locate() -> Result<Self> {
        if let Some(root) = std::env::var_os("ARA_HOME")
            && !root.is_empty()
        {
            let root = Path::new(&root);
            return Ok(Self::at(
                std::path::absolute(root).path_context("resolve", root)?,
            ));
        }
        Self::find_standard().ok_or_else(|| {
            Error::new(Code::BadSettings, "cannot find the user's home directory")
                .with_hint("Set ARA_HOME")
        })
    }

    pub fn at(root: PathBuf) -> Self {
        Self {
            scratch: root.join("scratch"),
            root,
        }
    }

    fn find_standard() -> Option<Self> {
        Some(Self {
            root: dirs::data_local_dir()?.join("ara"),
            scratch: dirs::cache_dir()?.join("ara"),
        })
    }

    pub fn is_standard(&self) -> bool {
        Self::find_standard().is_some_and(|standard| standard.root == self.root)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Creates the directory `name` in this home with mode 0700, unless it exists. Returns its canonical path.
    pub fn create_directory(&self, name: impl AsRef<Path>) -> Result<PathBuf> {
        create_private_directory(&self.root.join(name))
    }

    pub fn create_scratch_directory(&self) -> Result<PathBuf> {
        create_private_directory(&self.scratch)
    }

    /// Waits for an exclusive lock on the directory `name`. Dropping the returned file releases the lock.
    pub fn lock_directory(&self, name: &str) -> Result<File> {
        let path = self.create_directory(name)?;
        let directory = File::open(&path).path_context("open", &path)?;
        directory.lock().path_context("lock", &path)?;
        Ok(directory)
    }

    /// Returns the workspace of `project`, creating its state and scratch directories if necessary.
    pub fn create_workspace(
        &self,
        project: &RegisteredProject,
        scope_ceiling: &Scopes,
    ) -> Result<Workspace> {
        let [state, scratch] = self.get_project_state_dirs(&project.path);
        Ok(Workspace {
            project: project.id.clone(),
            root: PathBuf::from(&project.path),
            state: create_private_directory(&state)?,
            scratch: create_private_directory(&scratch)?,
            denied_paths: self.list_denied_paths(),
            other_project_roots: Vec::new(),
            scope_ceiling: scope_ceiling.clone(),
            cloud_limits: None,
        })
    }

    /// Returns the state and scratch directories of the project at `project_path`. They are named by a hash of the
    /// path, so that history survives a new enrollment and `ara project remove`.
    fn get_project_state_dirs(&self, project_path: &str) -> [PathBuf; 2] {
        let name = format!("{:.16}", Checksum::compute(project_path));
        [
            self.root.join("history").join(&name),
            self.scratch.join(&name),
        ]
    }

    /// Moves the state of a project that has moved from `old_path` to `new_path`. If an earlier project at
    /// `new_path` left state behind, keeps that under a random suffix.
    pub(crate) fn move_project_state(&self, old_path: &str, new_path: &str) -> Result<()> {
        let sources = self.get_project_state_dirs(old_path);
        let destinations = self.get_project_state_dirs(new_path);
        for (source, destination) in sources.iter().zip(&destinations) {
            if !source.exists() {
                continue;
            }
            if destination.exists() {
                let backup = destination.with_extension(generate_random_text(8));
                fs::rename(destination, backup).path_context("rename", destination)?;
            }
            fs::rename(source, destination).path_context("rename", source)?;
        }
        Ok(())
    }

    /// Creates an empty workspace for a cloud sandbox. It shares no directory with any other workspace, so it can
    /// be removed completely.
    pub(crate) fn create_sandbox_workspace(
        &self,
        project: ProjectId,
        scope_ceiling: &Scopes,
        limits: ResourceLimits,
    ) -> Result<Workspace> {
        let [state_directory, files_directory] = self
            .get_sandbox_roots()
            .map(|root| root.join(generate_random_text(12)));
        Ok(Workspace {
            project,
            root: create_private_directory(&files_directory.join("project"))?,
            state: create_private_directory(&state_directory)?,
            scratch: create_private_directory(&files_directory.join("scratch"))?,
            denied_paths: self.list_denied_paths(),
            other_project_roots: Vec::new(),
            scope_ceiling: scope_ceiling.clone(),
            cloud_limits: Some(limits),
        })
    }

    /// Returns the directory that contains every cloud sandbox's state, and the one that contains their files.
    pub(crate) fn get_sandbox_roots(&self) -> [PathBuf; 2] {
        [self.root.join("sandboxes"), self.scratch.join("sandboxes")]
    }

    /// Lists the existing directories of this home and of the standard home, omitting nested ones.
    fn list_denied_paths(&self) -> Vec<PathBuf> {
        let mut paths = self.list_canonical_directories();
        if let Some(standard) = Self::find_standard() {
            paths.extend(standard.list_canonical_directories());
        }
        paths.sort();
        paths.dedup_by(|inner, outer| inner.starts_with(outer));
        paths
    }

    fn list_canonical_directories(&self) -> Vec<PathBuf> {
        [&self.root, &self.scratch]
            .into_iter()
            .filter_map(|path| path.canonicalize().ok())
            .collect()
    }

    /// Returns a hash of this home's path, which distinguishes its keychain item from another home's.
    pub(crate) fn compute_path_hash(&self) -> Result<String> {
        let canonical_root = self.create_directory("")?;
        Ok(format!(
            "{:.16}",
            Checksum::compute(canonical_root.as_os_str().as_bytes())
        ))
    }

    /// Returns a value that differs for any copy of this home, on this machine or another.
    pub(crate) fn compute_identity(&self) -> Result<Checksum> {
        let history_directory = self.create_directory("history")?;
        let inode = history_directory
            .metadata()
            .path_context("stat", &history_directory)?
            .ino();
        let path_hash = self.compute_path_hash()?;
        let uname = rustix::system::uname();
        Ok(Checksum::compute(format!(
            "{path_hash} {inode} {:?}",
            uname.nodename()
        )))
    }

    /// Returns whether `directory` contains this home's files or is inside them.
    pub(crate) fn overlaps(&self, directory: &Path) -> bool {
        self.list_canonical_directories()
            .iter()
            .any(|path| path.starts_with(directory) || directory.starts_with(path))
    }
}

fn create_private_directory(path: &Path) -> Result<PathBuf> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .path_context("create", path)?;
    Ok(path.canonicalize().path_context("resolve", path)?)
}
