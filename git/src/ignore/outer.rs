//! Ignore rules that apply to a project from files outside it.

use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::OFlags;

use super::rules::{IgnoreRules, PathKind};
use super::stack::{Base, IgnoreStack};
use crate::file::{open_nonblocking, read_regular_file};
use crate::layout::{LayoutKind, RepositoryLayout};

/// The rules of an enclosing repository, of a linked worktree's common directory, and of any added
/// excludes files. They match paths relative to the project root.
pub struct OuterIgnores {
    root: PathBuf,
    /// In decreasing order of precedence.
    layers: Vec<(Base, IgnoreRules)>,
    /// Each consulted file, with its mtime when it was read, or `None` if it was missing.
    source_files: Vec<(PathBuf, Option<SystemTime>)>,
}

impl OuterIgnores {
    /// Reads the rules of the repository that contains `root`, or of which it is a worktree.
    pub fn discover(root: &Path) -> Self {
        let mut ignores = Self {
            root: root.to_owned(),
            layers: Vec::new(),
            source_files: Vec::new(),
        };
        let Some(layout) = RepositoryLayout::discover(root) else {
            return ignores;
        };
        for directory in root.ancestors().skip(1) {
            if directory.starts_with(&layout.work_tree) {
                ignores.add_file(directory, directory.join(".gitignore"));
            }
        }
        let is_inside_project = layout.kind == LayoutKind::Standard && layout.work_tree == root;
        if !is_inside_project {
            ignores.add_file(
                &layout.work_tree,
                layout.common_directory.join("info/exclude"),
            );
        }
        ignores
    }

    /// Adds the rules in `file`, which apply below the absolute path `directory`, with the lowest
    /// precedence. `file` can be a symlink. As in git, an unreadable file ignores nothing.
    pub fn add_file(&mut self, directory: &Path, file: PathBuf) {
        let mtime = read_mtime(&file);
        if let Some(base) = self.get_base(directory)
            && let Some(opened_file) = open_nonblocking(&file, OFlags::empty())
            && let Some(content) = read_regular_file(opened_file, u64::MAX)
        {
            self.layers.push((base, IgnoreRules::parse([content])));
        }
        self.source_files.push((file, mtime));
    }

    /// Drops all rules if any of them ignores the project root, as a dotfiles repository in the
    /// home directory may. Such rules do not distinguish between the project's files.
    pub fn clear_if_root_is_ignored(mut self) -> Self {
        let is_root_ignored = self.layers.iter().any(|(base, rules)| match base {
            Base::AboveRoot { path_to_root } => {
                rules.is_ignored_with_parents(path_to_root, PathKind::Directory)
            }
            Base::Directory(_) => false,
        });
        if is_root_ignored {
            self.layers.clear();
        }
        self
    }

    /// Returns whether every source file still has the mtime that it had when it was read.
    pub fn is_current(&self) -> bool {
        self.source_files
            .iter()
            .all(|(file, mtime)| read_mtime(file) == *mtime)
    }

    pub fn get_stack(&self) -> IgnoreStack {
        self.push_onto(&IgnoreStack::default())
    }

    /// Returns `fallback` with these rules on top.
    pub fn push_onto(&self, fallback: &IgnoreStack) -> IgnoreStack {
        let mut stack = fallback.clone();
        for (base, rules) in self.layers.iter().rev() {
            stack = stack.push_layer(base.clone(), rules);
        }
        stack
    }

    /// Locates `directory` relative to the root. Returns `None` if neither contains the other.
    fn get_base(&self, directory: &Path) -> Option<Base> {
        if let Ok(path_to_root) = self.root.strip_prefix(directory) {
            return Some(Base::AboveRoot {
                path_to_root: path_to_root.to_owned(),
            });
        }
        let relative_path = directory.strip_prefix(&self.root).ok()?;
        Some(Base::Directory(relative_path.to_owned()))
    }
}

impl Hash for OuterIgnores {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.source_files.hash(hasher);
    }
}

fn read_mtime(file: &Path) -> Option<SystemTime> {
    file.metadata().ok()?.modified().ok()
}
