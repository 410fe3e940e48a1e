//! A session's conversation with its model.
//!
//! A transcript is append-only, which also keeps the provider's prompt cache valid. The JSON of
//! [`Entry`] and its fields is a stored format.

use ara_proto::method::run::Usage;
use ara_proto::method::session::Approval;
use ara_proto::schema::Object;
use ara_proto::{OperationId, RunId, Scopes, Timestamp};
use ara_store::TranscriptRow;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::quirk::Quirk;
use crate::render::Image;

/// The ratio for token estimates. It is lower than typical, so estimates err toward more tokens.
pub const BYTES_PER_TOKEN: u64 = 3;
/// About what providers charge for an image that they have scaled down.
const IMAGE_TOKENS: u64 = 1600;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Entry {
    /// The system prompt. It is written once per session, so that all its runs use the same one.
    Instructions {
        text: String,
    },
    Setup(SessionSetup),
    /// The user's message that started a run.
    Prompt {
        text: String,
    },
    /// A message that the user sent during a run.
    Steering {
        text: String,
    },
    Model(ModelTurn),
    #[serde(rename = "result")]
    ToolResult(ToolResult),
    /// Tells the model that its last turn was not accepted. `usage` is that turn's.
    Correction {
        text: String,
        usage: Usage,
        /// The turn's text, without its tool calls. It stays in the conversation.
        #[serde(default)]
        partial: ModelTurn,
        /// What users are told. Version 0.1 stored none, and corrected only truncated turns.
        note: Option<String>,
    },
    /// A response that is not sent back to the model, and is kept for users and for its usage.
    Discarded(ModelTurn),
    /// The provider `model` rejected a request, and gets the following ones with `quirk`.
    Adaptation {
        model: String,
        quirk: Quirk,
    },
    /// The provider rejected the reasoning of an earlier turn, so that of all of them is omitted.
    ReasoningDropped,
    /// The run waits for a retry. It is not sent to the model.
    Wait {
        text: String,
        until: Timestamp,
    },
    /// Replaces all earlier messages in later prompts.
    Summary {
        text: String,
        usage: Usage,
    },
    /// A status message for users. It is not sent to the model.
    Note {
        text: String,
    },
    /// A scope request that the run waits for. It is not sent to the model.
    Approval {
        approval: Approval,
    },
}

/// What is fixed for a whole session besides its instructions. Providers bind reasoning and cached
/// prompts to the tools, so those must not change with a grant or an upgrade.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionSetup {
    pub tools: Vec<ToolDefinition>,
    /// The scopes that the tools were chosen for.
    pub scopes: Scopes,
    /// The instruction files below the project's root.
    pub instruction_paths: Vec<String>,
}

/// A tool as it is declared to a model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolDefinition {
    pub name: String,
    pub description: String,
    /// The JSON Schema of the tool's arguments.
    pub schema: Object,
}

/// One response of the model.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ModelTurn {
    /// The API, base URL and model id that generated the turn.
    pub model: String,
    /// The turn in the provider's own format, including reasoning. It is sent back unchanged to the
    /// same `model`.
    pub raw: Value,
    pub text: String,
    /// The readable part of the reasoning, for users.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub thinking: String,
    pub calls: Vec<ToolCall>,
    /// Whether the provider paused the turn, and continues when it is sent back.
    pub paused: bool,
    pub usage: Usage,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// The arguments as the model generated them, which may be invalid JSON.
    pub arguments: String,
    /// Stored before the call is dispatched, so that a resumed run retries the same operation.
    #[serde(rename = "operation")]
    pub operation_id: OperationId,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolResult {
    /// The id of the tool call.
    pub id: String,
    pub name: String,
    pub ok: bool,
    pub output: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
    /// Whether the call ran a command that did not succeed, which is a result and not an error.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_failed_command: bool,
    /// The instruction files that `output` quotes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub instruction_paths: Vec<String>,
}

