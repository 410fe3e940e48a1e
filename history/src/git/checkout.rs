//! What a repository has checked out. Git's files are merged one by one, but `HEAD`, the index and
//! the work tree are only consistent together.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use ara_git::{GitFileKind, REBASE_HEAD_NAME_FILES, ReftableSections};
use bstr::ByteSlice;

use super::refs::{get_packed_refs_path, read_packed_refs, resolve_ref};
use super::reftable::{HEAD_STUB, Stack, get_loose_state, is_stack_file};
use super::{BlobAccess, classify_path, locate_edit, locate_path};
use crate::error::Result;
use crate::file_state::{Edit, FileKind, FileState};
use crate::path::RelPath;

/// A `HEAD` or ref file of this size or more is treated as missing.
const MAX_REF_FILE_BYTES: u64 = 1024;

/// A context that can list a directory of the workspace.
pub(crate) trait DirectoryListing: BlobAccess {
    fn list_children(&mut self, directory: &RelPath) -> Result<Vec<RelPath>>;
}

/// Returns the state of a path in one version of the workspace.
type StateLookup<'a, C> = &'a dyn Fn(&mut C, &RelPath) -> Result<Option<FileState>>;

#[derive(PartialEq)]
pub(crate) struct Checkout {
    /// The ref that `HEAD` points to, or `None` if `HEAD` is detached.
    pub branch: Option<RelPath>,
    /// `None` before the first commit.
    pub commit: Option<String>,
    /// The commit of the branch that a rebase in progress expects to be unchanged.
    rebase_branch_commit: Option<String>,
}

impl Checkout {
    /// Reads the checkout of `git_directory` in the version that `get_state` describes.
    pub fn read<C: BlobAccess>(
        context: &mut C,
        git_directory: &RelPath,
        get_state: StateLookup<C>,
    ) -> Result<Self> {
        let mut reader = RefReader {
            context,
            git_directory,
            get_state,
            uses_reftable: false,
        };
        let mut head = reader.read_file("HEAD")?;
        if head.as_deref() == Some(HEAD_STUB) {
            reader.uses_reftable = true;
            head = reader.read_stack_ref(git_directory, b"HEAD")?;
        }
        if let Some(head) = &head
            && let Some(branch) = head.strip_prefix("ref: ").and_then(parse_ref_name)
        {
            return Ok(Self {
                commit: reader.read_ref(&branch)?,
                branch: Some(branch),
                rebase_branch_commit: None,
            });
        }
        let mut rebase_branch_commit = None;
        for file_name in REBASE_HEAD_NAME_FILES {
            if let Some(head_name) = reader.read_file(file_name)? {
                if let Some(branch) = parse_ref_name(&head_name) {
                    rebase_branch_commit = reader.read_ref(&branch)?;
                }
                break;
            }
        }
        Ok(Self {
            branch: None,
            commit: head,
            rebase_branch_commit,
        })
    }

    /// Returns whether the same index and work tree are consistent with both checkouts.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        self.commit == other.commit && self.rebase_branch_commit == other.rebase_branch_commit
    }
}

impl fmt::Display for Checkout {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match &self.branch {
            Some(branch) => &branch.to_string(),
            None if self.rebase_branch_commit.is_some() => "a rebase",
            None => "HEAD",
        };
        let commit = self.commit.as_deref().unwrap_or("no commit");
        write!(
            formatter,
            "{} at {commit:.12}",
            name.trim_prefix("refs/heads/")
        )
    }
}

/// Reads the small text files of one git directory.
struct RefReader<'a, C> {
    context: &'a mut C,
    git_directory: &'a RelPath,
    get_state: StateLookup<'a, C>,
    uses_reftable: bool,
}

impl<C: BlobAccess> RefReader<'_, C> {
    fn read_file(&mut self, name: &str) -> Result<Option<String>> {
        let state = (self.get_state)(self.context, &self.git_directory.join(name))?;
        self.read_trimmed_text(state)
    }

    /// Returns the value of the ref `name`, however it is stored.
    fn read_ref(&mut self, name: &RelPath) -> Result<Option<String>> {
        let common_directory = get_common_directory(self.git_directory);
        if self.uses_reftable {
            return self.read_stack_ref(&common_directory, name.as_bytes());
        }
        let packed_state =
            (self.get_state)(self.context, &get_packed_refs_path(&common_directory))?;
        let loose_state = (self.get_state)(self.context, &common_directory.join(name.as_bytes()))?;
        let packed = read_packed_refs(&mut self.context.blobs(), &packed_state)?;
        self.read_trimmed_text(resolve_ref(&packed, name.as_bytes(), loose_state))
    }

    fn read_stack_ref(&mut self, git_directory: &RelPath, name: &[u8]) -> Result<Option<String>> {
        let stack = Stack::read(
            self.context,
            git_directory,
            ReftableSections::Refs,
            self.get_state,
        )?;
        self.read_trimmed_text(stack.and_then(|stack| get_loose_state(&stack.table, name)))
    }

    fn read_trimmed_text(&mut self, state: Option<FileState>) -> Result<Option<String>> {
        match state {
            Some(state) if state.kind == FileKind::File && state.size < MAX_REF_FILE_BYTES => {
                let content = self.context.blobs().read(&state)?;
                Ok(Some(content.trim_ascii().to_str_lossy().into_owned()))
            }
            _ => Ok(None),
        }
    }
}

