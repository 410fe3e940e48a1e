//! Loads the ignore rules for `file.list` and `file.search`.
//!
//! The directory walker could read the ignore files itself, but would block forever on a FIFO.

use std::path::Path;

use ara_git::{
    IgnoreCache, IgnoreFileReader, IgnoreRules, IgnoreStack, PathKind, RepositoryLayout,
    find_enclosing_work_tree, read_regular_file,
};

use crate::open::open_without_symlinks;

const MAX_IGNORE_FILE_BYTES: u64 = 4 << 20;

/// Reads ignore files from the disk. A file that cannot be read ignores nothing.
pub struct DiskReader;

impl IgnoreFileReader for DiskReader {
    fn read_file(&self, path: &Path) -> Option<Vec<u8>> {
        read_regular_file(open_without_symlinks(path).ok()?, MAX_IGNORE_FILE_BYTES)
    }
}

/// Loads the rules that apply to absolute paths below `work_tree`.
pub fn load_rules(work_tree: &Path) -> IgnoreCache<DiskReader> {
    let mut outer = IgnoreStack::default().push(work_tree, &IgnoreRules::read_global());
    if let Some(layout) = RepositoryLayout::open_linked_worktree(work_tree) {
        outer = outer.push_file(
            &DiskReader,
            work_tree,
            &layout.common_directory.join("info/exclude"),
        );
    }
    IgnoreCache::new(DiskReader, work_tree, outer)
}

/// Like [`load_rules`], and includes the rules of a repository that contains `root`. A repository
/// that ignores the whole project, as a dotfiles repository may, is disregarded.
pub fn load_rules_with_enclosing_repository(root: &Path) -> IgnoreCache<DiskReader> {
    if let Some(work_tree) = find_enclosing_work_tree(root) {
        let rules = load_rules(work_tree);
        let mut directories = root
            .ancestors()
            .take_while(|directory| *directory != work_tree);
        if !directories.any(|directory| rules.is_ignored(directory, PathKind::Directory)) {
            return rules;
        }
    }
    load_rules(root)
}
