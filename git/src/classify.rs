//! Classifies the files in a git directory by their paths.

use std::path::Path;

use bstr::ByteSlice;

use crate::reftable::is_table_name;

/// The entries of a git directory that make git run a program, or that redirect git to other
/// configuration.
pub const EXECUTABLE_CONFIG_NAMES: [&str; 4] = ["hooks", "config", "config.worktree", "commondir"];

/// The entries of a git directory that contain the git directories of submodules and worktrees.
pub const NESTED_REPOSITORY_DIRECTORIES: [&str; 2] = ["modules", "worktrees"];

/// The entries of a git directory below which names are chosen by users, as ref names.
pub const REF_DIRECTORIES: [&str; 2] = ["refs", "logs"];

/// The top-level entries of a git directory that are [`GitFileKind::Log`].
const LOG_NAMES: &[&[u8]] = &[
    b"logs",
    b"COMMIT_EDITMSG",
    b"ORIG_HEAD",
    b"FETCH_HEAD",
    b"AUTO_MERGE",
    b"gc.log",
    b"rr-cache",
];

/// The other well-known top-level entries of a git directory.
const DATA_NAMES: &[&[u8]] = &[
    b"objects",
    b"refs",
    b"packed-refs",
    b"index",
    b"config",
    b"config.worktree",
    b"HEAD",
    b"info",
    b"hooks",
    b"lfs",
];

/// A reflog line has two object ids, an identity and a time, so it is longer than any ref file.
const MIN_REFLOG_BYTES: u64 = 100;

/// The role of a path in a git directory, which decides how an undo or a merge treats it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GitFileKind {
    /// An object or a pack. Deleted only together with the whole repository.
    Object,
    /// A ref. Updated by compare-and-swap, whether it is loose or packed.
    Ref,
    PackedRefs,
    /// The list of a reftable stack's tables. Merged by ref.
    ReftableList,
    /// One table of a reftable stack.
    Reftable,
    /// The index. Merged by entry.
    Index,
    /// A lock file or a partially written object. Never restored.
    Transient,
    /// A log, or a record of the last command. Restored if it merges cleanly; never a conflict.
    Log,
    /// The reflog of `refs/stash`, which is the only reference to older stashes. Merged by line.
    StashLog,
    /// A configuration file. Merged by line.
    Config,
    /// Any other file. Compared and replaced as a whole.
    Other,
}

impl GitFileKind {
    /// Returns whether diffs omit files of this kind.
    pub fn is_hidden_from_diff(self) -> bool {
        matches!(
            self,
            Self::Object | Self::Transient | Self::Log | Self::Reftable
        )
    }
}

/// What a file's content says about its role. A submodule named `a/logs` has its refs at the paths
/// where a submodule named `a` has its reflogs, and only the content distinguishes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContentHint {
    MayBeReflog,
    NotReflog,
}

impl ContentHint {
    /// Derives the hint from the sizes of the known versions of a file.
    pub fn from_sizes(sizes: impl IntoIterator<Item = u64>) -> Self {
        let mut sizes = sizes.into_iter();
        if sizes.any(|size| (1..MIN_REFLOG_BYTES).contains(&size)) {
            Self::NotReflog
        } else {
            Self::MayBeReflog
        }
    }
}

/// Returns the git directory that contains the relative `path`, and the role of `path` in it.
/// Submodules and linked worktrees have git directories of their own inside `.git`.
pub fn locate_git_file(path: &[u8], hint: ContentHint) -> Option<(Vec<u8>, GitFileKind)> {
    if !path.contains_str(".git/") {
        return None;
    }
    let components: Vec<&[u8]> = path.split_str("/").collect();
    let mut depth = components.iter().position(|name| *name == b".git")? + 1;
    if matches!(*components.get(depth)?, b"modules" | b"worktrees") {
        // The name of a submodule can have several components.
        depth = (depth + 2..components.len())
            .find(|start| is_git_directory_content(&components[*start..], hint))
            .unwrap_or(depth);
    }
    let (git_directory, relative_path) = components.split_at(depth);
    Some((
        git_directory.join(&b'/'),
        classify_components(relative_path),
    ))
}

/// Classifies a path that is relative to its git directory.
fn classify_components(components: &[&[u8]]) -> GitFileKind {
    match *components {
        [.., name] if name.ends_with(b".lock") => GitFileKind::Transient,
        [b"objects", .., name] if name.starts_with(b"tmp_") => GitFileKind::Transient,
        [b"gc.pid"] => GitFileKind::Transient,
        [b"objects" | b"lfs", ..] => GitFileKind::Object,
        [b"refs", _, ..] => GitFileKind::Ref,
        [b"packed-refs"] => GitFileKind::PackedRefs,
        [b"reftable", b"tables.list"] => GitFileKind::ReftableList,
        [b"reftable", name] if is_table_name(name) => GitFileKind::Reftable,
        [b"index"] => GitFileKind::Index,
        [b"config" | b"config.worktree"] => GitFileKind::Config,
        [b"logs", b"refs", b"stash"] => GitFileKind::StashLog,
        [b"info", b"refs"] => GitFileKind::Log,
        [first, ..] if LOG_NAMES.contains(&first) => GitFileKind::Log,
        _ => GitFileKind::Other,
    }
}

/// Returns whether `components` can be a path relative to a git directory. A submodule's name can
/// contain the same words, as `vendor/config` does, so the following component decides.
fn is_git_directory_content(components: &[&[u8]], hint: ContentHint) -> bool {
    let is_well_known = |name: &[u8]| LOG_NAMES.contains(&name) || DATA_NAMES.contains(&name);
    match *components {
        [name] => is_well_known(name),
        [b"logs", b"HEAD"] | [b"logs", b"refs", ..] => hint == ContentHint::MayBeReflog,
        [b"info", b"refs"] | [b"objects", b"info", ..] => true,
        // Git LFS shards its objects into two directory levels, and git into one.
        [b"lfs", b"objects", [_, _], [_, _], ..] => true,
        [
            b"lfs",
            b"tmp" | b"incomplete" | b"cache" | b"bad" | b"lockcache.db",
            ..,
        ] => true,
        [b"reftable", name] => name.starts_with(b"tables.list") || is_table_name(name),
        [b"lfs", b"logs", name] => name.ends_with(b".log"),
        [b"hooks" | b"info", next] | [b"objects" | b"refs" | b"rr-cache", next, ..] => {
            !is_well_known(next)
        }
        _ => false,
    }
}

/// Returns whether writing `path` can make git run a program. The comparison is case-insensitive,
/// as most macOS volumes are.
pub fn is_executable_config(path: &Path, is_directory: impl FnOnce() -> bool) -> bool {
    let lowercase_path = path.to_string_lossy().to_lowercase();
    let components: Vec<_> = lowercase_path.split('/').collect();
    let Some(git_index) = components.iter().position(|name| *name == ".git") else {
        return false;
    };
    match &components[git_index + 1..] {
        // A `.git` file or symlink redirects git to another repository.
        [] => !is_directory(),
        [first, nested @ ..] if NESTED_REPOSITORY_DIRECTORIES.contains(first) => nested
            .iter()
            .skip(1)
            .take_while(|name| !REF_DIRECTORIES.contains(name))
            .any(|name| EXECUTABLE_CONFIG_NAMES.contains(name)),
        [name, ..] => EXECUTABLE_CONFIG_NAMES.contains(name),
    }
}
