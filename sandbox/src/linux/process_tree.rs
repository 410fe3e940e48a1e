//! Finds the processes of a command. Orphans are reparented to the supervisor, so all are its descendants.

use std::fs;
use std::path::Path;
use std::str::FromStr;

use rustix::process::{Pid, Signal, getpid, kill_process};

use crate::usage::list_readable_entries;

const PARENT_PID_FIELD: usize = 4;

/// Always returns `false`: on Linux, orphans are children of the supervisor.
pub fn has_orphans(_shell: Pid) -> bool {
    false
}

pub fn signal_process_tree(_shell: Pid, signal: Signal) {
    if getpid().is_init() {
        // SAFETY: `kill` accesses no memory. PID 1 of a namespace can signal only that namespace's processes.
        unsafe { libc::kill(-1, signal.as_raw()) };
        return;
    }
    for pid in list_descendants() {
        let _ = kill_process(pid, signal);
    }
}

pub fn list_descendants() -> impl Iterator<Item = Pid> {
    list_readable_entries(Path::new("/proc"))
        .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
        .filter(|pid| is_descendant(*pid))
}

/// Returns whether the process or thread `pid` belongs to this supervisor's command.
pub fn is_descendant(pid: Pid) -> bool {
    let supervisor = getpid();
    std::iter::successors(get_parent(pid), |pid| get_parent(*pid))
        .any(|ancestor| ancestor == supervisor)
}

fn get_parent(pid: Pid) -> Option<Pid> {
    let stat_path = format!("/proc/{}/stat", pid.as_raw_pid());
    Pid::from_raw(read_stat_field(Path::new(&stat_path), PARENT_PID_FIELD)?)
}

/// Reads a field of a `stat` file, numbered as in `proc_pid_stat(5)`. `field_number` must be at least 3.
pub fn read_stat_field<T: FromStr>(stat_path: &Path, field_number: usize) -> Option<T> {
    let content = String::from_utf8_lossy_owned(fs::read(stat_path).ok()?);
    // Field 2 is the process name in parentheses, and can contain any character.
    let (_, fields) = content.rsplit_once(") ")?;
    fields.split(' ').nth(field_number - 3)?.parse().ok()
}
