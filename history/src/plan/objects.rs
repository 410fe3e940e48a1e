//! Keeps an undo from restoring git objects that the repository already has in a pack. Each
//! `git gc` replaces a pack with one that has the same objects.

use std::collections::{BTreeMap, HashSet};

use ara_git::PackIndex;
use ara_proto::limits::MIB;

use crate::error::{Error, Result};
use crate::file_state::{Edit, FileKind, FileState};
use crate::git::checkout::DirectoryListing;
use crate::git::{self, BlobAccess, GitFileKind};
use crate::path::RelPath;
use crate::staging::StagingArea;

/// Below this total, restoring the objects is cheaper than checking the packs.
const MIN_RESTORED_BYTES: u64 = MIB as u64;
/// The files that make up a pack, which share their stem.
const PACK_EXTENSIONS: [&str; 5] = ["idx", "pack", "rev", "bitmap", "mtimes"];
/// A pack with one of these files is not interchangeable with another.
const MARKER_EXTENSIONS: [&str; 2] = ["keep", "promisor"];

type ObjectIds = HashSet<Vec<u8>>;

/// Unstages the new packs and loose objects that add no object to their repository.
pub(super) fn unstage_redundant_objects(staging: &mut StagingArea) -> Result<()> {
    let mut edits_by_directory = BTreeMap::<RelPath, Vec<Edit>>::new();
    for (edit, _) in staging.list_edits() {
        if let Some((git_directory, GitFileKind::Object)) = git::locate_edit(&edit) {
            let edits = edits_by_directory.entry(git_directory.join("objects"));
            edits.or_default().push(edit);
        }
    }
    for (directory, edits) in edits_by_directory {
        let sizes = edits
            .iter()
            .filter_map(|edit| Some(edit.after.as_ref()?.size));
        // A multi-pack index requires the packs that it names.
        let has_multi_pack_index = edits
            .iter()
            .any(|edit| edit.path.file_name().starts_with(b"multi-pack-index"));
        if sizes.sum::<u64>() >= MIN_RESTORED_BYTES && !has_multi_pack_index {
            unstage_in_directory(staging, &directory, &edits)?;
        }
    }
    Ok(())
}

fn unstage_in_directory(
    staging: &mut StagingArea,
    directory: &RelPath,
    edits: &[Edit],
) -> Result<()> {
    let mut object_ids = ObjectIds::new();
    let mut new_packs = Vec::new();
    for path in staging.list_children(&directory.join("pack"))? {
        let Some(pack) = Pack::load(staging, &path)? else {
            continue;
        };
        if staging
            .get_original_state(&pack.get_path("pack"))?
            .is_none()
        {
            new_packs.push(pack);
        } else if pack.is_valid(staging)? {
            object_ids.extend(pack.index.list_object_ids().map(<[u8]>::to_vec));
        }
    }

    // The largest pack is the most likely to make the others redundant.
    new_packs.sort_by_key(|pack| std::cmp::Reverse(pack.state.size));
    for pack in new_packs {
        let is_redundant = pack
            .index
            .list_object_ids()
            .all(|id| object_ids.contains(id));
        if is_redundant && !pack.has_marker(staging)? {
            for extension in PACK_EXTENSIONS {
                staging.unstage(&pack.get_path(extension))?;
            }
            staging.unstage(&directory.join("info/packs"))?;
        } else if pack.is_valid(staging)? {
            object_ids.extend(pack.index.list_object_ids().map(<[u8]>::to_vec));
        }
    }

    for edit in edits.iter().filter(|edit| edit.before.is_none()) {
        if let Some([first, second, b'/', remainder @ ..]) = edit.path.strip_prefix(directory)
            && let Ok(id) = hex::decode([&[*first, *second], remainder].concat())
            && object_ids.contains(&id)
        {
            staging.unstage(&edit.path)?;
        }
    }
    Ok(())
}

struct Pack {
    /// The path without its extension.
    stem: Vec<u8>,
    index: PackIndex,
    /// The staged state of the `.pack` file.
    state: FileState,
}

impl Pack {
    /// Returns `None` unless `index_path` is the valid index of an existing pack.
    fn load(staging: &mut StagingArea, index_path: &RelPath) -> Result<Option<Self>> {
        if let Some(stem) = index_path.as_bytes().strip_suffix(b"idx")
            && let Some(index_state) = staging.get_state(index_path)?
            && let Some(state) = staging.get_state(&RelPath::new([stem, b"pack"].concat()))?
            && state.kind == FileKind::File
            && !staging.blobs().large.is_omitted(&state)
            && let Some(index) = PackIndex::parse(&staging.blobs().read(&index_state)?)
        {
            let stem = stem.to_vec();
            return Ok(Some(Self { stem, index, state }));
        }
        Ok(None)
    }

    fn get_path(&self, extension: &str) -> RelPath {
        RelPath::new([&self.stem, extension.as_bytes()].concat())
    }

    fn has_marker(&self, staging: &mut StagingArea) -> Result<bool> {
        for extension in MARKER_EXTENSIONS {
            if staging.get_state(&self.get_path(extension))?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_valid(&self, staging: &mut StagingArea) -> Result<bool> {
        let mut check = self.index.begin_pack_check(self.state.size);
        staging.blobs().stream(&self.state, |bytes| {
            check.update(bytes);
            Ok::<_, Error>(())
        })?;
        Ok(check.is_valid())
    }
}
