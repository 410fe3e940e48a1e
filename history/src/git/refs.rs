//! Refs by value. Git moves a ref between its loose file and `packed-refs` at any time, so edits to
//! either file are converted to edits of the refs' values.

use std::collections::{BTreeMap, BTreeSet};

use ara_git::{GitFileKind, PackedRefs};
use bstr::ByteSlice;

use super::reftable::normalize_stack_edits;
use super::{BlobAccess, locate_edit};
use crate::error::Result;
use crate::file_state::{Edit, FileState};
use crate::path::RelPath;
use crate::store::BlobStore;

pub(crate) fn get_packed_refs_path(git_directory: &RelPath) -> RelPath {
    git_directory.join(PackedRefs::FILE_NAME)
}

/// Parses the `packed-refs` file `state`. A missing file has no refs.
pub(crate) fn read_packed_refs(
    blobs: &mut BlobStore,
    state: &Option<FileState>,
) -> Result<PackedRefs> {
    let Some(state) = state else {
        return Ok(PackedRefs::default());
    };
    Ok(PackedRefs::parse(&blobs.read(state)?))
}

/// Returns the `packed-refs` file for `packed`, or `None` if it has no refs.
pub(crate) fn to_file_state(packed: &PackedRefs) -> Option<FileState> {
    if packed.is_empty() {
        return None;
    }
    Some(FileState::file(FileState::FILE_MODE, packed.to_bytes()))
}

/// Returns the value of the ref `name` in the form of a loose file with the default mode. `loose`
/// is the state of the ref's own path, which takes precedence over `packed`.
pub(crate) fn resolve_ref(
    packed: &PackedRefs,
    name: &[u8],
    loose: Option<FileState>,
) -> Option<FileState> {
    if let Some(state) = loose
        && !state.is_directory()
    {
        return Some(FileState {
            mode: FileState::FILE_MODE,
            ..state
        });
    }
    let object_id = packed.get_object_id(name)?;
    Some(FileState::file(
        FileState::FILE_MODE,
        [object_id, b"\n"].concat(),
    ))
}

/// Returns whether `edit` changes a loose ref, `packed-refs` or a reftable stack.
pub(crate) fn is_ref_edit(edit: &Edit) -> bool {
    !edit.is_directory_only()
        && matches!(
            locate_edit(edit),
            Some((
                _,
                GitFileKind::Ref
                    | GitFileKind::PackedRefs
                    | GitFileKind::ReftableList
                    | GitFileKind::Reftable
            ))
        )
}

/// Converts `edits`, which satisfy [`is_ref_edit`] and are oldest first, to one edit per ref whose
/// value they change, or one per reftable stack.
/// `get_unedited_state` returns the state that any other path had at the time.
pub(crate) fn normalize_ref_edits<C: BlobAccess>(
    context: &mut C,
    edits: impl IntoIterator<Item = Edit>,
    get_unedited_state: impl Fn(&mut C, &RelPath) -> Result<Option<FileState>>,
) -> Result<Vec<Edit>> {
    let mut ref_edits = Vec::new();
    for (git_directory, file_edits) in group_by_git_directory(edits) {
        ref_edits.extend(normalize_stack_edits(
            context,
            &git_directory,
            &file_edits,
            &get_unedited_state,
        )?);
        let get_file_edit = |context: &mut C, path: RelPath| -> Result<Edit> {
            if let Some(edit) = file_edits.get(&path) {
                return Ok(edit.clone());
            }
            let state = get_unedited_state(context, &path)?;
            Ok(Edit {
                path,
                before: state.clone(),
                after: state,
            })
        };
        let packed_edit = get_file_edit(context, get_packed_refs_path(&git_directory))?;
        let old_packed = read_packed_refs(&mut context.blobs(), &packed_edit.before)?;
        let new_packed = read_packed_refs(&mut context.blobs(), &packed_edit.after)?;

        let mut names = BTreeSet::new();
        names.extend(
            old_packed
                .list_differences(&new_packed)
                .filter(|name| is_safe_ref_name(name)),
        );
        names.extend(
            file_edits
                .keys()
                .filter_map(|path| path.strip_prefix(&git_directory)),
        );
        for name in names {
            if !name.starts_with(b"refs/") {
                continue;
            }
            let loose_edit = get_file_edit(context, git_directory.join(name))?;
            let edit = Edit {
                path: loose_edit.path,
                before: resolve_ref(&old_packed, name, loose_edit.before),
                after: resolve_ref(&new_packed, name, loose_edit.after),
            };
            if edit.before != edit.after
                && matches!(locate_edit(&edit), Some((_, GitFileKind::Ref)))
            {
                ref_edits.push(edit);
            }
        }
    }
    Ok(ref_edits)
}

/// Combines `edits` into one net edit per path, grouped by git directory.
fn group_by_git_directory(
    edits: impl IntoIterator<Item = Edit>,
) -> BTreeMap<RelPath, BTreeMap<RelPath, Edit>> {
    let mut groups = BTreeMap::<RelPath, BTreeMap<RelPath, Edit>>::new();
    for edit in edits {
        let Some((git_directory, _)) = locate_edit(&edit) else {
            continue;
        };
        let group = groups.entry(git_directory).or_default();
        if let Some(net_edit) = group.get_mut(&edit.path) {
            net_edit.after = edit.after;
        } else {
            group.insert(edit.path.clone(), edit);
        }
    }
    groups
}

/// Returns whether `name` can be used as a path. A command can write any name to `packed-refs`.
pub(super) fn is_safe_ref_name(name: &[u8]) -> bool {
    name.split_str("/")
        .all(|component| !component.is_empty() && !component.starts_with(b"."))
}
