//! Moving a linked worktree's `HEAD`, its branch and its index back, by compare-and-swap.
//!
//! Other refs are only reported: another checkout may have moved them while the command ran.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use ara_git::{RefValue, ReftableSections};
use ara_merge::MergeContext;
use ara_proto::change::SkippedChange;
use bstr::ByteSlice;
use rustix::fs::{AtFlags, Mode, OFlags};

use crate::disk::{DiskError, PathContext};
use crate::error::Result;
use crate::file_state::{Edit, FileState};
use crate::git::reftable::{Stack, get_list_path};
use crate::journal::{EntryId, LinkedChange};
use crate::linked_worktree::LinkedRepository;
use crate::merge::{merge_atomically, merge_index};
use crate::path::RelPath;
use crate::plan::{PathConflict, describe_obstruction};
use crate::stat::StatFingerprint;
use crate::state::Transaction;

const SHARED_REF_REASON: &str = "it is in this worktree's repository, outside the project";

/// The path under which `keep` and `paths` select the linked repository.
pub(super) fn get_selector_path() -> RelPath {
    RelPath::new(".git")
}

#[derive(Default)]
pub(super) struct LinkedPlan {
    repository: Option<LinkedRepository>,
    /// From the current values to the restored ones.
    edits: Vec<Edit>,
    pub conflicts: Vec<PathConflict>,
    pub skipped: Vec<SkippedChange>,
}

impl LinkedPlan {
    /// Plans the reversal of `changes`, which are oldest first.
    pub fn new(transaction: &mut Transaction, changes: &[LinkedChange]) -> Result<Self> {
        let mut plan = Self::default();
        if changes.is_empty() {
            return Ok(plan);
        }
        let project_root = &transaction.working_copies.live.get_root()?.path;
        let Some(repository) = LinkedRepository::open(project_root) else {
            return Ok(plan);
        };
        let changes = coalesce_changes(changes);
        let is_effective = |change: &&LinkedChange| {
            change.edit.before != change.edit.after
                && change.edit.path != repository.get_index_path()
        };
        // A merge or a rebase in progress has state that is not recorded.
        let is_mid_operation = changes.iter().filter(is_effective).any(|change| {
            !change.is_own && change.edit.path.starts_with(&repository.git_directory)
        });
        let moves_refs = !is_mid_operation
            && changes
                .iter()
                .filter(is_effective)
                .any(|change| change.is_own);

        for change in changes.iter().filter(is_effective) {
            if !(change.is_own && moves_refs) {
                plan.skipped.push(describe_skipped_ref(
                    transaction,
                    &repository,
                    &change.edit,
                )?);
            }
        }
        // By itself, a change of the index is as likely to be a person's `git add`.
        if moves_refs {
            let own_edits = changes
                .iter()
                .filter(|change| change.is_own)
                .map(|change| &change.edit);
            plan.merge_edits(transaction, &repository, own_edits.rev())?;
        }
        plan.repository = Some(repository);
        Ok(plan)
    }

    pub fn has_edits(&self) -> bool {
        !self.edits.is_empty()
    }

