//! Translates a session's scopes into a sandbox policy.
//!
//! A later rule overrides earlier ones for the same path and its descendants, so the order of the
//! steps in [`PolicyBuilder::build`] matters.

use std::fs;
use std::path::{Path, PathBuf};

use ara_git::{EXECUTABLE_CONFIG_NAMES, NESTED_REPOSITORY_DIRECTORIES, RepositoryLayout};
use ara_history::ExcludedPath;
use ara_proto::Scope;
use ara_sandbox::{
    Access, Level, Network, PartiallyWritableDir, Policy, ProtectedPaths, resolve_symlinks,
};

use super::context::CommandContext;
use super::environment::Environment;
use super::repositories::{CachedRepositories, build_git_pattern};
use super::worktree;
use super::write_set::WriteSet;
use crate::permissions::{list_internal_directories, list_protected_settings};

pub struct PolicyBuilder<'a> {
    pub context: &'a CommandContext<'a>,
    pub environment: &'a Environment,
    pub cached_repositories: &'a CachedRepositories,
    pub new_repository_log: &'a Path,
    /// The machine's `TMPDIR`.
    pub scratch_directory: &'a Path,
    pub write_set: &'a WriteSet,
    /// The paths that history does not track.
    pub excluded_paths: &'a [ExcludedPath],
    pub level: Level,
    pub is_background: bool,
}

