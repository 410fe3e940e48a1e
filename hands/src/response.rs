//! Serializes responses, with their secrets masked.

use ara_proto::hands::Action;
use ara_proto::method::work::{ApplyResponse, Branch, Checkpoint, TransactionResponse};
use ara_proto::secret::Mask;
use ara_proto::{Code, Error, Result, limits};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::redact::Redact;
use crate::secrets::{SecretStore, contains_secret};

/// Returns `response` as JSON, without secrets.
pub fn serialize_response(
    secrets: &SecretStore,
    response: impl Serialize + Redact,
) -> Result<Vec<u8>> {
    let json = serde_json::to_vec(&mask_secrets(secrets, response))?;
    if json.len() > limits::MAX_RESPONSE_BYTES {
        let message = format!(
            "the response must be at most {} MiB, got {} bytes",
            limits::MAX_RESPONSE_BYTES / limits::MIB,
            json.len()
        );
        return Err(Error::new(Code::TooLarge, message));
    }
    Ok(json)
}

pub fn mask_secrets<T: Redact>(secrets: &SecretStore, mut value: T) -> T {
    let mask = secrets.get_mask();
    if !mask.is_empty() {
        value.redact(&mask);
    }
    value
}

/// Masks the response that the journal recorded for `action`. History records some responses
/// unmasked, and a secret may be newer than the record.
pub fn mask_recorded_response(
    secrets: &SecretStore,
    action: &Action,
    json: Vec<u8>,
) -> Result<Vec<u8>> {
    let mask = secrets.get_mask();
    if !contains_secret(&mask, &json) {
        return Ok(json);
    }
    let masked = match action {
        Action::Apply(_) => redact_json::<ApplyResponse>(&mask, &json),
        Action::Checkpoint(_) => redact_json::<Checkpoint>(&mask, &json),
        Action::Branch(_) | Action::Discard(_) => redact_json::<Branch>(&mask, &json),
        // The other actions that have a record all merge or undo changes.
        _ => redact_json::<TransactionResponse>(&mask, &json),
    };
    // If the record has another shape, every string in it is masked.
    Ok(masked.or_else(|_| redact_json::<Value>(&mask, &json))?)
}

fn redact_json<T: DeserializeOwned + Serialize + Redact>(
    mask: &Mask,
    json: &[u8],
) -> serde_json::Result<Vec<u8>> {
    let mut response: T = serde_json::from_slice(json)?;
    response.redact(mask);
    serde_json::to_vec(&response)
}

#[cfg(test)]
mod tests {
    use ara_proto::hands::TurnRequest;
    use ara_proto::method::work::Apply;
    use serde_json::json;

    use super::*;

    fn replay_turn(secret: &str, recorded: &Value) -> Value {
        let secrets = SecretStore::default();
        secrets.add_secrets([secret]);
        let apply = json!({"commands": [{"cmd": "shell.run", "args": {"command": "true"}}]});
        let apply: Apply = serde_json::from_value(apply).unwrap();
        let action = Action::Apply(TurnRequest::try_from(apply).unwrap());
        let json = mask_recorded_response(&secrets, &action, recorded.to_string().into_bytes());
        serde_json::from_slice(&json.unwrap()).unwrap()
    }

    /// Returns a turn's response in the shape that version 0.1.0 recorded.
    fn build_recorded_turn(stdout: &str) -> Value {
        json!({
            "transaction": "tx_abexitcdefgh",
            "checkpoint": "cp_abexitcdefgh",
            "revision": 3,
            "results": [
                {"path": "a.txt", "size": 1},
                {"path": "a.txt", "replaced": 1},
                {"paths": ["a.txt"]},
                {"from": "a.txt", "to": "b.txt"},
                {"path": "b.txt"},
                {"id": "sc_abcdefghijkl"},
                {"entity": "en_a"},
                {"entity": "en_a", "deleted": 2},
                {"process": "pr_abcdefghijkl"},
                {"status": "exited", "exitCode": 1, "stdout": stdout, "stderr": "", "process": "pr_abcdefghijkl"},
                {"status": "skipped", "exitCode": null, "stdout": "", "stderr": "", "process": null},
            ],
            "changes": [{"path": "a.txt", "kind": "added", "unsure": false}],
            "notices": [],
        })
    }

    #[test]
    fn a_recorded_turn_replays_with_only_its_secrets_changed() {
        let replayed = replay_turn("exit", &build_recorded_turn("exit 1"));
        assert_eq!(replayed, build_recorded_turn("*** 1"));
    }

    #[test]
    fn a_record_of_unknown_shape_is_masked_throughout() {
        assert_eq!(
            replay_turn("hunter2", &json!({"x": ["hunter2"]})),
            json!({"x": ["***"]})
        );
    }
}
