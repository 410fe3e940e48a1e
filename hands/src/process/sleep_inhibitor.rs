//! Prevents idle sleep on macOS while a call waits for its command.

use std::path::Path;
use std::process::{self, Child, Command, Stdio};

/// Prevents idle sleep until it is dropped or the worker dies.
pub struct SleepInhibitor(Option<Child>);

impl SleepInhibitor {
    pub fn acquire() -> Self {
        if cfg!(target_os = "macos") {
            Self::spawn(Path::new("/usr/bin/caffeinate"))
        } else {
            Self(None)
        }
    }

    fn spawn(caffeinate: &Path) -> Self {
        let child = Command::new(caffeinate)
            .args(["-i", "-w", &process::id().to_string()])
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .spawn();
        Self(child.ok())
    }
}

impl Drop for SleepInhibitor {
    fn drop(&mut self) {
        if let Some(caffeinate) = &mut self.0
            && caffeinate.kill().is_ok()
        {
            let _ = caffeinate.wait();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use rustix::process::{Pid, test_kill_process};

    use super::*;

    /// Spawns a fake `caffeinate`, and returns the arguments that it received.
    fn spawn_fake_caffeinate() -> (SleepInhibitor, String) {
        let directory = tempfile::tempdir().unwrap();
        let script = r#"mkfifo args; printf '#!/bin/sh\necho "$@" >"${0%%/*}/args"; exec sleep 600' >fake; chmod +x fake"#;
        let status = Command::new("sh")
            .args(["-ec", script])
            .current_dir(&directory)
            .status();
        assert!(status.unwrap().success());
        let inhibitor = SleepInhibitor::spawn(&directory.path().join("fake"));
        assert!(inhibitor.0.is_some());
        // Opening the FIFO blocks until the fake writes to it.
        (
            inhibitor,
            fs::read_to_string(directory.path().join("args")).unwrap(),
        )
    }

    #[test]
    fn caffeinate_watches_the_worker_process() {
        let (_inhibitor, args) = spawn_fake_caffeinate();
        assert_eq!(args, format!("-i -w {}\n", process::id()));
    }

    #[test]
    fn dropping_the_inhibitor_kills_caffeinate() {
        let (inhibitor, _) = spawn_fake_caffeinate();
        let pid = Pid::from_child(inhibitor.0.as_ref().unwrap());
        assert_eq!(test_kill_process(pid), Ok(()));
        drop(inhibitor);
        assert_eq!(test_kill_process(pid), Err(rustix::io::Errno::SRCH));
    }
}
