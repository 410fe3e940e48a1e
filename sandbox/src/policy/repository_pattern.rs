//! A description of the files in a repository that must be protected, supplied by the caller.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Identifies the entries of a repository's metadata directory that make a version control tool run a program.
/// Matching ignores case, as most macOS volumes do. The default pattern matches nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RepositoryPattern {
    /// The name of the metadata directory. A file or symbolic link with this name is protected, because it can
    /// point to a metadata directory elsewhere.
    pub metadata_name: String,
    /// The protected entries of a metadata directory.
    pub protected_names: Vec<String>,
    /// The entries of a metadata directory that contain further metadata directories, at any depth.
    pub nested_repository_directories: Vec<String>,
    /// The entries of a nested metadata directory whose contents have user-chosen names, and are never protected.
    pub data_directories: Vec<String>,
}

impl RepositoryPattern {
    /// Returns whether `path` is protected. `is_directory` is called only if `path` ends in `metadata_name`.
    pub fn matches(&self, path: &Path, is_directory: impl FnOnce() -> bool) -> bool {
        let lowercase_path = path.to_string_lossy().to_lowercase();
        let components: Vec<_> = lowercase_path.split('/').collect();
        let Some(metadata_index) = components
            .iter()
            .position(|name| self.is_metadata_name(name))
        else {
            return false;
        };
        match &components[metadata_index + 1..] {
            [] => !is_directory(),
            [name, _nested_name, descendants @ ..]
                if contains_name(&self.nested_repository_directories, name) =>
            {
                descendants
                    .iter()
                    .take_while(|name| !contains_name(&self.data_directories, name))
                    .any(|name| contains_name(&self.protected_names, name))
            }
            [name, ..] => contains_name(&self.protected_names, name),
        }
    }

    /// Lists each of `protected_names` prefixed with `metadata_name`, for a policy's `read_only_patterns`.
    pub fn list_protected_suffixes(&self) -> Vec<String> {
        self.protected_names
            .iter()
            .map(|name| format!("{}/{name}", self.metadata_name))
            .collect()
    }

    /// Finds each entry named `metadata_name` under `root`. Also returns each unreadable directory, which might
    /// contain one.
    pub fn find_repositories(&self, root: &Path) -> Vec<PathBuf> {
        let mut repositories = Vec::new();
        let mut pending_directories = vec![root.to_owned()];
        while let Some(directory) = pending_directories.pop() {
            let Ok(entries) = fs::read_dir(&directory) else {
                repositories.push(directory);
                continue;
            };
            for entry in entries.flatten() {
                if self.is_metadata_name(entry.file_name()) {
                    repositories.push(entry.path());
                } else if entry.file_type().is_ok_and(|file_type| file_type.is_dir()) {
                    pending_directories.push(entry.path());
                }
            }
        }
        repositories
    }

    pub(crate) fn is_metadata_name(&self, name: impl AsRef<OsStr>) -> bool {
        !self.metadata_name.is_empty() && name.as_ref().eq_ignore_ascii_case(&self.metadata_name)
    }
}

fn contains_name(names: &[String], name: &str) -> bool {
    names
        .iter()
        .any(|candidate| candidate.eq_ignore_ascii_case(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_pattern() -> RepositoryPattern {
        RepositoryPattern {
            metadata_name: ".vcs".into(),
            protected_names: vec!["hooks".into(), "config".into()],
            nested_repository_directories: vec!["modules".into()],
            data_directories: vec!["refs".into()],
        }
    }

    #[test]
    fn only_protected_entries_of_metadata_directories_match() {
        for (path, expected) in [
            (".vcs/config", true),
            ("a/b/.VCS/Hooks/pre-commit", true),
            (".vcs/modules/a/b/config", true),
            (".vcs/modules", false),
            (".vcs/modules/config", false),
            (".vcs/modules/a/refs/config", false),
            (".vcs/refs/config", false),
            ("hooks/config", false),
        ] {
            assert_eq!(
                build_pattern().matches(Path::new(path), || false),
                expected,
                "{path}"
            );
        }
    }

    #[test]
    fn metadata_entry_matches_unless_it_is_a_directory() {
        assert!(build_pattern().matches(Path::new("a/.vcs"), || false));
        assert!(!build_pattern().matches(Path::new("a/.vcs"), || true));
    }

    #[test]
    fn default_pattern_matches_nothing() {
        assert!(!RepositoryPattern::default().matches(Path::new(""), || false));
    }

    #[test]
    fn nested_repositories_are_found_in_any_case() {
        let root = tempfile::tempdir().unwrap();
        let repository = root.path().join("a/b/.VCS");
        fs::create_dir_all(&repository).unwrap();
        assert_eq!(build_pattern().find_repositories(root.path()), [repository]);
    }
}
