//! A machine is what a session holds on this target: a scratch directory, a setup and a loopback
//! network.
//!
//! A machine outlives workers. Marker files in its state directory carry its state to the next one.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;

use ara_history::{History, remove_tree};
use ara_proto::hands::{Setup, ShutdownStatus};
use ara_proto::{CheckpointId, MachineId, Result};
use ara_sandbox::{Loopback, Sandbox, SandboxError};
use parking_lot::Mutex;

use crate::io_context::IoContext;

/// Exists while a turn or process is running, and permanently once the machine is tainted.
const BUSY_MARKER: &str = "busy";
/// Exists once the setup script has succeeded.
const SETUP_DONE_MARKER: &str = "ready";
/// Exists if the setup script changed tracked files. Contains the checkpoint of its last turn.
const SETUP_TURN_MARKER: &str = "wrote";
/// Tools create sockets in `TMPDIR`, and on macOS a socket's path has at most 103 bytes.
const SCRATCH_NAME_LENGTH: usize = 8;

pub struct MachineRegistry {
    state_root: PathBuf,
    scratch_root: PathBuf,
    machines: Mutex<HashMap<MachineId, Arc<Machine>>>,
}

impl MachineRegistry {
    pub fn new(state_root: PathBuf, scratch_root: PathBuf) -> Self {
        Self {
            state_root,
            scratch_root,
            machines: Mutex::default(),
        }
    }

    pub fn get_or_load(&self, id: &MachineId) -> Arc<Machine> {
        let mut machines = self.machines.lock();
        let machine = machines
            .entry(id.clone())
            .or_insert_with(|| Arc::new(self.load_machine(id)));
        Arc::clone(machine)
    }

    fn load_machine(&self, id: &MachineId) -> Machine {
        let state_directory = self.state_root.join(id.as_str());
        let mut state = MachineState {
            is_inherited: state_directory.exists(),
            ..MachineState::default()
        };
        if state_directory.join(BUSY_MARKER).exists() {
            state.taint_reason = Some("its worker stopped in mid-work");
        }
        Machine {
            id: id.clone(),
            scratch_directory: self.get_scratch_directory(id),
            state_directory,
            state: Mutex::new(state),
            setup_lock: Mutex::new(()),
        }
    }

    fn get_scratch_directory(&self, id: &MachineId) -> PathBuf {
        let id = id.as_str();
        self.scratch_root
            .join(&id[id.len().saturating_sub(SCRATCH_NAME_LENGTH)..])
    }

    /// Called at shutdown: a turn that is still running will not have finished by itself.
    pub fn taint_machines_with_turns(&self) {
        for machine in self.machines.lock().values() {
            let has_turns = machine.state.lock().turn_count > 0;
            if has_turns {
                machine.taint("its worker exited during a turn");
            }
        }
    }

    pub fn remove(&self, id: &MachineId) -> Result<()> {
        self.machines.lock().remove(id);
        for directory in [
            self.get_scratch_directory(id),
            self.state_root.join(id.as_str()),
        ] {
            remove_tree(&directory).with_path("remove", &directory)?;
        }
        Ok(())
    }
}

pub struct Machine {
    pub id: MachineId,
    /// The `TMPDIR` of the machine's commands.
    pub scratch_directory: PathBuf,
    state_directory: PathBuf,
    state: Mutex<MachineState>,
    /// Held while the setup script runs.
    setup_lock: Mutex<()>,
}

#[derive(Default)]
struct MachineState {
    setup: Option<Arc<Setup>>,
    /// The loopback network, with the sandbox that it belongs to.
    loopback: Option<(Arc<Sandbox>, Arc<Loopback>)>,
    turn_count: usize,
    process_count: usize,
    /// An earlier worker used the machine, and this one has not.
    is_inherited: bool,
    /// Why the machine must never be reused.
    taint_reason: Option<&'static str>,
}

#[derive(Clone, Copy)]
enum Activity {
    Turn,
    Process,
}

impl MachineState {
    fn is_busy(&self) -> bool {
        self.turn_count + self.process_count > 0
    }

    fn counter_mut(&mut self, activity: Activity) -> &mut usize {
        match activity {
            Activity::Turn => &mut self.turn_count,
            Activity::Process => &mut self.process_count,
        }
    }
}

/// Keeps a machine marked as busy.
pub struct BusyGuard {
    pub machine: Arc<Machine>,
    activity: Activity,
}

impl Drop for BusyGuard {
    fn drop(&mut self) {
        let mut state = self.machine.state.lock();
        *state.counter_mut(self.activity) -= 1;
        if !state.is_busy() && state.taint_reason.is_none() {
            // If the marker stays, the worst outcome is a cold start.
            let _ = fs::remove_file(self.machine.state_directory.join(BUSY_MARKER));
        }
    }
}

impl Machine {
    pub fn set_setup(&self, setup: Setup) {
        self.state.lock().setup = Some(Arc::new(setup));
    }

    pub fn get_setup(&self) -> Option<Arc<Setup>> {
        self.state.lock().setup.clone()
    }