/// An entry as it is sent to a provider.
#[derive(Clone, Copy)]
pub enum Message<'a> {
    User(&'a str),
    Model(&'a ModelTurn),
    ToolResult(&'a ToolResult),
}

impl ToolCall {
    pub fn new(id: &str, name: &str, arguments: &str) -> Self {
        let operation_id = OperationId::random();
        // Some servers omit the id of a call, but require one in its result.
        let id = if id.is_empty() {
            operation_id.as_str()
        } else {
            id
        };
        let arguments = if arguments.trim().is_empty() {
            "{}"
        } else {
            arguments
        };
        Self {
            id: id.to_owned(),
            name: name.to_owned(),
            arguments: arguments.to_owned(),
            operation_id,
        }
    }

    /// Parses `arguments`, or returns `{}` if they are not a JSON object. Providers reject a
    /// conversation in which they are anything else.
    pub fn to_arguments_object(&self) -> Value {
        Value::Object(serde_json::from_str(&self.arguments).unwrap_or_default())
    }
}

impl Entry {
    /// Returns the usage of the model call that produced this entry, if one did.
    pub fn get_usage(&self) -> Option<&Usage> {
        match self {
            Self::Model(ModelTurn { usage, .. })
            | Self::Discarded(ModelTurn { usage, .. })
            | Self::Correction { usage, .. }
            | Self::Summary { usage, .. } => Some(usage),
            _ => None,
        }
    }

    fn list_messages(&self) -> Vec<Message<'_>> {
        match self {
            Self::Correction { text, partial, .. } if !partial.text.trim().is_empty() => {
                vec![Message::Model(partial), Message::User(text)]
            }
            Self::Prompt { text }
            | Self::Steering { text }
            | Self::Correction { text, .. }
            | Self::Summary { text, .. } => vec![Message::User(text)],
            Self::Model(turn) => vec![Message::Model(turn)],
            Self::ToolResult(result) => vec![Message::ToolResult(result)],
            Self::Instructions { .. }
            | Self::Setup(_)
            | Self::Discarded(_)
            | Self::Adaptation { .. }
            | Self::ReasoningDropped
            | Self::Wait { .. }
            | Self::Note { .. }
            | Self::Approval { .. } => Vec::new(),
        }
    }
}

impl<'a> Message<'a> {
    /// Lists the message's text and tool arguments.
    pub fn list_texts(&self) -> Vec<&'a str> {
        match *self {
            Self::User(text) => vec![text],
            Self::Model(turn) => {
                let arguments = turn.calls.iter().map(|call| call.arguments.as_str());
                arguments.chain([turn.text.as_str()]).collect()
            }
            Self::ToolResult(result) => vec![&result.output],
        }
    }

    pub fn count_bytes(&self) -> usize {
        self.list_texts().into_iter().map(str::len).sum()
    }

    pub fn estimate_tokens(&self) -> u64 {
        let has_image = matches!(self, Self::ToolResult(result) if result.image.is_some());
        (self.count_bytes() as u64).div_ceil(BYTES_PER_TOKEN)
            + if has_image { IMAGE_TOKENS } else { 0 }
    }
}

/// The entries of all runs in one session, oldest first.
pub struct Transcript {
    rows: Vec<TranscriptRow<Entry>>,
}

impl Transcript {
    pub fn new(rows: Vec<TranscriptRow<Entry>>) -> Self {
        let mut transcript = Self { rows: Vec::new() };
        for row in rows {
            transcript.push(row);
        }
        transcript
    }

    pub fn get_next_position(&self) -> u64 {
        self.rows.len() as u64
    }

    pub fn push(&mut self, row: TranscriptRow<Entry>) {
        if matches!(row.entry, Entry::ReasoningDropped) {
            for earlier in &mut self.rows {
                // A turn of no model is encoded from its text and calls alone.
                if let Entry::Model(turn) = &mut earlier.entry {
                    turn.model.clear();
                }
            }
        }
        self.rows.push(row);
    }

    pub fn get_instructions(&self) -> Option<&str> {
        self.rows.iter().find_map(|row| match &row.entry {
            Entry::Instructions { text } => Some(text.as_str()),
            _ => None,
        })
    }

    pub fn get_setup(&self) -> Option<&SessionSetup> {
        self.rows.iter().find_map(|row| match &row.entry {
            Entry::Setup(setup) => Some(setup),
            _ => None,
        })
    }

    /// Iterates over the quirks that the session has learned for the model with this `identity`.
    pub fn iter_quirks(&self, identity: &str) -> impl Iterator<Item = Quirk> {
        self.rows.iter().filter_map(move |row| match &row.entry {
            Entry::Adaptation { model, quirk } if model == identity => Some(*quirk),
            _ => None,
        })
    }

    pub fn has_model_turn(&self) -> bool {
        self.rows
            .iter()
            .any(|row| matches!(row.entry, Entry::Model(_)))
    }

    /// Iterates over the entries of the current run, `run_id`, newest first.
    pub fn iter_run_entries<'a>(&'a self, run_id: &'a RunId) -> impl Iterator<Item = &'a Entry> {
        self.rows
            .iter()
            .rev()
            .take_while(move |row| row.run_id == *run_id)
            .map(|row| &row.entry)
    }