    /// Reverses each of `edits` in order, on top of the current values.
    fn merge_edits<'a>(
        &mut self,
        transaction: &mut Transaction,
        repository: &LinkedRepository,
        edits: impl Iterator<Item = &'a Edit>,
    ) -> Result<()> {
        let index_path = repository.get_index_path();
        let mut current_states = repository.read_refs();
        let index = repository
            .root
            .read_file_state(&index_path, None, transaction.large_blobs)?;
        current_states.extend(index.state.map(|state| (index_path.clone(), state)));
        let other_branches = repository.layout.list_branches_of_other_checkouts();

        let mut merged_states = BTreeMap::new();
        let mut conflicts = Vec::new();
        for Edit {
            path,
            before,
            after,
        } in edits
        {
            let state = merged_states
                .entry(path.clone())
                .or_insert_with(|| current_states.get(path).cloned());
            let name = get_selector_path().join(path.as_bytes()).to_string();
            let mut context = MergeContext::new(&name, &|_| false);
            let sides = [after.clone(), state.clone(), before.clone()];
            if *path == index_path {
                *state = merge_index(&mut transaction.blobs(), &mut context, sides)?;
            } else if before == after && state != after {
                let description = "(a different branch or commit is checked out)".to_owned();
                conflicts.push(describe_obstruction(&RelPath::new(&name), description));
            } else if other_branches.contains(&path.to_string()) {
                let description = "(checked out in another worktree)".to_owned();
                conflicts.push(describe_obstruction(&RelPath::new(&name), description));
            } else {
                *state = merge_atomically(&mut transaction.blobs(), &mut context, sides)?;
            }
            conflicts.extend(context.conflicts);
        }

        self.conflicts
            .extend(conflicts.into_iter().map(|conflict| PathConflict {
                path: get_selector_path(),
                conflict,
                expected_checkout: None,
            }));
        for (path, after) in merged_states {
            let before = current_states.remove(&path);
            if before != after {
                self.edits.push(Edit {
                    path,
                    before,
                    after,
                });
            }
        }
        Ok(())
    }

    /// Writes the edits under git's locks, and records them as changes of the undo `entry`.
    pub fn apply(&self, transaction: &mut Transaction, entry: EntryId) -> Result<()> {
        let Some(repository) = &self.repository else {
            return Ok(());
        };
        let mut writer = RepositoryWriter {
            repository,
            transaction: transaction.reborrow(),
            locks: Vec::new(),
            file_edits: BTreeMap::new(),
            stacks: BTreeMap::new(),
        };
        for edit in &self.edits {
            writer.transaction.blobs().put(edit.list_states())?;
            let change = LinkedChange {
                edit: edit.clone(),
                is_own: true,
            };
            writer
                .transaction
                .journal
                .insert_linked_change(entry, &change)?;
            writer.stage_edit(edit)?;
        }
        writer.commit(&self.edits)
    }
}

/// Combines each change with a predecessor that it directly continues.
fn coalesce_changes(changes: &[LinkedChange]) -> Vec<LinkedChange> {
    let mut coalesced = Vec::<LinkedChange>::new();
    for change in changes {
        let edit = &change.edit;
        match coalesced
            .iter_mut()
            .rfind(|other| other.edit.path == edit.path)
        {
            Some(last) if last.edit.after == edit.before && last.is_own == change.is_own => {
                last.edit.after = edit.after.clone();
            }
            _ => coalesced.push(change.clone()),
        }
    }
    coalesced
}

fn describe_skipped_ref(
    transaction: &mut Transaction,
    repository: &LinkedRepository,
    edit: &Edit,
) -> Result<SkippedChange> {
    let mut reason = SHARED_REF_REASON.to_owned();
    if let Some(before) = &edit.before {
        let value = transaction.blobs().read(before)?;
        reason += &format!(". It was {:.80}", value.trim_ascii().as_bstr());
    }
    let name = edit.path.strip_prefix(&repository.git_directory);
    Ok(SkippedChange {
        what: name
            .map_or_else(|| edit.path.clone(), RelPath::new)
            .to_string(),
        reason,
        unsure: false,
    })
}

/// Converts edits of values to edits of the repository's files.
struct RepositoryWriter<'a> {
    repository: &'a LinkedRepository,
    transaction: Transaction<'a>,
    locks: Vec<LockFile>,
    file_edits: BTreeMap<RelPath, (Edit, StatFingerprint)>,
    /// By git directory.
    stacks: BTreeMap<RelPath, Stack>,
}

