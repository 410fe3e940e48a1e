//! Reads and writes a workspace's directory.
//!
//! Every path is opened component by component from the root's descriptor, and no symlink is
//! followed, so no concurrent change in the directory can redirect an operation outside it.

mod clone;
mod error;
mod open_files;
mod read;
mod replace;
mod resolve;
mod root;
mod syscall;
mod unlock;
mod watcher;
mod write;
mod xattr;

pub(crate) use self::clone::clone_file;
pub use self::error::DiskError;
pub(crate) use self::error::PathContext;
pub(crate) use self::open_files::OpenState;
pub(crate) use self::read::ObservedFile;
pub(crate) use self::resolve::FinalSymlink;
pub(crate) use self::root::Root;
pub use self::syscall::remove_tree;
pub(crate) use self::syscall::{
    FINDER_FILE_NAME, TEMPORARY_NAME, is_readable, list_names, open_directory, open_file, stat_at,
    stat_descriptor,
};
pub(crate) use self::unlock::UnlockedDirectories;
pub(crate) use self::watcher::{WatchId, WriterWatcher};
