//! The rules that decide which paths history tracks.
//!
//! Every file is tracked unless it is too large or unreadable. A directory is excluded only if the
//! settings list it, or if git ignores it and it is a known cache or exceeds the budget.

use std::cell::Cell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use ara_git::{IgnoreRules, IgnoreStack, OuterIgnores, PathKind};

use crate::disk::{Root, is_readable, list_names, open_directory, stat_at};
use crate::error::{Error, Result};
use crate::exclusion::ExclusionReason;
use crate::file_state::FileKind;
use crate::git::ignore::DirectoryIgnores;
use crate::path::RelPath;
use crate::settings::Settings;

pub(crate) const MAX_TRACKED_FILE_BYTES: u64 = 2 << 30;
/// An ignored directory is tracked while it is within both of these limits.
const MAX_IGNORED_ENTRIES: u64 = 250_000;
const MAX_IGNORED_BYTES: u64 = 4 << 30;
/// The byte limit is at most the quota divided by this.
const QUOTA_DIVISOR: u64 = 4;
/// Bounds the open descriptors of a walk, which holds one for each level.
const MAX_DEPTH: usize = 100;

/// Directories that a build regenerates offline.
const CACHE_NAMES: &[&str] = &[
    ".build",
    ".cache",
    ".dart_tool",
    ".godot",
    ".gradle",
    ".mypy_cache",
    ".next",
    ".nuxt",
    ".parcel-cache",
    ".pytest_cache",
    ".ruff_cache",
    ".svelte-kit",
    ".turbo",
    ".zig-cache",
    "DerivedData",
    "__pycache__",
];

const CACHE_TAG_NAME: &[u8] = b"CACHEDIR.TAG";

/// The compiled settings, and the ignore rules from outside the project.
pub(crate) struct TrackingPatterns {
    caches: IgnoreRules,
    exclude: IgnoreRules,
    pub outer_ignores: OuterIgnores,
    track_ignored: bool,
    /// The most that is stored of one ignored directory, or for one logged command.
    pub max_stored_bytes: u64,
    /// A hash of the patterns' sources.
    digest: i64,
}

impl TrackingPatterns {
    pub fn new(settings: &Settings, root: &Root) -> Result<Self> {
        let outer_ignores = OuterIgnores::discover(&root.path).clear_if_root_is_ignored();
        let mut hasher = DefaultHasher::new();
        let max_stored_bytes = MAX_IGNORED_BYTES.min(settings.quota_bytes / QUOTA_DIVISOR);
        (
            &settings.caches,
            &settings.exclude,
            &outer_ignores,
            max_stored_bytes,
        )
            .hash(&mut hasher);
        let compile = |patterns| {
            IgnoreRules::from_patterns(patterns).map_err(|source| Error::InvalidPattern {
                table: "history",
                source,
            })
        };
        Ok(Self {
            caches: compile(&settings.caches)?,
            exclude: compile(&settings.exclude)?,
            outer_ignores,
            track_ignored: settings.track_ignored,
            max_stored_bytes,
            digest: hasher.finish().cast_signed(),
        })
    }

    /// Returns why the directory at `path` is excluded whatever it contains.
    pub fn find_exclusion_by_path(&self, path: &RelPath) -> Option<ExclusionReason> {
        let matches = |rules: &IgnoreRules| rules.is_ignored(path.as_path(), PathKind::Directory);
        if matches(&self.exclude) {
            Some(ExclusionReason::Configured)
        } else if matches(&self.caches) {
            Some(ExclusionReason::Cache)
        } else if path.components().count() > MAX_DEPTH {
            Some(ExclusionReason::TooDeep)
        } else {
            None
        }
    }

