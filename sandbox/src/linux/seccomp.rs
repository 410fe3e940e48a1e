//! seccomp filters for the system calls that would bypass Landlock and the namespaces.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use libc::{c_int, c_long};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, sock_filter,
};

use super::syscall_broker::{self, file_operations, metadata};
use super::{check_syscall_result, landlock};
use crate::error::{IoContext, SandboxError};
use crate::ipc::SpawnRequest;
use crate::level::Level;
use crate::policy::{Network, Policy};

// These numbers are the same on every architecture, and are missing from `libc`.
const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;
const SYS_FILE_SETATTR: c_long = 469;
const FS_IOC_FSSETXATTR: c_int = 0x401c_5820;
const F_SETOWN_EX: c_int = 15;

const SOCK_TYPE_MASK: u64 = 0xf;
const X32_SYSCALL_BIT: u32 = 1 << 30;

// The first Landlock ABI version that restricts each feature.
const ABI_WITH_TCP: i64 = 4;
const ABI_WITH_SIGNAL_SCOPE: i64 = 6;
const ABI_WITH_UNIX_SOCKET_PATHS: i64 = 9;

/// An argument's index, and a comparison of its lower 32 bits with a value.
type Condition = (u8, SeccompCmpOp, u64);

fn arg_equals(index: u8, value: c_int) -> Condition {
    (index, SeccompCmpOp::Eq, value as u64)
}

fn arg_differs(index: u8, value: c_int) -> Condition {
    (index, SeccompCmpOp::Ne, value as u64)
}

fn arg_has_flag(index: u8, flag: c_int) -> Condition {
    (index, SeccompCmpOp::MaskedEq(flag as u64), flag as u64)
}

fn socket_type_equals(socket_type: c_int) -> Condition {
    (
        1,
        SeccompCmpOp::MaskedEq(SOCK_TYPE_MASK),
        socket_type as u64,
    )
}

/// System calls, each with the rules of which one must match. A system call without rules always matches.
#[derive(Default)]
struct SyscallSet(BTreeMap<c_long, Vec<SeccompRule>>);

impl SyscallSet {
    fn new(syscalls: &[c_long]) -> Self {
        let mut set = Self::default();
        set.add_unconditionally(syscalls);
        set
    }

    fn add_unconditionally(&mut self, syscalls: &[c_long]) {
        for syscall in syscalls {
            self.0.insert(*syscall, Vec::new());
        }
    }

