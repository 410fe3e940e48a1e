//! Modifies files on a command's behalf, except for its protected paths, and logs each change.
//!
//! The supervisor has the command's Landlock rules, user id and capabilities, so the kernel denies it whatever it
//! would deny the command.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::thread;

use libc::{AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW, c_int, c_long};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::metadata::MetadataChange;
use super::notification::{Notification, Response};
use super::path_resolution::{PathEntry, ResolvedPath, get_file_type, get_real_path};
use super::protection::Protection;
use super::write_logger::WriteLogger;
use crate::linux::process_tree::read_stat_field;
use crate::usage::get_proc_fd_path;
use crate::write_log::WriteOperation;

/// The system calls that always modify the file system.
pub const MODIFYING_SYSCALLS: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_creat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_mkdir,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_mknod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_symlink,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_link,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_unlink,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rmdir,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
    libc::SYS_mkdirat,
    libc::SYS_mknodat,
    libc::SYS_symlinkat,
    libc::SYS_linkat,
    libc::SYS_unlinkat,
    SYS_RENAMEAT,
    libc::SYS_renameat2,
    libc::SYS_truncate,
];
/// The system calls that modify the file system depending on their flags, each with the index of that argument.
pub const OPEN_SYSCALLS: &[(c_long, u8)] = &[
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 1),
    (libc::SYS_openat, 2),
];
/// `libc` does not define this number for AArch64.
const SYS_RENAMEAT: c_long = if cfg!(target_arch = "x86_64") {
    264
} else {
    38
};
/// The number of the `tty_nr` field in `proc_pid_stat(5)`.
const TERMINAL_DEVICE_FIELD: usize = 7;

pub struct FileOperations {
    /// `None` if the command has no protected paths.
    pub protection: Option<Protection>,
    pub logger: WriteLogger,
}

impl FileOperations {
    /// Checks and performs a system call. Holds the protection's lock meanwhile, so that no other command's
    /// broker can rename a path between the check and the operation.
    pub fn execute(&mut self, notification: &Notification) -> io::Result<Response> {
        self.check(Protection::lock)?;
        let result = self.dispatch_syscall(notification);
        self.check(Protection::unlock)?;
        result
    }

    pub fn change_metadata(&mut self, file: &OwnedFd, change: &MetadataChange) -> io::Result<()> {
        self.check_file_modifiable(file)?;
        let mode = match change {
            // Timestamps are not logged, since they are no part of a file's content or permissions.
            MetadataChange::Timestamps(_) => return change.apply_to(file),
            MetadataChange::Mode(mode) => Some(*mode),
            _ => None,
        };
        self.logger.log_file_change(
            file,
            |file| WriteOperation::SetMetadata { file, mode },
            || change.apply_to(file),
        )
    }

    /// Runs `check` if the command has protected paths.
    fn check(&mut self, check: impl FnOnce(&mut Protection) -> io::Result<()>) -> io::Result<()> {
        self.protection.as_mut().map_or(Ok(()), check)
    }

    fn check_file_modifiable(&mut self, file: &OwnedFd) -> io::Result<()> {
        self.check(|protection| {
            protection.check_modifiable(&get_real_path(file)?, get_file_type(file)?)
        })
    }

