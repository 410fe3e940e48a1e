//! Finds whose earlier work a change overlaps, for overwrite notices and for naming the other
//! author of a conflict.

use std::collections::HashMap;
use std::sync::Arc;

use ara_merge::quote_bytes;
use ara_proto::change::{Conflict, ConflictLocation, Notice};
use ara_proto::limits::OVERWRITE_NOTICE_WINDOW;
use ara_proto::{Author, Code, Target};
use bstr::ByteSlice;
use serde_json::Value;

use super::written::{Fragment, WrittenRanges, compute_edit_ranges};
use crate::error::Result;
use crate::file_state::{BlobHash, Edit};
use crate::git;
use crate::journal::{Journal, JournalEntry, PathChange, TreeId};
use crate::merge::quote_file_state;
use crate::path::RelPath;
use crate::store::BlobStore;
use crate::time::{now, to_nanos};

const MAX_NOTICES_PER_TURN: usize = 50;
const MAX_CACHED_EDITS: usize = 1024;
/// The maximum total number of fields and lines in the cache.
const MAX_CACHED_ITEMS: usize = 200_000;

/// The content hashes before and after an edit.
type CacheKey = [Option<BlobHash>; 2];

/// Caches the ranges that recent edits wrote.
#[derive(Default)]
pub(crate) struct OverlapCache {
    written_ranges: HashMap<CacheKey, Arc<WrittenRanges>>,
    item_count: usize,
}

impl OverlapCache {
    /// Returns a notice for each part of a live file that another author wrote within
    /// [`OVERWRITE_NOTICE_WINDOW`] and that `turn` replaced.
    pub fn find_overwrite_notices(
        &mut self,
        blobs: &mut BlobStore,
        turn: &JournalEntry,
    ) -> Result<Vec<Notice>> {
        let mut notices = Vec::new();
        if turn.tree != TreeId::LIVE {
            return Ok(notices);
        }
        for change in blobs.journal.list_changes(turn.id)? {
            let edit = &change.edit;
            let replaces_project_file = edit.before.is_some()
                && !edit.is_directory_only()
                && git::classify_path(&edit.path).is_none();
            if replaces_project_file && !change.unsure {
                notices.extend(self.find_notices_for_change(blobs, turn, &change)?);
            }
            if notices.len() >= MAX_NOTICES_PER_TURN {
                break;
            }
        }
        notices.truncate(MAX_NOTICES_PER_TURN);
        Ok(notices)
    }

    /// Returns the entry that wrote `conflict.ours` in `path`, or else the last entry that changed
    /// `path`. `excluded_entries`, which must be sorted by id, are not considered.
    pub fn find_writer(
        &mut self,
        blobs: &mut BlobStore,
        tree: TreeId,
        path: &RelPath,
        conflict: &Conflict,
        excluded_entries: &[JournalEntry],
    ) -> Result<Option<JournalEntry>> {
        let mut changes = blobs.journal.list_recent_changes(tree, path, 0)?;
        changes.retain(|(change, _)| {
            excluded_entries
                .binary_search_by_key(&change.entry, |entry| entry.id)
                .is_err()
        });
        let fragments = list_conflicting_fragments(conflict);
        if !fragments.is_empty() {
            for (change, _) in &changes {
                let written = self.get_written_ranges(blobs, &change.edit)?;
                if !matches!(*written, WrittenRanges::WholeFile)
                    && fragments.iter().any(|fragment| written.overlaps(fragment))
                {
                    return Ok(Some(blobs.journal.get_entry(change.entry)?));
                }
            }
        }
        match changes.first() {
            Some((latest_change, _)) => Ok(Some(blobs.journal.get_entry(latest_change.entry)?)),
            None => Ok(None),
        }
    }

    fn find_notices_for_change(
        &mut self,
        blobs: &mut BlobStore,
        turn: &JournalEntry,
        change: &PathChange,
    ) -> Result<Vec<Notice>> {
        let mut notices = Vec::new();
        let earlier_changes = list_earlier_changes(blobs.journal, change, &turn.author)?;
        if earlier_changes.is_empty() {
            return Ok(notices);
        }
        let ranges = compute_edit_ranges(blobs, &change.edit)?;
        self.insert(&change.edit, ranges.written);
        // Each replaced fragment is attributed to the most recent change that wrote it.
        let mut unattributed = ranges.replaced;
        for (earlier_change, author) in earlier_changes {
            if unattributed.is_empty() {
                break;
            }
            let written = self.get_written_ranges(blobs, &earlier_change.edit)?;
            let fragments: Vec<_> = unattributed
                .extract_if(.., |fragment| written.overlaps(fragment))
                .collect();
            if author != turn.author {
                notices.extend(build_notices(
                    blobs,
                    turn,
                    &change.edit,
                    &author,
                    fragments,
                )?);
            }
        }
        Ok(notices)
    }

