//! Finds the credentials in a project's untracked `.env*` files and git remote URLs, so that they
//! are masked without having been declared as secrets. Commands still read the real files.

mod classify;
mod dotenv;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use ara_git::{Index, RepositoryLayout, read_metadata_file, read_regular_file};
use parking_lot::Mutex;

use crate::open::open_without_symlinks;
use crate::secrets::SecretStore;

/// Dependencies and build output, which are large and hold none of the owner's settings.
const SKIPPED_DIRECTORIES: [&str; 6] = [
    ".git",
    "node_modules",
    "target",
    ".venv",
    "venv",
    "__pycache__",
];
const TEMPLATE_WORDS: [&str; 4] = ["example", "sample", "template", "dist"];
const MAX_DIRECTORIES: usize = 20_000;
const MAX_ENV_FILE_BYTES: u64 = 1 << 20;
const MAX_INDEX_BYTES: u64 = 1 << 30;
const MAX_CREDENTIALS_PER_FILE: usize = 1000;
/// Every operation checks this many directories, the shallowest first.
const EAGER_DIRECTORY_COUNT: usize = 64;
/// The others are checked once this multiple of the last full check's duration has passed.
const FULL_CHECK_INTERVAL_FACTOR: u32 = 20;
const MAX_FULL_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// A second change within one tick of the file system's clock leaves the timestamp as it was.
const TIMESTAMP_RESOLUTION: Duration = Duration::from_millis(20);

pub struct CredentialScanner {
    root: PathBuf,
    state: Mutex<ScanState>,
}

#[derive(Default)]
struct ScanState {
    directories: BTreeMap<PathBuf, DirectoryListing>,
    /// The `.env*` files and git configurations, each with the version that was last read.
    sources: BTreeMap<PathBuf, Option<Version>>,
    next_full_check: Option<Instant>,
}

#[derive(Default)]
struct DirectoryListing {
    version: Option<Version>,
    subdirectories: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Version {
    inode: u64,
    changed_at: Duration,
}

impl CredentialScanner {
    pub fn new(root: PathBuf) -> Self {
        Self {
            root,
            state: Mutex::default(),
        }
    }

    /// Adds to `secrets` the credentials of each file that is new or has changed.
    pub fn refresh(&self, secrets: &SecretStore) {
        let mut state = self.state.lock();
        let start = Instant::now();
        if state.next_full_check.is_none_or(|time| start >= time) {
            let visited = state.discover_sources(&self.root, MAX_DIRECTORIES);
            state.directories.retain(|path, _| visited.contains(path));
            let interval =
                (start.elapsed() * FULL_CHECK_INTERVAL_FACTOR).min(MAX_FULL_CHECK_INTERVAL);
            state.next_full_check = Some(Instant::now() + interval);
        } else {
            state.discover_sources(&self.root, EAGER_DIRECTORY_COUNT);
        }

        let mut credentials = Vec::new();
        state.sources.retain(|path, read_version| {
            if update_version(path, read_version) {
                credentials.extend(
                    self.read_credentials(path)
                        .into_iter()
                        .take(MAX_CREDENTIALS_PER_FILE),
                );
                return path.exists();
            }
            true
        });
        secrets.add_secrets(credentials.iter().map(String::as_str));
    }

    /// Makes the next refresh read `path` if it is a `.env*` file, even in a skipped directory.
    /// Returns whether it is one.
    pub fn include_file(&self, path: &str) -> bool {
        let path = self.root.join(path);
        let is_env_file = path.file_name().is_some_and(is_env_file_name);
        if is_env_file {
            self.state.lock().sources.entry(path).or_default();
        }
        is_env_file
    }

    fn read_credentials(&self, path: &Path) -> Vec<String> {
        if !path.file_name().is_some_and(is_env_file_name) {
            return classify::list_git_credentials(&read_metadata_file(path).unwrap_or_default());
        }
        let mut credentials =
            classify::list_env_credentials(&dotenv::parse_entries(&self.read_env_file(path)));
        if credentials.is_empty() {
            return credentials;
        }
        // A value that a committed file or a template also has is public, or a placeholder.
        let directory = path.parent().unwrap_or(&self.root);
        let repository = read_repository_index(directory);
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            let is_tracked = || {
                repository.as_ref().is_some_and(|(work_tree, index)| {
                    entry
                        .path()
                        .strip_prefix(work_tree)
                        .is_ok_and(|relative| index.contains_path(relative.as_os_str().as_bytes()))
                })
            };
            if is_env_file_name(&entry.file_name())
                && (is_template_name(&entry.file_name()) || is_tracked())
            {
                let public_text = self.read_env_file(&entry.path());
                credentials.retain(|credential| !public_text.contains(credential));
            }
        }
        credentials
    }

