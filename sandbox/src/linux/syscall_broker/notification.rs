//! A seccomp user notification: a blocked system call, its arguments and the response to it.

use std::ffi::{CStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use libc::c_int;
use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::linux::check_syscall_result;

/// A system call that is blocked until the broker responds. The *caller* is the thread that made it.
#[derive(Clone)]
pub struct Notification {
    listener: Arc<OwnedFd>,
    raw: libc::seccomp_notif,
}

pub enum Response {
    /// The system call returns 0.
    Success,
    /// The system call returns a new descriptor for this file. Only `O_CLOEXEC` is taken from the flags.
    Opened(OwnedFd, OFlags),
    /// The kernel executes the system call, subject to Landlock.
    Continue,
    /// Another thread sends the response.
    Deferred,
}

impl Notification {
    pub fn receive(listener: &Arc<OwnedFd>) -> io::Result<Self> {
        // SAFETY: `seccomp_notif` consists of integers, and the kernel requires it to be zeroed.
        let mut raw: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        call_listener_ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut raw)?;
        Ok(Self {
            listener: Arc::clone(listener),
            raw,
        })
    }

    pub fn syscall_number(&self) -> libc::c_long {
        self.raw.data.nr.into()
    }

    pub fn arguments(&self) -> [u64; 6] {
        self.raw.data.args
    }

    /// Unblocks the caller with `result`. A failure to respond is ignored, because the caller can die at any time.
    pub fn respond(&self, result: io::Result<Response>) {
        let mut reply = libc::seccomp_notif_resp {
            id: self.raw.id,
            val: 0,
            error: 0,
            flags: 0,
        };
        let return_value = match result {
            Ok(Response::Success) => Ok(0),
            Ok(Response::Continue) => {
                reply.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
                Ok(0)
            }
            Ok(Response::Deferred) => return,
            // This closes the broker's descriptor before the reply: a file that is open for writing cannot be executed.
            Ok(Response::Opened(file, flags)) => self.inject_fd(file, None, flags),
            Err(error) => Err(error),
        };
        match return_value {
            Ok(value) => reply.val = value,
            Err(error) => reply.error = -error.raw_os_error().unwrap_or(libc::EINVAL),
        }
        let _ = call_listener_ioctl(&self.listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut reply);
    }

    /// Moves `file` into the caller's descriptor table, at `replaced_fd` if given. Returns its number there.
    pub fn inject_fd(
        &self,
        file: OwnedFd,
        replaced_fd: Option<c_int>,
        flags: OFlags,
    ) -> io::Result<i64> {
        let mut request = libc::seccomp_notif_addfd {
            id: self.raw.id,
            flags: 0,
            srcfd: file.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: (flags & OFlags::CLOEXEC).bits(),
        };
        if let Some(fd) = replaced_fd {
            request.flags = libc::SECCOMP_ADDFD_FLAG_SETFD as u32;
            request.newfd = fd as u32;
        }
        call_listener_ioctl(
            &self.listener,
            libc::SECCOMP_IOCTL_NOTIF_ADDFD,
            &mut request,
        )
    }

    /// Fails if the caller is no longer blocked. Call this after opening its files in `/proc`, because its process
    /// id may have been reused.
    pub fn check_still_pending(&self) -> io::Result<()> {
        let mut id = self.raw.id;
        call_listener_ioctl(&self.listener, libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id)?;
        Ok(())
    }

    /// Returns the path of `name` in the caller's `/proc` directory.
    pub fn get_proc_path(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new("/proc").join(self.raw.pid.to_string()).join(name)
    }

    /// Reads the octal value after `field_prefix` from `file_name` in the caller's `/proc` directory.
    pub fn read_octal_field(&self, file_name: &str, field_prefix: &str) -> io::Result<u32> {
        let content = String::from_utf8_lossy_owned(fs::read(self.get_proc_path(file_name))?);
        let parse_line =
            |line: &str| u32::from_str_radix(line.strip_prefix(field_prefix)?.trim(), 8).ok();
        Ok(content.lines().find_map(parse_line).ok_or(Errno::BADF)?)
    }

    /// Copies the caller's memory at `address`. Bytes past the end of the mapping are zero.
    pub fn read_memory<const LENGTH: usize>(&self, address: u64) -> io::Result<[u8; LENGTH]> {
        let mut bytes = [0; LENGTH];
        self.read_memory_into(address, &mut bytes)?;
        Ok(bytes)
    }

    /// Like [`Self::read_memory`], for a length that is known only at run time.
    pub fn read_memory_into(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        File::open(self.get_proc_path("mem"))?
            .read_at(bytes, address)
            .map_err(|_| Errno::FAULT)?;
        Ok(())
    }

    /// Copies a NUL-terminated path from the caller's memory at `address`.
    pub fn read_path(&self, address: u64) -> io::Result<OsString> {
        let bytes: [u8; libc::PATH_MAX as usize] = self.read_memory(address)?;
        let path = CStr::from_bytes_until_nul(&bytes).map_err(|_| Errno::NAMETOOLONG)?;
        Ok(OsString::from_vec(path.to_bytes().to_vec()))
    }
}

/// Makes the kernel switch directly between a caller and the broker. Kernels before 6.6 reject this request, which
/// only affects speed.
pub fn enable_sync_wakeup(listener: &OwnedFd) {
    const SYNC_WAKE_UP: libc::c_ulong = 1;
    // SAFETY: this request takes its flags by value.
    unsafe {
        libc::ioctl(
            listener.as_raw_fd(),
            libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS,
            SYNC_WAKE_UP,
        )
    };
}

fn call_listener_ioctl<T>(
    listener: &OwnedFd,
    request: libc::Ioctl,
    argument: &mut T,
) -> io::Result<i64> {
    // SAFETY: each caller in this file passes the structure that the kernel defines for `request`.
    check_syscall_result(unsafe {
        libc::ioctl(listener.as_raw_fd(), request, std::ptr::from_mut(argument))
    })
}
