//! `file.search`.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, io};

use ara_git::PathKind;
use ara_proto::command::file::{self, SearchMatch, SearchResult};
use ara_proto::format::pluralize;
use ara_proto::secret::Mask;
use ara_proto::{BranchId, Code, Error, Result};
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use parking_lot::{Mutex, RwLock};

use super::selection::{Cursor, FileSelection, SelectionArgs};
use crate::open::open_without_symlinks;
use crate::project::Project;
use crate::secrets::mask_reader;
use crate::threads::thread_spawn_error;

const DEFAULT_LINE_COUNT: usize = 200;
const MAX_LINE_COUNT: usize = 10_000;
const MAX_CONTEXT_LINES: usize = 100;
const MAX_THREADS: usize = 12;
const MAX_RETURNED_LINE_CHARS: usize = 500;
/// How many characters precede the match in the excerpt of a longer line.
const LEADING_EXCERPT_CHARS: usize = 200;
const BINARY_PROBE_BYTES: usize = 8 << 10;
const MAX_LISTED_SKIPPED_FILES: usize = 5;
/// A file with a longer line is searched only up to that line.
const MAX_LINE_BYTES: usize = 64 << 20;
const NO_FILES_NOTE: &str = "No file matches `glob`. A pattern with a `/` starts at the \
    project's root, and `path` takes a literal name";

thread_local! {
    /// Each search has its own threads, so this never outlives the search that initialized it.
    static SEARCHER: RefCell<Option<(Searcher, RegexMatcher)>> = const { RefCell::new(None) };
}

pub fn search_files(
    project: &Project,
    branch: Option<&BranchId>,
    mask: &Mask,
    args: &file::Search,
) -> Result<SearchResult> {
    let selection_args = SelectionArgs {
        path: args.path.as_deref(),
        glob: args.glob.as_deref(),
        cursor: args.cursor.as_deref(),
    };
    let search = Search {
        matcher: build_matcher(args)?,
        context_lines: args.context.unwrap_or(0).min(MAX_CONTEXT_LINES),
        selection: FileSelection::new(project, branch, &selection_args)?,
        mask,
        limit: args
            .limit
            .unwrap_or(DEFAULT_LINE_COUNT)
            .clamp(1, MAX_LINE_COUNT),
        lines: RwLock::default(),
        has_visited_file: AtomicBool::new(false),
        skipped_files: Mutex::default(),
    };
    // A separate pool keeps a long search from delaying others. The parallel walker of the `ignore`
    // crate would panic or hang if a thread could not be spawned.
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(rayon::current_num_threads().min(MAX_THREADS))
        .build()
        .map_err(thread_spawn_error)?;
    pool.scope(|scope| search.search_directory(scope, &search.selection.root));

    let mut lines = search.lines.into_inner();
    let mut cursor = None;
    if lines.len() > search.limit {
        cursor = lines.pop_last().map(|(next, _)| next.encode());
    }
    let mut note = None;
    if args.glob.is_some() && !search.has_visited_file.into_inner() {
        note = Some(NO_FILES_NOTE.to_owned());
    } else if lines.is_empty() {
        note = describe_skipped_files(&search.skipped_files.into_inner());
    }
    Ok(SearchResult {
        matches: lines.into_values().collect(),
        truncated: cursor.is_some(),
        cursor,
        note,
    })
}

fn describe_skipped_files(paths: &BTreeSet<PathBuf>) -> Option<String> {
    if paths.is_empty() {
        return None;
    }
    let listed: Vec<_> = paths
        .iter()
        .take(MAX_LISTED_SKIPPED_FILES)
        .map(|path| format!("`{}`", path.display()))
        .collect();
    Some(format!(
        "Skipped {} as binary or unreadable, including {}. To search a binary file, name it as `path`",
        pluralize(paths.len(), "file"),
        listed.join(", ")
    ))
}

/// Returns whether a file that contains a NUL byte is text otherwise, judging by its start.
fn is_mostly_text(file: &File) -> io::Result<bool> {
    let mut buffer = [0; BINARY_PROBE_BYTES];
    let size = file.read_at(&mut buffer, 0)?;
    let bytes = &buffer[..size];
    let has_invalid_utf8 = str::from_utf8(bytes).is_err_and(|error| error.error_len().is_some());
    let nul_count = memchr::memchr_iter(0, bytes).count();
    Ok(!has_invalid_utf8 && nul_count <= 2 + size / 100)
}

/// Returns at most [`MAX_RETURNED_LINE_CHARS`] of `line`, including the start of its first match.
fn extract_excerpt(line: &str, matcher: &RegexMatcher) -> String {
    if let Some((cut_offset, _)) = line.char_indices().nth(MAX_RETURNED_LINE_CHARS)
        && let Ok(Some(found)) = matcher.find(line.as_bytes())
        && found.end() > cut_offset
        && let before_match = &line[..line.floor_char_boundary(found.start())]
        && let Some((start @ 1.., _)) = before_match
            .char_indices()
            .nth_back(LEADING_EXCERPT_CHARS - 1)
    {
        return format!("…{:.*}", MAX_RETURNED_LINE_CHARS - 1, &line[start..]);
    }
    format!("{line:.MAX_RETURNED_LINE_CHARS$}")
}

fn build_matcher(args: &file::Search) -> Result<RegexMatcher> {
    let mut builder = RegexMatcherBuilder::new();
    builder
        .multi_line(true)
        .crlf(true)
        .line_terminator(Some(b'\n'))
        .case_insensitive(args.ignore_case);
    builder.build(&args.pattern).map_err(|error| {
        // The earlier lines quote the pattern as the library rewrote it, which would be confusing.
        let text = error.to_string();
        let cause = text
            .lines()
            .next_back()
            .unwrap_or_default()
            .trim_prefix("error: ");
        let message = format!("`pattern` must be a regular expression for one line: {cause}");
        Error::new(Code::BadArguments, message)
            .at_argument("pattern")
            .with_hint(r"To match one of ( ) [ ] { } . * + ? | ^ $ \ literally, put \ before it")
    })
}