    /// Lists the messages to send to the model, starting at the latest summary.
    pub fn list_messages(&self) -> Vec<Message<'_>> {
        let start = self
            .rows
            .iter()
            .rposition(|row| matches!(row.entry, Entry::Summary { .. }))
            .unwrap_or(0);
        self.rows[start..]
            .iter()
            .flat_map(|row| row.entry.list_messages())
            .collect()
    }

    /// Lists the calls of the model's last turn that have no result. Results are stored in call
    /// order, so counting them is sufficient.
    pub fn list_pending_tool_calls(&self) -> Vec<ToolCall> {
        let messages = self.list_messages();
        let result_count = messages
            .iter()
            .rev()
            .take_while(|message| matches!(message, Message::ToolResult(_)))
            .count();
        match messages.iter().rev().nth(result_count) {
            Some(Message::Model(turn)) => turn.calls.iter().skip(result_count).cloned().collect(),
            _ => Vec::new(),
        }
    }

    /// Counts the earlier failures of a call with the name and arguments of `call`, since a call last
    /// succeeded or the user last wrote.
    pub fn count_repeated_failures(&self, call: &ToolCall) -> usize {
        let mut failure_count = 0;
        // The number of results after the entry, up to the next turn.
        let mut result_count = 0;
        for row in self.rows.iter().rev() {
            match &row.entry {
                Entry::ToolResult(result) if result.ok && !result.has_failed_command => break,
                Entry::ToolResult(_) => result_count += 1,
                Entry::Model(turn) => {
                    let finished_calls = turn.calls.iter().take(std::mem::take(&mut result_count));
                    let is_same = |earlier: &&ToolCall| {
                        earlier.name == call.name && earlier.arguments == call.arguments
                    };
                    failure_count += finished_calls.filter(is_same).count();
                }
                Entry::Prompt { .. } | Entry::Steering { .. } => break,
                _ => {}
            }
        }
        failure_count
    }

    /// Returns the text of the last message, if it is a complete model turn without tool calls.
    pub fn get_final_answer(&self) -> Option<&str> {
        match self.list_messages().last()? {
            Message::Model(turn) if turn.calls.is_empty() && !turn.paused => Some(&turn.text),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_transcript(entries: impl IntoIterator<Item = Entry>) -> Transcript {
        let run_id = RunId::random();
        let mut transcript = Transcript::new(Vec::new());
        for entry in entries {
            transcript.push(TranscriptRow {
                position: transcript.get_next_position(),
                run_id: run_id.clone(),
                entry,
            });
        }
        transcript
    }

    fn build_turn(call_ids: &[&str]) -> Entry {
        Entry::Model(ModelTurn {
            calls: call_ids
                .iter()
                .map(|id| ToolCall::new(id, "file_read", ""))
                .collect(),
            ..ModelTurn::default()
        })
    }

    fn build_result(call_id: &str) -> Entry {
        Entry::ToolResult(ToolResult {
            id: call_id.to_owned(),
            name: "file_read".to_owned(),
            ok: true,
            output: "text".to_owned(),
            ..ToolResult::default()
        })
    }

    #[test]
    fn tool_result_keeps_its_stored_json() {
        let expected =
            json!({"type": "result", "id": "a", "name": "file_read", "ok": true, "output": "text"});
        assert_eq!(serde_json::to_value(build_result("a")).unwrap(), expected);
    }

    #[test]
    fn tool_call_keeps_its_stored_json() {
        let call = ToolCall::new("a", "file_read", "");
        let expected = json!({"id": "a", "name": "file_read", "arguments": "{}", "operation": call.operation_id});
        assert_eq!(serde_json::to_value(call).unwrap(), expected);
    }

    #[test]
    fn calls_without_results_are_pending() {
        let note = Entry::Note {
            text: String::new(),
        };
        let transcript = build_transcript([build_turn(&["a", "b"]), build_result("a"), note]);
        let pending_ids: Vec<_> = transcript
            .list_pending_tool_calls()
            .into_iter()
            .map(|call| call.id)
            .collect();
        assert_eq!(pending_ids, ["b"]);
    }

    #[test]
    fn summary_replaces_earlier_messages() {
        let summary = Entry::Summary {
            text: String::new(),
            usage: Usage::default(),
        };
        let transcript = build_transcript([build_turn(&["a"]), build_result("a"), summary]);
        assert_eq!(transcript.list_messages().len(), 1);
    }
}
