//! Classifies the workspace paths that are inside a git directory.

use ara_git::{ContentHint, GitFileKind, locate_git_file};

use crate::file_state::Edit;
use crate::path::RelPath;

/// Returns the outermost `.git` that is `path` or an ancestor of it.
pub(crate) fn find_git_directory(path: &RelPath) -> Option<RelPath> {
    let depth = path.components().position(|name| name == b".git")? + 1;
    Some(RelPath::new(bstr::join("/", path.components().take(depth))))
}

/// Returns whether `path` is in `.git/worktrees`, whose files contain machine-specific paths.
pub(crate) fn is_worktree_metadata(path: &RelPath) -> bool {
    find_git_directory(path)
        .is_some_and(|git_directory| path.starts_with(&git_directory.join("worktrees")))
}

/// Returns the git directory that contains `path`, and the role of `path` in it.
pub(crate) fn locate_path(path: &RelPath) -> Option<(RelPath, GitFileKind)> {
    locate_with_hint(path, ContentHint::MayBeReflog)
}

/// Like [`locate_path`], but also uses the file's sizes to distinguish a ref from a reflog.
pub(crate) fn locate_edit(edit: &Edit) -> Option<(RelPath, GitFileKind)> {
    let hint = ContentHint::from_sizes(edit.list_states().map(|state| state.size));
    locate_with_hint(&edit.path, hint)
}

/// Returns the role of `path`, or `None` if it is not inside a git directory.
pub(crate) fn classify_path(path: &RelPath) -> Option<GitFileKind> {
    locate_path(path).map(|(_, kind)| kind)
}

/// Returns whether diffs omit changes to `path`.
pub(crate) fn is_hidden_from_diff(path: &RelPath) -> bool {
    classify_path(path).is_some_and(GitFileKind::is_hidden_from_diff)
}

fn locate_with_hint(path: &RelPath, hint: ContentHint) -> Option<(RelPath, GitFileKind)> {
    let (git_directory, kind) = locate_git_file(path.as_bytes(), hint)?;
    Some((RelPath::new(git_directory), kind))
}
