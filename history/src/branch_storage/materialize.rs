//! Creating a branch's directory. A file is cloned from the live tree if it is unchanged there, and
//! is otherwise written from the blob store.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rayon::prelude::*;

use super::{get_branch_directory, remove_in_background};
use crate::disk::{PathContext, Root, clone_file, stat_at, stat_descriptor};
use crate::error::Result;
use crate::file_state::{Edit, FileKind};
use crate::history::History;
use crate::journal::{IndexEntry, TreeId};
use crate::path::RelPath;
use crate::scan::scan_live_tree;
use crate::stat::StatFingerprint;
use crate::time::get_timestamp_granularity;

/// Creates the directory of `tree`, unless it has one.
pub(crate) fn ensure_directory(history: &History, tree: TreeId) -> Result<()> {
    let working_copy = history.get_working_copy(tree)?;
    if working_copy.has_directory() {
        return Ok(());
    }
    scan_live_tree(history)?;
    let _walker_guard = working_copy.walker.lock();
    if working_copy.has_directory() {
        return Ok(());
    }
    history.transact(|transaction| {
        let base = transaction.working_copies.get_state(tree)?.base;
        Ok(transaction.journal.populate_branch_index(tree, base)?)
    })?;

    let path = get_branch_directory(history, tree);
    remove_in_background(&path);
    fs::create_dir_all(&path).with_path(path.display())?;
    let root = Root::open(&path)?;
    populate_directory(history, tree, &root)?;

    // Nothing else can write here yet, so the new files' fingerprints are reliable once the file
    // system's clock has advanced.
    let stat = File::open(&path).and_then(stat_descriptor);
    let granularity = get_timestamp_granularity(stat.with_path(path.display())?.ctime);
    std::thread::sleep(Duration::from_nanos(granularity.unsigned_abs()));

    // The root is set under the same lock as the commit, so that no transaction sees only one of
    // them.
    let mut state = history.lock_state();
    state.transact(|transaction| Ok(transaction.journal.mark_branch_directory_created(tree)?))?;
    working_copy.root.get_or_init(|| root);
    Ok(())
}

/// Writes each indexed path of `tree` into the empty `root`.
fn populate_directory(history: &History, tree: TreeId, root: &Root) -> Result<()> {
    let mut cursor = RelPath::default();
    let mut directory_modes = Vec::new();
    while let Some(page) = history
        .transact(|transaction| Ok(transaction.journal.read_index_page(tree, &mut cursor)?))?
    {
        let mut files = Vec::new();
        for (path, mut entry) in page {
            let Some(state) = &entry.state else {
                continue;
            };
            if state.kind != FileKind::Directory {
                files.push((path, entry));
            } else if root.create_directory(&path).with_path(&path)? {
                directory_modes.push((path, state.mode));
            } else {
                // The branch has deleted the parent.
                entry.state = None;
                history.transact(|transaction| {
                    Ok(transaction.journal.put_index_entry(tree, &path, &entry)?)
                })?;
            }
        }
        clone_unchanged_files(history.get_live_root()?, root, &mut files)?;
        write_remaining_files(history, tree, root, &files)?;
    }
    // Modes are set last and children first, because a mode may deny access.
    for (path, mode) in directory_modes.iter().rev() {
        root.set_mode(path, *mode)?;
    }
    Ok(())
}

/// Clones each of `files` that still has its fingerprint in `source`. Afterwards, an entry has the
/// clone's fingerprint or none, and has no state if the branch has deleted its parent.
fn clone_unchanged_files(
    source: &Root,
    destination: &Root,
    files: &mut [(RelPath, IndexEntry)],
) -> Result<()> {
    files.sort_by(|(first, _), (second, _)| first.split_last().cmp(&second.split_last()));
    files
        .par_chunk_by_mut(|(first, _), (second, _)| first.split_last().0 == second.split_last().0)
        .try_for_each(|siblings| {
            let first = &siblings[0].0;
            let source_parent = source.open_parent(first).ok().flatten();
            let destination_parent = destination.open_parent(first).with_path(first)?;
            for (path, entry) in siblings {
                match (&source_parent, &destination_parent) {
                    (_, None) => entry.state = None,
                    (None, Some(_)) => entry.fingerprint = StatFingerprint::NONE,
                    (Some(from), Some(to)) => entry.fingerprint = try_clone(from, to, path, entry)?,
                }
            }
            Ok(())
        })
}

/// Returns the clone's fingerprint, or [`StatFingerprint::NONE`] if the file was not cloned.
fn try_clone(
    source_parent: &OwnedFd,
    destination_parent: &OwnedFd,
    path: &RelPath,
    entry: &IndexEntry,
) -> Result<StatFingerprint> {
    let name = path.file_name();
    if let Some(state) = &entry.state
        && state.kind == FileKind::File
        && entry.fingerprint != StatFingerprint::NONE
        && clone_file(source_parent, destination_parent, name, entry.fingerprint).with_path(path)?
        && let Some(stat) = stat_at(destination_parent, name).with_path(path)?
    {
        return Ok(stat.fingerprint);
    }
    Ok(StatFingerprint::NONE)
}

/// Writes the `files` that were not cloned from the blob store, and saves all their index entries.
fn write_remaining_files(
    history: &History,
    tree: TreeId,
    root: &Root,
    files: &[(RelPath, IndexEntry)],
) -> Result<()> {
    let mut edits = Vec::new();
    for (path, entry) in files {
        if entry.fingerprint == StatFingerprint::NONE && entry.state.is_some() {
            let edit = Edit {
                path: path.clone(),
                before: None,
                after: entry.state.clone(),
            };
            edits.push((edit, StatFingerprint::NONE));
        }
    }
    history.transact(|transaction| {
        root.write_edits(&edits, &mut transaction.blobs())?;
        for (edit, _) in &edits {
            if let Some(state) = &edit.after {
                root.set_mtime(&edit.path, state.mtime);
            }
        }
        for (path, entry) in files {
            transaction.journal.put_index_entry(tree, path, entry)?;
        }
        Ok(())
    })
}