impl PolicyBuilder<'_> {
    pub fn build(&self) -> Policy {
        let mut policy = self.environment.base_policy.clone();
        let mut partially_writable = None;
        if self.context.can_access_outside_project() {
            policy.set_access(Path::new("/"), Access::Write);
            // A session in a branch must not change the live files.
            policy.set_access(&self.context.workspace().root, Access::Read);
        } else {
            if let Some(layout) = &self.write_set.worktree {
                partially_writable = self.allow_shared_repository(&mut policy, layout);
            }
            if self.context.branch.is_some() {
                self.allow_reading_live_caches(&mut policy);
            }
        }
        self.allow_workspace(&mut policy);
        if self.context.caller.is_agent() {
            self.protect_executable_config(&mut policy, partially_writable);
        }
        self.allow_network(&mut policy);
        policy
    }

    /// Grants access to the repository of a linked worktree, which is outside the project.
    fn allow_shared_repository(
        &self,
        policy: &mut Policy,
        layout: &RepositoryLayout,
    ) -> Option<PartiallyWritableDir> {
        let mut partially_writable = None;
        worktree::allow_reads(policy, layout);
        if self.write_set.is_whole_tree && !self.is_background {
            worktree::allow_commits(policy, layout);
            if self.context.caller.is_agent() && self.level != Level::Seatbelt {
                partially_writable = Some(worktree::allow_lock_file_creation(
                    policy,
                    layout,
                    &self.write_set.root,
                    self.level,
                ));
            }
        }
        for project in &self.context.workspace().other_project_roots {
            if project.starts_with(&layout.common_directory) {
                policy.set_access(project, Access::None);
            }
        }
        partially_writable
    }

    /// A branch lacks the project's build caches, and may copy them.
    fn allow_reading_live_caches(&self, policy: &mut Policy) {
        for cache in self.context.project.history.list_caches() {
            let path = self.context.workspace().root.join(cache.as_path());
            if resolve_symlinks(&path) == path {
                policy.set_access(&path, Access::Read);
            }
        }
    }

    fn allow_workspace(&self, policy: &mut Policy) {
        let root = &self.write_set.root;
        // Ara's directories may contain the root or be inside it, and the inner rule must come
        // last.
        let (inner_directories, outer_directories): (Vec<_>, Vec<_>) =
            list_internal_directories(self.context.workspace())
                .partition(|directory| directory.starts_with(root));
        for directory in outer_directories {
            if self.context.project.is_cloud_sandbox() {
                policy.hide_path(directory);
            } else {
                policy.set_access(directory, Access::None);
            }
        }
        let root_access = if self.write_set.is_whole_tree {
            Access::Write
        } else {
            Access::Read
        };
        policy.set_access(root, root_access);
        for path in &self.write_set.declared_paths {
            policy.set_access(&root.join(path.as_path()), Access::Write);
        }
        for directory in inner_directories {
            policy.set_access(directory, Access::None);
        }
        policy.set_access(&self.environment.tool_settings.directory, Access::Read);
        policy.set_access(&self.environment.cache_directory, Access::Write);
        policy.set_access(self.scratch_directory, Access::Write);

        for excluded in self
            .write_set
            .list_read_only_exclusions(self.excluded_paths)
        {
            policy
                .read_only_paths
                .push(root.join(excluded.path.as_path()));
        }
    }

    /// Stops an agent from changing what git, Ara or a client would run outside the sandbox.
    fn protect_executable_config(
        &self,
        policy: &mut Policy,
        partially_writable: Option<PartiallyWritableDir>,
    ) {
        let root = &self.write_set.root;
        let can_leave_project = self.context.can_access_outside_project();
        let mut paths = self.list_executable_config();
        if let Some(layout) = &self.write_set.worktree
            && !can_leave_project
        {
            paths.extend(layout.list_refs_of_other_checkouts());
        }
        policy.read_only_paths.extend_from_slice(&paths);

        // Without mounts, only the broker can keep a path read-only below a writable directory.
        if self.level == Level::Landlock {
            let exclusions = self
                .write_set
                .list_read_only_exclusions(self.excluded_paths);
            paths.extend(exclusions.map(|excluded| root.join(excluded.path.as_path())));
        }

        let repository_pattern = build_git_pattern();
        let suffixes = repository_pattern.list_protected_suffixes();
        policy.read_only_patterns = suffixes
            .into_iter()
            .map(|suffix| (root.clone(), suffix))
            .collect();
        if can_leave_project || !self.write_set.is_empty() {
            policy.protected_paths = Some(ProtectedPaths {
                paths,
                root: root.clone(),
                repository_pattern,
                excluded_directories: self.write_set.list_writable_exclusions(self.excluded_paths),
                partially_writable,
                // A new repository is inspected only after a foreground command.
                allow_new_repositories: !self.is_background,
                new_repository_log: self.new_repository_log.to_owned(),
            });
        }
        if can_leave_project {
            policy
                .read_only_paths
                .extend_from_slice(&self.environment.tool_settings.git_sources);
        }
        let untracked_repositories = self
            .cached_repositories
            .find_writable(self.write_set, self.excluded_paths);
        for git_directory in &untracked_repositories {
            policy.read_only_paths.push(resolve_symlinks(git_directory));
        }

        // Landlock normally relies on restoring a protected path after the command. Where nothing
        // would be restored, the path gets a rule of its own.
        if self.level == Level::Landlock {
            for path in policy.read_only_paths.clone() {
                let is_outside_project = can_leave_project && !path.starts_with(root);
                if self.is_background
                    || is_outside_project
                    || untracked_repositories.contains(&path)
                {
                    policy.set_access(&path, policy.get_access(&path).min(Access::Read));
                }
            }
        }
    }

    fn list_executable_config(&self) -> Vec<PathBuf> {
        let root = &self.write_set.root;
        let git_path = root.join(".git");
        let mut paths = Vec::from_iter(list_protected_settings(root));
        // A command could create a file that git obeys, and nothing checks after a background one.
        if self.is_background || git_path.is_file() {
            paths.push(git_path.clone());
        }

        let mut pending = vec![resolve_symlinks(&git_path)];
        if let Some(layout) = &self.write_set.worktree {
            pending.extend([
                layout.git_directory.clone(),
                layout.common_directory.clone(),
            ]);
        }
        while let Some(git_directory) = pending.pop() {
            if git_directory.is_dir() {
                pending.extend(list_nested_git_directories(&git_directory));
                paths.extend(EXECUTABLE_CONFIG_NAMES.map(|name| git_directory.join(name)));
            }
        }
        if let Some(layout) = &self.write_set.worktree {
            paths.extend(layout.get_pointer_files());
        }

        let links = paths.iter().filter(|path| path.is_symlink());
        let link_targets: Vec<_> = links.map(|link| resolve_symlinks(link)).collect();
        paths.extend(link_targets);
        paths
    }

    fn allow_network(&self, policy: &mut Policy) {
        let scopes = &self.context.caller.scopes;
        policy.socket_directories = vec![
            self.write_set.root.clone(),
            self.scratch_directory.to_owned(),
        ];
        policy.upstream_proxy = self.environment.upstream_proxy.clone();
        if scopes.allows(&Scope::Net) {
            policy.network = Network::Any;
            // A local service can do anything on a command's behalf, so this needs both scopes.
            if self.context.can_access_outside_project() {
                policy.socket_directories.push(PathBuf::from("/"));
            }
            return;
        }
        let hosts = scopes.iter().filter_map(|scope| match scope {
            Scope::NetHost(host) => Some(host.clone()),
            _ => None,
        });
        policy.network = Network::Hosts(hosts.collect());
    }
}

/// Lists the git directories of a repository's submodules and linked worktrees.
fn list_nested_git_directories(git_directory: &Path) -> Vec<PathBuf> {
    let mut nested = Vec::new();
    for name in NESTED_REPOSITORY_DIRECTORIES {
        let Ok(entries) = fs::read_dir(git_directory.join(name)) else {
            continue;
        };
        for entry in entries.flatten() {
            if entry.file_type().is_ok_and(|file_type| file_type.is_dir()) {
                nested.push(entry.path());
            }
        }
    }
    nested
}