    pub fn begin_turn(self: &Arc<Self>) -> Result<BusyGuard> {
        self.begin_activity(Activity::Turn)
    }

    pub fn begin_process(self: &Arc<Self>) -> Result<BusyGuard> {
        self.begin_activity(Activity::Process)
    }

    fn begin_activity(self: &Arc<Self>, activity: Activity) -> Result<BusyGuard> {
        let mut state = self.state.lock();
        if !state.is_busy() {
            for directory in [&self.scratch_directory, &self.state_directory] {
                fs::create_dir_all(directory).with_path("create", directory)?;
            }
            let marker = self.state_directory.join(BUSY_MARKER);
            File::create(&marker).with_path("create", &marker)?;
        }
        state.is_inherited = false;
        *state.counter_mut(activity) += 1;
        Ok(BusyGuard {
            machine: Arc::clone(self),
            activity,
        })
    }

    /// Passes the setup script to `run_script` as part of `turn`, unless it has already succeeded
    /// here and its changes have not been undone. `run_script` returns whether the script changed
    /// tracked files.
    pub fn ensure_setup(
        &self,
        history: &History,
        turn: &CheckpointId,
        run_script: impl FnOnce(&str) -> Result<bool>,
    ) -> Result<()> {
        let Some(script) = self.get_setup().and_then(|setup| setup.script.clone()) else {
            return Ok(());
        };
        let _setup_guard = self.setup_lock.lock();
        let done_marker = self.state_directory.join(SETUP_DONE_MARKER);
        let turn_marker = self.state_directory.join(SETUP_TURN_MARKER);
        if let Ok(text) = fs::read_to_string(&turn_marker)
            && let Ok(previous_turn) = text.parse()
            && history.is_turn_undone(&previous_turn)?
        {
            self.invalidate_setup_output()?;
        }
        if done_marker.exists() {
            return Ok(());
        }
        if run_script(&script)? || turn_marker.exists() {
            fs::write(&turn_marker, turn.as_str()).with_path("write", &turn_marker)?;
        }
        File::create(&done_marker).with_path("create", &done_marker)?;
        Ok(())
    }

    /// Makes the setup script run again if it wrote to the workspace, whose files have been undone
    /// or replaced by another session's.
    pub fn invalidate_setup_output(&self) -> Result<()> {
        if !self.state_directory.join(SETUP_TURN_MARKER).exists() {
            return Ok(());
        }
        let done_marker = self.state_directory.join(SETUP_DONE_MARKER);
        remove_tree(&done_marker).with_path("remove", &done_marker)
    }

    /// Returns the machine's loopback network, opening a new one if `sandbox` has been restarted.
    pub fn get_or_open_loopback(
        &self,
        sandbox: &Arc<Sandbox>,
    ) -> Result<Arc<Loopback>, SandboxError> {
        let mut state = self.state.lock();
        if let Some((owner, loopback)) = &state.loopback
            && Arc::ptr_eq(owner, sandbox)
        {
            return Ok(Arc::clone(loopback));
        }
        let loopback = sandbox.open_loopback()?;
        state.loopback = Some((Arc::clone(sandbox), Arc::clone(&loopback)));
        Ok(loopback)
    }

    /// Marks the machine as one that must never be reused.
    pub fn taint(&self, reason: &'static str) {
        self.state.lock().taint_reason.get_or_insert(reason);
    }

    pub fn get_shutdown_status(&self) -> ShutdownStatus {
        let state = self.state.lock();
        if let Some(reason) = state.taint_reason {
            let reason = reason.to_owned();
            ShutdownStatus::Unconfirmed { reason }
        } else if state.is_busy() {
            let reason = "it still has work in progress".to_owned();
            ShutdownStatus::Unconfirmed { reason }
        } else if state.is_inherited {
            ShutdownStatus::AlreadyFinished
        } else {
            ShutdownStatus::Clean
        }
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;
    use std::path::Path;

    use super::*;

    fn load_in_new_worker(directory: &Path, id: &MachineId) -> Arc<Machine> {
        MachineRegistry::new(directory.join("state"), directory.join("scratch")).get_or_load(id)
    }

    #[test]
    fn a_machine_that_was_idle_is_already_finished_for_the_next_worker() {
        let directory = tempfile::tempdir().unwrap();
        let id = MachineId::random();
        let machine = load_in_new_worker(directory.path(), &id);
        drop(machine.begin_turn().unwrap());
        assert_eq!(machine.get_shutdown_status(), ShutdownStatus::Clean);
        let status = load_in_new_worker(directory.path(), &id).get_shutdown_status();
        assert_eq!(status, ShutdownStatus::AlreadyFinished);
    }

    #[test]
    fn a_tainted_machine_is_unconfirmed_for_the_next_worker() {
        let directory = tempfile::tempdir().unwrap();
        let id = MachineId::random();
        let machine = load_in_new_worker(directory.path(), &id);
        let guard = machine.begin_process().unwrap();
        machine.taint("a test");
        drop(guard);
        let status = load_in_new_worker(directory.path(), &id).get_shutdown_status();
        assert_matches!(status, ShutdownStatus::Unconfirmed { .. });
    }
}
