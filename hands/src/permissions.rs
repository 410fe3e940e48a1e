//! Decides which paths of a project a caller may change.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use ara_history::RelPath;
use ara_proto::hands::Workspace;
use ara_proto::{Code, Error, Result, Scope};

use crate::caller::Caller;
use crate::config::{CONFIG_FILE_NAME, Config};
use crate::git_config::{is_inert_config, read_inert_config};

/// Paths below a project's root that configure what Ara, or an agent's client, runs outside the
/// sandbox.
const PROTECTED_SETTINGS: [&str; 9] = [
    CONFIG_FILE_NAME,
    ".mcp.json",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".codex",
    ".cursor/mcp.json",
    ".cursor/hooks.json",
    ".gemini/settings.json",
    "opencode.json",
];

/// In each method, `operation` is the command or method that would write, for the error message.
pub struct WritePermissions<'a> {
    workspace: &'a Workspace,
    config: &'a Config,
    caller: &'a Caller,
    /// The targets within the project of protected paths that are symbolic links.
    protected_link_targets: OnceLock<Vec<PathBuf>>,
}

impl<'a> WritePermissions<'a> {
    pub fn new(workspace: &'a Workspace, config: &'a Config, caller: &'a Caller) -> Self {
        Self {
            workspace,
            config,
            caller,
            protected_link_targets: OnceLock::new(),
        }
    }

    pub fn check_write(&self, path: &RelPath, operation: &str) -> Result<()> {
        self.check_write_in(&self.workspace.root, path, operation)
    }

    /// Checks `path` below `root`, which holds the live files or a branch's.
    pub fn check_write_in(&self, root: &Path, path: &RelPath, operation: &str) -> Result<()> {
        let absolute_path = root.join(path.as_path());
        self.check_unprotected(path, || is_real_directory(&absolute_path))?;
        self.check_edit_scope(path, &absolute_path, operation)
    }

    /// Like [`Self::check_write`], for an operation that undoes only the caller's own changes. That
    /// may remove the inert config of a repository that one of its turns created.
    pub fn check_own_undo(&self, path: &RelPath, operation: &str) -> Result<()> {
        let absolute_path = self.workspace.root.join(path.as_path());
        if read_inert_config(&absolute_path).is_some() {
            return self.check_edit_scope(path, &absolute_path, operation);
        }
        self.check_write(path, operation)
    }

    /// Returns whether `content` may be merged into the protected `path`. A repository that a
    /// command was allowed to create in a branch or a cloud sandbox may reach the live files.
    pub fn is_exempt(&self, path: &RelPath, content: &[u8]) -> bool {
        if !is_inert_config(path.as_path(), content) || !self.caller.has_all_edit_scopes() {
            return false;
        }
        let work_tree = path
            .parent()
            .and_then(|git_directory| git_directory.parent());
        work_tree.is_some_and(|work_tree| self.check_unprotected(&work_tree, || true).is_ok())
    }

    /// Requires the scope of `path` as a file or as a directory, which can differ: `assets` is code
    /// as a file. A name such as `a.scene` keeps its scope as a directory, since the directory may
    /// have replaced a file.
    fn check_edit_scope(
        &self,
        path: &RelPath,
        absolute_path: &Path,
        operation: &str,
    ) -> Result<()> {
        let name = path.to_string();
        let mut required = self.config.classify_path(&name);
        let directory_scope = self.config.classify_path(&format!("{name}/_"));
        if required == Scope::EditCode && directory_scope != Scope::EditCode {
            match absolute_path.symlink_metadata() {
                Ok(metadata) if metadata.is_dir() => required = directory_scope,
                // The path does not exist yet, so either scope is enough.
                Err(_) if self.caller.scopes.allows(&directory_scope) => return Ok(()),
                _ => {}
            }
        }
        if self.caller.scopes.allows(&required) {
            return Ok(());
        }
        Err(required
            .to_missing_error(operation)
            .with_details(|details| details.path = Some(name)))
    }

    pub fn check_unprotected(
        &self,
        path: &RelPath,
        is_directory: impl FnOnce() -> bool,
    ) -> Result<()> {
        check_not_internal(self.workspace, &self.workspace.root.join(path.as_path()))?;
        if self.is_protected_from_caller(path.as_path(), is_directory) {
            return Err(Error::new(
                Code::ProtectedPath,
                format!("no agent may change `{path}`"),
            ));
        }
        Ok(())
    }

