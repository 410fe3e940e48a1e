//! The lines that precede a file's hunks in git's diff format.

use std::fmt::Write;

use crate::file_state::{FileKind, FileState};
use crate::path::RelPath;

const GIT_SYMLINK_MODE: u32 = 0o120_000;
const GIT_REGULAR_FILE_TYPE: u32 = 0o100_000;

/// The old and new versions of a file or symlink. `None` is a version that does not exist.
#[derive(Clone, Copy)]
pub(super) struct FilePair<'a> {
    pub old_path: &'a RelPath,
    pub new_path: &'a RelPath,
    pub old: Option<&'a FileState>,
    pub new: Option<&'a FileState>,
}

impl FilePair<'_> {
    /// Returns whether both versions exist and differ at most in path and mode.
    pub fn has_same_content(&self) -> bool {
        self.old
            .zip(self.new)
            .is_some_and(|(old, new)| old.has_same_content(new))
    }

    /// Formats the `diff --git` line and the mode and rename lines.
    pub fn format_header(&self) -> String {
        let mut header = format!(
            "diff --git {} {}\n",
            quote_path("a/", self.old_path),
            quote_path("b/", self.new_path)
        );
        header += &match (self.old.map(get_git_mode), self.new.map(get_git_mode)) {
            (None, Some(new)) => format!("new file mode {new:o}\n"),
            (Some(old), None) => format!("deleted file mode {old:o}\n"),
            (Some(old), Some(new)) if old != new => format!("old mode {old:o}\nnew mode {new:o}\n"),
            _ => String::new(),
        };
        if self.old_path != self.new_path {
            header += &format!(
                "similarity index 100%\nrename from {}\nrename to {}\n",
                quote_path("", self.old_path),
                quote_path("", self.new_path)
            );
        }
        header
    }

    /// Formats the `---` and `+++` lines.
    pub fn format_labels(&self) -> String {
        let [old_label, new_label] = self.format_names().map(|mut name| {
            // Git appends a tab to a name that contains a space, so that `patch` finds its end.
            if name.contains(' ') {
                name.push('\t');
            }
            name
        });
        format!("--- {old_label}\n+++ {new_label}\n")
    }

    /// Returns the old and new names, with `/dev/null` for a version that does not exist.
    pub fn format_names(&self) -> [String; 2] {
        let format_name = |state: Option<&FileState>, prefix, path| match state {
            Some(_) => quote_path(prefix, path),
            None => "/dev/null".to_owned(),
        };
        [
            format_name(self.old, "a/", self.old_path),
            format_name(self.new, "b/", self.new_path),
        ]
    }
}

fn get_git_mode(state: &FileState) -> u32 {
    if state.kind == FileKind::Symlink {
        GIT_SYMLINK_MODE
    } else {
        GIT_REGULAR_FILE_TYPE | state.mode
    }
}

/// Quotes `prefix` and `path` as git does, so that a file name cannot forge a line of the diff.
fn quote_path(prefix: &str, path: &RelPath) -> String {
    let needs_escape = |byte: u8| byte.is_ascii_control() || byte == b'"' || byte == b'\\';
    if let Ok(name) = str::from_utf8(path.as_bytes())
        && !name.bytes().any(needs_escape)
    {
        return format!("{prefix}{name}");
    }
    let mut quoted = format!("\"{prefix}");
    for &byte in path.as_bytes() {
        if byte.is_ascii() && !needs_escape(byte) {
            quoted.push(char::from(byte));
        } else {
            let _ = write!(quoted, "\\{byte:03o}");
        }
    }
    quoted.push('"');
    quoted
}
