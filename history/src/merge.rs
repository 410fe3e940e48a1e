//! Three-way merges of a path's kind, mode and content. `ara_merge` merges the content itself.

use ara_git::Index;
use ara_merge::{MAX_MERGE_BYTES, MergeContext, Sides, merge_trivially, quote_bytes};
use ara_proto::change::ConflictLocation;
use serde_json::Value;

use crate::error::Result;
use crate::file_state::{FileKind, FileState, is_directory};
use crate::git::read_index;
use crate::path::RelPath;
use crate::store::BlobStore;

/// Merges the mode and the content independently, and a regular file's content by line or field.
pub(crate) fn merge_file_states(
    blobs: &mut BlobStore,
    context: &mut MergeContext,
    sides: Sides<Option<FileState>>,
) -> Result<Option<FileState>> {
    let [Some(base), Some(ours), Some(theirs)] = &sides else {
        return merge_atomically(blobs, context, sides);
    };
    let states = [base, ours, theirs];
    if states.iter().any(|state| state.kind != ours.kind) {
        return merge_atomically(blobs, context, sides);
    }
    let mode = merge_modes(context, states.map(|state| state.mode));
    // Where both sides have changed the attributes, the current ones stay.
    let takes_their_attributes =
        base.has_other_attributes(theirs) && !base.has_other_attributes(ours);
    let attributes_source = if takes_their_attributes { theirs } else { ours };
    let attributes = attributes_source.attributes.clone();
    if let Some(hash) = merge_trivially(states.map(|state| state.hash)) {
        let content_source = if hash == ours.hash { ours } else { theirs };
        return Ok(Some(FileState {
            mode,
            attributes,
            ..content_source.clone()
        }));
    }
    if ours.kind != FileKind::File || states.iter().any(|state| state.size > MAX_MERGE_BYTES) {
        return merge_atomically(blobs, context, sides);
    }
    let contents = [blobs.read(base)?, blobs.read(ours)?, blobs.read(theirs)?];
    let merged = context.merge_content(contents.each_ref().map(|content| content.as_slice()));
    Ok(Some(FileState {
        attributes,
        ..FileState::file(mode, merged)
    }))
}

fn merge_modes(context: &mut MergeContext, modes: Sides<u32>) -> u32 {
    if let Some(mode) = merge_trivially(modes) {
        return mode;
    }
    let quotes = modes.map(|mode| format!("{mode:o}").into());
    context
        .record_conflict(Some(ConflictLocation::Mode), quotes)
        .select(modes)
}

/// Selects one side as a whole, and records a conflict if the sides changed differently.
pub(crate) fn merge_atomically(
    blobs: &mut BlobStore,
    context: &mut MergeContext,
    sides: Sides<Option<FileState>>,
) -> Result<Option<FileState>> {
    if let Some(merged) = merge_trivially(sides.each_ref()) {
        return Ok(merged.clone());
    }
    let [base, ours, theirs] = &sides;
    if base.is_none() && is_directory(ours) && is_directory(theirs) {
        return Ok(ours.clone());
    }
    let quotes = [
        quote_file_state(blobs, base)?,
        quote_file_state(blobs, ours)?,
        quote_file_state(blobs, theirs)?,
    ];
    Ok(context.record_conflict(None, quotes).select(sides))
}

/// Merges three versions of git's index by entry, or atomically if any cannot be parsed.
pub(crate) fn merge_index(
    blobs: &mut BlobStore,
    context: &mut MergeContext,
    sides: Sides<Option<FileState>>,
) -> Result<Option<FileState>> {
    let [base_state, our_state, their_state] = &sides;
    let indexes = [
        read_index(blobs, base_state)?,
        read_index(blobs, our_state)?,
        read_index(blobs, their_state)?,
    ];
    let [Some(base), Some(ours), Some(theirs)] = &indexes else {
        return merge_atomically(blobs, context, sides);
    };
    let merged = match Index::merge([base, ours, theirs]) {
        Ok(merged) => merged,
        Err(conflict) => {
            let location = ConflictLocation::IndexEntry(RelPath::new(conflict.path).to_string());
            return Ok(context
                .record_conflict(Some(location), Sides::default())
                .select(sides));
        }
    };
    if merged.is_empty() && their_state.is_none() {
        return Ok(None);
    }
    if merged.has_same_entries(ours) && our_state.is_some() {
        return Ok(our_state.clone());
    }
    let mode_source = our_state.as_ref().or(their_state.as_ref());
    let mode = mode_source.map_or(FileState::FILE_MODE, |state| state.mode);
    Ok(Some(FileState::file(mode, merged.to_bytes())))
}

/// Returns an excerpt or a description of `state`, for a conflict or an overwrite notice.
pub(crate) fn quote_file_state(blobs: &mut BlobStore, state: &Option<FileState>) -> Result<Value> {
    Ok(match state {
        None => Value::Null,
        Some(state) if state.is_directory() => "(a directory)".into(),
        Some(state) if state.size > MAX_MERGE_BYTES || blobs.large.is_omitted(state) => {
            format!("({} bytes)", state.size).into()
        }
        Some(state) => quote_bytes(&blobs.read(state)?),
    })
}