    /// Returns whether the caller is an agent and only a person may change `path`.
    pub fn is_protected_from_caller(
        &self,
        path: &Path,
        is_directory: impl FnOnce() -> bool,
    ) -> bool {
        if !self.caller.is_agent() {
            return false;
        }
        if is_protected(path, is_directory) {
            return true;
        }
        let link_targets = self
            .protected_link_targets
            .get_or_init(|| resolve_protected_links(&self.workspace.root));
        link_targets.iter().any(|target| path.starts_with(target))
    }
}

fn resolve_protected_links(root: &Path) -> Vec<PathBuf> {
    let git_paths = [".git/hooks", ".git/config"].map(|name| root.join(name));
    let mut targets = Vec::new();
    for path in list_protected_settings(root).chain(git_paths) {
        if path.is_symlink()
            && let Ok(target) = ara_sandbox::resolve_symlinks(&path).strip_prefix(root)
        {
            targets.push(target.to_owned());
        }
    }
    targets
}

/// Lists the paths that a command must not change for the sake of [`PROTECTED_SETTINGS`]. If a
/// file's directory is missing or is a symbolic link, the directory is listed instead: whatever
/// replaced it could contain the file.
pub fn list_protected_settings(root: &Path) -> impl Iterator<Item = PathBuf> {
    PROTECTED_SETTINGS.iter().map(|name| {
        if let Some((directory, _)) = name.split_once('/')
            && !is_real_directory(&root.join(directory))
        {
            return root.join(directory);
        }
        root.join(name)
    })
}

/// Returns whether `path` is a directory, and not a symbolic link to one.
pub fn is_real_directory(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|metadata| metadata.is_dir())
}

/// Lists the directories that hold Ara's own keys, state and scratch files.
pub fn list_internal_directories(workspace: &Workspace) -> impl Iterator<Item = &PathBuf> {
    workspace.denied_paths.iter().chain([&workspace.scratch])
}

/// Denies Ara's internal directories to every caller, even where they are inside the project.
pub fn check_not_internal(workspace: &Workspace, resolved_path: &Path) -> Result<()> {
    let is_in_project = resolved_path.starts_with(&workspace.root);
    for directory in list_internal_directories(workspace) {
        // A cloud sandbox's project is itself inside an internal directory.
        let is_project_ancestor = is_in_project && workspace.root.starts_with(directory);
        if resolved_path.starts_with(directory) && !is_project_ancestor {
            let message = format!("`{}` is Ara's own state", resolved_path.display());
            return Err(Error::new(Code::ProtectedPath, message)
                .with_hint("Use another path: no session can access this one"));
        }
    }
    Ok(())
}

/// Ignores case, as most macOS volumes do.
fn is_protected(path: &Path, is_directory: impl FnOnce() -> bool) -> bool {
    let lowercase_path = PathBuf::from(path.as_os_str().to_ascii_lowercase());
    let is_settings_directory = !lowercase_path.as_os_str().is_empty()
        && PROTECTED_SETTINGS
            .iter()
            .any(|name| Path::new(name).parent() == Some(&lowercase_path));
    if is_settings_directory {
        // A symbolic link here could lead to any settings.
        return !is_directory();
    }
    PROTECTED_SETTINGS
        .iter()
        .any(|name| lowercase_path.starts_with(name))
        || ara_git::is_executable_config(path, is_directory)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn executable_configuration_is_protected_in_any_case_and_at_any_depth() {
        for path in [
            "ara.toml",
            "ARA.toml",
            ".GIT/Config",
            "a/.git/hooks/x",
            ".git/modules/a/b/config",
            "a/.git",
        ] {
            assert!(is_protected(Path::new(path), || false), "{path}");
        }
    }

    #[test]
    fn similar_paths_are_not_protected() {
        for path in [
            "a/ara.toml",
            ".git/index",
            ".git/refs/heads/config",
            ".git/modules/a/refs/heads/hooks",
            ".gitignore",
        ] {
            assert!(!is_protected(Path::new(path), || false), "{path}");
        }
    }
}