    /// Adds a rule that matches `syscall` if all of `conditions` hold.
    fn add_rule(
        &mut self,
        syscall: c_long,
        conditions: impl IntoIterator<Item = Condition>,
    ) -> Result<(), BackendError> {
        let conditions = conditions
            .into_iter()
            .map(|(index, operator, value)| {
                SeccompCondition::new(index, SeccompCmpArgLen::Dword, operator, value)
            })
            .collect::<Result<_, _>>()?;
        self.0
            .entry(syscall)
            .or_default()
            .push(SeccompRule::new(conditions)?);
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn compile(self, match_action: SeccompAction) -> Result<BpfProgram, BackendError> {
        let architecture = std::env::consts::ARCH.try_into()?;
        SeccompFilter::new(self.0, SeccompAction::Allow, match_action, architecture)?.try_into()
    }

    /// Compiles a filter that makes the matching calls fail with `errno`.
    fn compile_denial(self, errno: c_int) -> Result<BpfProgram, BackendError> {
        self.compile(SeccompAction::Errno(errno as u32))
    }
}

/// Installs the filter that applies under every policy. The launcher's descendants inherit it.
pub fn install_base_filter() -> Result<(), SandboxError> {
    install_filter(&compile_base_filter()?, 0).context("install the seccomp filter")?;
    Ok(())
}

fn compile_base_filter() -> Result<BpfProgram, BackendError> {
    let mut denied = SyscallSet::new(&[
        libc::SYS_io_uring_setup,
        libc::SYS_keyctl,
        libc::SYS_add_key,
        libc::SYS_request_key,
        libc::SYS_bpf,
        libc::SYS_perf_event_open,
        libc::SYS_userfaultfd,
        libc::SYS_open_by_handle_at,
        libc::SYS_syslog,
    ]);
    // Other address families, such as `AF_VSOCK`, ignore network namespaces.
    let allowed_families = [
        libc::AF_UNIX,
        libc::AF_INET,
        libc::AF_INET6,
        libc::AF_NETLINK,
    ];
    denied.add_rule(
        libc::SYS_socket,
        allowed_families.map(|family| arg_differs(0, family)),
    )?;
    denied.add_rule(libc::SYS_ioctl, [arg_equals(1, libc::TIOCSTI as c_int)])?;

    // On x86-64, each system call also has an x32 number, which the rules would not match. Deny all of those.
    let build_instruction = |code: u32, jf, k| sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut program = vec![
        build_instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        build_instruction(
            libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K,
            1,
            X32_SYSCALL_BIT,
        ),
        build_instruction(
            libc::BPF_RET | libc::BPF_K,
            0,
            libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32,
        ),
    ];
    program.extend(denied.compile_denial(libc::EPERM)?);
    Ok(program)
}

/// The filters that one command needs in addition to the base filter. With namespaces and a recent kernel, there
/// may be none.
pub struct CommandFilters {
    denial_filters: Vec<BpfProgram>,
    broker_filter: Option<BpfProgram>,
}

impl CommandFilters {
    pub fn compile(request: &SpawnRequest, level: Level) -> Result<Self, BackendError> {
        let policy = &request.policy;
        let abi_version = landlock::get_abi_version();
        let mut denial_filters = Vec::new();
        let mut denied = SyscallSet::default();
        if level == Level::Landlock {
            deny_host_access(&mut denied, abi_version)?;
            if policy.network != Network::Any {
                deny_network_access(&mut denied, abi_version)?;
            }
            let xattr_syscalls = [metadata::XATTR_SYSCALLS, XATTR_AT_SYSCALLS].concat();
            denial_filters.push(SyscallSet::new(&xattr_syscalls).compile_denial(libc::EOPNOTSUPP)?);
            if abi_version < ABI_WITH_SIGNAL_SCOPE {
                // Programs fall back to `kill`, which the broker can check.
                let pidfd_syscalls =
                    SyscallSet::new(&[libc::SYS_pidfd_open, libc::SYS_pidfd_send_signal]);
                denial_filters.push(pidfd_syscalls.compile_denial(libc::ENOSYS)?);
            }
        }
        if policy.needs_file_broker() {
            // A filter cannot read the flags of `openat2`. Programs fall back to `openat`.
            denial_filters
                .push(SyscallSet::new(&[libc::SYS_openat2]).compile_denial(libc::ENOSYS)?);
        }
        if policy.get_logged_root().is_some() && level == Level::Namespaces {
            // Programs fall back to the older calls, which the broker logs.
            denial_filters.push(SyscallSet::new(XATTR_AT_SYSCALLS).compile_denial(libc::ENOSYS)?);
        }
        if request.rlimits.is_some() {
            denial_filters.extend(compile_unmonitored_allocation_filters()?);
        }
        // An older Landlock cannot distinguish one Unix socket from another, so deny all of them.
        if abi_version < ABI_WITH_UNIX_SOCKET_PATHS && !policy.allows_all_sockets() {
            denied.add_rule(libc::SYS_socket, [arg_equals(0, libc::AF_UNIX)])?;
            for connectionless_type in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
                denied.add_rule(
                    libc::SYS_socketpair,
                    [socket_type_equals(connectionless_type)],
                )?;
            }
        }
        if !denied.is_empty() {
            denial_filters.push(denied.compile_denial(libc::EACCES)?);
        }
        Ok(Self {
            denial_filters,
            broker_filter: compile_broker_filter(policy, level)?,
        })
    }

    pub fn needs_broker(&self) -> bool {
        self.broker_filter.is_some()
    }

    /// Installs the filters. Returns the seccomp listener, if the command needs a broker.
    pub fn install(&self) -> io::Result<Option<OwnedFd>> {
        for filter in &self.denial_filters {
            install_filter(filter, 0)?;
        }
        let Some(filter) = &self.broker_filter else {
            return Ok(None);
        };
        // A signal must not restart a system call that the broker has already performed.
        let flags =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        let listener = install_filter(filter, flags)?;
        // SAFETY: with `SECCOMP_FILTER_FLAG_NEW_LISTENER`, the result is a new descriptor that has no other owner.
        Ok(Some(unsafe { OwnedFd::from_raw_fd(listener as RawFd) }))
    }
}

const XATTR_AT_SYSCALLS: &[c_long] = &[SYS_SETXATTRAT, SYS_REMOVEXATTRAT];

/// Denies the calls that modify other programs' files and processes, which namespaces would otherwise isolate.
fn deny_host_access(denied: &mut SyscallSet, abi_version: i64) -> Result<(), BackendError> {
    denied.add_unconditionally(&[
        libc::SYS_shmget,
        libc::SYS_shmat,
        libc::SYS_shmctl,
        libc::SYS_semget,
        libc::SYS_semop,
        libc::SYS_semtimedop,
        libc::SYS_semctl,
        libc::SYS_msgget,
        libc::SYS_msgsnd,
        libc::SYS_msgrcv,
        libc::SYS_msgctl,
        libc::SYS_mq_open,
        libc::SYS_mq_unlink,
        SYS_FILE_SETATTR,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_utime,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_utimes,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_futimesat,
    ]);
    denied.add_rule(libc::SYS_prlimit64, [arg_differs(0, 0)])?;
    denied.add_rule(
        libc::SYS_ioctl,
        [arg_equals(1, libc::FS_IOC_SETFLAGS as c_int)],
    )?;
    denied.add_rule(libc::SYS_ioctl, [arg_equals(1, FS_IOC_FSSETXATTR)])?;
    if abi_version < ABI_WITH_SIGNAL_SCOPE {
        // The owner of a file descriptor receives signals, and can be any process.
        for command in [libc::F_SETOWN, F_SETOWN_EX] {
            denied.add_rule(libc::SYS_fcntl, [arg_equals(1, command)])?;
        }
    }
    Ok(())
}