struct Search<'a> {
    matcher: RegexMatcher,
    context_lines: usize,
    selection: FileSelection,
    mask: &'a Mask,
    limit: usize,
    /// The first `limit + 1` lines found so far. The extra one becomes the cursor.
    lines: RwLock<BTreeMap<Cursor, SearchMatch>>,
    has_visited_file: AtomicBool,
    /// The files that were not searched to their end.
    skipped_files: Mutex<BTreeSet<PathBuf>>,
}

impl Search<'_> {
    /// An entry that has disappeared or cannot be read has no matches.
    fn search_directory<'s>(&'s self, scope: &rayon::Scope<'s>, directory: &Path) {
        let Ok(entries) = fs::read_dir(directory) else {
            return;
        };
        for entry in entries.flatten() {
            let kind = match entry.file_type() {
                Ok(file_type) if file_type.is_dir() => PathKind::Directory,
                Ok(file_type) if file_type.is_file() => PathKind::File,
                _ => continue,
            };
            let path = entry.path();
            scope.spawn(move |scope| {
                if self.is_past_full_page(&path) || !self.selection.includes(&path, kind) {
                    return;
                }
                match kind {
                    PathKind::Directory => self.search_directory(scope, &path),
                    PathKind::File => {
                        if !matches!(self.search_file(&path), Ok(FileOutcome::Searched)) {
                            self.skipped_files
                                .lock()
                                .insert(self.selection.to_relative(&path).to_owned());
                        }
                    }
                }
            });
        }
    }

    fn search_file(&self, path: &Path) -> io::Result<FileOutcome> {
        // An unconditional store would make all threads contend for the cache line.
        if !self.has_visited_file.load(Ordering::Relaxed) {
            self.has_visited_file.store(true, Ordering::Relaxed);
        }
        let outcome = self.search_content(path, BinaryDetection::quit(0))?;
        if outcome == FileOutcome::Binary
            && (self.selection.to_relative(path) == self.selection.base_path
                || is_mostly_text(&open_without_symlinks(path)?)?)
        {
            return self.search_content(path, BinaryDetection::none());
        }
        Ok(outcome)
    }

    fn search_content(&self, path: &Path, detection: BinaryDetection) -> io::Result<FileOutcome> {
        // The input is masked, because a match within a secret would confirm a guess at it.
        let reader = mask_reader(self.mask, open_without_symlinks(path)?);
        let mut sink = MatchSink {
            outcome: FileOutcome::Searched,
            search: self,
            path: self.selection.to_relative(path),
        };
        SEARCHER.with_borrow_mut(|slot| {
            let (searcher, matcher) =
                slot.get_or_insert_with(|| (self.build_searcher(), self.matcher.clone()));
            searcher.set_binary_detection(detection);
            searcher.search_reader(&*matcher, reader, &mut sink)
        })?;
        Ok(sink.outcome)
    }

    fn build_searcher(&self) -> Searcher {
        SearcherBuilder::new()
            .heap_limit(Some(MAX_LINE_BYTES))
            .before_context(self.context_lines)
            .after_context(self.context_lines)
            .build()
    }

    /// Returns whether the page is already full of lines that sort before `absolute_path`.
    fn is_past_full_page(&self, absolute_path: &Path) -> bool {
        let path = self.selection.to_relative(absolute_path);
        let lines = self.lines.read();
        lines.len() > self.limit
            && lines
                .last_key_value()
                .is_some_and(|(last, _)| last.path.as_path() < path)
    }
}

/// Collects the lines of one file.
struct MatchSink<'a> {
    search: &'a Search<'a>,
    path: &'a Path,
    outcome: FileOutcome,
}

#[derive(PartialEq, Eq)]
enum FileOutcome {
    Searched,
    /// The search stopped at a NUL byte.
    Binary,
}

#[derive(PartialEq, Eq)]
enum LineKind {
    Match,
    Context,
}

impl MatchSink<'_> {
    /// Returns whether a later line of this file could still be on the page.
    fn add_line(&self, line_number: Option<u64>, bytes: &[u8], kind: LineKind) -> bool {
        let cursor = Cursor {
            path: self.path.to_owned(),
            line: line_number.unwrap_or_default(),
        };
        if cursor < self.search.selection.start {
            return true;
        }
        let text = self
            .search
            .mask
            .mask_text(String::from_utf8_lossy(bytes).trim_end_matches(['\r', '\n']));
        let line = SearchMatch {
            path: self.path.to_string_lossy().into_owned(),
            line: cursor.line,
            text: extract_excerpt(&text, &self.search.matcher),
            context: kind == LineKind::Context,
        };
        let mut lines = self.search.lines.write();
        lines.insert(cursor.clone(), line);
        if lines.len() <= self.search.limit + 1 {
            return true;
        }
        lines
            .pop_last()
            .is_some_and(|(evicted, _)| evicted != cursor)
    }
}

impl Sink for MatchSink<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch) -> io::Result<bool> {
        Ok(self.add_line(line.line_number(), line.bytes(), LineKind::Match))
    }

    fn binary_data(&mut self, _: &Searcher, _offset: u64) -> io::Result<bool> {
        self.outcome = FileOutcome::Binary;
        Ok(true)
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext) -> io::Result<bool> {
        Ok(self.add_line(line.line_number(), line.bytes(), LineKind::Context))
    }
}
