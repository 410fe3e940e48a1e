//! Read, Edit and Write, served by the worker. The types are those of Claude Code's own tools.

use std::path::PathBuf;

use ara_proto::change::ChangeKind;
use ara_proto::command::{file, history};
use ara_proto::method::work::ApplyResponse;
use ara_proto::{Code, Error, Result};
use serde::{Deserialize, Serialize};

use crate::session::{AgentSession, format_notice};

/// The most text that one Read returns, which is about the client's limit of 25,000 tokens.
const MAX_READ_BYTES: u64 = 100_000;
/// The files that the client decodes itself.
const MEDIA_EXTENSIONS: &[&str] = &["gif", "jpeg", "jpg", "pdf", "png", "webp"];

#[derive(Deserialize)]
pub struct ReadInput {
    pub file_path: PathBuf,
    /// The first line, counting from 1.
    offset: Option<u64>,
    /// The most lines.
    limit: Option<u64>,
}

#[derive(Deserialize)]
pub struct EditInput {
    pub file_path: PathBuf,
    old_string: String,
    new_string: String,
    #[serde(default)]
    replace_all: bool,
}

#[derive(Deserialize)]
pub struct WriteInput {
    pub file_path: PathBuf,
    content: String,
}

#[derive(Serialize)]
#[serde(tag = "type", content = "file")]
pub enum ReadOutput {
    #[serde(rename = "text", rename_all = "camelCase")]
    Text {
        file_path: PathBuf,
        content: String,
        num_lines: u64,
        start_line: u64,
        total_lines: u64,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WriteOutput {
    file_path: PathBuf,
    structured_patch: Vec<Hunk>,
    /// Always null: the client shows the patch instead.
    original_file: (),
    user_modified: bool,
    #[serde(flatten)]
    operation: Operation,
}

#[derive(Serialize)]
#[serde(
    tag = "type",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
enum Operation {
    Create {
        content: String,
    },
    Update {
        content: String,
    },
    #[serde(untagged)]
    Edit {
        old_string: String,
        new_string: String,
        replace_all: bool,
    },
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Hunk {
    old_start: u64,
    old_lines: u64,
    new_start: u64,
    new_lines: u64,
    lines: Vec<String>,
}

/// Reads a text file. Returns `None` for an image or a PDF that the session may read.
pub async fn read_file(session: &AgentSession, input: ReadInput) -> Result<Option<ReadOutput>> {
    let extension = input
        .file_path
        .extension()
        .unwrap_or_default()
        .to_ascii_lowercase();
    let is_media = MEDIA_EXTENSIONS.iter().any(|media| extension == *media);
    let start_line = input.offset.unwrap_or(1).max(1);
    let query = file::Read {
        path: session.to_project_path(&input.file_path),
        line: (!is_media).then_some(start_line),
        lines: input.limit,
        limit: Some(MAX_READ_BYTES),
        ..file::Read::default()
    };
    let result: file::ReadResult = session.query(query).await?;
    if is_media {
        return Ok(None);
    }
    let Some(content) = result.content else {
        return Err(
            Error::new(Code::BadArguments, "`file_path` is not a text file")
                .with_hint("Inspect it with Bash"),
        );
    };
    let mut content = content.replace("\r\n", "\n");
    let num_lines = content.lines().count() as u64;
    if result.truncated && input.limit.is_none_or(|limit| num_lines < limit) {
        let next_line = start_line + num_lines;
        content += &format!("[Truncated. Continue with offset={next_line}]");
    } else if result.truncated {
        content.pop();
    }
    Ok(Some(ReadOutput::Text {
        file_path: input.file_path,
        content,
        num_lines,
        start_line,
        // The worker does not count the lines after those that it returns.
        total_lines: start_line - 1 + num_lines + u64::from(result.truncated),
    }))
}

/// Returns the tool's output, and the turn's notices.
pub async fn edit_file(
    session: &AgentSession,
    input: EditInput,
) -> Result<(WriteOutput, Vec<String>)> {
    let path = session.to_project_path(&input.file_path);
    // The client accepts an empty `old_string` only for a file that is missing or empty.
    let response = if input.old_string.is_empty() {
        session.apply(build_write(path, &input.new_string)).await?
    } else {
        let edit = file::Edit {
            path,
            old: input.old_string.clone(),
            new: input.new_string.clone(),
            all: input.replace_all,
        };
        session.apply(edit).await?
    };
    let operation = Operation::Edit {
        old_string: input.old_string,
        new_string: input.new_string,
        replace_all: input.replace_all,
    };
    Ok(build_output(session, input.file_path, operation, &response).await)
}

/// Returns the tool's output, and the turn's notices.
pub async fn write_file(
    session: &AgentSession,
    WriteInput { file_path, content }: WriteInput,
) -> Result<(WriteOutput, Vec<String>)> {
    let path = session.to_project_path(&file_path);
    let response = session.apply(build_write(path, &content)).await?;
    let is_new = response
        .changes
        .iter()
        .any(|change| change.kind == ChangeKind::Added);
    let operation = if is_new {
        Operation::Create { content }
    } else {
        Operation::Update { content }
    };
    Ok(build_output(session, file_path, operation, &response).await)
}

fn build_write(path: String, content: &str) -> file::Write {
    file::Write {
        path,
        content: Some(content.to_owned()),
        base64: None,
    }
}

async fn build_output(
    session: &AgentSession,
    file_path: PathBuf,
    operation: Operation,
    response: &ApplyResponse,
) -> (WriteOutput, Vec<String>) {
    let diff = match operation {
        Operation::Create { .. } => None,
        _ => fetch_diff(session, response).await,
    };
    let output = WriteOutput {
        file_path,
        structured_patch: parse_hunks(&diff.unwrap_or_default()),
        original_file: (),
        user_modified: false,
        operation,
    };
    (output, response.notices.iter().map(format_notice).collect())
}

/// Returns the turn's diff if it is available. The write has succeeded either way.
async fn fetch_diff(session: &AgentSession, response: &ApplyResponse) -> Option<String> {
    let query = history::Show {
        transaction: response.transaction.clone()?,
        path: None,
        cursor: None,
        patch: false,
    };
    let result: history::ShowResult = session.query(query).await.ok()?;
    result
        .changes
        .changes
        .into_iter()
        .find_map(|change| change.diff)
}

fn parse_hunks(diff: &str) -> Vec<Hunk> {
    let mut hunks: Vec<Hunk> = Vec::new();
    for line in diff.lines() {
        if let Some(hunk) = parse_hunk_header(line) {
            hunks.push(hunk);
        } else if let Some(hunk) = hunks.last_mut() {
            hunk.lines.push(line.to_owned());
        }
    }
    hunks
}

/// Parses `@@ -START[,COUNT] +START[,COUNT] @@`.
fn parse_hunk_header(line: &str) -> Option<Hunk> {
    let parse_range = |range: &str| {
        let (start, count) = range.split_once(',').unwrap_or((range, "1"));
        Some((start.parse().ok()?, count.parse().ok()?))
    };
    let (ranges, _) = line.strip_prefix("@@ -")?.split_once(" @@")?;
    let (old_range, new_range) = ranges.split_once(" +")?;
    let (old_start, old_lines) = parse_range(old_range)?;
    let (new_start, new_lines) = parse_range(new_range)?;
    Some(Hunk {
        old_start,
        old_lines,
        new_start,
        new_lines,
        lines: Vec::new(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_diff_becomes_hunks_without_its_header() {
        let expected = Hunk {
            old_start: 3,
            old_lines: 1,
            new_start: 3,
            new_lines: 2,
            lines: vec!["-a".to_owned(), "+b".to_owned(), "+c".to_owned()],
        };
        let diff = "--- a/f\n+++ b/f\n@@ -3 +3,2 @@ fn f\n-a\n+b\n+c\n";
        assert_eq!(parse_hunks(diff), [expected]);
    }
}
