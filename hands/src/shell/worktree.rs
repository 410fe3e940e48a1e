//! A project that is a linked worktree, whose repository is outside the project.

use std::fs;
use std::path::{Path, PathBuf};

use ara_git::RepositoryLayout;
use ara_sandbox::{Access, Level, PartiallyWritableDir, Policy};

/// The directories of the shared repository that a commit writes.
const COMMIT_DIRECTORIES: [&str; 5] = ["objects", "refs", "logs", "reftable", "lfs"];
/// git creates this file to delete any ref, as it does at the end of a rebase.
const PACKED_REFS_LOCK: &str = "packed-refs.lock";

/// Must precede the rules for the project, which may be inside a bare repository.
pub fn allow_reads(policy: &mut Policy, layout: &RepositoryLayout) {
    if policy.get_access(&layout.common_directory) == Access::None {
        policy.set_access(&layout.common_directory, Access::Read);
    }
}

/// Allows the writes that a commit needs, and none to the main checkout's own state.
pub fn allow_commits(policy: &mut Policy, layout: &RepositoryLayout) {
    for directory in list_commit_directories(layout) {
        policy.set_access(&directory, Access::Write);
    }
    policy.set_access(
        &layout.common_directory.join(PACKED_REFS_LOCK),
        Access::Write,
    );
}

/// Linux cannot grant access to a file that does not exist yet. So this makes the whole repository
/// writable, and returns the rule by which the sandbox's syscall broker protects the rest of it.
pub fn allow_lock_file_creation(
    policy: &mut Policy,
    layout: &RepositoryLayout,
    root: &Path,
    level: Level,
) -> PartiallyWritableDir {
    let common_directory = &layout.common_directory;
    policy.set_access(common_directory, Access::Write);
    // With namespaces, the broker does not check owners and times: read-only mounts protect them.
    if level == Level::Namespaces {
        if let Ok(entries) = fs::read_dir(common_directory) {
            for entry in entries.flatten() {
                if entry.file_name() != PACKED_REFS_LOCK {
                    policy.set_access(&entry.path(), Access::Read);
                }
            }
        }
        allow_commits(policy, layout);
    }
    PartiallyWritableDir {
        directory: common_directory.clone(),
        writable_file: common_directory.join(PACKED_REFS_LOCK),
        writable_subdirectories: list_commit_directories(layout)
            .chain([root.to_owned()])
            .collect(),
    }
}

fn list_commit_directories(layout: &RepositoryLayout) -> impl Iterator<Item = PathBuf> {
    let shared = COMMIT_DIRECTORIES
        .iter()
        .map(|name| layout.common_directory.join(name));
    shared.chain([layout.git_directory.clone()])
}
