//! Renders net changes as one page of diffs.

use std::str::FromStr;

use ara_merge::diff::{Completeness, JsonDiff, LineDiff};
use ara_merge::{MAX_DIFF_BYTES, decode_utf16_text, is_text};
use ara_proto::change::{Change, Changes};
use ara_proto::limits::MIB;

use super::dependencies::summarize_dependencies;
use super::net::NetChange;
use super::outline::{OutlineItem, build_outline};
use super::patch::{PatchWriter, normalize_for_git};
use crate::error::{Error, Result};
use crate::path::RelPath;
use crate::store::BlobStore;

const MAX_CHANGES_PER_PAGE: usize = 500;
/// A page ends with the change that takes its diffs over this size.
const TARGET_PAGE_BYTES: usize = MIB;
/// The maximum size of one file's diff, and separately of its field changes.
const MAX_FILE_DIFF_BYTES: usize = 64 * 1024;
/// The same limit for a file that the path filter names exactly.
const MAX_REQUESTED_FILE_DIFF_BYTES: usize = 16 * MIB;

/// Selects the changes of one page, and their format.
pub(crate) struct Page<'a> {
    /// The number of changes on earlier pages.
    offset: usize,
    path_filter: RelPath,
    /// If present, each diff is an exact patch.
    patch_writer: Option<PatchWriter<'a>>,
}

impl<'a> Page<'a> {
    /// Returns the first page of unfiltered diffs for review.
    pub fn first() -> Self {
        Self {
            offset: 0,
            path_filter: RelPath::default(),
            patch_writer: None,
        }
    }

    pub fn new(
        cursor: Option<&str>,
        path_filter: RelPath,
        patch_writer: Option<PatchWriter<'a>>,
    ) -> Result<Self> {
        Ok(Self {
            offset: parse_cursor(cursor)?.unwrap_or(0),
            path_filter,
            patch_writer,
        })
    }

    pub fn render(
        &self,
        blobs: &mut BlobStore,
        mut net_changes: Vec<NetChange>,
    ) -> Result<Changes> {
        if self.patch_writer.is_some() {
            net_changes = normalize_for_git(net_changes);
        }
        let mut items = build_outline(net_changes);
        items.retain(|item| item.paths().any(|path| path.starts_with(&self.path_filter)));
        if self.patch_writer.is_none() {
            items = summarize_dependencies(items, &self.path_filter);
        }

        let mut page = Changes {
            total: items.len(),
            ..Changes::default()
        };
        let mut page_bytes = 0;
        for item in items.iter().skip(self.offset).take(MAX_CHANGES_PER_PAGE) {
            let change = self.render_item(blobs, item)?;
            page_bytes += change.diff.as_ref().map_or(0, String::len);
            page.changes.push(change);
            if page_bytes > TARGET_PAGE_BYTES {
                break;
            }
        }
        let next_offset = self.offset.saturating_add(page.changes.len());
        if next_offset < items.len() {
            page.cursor = Some(next_offset.to_string());
        }
        Ok(page)
    }

    fn render_item(&self, blobs: &mut BlobStore, item: &OutlineItem) -> Result<Change> {
        if let Some(patch_writer) = &self.patch_writer {
            let patch = patch_writer.write_patch(blobs, item.to_file_pair())?;
            return Ok(Change {
                diff: Some(patch),
                ..item.to_change()
            });
        }
        let max_bytes = if *item.path() == self.path_filter {
            MAX_REQUESTED_FILE_DIFF_BYTES
        } else {
            MAX_FILE_DIFF_BYTES
        };
        render_for_review(blobs, item, max_bytes)
    }
}

pub(crate) fn parse_cursor<T: FromStr>(cursor: Option<&str>) -> Result<Option<T>> {
    let Some(cursor) = cursor else {
        return Ok(None);
    };
    let value = cursor
        .parse()
        .map_err(|_| Error::InvalidCursor(cursor.to_owned()))?;
    Ok(Some(value))
}

/// Renders the diff and the field changes of `item`, each truncated to `max_bytes`.
fn render_for_review(
    blobs: &mut BlobStore,
    item: &OutlineItem,
    max_bytes: usize,
) -> Result<Change> {
    let mut change = item.to_change();
    if let Some(counts) = &item.counts {
        change.diff = Some(format!("{}/: {counts}\n", change.path));
    }
    if item.change.edit.is_directory_only() {
        return Ok(change);
    }
    let pair = item.to_file_pair();
    let diff = change.diff.insert(pair.format_header());
    if pair.has_same_content() {
        return Ok(change);
    }
    if item
        .change
        .edit
        .list_states()
        .any(|state| state.size > MAX_DIFF_BYTES || blobs.large.is_omitted(state))
    {
        change.truncated = true;
        return Ok(change);
    }

    let old_content = pair.old.map(|state| blobs.read(state)).transpose()?;
    let new_content = pair.new.map(|state| blobs.read(state)).transpose()?;
    let old = old_content.as_deref().map(Vec::as_slice);
    let new = new_content.as_deref().map(Vec::as_slice);
    let [old_text, new_text] = [old, new].map(|content| decode_utf16_text(content?));
    let old_bytes = old_text
        .as_deref()
        .map(str::as_bytes)
        .or(old)
        .unwrap_or_default();
    let new_bytes = new_text
        .as_deref()
        .map(str::as_bytes)
        .or(new)
        .unwrap_or_default();
    let differs_only_in_encoding = !old_bytes.is_empty() && old_bytes == new_bytes;
    if !is_text(old_bytes) || !is_text(new_bytes) || differs_only_in_encoding {
        let [old_name, new_name] = pair.format_names();
        diff.push_str(&format!("Binary files {old_name} and {new_name} differ\n"));
    } else if !old_bytes.is_empty() || !new_bytes.is_empty() {
        diff.push_str(&pair.format_labels());
        let completeness = LineDiff::new(old_bytes, new_bytes).write_unified(diff, max_bytes);
        change.truncated = completeness == Completeness::Truncated;
    }
    if let Some(json_diff) = JsonDiff::compute(&change.path, old, new) {
        add_field_changes(&mut change, &json_diff, max_bytes);
    }
    Ok(change)
}

/// Adds to `change` each field of `json_diff` that still fits within `max_bytes`.
fn add_field_changes(change: &mut Change, json_diff: &JsonDiff, max_bytes: usize) {
    let mut field_changes = Vec::new();
    let mut total_bytes = 0;
    for field in &json_diff.fields {
        if total_bytes + field.get_size() <= max_bytes {
            total_bytes += field.get_size();
            field_changes.extend(json_diff.to_field_change(field));
        }
    }
    change.truncated |= field_changes.len() < json_diff.fields.len();
    change.names = json_diff.collect_entity_names(&field_changes);
    change.fields = Some(field_changes);
}