/// Denies every IP socket except plain TCP, which Landlock blocks and the broker can connect to the proxy.
fn deny_network_access(denied: &mut SyscallSet, abi_version: i64) -> Result<(), BackendError> {
    for family in [libc::AF_INET, libc::AF_INET6] {
        if abi_version < ABI_WITH_TCP {
            denied.add_rule(libc::SYS_socket, [arg_equals(0, family)])?;
        }
        denied.add_rule(
            libc::SYS_socket,
            [
                arg_equals(0, family),
                arg_differs(2, 0),
                arg_differs(2, libc::IPPROTO_TCP),
            ],
        )?;
        // Every socket type except `SOCK_STREAM` has one of these bits.
        for type_bit in [2, 4, 8] {
            denied.add_rule(
                libc::SYS_socket,
                [arg_equals(0, family), arg_has_flag(1, type_bit)],
            )?;
        }
    }
    // `listen` and TCP Fast Open reach the network without `connect` or `bind`, which are all that Landlock checks.
    denied.add_unconditionally(&[libc::SYS_listen]);
    for (syscall, flags_index) in [
        (libc::SYS_sendto, 3),
        (libc::SYS_sendmsg, 2),
        (libc::SYS_sendmmsg, 3),
    ] {
        denied.add_rule(syscall, [arg_has_flag(flags_index, libc::MSG_FASTOPEN)])?;
    }
    Ok(())
}

/// Denies the ways to allocate memory or disk space that the resource monitor would detect late or never. Each
/// call fails with an `errno` that programs already handle.
fn compile_unmonitored_allocation_filters() -> Result<[BpfProgram; 3], BackendError> {
    // A filter cannot read the flags of `clone3`.
    let unimplemented = SyscallSet::new(&[
        libc::SYS_memfd_create,
        libc::SYS_memfd_secret,
        libc::SYS_clone3,
    ]);
    let mut forbidden = SyscallSet::default();
    for syscall in [libc::SYS_clone, libc::SYS_unshare] {
        forbidden.add_rule(syscall, [arg_has_flag(0, libc::CLONE_NEWUSER)])?;
    }
    // PostgreSQL needs one small System V segment.
    let is_large_segment =
        SeccompCondition::new(1, SeccompCmpArgLen::Qword, SeccompCmpOp::Gt, 4096)?;
    forbidden.0.insert(
        libc::SYS_shmget,
        vec![SeccompRule::new(vec![is_large_segment])?],
    );
    let unsupported = SyscallSet::new(&[libc::SYS_fallocate]);
    Ok([
        unimplemented.compile_denial(libc::ENOSYS)?,
        forbidden.compile_denial(libc::EPERM)?,
        unsupported.compile_denial(libc::EOPNOTSUPP)?,
    ])
}

/// Compiles the filter that sends system calls to the broker. Returns `None` if no call needs the broker.
fn compile_broker_filter(
    policy: &Policy,
    level: Level,
) -> Result<Option<BpfProgram>, BackendError> {
    let mut brokered = SyscallSet::default();
    if level == Level::Landlock {
        brokered.add_unconditionally(syscall_broker::SYSCALLS_WITHOUT_NAMESPACES);
    }
    if policy.needs_file_broker() {
        brokered.add_unconditionally(file_operations::MODIFYING_SYSCALLS);
        for &(syscall, flags_index) in file_operations::OPEN_SYSCALLS {
            for flag in [libc::O_WRONLY, libc::O_RDWR, libc::O_CREAT, libc::O_TRUNC] {
                brokered.add_rule(syscall, [arg_has_flag(flags_index, flag)])?;
            }
        }
    }
    if policy.get_logged_root().is_some() {
        brokered.add_unconditionally(metadata::XATTR_SYSCALLS);
    }
    if brokered.is_empty() {
        return Ok(None);
    }
    brokered.add_unconditionally(metadata::CHMOD_SYSCALLS);
    // `seccompiler` has no user-notification action, so compile with `Trace` and replace it.
    let mut program = brokered.compile(SeccompAction::Trace(0))?;
    for instruction in &mut program {
        let is_return = u32::from(instruction.code) == libc::BPF_RET | libc::BPF_K;
        if is_return && instruction.k == libc::SECCOMP_RET_TRACE {
            instruction.k = libc::SECCOMP_RET_USER_NOTIF;
        }
    }
    Ok(Some(program))
}

fn install_filter(program: &[sock_filter], flags: libc::c_ulong) -> io::Result<i64> {
    rustix::thread::set_no_new_privs(true)?;
    let filter = libc::sock_fprog {
        len: program.len() as u16,
        filter: program.as_ptr().cast_mut().cast(),
    };
    // SAFETY: `filter` points to `program`, whose instructions have the kernel's layout. The kernel copies them.
    check_syscall_result(unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &raw const filter,
        )
    })
}
