//! Selects the files of `file.list` and `file.search`. Both return them in path order.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use ara_git::{IgnoreCache, PathKind};
use ara_proto::{BranchId, Code, Error, Result, ResultExt};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::ignore_rules::{DiskReader, load_rules, load_rules_with_enclosing_repository};
use crate::equivalent_path::find_equivalent_path;
use crate::permissions::list_internal_directories;
use crate::project::Project;

/// A position in the results: a line of a file, or the file itself if `line` is 0.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    pub path: PathBuf,
    pub line: u64,
}

impl Cursor {
    fn decode(text: &str) -> Option<Self> {
        let (line, path) = text.split_once(':')?;
        let path = BASE64_URL_SAFE_NO_PAD.decode(path).ok()?;
        Some(Self {
            path: OsString::from_vec(path).into(),
            line: line.parse().ok()?,
        })
    }

    pub fn encode(&self) -> String {
        let path = BASE64_URL_SAFE_NO_PAD.encode(self.path.as_os_str().as_bytes());
        format!("{}:{path}", self.line)
    }
}

/// The arguments that both queries have.
pub struct SelectionArgs<'a> {
    pub path: Option<&'a str>,
    pub glob: Option<&'a str>,
    pub cursor: Option<&'a str>,
}

/// The files from `cursor` on that are in `path`, match `glob` and are not ignored by git.
pub struct FileSelection {
    pub root: PathBuf,
    pub start: Cursor,
    /// The `path` argument, resolved. Empty for the whole project.
    pub base_path: PathBuf,
    glob: Option<Glob>,
    internal_directories: Vec<PathBuf>,
    ignore_rules: IgnoreCache<DiskReader>,
}

impl FileSelection {
    pub fn new(project: &Project, branch: Option<&BranchId>, args: &SelectionArgs) -> Result<Self> {
        let root = project.history.get_directory(branch)?;
        let start = match args.cursor {
            Some(text) => Cursor::decode(text).ok_or_else(|| invalid_cursor_error(text))?,
            None => Cursor::default(),
        };
        let base_path = match args.path {
            Some(path) => resolve_existing_path(project, branch, &root, path)
                .map_err(|error| error.at_argument("path"))?,
            None => PathBuf::new(),
        };
        let glob = match args.glob {
            Some(glob) => Some(
                Glob::parse(glob, &project.workspace.root)
                    .map_err(|error| error.at_argument("glob"))?,
            ),
            None => None,
        };
        // A branch or a cloud sandbox is not part of whatever repository surrounds its directory.
        let ignore_rules = if branch.is_some() || project.is_cloud_sandbox() {
            load_rules(&root)
        } else {
            load_rules_with_enclosing_repository(&root)
        };
        let internal_directories = list_internal_directories(&project.workspace)
            .filter(|directory| directory.starts_with(&root))
            .cloned()
            .collect();
        Ok(Self {
            root,
            start,
            base_path,
            glob,
            internal_directories,
            ignore_rules,
        })
    }

    /// Strips the root from `absolute_path`. `strip_prefix` is slower, since it parses both paths.
    pub fn to_relative<'a>(&self, absolute_path: &'a Path) -> &'a Path {
        let bytes = absolute_path.as_os_str().as_bytes();
        let relative = bytes
            .get(self.root.as_os_str().len() + 1..)
            .unwrap_or_default();
        Path::new(OsStr::from_bytes(relative))
    }

    /// Returns whether to visit `absolute_path`, given that its parent directory is included.
    pub fn includes(&self, absolute_path: &Path, kind: PathKind) -> bool {
        let path = self.to_relative(absolute_path);
        let leads_to_base = self.base_path.starts_with(path);
        if !leads_to_base && !path.starts_with(&self.base_path) {
            return false;
        }
        if path < self.start.path && !self.start.path.starts_with(path) {
            return false;
        }
        if self
            .glob
            .as_ref()
            .is_some_and(|glob| !glob.includes(path, kind))
        {
            return false;
        }
        if path.ends_with(".git")
            || self
                .internal_directories
                .iter()
                .any(|directory| directory == absolute_path)
        {
            return false;
        }
        // A path that the caller names explicitly is included even if git ignores it.
        let is_named = leads_to_base
            || self
                .glob
                .as_ref()
                .is_some_and(|glob| glob.names_literally(path));
        is_named || !self.ignore_rules.is_ignored(absolute_path, kind)
    }
}

fn invalid_cursor_error(cursor: &str) -> Error {
    let message = format!("`cursor` must come from an earlier page, got `{cursor:.80}`");
    Error::new(Code::BadArguments, message).at_argument("cursor")
}

fn resolve_existing_path(
    project: &Project,
    branch: Option<&BranchId>,
    root: &Path,
    path: &str,
) -> Result<PathBuf> {
    let path = project.history.resolve_path(branch, path)?;
    if !root.join(path.as_path()).exists() {
        if let Some(equivalent) = find_equivalent_path(project, branch, &path.to_string())
            && root.join(&equivalent).exists()
        {
            return Ok(equivalent.into());
        }
        return Err(Error::new(
            Code::NoSuchFile,
            format!("there is no file or directory `{path}`"),
        ));
    }
    Ok(path.as_path().to_owned())
}

struct Glob {
    matcher: GlobSet,
    is_negated: bool,
    /// The leading components that have no wildcard. No other directory can contain a match.
    literal_prefix: PathBuf,
}

impl Glob {
    fn parse(text: &str, root: &Path) -> Result<Self> {
        let pattern = text.trim_prefix('!');
        let pattern = match Path::new(pattern).strip_prefix(root) {
            Ok(relative) => relative.to_string_lossy().into_owned(),
            Err(_) if pattern.contains('/') => pattern.to_owned(),
            Err(_) => format!("**/{pattern}"),
        };
        let components: Vec<_> = pattern
            .split('/')
            .filter(|name| !matches!(*name, "" | "."))
            .collect();

        let mut patterns = vec![components.join("/")];
        // A literal name may be a directory, and then stands for everything in it.
        if components.last().is_none_or(|name| is_literal(name)) {
            patterns.push([&components[..], &["**"]].concat().join("/"));
        }
        let mut matcher = GlobSetBuilder::new();
        for pattern in patterns {
            let glob = GlobBuilder::new(&pattern).literal_separator(true).build();
            matcher.add(glob.with_code(Code::BadArguments, "invalid `glob`")?);
        }
        Ok(Self {
            matcher: matcher
                .build()
                .with_code(Code::BadArguments, "invalid `glob`")?,
            is_negated: text.starts_with('!'),
            literal_prefix: components
                .iter()
                .take_while(|name| is_literal(name))
                .collect(),
        })
    }

    fn names_literally(&self, path: &Path) -> bool {
        !self.is_negated && self.literal_prefix.starts_with(path)
    }

    fn includes(&self, path: &Path, kind: PathKind) -> bool {
        match kind {
            PathKind::Directory => {
                self.is_negated
                    || path.starts_with(&self.literal_prefix)
                    || self.literal_prefix.starts_with(path)
            }
            PathKind::File => self.matcher.is_match(path) != self.is_negated,
        }
    }
}

fn is_literal(component: &str) -> bool {
    !component.contains(['*', '?', '[', '{', '\\'])
}