    /// Returns whether a walk that found the directory at `path` for the first time would take it
    /// for a cache.
    pub fn is_cache(&self, root: &Root, path: &RelPath) -> io::Result<bool> {
        let directory = match root.open_directory(path) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => None,
            result => result?,
        };
        let Some(directory) = directory else {
            return Ok(false);
        };
        if !self.looks_like_cache(&directory, path) {
            return Ok(false);
        }
        let mut ancestors: Vec<_> = path.self_and_ancestors().skip(1).collect();
        ancestors.reverse();
        let mut rules = TrackingRules::new(self);
        for ancestor in ancestors {
            let Some(descriptor) = root.open_directory(&ancestor)? else {
                return Ok(false);
            };
            let is_ignored = !ancestor.is_root() && rules.is_ignored(&ancestor);
            let mut ignores = DirectoryIgnores::default();
            ignores.update(&descriptor, |_| true)?;
            let is_nested_repository =
                !ancestor.is_root() && stat_at(&descriptor, b".git")?.is_some();
            if is_nested_repository || ancestor.file_name() == b".git" {
                rules.clear_ignores();
            }
            rules.enter_directory(&ancestor, &ignores, is_ignored);
        }
        Ok(rules.is_ignored(path) || ignores_own_contents(&directory)?)
    }

    /// Returns whether the directory at `path` is small enough to store.
    pub fn fits_budget(&self, root: &Root, path: &RelPath) -> bool {
        let Ok(Some(directory)) = root.open_directory(path) else {
            return false;
        };
        matches!(
            SizeBudget::new(self).try_consume_tree(&directory, path),
            Ok(true)
        )
    }

    /// Returns whether `directory`, at `path`, is a cache provided that git ignores it.
    fn looks_like_cache(&self, directory: &OwnedFd, path: &RelPath) -> bool {
        let name = path.file_name();
        let has_entry = |name: &[u8]| matches!(stat_at(directory, name), Ok(Some(_)));
        if name == b".git" {
            return false;
        }
        if let Some(dependencies) = path.find_dependency_directory() {
            // A cloud workspace stores its history with the Hub, where dependencies do not go.
            // Elsewhere only a tool's directory at their top level, as in `node_modules/.cache`,
            // is a cache, since a package's own directories can have any name.
            return self.track_ignored
                || (path.parent() == Some(dependencies) && is_cache_name(name));
        }
        // Some tools tag a virtual environment, which only the network could restore.
        is_cache_name(name)
            || (has_entry(CACHE_TAG_NAME) && (self.track_ignored || !has_entry(b"pyvenv.cfg")))
    }
}

/// Whether a directory's name or contents can make it a cache.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CacheDetection {
    Enabled,
    Disabled,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TrackingDecision {
    Tracked,
    /// An ignored directory, which is tracked while it stays small.
    TrackedWhileSmall,
    Excluded(ExclusionReason),
}

/// The rules that apply to the children of one directory.
#[derive(Clone)]
pub(super) struct TrackingRules<'a> {
    patterns: &'a TrackingPatterns,
    ignores: IgnoreStack,
    /// Whether the directory or one of its ancestors is ignored.
    is_ignored: bool,
    /// A decision remains valid while this value is unchanged. Never 0.
    pub digest: i64,
}

impl<'a> TrackingRules<'a> {
    /// Returns the rules that apply before the root's own ignore files are added.
    pub fn new(patterns: &'a TrackingPatterns) -> Self {
        Self {
            patterns,
            ignores: patterns.outer_ignores.get_stack(),
            is_ignored: false,
            digest: patterns.digest | 1,
        }
    }

    /// Drops the inherited ignore rules, which apply neither in a nested repository nor in a git
    /// directory.
    pub fn clear_ignores(&mut self) {
        self.ignores = IgnoreStack::default();
    }

    /// Adds the ignore files of `directory`, and whether the directory itself is ignored.
    pub fn enter_directory(
        &mut self,
        directory: &RelPath,
        ignores: &DirectoryIgnores,
        is_ignored: bool,
    ) {
        if let Some(rules) = &ignores.rules {
            self.ignores = self.ignores.push(directory.as_path(), rules);
        }
        self.is_ignored |= is_ignored;
        let own_digest = ignores.digest.unwrap_or(0) ^ (i64::from(is_ignored) << 1);
        self.digest = (self.digest.rotate_left(7) ^ own_digest) | 1;
    }

