//! Removing changes from a selection: by `paths` and `keep`, and because they are unsure.

use std::collections::{BTreeMap, BTreeSet};

use super::UndoOptions;
use super::linked::get_selector_path;
use crate::error::{Error, Result};
use crate::git::{self, GitFileKind};
use crate::journal::{ChangeState, PathChange};
use crate::path::{PathSet, RelPath};
use crate::path_filter::PathFilter;
use crate::review::{NetChange, build_outline};
use crate::selection::Selection;

/// The paths of one item of a diff: one path, or both paths of a rename.
type DiffItemPaths = Vec<RelPath>;

/// Keeps the changes that are within `options.paths` and not within `options.keep`. A filter that
/// matches one name of a renamed file matches all its names.
pub(super) fn apply_path_filters(selection: &mut Selection, options: &UndoOptions) -> Result<()> {
    let renames = map_renames(&selection.changes);
    let linked_path = get_selector_path();
    let parse_filter = |inputs: &[String]| -> Result<PathFilter> {
        let changed_paths = selection.changes.iter().map(|change| &change.edit.path);
        let changed_paths =
            changed_paths.chain(selection.linked_changes.first().map(|_| &linked_path));
        let mut filter = PathFilter::parse(inputs, changed_paths)
            .map_err(|input| Error::UnmatchedUndoPath(input.to_owned()))?;
        follow_renames(&mut filter, &renames);
        Ok(filter)
    };
    let included = match &options.paths {
        Some(paths) => parse_filter(paths)?,
        None => PathFilter::everything(),
    };
    let kept = parse_filter(options.keep.as_deref().unwrap_or_default())?;
    let kept_ancestors: BTreeSet<_> = kept.iter().flat_map(RelPath::ancestors).collect();
    selection.changes.retain(|change| {
        let path = &change.edit.path;
        included.matches(path) && !kept.matches(path) && !kept_ancestors.contains(path)
    });
    if !included.matches(&linked_path) || kept.matches(&linked_path) {
        selection.linked_changes.clear();
    }

    // An undo of only some files neither stops a turn's processes nor lists its other effects.
    if options.paths.is_some() {
        for entry in &mut selection.entries {
            entry.metadata.processes.clear();
            entry.metadata.irreversible_effects.clear();
        }
    }
    Ok(())
}

/// Maps each renamed path to the paths of its renames. Examines each entry separately too, since an
/// edit in between can hide a rename from the overall diff.
fn map_renames(changes: &[PathChange]) -> BTreeMap<RelPath, Vec<RelPath>> {
    let by_entry = changes.chunk_by(|first, second| first.entry == second.entry);
    let mut renames = BTreeMap::<_, Vec<_>>::new();
    for group in by_entry.chain([changes]) {
        for paths in list_diff_items(group.iter()) {
            if paths.len() < 2 {
                continue;
            }
            for path in &paths {
                let linked_paths = renames.entry(path.clone()).or_default();
                linked_paths.extend(paths.clone());
            }
        }
    }
    renames
}

/// Adds to `filter` every path that a chain of `renames` connects to a matching path.
fn follow_renames(filter: &mut PathFilter, renames: &BTreeMap<RelPath, Vec<RelPath>>) {
    let mut pending: Vec<_> = renames.keys().filter(|path| filter.matches(path)).collect();
    while let Some(path) = pending.pop() {
        for linked_path in &renames[path] {
            if filter.insert(linked_path.clone()) {
                pending.push(linked_path);
            }
        }
    }
}

pub(super) fn has_unsure_changes(selection: &Selection) -> bool {
    !list_unsure_items(selection).is_empty()
}

/// Fails if `inputs` is non-empty and matches no change of the selected transaction. An `undo`
/// moves on to the previous transaction whatever it kept, so such inputs are a typo or were meant
/// for the transaction that was undone last.
pub(super) fn validate_unsure_paths(selection: &Selection, inputs: &[String]) -> Result<()> {
    if !inputs.is_empty()
        && let [entry] = &selection.entries[..]
        && let Some(transaction) = entry.get_transaction_id()
    {
        let confirmed = ConfirmedPaths::parse(inputs);
        let items = list_diff_items(selection.changes.iter());
        if !items.iter().any(|paths| confirmed.matches_any(paths)) {
            let why = entry.why.clone();
            return Err(Error::UnmatchedUnsurePaths { transaction, why });
        }
    }
    Ok(())
}

