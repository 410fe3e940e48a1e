//! A simple model of a directory tree, and of applying changes to it by three-way merge.

use std::collections::BTreeMap;

use crate::tests::harness::Snapshot;

/// Every path that a model tree can contain, parents first.
pub const PATHS: &[&str] = &[
    "a.txt",
    "b.json",
    "c.bin",
    "d",
    "d/e.txt",
    "d/f",
    "d/f/g.json",
    "h",
    "h/i.txt",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Node {
    /// The extension decides whether the values are lines, JSON fields or parts of binary data.
    File {
        values: [u32; 3],
        mode: u32,
    },
    Symlink(u32),
    Directory,
}

pub type Tree = BTreeMap<&'static str, Node>;

/// A change to one path. `None` is a missing path.
#[derive(Clone, Copy)]
pub struct Delta {
    pub path: &'static str,
    pub old: Option<Node>,
    pub new: Option<Node>,
}

impl Delta {
    pub fn inverse(self) -> Self {
        Self {
            path: self.path,
            old: self.new,
            new: self.old,
        }
    }

    /// Returns whether the old node must be removed, because it cannot be overwritten.
    pub fn requires_removal(&self) -> bool {
        !matches!(
            (self.old, self.new),
            (None, _) | (Some(Node::File { .. }), Some(Node::File { .. }))
        )
    }
}

struct MergeConflict;

pub fn format_content(path: &str, [a, b, c]: [u32; 3]) -> String {
    match path.rsplit('.').next() {
        Some("txt") => format!("a {a}\n-\nb {b}\n=\nc {c}\n"),
        Some("json") => format!("{{\"a\": {a}, \"in\": {{\"b\": {b}, \"c\": {c}}}}}\n"),
        _ => format!("\0{a} {b} {c}"),
    }
}

pub fn get_parent(path: &'static str) -> Option<&'static str> {
    path.rsplit_once('/').map(|(parent, _)| parent)
}

pub fn set_node(tree: &mut Tree, path: &'static str, node: Option<Node>) {
    match node {
        Some(node) => tree.insert(path, node),
        None => tree.remove(path),
    };
}

pub fn diff_trees(old: &Tree, new: &Tree) -> Vec<Delta> {
    PATHS
        .iter()
        .map(|path| Delta {
            path,
            old: old.get(path).copied(),
            new: new.get(path).copied(),
        })
        .filter(|delta| delta.old != delta.new)
        .collect()
}

/// Returns the snapshot that a directory with the contents of `tree` has.
pub fn to_snapshot(tree: &Tree) -> Snapshot {
    let mut snapshot = Snapshot::new();
    for (path, node) in tree {
        let description = match node {
            Node::File { values, mode } => format!("{mode:o} {}", format_content(path, *values)),
            Node::Symlink(target) => format!("symlink {target}"),
            Node::Directory => "755 directory".to_owned(),
        };
        snapshot.insert(path.into(), description);
    }
    snapshot
}

/// Returns `tree` with `deltas` applied in order, or `None` if they conflict with it.
pub fn apply_deltas(tree: &Tree, deltas: &[Delta]) -> Option<Tree> {
    let mut result = tree.clone();
    for path in PATHS {
        for delta in coalesce_deltas(deltas, path) {
            let node = merge_node(delta, result.get(path).copied()).ok()?;
            set_node(&mut result, path, node);
        }
    }
    // Each remaining node needs its parent directories.
    for path in PATHS.iter().rev() {
        if result.contains_key(path)
            && let Some(parent) = get_parent(path)
            && *result.entry(parent).or_insert(Node::Directory) != Node::Directory
        {
            return None;
        }
    }
    Some(result)
}

/// Returns the deltas to `path`, joining each with the previous one if it continues from it.
fn coalesce_deltas(deltas: &[Delta], path: &str) -> Vec<Delta> {
    let mut coalesced = Vec::<Delta>::new();
    for delta in deltas.iter().filter(|delta| delta.path == path) {
        match coalesced.last_mut() {
            Some(previous) if previous.new == delta.old => previous.new = delta.new,
            _ => coalesced.push(*delta),
        }
    }
    coalesced
}

fn merge_node(delta: Delta, current: Option<Node>) -> Result<Option<Node>, MergeConflict> {
    let [
        Some(Node::File {
            values: old_values,
            mode: old_mode,
        }),
        Some(Node::File {
            values: mut current_values,
            mode: current_mode,
        }),
        Some(Node::File {
            values: new_values,
            mode: new_mode,
        }),
    ] = [delta.old, current, delta.new]
    else {
        return merge_value(delta.old, current, delta.new);
    };
    if delta.path.ends_with(".txt") || delta.path.ends_with(".json") {
        for (index, value) in current_values.iter_mut().enumerate() {
            *value = merge_value(old_values[index], *value, new_values[index])?;
        }
    } else {
        current_values = merge_value(old_values, current_values, new_values)?;
    }
    Ok(Some(Node::File {
        values: current_values,
        mode: merge_value(old_mode, current_mode, new_mode)?,
    }))
}

/// Applies the change from `old` to `new` to `current`.
fn merge_value<T: PartialEq>(old: T, current: T, new: T) -> Result<T, MergeConflict> {
    if current == old {
        Ok(new)
    } else if new == old || new == current {
        Ok(current)
    } else {
        Err(MergeConflict)
    }
}
