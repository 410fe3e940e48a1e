//! `file.patch` for a `*** Begin Patch` block, the format of OpenAI's `apply_patch` tool.

use ara_history::{RelPath, StagingArea};
use ara_proto::Result;
use ara_proto::command::file::PatchResult;
use ara_proto::secret::Mask;

use super::error::PatchError;
use super::files::create_file;
use super::hunks::{Hunk, apply_hunks};
use super::resolve_writable;
use crate::permissions::WritePermissions;

const BEGIN_MARKER: &str = "*** Begin Patch";
const END_MARKER: &str = "*** End Patch";

enum FileChange<'a> {
    Add {
        path: &'a str,
        content: String,
    },
    Delete {
        path: &'a str,
    },
    Update {
        path: &'a str,
        new_path: Option<&'a str>,
        hunks: Vec<Hunk>,
    },
}

pub fn is_patch_block(diff: &str) -> bool {
    diff.trim_start().starts_with(BEGIN_MARKER)
}

pub fn apply_patch_block(
    permissions: &WritePermissions,
    mask: &Mask,
    staging: &mut StagingArea,
    diff: &str,
) -> Result<PatchResult> {
    let mut paths = Vec::new();
    for change in parse_block(diff)? {
        paths.push(stage_change(permissions, mask, staging, change)?.to_string());
    }
    Ok(PatchResult { paths })
}

/// Returns the path that `change` leaves or deletes.
fn stage_change(
    permissions: &WritePermissions,
    mask: &Mask,
    staging: &mut StagingArea,
    change: FileChange,
) -> Result<RelPath> {
    match change {
        FileChange::Add { path, content } => {
            let path = resolve_writable(permissions, staging, path, "file.patch")?;
            create_file(staging, &path, content.into_bytes())?;
            Ok(path)
        }
        FileChange::Delete { path } => {
            let entry = staging.resolve_path_nofollow(path)?;
            if staging.get_kind(&entry)? == Some(ara_history::FileKind::Directory) {
                return Err(PatchError::DeletesDirectory(entry.to_string()).into());
            }
            staging.remove(&entry)?;
            Ok(entry)
        }
        FileChange::Update {
            path,
            new_path,
            hunks,
        } => {
            let target = resolve_writable(permissions, staging, path, "file.patch")?;
            let patched = apply_hunks(&target, &staging.read_file(&target)?, &hunks, mask)?;
            staging.write_file(&target, patched)?;
            let Some(new_path) = new_path.filter(|new_path| *new_path != path) else {
                return Ok(target);
            };
            let source = staging.resolve_path_nofollow(path)?;
            Ok(staging.rename(&source, new_path)?)
        }
    }
}

fn parse_block(diff: &str) -> Result<Vec<FileChange<'_>>, PatchError> {
    let body = diff
        .trim()
        .strip_suffix(END_MARKER)
        .ok_or(PatchError::IncompleteBlock)?;
    let mut changes = Vec::new();
    for (line, number) in body.lines().zip(1..).skip(1) {
        if let Some(change) = parse_file_header(line) {
            changes.push(change);
        } else if changes
            .last_mut()
            .and_then(|change| change.add_line(line))
            .is_none()
            && !line.is_empty()
        {
            let text = line.to_owned();
            return Err(PatchError::InvalidBlockLine { number, text });
        }
    }
    for change in &mut changes {
        if let FileChange::Update { hunks, .. } = change {
            hunks.retain(has_lines);
            hunks.iter_mut().for_each(finish_hunk);
        }
    }
    if changes.is_empty() {
        return Err(PatchError::IncompleteBlock);
    }
    Ok(changes)
}

fn parse_file_header(line: &str) -> Option<FileChange<'_>> {
    let (keyword, path) = line.strip_prefix("*** ")?.split_once(": ")?;
    let path = path.trim();
    match keyword {
        "Add File" => Some(FileChange::Add {
            path,
            content: String::new(),
        }),
        "Delete File" => Some(FileChange::Delete { path }),
        "Update File" => Some(FileChange::Update {
            path,
            new_path: None,
            hunks: vec![Hunk::default()],
        }),
        _ => None,
    }
}

impl<'a> FileChange<'a> {
    /// Returns `None` if `line` is not valid in this change.
    fn add_line(&mut self, line: &'a str) -> Option<()> {
        match self {
            Self::Add { content, .. } => content.extend([
                line.strip_prefix('+').or(line.is_empty().then_some(""))?,
                "\n",
            ]),
            Self::Delete { .. } => return None,
            Self::Update {
                new_path, hunks, ..
            } => match line.strip_prefix("*** Move to: ") {
                Some(path) => *new_path = Some(path.trim()),
                None => add_hunk_line(hunks, line)?,
            },
        }
        Some(())
    }
}

fn add_hunk_line(hunks: &mut Vec<Hunk>, line: &str) -> Option<()> {
    if let Some(header) = line.strip_prefix("@@") {
        // Consecutive headers narrow down one hunk: a class, then its method.
        if has_lines(hunks.last()?) {
            hunks.push(Hunk::default());
        }
        let hunk = hunks.last_mut()?;
        // A model may write a unified diff's header here.
        if let Some(ranges) = header.strip_prefix(" -")
            && let Some(Ok(start)) = ranges.split([',', ' ']).next().map(str::parse)
        {
            hunk.declared_start = Some(start);
        } else if let anchor = header.trim().trim_suffix("@@").trim()
            && !anchor.is_empty()
        {
            hunk.anchors.push(anchor.to_owned());
        }
        return Some(());
    }
    let hunk = hunks.last_mut()?;
    if line.trim_end() == "*** End of File" {
        hunk.is_at_end = true;
        return Some(());
    }
    // An empty line is context that has lost its space.
    let (marker, text) = if line.is_empty() {
        (" ", "")
    } else {
        line.split_at_checked(1)?
    };
    if !matches!(marker, " " | "-" | "+") {
        return None;
    }
    if marker != "+" {
        hunk.old_text.extend([text, "\n"]);
    }
    if marker != "-" {
        hunk.new_text.extend([text, "\n"]);
    }
    Some(())
}

fn has_lines(hunk: &Hunk) -> bool {
    !hunk.old_text.is_empty() || !hunk.new_text.is_empty()
}

fn finish_hunk(hunk: &mut Hunk) {
    // An empty line after other context may only separate this hunk from the next header.
    while hunk.old_text.ends_with("\n\n") && hunk.new_text.ends_with("\n\n") && !hunk.is_at_end {
        hunk.old_text.pop();
        hunk.new_text.pop();
    }
    // An insertion without a position appends.
    hunk.is_at_end |=
        hunk.old_text.is_empty() && hunk.anchors.is_empty() && hunk.declared_start.is_none();
}