/// Removes the unsure changes that `inputs` do not confirm. Returns the paths that are kept as a
/// result.
pub(super) fn exclude_unsure_changes(
    selection: &mut Selection,
    inputs: &[String],
) -> BTreeSet<RelPath> {
    let confirmed = ConfirmedPaths::parse(inputs);
    let mut kept = BTreeSet::new();
    // The caller is not asked about a file's ancestors, or about git's logs and objects. Those
    // follow the decision for the paths that they accompany.
    let mut kept_with_ancestors = BTreeSet::new();
    let mut undone_with_ancestors = BTreeSet::new();
    for paths in list_unsure_items(selection) {
        let with_ancestors = paths
            .iter()
            .flat_map(|path| path.ancestors().chain([path.clone()]));
        if confirmed.matches_any(&paths) {
            undone_with_ancestors.extend(with_ancestors);
        } else {
            kept_with_ancestors.extend(with_ancestors);
            kept.extend(paths);
        }
    }

    let is_kept = |path: &RelPath| {
        if kept.contains(path) {
            return true;
        }
        if undone_with_ancestors.contains(path) {
            return false;
        }
        match git::locate_path(path) {
            None => kept_with_ancestors.contains(path),
            Some((git_directory, _)) if undone_with_ancestors.contains(&git_directory) => false,
            // A lock file may belong to a git process that is still running.
            Some((_, GitFileKind::Transient)) => true,
            Some((git_directory, _)) => kept_with_ancestors.contains(&git_directory),
        }
    };
    selection
        .changes
        .retain(|change| !(needs_confirmation(change) && is_kept(&change.edit.path)));
    kept
}

/// Returns the files, outside git directories, whose changes `selection` reverts. Returns none if
/// it also reapplies a change.
pub(super) fn list_files_to_revert(selection: &Selection) -> BTreeSet<RelPath> {
    let changes = selection.changes.iter();
    if changes
        .clone()
        .any(|each| each.state != ChangeState::Applied)
    {
        return BTreeSet::new();
    }
    let file_changes = changes.filter(|PathChange { edit, .. }| {
        !edit.is_directory_only() && git::find_git_directory(&edit.path).is_none()
    });
    let items = list_diff_items(file_changes);
    items.into_iter().flatten().collect()
}

fn needs_confirmation(change: &PathChange) -> bool {
    change.unsure && change.state == ChangeState::Applied
}

fn list_unsure_items(selection: &Selection) -> Vec<DiffItemPaths> {
    let changes = selection.changes.iter();
    let unsure_changes = changes.filter(|change| needs_confirmation(change));
    let mut items = list_diff_items(unsure_changes.clone());
    // A git log that accompanies no other item needs its own decision. It may be part of a commit
    // that a person had only begun.
    let git_directories: BTreeSet<_> = items
        .iter()
        .flatten()
        .filter_map(git::find_git_directory)
        .collect();
    let mut log_paths = BTreeSet::new();
    for PathChange { edit, .. } in unsure_changes {
        if matches!(git::locate_edit(edit), Some((_, GitFileKind::Log)))
            && !edit.is_directory_only()
            && git::find_git_directory(&edit.path)
                .is_some_and(|each| !git_directories.contains(&each))
        {
            log_paths.insert(edit.path.clone());
        }
    }
    items.extend(log_paths.into_iter().map(|path| vec![path]));
    items
}

/// Groups `changes`, which are oldest first, into the items that a diff would show.
fn list_diff_items<'a>(changes: impl Iterator<Item = &'a PathChange>) -> Vec<DiffItemPaths> {
    let mut net_changes = BTreeMap::<_, NetChange>::new();
    let mut interleaved_paths = BTreeSet::new();
    for PathChange { edit, unsure, .. } in changes {
        if let Some(net) = net_changes.get_mut(&edit.path) {
            if net.edit.after != edit.before {
                interleaved_paths.insert(&edit.path);
            }
            net.edit.after = edit.after.clone();
        } else {
            let net = NetChange {
                edit: edit.clone(),
                unsure: *unsure,
            };
            net_changes.insert(&edit.path, net);
        }
    }
    // Changes that return a path to its first state cancel out, unless another change came between.
    net_changes
        .retain(|path, net| net.edit.before != net.edit.after || interleaved_paths.contains(path));
    build_outline(net_changes.into_values().collect())
        .iter()
        .map(|item| item.paths().cloned().collect())
        .collect()
}

/// The parsed `undoUnsure` parameter. A directory's name matches only the directory itself, and
/// `DIRECTORY/**` also matches its descendants.
struct ConfirmedPaths<'a> {
    exact: BTreeSet<&'a str>,
    subtrees: PathSet,
}

impl<'a> ConfirmedPaths<'a> {
    fn parse(inputs: &'a [String]) -> Self {
        let mut exact = BTreeSet::new();
        let mut subtrees = Vec::new();
        for input in inputs {
            exact.insert(input.trim_start_matches("./").trim_end_matches('/'));
            if input == "**" {
                subtrees.push(RelPath::default());
            } else if let Some(directory) = input.strip_suffix("/**") {
                subtrees.push(RelPath::parse_filter(directory));
            }
        }
        Self {
            exact,
            subtrees: PathSet(subtrees),
        }
    }

    fn matches_any(&self, paths: &[RelPath]) -> bool {
        paths
            .iter()
            .any(|path| self.exact.contains(&*path.to_string()) || self.subtrees.contains(path))
    }
}
