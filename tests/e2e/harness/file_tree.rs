//! Snapshots of directory trees.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Maps each relative path to its mode and content. A symlink's content is its target.
pub type FileTree = BTreeMap<PathBuf, (u32, Vec<u8>)>;

/// Reads the tree under `root`. Panics if an entry is unreadable, but skips one that a running
/// process removes during the walk.
pub fn read_tree(root: &Path) -> FileTree {
    assert!(root.is_dir(), "{} is not a directory", root.display());
    let mut tree = FileTree::new();
    let mut pending_dirs = vec![root.to_owned()];
    while let Some(directory) = pending_dirs.pop() {
        let Some(paths) = skip_if_removed(&directory, list_directory(&directory)) else {
            continue;
        };
        for path in paths {
            let Some((metadata, content)) = skip_if_removed(&path, read_entry(&path)) else {
                continue;
            };
            let relative_path = path.strip_prefix(root).unwrap().to_owned();
            tree.insert(relative_path, (metadata.permissions().mode(), content));
            if metadata.is_dir() {
                pending_dirs.push(path);
            }
        }
    }
    tree
}

fn list_directory(directory: &Path) -> io::Result<Vec<PathBuf>> {
    std::fs::read_dir(directory)?
        .map(|entry| Ok(entry?.path()))
        .collect()
}

fn read_entry(path: &Path) -> io::Result<(std::fs::Metadata, Vec<u8>)> {
    let metadata = path.symlink_metadata()?;
    let content = if metadata.is_symlink() {
        path.read_link()?.into_os_string().into_encoded_bytes()
    } else if metadata.is_file() {
        std::fs::read(path)?
    } else {
        Vec::new()
    };
    Ok((metadata, content))
}

/// Returns `None` if `path` does not exist, and panics on any other error.
fn skip_if_removed<T>(path: &Path, result: io::Result<T>) -> Option<T> {
    match result {
        Ok(value) => Some(value),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => panic!("cannot read {}: {error}", path.display()),
    }
}

/// Returns the files under `root` that contain `needle`. Panics if a file is unreadable.
pub fn find_files_containing(root: &Path, needle: &str) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for (path, (_, content)) in read_tree(root) {
        let mut windows = content.windows(needle.len());
        if windows.any(|window| window == needle.as_bytes()) {
            paths.push(path);
        }
    }
    paths
}

#[track_caller]
pub fn assert_no_file_contains(root: &Path, needle: &str) {
    let paths = find_files_containing(root, needle);
    assert!(
        paths.is_empty(),
        "found {needle:?} under {} in {paths:?}",
        root.display()
    );
}