impl RepositoryWriter<'_> {
    fn stage_edit(&mut self, edit: &Edit) -> Result<()> {
        let repository = self.repository;
        let (git_directory, name) = match edit.path.strip_prefix(&repository.git_directory) {
            Some(name) => (repository.git_directory.clone(), name),
            None => (RelPath::default(), edit.path.as_bytes()),
        };
        if repository.layout.uses_reftable() && edit.path != repository.get_index_path() {
            return self.stage_in_stack(git_directory, name, edit);
        }
        self.lock_file(&edit.path)?;
        self.stage_file(&edit.path, edit.after.clone())
    }

    fn stage_in_stack(&mut self, git_directory: RelPath, name: &[u8], edit: &Edit) -> Result<()> {
        let list_path = get_list_path(&git_directory);
        let root = &self.repository.root;
        if !self.stacks.contains_key(&git_directory) {
            self.lock_file(&list_path)?;
            let sections = ReftableSections::RefsAndLogs;
            let stack = Stack::read(
                &mut self.transaction,
                &git_directory,
                sections,
                |transaction, path| {
                    Ok(root
                        .read_file_state(path, None, transaction.large_blobs)?
                        .state)
                },
            )?;
            self.stacks
                .extend(stack.map(|stack| (git_directory.clone(), stack)));
        }
        let Some(Stack { table, .. }) = self.stacks.get_mut(&git_directory) else {
            return Err(DiskError::wrong_kind(&list_path, "is not a valid reftable stack").into());
        };
        table.begin_update();
        if let Some(after) = &edit.after {
            let value = RefValue::from_loose(&self.transaction.blobs().read(after)?);
            table.refs.insert(name.to_vec(), value);
        } else {
            table.refs.remove(name);
            table.logs.remove(name);
        }
        Ok(())
    }

    fn stage_file(&mut self, path: &RelPath, after: Option<FileState>) -> Result<()> {
        let root = &self.repository.root;
        let observed = root.read_file_state(path, None, self.transaction.large_blobs)?;
        if observed.state != after {
            let edit = Edit {
                path: path.clone(),
                before: observed.state,
                after,
            };
            self.file_edits
                .insert(path.clone(), (edit, observed.fingerprint));
        }
        Ok(())
    }

    /// Creates git's lock file for `path`, and the directories that a packed ref lacks.
    fn lock_file(&mut self, path: &RelPath) -> Result<()> {
        let root = &self.repository.root;
        let mut directories = Vec::new();
        for directory in path.ancestors() {
            if root
                .open_directory(&directory)
                .with_path(&directory)?
                .is_none()
            {
                let after = Some(FileState::directory(FileState::DIRECTORY_MODE));
                directories.insert(
                    0,
                    (
                        Edit {
                            path: directory,
                            before: None,
                            after,
                        },
                        StatFingerprint::NONE,
                    ),
                );
            }
        }
        root.restore_edits(&directories, &mut self.transaction.blobs())?;

        let directory = root.open_parent(path).with_path(path)?;
        let directory = directory.ok_or_else(|| DiskError::not_found(path))?;
        let name = [path.file_name(), b".lock"].concat();
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        rustix::fs::openat(&directory, name.as_slice(), flags, Mode::RUSR | Mode::WUSR)
            .with_path(format!("{}/{path}.lock", root.path.display()))?;
        self.locks.push(LockFile { directory, name });
        Ok(())
    }

    /// Writes the files, unless a ref has moved since `edits` were planned.
    fn commit(mut self, edits: &[Edit]) -> Result<()> {
        let repository = self.repository;
        let refs = repository.read_refs();
        for Edit { path, before, .. } in edits {
            let current = match self.file_edits.get(path) {
                Some((file_edit, _)) if *path == repository.get_index_path() => {
                    file_edit.before.as_ref()
                }
                _ => refs.get(path),
            };
            if current != before.as_ref() {
                return Err(DiskError::ConcurrentWrite { path: path.clone() }.into());
            }
        }
        for (git_directory, stack) in std::mem::take(&mut self.stacks) {
            let states = stack.rewrite_files(&git_directory).ok_or_else(|| {
                DiskError::wrong_kind(
                    &get_list_path(&git_directory),
                    "has too large a reflog entry",
                )
            })?;
            for (path, state) in states {
                // No recovery covers these files, so the old tables outlive the old list. Git
                // deletes them later.
                if state.is_some() {
                    self.stage_file(&path, state)?;
                }
            }
        }
        let file_edits = Vec::from_iter(std::mem::take(&mut self.file_edits).into_values());
        Ok(repository
            .root
            .restore_edits(&file_edits, &mut self.transaction.blobs())?)
    }
}

struct LockFile {
    directory: OwnedFd,
    name: Vec<u8>,
}

impl Drop for LockFile {
    fn drop(&mut self) {
        // If this fails, git reports the stale lock and how to remove it.
        let _ = rustix::fs::unlinkat(&self.directory, self.name.as_slice(), AtFlags::empty());
    }
}
