//! The system calls that change a file's mode, owner, timestamps or extended attributes.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::{fs, io};

use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW, c_int, c_long};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;

use super::notification::Notification;
use crate::usage::get_proc_fd_path;

const SYS_FCHMODAT2: c_long = 452;
/// The kernel's `XATTR_SIZE_MAX`.
const MAX_ATTRIBUTE_BYTES: u64 = 64 << 10;

/// The system calls that every broker handles.
pub const CHMOD_SYSCALLS: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    SYS_FCHMODAT2,
];

/// The system calls that the broker handles if it logs writes.
pub const XATTR_SYSCALLS: &[c_long] = &[
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
];

pub enum MetadataChange {
    Mode(u32),
    Owner { uid: u32, gid: u32 },
    Timestamps(Timestamps),
    SetAttribute(OsString, Vec<u8>, XattrFlags),
    RemoveAttribute(OsString),
}

impl MetadataChange {
    /// Returns the file and the change that `notification` names, or `None` for another system call.
    pub fn parse(notification: &Notification) -> io::Result<Option<(OwnedFd, Self)>> {
        let args = notification.arguments();
        // Each target is a directory descriptor, the address of a path (0 for the descriptor itself) and flags.
        let by_path = (AT_FDCWD, args[0], 0);
        let by_link = (AT_FDCWD, args[0], AT_SYMLINK_NOFOLLOW);
        let by_fd = (args[0] as c_int, 0, 0);
        let relative_to_fd = |flags: u64| (args[0] as c_int, args[1], flags as c_int);
        let read_mode = |index: usize| Self::Mode(args[index] as u32);
        let read_owner = |index: usize| Self::Owner {
            uid: args[index] as u32,
            gid: args[index + 1] as u32,
        };
        let read_removal = || notification.read_path(args[1]).map(Self::RemoveAttribute);

        let ((directory_fd, path_address, flags), change) = match notification.syscall_number() {
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chmod => (by_path, read_mode(1)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chown => (by_path, read_owner(1)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_lchown => (by_link, read_owner(1)),
            libc::SYS_fchmod => (by_fd, read_mode(1)),
            libc::SYS_fchmodat => (relative_to_fd(0), read_mode(2)),
            SYS_FCHMODAT2 => (relative_to_fd(args[3]), read_mode(2)),
            libc::SYS_fchown => (by_fd, read_owner(1)),
            libc::SYS_fchownat => (relative_to_fd(args[4]), read_owner(2)),
            libc::SYS_utimensat => (
                relative_to_fd(args[3]),
                read_timestamps(notification, args[2])?,
            ),
            libc::SYS_setxattr => (by_path, read_attribute(notification)?),
            libc::SYS_lsetxattr => (by_link, read_attribute(notification)?),
            libc::SYS_fsetxattr => (by_fd, read_attribute(notification)?),
            libc::SYS_removexattr => (by_path, read_removal()?),
            libc::SYS_lremovexattr => (by_link, read_removal()?),
            libc::SYS_fremovexattr => (by_fd, read_removal()?),
            _ => return Ok(None),
        };
        let file = notification.open_file(directory_fd, path_address, flags)?;
        Ok(Some((file, change)))
    }

    pub fn apply_to(&self, file: &OwnedFd) -> io::Result<()> {
        let path = get_proc_fd_path(file);
        match self {
            Self::Mode(mode) => fs::set_permissions(path, fs::Permissions::from_mode(*mode))?,
            Self::Owner { uid, gid } => std::os::unix::fs::chown(path, Some(*uid), Some(*gid))?,
            Self::Timestamps(timestamps) => {
                rustix::fs::utimensat(CWD, path, timestamps, AtFlags::empty())?;
            }
            Self::SetAttribute(name, value, flags) => {
                rustix::fs::setxattr(path, name, value, *flags)?;
            }
            Self::RemoveAttribute(name) => rustix::fs::removexattr(path, name)?,
        }
        Ok(())
    }
}

/// Reads the arguments of the `setxattr` family.
fn read_attribute(notification: &Notification) -> io::Result<MetadataChange> {
    let [_, name_address, value_address, length, flags, _] = notification.arguments();
    if length > MAX_ATTRIBUTE_BYTES {
        return Err(Errno::TOOBIG.into());
    }
    let mut value = vec![0; length as usize];
    notification.read_memory_into(value_address, &mut value)?;
    Ok(MetadataChange::SetAttribute(
        notification.read_path(name_address)?,
        value,
        XattrFlags::from_bits_retain(flags as u32),
    ))
}

/// `address` points to two `timespec` values, or is null for the current time.
fn read_timestamps(notification: &Notification, address: u64) -> io::Result<MetadataChange> {
    let mut fields = [0, libc::UTIME_NOW, 0, libc::UTIME_NOW];
    if address != 0 {
        let bytes: [u8; 32] = notification.read_memory(address)?;
        let (words, _) = bytes.as_chunks();
        fields = std::array::from_fn(|index| i64::from_ne_bytes(words[index]));
    }
    Ok(MetadataChange::Timestamps(Timestamps {
        last_access: Timespec {
            tv_sec: fields[0],
            tv_nsec: fields[1],
        },
        last_modification: Timespec {
            tv_sec: fields[2],
            tv_nsec: fields[3],
        },
    }))
}
