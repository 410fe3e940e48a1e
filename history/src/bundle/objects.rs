//! The git objects that a session's commits depend on.
//!
//! The importing repository may lack some, because it is another clone or has been pruned. Finding
//! the required ones would mean parsing them, so every missing object is imported.

use std::collections::BTreeSet;

use crate::error::Result;
use crate::file_state::{FileState, is_directory};
use crate::git::{self, GitFileKind};
use crate::journal::{Journal, PathChange, TreeId};
use crate::path::RelPath;
use crate::plan::list_object_directories;
use crate::staging::StagingArea;

/// The object directories of the repositories whose refs or index a session has changed.
pub(super) struct ObjectDirectories(BTreeSet<RelPath>);

impl ObjectDirectories {
    pub fn from_changes(changes: &[PathChange]) -> Self {
        let edits = changes.iter().map(|change| &change.edit);
        Self(list_object_directories(edits))
    }

    /// Returns whether `path` is a loose object or a pack file in one of the directories. Their
    /// other files are valid only in their own repository.
    pub fn contains_object(&self, path: &RelPath) -> bool {
        let Some(parent) = path.parent() else {
            return false;
        };
        let has_object_name = match parent.file_name() {
            b"pack" => path.file_name().starts_with(b"pack-"),
            hash_prefix => hash_prefix.len() == 2,
        };
        has_object_name
            && parent.parent().is_some_and(|each| self.0.contains(&each))
            && git::classify_path(path) == Some(GitFileKind::Object)
    }

    /// Returns the objects that `bundle` has and `staging` lacks.
    pub fn list_missing_objects(
        &self,
        staging: &mut StagingArea,
        bundle: &Journal,
    ) -> Result<Vec<(RelPath, FileState)>> {
        let mut missing = Vec::new();
        for directory in &self.0 {
            if !is_directory(&staging.get_state(directory)?) {
                continue;
            }
            for path in bundle.list_indexed_descendants(TreeId::LIVE, directory)? {
                if self.contains_object(&path)
                    && staging.get_state(&path)?.is_none()
                    && let Some(state) = bundle.get_file_state(TreeId::LIVE, &path)?
                {
                    missing.push((path, state));
                }
            }
        }
        Ok(missing)
    }
}
