//! A command's mount namespace, in which everything is read-only except the paths that its policy makes writable.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount, mount_change,
    move_mount, open_tree,
};
use rustix::thread::UnshareFlags;

use super::{check_syscall_result, expand_root_rule, open_without_symlinks, unshare};
use crate::error::{IoContext, Result, SandboxError};
use crate::policy::{Access, Policy};

const SHARED_MEMORY_PATH: &str = "/dev/shm";
const DEFAULT_MOUNT_FLAGS: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

struct PendingMount {
    path: PathBuf,
    is_directory: bool,
    /// The detached mount to attach at `path`, or `None` to hide the directory under an empty tmpfs.
    source: Option<OwnedFd>,
}

/// Moves this process to a new mount namespace that enforces `policy`.
pub fn set_up_mounts(policy: &Policy) -> Result<()> {
    unshare(UnshareFlags::NEWNS).context("create a mount namespace")?;
    mount_change(
        "/",
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )
    .context("make the mounts private")?;

    // Clone the mounts first, while every path is still visible and writable.
    let mut pending_mounts = Vec::new();
    for (path, access) in plan_mounts(policy) {
        if let Some(fd) = open_without_symlinks(&path) {
            pending_mounts
                .push(prepare_mount(&path, &fd, access).path_context("clone the mount of", &path)?);
        }
    }
    File::open("/")
        .and_then(|root| set_mount_attributes(&root, libc::MOUNT_ATTR_RDONLY, libc::AT_RECURSIVE))
        .context("make the root mount read-only")?;
    mount_pseudo_file_systems()?;

    // An empty tmpfs stays writable until the mount points inside it have been created.
    let mut empty_mounts = Vec::new();
    for PendingMount {
        path,
        is_directory,
        source,
    } in pending_mounts
    {
        let mount_point = open_or_create_mount_point(&path, is_directory)?;
        if let Some(source) = source {
            let flags =
                MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
            move_mount(source, "", mount_point, "", flags).path_context("mount", &path)?;
        } else {
            mount("tmpfs", &path, "tmpfs", DEFAULT_MOUNT_FLAGS, c"mode=111")
                .path_context("mount a tmpfs at", &path)?;
            if let Some(empty_mount) = open_without_symlinks(&path) {
                empty_mounts.push(empty_mount);
            }
        }
    }
    for empty_mount in &empty_mounts {
        set_mount_attributes(empty_mount, libc::MOUNT_ATTR_RDONLY, 0)
            .context("make a tmpfs read-only")?;
    }
    Ok(())
}

/// Opens the command's `/proc` and `/dev/shm`, for [`ProcessStats`](crate::usage::ProcessStats). Call this after
/// [`set_up_mounts`].
pub fn open_stats_directories() -> Result<[OwnedFd; 2]> {
    let open_directory = |path| {
        File::open(path)
            .map(OwnedFd::from)
            .path_context("open", path)
    };
    Ok([
        open_directory("/proc")?,
        open_directory(SHARED_MEMORY_PATH)?,
    ])
}

/// Returns the paths that need their own mount, each directory before its descendants.
fn plan_mounts(policy: &Policy) -> BTreeMap<PathBuf, Access> {
    let mut mounts = BTreeMap::new();
    // A mount point cannot be renamed or removed.
    for path in policy.list_pinned_directories() {
        if path.parent().is_some() {
            mounts.insert(path.to_owned(), Access::Write);
        }
    }
    for (path, access) in expand_root_rule(policy) {
        let is_covered_by_another_mount = path.starts_with(SHARED_MEMORY_PATH)
            || path
                .parent()
                .is_some_and(|parent| policy.find_rule(parent).is_some());
        // The read-only root mount already provides read access everywhere else.
        if access != Access::Read || is_covered_by_another_mount {
            mounts.insert(path, access);
        }
    }
    for path in &policy.read_only_paths {
        if policy.get_access(path) == Access::Write {
            mounts.insert(path.clone(), Access::Read);
        }
    }
    mounts
}

fn prepare_mount(path: &Path, fd: &OwnedFd, access: Access) -> io::Result<PendingMount> {
    let is_directory = FileType::from_raw_mode(rustix::fs::fstat(fd)?.st_mode).is_dir();
    let source = match access {
        Access::Write => Some(clone_mount(fd, 0)?),
        Access::Read => Some(clone_mount(fd, libc::MOUNT_ATTR_RDONLY)?),
        Access::None if is_directory => None,
        // Cover the file with a device on a `nodev` mount, which cannot be opened.
        Access::None => Some(clone_mount(
            &File::open("/dev/null")?,
            libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NODEV,
        )?),
    };
    Ok(PendingMount {
        path: path.to_owned(),
        is_directory,
        source,
    })
}

fn mount_pseudo_file_systems() -> Result<()> {
    let proc_flags = DEFAULT_MOUNT_FLAGS | MountFlags::NOEXEC | MountFlags::RDONLY;
    mount("proc", "/proc", "proc", proc_flags, None).path_context("mount", "/proc")?;
    let devpts_flags = MountFlags::NOSUID | MountFlags::NOEXEC;
    mount(
        "devpts",
        "/dev/pts",
        "devpts",
        devpts_flags,
        c"newinstance,ptmxmode=666",
    )
    .path_context("mount", "/dev/pts")?;
    mount(
        "tmpfs",
        SHARED_MEMORY_PATH,
        "tmpfs",
        DEFAULT_MOUNT_FLAGS,
        c"size=1g",
    )
    .path_context("mount", SHARED_MEMORY_PATH)
}

/// Opens `path`, creating it first if an empty tmpfs hides the real one.
fn open_or_create_mount_point(path: &Path, is_directory: bool) -> Result<OwnedFd> {
    if let Some(fd) = open_without_symlinks(path) {
        return Ok(fd);
    }
    if is_directory {
        fs::create_dir_all(path).path_context("create the mount point", path)?;
    } else {
        if let Some(parent) = path.parent() {
            fs::create_dir_all(parent).path_context("create", parent)?;
        }
        File::create_new(path).path_context("create the mount point", path)?;
    }
    open_without_symlinks(path).ok_or_else(|| SandboxError::MountPointReplaced(path.to_owned()))
}

/// Returns a detached, recursive bind mount of `source`, with `attributes` set.
fn clone_mount(source: &impl AsFd, attributes: u64) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    let detached_mount = open_tree(source, "", flags)?;
    if attributes != 0 {
        set_mount_attributes(&detached_mount, attributes, libc::AT_RECURSIVE)?;
    }
    Ok(detached_mount)
}

fn set_mount_attributes(mount: &impl AsFd, attributes: u64, flags: libc::c_int) -> io::Result<()> {
    let mount_attr = libc::mount_attr {
        attr_set: attributes,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    // SAFETY: the path and `mount_attr` outlive the call, and the size argument is that of `mount_attr`.
    check_syscall_result(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_fd().as_raw_fd(),
            c"".as_ptr(),
            flags | libc::AT_EMPTY_PATH,
            &raw const mount_attr,
            size_of_val(&mount_attr),
        )
    })?;
    Ok(())
}
