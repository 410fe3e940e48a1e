//! Describes the outcome of a mutating operation for the audit log.

use ara_proto::command::CommandResult;
use ara_proto::command::process::{Denial, ProcessStatus};
use ara_proto::method::admin::AuditEvent;
use ara_proto::method::work::{ApplyResponse, Branch, Checkpoint, TransactionResponse};
use ara_proto::{Execution, Result, TransactionId};
use bytes::Bytes;

const DONE: &str = "done";
const RUNNING: &str = "running";
const UNKNOWN: &str = "unknown";

/// The response to a mutating action.
enum MutationResponse {
    Apply(Box<ApplyResponse>),
    Transaction(Option<TransactionId>),
    Branch,
    Checkpoint,
}

impl MutationResponse {
    /// Tries each type in turn. An untagged enum would copy the output of commands before parsing it.
    fn parse(json: &[u8]) -> serde_json::Result<Self> {
        let apply_error = match serde_json::from_slice(json) {
            Ok(response) => return Ok(Self::Apply(response)),
            Err(error) => error,
        };
        if let Ok(response) = serde_json::from_slice::<TransactionResponse>(json) {
            return Ok(Self::Transaction(response.transaction));
        }
        if serde_json::from_slice::<Branch>(json).is_ok() {
            return Ok(Self::Branch);
        }
        if serde_json::from_slice::<Checkpoint>(json).is_ok() {
            return Ok(Self::Checkpoint);
        }
        Err(apply_error)
    }
}

/// The state of the process that a command started or wrote to.
struct ProcessSummary<'a> {
    status: ProcessStatus,
    exit_code: Option<i32>,
    denials: &'a [Denial],
}

impl<'a> ProcessSummary<'a> {
    fn from_result(result: &'a CommandResult) -> Option<Self> {
        match result {
            CommandResult::Process(process) => Some(Self {
                status: process.status,
                exit_code: process.exit_code,
                denials: &process.denials,
            }),
            CommandResult::ProcessWrite(write) => write.output.as_ref().map(|output| Self {
                status: output.status,
                exit_code: output.exit_code,
                denials: &[],
            }),
            _ => None,
        }
    }

    fn describe_failure(&self) -> Option<String> {
        match (self.status, self.exit_code) {
            (ProcessStatus::Exited, None | Some(0)) => None,
            (ProcessStatus::Exited, Some(code)) => Some(format!("exit {code}")),
            (ProcessStatus::Running | ProcessStatus::Skipped, _) => None,
            (status, _) => Some(status.to_string()),
        }
    }
}

/// Returns `event` with its `outcome` and `transaction` set from `outcome`, the worker's response or an error.
pub fn with_outcome(mut event: AuditEvent, outcome: &Result<Bytes>) -> AuditEvent {
    let description = match outcome {
        Err(error) if error.execution == Execution::MayHaveRun => UNKNOWN.to_owned(),
        Err(error) => format!("{} {}", error.code, error.code.title()),
        Ok(json) => match MutationResponse::parse(json) {
            Ok(MutationResponse::Apply(response)) => {
                let description = describe_turn(&response);
                event.transaction = response.transaction;
                description
            }
            Ok(MutationResponse::Transaction(transaction)) => {
                event.transaction = transaction;
                DONE.to_owned()
            }
            Ok(MutationResponse::Branch | MutationResponse::Checkpoint) => DONE.to_owned(),
            // The error's text can quote the response, so only its category is logged.
            Err(error) => {
                tracing::warn!(action = event.action, category = ?error.classify(), "cannot parse a worker's response");
                UNKNOWN.to_owned()
            }
        },
    };
    event.outcome = Some(description);
    event
}

/// Returns `done`, `running` or the last failure, and then each distinct denial: for example, `exit 1, denied net`.
fn describe_turn(response: &ApplyResponse) -> String {
    let processes: Vec<_> = response
        .results
        .iter()
        .filter_map(ProcessSummary::from_result)
        .collect();
    let status = match processes
        .iter()
        .rev()
        .find_map(ProcessSummary::describe_failure)
    {
        Some(failure) => failure,
        None if response.running.is_some() => RUNNING.to_owned(),
        None => DONE.to_owned(),
    };
    let mut parts = vec![status];
    for denial in processes.iter().flat_map(|process| process.denials) {
        let part = match &denial.scope {
            Some(scope) => format!("denied {scope}"),
            None => "denied".to_owned(),
        };
        if !parts.contains(&part) {
            parts.push(part);
        }
    }
    parts.join(", ")
}

#[cfg(test)]
mod tests {
    use ara_proto::{CheckpointId, Code, Error, SessionId};
    use serde_json::{Value, json};

    use super::*;

    fn describe_response(response: &Value) -> String {
        let outcome = Ok(response.to_string().into());
        with_outcome(AuditEvent::default(), &outcome)
            .outcome
            .unwrap()
    }

    fn describe_error(error: Error) -> String {
        with_outcome(AuditEvent::default(), &Err(error))
            .outcome
            .unwrap()
    }

    fn build_turn_response(result: Value) -> Value {
        json!({
            "transaction": null, "checkpoint": CheckpointId::random(), "revision": 1, "results": [result],
            "changes": [], "notices": [],
        })
    }

    #[test]
    fn successful_turn_is_done() {
        let response = build_turn_response(json!({"path": "a.txt", "size": 1}));
        assert_eq!(describe_response(&response), "done");
    }

    #[test]
    fn unfinished_turn_is_running() {
        let mut response = build_turn_response(json!({"path": "a.txt", "size": 1}));
        response["running"] = json!({"session": SessionId::random(), "process": null});
        assert_eq!(describe_response(&response), "running");
    }

    #[test]
    fn failed_command_lists_each_denied_scope_once() {
        let denial = json!({"what": "example.test", "scope": "net", "fix": ""});
        let response = build_turn_response(json!({
            "status": "exited", "exitCode": 1, "stdout": "", "stderr": "", "process": null,
            "denials": [denial, denial],
        }));
        assert_eq!(describe_response(&response), "exit 1, denied net");
    }

    #[test]
    fn undo_records_its_transaction() {
        let transaction = TransactionId::random();
        let response =
            json!({"transaction": transaction, "revision": 1, "changes": [], "notUndone": []});
        let event = with_outcome(AuditEvent::default(), &Ok(response.to_string().into()));
        assert_eq!(event.outcome.as_deref(), Some("done"));
        assert_eq!(event.transaction, Some(transaction));
    }

    #[test]
    fn unparsable_response_is_unknown() {
        assert_eq!(describe_response(&json!({"results": 3})), "unknown");
    }

    #[test]
    fn error_that_may_have_run_is_unknown() {
        let error =
            Error::new(Code::DeviceRevoked, "revoked").with_execution(Execution::MayHaveRun);
        assert_eq!(describe_error(error), "unknown");
    }

    #[test]
    fn other_errors_show_their_code() {
        let code = Code::DeviceOffline;
        assert_eq!(
            describe_error(Error::new(code, "offline")),
            format!("{code} {}", code.title())
        );
    }
}
