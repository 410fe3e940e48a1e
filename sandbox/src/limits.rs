//! Enforces the limits of an isolated sandbox on the total usage of its commands.
//!
//! The kernel limits the number of processes and the size of one file. Limiting total memory and disk usage would
//! need cgroups and quotas, which a container or an unprivileged user lacks, so a [`ResourceMonitor`] measures
//! those and kills commands.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use crate::error::{IoContext, Result};
use crate::ipc::{Job, Limit, Rlimits, channel};
use crate::launcher_client::LauncherClient;
use crate::usage::{DiskUsage, DiskUsageEstimate, ProcessStats};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The interval between two disk walks while commands run, unless the disk fills quickly.
const DISK_WALK_INTERVAL: Duration = Duration::from_secs(2);
/// How much a command that starts on a full disk may add, because even deleting files can allocate space.
const FULL_DISK_MARGIN_BYTES: u64 = 1 << 20;
/// The launcher and its spare fork, which the kernel also counts against the process limit.
const HELPER_PROCESS_COUNT: u64 = 2;

#[derive(Clone, Debug)]
pub struct Limits {
    pub memory_bytes: u64,
    /// The maximum number of processes. Each thread counts as one.
    pub processes: u32,
    pub disk_bytes: u64,
    /// The directories that count against `disk_bytes`. All must be on one file system.
    pub directories: Vec<PathBuf>,
}

/// The limits of one command, computed when it starts.
#[derive(Clone, Copy)]
pub struct CommandLimits {
    pub rlimits: Rlimits,
    /// The sandbox's disk usage above which the command is killed.
    max_disk_bytes: u64,
}

/// A running command. It is monitored for as long as this value lives.
pub struct MonitoredCommand {
    pub stats: ProcessStats,
    supervisor_socket: UnixStream,
    max_disk_bytes: u64,
    killed_for: OnceLock<Limit>,
    monitor: Arc<ResourceMonitor>,
}

impl MonitoredCommand {
    fn kill(&self, limit: Limit) {
        if self.killed_for.set(limit).is_ok() {
            // The message makes the supervisor skip the grace period. Sending fails only if it has exited.
            let _ = channel::send(&self.supervisor_socket, &limit, &[]);
        }
    }

    /// Returns the limit that the command reached. Call this after the command has exited.
    pub fn find_exceeded_limit(&self) -> Option<Limit> {
        if let Some(limit) = self.killed_for.get() {
            return Some(*limit);
        }
        let used_bytes = self.monitor.measure_disk_usage(Duration::ZERO).ok()?;
        if used_bytes < self.monitor.limits.disk_bytes {
            return None;
        }
        Some(Limit::Disk)
    }
}

pub struct ResourceMonitor {
    limits: Limits,
    launcher: Arc<LauncherClient>,
    commands: Mutex<Vec<Weak<MonitoredCommand>>>,
    disk_usage: Mutex<DiskUsageEstimate>,
}

impl ResourceMonitor {
    pub fn new(limits: Limits, launcher: Arc<LauncherClient>) -> Arc<Self> {
        Arc::new(Self {
            limits,
            launcher,
            commands: Mutex::default(),
            disk_usage: Mutex::default(),
        })
    }

    /// Runs the checks until this monitor is dropped. Each check has its own thread, so that a long disk walk
    /// does not delay the process and memory checks.
    pub fn start_monitoring(self: &Arc<Self>) -> Result<()> {
        for check in [Self::check_processes_and_memory, Self::check_disk] {
            let weak_monitor = Arc::downgrade(self);
            let monitor_loop = move || {
                while let Some(monitor) = weak_monitor.upgrade() {
                    check(&monitor);
                    drop(monitor);
                    thread::sleep(POLL_INTERVAL);
                }
            };
            thread::Builder::new()
                .spawn(monitor_loop)
                .context("spawn a resource monitor thread")?;
        }
        Ok(())
    }

