//! Ignore rules that are read through directory descriptors and cached by stat fingerprint,
//! because compiling them is slow.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ara_git::{IgnoreMatch, IgnoreRules, OuterIgnores, PathKind, read_regular_file};

use super::find_git_directory;
use crate::disk::{Root, open_directory, open_file, stat_at};
use crate::path::RelPath;
use crate::time::now;

/// An ignore file is truncated to this size.
const MAX_IGNORE_FILE_BYTES: u64 = 1 << 20;
const MAX_CACHED_DIRECTORIES: usize = 1000;

/// The rules in one directory's `.git/info/exclude` and `.gitignore`.
#[derive(Default)]
pub(crate) struct DirectoryIgnores {
    /// A digest of the files' fingerprints: 0 if there are no files, `None` before the first read.
    pub digest: Option<i64>,
    pub rules: Option<IgnoreRules>,
}

impl DirectoryIgnores {
    /// Calls [`Self::update`] unless the rules have been read before.
    pub fn load_once(
        &mut self,
        directory: &OwnedFd,
        has_entry: impl Fn(&[u8]) -> bool,
    ) -> io::Result<()> {
        if self.digest.is_some() {
            return Ok(());
        }
        self.update(directory, has_entry)
    }

    /// Reads the rules if their files have changed. `has_entry` returns whether `directory` may
    /// contain a name, which saves system calls when the caller has listed it.
    pub fn update(
        &mut self,
        directory: &OwnedFd,
        has_entry: impl Fn(&[u8]) -> bool,
    ) -> io::Result<()> {
        let mut info_directory = None;
        if has_entry(b".git")
            && let Ok(Some(git_directory)) = open_directory(directory, b".git")
        {
            info_directory = open_directory(git_directory, b"info").unwrap_or_default();
        }
        let mut sources = Vec::<(&OwnedFd, &[u8])>::new();
        if let Some(info_directory) = &info_directory {
            sources.push((info_directory, b"exclude"));
        }
        if has_entry(b".gitignore") {
            sources.push((directory, b".gitignore"));
        }

        let mut digest = 0;
        for (parent, name) in &sources {
            if let Some(stat) = stat_at(parent, name)? {
                // An untrusted fingerprint is replaced by the time, so that the digest cannot match.
                let is_trusted = stat.get_trusted_fingerprint(now()) == stat.fingerprint;
                digest ^= if is_trusted {
                    stat.fingerprint.0
                } else {
                    now()
                };
            }
        }
        if self.digest == Some(digest) {
            return Ok(());
        }
        self.digest = Some(digest);
        self.rules = None;
        if digest != 0 {
            let contents = sources.into_iter().filter_map(|(parent, name)| {
                read_regular_file(open_file(parent, name).ok()??, MAX_IGNORE_FILE_BYTES)
            });
            self.rules = Some(IgnoreRules::parse(contents));
        }
        Ok(())
    }
}

/// Tests whether files are ignored, in batches. Each directory's rules are revalidated once per
/// batch.
#[derive(Default)]
pub(crate) struct IgnoredFileCache {
    ignores: HashMap<RelPath, DirectoryIgnores>,
    /// For each directory validated in this batch, whether it is a nested repository's work tree.
    is_nested_work_tree: HashMap<RelPath, bool>,
}

impl IgnoredFileCache {
    /// Returns whether the innermost repository that contains the file `path` ignores it.
    pub fn is_ignored(
        &mut self,
        root: &Root,
        outer_ignores: &OuterIgnores,
        path: &RelPath,
    ) -> io::Result<bool> {
        if find_git_directory(path).is_some() {
            return Ok(false);
        }
        for directory in path.self_and_ancestors().skip(1) {
            let ignores = self.ignores.entry(directory.clone()).or_default();
            if !self.is_nested_work_tree.contains_key(&directory) {
                let Some(descriptor) = root.open_directory(&directory)? else {
                    return Ok(false);
                };
                ignores.update(&descriptor, |_| true)?;
                let is_nested = !directory.is_root() && stat_at(&descriptor, b".git")?.is_some();
                self.is_nested_work_tree
                    .insert(directory.clone(), is_nested);
            }
            let relative_path = Path::new(OsStr::from_bytes(
                path.strip_prefix(&directory).unwrap_or_default(),
            ));
            if let Some(rules) = &ignores.rules
                && let Some(ignore_match) =
                    rules.find_match_with_parents(relative_path, PathKind::File)
            {
                return Ok(ignore_match == IgnoreMatch::Ignored);
            }
            if self.is_nested_work_tree[&directory] {
                return Ok(false);
            }
        }
        Ok(outer_ignores
            .get_stack()
            .is_excluded(path.as_path(), PathKind::File))
    }

    /// Marks all rules for revalidation, and bounds the cache's size.
    pub fn end_batch(&mut self) {
        self.is_nested_work_tree.clear();
        if self.ignores.len() > MAX_CACHED_DIRECTORIES {
            self.ignores.clear();
        }
    }
}
