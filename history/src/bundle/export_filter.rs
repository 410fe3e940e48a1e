//! What may leave a device: files that git does not ignore, and those that the owner has allowed.
//! Git's configuration and recorded responses are redacted first.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ara_git::{
    IgnoreCache, IgnoreRules, IgnoreStack, Index, OuterIgnores, PathKind, Reflog, Reftable,
    ReftableSections, find_work_tree,
};
use ara_proto::method::work::ApplyResponse;
use bstr::ByteSlice;

use crate::error::{Error, Result};
use crate::file_state::FileKind;
use crate::git::{self, GitFileKind};
use crate::history::History;
use crate::journal::TreeId;
use crate::path::RelPath;
use crate::state::Transaction;

/// These files count as ignored whatever the ignore rules say, even in a project without git.
const SECRET_PATTERNS: &[u8] = b".env\n.env.*\n!.env.example\n!.env.sample\n!.env.template";
/// A git setting whose key contains one of these may hold a credential.
const CREDENTIAL_KEYS: [&str; 4] = ["extraheader", "pass", "token", "helper"];

/// Returns `core.excludesFile` for the repository in a directory. Only git knows every source of
/// that setting.
pub type ExcludesFileLookup<'a> = &'a dyn Fn(&Path) -> Option<PathBuf>;

pub(super) struct ExportFilter {
    allowed: IgnoreRules,
    git_index: Index,
    /// Reads the recorded ignore files, by path.
    ignores: IgnoreCache<HashMap<PathBuf, Vec<u8>>>,
    secrets: IgnoreStack,
}

impl ExportFilter {
    pub fn new(
        transaction: &mut Transaction,
        allowed_patterns: &[String],
        outer_ignores: &OuterIgnores,
    ) -> Result<Self> {
        let journal = transaction.journal;
        let mut ignore_files = HashMap::new();
        for (path, state) in journal.list_ignore_files()? {
            if state.kind == FileKind::File {
                let content = transaction.blobs().read(&state)?.to_vec();
                ignore_files.insert(path.as_path().to_owned(), content);
            }
        }
        let allowed = IgnoreRules::from_patterns(allowed_patterns).map_err(|source| {
            Error::InvalidPattern {
                table: "cloud",
                source,
            }
        })?;
        let index_state = journal.get_file_state(TreeId::LIVE, &RelPath::new(".git/index"))?;
        let git_index = git::read_index(&mut transaction.blobs(), &index_state)?;

        let root = Path::new("");
        let global = IgnoreStack::default().push(root, &IgnoreRules::read_global());
        Ok(Self {
            allowed,
            git_index: git_index.unwrap_or_default(),
            ignores: IgnoreCache::new(ignore_files, root, outer_ignores.push_onto(&global)),
            secrets: IgnoreStack::default().push(root, &IgnoreRules::parse([SECRET_PATTERNS])),
        })
    }

    pub fn includes(&self, path: &RelPath, kind: PathKind) -> bool {
        if let Some(git_directory) = git::find_git_directory(path)
            && let Some(work_tree) = git_directory.parent()
        {
            let git_kind = git::classify_path(path);
            // Git's `store` credential helper is commonly pointed at such a file.
            let is_credential_store = path.file_name().ends_with(b"credentials")
                && git_kind == Some(GitFileKind::Other)
                && kind == PathKind::File;
            let is_machine_specific =
                git_kind == Some(GitFileKind::Transient) || git::is_worktree_metadata(path);
            return !is_credential_store
                && !is_machine_specific
                && self.includes(&work_tree, PathKind::Directory);
        }
        if path.is_root() || self.git_index.contains_path(path.as_bytes()) {
            return true;
        }
        let path = path.as_path();
        let is_ignored =
            self.secrets.is_excluded(path, kind) || self.ignores.is_excluded(path, kind);
        !is_ignored || self.allowed.is_ignored_with_parents(path, kind)
    }
}

