//! Restores the paths that a command was not allowed to change and that the operating system could
//! not protect.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ara_history::{RelPath, Turn};
use ara_proto::command::process::Denial;
use ara_proto::{Code, Error, Result};

use super::context::CommandContext;
use super::denial::{MAX_DENIALS, describe_restored_path};
use super::execute::convert_write_error;
use super::write_set::WriteSet;
use crate::git_config::read_inert_config;
use crate::permissions::is_real_directory;

/// A change that the caller was not allowed to make.
struct Violation {
    path: RelPath,
    error: Error,
}

/// Restores the last command's forbidden changes, and returns a denial for each. `is_enforced`
/// tells whether the sandbox protected a path.
pub fn restore_protected_paths(
    context: &CommandContext,
    turn: &mut Turn,
    command_name: &str,
    write_set: &WriteSet,
    is_enforced: &dyn Fn(&Path) -> bool,
) -> Result<Vec<Denial>> {
    let to_absolute = |path: &RelPath| write_set.root.join(path.as_path());
    // What is restored for a path depends on its neighbors, so the first pass restores nothing.
    let violations = RefCell::new(BTreeMap::<PathBuf, Violation>::new());
    turn.restore_protected_paths(&|path| {
        if let Err(error) = check_change(context, command_name, write_set, path) {
            // If the sandbox protected the path, a person must have made the change.
            let is_persons_change =
                error.code == Code::ProtectedPath && is_enforced(&to_absolute(path));
            if !is_persons_change {
                let violation = Violation {
                    path: path.clone(),
                    error,
                };
                violations
                    .borrow_mut()
                    .insert(path.as_path().to_owned(), violation);
            }
        }
        false
    })?;
    let violations = violations.into_inner();
    if violations.is_empty() {
        return Ok(Vec::new());
    }

    let mut inert_configs = Vec::new();
    for Violation { path, .. } in violations.values() {
        if let Some(text) = read_inert_config(&to_absolute(path)) {
            inert_configs.push((path, text));
        }
    }
    // To restore a file, a directory that replaced it must go with its contents, and so must
    // whatever replaced one of the file's ancestors.
    let ancestors: BTreeSet<_> = violations
        .keys()
        .flat_map(|path| path.ancestors())
        .collect();
    let mut restored = turn.restore_protected_paths(&|path| {
        let is_within_violation = path
            .as_path()
            .ancestors()
            .any(|ancestor| violations.contains_key(ancestor));
        is_within_violation
            || (ancestors.contains(path.as_path()) && !is_real_directory(&to_absolute(path)))
    })?;

    // A config that the restore deleted belongs to a new repository, which may keep it if it is
    // inert.
    for (path, text) in inert_configs {
        if to_absolute(path).symlink_metadata().is_err() {
            turn.edit(&|_| Ok(()), |staging| {
                Ok(staging.write_file(path, text.into_bytes())?)
            })
            .map_err(convert_write_error)?;
            restored.retain(|restored_path| restored_path != path);
        }
    }
    // Every `git init` creates sample hooks, whose removal is not worth reporting.
    restored.retain(|path| {
        !path.as_bytes().ends_with(b".sample") && !path.as_path().ends_with(".git/hooks")
    });
    let reported = restored
        .iter()
        .filter_map(|path| violations.get(path.as_path()))
        .take(MAX_DENIALS);
    Ok(reported
        .map(|violation| describe_restored_path(&violation.path, &violation.error))
        .collect())
}

fn check_change(
    context: &CommandContext,
    command_name: &str,
    write_set: &WriteSet,
    path: &RelPath,
) -> Result<()> {
    let Err(error) = context
        .permissions
        .check_write_in(&write_set.root, path, command_name)
    else {
        return Ok(());
    };
    // A directory needs no scope of its own, since its contents are checked. But it may have
    // replaced a file, so it must either have been declared or be writable as a file.
    if error.code == Code::MissingScope && is_real_directory(&write_set.root.join(path.as_path())) {
        let file_scope = context.config.classify_path(&path.to_string());
        if write_set.declares_path_within(path) || context.caller.scopes.allows(&file_scope) {
            return Ok(());
        }
    }
    Err(error)
}