    /// Computes the limits of a command that is about to start. If the disk is full, the command can delete files
    /// but not write them.
    pub fn compute_command_limits(&self) -> Result<CommandLimits> {
        let used_bytes = self.measure_disk_usage(Duration::ZERO)?;
        let mut limits = CommandLimits {
            rlimits: Rlimits {
                processes: self.limits.processes.into(),
                file_bytes: self.limits.disk_bytes,
            },
            max_disk_bytes: self.limits.disk_bytes,
        };
        if used_bytes >= self.limits.disk_bytes {
            limits.rlimits.file_bytes = 0;
            limits.max_disk_bytes = used_bytes + FULL_DISK_MARGIN_BYTES;
        }
        Ok(limits)
    }

    /// Starts monitoring the command that the supervisor at `supervisor_socket` has just spawned.
    pub fn register_command(
        self: &Arc<Self>,
        supervisor_socket: &UnixStream,
        limits: CommandLimits,
    ) -> Result<Arc<MonitoredCommand>> {
        let command = Arc::new(MonitoredCommand {
            stats: ProcessStats::new(channel::receive_response(supervisor_socket)?),
            supervisor_socket: supervisor_socket
                .try_clone()
                .context("duplicate the supervisor's socket")?,
            max_disk_bytes: limits.max_disk_bytes,
            killed_for: OnceLock::new(),
            monitor: Arc::clone(self),
        });
        self.commands.lock().push(Arc::downgrade(&command));
        Ok(command)
    }

    fn list_running_commands(&self) -> Vec<Arc<MonitoredCommand>> {
        let mut commands = self.commands.lock();
        commands.retain(|command| command.strong_count() > 0);
        commands
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|command| command.killed_for.get().is_none())
            .collect()
    }

    fn check_processes_and_memory(&self) {
        let commands = self.list_running_commands();
        let max_tasks = u64::from(self.limits.processes).saturating_sub(HELPER_PROCESS_COUNT);
        if let Some(command) = select_victim(&commands, ProcessStats::count_tasks, max_tasks) {
            command.kill(Limit::Processes);
        }
        // The exact measurement is slow, so take it only if the upper bound reaches the limit.
        let max_bytes = self.limits.memory_bytes;
        if select_victim(&commands, ProcessStats::estimate_memory_bytes, max_bytes).is_some()
            && let Some(command) =
                select_victim(&commands, ProcessStats::measure_memory_bytes, max_bytes)
        {
            command.kill(Limit::Memory);
        }
    }

    /// Kills every command whose disk limit is exceeded, because a walk cannot tell which one wrote a file.
    fn check_disk(&self) {
        let commands = self.list_running_commands();
        if commands.is_empty() {
            return;
        }
        let used_bytes = match self.measure_disk_usage(DISK_WALK_INTERVAL) {
            Ok(used_bytes) => used_bytes,
            Err(error) => {
                let error = error.format_with_sources();
                tracing::warn!(%error, "cannot measure a sandbox's disk usage");
                return;
            }
        };
        for command in commands {
            if used_bytes > command.max_disk_bytes {
                command.kill(Limit::Disk);
            }
        }
    }

    fn measure_disk_usage(&self, min_walk_interval: Duration) -> Result<u64> {
        let Some(directory) = self.limits.directories.first() else {
            return Ok(0);
        };
        let mut estimate = self.disk_usage.lock();
        estimate.refresh(directory, self.limits.disk_bytes, min_walk_interval, || {
            self.walk_directories()
        })
    }

    fn walk_directories(&self) -> Result<DiskUsage> {
        let job = Job::MeasureDiskUsage(self.limits.directories.clone());
        let (fork, []) = self.launcher.start_job(&job, None)?;
        let (mut usage, _) =
            channel::receive::<DiskUsage>(&fork).context("receive the disk usage")?;
        for command in self.list_running_commands() {
            usage.bytes += command.stats.measure_deleted_file_bytes();
        }
        Ok(usage)
    }
}

/// Returns the command with the highest usage, if the total usage of `commands` has reached `limit`.
fn select_victim(
    commands: &[Arc<MonitoredCommand>],
    measure_usage: fn(&ProcessStats) -> u64,
    limit: u64,
) -> Option<&MonitoredCommand> {
    let usages: Vec<_> = commands
        .iter()
        .map(|command| (measure_usage(&command.stats), command))
        .collect();
    let total_usage: u64 = usages.iter().map(|(usage, _)| usage).sum();
    if total_usage < limit {
        return None;
    }
    let (_, command) = usages.into_iter().max_by_key(|(usage, _)| *usage)?;
    Some(command)
}
