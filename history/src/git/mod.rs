//! Git's files in a workspace. They are recorded like any others, but restored by different rules.
//!
//! `ara_git` parses the formats. This module applies it to [`FileState`]s in the blob store.

pub(crate) mod checkout;
pub(crate) mod ignore;
mod paths;
pub(crate) mod refs;
pub(crate) mod reftable;
pub(crate) mod tracked;

pub(crate) use ara_git::GitFileKind;
use ara_git::Index;

pub(crate) use self::paths::{
    classify_path, find_git_directory, is_hidden_from_diff, is_worktree_metadata, locate_edit,
    locate_path,
};
use crate::error::Result;
use crate::file_state::{Edit, FileState};
use crate::store::BlobStore;

/// A context that can lend out the blob store.
pub(crate) trait BlobAccess {
    fn blobs(&mut self) -> BlobStore<'_>;
}

impl BlobAccess for BlobStore<'_> {
    fn blobs(&mut self) -> BlobStore<'_> {
        BlobStore {
            journal: self.journal,
            large: self.large,
            cache: self.cache,
        }
    }
}

/// Parses the index file `state`. A missing file is an empty index, and an unsupported one is `None`.
pub(crate) fn read_index(
    blobs: &mut BlobStore,
    state: &Option<FileState>,
) -> Result<Option<Index>> {
    let Some(state) = state else {
        return Ok(Some(Index::default()));
    };
    Ok(Index::parse(&blobs.read(state)?))
}

/// Returns whether `edit` only updates an index's cached stat data, as `git status` does.
pub(crate) fn is_index_refresh(edit: &Edit, blobs: &mut BlobStore) -> Result<bool> {
    if edit.before.is_none()
        || edit.after.is_none()
        || classify_path(&edit.path) != Some(GitFileKind::Index)
    {
        return Ok(false);
    }
    match (
        read_index(blobs, &edit.before)?,
        read_index(blobs, &edit.after)?,
    ) {
        (Some(before), Some(after)) => Ok(before.has_same_entries(&after)),
        _ => Ok(false),
    }
}

/// Returns whether `edit` is part of moving refs or objects into a pack.
pub(crate) fn is_repack_edit(edit: &Edit) -> bool {
    match classify_path(&edit.path) {
        Some(GitFileKind::PackedRefs) => true,
        Some(GitFileKind::Object) => edit.after.is_none(),
        _ => false,
    }
}