    /// Decides whether the directory at `path`, a child of `parent`, is tracked.
    pub fn decide_directory(
        &self,
        parent: &OwnedFd,
        path: &RelPath,
        cache_detection: CacheDetection,
    ) -> io::Result<TrackingDecision> {
        use TrackingDecision::{Excluded, Tracked, TrackedWhileSmall};

        if let Some(reason) = self.patterns.find_exclusion_by_path(path) {
            return Ok(Excluded(reason));
        }
        let name = path.file_name();
        if name == b".git" {
            return Ok(Tracked);
        }

        let is_ignored = self.is_ignored(path);
        if !is_ignored && !is_cache_name(name) && !path.is_dependency_directory() {
            return Ok(Tracked);
        }
        let Some(directory) = open_directory(parent, name)? else {
            return Ok(Tracked);
        };
        if !is_ignored && !ignores_own_contents(&directory)? {
            return Ok(Tracked);
        }
        if cache_detection == CacheDetection::Enabled
            && self.patterns.looks_like_cache(&directory, path)
        {
            return Ok(Excluded(ExclusionReason::Cache));
        }
        // The size limit applies to the outermost ignored directory only.
        if self.is_ignored {
            return Ok(Tracked);
        }
        if self.patterns.track_ignored
            || SizeBudget::new(self.patterns).try_consume_tree(&directory, path)?
        {
            return Ok(TrackedWhileSmall);
        }
        Ok(Excluded(ExclusionReason::LargeDirectory))
    }

    /// Returns whether git ignores the child directory at `path`.
    fn is_ignored(&self, path: &RelPath) -> bool {
        self.is_ignored || self.ignores.is_ignored(path.as_path(), PathKind::Directory)
    }
}

fn is_cache_name(name: &[u8]) -> bool {
    CACHE_NAMES.iter().any(|cache| cache.as_bytes() == name)
}

/// Returns whether a file with `name` can make its directory a cache.
pub(crate) fn is_cache_marker(name: &[u8]) -> bool {
    name == CACHE_TAG_NAME || name == b".gitignore"
}

/// Returns whether `directory` has a `.gitignore` of `*`, as a virtual environment does.
fn ignores_own_contents(directory: &OwnedFd) -> io::Result<bool> {
    let mut ignores = DirectoryIgnores::default();
    ignores.update(directory, |name| name == b".gitignore")?;
    Ok(ignores
        .rules
        .is_some_and(|rules| rules.is_ignored(Path::new("anything"), PathKind::File)))
}

/// The number of entries and bytes that an ignored directory may still contain.
struct SizeBudget<'a> {
    patterns: &'a TrackingPatterns,
    entries: u64,
    bytes: u64,
}

impl<'a> SizeBudget<'a> {
    fn new(patterns: &'a TrackingPatterns) -> Self {
        Self {
            patterns,
            entries: MAX_IGNORED_ENTRIES,
            bytes: patterns.max_stored_bytes,
        }
    }

    /// Subtracts the contents of `directory`, except for caches. Returns whether they fit.
    fn try_consume_tree(&mut self, directory: &OwnedFd, path: &RelPath) -> io::Result<bool> {
        // One name above the limit is enough to exceed the budget.
        let name_count = Cell::new(0);
        let names = list_names(directory, |_, _| {
            name_count.replace(name_count.get() + 1) <= MAX_IGNORED_ENTRIES
        })?;
        for name in names {
            let Some(stat) = stat_at(directory, &name)? else {
                continue;
            };
            let size = match stat.kind {
                FileKind::File => stat.size,
                _ => 0,
            };
            if self.entries == 0 || size > self.bytes {
                return Ok(false);
            }
            self.entries -= 1;
            self.bytes -= size;
            if stat.kind != FileKind::Directory || !is_readable(directory, &name, &stat) {
                continue;
            }
            let child_path = path.join(&name);
            if self.patterns.find_exclusion_by_path(&child_path).is_none()
                && let Some(child) = open_directory(directory, &name)?
                && !self.patterns.looks_like_cache(&child, &child_path)
                && !self.try_consume_tree(&child, &child_path)?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