    fn dispatch_syscall(&mut self, notification: &Notification) -> io::Result<Response> {
        let args = notification.arguments();
        let fd = args[0] as c_int;
        // These closures resolve the path argument at an index: relative to the working directory, or to the
        // descriptor in the preceding argument.
        #[cfg(target_arch = "x86_64")]
        let resolve = |index: usize| notification.resolve_entry(AT_FDCWD, args[index]);
        let resolve_at =
            |index: usize| notification.resolve_entry(args[index - 1] as c_int, args[index]);
        match notification.syscall_number() {
            #[cfg(target_arch = "x86_64")]
            libc::SYS_open => {
                return self.open_file(notification, AT_FDCWD, args[0], args[1], args[2]);
            }
            #[cfg(target_arch = "x86_64")]
            libc::SYS_creat => {
                let flags = (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u64;
                return self.open_file(notification, AT_FDCWD, args[0], flags, args[1]);
            }
            #[cfg(target_arch = "x86_64")]
            libc::SYS_mkdir => self.create_directory(notification, &resolve(0)?, args[1])?,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_mknod => self.create_node(notification, &resolve(0)?, args[1], args[2])?,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_symlink => self.create_symlink(notification, args[0], &resolve(1)?)?,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_link => {
                let file = notification.open_file(AT_FDCWD, args[0], AT_SYMLINK_NOFOLLOW)?;
                self.create_hard_link(&file, &resolve(1)?)?;
            }
            #[cfg(target_arch = "x86_64")]
            libc::SYS_unlink => self.remove_entry(&resolve(0)?, 0)?,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_rmdir => self.remove_entry(&resolve(0)?, AT_REMOVEDIR)?,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_rename => self.rename_entry(&resolve(0)?, &resolve(1)?, 0)?,
            libc::SYS_openat => return self.open_file(notification, fd, args[1], args[2], args[3]),
            libc::SYS_mkdirat => self.create_directory(notification, &resolve_at(1)?, args[2])?,
            libc::SYS_mknodat => {
                self.create_node(notification, &resolve_at(1)?, args[2], args[3])?
            }
            libc::SYS_symlinkat => self.create_symlink(notification, args[0], &resolve_at(2)?)?,
            libc::SYS_linkat => {
                let mut flags = args[4] as c_int;
                if flags & AT_SYMLINK_FOLLOW == 0 {
                    flags |= AT_SYMLINK_NOFOLLOW;
                }
                let file = notification.open_file(fd, args[1], flags)?;
                self.create_hard_link(&file, &resolve_at(3)?)?;
            }
            libc::SYS_unlinkat => self.remove_entry(&resolve_at(1)?, args[2] as c_int)?,
            SYS_RENAMEAT => self.rename_entry(&resolve_at(1)?, &resolve_at(3)?, 0)?,
            libc::SYS_renameat2 => {
                self.rename_entry(&resolve_at(1)?, &resolve_at(3)?, args[4] as u32)?
            }
            libc::SYS_truncate => {
                let file = notification.open_file(AT_FDCWD, args[0], 0)?;
                self.truncate_file(&file, args[1])?;
            }
            _ => return Err(Errno::NOSYS.into()),
        }
        Ok(Response::Success)
    }

    fn open_file(
        &mut self,
        notification: &Notification,
        directory_fd: c_int,
        path_address: u64,
        flags: u64,
        mode: u64,
    ) -> io::Result<Response> {
        let flags = OFlags::from_bits_retain(flags as u32);
        if flags.contains(OFlags::PATH) {
            return Ok(Response::Continue);
        }
        let is_exclusive = flags.contains(OFlags::CREATE | OFlags::EXCL);
        let resolve_flags = if is_exclusive || flags.contains(OFlags::NOFOLLOW) {
            AT_SYMLINK_NOFOLLOW
        } else {
            0
        };
        loop {
            let entry =
                match notification.resolve_path(directory_fd, path_address, resolve_flags)? {
                    ResolvedPath::Existing(_) if is_exclusive => return Err(Errno::EXIST.into()),
                    ResolvedPath::Existing(file) => {
                        return self.reopen_file(notification, file, flags, mode);
                    }
                    ResolvedPath::Missing(entry) if flags.contains(OFlags::CREATE) => entry,
                    ResolvedPath::Missing(_) => return Err(Errno::NOENT.into()),
                };
            match self.create_file(notification, &entry, flags, mode) {
                // Another process has created the file since, and its content must be logged as old content.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                result => return Ok(Response::Opened(result?, flags)),
            }
        }
    }

    /// Creates and opens a regular file, which must not exist.
    fn create_file(
        &mut self,
        notification: &Notification,
        entry: &PathEntry,
        flags: OFlags,
        mode: u64,
    ) -> io::Result<OwnedFd> {
        let path = entry.get_real_path()?;
        self.check(|protection| protection.check_modifiable(&path, FileType::RegularFile))?;
        let mode = prepare_creation_mode(notification, mode)?;
        let build_operation = if is_writable(flags) {
            WriteOperation::CreateFile
        } else {
            WriteOperation::CreateEntry
        };
        let flags = flags | OFlags::NOCTTY | OFlags::EXCL;
        self.logger.log_entry_change(&path, build_operation, || {
            Ok(rustix::fs::openat(
                &entry.directory,
                &entry.name,
                flags,
                mode,
            )?)
        })
    }

    /// Opens the `O_PATH` descriptor `file` again with the caller's `flags`.
    fn reopen_file(
        &mut self,
        notification: &Notification,
        file: OwnedFd,
        flags: OFlags,
        mode: u64,
    ) -> io::Result<Response> {
        self.check_file_modifiable(&file)?;
        let mode = if flags.contains(OFlags::TMPFILE) {
            prepare_creation_mode(notification, mode)?
        } else {
            Mode::empty()
        };
        let stat = rustix::fs::fstat(&file)?;
        let file_type = FileType::from_raw_mode(stat.st_mode);
        if file_type.is_file() {
            return Ok(Response::Opened(
                self.reopen_regular_file(&file, flags)?,
                flags,
            ));
        }
        let is_dev_tty = file_type.is_char_device() && stat.st_rdev == rustix::fs::makedev(5, 0);
        let terminal_path = if is_dev_tty {
            Some(find_controlling_terminal(notification)?)
        } else {
            None
        };
        let reopen = move || {
            let path = terminal_path.unwrap_or_else(|| get_proc_fd_path(&file));
            let open_flags = (flags | OFlags::NOCTTY) - OFlags::NOFOLLOW;
            Ok(Response::Opened(
                rustix::fs::open(path, open_flags, mode)?,
                flags,
            ))
        };
        if !file_type.is_fifo() {
            return reopen();
        }
        // Opening a FIFO blocks until it has a reader, and that reader may need the broker first.
        let notification = notification.clone();
        thread::Builder::new().spawn(move || notification.respond(reopen()))?;
        Ok(Response::Deferred)
    }

    fn reopen_regular_file(&mut self, file: &OwnedFd, flags: OFlags) -> io::Result<OwnedFd> {
        let flags = flags - OFlags::NOFOLLOW;
        let open = |flags| {
            Ok(rustix::fs::open(
                get_proc_fd_path(file),
                flags,
                Mode::empty(),
            )?)
        };
        if is_writable(flags) {
            return self
                .logger
                .log_file_change(file, WriteOperation::Open, || open(flags));
        }
        // Linux also truncates a file that is opened for reading.
        if flags.contains(OFlags::TRUNC) {
            self.truncate_file(file, 0)?;
        }
        open(flags - OFlags::TRUNC)
    }

    fn truncate_file(&mut self, file: &OwnedFd, length: u64) -> io::Result<()> {
        self.check_file_modifiable(file)?;
        match get_file_type(file)? {
            FileType::RegularFile => {}
            FileType::Directory => return Err(Errno::ISDIR.into()),
            _ => return Err(Errno::INVAL.into()),
        }
        let writable_file = self.reopen_regular_file(file, OFlags::WRONLY)?;
        Ok(rustix::fs::ftruncate(writable_file, length)?)
    }

    fn create_directory(
        &mut self,
        notification: &Notification,
        entry: &PathEntry,
        mode: u64,
    ) -> io::Result<()> {
        let mode = prepare_creation_mode(notification, mode)?;
        let path = entry.get_real_path()?;
        if entry.get_file_type().is_ok() {
            return Err(Errno::EXIST.into());
        }
        self.check(|protection| protection.check_new_directory(&path))?;
        self.logger
            .log_entry_change(&path, WriteOperation::CreateEntry, || {
                Ok(rustix::fs::mkdirat(&entry.directory, &entry.name, mode)?)
            })
    }

    fn create_node(
        &mut self,
        notification: &Notification,
        entry: &PathEntry,
        mode: u64,
        device: u64,
    ) -> io::Result<()> {
        let path = entry.get_real_path()?;
        self.check(|protection| protection.check_modifiable(&path, FileType::RegularFile))?;
        let file_type = match FileType::from_raw_mode(mode as u32) {
            FileType::Unknown => FileType::RegularFile,
            file_type => file_type,
        };
        let mode = prepare_creation_mode(notification, mode)?;
        let PathEntry { directory, name } = entry;
        self.logger
            .log_entry_change(&path, WriteOperation::CreateEntry, || {
                Ok(rustix::fs::mknodat(
                    directory, name, file_type, mode, device,
                )?)
            })
    }

    fn create_symlink(
        &mut self,
        notification: &Notification,
        target_address: u64,
        entry: &PathEntry,
    ) -> io::Result<()> {
        let path = entry.get_real_path()?;
        self.check(|protection| protection.check_linkable(&path, FileType::Symlink))?;
        let target = notification.read_path(target_address)?;
        self.logger
            .log_entry_change(&path, WriteOperation::CreateEntry, || {
                Ok(rustix::fs::symlinkat(
                    target,
                    &entry.directory,
                    &entry.name,
                )?)
            })
    }

    fn create_hard_link(&mut self, file: &OwnedFd, entry: &PathEntry) -> io::Result<()> {
        let path = entry.get_real_path()?;
        self.check_file_modifiable(file)?;
        self.check(|protection| protection.check_linkable(&path, get_file_type(file)?))?;
        let source = get_proc_fd_path(file);
        let PathEntry { directory, name } = entry;
        self.logger.log_link(file, &path, || {
            Ok(rustix::fs::linkat(
                CWD,
                source,
                directory,
                name,
                AtFlags::SYMLINK_FOLLOW,
            )?)
        })
    }

    fn remove_entry(&mut self, entry: &PathEntry, flags: c_int) -> io::Result<()> {
        let file_type = if flags & AT_REMOVEDIR != 0 {
            FileType::Directory
        } else {
            FileType::RegularFile
        };
        // A missing path gives `ENOENT`, even if it is protected.
        entry.get_file_type()?;
        let path = entry.get_real_path()?;
        self.check(|protection| protection.check_modifiable(&path, file_type))?;
        let flags = AtFlags::from_bits_retain(flags as u32);
        self.logger
            .log_entry_change(&path, WriteOperation::Remove, || {
                Ok(rustix::fs::unlinkat(&entry.directory, &entry.name, flags)?)
            })
    }

    fn rename_entry(&mut self, from: &PathEntry, to: &PathEntry, flags: u32) -> io::Result<()> {
        let flags = RenameFlags::from_bits_retain(flags);
        let is_exchange = flags.contains(RenameFlags::EXCHANGE);
        let mut moved_repositories = Vec::new();
        if let Some(protection) = &self.protection {
            moved_repositories = protection.check_rename(from, to)?;
            if is_exchange {
                moved_repositories.extend(protection.check_rename(to, from)?);
            }
        }
        let old_path = from.get_real_path()?;
        let new_path = to.get_real_path()?;
        self.logger
            .log_rename([&old_path, &new_path], is_exchange, || {
                Ok(rustix::fs::renameat_with(
                    &from.directory,
                    &from.name,
                    &to.directory,
                    &to.name,
                    flags,
                )?)
            })?;
        for metadata_path in moved_repositories {
            self.check(|protection| protection.record_created_repository(metadata_path))?;
        }
        Ok(())
    }
}

fn is_writable(flags: OFlags) -> bool {
    flags.intersects(OFlags::WRONLY | OFlags::RDWR)
}

/// Converts the `mode` argument of a system call, and copies the caller's umask to the supervisor so that the
/// kernel applies it.
fn prepare_creation_mode(notification: &Notification, mode: u64) -> io::Result<Mode> {
    let umask = notification.read_octal_field("status", "Umask:")?;
    rustix::process::umask(Mode::from_raw_mode(umask));
    Ok(Mode::from_raw_mode(mode as u32))
}

/// Returns the terminal that `/dev/tty` refers to in the caller.
fn find_controlling_terminal(notification: &Notification) -> io::Result<PathBuf> {
    match read_stat_field(&notification.get_proc_path("stat"), TERMINAL_DEVICE_FIELD) {
        None | Some(0) => Err(Errno::NXIO.into()),
        Some(device) => Ok(format!("/dev/pts/{}", rustix::fs::minor(device)).into()),
    }
}
