//! Updates history's snapshot on a background thread, so that callers can watch its progress.

use std::sync::Arc;
use std::time::Duration;

use ara_proto::command::history::ScanProgress;
use ara_proto::{Error, Result};
use parking_lot::{Condvar, Mutex};

use crate::project::Project;
use crate::threads::spawn_thread;

pub struct BackgroundScanner(Arc<Shared>);

struct Shared {
    project: Arc<Project>,
    state: Mutex<ScanState>,
    scan_finished: Condvar,
}

#[derive(Default)]
struct ScanState {
    is_running: bool,
    /// The error of the last scan, until a caller has received it.
    unreported_error: Option<Error>,
}

impl BackgroundScanner {
    pub fn new(project: Arc<Project>) -> Self {
        Self(Arc::new(Shared {
            project,
            state: Mutex::default(),
            scan_finished: Condvar::new(),
        }))
    }

    /// Starts a scan unless one is running, and waits up to `timeout` for it to finish.
    pub fn scan(&self, timeout: Duration) -> Result<ScanProgress> {
        let mut state = self.0.state.lock();
        if !state.is_running && state.unreported_error.is_none() {
            let shared = Arc::clone(&self.0);
            spawn_thread(move || shared.run_scan())?;
            state.is_running = true;
        }
        self.0
            .scan_finished
            .wait_while_for(&mut state, |state| state.is_running, timeout);
        if let Some(error) = state.unreported_error.take() {
            return Err(error);
        }
        Ok(ScanProgress {
            done: !state.is_running,
            ..self.0.project.history.get_scan_progress()
        })
    }
}

impl Shared {
    fn run_scan(&self) {
        let unreported_error = scan_project(&self.project).err();
        *self.state.lock() = ScanState {
            is_running: false,
            unreported_error,
        };
        self.scan_finished.notify_all();
    }
}

fn scan_project(project: &Project) -> Result<()> {
    // `ara.toml` determines which paths the scan covers.
    project.load_config()?;
    Ok(project.history.scan()?)
}
