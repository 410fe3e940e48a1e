//! The files that git tracks in a project. The index is read from disk, not from the journal,
//! because the repository may be outside the project.

use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ara_git::{Index, RepositoryLayout};

use crate::disk::{open_file, stat_descriptor};
use crate::path::RelPath;
use crate::stat::StatFingerprint;

/// Enough for several million entries.
const MAX_INDEX_BYTES: u64 = 512 << 20;

/// The open index of the repository that contains a project.
pub(crate) struct IndexFile {
    file: File,
    pub fingerprint: StatFingerprint,
    /// The project root, relative to the repository's work tree.
    project_path: RelPath,
}

impl IndexFile {
    /// Returns `None` if `root` is not in a repository with a readable index.
    pub fn open(root: &Path) -> Option<Self> {
        let layout = RepositoryLayout::discover(root)?;
        let index_path = layout.git_directory.join("index");
        let file = open_file(rustix::fs::CWD, index_path.as_os_str().as_bytes()).ok()??;
        let project_path = root.strip_prefix(&layout.work_tree).ok()?;
        Some(Self {
            fingerprint: stat_descriptor(&file).ok()?.fingerprint,
            file,
            project_path: RelPath::new(project_path.as_os_str().as_bytes()),
        })
    }

    /// Returns each tracked file in any of `directories`, as that directory and the file's path.
    pub fn list_files_within<'a>(&self, directories: &'a [RelPath]) -> Vec<(&'a RelPath, RelPath)> {
        let index = self.parse().unwrap_or_default();
        let mut files = Vec::new();
        for directory in directories {
            let prefix = [
                self.project_path.join(directory.as_bytes()).as_bytes(),
                b"/",
            ]
            .concat();
            for relative_path in index.list_paths_after_prefix(&prefix) {
                // The paths are untrusted, because a command can write the index.
                if RelPath::new(relative_path).is_normalized() {
                    files.push((directory, directory.join(relative_path)));
                }
            }
        }
        files
    }

    fn parse(&self) -> Option<Index> {
        let mut content = Vec::new();
        (&self.file)
            .take(MAX_INDEX_BYTES)
            .read_to_end(&mut content)
            .ok()?;
        Index::parse(&content)
    }
}