    /// A link that leaves the project is not followed: masking would confirm guesses at its target.
    fn read_env_file(&self, path: &Path) -> String {
        let resolved = ara_sandbox::resolve_symlinks(path);
        if !resolved.starts_with(&self.root) {
            return String::new();
        }
        let bytes = read_file(&resolved, MAX_ENV_FILE_BYTES).unwrap_or_default();
        ara_merge::decode_utf16_text(&bytes).unwrap_or_else(|| String::from_utf8_lossy_owned(bytes))
    }
}

impl ScanState {
    /// Walks breadth first, and lists only the directories that have changed. Returns those visited.
    fn discover_sources(&mut self, root: &Path, max_directories: usize) -> BTreeSet<PathBuf> {
        let mut visited = BTreeSet::new();
        let mut pending = VecDeque::from([root.to_owned()]);
        while visited.len() < max_directories
            && let Some(directory) = pending.pop_front()
        {
            let listing = self.directories.entry(directory.clone()).or_default();
            if update_version(&directory, &mut listing.version) {
                listing.subdirectories.clear();
                let mut may_have_repository = directory == root;
                for entry in fs::read_dir(&directory).into_iter().flatten().flatten() {
                    let name = entry.file_name();
                    may_have_repository |= name == ".git";
                    if entry.file_type().is_ok_and(|file_type| file_type.is_dir()) {
                        if !SKIPPED_DIRECTORIES.iter().any(|skipped| name == *skipped) {
                            listing.subdirectories.push(entry.path());
                        }
                    } else if is_env_file_name(&name) {
                        // Whether a value is public depends on the file's siblings, so it is read again.
                        self.sources.insert(entry.path(), None);
                    }
                }
                if may_have_repository && let Some(layout) = RepositoryLayout::discover(&directory)
                {
                    self.sources
                        .entry(layout.common_directory.join("config"))
                        .or_default();
                }
            }
            let capacity = max_directories.saturating_sub(pending.len());
            pending.extend(listing.subdirectories.iter().take(capacity).cloned());
            visited.insert(directory);
        }
        visited
    }
}

/// Sets `known_version` to that of `path`, and returns whether `path` may have changed.
fn update_version(path: &Path, known_version: &mut Option<Version>) -> bool {
    let version = read_settled_version(path);
    let may_have_changed = version.is_none() || version != *known_version;
    *known_version = version;
    may_have_changed
}

/// Returns `None` if `path` is missing, or changed too recently for a further change to show.
fn read_settled_version(path: &Path) -> Option<Version> {
    let metadata = path.metadata().ok()?;
    let changed_at = Duration::new(
        metadata.ctime().try_into().ok()?,
        metadata.ctime_nsec().try_into().ok()?,
    );
    let now = SystemTime::UNIX_EPOCH.elapsed().ok()?;
    (now.abs_diff(changed_at) > TIMESTAMP_RESOLUTION).then(|| Version {
        inode: metadata.ino(),
        changed_at,
    })
}

fn read_file(path: &Path, max_bytes: u64) -> Option<Vec<u8>> {
    read_regular_file(open_without_symlinks(path).ok()?, max_bytes)
}

/// Returns the work tree that contains `directory`, and its index.
fn read_repository_index(directory: &Path) -> Option<(PathBuf, Index)> {
    let layout = RepositoryLayout::discover(directory)?;
    let bytes = read_file(&layout.git_directory.join("index"), MAX_INDEX_BYTES)?;
    Some((layout.work_tree, Index::parse(&bytes)?))
}

fn is_env_file_name(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".env") || name.as_bytes().ends_with(b".env")
}

fn is_template_name(name: &OsStr) -> bool {
    name.to_string_lossy()
        .split(['.', '-', '_'])
        .any(|word| TEMPLATE_WORDS.contains(&word))
}
