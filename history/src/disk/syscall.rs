//! Descriptor-relative system calls that do not follow symlinks.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::LazyLock;

use rustix::fs::{Access, AtFlags, FileType, Mode, OFlags, RawMode};
use rustix::io::Errno;

use crate::file_state::FileKind;
use crate::stat::Stat;

/// The name under which a new version of a file is written and an old version is removed. Writes
/// are serialized, so one name is enough.
pub(crate) const TEMPORARY_NAME: &[u8] = b".ara-write.tmp";

/// The metadata file that the macOS Finder can write in any directory at any time.
pub(crate) const FINDER_FILE_NAME: &[u8] = b".DS_Store";

const READ_FLAGS: OFlags = OFlags::RDONLY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::CLOEXEC);

/// Converts the errors that mean "no entry of the expected type" to `None`.
fn missing_to_none<T>(result: rustix::io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}

pub(super) fn to_mode(bits: u32) -> Mode {
    Mode::from_bits_retain(bits as RawMode)
}

/// Returns `None` if `name` is missing or is not a directory.
pub(crate) fn open_directory(parent: impl AsFd, name: &[u8]) -> io::Result<Option<OwnedFd>> {
    let flags = READ_FLAGS | OFlags::DIRECTORY;
    missing_to_none(rustix::fs::openat(parent, name, flags, Mode::empty()))
}

/// Opens `name` for reading, without blocking if it has been replaced by a FIFO. Returns `None` if
/// it is missing or is a symlink.
pub(crate) fn open_file(parent: impl AsFd, name: &[u8]) -> io::Result<Option<File>> {
    let flags = READ_FLAGS | OFlags::NONBLOCK;
    let descriptor = missing_to_none(rustix::fs::openat(parent, name, flags, Mode::empty()))?;
    Ok(descriptor.map(File::from))
}

/// Creates `name`, which must not exist, with access for its owner only.
pub(super) fn create_file(parent: &OwnedFd, name: &[u8]) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(parent, name, flags, to_mode(0o600))?.into())
}

/// Returns `None` if `name` is missing or is not a symlink.
pub(crate) fn read_link(parent: impl AsFd, name: &[u8]) -> io::Result<Option<Vec<u8>>> {
    match rustix::fs::readlinkat(parent, name, Vec::new()) {
        Err(Errno::INVAL) => Ok(None),
        result => Ok(missing_to_none(result)?.map(CString::into_bytes)),
    }
}

/// Returns `None` if `name` is missing, or is a socket, FIFO or device.
pub(crate) fn stat_at(parent: impl AsFd, name: &[u8]) -> io::Result<Option<Stat>> {
    let raw_stat = missing_to_none(rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW))?;
    Ok(raw_stat.as_ref().and_then(Stat::new))
}

pub(crate) fn stat_descriptor(descriptor: impl AsFd) -> io::Result<Stat> {
    Stat::new(&rustix::fs::fstat(descriptor)?)
        .ok_or_else(|| io::Error::other("not a regular file or a directory"))
}

/// Returns whether this process can read the entry `name` of `parent`.
pub(crate) fn is_readable(parent: &OwnedFd, name: &[u8], stat: &Stat) -> bool {
    static EFFECTIVE_UID: LazyLock<u32> = LazyLock::new(|| rustix::process::geteuid().as_raw());
    let (owner_bits, access) = match stat.kind {
        FileKind::Symlink => return true,
        FileKind::File => (0o400, Access::READ_OK),
        FileKind::Directory => (0o500, Access::READ_OK | Access::EXEC_OK),
    };
    let is_readable_as_owner = stat.owner == *EFFECTIVE_UID && stat.mode & owner_bits == owner_bits;
    is_readable_as_owner || rustix::fs::accessat(parent, name, access, AtFlags::empty()).is_ok()
}

/// Returns the sorted names in `directory` that satisfy `predicate`, except [`TEMPORARY_NAME`].
pub(crate) fn list_names(
    directory: &OwnedFd,
    predicate: impl Fn(&[u8], FileType) -> bool,
) -> io::Result<Vec<Box<[u8]>>> {
    let mut names = Vec::new();
    for entry in rustix::fs::Dir::read_from(directory)? {
        let entry = entry?;
        let name = entry.file_name().to_bytes();
        if !matches!(name, b"." | b".." | TEMPORARY_NAME) && predicate(name, entry.file_type()) {
            names.push(name.into());
        }
    }
    names.sort_unstable();
    Ok(names)
}

/// Removes `path` recursively, if it exists. Read-only directories, which some build tools create,
/// are made writable first.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let metadata = match path.symlink_metadata() {
        Ok(metadata) => metadata,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Err(error) => return Err(error),
    };
    if !metadata.is_dir() {
        return fs::remove_file(path);
    }
    if fs::remove_dir_all(path).is_ok() {
        return Ok(());
    }
    make_directories_writable(path)?;
    fs::remove_dir_all(path)
}

fn make_directories_writable(directory: &Path) -> io::Result<()> {
    fs::set_permissions(directory, fs::Permissions::from_mode(0o700))?;
    for entry in fs::read_dir(directory)?.flatten() {
        if entry.file_type().is_ok_and(|file_type| file_type.is_dir()) {
            make_directories_writable(&entry.path())?;
        }
    }
    Ok(())
}
