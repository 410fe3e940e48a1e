//! The actions that change history or the session's state outside a turn.

mod branches;
mod lifecycle;
mod undo;

pub use self::undo::UndoMethod;
use crate::caller::Caller;
use crate::machine::MachineRegistry;
use crate::operations::OperationRegistry;
use crate::process::{Process, ProcessTable};
use crate::project::Project;

/// Runs one caller's action, after the worker has admitted it.
pub struct SessionActions<'a> {
    pub project: &'a Project,
    pub operations: &'a OperationRegistry,
    pub processes: &'a ProcessTable,
    pub machines: &'a MachineRegistry,
    pub caller: &'a Caller,
}

impl SessionActions<'_> {
    fn kill_processes(&self, predicate: impl Fn(&Process) -> bool) -> bool {
        self.operations
            .kill_processes_and_wait(self.processes, predicate)
    }
}
