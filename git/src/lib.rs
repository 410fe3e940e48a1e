//! Readers for git's on-disk formats. This crate never runs `git`, because a repository's
//! configuration can make git execute arbitrary programs. All input is treated as untrusted.
//!
//! Layers, lowest first:
//!
//! 1. `file`: bounded reads of regular files.
//! 2. `classify`, `index`, `pack_index`, `packed_refs`, `reftable`: pure functions of paths and bytes.
//! 3. `layout`: where a work tree's repository is, and its refs.
//! 4. `ignore`: `.gitignore` evaluation.

mod classify;
mod file;
mod ignore;
mod index;
mod layout;
mod pack_index;
mod packed_refs;
mod reftable;
#[cfg(test)]
mod tests;

pub use crate::classify::{
    ContentHint, EXECUTABLE_CONFIG_NAMES, GitFileKind, NESTED_REPOSITORY_DIRECTORIES,
    REF_DIRECTORIES, is_executable_config, locate_git_file,
};
pub use crate::file::{read_metadata_file, read_regular_file};
pub use crate::ignore::{
    IgnoreCache, IgnoreFileReader, IgnoreMatch, IgnoreRules, IgnoreStack, OuterIgnores, PathKind,
    PatternError,
};
pub use crate::index::{Index, IndexConflict};
pub use crate::layout::{
    LayoutKind, REBASE_HEAD_NAME_FILES, RepositoryLayout, find_enclosing_work_tree, find_work_tree,
};
pub use crate::pack_index::{PackCheck, PackIndex};
pub use crate::packed_refs::PackedRefs;
pub use crate::reftable::{RefValue, Reflog, ReflogEntry, Reftable, ReftableSections};
