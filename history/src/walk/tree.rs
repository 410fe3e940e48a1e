//! The directory tree that a walker caches between walks.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::force_tracked::ForceTrackedPaths;
use crate::exclusion::ExclusionReason;
use crate::file_state::is_directory;
use crate::git::ignore::DirectoryIgnores;
use crate::journal::IndexEntry;
use crate::path::RelPath;
use crate::stat::StatFingerprint;

#[derive(Default)]
pub(crate) struct Walker {
    /// `None` until the journal's index has been loaded.
    pub(super) root: Option<DirectoryNode>,
    /// Visit only directories and scenes, and report nothing.
    pub(super) scenes_only: bool,
    /// The excluded directories other than caches, by inode, so that one which a command renames
    /// stays excluded.
    pub(super) excluded_inodes: Mutex<HashMap<u64, ExclusionReason>>,
    pub force_tracked: ForceTrackedPaths,
}

pub(super) type NamedNode = (Box<[u8]>, Node);

pub(super) enum Node {
    /// A name that has not been examined yet, or that no longer exists.
    Absent,
    /// A regular file or a symlink.
    File(StatFingerprint),
    Directory(Box<DirectoryNode>),
    Excluded(Box<ExcludedNode>),
}

#[derive(Default)]
pub(super) struct DirectoryNode {
    /// Sorted by name.
    pub children: Vec<NamedNode>,
    /// The fingerprint when `children` was read. The names are current while it matches.
    pub fingerprint: StatFingerprint,
    pub inode_and_mode: Option<(u64, u32)>,
    pub is_listed: bool,
    pub ignores: DirectoryIgnores,
    pub is_ignored: bool,
    /// The digest of the rules under which the directory was found to be tracked, or 0.
    pub decision_digest: i64,
}

pub(super) struct ExcludedNode {
    pub reason: ExclusionReason,
    pub fingerprint: StatFingerprint,
    /// The digest of the rules and the fingerprint under which the path was excluded, or 0.
    pub decision_digest: i64,
}

impl Walker {
    /// Creates a walker that only finds scenes. It needs no index.
    pub fn for_scenes() -> Self {
        Self {
            root: Some(DirectoryNode::default()),
            scenes_only: true,
            ..Self::default()
        }
    }

    pub fn is_loaded(&self) -> bool {
        self.root.is_some()
    }

    /// Adds an entry of the journal's index. Entries must be added in path order.
    pub fn insert_index_entry(&mut self, path: &RelPath, entry: &IndexEntry) {
        let new_directory = || DirectoryNode {
            is_listed: entry.is_listed,
            ..DirectoryNode::default()
        };
        match self.get_or_insert_node(path) {
            None => self.root = Some(new_directory()),
            Some(node) if is_directory(&entry.state) => {
                *node = Node::Directory(Box::new(new_directory()));
            }
            Some(node) => *node = Node::File(entry.fingerprint),
        }
    }

    pub fn insert_exclusion(&mut self, path: &RelPath, reason: ExclusionReason) {
        if let Some(node) = self.get_or_insert_node(path) {
            *node = Node::Excluded(Box::new(ExcludedNode {
                reason,
                fingerprint: StatFingerprint::NONE,
                decision_digest: 0,
            }));
        }
    }

    pub fn contains(&self, path: &RelPath) -> bool {
        let mut directory = self.root.as_ref();
        for name in path.components() {
            directory = match directory.and_then(|parent| parent.get_child(name)) {
                Some(Node::Directory(child)) => Some(child),
                Some(_) => None,
                None => return false,
            };
        }
        true
    }

    /// Returns the number of cached files and symlinks.
    pub fn count_files(&self) -> u64 {
        self.root.as_ref().map_or(0, DirectoryNode::count_files)
    }

    /// Returns the cached scene files, in no particular order.
    pub fn list_scenes(&self) -> Vec<RelPath> {
        let Some(root) = &self.root else {
            return Vec::new();
        };
        let mut files = Vec::new();
        let mut stack = vec![(RelPath::default(), root)];
        while let Some((path, directory)) = stack.pop() {
            for (name, node) in &directory.children {
                match node {
                    Node::File(_) => files.push(path.join(name)),
                    Node::Directory(child) if !child.children.is_empty() => {
                        stack.push((path.join(name), child));
                    }
                    _ => {}
                }
            }
        }
        files.retain(RelPath::is_scene);
        files
    }

    /// Returns `None` for the root, which is not a [`Node`].
    fn get_or_insert_node(&mut self, path: &RelPath) -> Option<&mut Node> {
        let mut directory = self.root.get_or_insert_default();
        for name in path.parent()?.components() {
            directory = directory.get_or_insert_child(name).make_directory();
        }
        Some(directory.get_or_insert_child(path.file_name()))
    }
}

impl DirectoryNode {
    pub fn get_or_insert_child(&mut self, name: &[u8]) -> &mut Node {
        let index = search_children(&self.children, name).unwrap_or_else(|index| {
            self.children.insert(index, (name.into(), Node::Absent));
            index
        });
        &mut self.children[index].1
    }

    fn get_child(&self, name: &[u8]) -> Option<&Node> {
        let index = search_children(&self.children, name).ok()?;
        Some(&self.children[index].1)
    }

    fn count_files(&self) -> u64 {
        let counts = self.children.iter().map(|(_, node)| match node {
            Node::File(_) => 1,
            Node::Directory(child) => child.count_files(),
            Node::Absent | Node::Excluded(_) => 0,
        });
        counts.sum()
    }
}

impl Node {
    /// Returns the node as a directory, after replacing any other kind with an empty one.
    pub fn make_directory(&mut self) -> &mut DirectoryNode {
        match self {
            Self::Directory(directory) => directory,
            _ => {
                *self = Self::Directory(Box::default());
                self.make_directory()
            }
        }
    }
}

pub(super) fn search_children(children: &[NamedNode], name: &[u8]) -> Result<usize, usize> {
    children.binary_search_by(|(child_name, _)| (**child_name).cmp(name))
}
