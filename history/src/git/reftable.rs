//! Reftable stacks by value. Git compacts a stack at any time, so the files of a stack are
//! converted to one combined table, and merged or shown ref by ref.

use std::collections::BTreeMap;

use ara_git::{GitFileKind, Reftable, ReftableSections};

use super::refs::is_safe_ref_name;
use super::{BlobAccess, classify_path};
use crate::error::Result;
use crate::file_state::{Edit, FileKind, FileState};
use crate::path::RelPath;

/// The content of `HEAD` in a reftable repository, where the real `HEAD` is in the stack.
pub(crate) const HEAD_STUB: &str = "ref: refs/heads/.invalid";

pub(crate) fn get_list_path(git_directory: &RelPath) -> RelPath {
    git_directory
        .join(Reftable::DIRECTORY_NAME)
        .join(Reftable::LIST_FILE_NAME)
}

/// The stack of one git directory.
#[derive(Default)]
pub(crate) struct Stack {
    pub table: Reftable,
    table_paths: Vec<RelPath>,
}

impl Stack {
    /// Reads the stack in the version that `get_state` describes. A missing stack is empty, and an
    /// incomplete or invalid one is `None`.
    pub fn read<C: BlobAccess>(
        context: &mut C,
        git_directory: &RelPath,
        sections: ReftableSections,
        get_state: impl Fn(&mut C, &RelPath) -> Result<Option<FileState>>,
    ) -> Result<Option<Self>> {
        let Some(list_state) = get_state(context, &get_list_path(git_directory))? else {
            return Ok(Some(Self::default()));
        };
        let list = context.blobs().read(&list_state)?;
        let Some(names) = Reftable::parse_list(&list) else {
            return Ok(None);
        };
        let mut tables = Vec::new();
        let mut table_paths = Vec::new();
        for name in names {
            let path = git_directory.join(Reftable::DIRECTORY_NAME).join(name);
            let state = match get_state(context, &path)? {
                Some(state) => Some(state),
                // A table never changes, so any recorded version will do.
                None => context.blobs().journal.find_any_file_state(&path)?,
            };
            if let Some(state) = state
                && state.kind == FileKind::File
                && let Some(table) = Reftable::parse(&context.blobs().read(&state)?, sections)
            {
                tables.push(table);
                table_paths.push(path);
            } else {
                return Ok(None);
            }
        }
        let table = Reftable::from_stack(tables);
        Ok(Some(Self { table, table_paths }))
    }

    /// Returns the new state of each file, so that the stack consists of only [`Self::table`].
    /// Returns `None` if that cannot be serialized.
    pub fn rewrite_files(
        &self,
        git_directory: &RelPath,
    ) -> Option<BTreeMap<RelPath, Option<FileState>>> {
        let mut states: BTreeMap<_, _> = self
            .table_paths
            .iter()
            .map(|path| (path.clone(), None))
            .collect();
        let mut list_state = None;
        if !self.table.is_empty() {
            let state = FileState::file(FileState::FILE_MODE, self.table.to_bytes()?);
            let name = self.table.format_file_name(&hex::encode(&state.hash[..4]));
            list_state = Some(FileState::file(
                FileState::FILE_MODE,
                format!("{name}\n").into_bytes(),
            ));
            states.insert(
                git_directory.join(Reftable::DIRECTORY_NAME).join(name),
                Some(state),
            );
        }
        states.insert(get_list_path(git_directory), list_state);
        Some(states)
    }
}

/// Reads the stack before and after `edits`, which has the net edit of each changed file.
/// `get_unedited_state` returns the state that any other path had at the time.
fn read_both_stacks<C: BlobAccess>(
    context: &mut C,
    git_directory: &RelPath,
    edits: &BTreeMap<RelPath, Edit>,
    sections: ReftableSections,
    get_unedited_state: impl Fn(&mut C, &RelPath) -> Result<Option<FileState>>,
) -> Result<Option<(Stack, Stack)>> {
    let mut read_stack = |select_state: fn(&Edit) -> &Option<FileState>| {
        Stack::read(
            context,
            git_directory,
            sections,
            |context, path| match edits.get(path) {
                Some(edit) => Ok(select_state(edit).clone()),
                None => get_unedited_state(context, path),
            },
        )
    };
    let old_stack = read_stack(|edit| &edit.before)?;
    let new_stack = read_stack(|edit| &edit.after)?;
    Ok(old_stack.zip(new_stack))
}

/// Converts the stack's files among `edits` to one edit of its list, whose states are the combined
/// tables. If a stack cannot be read, returns the edits of its files, which then merge as a whole.
pub(super) fn normalize_stack_edits<C: BlobAccess>(
    context: &mut C,
    git_directory: &RelPath,
    edits: &BTreeMap<RelPath, Edit>,
    get_unedited_state: impl Fn(&mut C, &RelPath) -> Result<Option<FileState>>,
) -> Result<Vec<Edit>> {
    let path = get_list_path(git_directory);
    let sections = ReftableSections::RefsAndLogs;
    if edits.contains_key(&path)
        && let Some((old, new)) =
            read_both_stacks(context, git_directory, edits, sections, get_unedited_state)?
        && let Some(contents) = old.table.to_bytes().zip(new.table.to_bytes())
    {
        let [before, after] = <[_; 2]>::from(contents)
            .map(|content| Some(FileState::file(FileState::FILE_MODE, content)));
        return Ok(vec![Edit {
            path,
            before,
            after,
        }]);
    }
    let file_edits = edits.values().filter(|edit| is_stack_file(&edit.path));
    Ok(file_edits.cloned().collect())
}

/// Converts `list_edit` to the edits that loose refs would have. `table_edits` has the tables that
/// the journal may lack. Returns `None` if a stack cannot be read.
pub(crate) fn to_loose_ref_edits(
    context: &mut impl BlobAccess,
    git_directory: &RelPath,
    list_edit: &Edit,
    table_edits: &mut BTreeMap<RelPath, Edit>,
) -> Result<Option<Vec<Edit>>> {
    table_edits.insert(list_edit.path.clone(), list_edit.clone());
    let sections = ReftableSections::Refs;
    let stacks = read_both_stacks(context, git_directory, table_edits, sections, |_, _| {
        Ok(None)
    })?;
    let Some((old, new)) = stacks else {
        return Ok(None);
    };
    let mut names = old.table.list_differences(&new.table);
    names.retain(|name| is_safe_ref_name(name));
    let edits = names.into_iter().map(|name| Edit {
        path: git_directory.join(&name),
        before: get_loose_state(&old.table, &name),
        after: get_loose_state(&new.table, &name),
    });
    Ok(Some(edits.collect()))
}

/// Returns the state that the loose file of the ref `name` would have.
pub(crate) fn get_loose_state(table: &Reftable, name: &[u8]) -> Option<FileState> {
    Some(FileState::file(
        FileState::FILE_MODE,
        table.get_loose(name)?,
    ))
}

pub(crate) fn is_stack_file(path: &RelPath) -> bool {
    matches!(
        classify_path(path),
        Some(GitFileKind::ReftableList | GitFileKind::Reftable)
    )
}
