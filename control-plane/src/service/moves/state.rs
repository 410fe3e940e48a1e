//! The state machine of a move, as a pure transition function.
//!
//! The state is the stored [`MoveStage`], or `None` while the session is not moving.

use ara_proto::{Code, Error, Execution};
use ara_store::{MoveStage, TargetKind};

#[derive(Clone, Copy, Debug)]
pub enum MoveEvent {
    /// A task acquired the session lock and found a move recorded. A move holds that lock
    /// throughout, so this one was interrupted or has not started.
    Recovered { source: TargetKind, is_live: bool },
    /// The source has completed the session's bundle, and its machine is closed.
    Exported { destination: TargetKind },
    /// The destination has loaded the bundle.
    Imported,
    /// A step failed. `may_have_run`: the destination may have executed it, and can report that later.
    Failed { may_have_run: bool },
}

/// The effect to perform next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoveStep {
    /// Raise the epoch, export the session and close its machine.
    Export,
    /// Start a cloud sandbox from the bundle. Repeating or dropping this step is harmless.
    StartSandbox,
    /// Record [`MoveStage::Importing`] durably, then merge the bundle into the device's files.
    Merge,
    /// Send the merge again under the same operation id, to learn its outcome.
    RetryMerge,
    /// Switch the session to its destination.
    Commit,
    /// Keep the move recorded, so that the session's next call retries the merge.
    Suspend,
    /// Release the destination and keep the move planned, so that the session's next call retries it.
    Replan,
    /// Release the destination and clear the move. The session stays at its source.
    Abort,
}

impl MoveEvent {
    pub fn from_error(error: &Error) -> Self {
        // A revoked device never reports an outcome, so waiting for it would block the session forever.
        let may_have_run =
            error.execution == Execution::MayHaveRun && error.code != Code::DeviceRevoked;
        Self::Failed {
            may_have_run: may_have_run || error.is_transient(),
        }
    }
}

pub fn choose_next_step(stage: Option<MoveStage>, event: MoveEvent) -> MoveStep {
    use MoveStage::{Exporting, Importing, Planned};
    match event {
        MoveEvent::Recovered { source, is_live } => match stage {
            Some(Planned) if is_live && source == TargetKind::Device => MoveStep::Export,
            Some(Importing) => MoveStep::RetryMerge,
            Some(Planned | Exporting) | None => MoveStep::Abort,
        },
        MoveEvent::Exported { destination } => match destination {
            TargetKind::Cloud => MoveStep::StartSandbox,
            TargetKind::Device => MoveStep::Merge,
        },
        MoveEvent::Imported => MoveStep::Commit,
        MoveEvent::Failed { may_have_run } => match stage {
            Some(Importing) if may_have_run => MoveStep::Suspend,
            Some(Planned) => MoveStep::Replan,
            Some(Exporting | Importing) | None => MoveStep::Abort,
        },
    }
}

#[cfg(test)]
mod tests {
    use MoveStage::{Exporting, Importing, Planned};

    use super::*;

    fn recover(stage: MoveStage, source: TargetKind, is_live: bool) -> MoveStep {
        choose_next_step(Some(stage), MoveEvent::Recovered { source, is_live })
    }

    fn fail(stage: MoveStage, error: Error) -> MoveStep {
        choose_next_step(Some(stage), MoveEvent::from_error(&error))
    }

    fn build_error(code: Code) -> Error {
        Error::new(code, "test error")
    }

    #[test]
    fn planned_move_of_a_live_session_starts() {
        assert_eq!(recover(Planned, TargetKind::Device, true), MoveStep::Export);
    }

    #[test]
    fn planned_move_of_an_ended_session_aborts() {
        assert_eq!(recover(Planned, TargetKind::Device, false), MoveStep::Abort);
    }

    #[test]
    fn planned_move_of_a_session_already_in_the_cloud_aborts() {
        assert_eq!(recover(Planned, TargetKind::Cloud, true), MoveStep::Abort);
    }

    #[test]
    fn interrupted_export_aborts() {
        assert_eq!(
            recover(Exporting, TargetKind::Device, true),
            MoveStep::Abort
        );
    }

    #[test]
    fn interrupted_merge_is_retried_even_after_the_session_ended() {
        for is_live in [true, false] {
            let step = recover(Importing, TargetKind::Cloud, is_live);
            assert_eq!(step, MoveStep::RetryMerge);
        }
    }

    #[test]
    fn only_a_device_destination_merges() {
        let export_to =
            |destination| choose_next_step(Some(Exporting), MoveEvent::Exported { destination });
        assert_eq!(export_to(TargetKind::Device), MoveStep::Merge);
        assert_eq!(export_to(TargetKind::Cloud), MoveStep::StartSandbox);
    }

    #[test]
    fn merge_with_an_unknown_outcome_is_suspended() {
        for code in [Code::OutcomeUnknown, Code::Database, Code::HubUnreachable] {
            assert_eq!(fail(Importing, build_error(code)), MoveStep::Suspend);
        }
    }

    #[test]
    fn rejected_merge_aborts() {
        let step = fail(Importing, build_error(Code::DeviceOffline));
        assert_eq!(step, MoveStep::Abort);
    }

    #[test]
    fn merge_on_a_revoked_device_aborts() {
        let error = build_error(Code::DeviceRevoked).with_execution(Execution::MayHaveRun);
        assert_eq!(fail(Importing, error), MoveStep::Abort);
    }

    #[test]
    fn export_with_an_unknown_outcome_aborts() {
        let step = fail(Exporting, build_error(Code::OutcomeUnknown));
        assert_eq!(step, MoveStep::Abort);
    }

    #[test]
    fn failed_planned_move_stays_planned() {
        assert_eq!(
            fail(Planned, build_error(Code::NoCapacity)),
            MoveStep::Replan
        );
    }
}