/// Loads the ignore rules that are not among the project's files, including the excludes file of
/// the project's repository and of each nested one. Calls `find_excludes_file` without the lock.
pub(super) fn load_outer_ignores(
    history: &History,
    find_excludes_file: ExcludesFileLookup,
) -> Result<OuterIgnores> {
    let root = &history.get_live_root()?.path;
    let git_paths =
        history.transact(|transaction| Ok(transaction.journal.list_nested_git_paths()?))?;
    let mut work_trees: Vec<_> = git_paths
        .iter()
        .filter_map(RelPath::parent)
        .map(|work_tree| root.join(work_tree.as_path()))
        .collect();
    work_trees.extend(find_work_tree(root).map(Path::to_owned));

    let mut outer_ignores = OuterIgnores::discover(root);
    for work_tree in work_trees {
        let Some(file) = find_excludes_file(&work_tree) else {
            continue;
        };
        let file = work_tree.join(file);
        if file.is_file() {
            outer_ignores.add_file(&work_tree, file);
        }
    }
    Ok(outer_ignores)
}

/// Returns `None` if the table's logs have no credentials.
fn redact_reftable(content: &[u8]) -> Option<Vec<u8>> {
    let original = Reftable::parse(content, ReftableSections::RefsAndLogs)?;
    let mut table = original.clone();
    for entry in table
        .logs
        .values_mut()
        .flat_map(Reflog::values_mut)
        .flatten()
    {
        entry.message = redact_credentials(&entry.message, GitFileKind::Log);
    }
    if table == original {
        return None;
    }
    table.to_bytes()
}

/// Removes the user information from each URL in a git configuration or log. From a configuration,
/// also removes the settings that may hold a credential.
pub(super) fn redact_credentials(text: &[u8], kind: GitFileKind) -> Vec<u8> {
    if kind == GitFileKind::Reftable {
        return redact_reftable(text).unwrap_or_else(|| text.to_vec());
    }
    let mut redacted = Vec::new();
    for line in text.lines_with_terminator() {
        if kind == GitFileKind::Config && is_credential_setting(line) {
            continue;
        }
        let mut segments = line.split_str("://");
        redacted.extend(segments.next().unwrap_or_default());
        for segment in segments {
            let authority_length = segment.find_byteset("/ \t\n").unwrap_or(segment.len());
            let host_offset = match segment[..authority_length].rfind_byte(b'@') {
                Some(index) => index + 1,
                None => 0,
            };
            redacted.extend(b"://");
            redacted.extend(&segment[host_offset..]);
        }
    }
    redacted
}

fn is_credential_setting(line: &[u8]) -> bool {
    let Some((key, _)) = line.split_once_str("=") else {
        return false;
    };
    let key = key.to_ascii_lowercase();
    CREDENTIAL_KEYS.iter().any(|word| key.contains_str(word))
}

/// Removes command output, which may quote an unexported file, from a turn's JSON `response`.
/// Returns `None` if the response cannot be parsed, so that it is not exported at all.
pub(super) fn redact_command_output(response: &[u8]) -> Option<Vec<u8>> {
    let mut response: ApplyResponse = serde_json::from_slice(response).ok()?;
    for result in &mut response.results {
        result.clear_output();
    }
    serde_json::to_vec(&response).ok()
}

#[cfg(test)]
mod tests {
    use ara_proto::CheckpointId;
    use ara_proto::command::CommandResult;
    use ara_proto::command::process::{ProcessResult, ProcessStatus};

    use super::*;

    #[test]
    fn command_output_is_removed_from_a_response() {
        let result = ProcessResult {
            status: ProcessStatus::Exited,
            stdout: "private".to_owned(),
            ..ProcessResult::default()
        };
        let response = ApplyResponse {
            transaction: None,
            checkpoint: CheckpointId::random(),
            revision: 0,
            results: vec![CommandResult::Process(result)],
            more_changes: 0,
            changes: Vec::new(),
            unrecorded: Vec::new(),
            notices: Vec::new(),
            running: None,
        };
        let redacted = redact_command_output(&serde_json::to_vec(&response).unwrap()).unwrap();
        let redacted: serde_json::Value = serde_json::from_slice(&redacted).unwrap();
        assert_eq!(redacted["results"][0]["stdout"], "");
        assert_eq!(redacted["results"][0]["truncated"], true);
    }

    #[test]
    fn unparsable_response_is_not_exported() {
        let response = br#"{"results": [{"renamed": "private"}]}"#;
        assert_eq!(redact_command_output(response), None);
    }
}
