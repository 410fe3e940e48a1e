//! Masking of the results of commands and queries.

use ara_proto::command::{CommandResult, file, history, process, scene};
use ara_proto::secret::Mask;

use super::Redact;

impl Redact for CommandResult {
    fn redact(&mut self, mask: &Mask) {
        match self {
            Self::Skipped => {}
            Self::FileWrite(result) => result.redact(mask),
            Self::FileEdit(result) => result.redact(mask),
            Self::FilePatch(result) => result.redact(mask),
            Self::FileMove(result) => result.redact(mask),
            Self::FileDelete(result) => result.redact(mask),
            Self::Process(result) => result.redact(mask),
            Self::ProcessWrite(result) => result.redact(mask),
            Self::SceneCreate(result) => result.redact(mask),
            Self::Entity(result) => result.redact(mask),
            Self::EntityDelete(result) => result.redact(mask),
        }
    }
}

impl_redact! {
    file::WriteResult { mask: [path], keep: [size] }
    file::EditResult { mask: [path], keep: [replaced] }
    file::PatchResult { mask: [paths], keep: [] }
    file::MoveResult { mask: [from, to], keep: [] }
    file::DeleteResult { mask: [path], keep: [] }
    // A secret may itself be the base64 encoding of a file.
    file::ReadResult {
        mask: [content, base64, path],
        keep: [size, truncated, next, next_line, lossy, masked, utf16]
    }
    file::ListResult { mask: [files], keep: [truncated, cursor] }
    file::ListEntry { mask: [path], keep: [kind, size] }
    file::SearchResult { mask: [matches, note], keep: [truncated, cursor] }
    file::SearchMatch { mask: [path, text], keep: [line, context] }

    process::ProcessResult {
        mask: [stdout, stderr, denials, note],
        keep: [status, exit_code, process, truncated]
    }
    process::Denial { mask: [what, scope, fix], keep: [] }
    process::ProcessOutput {
        mask: [stdout, stderr, note],
        keep: [status, exit_code, cursor, more, dropped]
    }
    process::WriteResult { mask: [output], keep: [process, truncated] }
    process::ListResult { mask: [processes], keep: [] }
    process::ProcessInfo { mask: [command], keep: [id, status, exit_code, background, started_at] }

    scene::CreateResult { mask: [], keep: [id] }
    // An entity's id is a key in the user's document, and can be any text.
    scene::EntityResult { mask: [entity], keep: [] }
    scene::DeleteEntityResult { mask: [entity], keep: [deleted] }

    history::ListResult { mask: [transactions], keep: [revision, cursor] }
    history::ShowResult { mask: [transaction, changes], keep: [] }
    history::ScanProgress { mask: [], keep: [done, files, total] }
}