/// Returns `None` unless the untrusted `name` is a normalized path under `refs/`.
fn parse_ref_name(name: &str) -> Option<RelPath> {
    if !name.starts_with("refs/") {
        return None;
    }
    Some(RelPath::new(name)).filter(RelPath::is_normalized)
}

/// A change of a repository's checkout, which its index and work tree followed.
pub(crate) struct CheckoutChange {
    pub git_directory: RelPath,
    pub from: Checkout,
    pub to: Checkout,
    /// The old and new states of the index file. Both are `None` if it was not edited.
    pub index: [Option<FileState>; 2],
}

impl CheckoutChange {
    /// Swaps `from` and `to`. `index` keeps its order, because it is only compared symmetrically.
    pub fn inverse(self) -> Self {
        Self {
            from: self.to,
            to: self.from,
            ..self
        }
    }
}

/// Returns the checkout changes that `edits`, oldest first, make. `get_unedited_state` returns the
/// state that any other path had at the time.
pub(crate) fn find_checkout_changes<'a, C: DirectoryListing>(
    context: &mut C,
    edits: impl Iterator<Item = &'a Edit>,
    get_unedited_state: StateLookup<C>,
) -> Result<Vec<CheckoutChange>> {
    let mut old_states = BTreeMap::new();
    let mut new_states = BTreeMap::new();
    let mut common_directories = BTreeSet::new();
    for edit in edits {
        if let Some((git_directory, _)) = locate_edit(edit) {
            old_states.entry(&edit.path).or_insert(&edit.before);
            new_states.insert(&edit.path, &edit.after);
            common_directories.insert(get_common_directory(&git_directory));
        }
    }

    let mut git_directories = BTreeSet::new();
    for common_directory in common_directories {
        git_directories.extend(list_git_directories(context, &common_directory)?);
    }
    // A git directory that has been deleted since is not listed, but its `HEAD` was edited.
    for path in old_states.keys() {
        if path.file_name() == b"HEAD" && is_head_file(path) {
            git_directories.extend(path.parent());
        }
    }

    let mut changes = Vec::new();
    for git_directory in git_directories {
        let mut read_checkout = |states: &BTreeMap<&RelPath, &Option<FileState>>| {
            Checkout::read(
                context,
                &git_directory,
                &|context, path| match states.get(path) {
                    Some(state) => Ok(Option::clone(state)),
                    None => get_unedited_state(context, path),
                },
            )
        };
        let from = read_checkout(&old_states)?;
        let to = read_checkout(&new_states)?;
        if from.is_equivalent(&to) {
            continue;
        }
        let index_path = git_directory.join("index");
        let index = [&old_states, &new_states].map(|states| {
            states
                .get(&index_path)
                .and_then(|state| Option::clone(state))
        });
        changes.push(CheckoutChange {
            git_directory,
            from,
            to,
            index,
        });
    }
    Ok(changes)
}

/// Returns whether [`Checkout::read`] may read `path`.
pub(crate) fn affects_checkout(path: &RelPath) -> bool {
    is_head_file(path)
        || is_stack_file(path)
        || matches!(
            classify_path(path),
            Some(GitFileKind::Ref | GitFileKind::PackedRefs)
        )
}

/// Returns whether `path` is a `HEAD` file, or the file that names the branch being rebased.
pub(crate) fn is_head_file(path: &RelPath) -> bool {
    let Some((git_directory, _)) = locate_path(path) else {
        return false;
    };
    path.strip_prefix(&git_directory).is_some_and(|name| {
        name == b"HEAD" || REBASE_HEAD_NAME_FILES.map(str::as_bytes).contains(&name)
    })
}

/// Returns `common_directory`, followed by the git directories of its linked worktrees.
pub(crate) fn list_git_directories(
    context: &mut impl DirectoryListing,
    common_directory: &RelPath,
) -> Result<Vec<RelPath>> {
    let mut git_directories = vec![common_directory.clone()];
    git_directories.extend(context.list_children(&common_directory.join("worktrees"))?);
    Ok(git_directories)
}

/// Returns the directory that contains the refs of `git_directory`, which differs from it only for
/// a linked worktree.
pub(crate) fn get_common_directory(git_directory: &RelPath) -> RelPath {
    if git_directory.file_name() != b".git"
        && let Some(parent) = git_directory.parent()
        && parent.file_name() == b"worktrees"
        && let Some(common_directory) = parent.parent()
    {
        return common_directory;
    }
    git_directory.clone()
}
