//! The arguments and results of `file.*`.

use crate::is_default;

request_types! {
    /// Creates or replaces a file, and any directories above it. To change part of a file, or to remove
    /// its byte order mark, use `file.edit`.
    pub struct Write {
        /// Relative to the project's root.
        #[serde(alias = "file_path")]
        pub path: String,
        /// The file's text. A byte order mark that the file had is kept.
        pub content: Option<String>,
        /// The file's exact bytes, instead of `content`.
        pub base64: Option<String>,
    }

    /// Replaces exact text in a file. Every other byte stays, and new lines take the file's line ending.
    pub struct Edit {
        /// Relative to the project's root.
        #[serde(alias = "file_path")]
        pub path: String,
        /// The text to replace, whitespace included. It must occur once, unless `all` is set.
        #[serde(alias = "old_string", alias = "old_str", alias = "oldText")]
        pub old: String,
        /// The replacement text.
        #[serde(alias = "new_string", alias = "new_str", alias = "newText")]
        pub new: String,
        /// Replace every occurrence.
        #[serde(default, alias = "replace_all")]
        pub all: bool,
    }

    /// Applies a unified diff, which may add, change, rename and delete several files.
    pub struct Patch {
        /// As `git diff` or `diff -u` prints it, or a `*** Begin Patch` block. A hunk whose old lines occur once may begin with a bare `@@`.
        #[serde(alias = "patch", alias = "input")]
        pub diff: String,
    }

    /// Renames a file or directory. It never replaces what is at `to`.
    pub struct Move {
        /// The current path.
        pub from: String,
        /// The new path.
        pub to: String,
    }

    /// Deletes a file, a link, or a directory with all that it holds.
    pub struct Delete {
        /// Relative to the project's root.
        pub path: String,
    }

    /// Reads a file, or some `lines` from a `line` on. `offset` and `limit` count bytes. Text comes as `content`,
    /// anything else as `base64`. If `truncated`, continue from `line: nextLine` or `offset: next`.
    #[derive(Default)]
    pub struct Read {
        /// Relative to the project's root.
        #[serde(alias = "file_path")]
        pub path: String,
        /// The line to start at, counting from 1.
        pub line: Option<u64>,
        /// The most lines to return.
        pub lines: Option<u64>,
        /// The byte to start at, instead of `line`. Default: 0.
        pub offset: Option<u64>,
        /// The most bytes to return. Default: 2 MiB; at most 16 MiB.
        pub limit: Option<u64>,
    }

    /// Lists the project's files in order, without what git would ignore. For an overview, pass `depth`.
    #[derive(Default)]
    pub struct List {
        /// Only in this directory, which may be one that git ignores.
        pub path: Option<String>,
        /// Only paths that match, such as `src/**/*.rs`, or after `!` those that do not. A pattern without `/`
        /// matches in any directory.
        pub glob: Option<String>,
        /// Go only this many levels down, and list the directories there. 1 is like `ls`.
        pub depth: Option<usize>,
        /// The `cursor` of the previous page.
        pub cursor: Option<String>,
        /// The most files to return. Default: 1,000.
        pub limit: Option<usize>,
    }

    /// Finds lines that match a regular expression, in files that git would not ignore.
    pub struct Search {
        /// In ripgrep's syntax.
        pub pattern: String,
        /// Only in this file or directory, which may be one that git ignores.
        pub path: Option<String>,
        /// Only in paths that match, such as `*.rs` or `!tests/**`.
        pub glob: Option<String>,
        /// Match letters of either case.
        #[serde(default)]
        pub ignore_case: bool,
        /// Also give this many lines before and after each, marked as `context`. At most 100.
        pub context: Option<usize>,
        /// The `cursor` of the previous page.
        pub cursor: Option<String>,
        /// The most lines to return. Default: 200.
        pub limit: Option<usize>,
    }
}

impl Patch {
    /// Lists the paths that the diff's headers name without quoting. Only the worker parses it all.
    pub fn list_paths(&self) -> impl Iterator<Item = &str> {
        let line_pairs = self.diff.lines().zip(self.diff.lines().skip(1));
        let unified_paths = line_pairs.filter_map(|(old_header, new_header)| {
            let old_path = parse_header_path(old_header, "--- ")?.trim_prefix("a/");
            match parse_header_path(new_header, "+++ ")? {
                "/dev/null" => Some(old_path),
                new_path => Some(new_path.trim_prefix("b/")),
            }
        });
        let block_paths = self.diff.lines().filter_map(|line| {
            let (keyword, path) = line.strip_prefix("*** ")?.split_once(": ")?;
            ["Add File", "Update File", "Delete File", "Move to"]
                .contains(&keyword)
                .then(|| path.trim())
        });
        unified_paths.chain(block_paths)
    }
}

fn parse_header_path<'a>(line: &'a str, marker: &str) -> Option<&'a str> {
    line.strip_prefix(marker)?.split('\t').next()
}

result_types! {
    /// The result of `file.write`.
    pub struct WriteResult {
        pub path: String,
        /// In bytes.
        pub size: usize,
    }

    /// The result of `file.edit`.
    pub struct EditResult {
        pub path: String,
        /// The number of occurrences that were replaced.
        pub replaced: usize,
    }

    /// The result of `file.patch`.
    pub struct PatchResult {
        pub paths: Vec<String>,
    }

    /// The result of `file.move`.
    pub struct MoveResult {
        pub from: String,
        pub to: String,
    }

    /// The result of `file.delete`.
    pub struct DeleteResult {
        pub path: String,
    }
}

string_enum! {
    pub enum EntryKind {
        File,
        Link,
        #[serde(rename = "folder")]
        Directory,
    }
}

response_types! {
    /// The result of `file.read`.
    #[derive(Default)]
    pub struct ReadResult {
        #[serde(skip_serializing_if = "Option::is_none")]
        pub content: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub base64: Option<String>,
        /// The size of the whole file, in bytes.
        pub size: u64,
        #[serde(default, skip_serializing_if = "is_default")]
        pub truncated: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub next: Option<u64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub next_line: Option<u64>,
        /// Whether these lines are not UTF-8, so that `content` has U+FFFD in place of some bytes.
        #[serde(default, skip_serializing_if = "is_default")]
        pub lossy: bool,
        /// Whether asterisks replace a secret in the file.
        #[serde(default, skip_serializing_if = "is_default")]
        pub masked: bool,
        /// Whether the file is UTF-16. `content` is then decoded, and `next` counts its UTF-8 bytes.
        #[serde(default, skip_serializing_if = "is_default")]
        pub utf16: bool,
        /// The path of the file that was read, if only an equivalent of the requested name exists.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub path: Option<String>,
    }

    /// The result of `file.list`.
    pub struct ListResult {
        pub files: Vec<ListEntry>,
        pub truncated: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub cursor: Option<String>,
    }

    pub struct ListEntry {
        pub path: String,
        pub kind: EntryKind,
        pub size: u64,
    }

    /// The result of `file.search`.
    pub struct SearchResult {
        pub matches: Vec<SearchMatch>,
        pub truncated: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub cursor: Option<String>,
        /// The reason why there may be no matches: no file was searched, or some were skipped.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub note: Option<String>,
    }

    pub struct SearchMatch {
        pub path: String,
        pub line: u64,
        pub text: String,
        /// Whether this line does not match, but is near one that does.
        #[serde(default, skip_serializing_if = "is_default")]
        pub context: bool,
    }
}
