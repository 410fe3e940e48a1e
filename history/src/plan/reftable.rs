//! Merges a change of a reftable stack by the rules for loose refs and their logs.

use ara_git::{Reftable, ReftableSections};
use ara_merge::{MergeContext, merge_trivially};
use ara_proto::change::Conflict;

use super::Plan;
use crate::error::Result;
use crate::file_state::{Edit, FileState};
use crate::git::reftable::{Stack, get_loose_state};
use crate::git::{self, BlobAccess, GitFileKind};
use crate::merge::merge_atomically;
use crate::path::RelPath;
use crate::staging::StagingArea;

impl Plan {
    /// Stages `edits`, which are the normalized edits of one stack's list, or records their
    /// conflicts. Returns `false`, and does nothing, if they are not normalized.
    pub(super) fn rebase_stack_edits(
        &mut self,
        staging: &mut StagingArea,
        git_directory: &RelPath,
        list_path: &RelPath,
        edits: &[Edit],
    ) -> Result<bool> {
        let tables: Vec<_> = edits
            .iter()
            .map(|edit| parse_table(&edit.before).zip(parse_table(&edit.after)))
            .collect();
        if tables.iter().all(Option::is_none) {
            return Ok(false);
        }
        let sections = ReftableSections::RefsAndLogs;
        let stack = Stack::read(staging, git_directory, sections, StagingArea::get_state)?;
        let (Some(mut stack), Some(tables)) =
            (stack, tables.into_iter().collect::<Option<Vec<_>>>())
        else {
            self.add_obstruction(
                list_path,
                "(a version of git's reftable is incomplete)".to_owned(),
            );
            return Ok(true);
        };

        let original = stack.table.clone();
        for (base, theirs) in &tables {
            let conflicts = merge_table(staging, git_directory, base, &mut stack.table, theirs)?;
            if !conflicts.is_empty() {
                for conflict in conflicts {
                    self.add_conflict(list_path, conflict);
                }
                return Ok(true);
            }
        }
        if stack.table.has_same_records(&original) {
            return Ok(true);
        }
        let lock_path = RelPath::new([list_path.as_bytes(), b".lock"].concat());
        if staging.get_state(&lock_path)?.is_some() {
            self.add_obstruction(&lock_path, super::LOCK_DESCRIPTION.to_owned());
        } else if let Some(states) = stack.rewrite_files(git_directory) {
            for (path, state) in states {
                staging.stage(&path, state)?;
            }
        } else {
            self.add_obstruction(list_path, "(a reflog entry is too large)".to_owned());
        }
        Ok(true)
    }
}

fn parse_table(state: &Option<FileState>) -> Option<Reftable> {
    Reftable::parse(
        state.as_ref()?.content.as_ref()?,
        ReftableSections::RefsAndLogs,
    )
}

/// Applies the difference from `base` to `theirs` to `ours`. Returns the conflicts.
fn merge_table(
    staging: &mut StagingArea,
    git_directory: &RelPath,
    base: &Reftable,
    ours: &mut Reftable,
    theirs: &Reftable,
) -> Result<Vec<Conflict>> {
    if ours.has_same_records(base) {
        let mut replacement = theirs.clone();
        replacement.begin_update_from(ours);
        *ours = replacement;
        return Ok(Vec::new());
    }
    if !ours.is_compatible(theirs) {
        let description = "(a repository with a different object format)".to_owned();
        return Ok(vec![super::describe_obstruction(
            git_directory,
            description,
        )]);
    }
    ours.begin_update_from(theirs);

    let mut conflicts = Vec::new();
    for name in base.list_differences(theirs) {
        let path = git_directory.join(&name);
        let display_path = path.to_string();
        let mut context = MergeContext::new(&display_path, &|_| false);
        let values = [base, ours, theirs].map(|table| get_loose_state(table, &name));
        let current = values[1].clone();
        if merge_atomically(&mut staging.blobs(), &mut context, values)? != current {
            match theirs.refs.get(&name) {
                Some(value) => ours.refs.insert(name.clone(), value.clone()),
                None => ours.refs.remove(&name),
            };
        }
        // A record of the last command, such as `ORIG_HEAD`, never causes a conflict.
        if git::classify_path(&path) != Some(GitFileKind::Log) {
            conflicts.extend(context.conflicts);
        }

        let logs = [base, ours, theirs].map(|table| table.logs.get(&name));
        match merge_trivially(logs).map(Option::<&_>::cloned) {
            Some(Some(log)) => drop(ours.logs.insert(name, log)),
            Some(None) => drop(ours.logs.remove(&name)),
            // The stash's log is the only reference to older stashes.
            None if name == b"refs/stash" => {
                let description = "(the list of stashes has changed)".to_owned();
                conflicts.push(super::describe_obstruction(&path, description));
            }
            None => {}
        }
    }
    Ok(conflicts)
}
