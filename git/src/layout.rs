//! Finds the repository of a work tree, and reads the refs that its checkouts share.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::file::{read_binary_file, read_metadata_file};
use crate::packed_refs::PackedRefs;
use crate::reftable::{Reftable, ReftableSections};

/// The size at which `packed-refs` or a reftable is truncated.
const MAX_REF_STORAGE_BYTES: u64 = 256 << 20;

/// The files in which a rebase records the branch that it will move.
pub const REBASE_HEAD_NAME_FILES: [&str; 2] = ["rebase-merge/head-name", "rebase-apply/head-name"];

/// The files that record what is checked out, and which merge, cherry-pick or revert is in progress.
const HEAD_FILES: [&str; 4] = ["HEAD", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"];

/// The files in a linked worktree's git directory that lead git to its configuration and hooks.
const POINTER_FILES: [&str; 3] = ["commondir", "gitdir", "config.worktree"];

/// Returns the root of the work tree that contains `directory`, which may be `directory` itself.
pub fn find_work_tree(directory: &Path) -> Option<&Path> {
    directory
        .ancestors()
        .find(|ancestor| ancestor.join(".git").exists())
}

/// Returns the root of the work tree that contains `root`, unless `root` has its own repository.
pub fn find_enclosing_work_tree(root: &Path) -> Option<&Path> {
    find_work_tree(root).filter(|work_tree| *work_tree != root)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LayoutKind {
    /// `.git` is the git directory.
    Standard,
    /// `.git` is a `gitdir:` file, and its target, outside the work tree, points back to it.
    LinkedWorktree,
    /// `.git` is a `gitdir:` file whose target is unverified, as in a submodule or a moved
    /// worktree. The project chooses that target, so it must not be the basis for granting access.
    GitFile,
}

/// The directories of one checkout of a repository.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RepositoryLayout {
    pub work_tree: PathBuf,
    /// Contains this checkout's `HEAD` and index.
    pub git_directory: PathBuf,
    /// Contains the objects, refs and configuration that all checkouts share.
    pub common_directory: PathBuf,
    pub kind: LayoutKind,
}

impl RepositoryLayout {
    /// Returns the layout of the checkout that contains `directory`.
    pub fn discover(directory: &Path) -> Option<Self> {
        find_work_tree(directory).map(Self::open)
    }

    /// Returns the layout of `root` if it is a verified [`LayoutKind::LinkedWorktree`].
    pub fn open_linked_worktree(root: &Path) -> Option<Self> {
        Some(Self::open(root)).filter(|layout| layout.kind == LayoutKind::LinkedWorktree)
    }

    fn open(work_tree: &Path) -> Self {
        let work_tree = work_tree.to_owned();
        let Some(git_directory) = read_git_file(&work_tree) else {
            return Self {
                git_directory: work_tree.join(".git"),
                common_directory: work_tree.join(".git"),
                work_tree,
                kind: LayoutKind::Standard,
            };
        };
        if let Some(common_directory) = verify_linked_worktree(&work_tree, &git_directory) {
            return Self {
                work_tree,
                git_directory,
                common_directory,
                kind: LayoutKind::LinkedWorktree,
            };
        }
        let common_directory = match read_metadata_file(&git_directory.join("commondir")) {
            Some(relative_path) => git_directory.join(relative_path.trim_end()),
            None => git_directory.clone(),
        };
        Self {
            work_tree,
            git_directory,
            common_directory,
            kind: LayoutKind::GitFile,
        }
    }

    /// Returns the files in the git directory that lead git to its configuration and hooks.
    pub fn get_pointer_files(&self) -> [PathBuf; 3] {
        POINTER_FILES.map(|name| self.git_directory.join(name))
    }

    pub fn uses_reftable(&self) -> bool {
        let directory = self.common_directory.join(Reftable::DIRECTORY_NAME);
        let is_stub = |name| self.common_directory.join(name).is_file();
        directory.is_dir() && is_stub("refs/heads")
    }

    /// Returns the loose-ref path of each branch that another checkout has checked out.
    pub fn list_refs_of_other_checkouts(&self) -> Vec<PathBuf> {
        if self.uses_reftable() {
            return Vec::new();
        }
        let names = self.list_branches_of_other_checkouts();
        names
            .iter()
            .map(|name| self.common_directory.join(name))
            .collect()
    }

    /// Returns the ref name of each branch that another checkout has checked out.
    pub fn list_branches_of_other_checkouts(&self) -> Vec<String> {
        let mut git_directories = Vec::new();
        if let Ok(entries) = fs::read_dir(self.common_directory.join("worktrees")) {
            git_directories.extend(entries.flatten().map(|entry| entry.path()));
        }
        git_directories.push(self.common_directory.clone());
        git_directories.retain(|git_directory| *git_directory != self.git_directory);

        let mut names = Vec::new();
        for git_directory in git_directories {
            let head = if self.uses_reftable() {
                read_reftable_refs(&git_directory).remove(Path::new("HEAD"))
            } else {
                read_metadata_file(&git_directory.join("HEAD"))
            };
            if let Some(name) = head.unwrap_or_default().strip_prefix("ref: ") {
                names.push(name.trim().to_owned());
            }
        }
        names
    }

    /// Returns the content of every ref, and of this checkout's `HEAD` and in-progress operation
    /// files, by name. A packed ref has the content that its loose file would have.
    pub fn read_ref_state(&self) -> BTreeMap<PathBuf, String> {
        let mut state = BTreeMap::new();
        let packed_path = self.common_directory.join(PackedRefs::FILE_NAME);
        let packed_content = read_binary_file(&packed_path, MAX_REF_STORAGE_BYTES);
        let packed = PackedRefs::parse(&packed_content.unwrap_or_default());
        for name in packed.list_names() {
            if name.starts_with(b"refs/")
                && let Some(object_id) = packed.get_object_id(name)
            {
                state.insert(
                    name.to_path_lossy().into_owned(),
                    format!("{}\n", object_id.as_bstr()),
                );
            }
        }
        let loose_refs = ignore::WalkBuilder::new(self.common_directory.join("refs"))
            .standard_filters(false)
            .build();
        for entry in loose_refs.flatten() {
            if let Ok(name) = entry.path().strip_prefix(&self.common_directory)
                && let Some(content) = read_metadata_file(entry.path())
            {
                state.insert(name.to_owned(), content);
            }
        }
        for name in HEAD_FILES.into_iter().chain(REBASE_HEAD_NAME_FILES) {
            if let Some(content) = read_metadata_file(&self.git_directory.join(name)) {
                state.insert(name.into(), content);
            }
        }
        if self.uses_reftable() {
            let shared_refs = read_reftable_refs(&self.common_directory).into_iter();
            state.extend(shared_refs.filter(|(name, _)| name.starts_with("refs")));
            let own_refs = read_reftable_refs(&self.git_directory).into_iter();
            state.extend(
                own_refs.filter(|(name, _)| HEAD_FILES.map(Path::new).contains(&name.as_path())),
            );
        }
        state
    }
}

/// Returns the refs in the stack of `git_directory`, with the content of their loose files.
/// Returns none if the stack cannot be read.
fn read_reftable_refs(git_directory: &Path) -> BTreeMap<PathBuf, String> {
    /// A concurrent compaction deletes the tables that an older list names.
    const MAX_ATTEMPTS: usize = 3;
    let directory = git_directory.join(Reftable::DIRECTORY_NAME);
    let read_file = |name: &str| read_binary_file(&directory.join(name), MAX_REF_STORAGE_BYTES);
    let read_tables = |_| -> Option<Vec<Reftable>> {
        let list = read_file(Reftable::LIST_FILE_NAME)?;
        let names = Reftable::parse_list(&list)?.into_iter();
        names
            .map(|name| Reftable::parse(&read_file(name)?, ReftableSections::Refs))
            .collect()
    };
    let stack = Reftable::from_stack((0..MAX_ATTEMPTS).find_map(read_tables).unwrap_or_default());
    let mut refs = BTreeMap::new();
    for name in stack.refs.keys() {
        let content = stack.get_loose(name).unwrap_or_default();
        refs.insert(
            name.to_path_lossy().into_owned(),
            content.to_str_lossy().into_owned(),
        );
    }
    refs
}

/// Returns the target of `work_tree`'s `.git`, if that is a `gitdir:` file.
fn read_git_file(work_tree: &Path) -> Option<PathBuf> {
    let content = read_metadata_file(&work_tree.join(".git"))?;
    let target = content.strip_prefix("gitdir:")?.trim();
    Some(resolve_symlinks(&work_tree.join(target)))
}

/// Returns the common directory if `git_directory` is registered in it as `work_tree`'s.
///
/// A project's `.git` file can name any directory. Only git, running outside the sandbox, can have
/// written a back-pointer in a directory outside the project.
fn verify_linked_worktree(work_tree: &Path, git_directory: &Path) -> Option<PathBuf> {
    let back_pointer = read_metadata_file(&git_directory.join("gitdir"))?;
    if resolve_symlinks(&git_directory.join(back_pointer.trim())) != work_tree.join(".git") {
        return None;
    }
    let worktrees_directory = git_directory.parent()?;
    if !worktrees_directory.ends_with("worktrees") || worktrees_directory.starts_with(work_tree) {
        return None;
    }
    worktrees_directory.parent().map(Path::to_owned)
}

/// Canonicalizes the longest existing prefix of `path`, and keeps the remainder.
fn resolve_symlinks(path: &Path) -> PathBuf {
    for ancestor in path.ancestors() {
        if let Ok(mut resolved) = ancestor.canonicalize()
            && let Ok(remainder) = path.strip_prefix(ancestor)
        {
            resolved.extend(remainder);
            return resolved;
        }
    }
    path.to_owned()
}
