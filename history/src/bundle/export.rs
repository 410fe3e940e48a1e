//! A bundle's first delta: the live files, and one session's part of their history.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ara_git::PathKind;
use ara_proto::SessionId;
use ara_proto::change::{IrreversibleEffect, TransactionKind};

use super::export_filter::{
    ExcludesFileLookup, ExportFilter, load_outer_ignores, redact_command_output, redact_credentials,
};
use super::objects::ObjectDirectories;
use super::{BundleStore, append_delta};
use crate::attribution::truncate_effects;
use crate::error::{Error, Result};
use crate::file_state::{FileKind, FileState, is_directory};
use crate::git::checkout::affects_checkout;
use crate::git::{self, GitFileKind};
use crate::history::History;
use crate::journal::{EntryMetadata, IndexEntry, Journal, JournalEntry, Row, TreeId};
use crate::path::RelPath;
use crate::recovery::recover_turns;
use crate::scan::scan_live_tree;
use crate::state::Transaction;
use crate::time::{UnixNanos, now, to_nanos};

/// For this long, a call may be retried or awaited on the session's new target, so its response is
/// exported too.
const RESPONSE_EXPORT_WINDOW: Duration = Duration::from_hours(1);
/// The number of unexported paths that an entry lists.
const MAX_LISTED_PATHS: usize = 20;

pub struct ExportOptions<'a> {
    pub session: &'a SessionId,
    /// `false` if the destination has its own files, and needs only the session's changes.
    pub include_files: bool,
    /// Gitignore patterns for ignored files that may be exported.
    pub allowed_patterns: &'a [String],
    pub find_excludes_file: ExcludesFileLookup<'a>,
    /// The number of chunks that the bundle's log already has.
    pub log_length: u64,
}

impl History {
    /// Fails if `session` has an open branch, which an export cannot include.
    pub fn check_exportable(&self, session: &SessionId) -> Result<()> {
        let branches =
            self.transact(|transaction| Ok(transaction.journal.list_branches(session)?))?;
        match branches.into_iter().next() {
            Some((_, branch)) => Err(Error::OpenBranch(branch)),
            None => Ok(()),
        }
    }

    /// Appends a session's history, and optionally the files, to a bundle. The session's turns also
    /// stay in the local files and journal.
    pub fn export_session(&self, store: &dyn BundleStore, options: &ExportOptions) -> Result<()> {
        recover_turns(self)?;
        let _blob_guard = self.shared.blob_gc_lock.read();
        scan_live_tree(self)?;
        let outer_ignores = load_outer_ignores(self, options.find_excludes_file)?;
        let rows = self.transact(|transaction| {
            let bundle = Journal::create_temporary()?;
            // One transaction is much faster than one for each row.
            let _bundle_transaction = bundle.begin()?;
            let mut exporter = Exporter {
                filter: ExportFilter::new(transaction, options.allowed_patterns, &outer_ignores)?,
                transaction: transaction.reborrow(),
                bundle: &bundle,
                options,
                response_cutoff: now() - to_nanos(RESPONSE_EXPORT_WINDOW),
            };
            exporter.export_history()?;
            exporter.export_files()?;
            let mut rows = bundle.export_index_rows()?;
            rows.extend(bundle.export_history_rows()?);
            Ok(rows)
        })?;
        let states = rows.iter().flat_map(Row::file_states).collect();
        append_delta(self, store, options.log_length, rows, states)?;
        Ok(())
    }
}

/// Copies rows from the workspace's journal to the temporary journal `bundle`.
struct Exporter<'a> {
    transaction: Transaction<'a>,
    bundle: &'a Journal,
    filter: ExportFilter,
    options: &'a ExportOptions<'a>,
    /// The responses of operations that started after this time are exported.
    response_cutoff: UnixNanos,
}

