//! The operations of a complete write log, and history's answers to them.

use crate::exclusion::ExclusionReason;
use crate::path::RelPath;

/// An existing file. Its other hard links change with it.
#[derive(Debug)]
pub struct FileTarget {
    /// `None` if the name that the command used is outside the workspace or in a skipped directory.
    pub path: Option<RelPath>,
    pub inode: u64,
    pub link_count: u64,
}

/// A change that a command is about to make. A path is `None` as in [`FileTarget::path`].
#[derive(Debug)]
pub enum FileOperation {
    /// Creates a regular file, and opens it for writing.
    CreateFile(RelPath),
    /// Creates any entry without opening it for writing.
    CreateEntry(RelPath),
    /// Opens a regular file for writing.
    Open(FileTarget),
    /// Changes the mode, the owner or an extended attribute. `mode` is the new mode, if it is known.
    SetMetadata {
        file: FileTarget,
        mode: Option<u32>,
    },
    Remove(RelPath),
    Link {
        file: FileTarget,
        to: Option<RelPath>,
    },
    Rename {
        from: Option<RelPath>,
        to: Option<RelPath>,
        is_exchange: bool,
    },
}

/// The result of performing a [`FileOperation`].
#[derive(Clone, Copy, PartialEq)]
pub enum OperationStatus {
    Succeeded,
    Failed,
    /// Whoever performed it has died.
    Unknown,
}

#[derive(Debug)]
pub enum WriteVerdict {
    /// The operation has been performed.
    Performed,
    /// The caller may perform the operation, and need not log anything below this directory.
    SkipDirectory(RelPath),
    /// The operation must fail.
    Denied(WriteDenial),
}

/// A change that was refused because it could not have been undone.
#[derive(Debug)]
pub struct WriteDenial {
    pub path: RelPath,
    pub reason: ExclusionReason,
}
