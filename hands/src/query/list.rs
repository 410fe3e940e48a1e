//! `file.list`.

use std::sync::Arc;

use ara_git::PathKind;
use ara_proto::command::file::{EntryKind, List, ListEntry, ListResult};
use ara_proto::{BranchId, Result};
use ignore::{DirEntry, Walk, WalkBuilder};

use super::selection::{Cursor, FileSelection, SelectionArgs};
use crate::project::Project;

const DEFAULT_ENTRY_COUNT: usize = 1000;
const MAX_ENTRY_COUNT: usize = 100_000;

pub fn list_files(project: &Project, branch: Option<&BranchId>, args: &List) -> Result<ListResult> {
    let selection_args = SelectionArgs {
        path: args.path.as_deref(),
        glob: args.glob.as_deref(),
        cursor: args.cursor.as_deref(),
    };
    let selection = Arc::new(FileSelection::new(project, branch, &selection_args)?);
    let limit = args
        .limit
        .unwrap_or(DEFAULT_ENTRY_COUNT)
        .clamp(1, MAX_ENTRY_COUNT);
    let base_depth = selection.base_path.iter().count();
    let max_depth = args
        .depth
        .map(|depth| depth.max(1).saturating_add(base_depth));

    let mut files = Vec::new();
    let mut cursor = None;
    for entry in build_walk(Arc::clone(&selection), max_depth).flatten() {
        let Some(kind) = classify_entry(&entry, max_depth) else {
            continue;
        };
        let path = selection.to_relative(entry.path());
        if files.len() == limit {
            let next = Cursor {
                path: path.to_owned(),
                line: 0,
            };
            cursor = Some(next.encode());
            break;
        }
        let size = match entry.metadata() {
            Ok(metadata) if !metadata.is_dir() => metadata.len(),
            _ => 0,
        };
        files.push(ListEntry {
            path: path.to_string_lossy().into_owned(),
            kind,
            size,
        });
    }
    Ok(ListResult {
        files,
        truncated: cursor.is_some(),
        cursor,
    })
}

fn build_walk(selection: Arc<FileSelection>, max_depth: Option<usize>) -> Walk {
    WalkBuilder::new(&selection.root)
        .standard_filters(false)
        .max_depth(max_depth)
        // Within one directory, comparing whole paths as bytes is the same as comparing names.
        .sort_by_file_path(|a, b| a.as_os_str().cmp(b.as_os_str()))
        .filter_entry(move |entry| {
            let is_directory = entry
                .file_type()
                .is_some_and(|file_type| file_type.is_dir());
            selection.includes(entry.path(), PathKind::from_is_directory(is_directory))
        })
        .build()
}

/// Returns `None` for an entry that is not listed. A directory is listed only at `max_depth`.
fn classify_entry(entry: &DirEntry, max_depth: Option<usize>) -> Option<EntryKind> {
    let file_type = entry.file_type()?;
    if file_type.is_file() {
        Some(EntryKind::File)
    } else if file_type.is_symlink() {
        Some(EntryKind::Link)
    } else if file_type.is_dir() && Some(entry.depth()) == max_depth {
        Some(EntryKind::Directory)
    } else {
        None
    }
}