impl Exporter<'_> {
    fn export_history(&mut self) -> Result<()> {
        let source = self.transaction.journal;
        let bundle = self.bundle;
        bundle.insert_origin(source.get_revision(TreeId::LIVE)?)?;
        // A call that started and was lost has no entry, and must not run again elsewhere.
        bundle.copy_unfinished_operations(source, self.response_cutoff)?;

        for mut entry in source.list_session_entries(self.options.session)? {
            bundle.copy_entry(source, entry.id)?;
            let mut omitted = self.export_changes(&entry)?;
            if bundle.copy_toggles(source, entry.id)? > 0 && omitted.is_empty() {
                omitted.insert("its effect on other sessions' work".to_owned());
            }
            if let Some(operation) = &entry.operation {
                // A response shows the entry's diff, so it is exported only with all the changes.
                let response = if omitted.is_empty() {
                    source.find_recent_response(operation, self.response_cutoff)?
                } else {
                    None
                };
                let response = response.and_then(|response| redact_response(&entry, response));
                bundle.put_exported_operation(operation, entry.time, response.as_deref())?;
            }
            if !omitted.is_empty() {
                record_omitted_changes(&mut entry.metadata, omitted);
                bundle.update_metadata(&entry)?;
            }
        }
        Ok(bundle.mark_branch_entries_foreign()?)
    }

    /// Exports the changes of `entry`. Returns the paths whose changes the filter omitted.
    fn export_changes(&mut self, entry: &JournalEntry) -> Result<BTreeSet<String>> {
        let mut omitted = BTreeSet::new();
        for mut change in self.transaction.journal.list_changes(entry.id)? {
            let edit = &mut change.edit;
            let kind = PathKind::from_is_directory(edit.is_directory_only());
            if !self.filter.includes(&edit.path, kind) {
                if !git::is_hidden_from_diff(&edit.path) {
                    omitted.insert(edit.path.to_string());
                }
                continue;
            }
            self.redact_file(&edit.path, &mut edit.before)?;
            self.redact_file(&edit.path, &mut edit.after)?;
            self.bundle.insert_exported_change(&change, entry.time)?;
        }
        Ok(omitted)
    }

    /// Exports the live tree's index. Must follow [`Self::export_history`].
    fn export_files(&mut self) -> Result<()> {
        let source = self.transaction.journal;
        let bundle = self.bundle;
        let export_path = |path: &RelPath, state| {
            bundle.put_index_entry(TreeId::LIVE, path, &IndexEntry::unverified(state))
        };
        let objects = ObjectDirectories::from_changes(&bundle.list_tree_changes(TreeId::LIVE)?);
        // An omitted directory is exported after all if one of its descendants is.
        let mut omitted_directories = BTreeMap::new();
        let mut cursor = RelPath::default();
        while let Some(page) = source.read_index_page(TreeId::LIVE, &mut cursor)? {
            for (path, IndexEntry { mut state, .. }) in page {
                // A change to one ref can be interpreted only together with the other refs.
                let is_needed = self.options.include_files
                    || affects_checkout(&path)
                    || objects.contains_object(&path);
                let kind = PathKind::from_is_directory(is_directory(&state));
                if !is_needed || !self.filter.includes(&path, kind) {
                    if kind == PathKind::Directory {
                        omitted_directories.insert(path, state);
                    }
                    continue;
                }
                for ancestor in path.ancestors() {
                    if let Some(state) = omitted_directories.remove(&ancestor) {
                        export_path(&ancestor, state)?;
                    }
                }
                self.redact_file(&path, &mut state)?;
                export_path(&path, state)?;
            }
        }
        Ok(())
    }

    /// Replaces the `state` of a git configuration or log with one that has no credentials.
    fn redact_file(&mut self, path: &RelPath, state: &mut Option<FileState>) -> Result<()> {
        if let Some(kind @ (GitFileKind::Config | GitFileKind::Log | GitFileKind::Reftable)) =
            git::classify_path(path)
            && let Some(state) = state
            && state.kind == FileKind::File
        {
            let mut blobs = self.transaction.blobs();
            let content = redact_credentials(&blobs.read(state)?, kind);
            *state = FileState::file(state.mode, content);
            blobs.put([&*state])?;
        }
        Ok(())
    }
}

/// Returns the exportable form of the `response` to `entry`. Only a turn's has command output.
fn redact_response(entry: &JournalEntry, response: Vec<u8>) -> Option<Vec<u8>> {
    match entry.kind {
        Some(TransactionKind::Turn) => redact_command_output(&response),
        _ => Some(response),
    }
}

/// Lists the `omitted` paths as irreversible effects, and removes whatever could reveal their
/// content.
fn record_omitted_changes(metadata: &mut EntryMetadata, omitted: BTreeSet<String>) {
    metadata.paths.retain(|path| !omitted.contains(path));
    // A command line may contain the text that it wrote.
    metadata.commands.clear();
    metadata.unrecorded.clear();
    let effects = omitted.into_iter().map(|what| IrreversibleEffect {
        what,
        reason: "it stayed on the device: roll back again once the session is there".to_owned(),
    });
    metadata.irreversible_effects = truncate_effects(effects.collect(), MAX_LISTED_PATHS);
}
