//! The dispatcher's retry policy, as pure functions.

use ara_proto::{Code, Error, Execution};
use ara_store::TargetKind;

use crate::service::worker_client::is_host_failure;

/// How many targets or sandboxes one call tries.
pub const MAX_ATTEMPTS: usize = 4;

/// What to do after a failed attempt.
#[derive(Debug, PartialEq, Eq)]
pub enum Recovery {
    /// The session has moved. Send the call to its new target.
    FollowMove,
    /// The sandbox's host has failed. Send the call to a new sandbox, which loads the operation
    /// records of the old one and so knows whether the call has run.
    ReplaceSandbox {
        may_have_run: bool,
    },
    /// The setup script failed and may have left the machine in any state. Discard it and fail.
    DiscardMachine,
    Fail,
}

/// `attempt_number` starts at 1.
pub fn choose_recovery(error: &Error, target_kind: TargetKind, attempt_number: usize) -> Recovery {
    if error.code == Code::SetupFailed {
        return Recovery::DiscardMachine;
    }
    if attempt_number >= MAX_ATTEMPTS {
        return Recovery::Fail;
    }
    if error.code == Code::Moved {
        return Recovery::FollowMove;
    }
    if target_kind == TargetKind::Cloud && is_host_failure(error) {
        return Recovery::ReplaceSandbox {
            may_have_run: error.execution != Execution::NotStarted,
        };
    }
    Recovery::Fail
}

/// Converts the final error of a mutating call that may have run on a failed host. Only a new
/// sandbox can tell whether it ran, so the outcome is unknown if the call reached none.
pub fn convert_error_after_host_failure(error: Error) -> Error {
    if !matches!(error.code, Code::NoCapacity | Code::Moved | Code::NoSession) {
        return error;
    }
    let message = format!(
        "the call may have run on a host that was lost, and then {}",
        error.message
    );
    Error::new(Code::OutcomeUnknown, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_error(code: Code) -> Error {
        Error::new(code, "test error")
    }

    #[test]
    fn stale_epoch_follows_the_move() {
        for target_kind in [TargetKind::Device, TargetKind::Cloud] {
            let recovery = choose_recovery(&build_error(Code::Moved), target_kind, 1);
            assert_eq!(recovery, Recovery::FollowMove);
        }
    }

    #[test]
    fn offline_device_is_not_retried() {
        let recovery = choose_recovery(&build_error(Code::DeviceOffline), TargetKind::Device, 1);
        assert_eq!(recovery, Recovery::Fail);
    }

    #[test]
    fn offline_host_is_replaced_without_marking_a_retry() {
        let recovery = choose_recovery(&build_error(Code::DeviceOffline), TargetKind::Cloud, 1);
        let expected = Recovery::ReplaceSandbox {
            may_have_run: false,
        };
        assert_eq!(recovery, expected);
    }

    #[test]
    fn host_failure_after_delivery_marks_a_retry() {
        let revoked = build_error(Code::DeviceRevoked).with_execution(Execution::MayHaveRun);
        for error in [build_error(Code::OutcomeUnknown), revoked] {
            let recovery = choose_recovery(&error, TargetKind::Cloud, 1);
            assert_eq!(recovery, Recovery::ReplaceSandbox { may_have_run: true });
        }
    }

    #[test]
    fn command_error_in_the_cloud_is_not_retried() {
        let recovery = choose_recovery(&build_error(Code::NotFound), TargetKind::Cloud, 1);
        assert_eq!(recovery, Recovery::Fail);
    }

    #[test]
    fn last_attempt_is_not_retried() {
        for code in [Code::Moved, Code::DeviceOffline] {
            let recovery = choose_recovery(&build_error(code), TargetKind::Cloud, MAX_ATTEMPTS);
            assert_eq!(recovery, Recovery::Fail);
        }
    }

    #[test]
    fn setup_failure_discards_the_machine_on_any_attempt() {
        for attempt_number in [1, MAX_ATTEMPTS] {
            let error = build_error(Code::SetupFailed);
            let recovery = choose_recovery(&error, TargetKind::Device, attempt_number);
            assert_eq!(recovery, Recovery::DiscardMachine);
        }
    }

    #[test]
    fn missing_capacity_after_a_host_failure_is_an_unknown_outcome() {
        let error = convert_error_after_host_failure(build_error(Code::NoCapacity));
        assert_eq!(error.code, Code::OutcomeUnknown);
        assert_eq!(error.execution, Execution::MayHaveRun);
    }

    #[test]
    fn error_from_the_new_sandbox_is_unchanged() {
        let error = convert_error_after_host_failure(build_error(Code::NotFound));
        assert_eq!(error.code, Code::NotFound);
    }
}
