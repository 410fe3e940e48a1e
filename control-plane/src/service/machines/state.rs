//! The state machine of a machine, as a pure transition function.

use ara_proto::hands::ShutdownStatus;
use ara_proto::method::fleet::MachineState;

#[derive(Clone, Debug)]
pub enum MachineEvent {
    /// The machine's worker responded for the first time.
    Responded,
    /// A session took the warm machine over.
    Resumed,
    CloseRequested,
    ShutdownReported(ShutdownStatus),
    /// The machine's condition is unknown, for the given reason.
    Lost(String),
    WarmPeriodElapsed,
    /// The pool host needs the machine's capacity for another session.
    Evicted,
}

/// Returns the next state and the reason to store with it. Returns `None` if `event` does not apply
/// in `state`, as with a shutdown report that arrives after its timeout.
pub fn compute_transition(
    state: MachineState,
    event: MachineEvent,
) -> Option<(MachineState, String)> {
    use MachineEvent::{
        CloseRequested, Evicted, Lost, Responded, Resumed, ShutdownReported, WarmPeriodElapsed,
    };
    use MachineState::{Active, Closing, Discarded, Expired, Starting, Warm};
    let (next_state, reason) = match (state, event) {
        (Starting, Responded) => (Active, "started cold"),
        (Warm, Resumed) => (Active, "resumed warm"),
        (Starting | Active, CloseRequested) => {
            (Closing, "waiting for the target to confirm shutdown")
        }
        (Closing, ShutdownReported(ShutdownStatus::Clean)) => {
            (Warm, "the target confirmed shutdown")
        }
        (Closing, ShutdownReported(ShutdownStatus::AlreadyFinished)) => {
            (Warm, "the target had already finished")
        }
        (Closing, ShutdownReported(ShutdownStatus::Unconfirmed { reason }))
        | (Starting | Active | Closing | Warm, Lost(reason)) => return Some((Discarded, reason)),
        (Warm, WarmPeriodElapsed) => (Expired, "no session used it while it was warm"),
        (Warm, Evicted) => (Expired, "another session needed its capacity"),
        _ => return None,
    };
    Some((next_state, reason.to_owned()))
}

#[cfg(test)]
mod tests {
    use MachineState::{Active, Closing, Discarded, Expired, Starting, Warm};

    use super::*;

    fn list_events() -> Vec<MachineEvent> {
        let unconfirmed = ShutdownStatus::Unconfirmed {
            reason: "crash".into(),
        };
        vec![
            MachineEvent::ShutdownReported(ShutdownStatus::Clean),
            MachineEvent::ShutdownReported(ShutdownStatus::AlreadyFinished),
            MachineEvent::ShutdownReported(unconfirmed),
            MachineEvent::Responded,
            MachineEvent::Resumed,
            MachineEvent::CloseRequested,
            MachineEvent::Lost("timeout".into()),
            MachineEvent::WarmPeriodElapsed,
            MachineEvent::Evicted,
        ]
    }

    #[test]
    fn discarded_and_expired_are_terminal_states() {
        for event in list_events() {
            assert_eq!(compute_transition(Discarded, event.clone()), None);
            assert_eq!(compute_transition(Expired, event), None);
        }
    }

    #[test]
    fn only_a_confirmed_shutdown_makes_a_machine_warm() {
        for state in [Starting, Active, Closing, Warm] {
            for event in list_events() {
                let is_confirmed = matches!(
                    event,
                    MachineEvent::ShutdownReported(
                        ShutdownStatus::Clean | ShutdownStatus::AlreadyFinished
                    )
                );
                let is_warm_expected = state == Closing && is_confirmed;
                let transition = compute_transition(state, event.clone());
                let is_warm = matches!(transition, Some((Warm, _)));
                assert_eq!(is_warm, is_warm_expected, "{state} on {event:?}");
            }
        }
    }
}