    fn get_written_ranges(
        &mut self,
        blobs: &mut BlobStore,
        edit: &Edit,
    ) -> Result<Arc<WrittenRanges>> {
        if let Some(cached) = self.written_ranges.get(&get_cache_key(edit)) {
            return Ok(Arc::clone(cached));
        }
        let ranges = compute_edit_ranges(blobs, edit)?;
        Ok(self.insert(edit, ranges.written))
    }

    /// Caches `written`, after clearing the cache if it is full.
    fn insert(&mut self, edit: &Edit, written: WrittenRanges) -> Arc<WrittenRanges> {
        if self.written_ranges.len() >= MAX_CACHED_EDITS || self.item_count > MAX_CACHED_ITEMS {
            *self = Self::default();
        }
        self.item_count += written.count_items();
        let written = Arc::new(written);
        self.written_ranges
            .insert(get_cache_key(edit), Arc::clone(&written));
        written
    }
}

fn get_cache_key(edit: &Edit) -> CacheKey {
    [&edit.before, &edit.after].map(|version| version.as_ref().map(|state| state.hash))
}

/// Returns the recent changes to the same path that precede `change`, newest first, back to the
/// oldest one whose author is not `author`.
fn list_earlier_changes(
    journal: &Journal,
    change: &PathChange,
    author: &Author,
) -> Result<Vec<(PathChange, Author)>> {
    let since = now() - to_nanos(OVERWRITE_NOTICE_WINDOW);
    let mut changes = journal.list_recent_changes(TreeId::LIVE, &change.edit.path, since)?;
    changes.retain(|(earlier_change, _)| earlier_change.id < change.id);
    while changes
        .last()
        .is_some_and(|(_, earlier_author)| earlier_author == author)
    {
        changes.pop();
    }
    Ok(changes)
}

/// Returns the field or the lines of our side that `conflict` is about, if it has such a location.
fn list_conflicting_fragments(conflict: &Conflict) -> Vec<Fragment> {
    match (&conflict.location, &conflict.ours) {
        (Some(ConflictLocation::Pointer(pointer)), _) => vec![Fragment::Field {
            pointer: pointer.clone(),
            value: Value::Null,
        }],
        (Some(ConflictLocation::Lines { .. }), Value::String(text)) => text
            .as_bytes()
            .lines()
            .map(|line| Fragment::Line(line.to_vec()))
            .collect(),
        _ => Vec::new(),
    }
}

/// Builds the notices that `edit` replaced `fragments`, which `overwritten_author` had written: one
/// per field, and one for all lines together.
fn build_notices(
    blobs: &mut BlobStore,
    turn: &JournalEntry,
    edit: &Edit,
    overwritten_author: &Author,
    fragments: Vec<Fragment>,
) -> Result<Vec<Notice>> {
    let file = Target::file(&edit.path.to_string());
    let transaction = turn.get_transaction_id();
    let build_file_notice = |overwritten: Value| Notice {
        code: Code::Overwrite,
        message: format!(
            "{} overwrote what {overwritten_author} had just written in `{file}`",
            turn.author
        ),
        target: file.clone(),
        by: turn.author.clone(),
        over: overwritten_author.clone(),
        transaction: transaction.clone(),
        overwritten,
        fix: match &transaction {
            Some(id) => Notice::build_revert_hint(id).to_string(),
            None => String::new(),
        },
    };
    let mut notices = Vec::new();
    let mut lines = Vec::new();
    for fragment in fragments {
        match fragment {
            Fragment::Line(line) => lines.extend(line),
            Fragment::WholeFile => {
                notices.push(build_file_notice(quote_file_state(blobs, &edit.before)?))
            }
            Fragment::Field { pointer, value } => {
                let mut notice = build_file_notice(value);
                notice.message += &format!(" at {pointer}");
                if edit.path.is_scene() {
                    narrow_to_entity(&mut notice.target, &pointer);
                }
                notices.push(notice);
            }
        }
        if notices.len() >= MAX_NOTICES_PER_TURN {
            break;
        }
    }
    if !lines.is_empty() {
        notices.push(build_file_notice(quote_bytes(&lines)));
    }
    Ok(notices)
}

/// Sets the entity and the component of `target` from a JSON `pointer` into a scene.
fn narrow_to_entity(target: &mut Target, pointer: &str) {
    let segments: Vec<_> = pointer.split('/').skip(1).collect();
    if let ["entities", entity, within_entity @ ..] = segments.as_slice() {
        target.entity = Some((*entity).to_owned());
        if let ["components", component, ..] = within_entity {
            target.component = Some((*component).to_owned());
        }
    }
}
