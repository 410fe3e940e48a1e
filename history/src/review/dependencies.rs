//! Replaces the changes in each dependency directory with one line of counts.

use std::collections::HashMap;
use std::fmt;

use ara_proto::change::ChangeKind;

use super::outline::OutlineItem;
use crate::path::RelPath;

#[derive(Default)]
pub(super) struct ChangeCounts {
    added_count: usize,
    modified_count: usize,
    deleted_count: usize,
}

impl fmt::Display for ChangeCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            added_count,
            modified_count,
            deleted_count,
        } = self;
        write!(
            f,
            "{added_count} added, {modified_count} modified, {deleted_count} deleted"
        )
    }
}

/// Summarizes each dependency directory in `items`, except one that `path_filter` is in.
pub(crate) fn summarize_dependencies(
    items: Vec<OutlineItem>,
    path_filter: &RelPath,
) -> Vec<OutlineItem> {
    let mut summarized = Vec::new();
    let mut summary_indexes = HashMap::new();
    for item in items {
        let directory = item.path().find_dependency_directory().filter(|directory| {
            let is_content = |path: &RelPath| path.starts_with(directory) && path != directory;
            !path_filter.starts_with(directory) && item.paths().all(is_content)
        });
        let Some(directory) = directory else {
            summarized.push(item);
            continue;
        };
        let index = *summary_indexes
            .entry(directory)
            .or_insert_with_key(|directory| {
                summarized.push(OutlineItem::for_directory(directory.clone()));
                summarized.len() - 1
            });
        let summary = &mut summarized[index];
        summary.change.unsure |= item.change.unsure;
        let counts = summary.counts.get_or_insert_default();
        match item.get_kind() {
            ChangeKind::Added => counts.added_count += 1,
            ChangeKind::Deleted => counts.deleted_count += 1,
            ChangeKind::Modified | ChangeKind::Renamed => counts.modified_count += 1,
        }
    }
    summarized
}
