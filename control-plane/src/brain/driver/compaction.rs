//! Replacing a conversation with a summary when it outgrows the model's context window.

use ara_proto::method::run::Model;
use ara_proto::{Error, Result};

use super::Driver;
use super::model_call::{ModelInput, ModelOutcome};
use crate::brain::provider::{Cause, ModelResponse, Provider, StopReason};
use crate::brain::transcript::{Entry, Message, ModelTurn};
use crate::truncate::truncate_text;

const SUMMARY_INSTRUCTIONS: &str = "Summarize this coding session for the agent that will carry on with it. \
    Keep the user's goals and constraints, what was changed and where, what was learned, ids of checkpoints and \
    processes, and what is left to do. Call no tool, and answer with the summary alone.";
/// How many times the conversation is halved while the summary request overflows the context too.
const MAX_HALVINGS: u32 = 4;
/// The run fails, with its conversation intact, when this many summaries are unusable.
const MAX_REJECTED_SUMMARIES: usize = 3;
/// The limits on the recent messages that follow a summary word for word.
const MAX_RECENT_BYTES: usize = 60_000;
const MIN_RECENT_BYTES: usize = 1000;

impl Driver {
    /// Returns whether the prompt would exceed 90% of the input limit. The estimate is the
    /// provider's last token count, plus the size of the messages that were added after it.
    pub(super) fn is_context_nearly_full(&self, model: &Model) -> bool {
        let mut tokens = 0;
        for message in self.transcript.list_messages().iter().rev() {
            if let Message::Model(turn) = message {
                tokens += turn.usage.input_tokens + turn.usage.output_tokens;
                return tokens > get_max_input_tokens(model) / 10 * 9;
            }
            tokens += message.estimate_tokens();
        }
        false
    }

    /// Asks for a summary at the end of the conversation, which the provider has cached.
    pub(super) async fn compact_transcript(&mut self, provider: &Provider) -> Result<()> {
        let input = ModelInput::Appended {
            text: SUMMARY_INSTRUCTIONS,
        };
        let mut rejected_count = 0;
        if let ModelOutcome::Response(response) = self.call_model(provider, input).await? {
            if self
                .store_summary(&provider.model, *response)
                .await?
                .is_ok()
            {
                return Ok(());
            }
            rejected_count += 1;
        }
        self.compact_from_text(provider, rejected_count).await
    }

    pub(super) async fn compact_overflowing_transcript(
        &mut self,
        provider: &Provider,
    ) -> Result<()> {
        self.compact_from_text(provider, 0).await
    }

    /// Asks for a summary of the conversation as one text, which is truncated until it fits.
    async fn compact_from_text(
        &mut self,
        provider: &Provider,
        mut rejected_count: usize,
    ) -> Result<()> {
        let messages = self.transcript.list_messages();
        if messages.len() < 2 {
            return Err(prompt_too_large_error(provider));
        }
        let conversation = format_messages(&messages);
        let max_bytes = conversation
            .len()
            .min(get_max_input_tokens(&provider.model) as usize * 3);
        let mut halving_count = 0;
        while halving_count <= MAX_HALVINGS {
            let text = truncate_text(&conversation, max_bytes >> halving_count);
            let input = ModelInput::Standalone {
                system: SUMMARY_INSTRUCTIONS,
                text: &text,
            };
            let ModelOutcome::Response(response) = self.call_model(provider, input).await? else {
                halving_count += 1;
                continue;
            };
            let Err(defect) = self.store_summary(&provider.model, *response).await? else {
                return Ok(());
            };
            rejected_count += 1;
            if rejected_count >= MAX_REJECTED_SUMMARIES {
                let message = format!(
                    "the conversation cannot be compacted: its summary {defect} ({rejected_count} tries)"
                );
                return Err(provider.build_error(Cause::InvalidResponse, &message).with_hint(
                    "The conversation is intact: send a follow-up with another `--model`, or after raising `--max-output`",
                ));
            }
        }
        Err(prompt_too_large_error(provider))
    }

    /// Appends `response` as the summary. The inner error says why it is unusable.
    async fn store_summary(
        &mut self,
        model: &Model,
        response: ModelResponse,
    ) -> Result<Result<(), &'static str>> {
        let ModelResponse { turn, stop_reason } = response;
        let usage = turn.usage;
        let defect = match stop_reason {
            StopReason::Refusal(_) => "was refused",
            StopReason::MaxTokens | StopReason::Paused => "was truncated",
            StopReason::Complete if !turn.calls.is_empty() => "was a tool call",
            StopReason::Complete if turn.text.trim().is_empty() => "was empty",
            StopReason::Complete => {
                let text = self.format_summary(model, &turn.text);
                self.append_entry(Entry::Summary { text, usage }).await?;
                return Ok(Ok(()));
            }
        };
        self.append_entry(Entry::Discarded(ModelTurn {
            usage,
            ..ModelTurn::default()
        }))
        .await?;
        let text = format!("The summary of the conversation {defect}.");
        self.append_entry(Entry::Note { text }).await?;
        Ok(Err(defect))
    }

    /// Joins `summary`, the most recent messages and the run's requests. The messages are quoted as
    /// text, because providers bind a turn's reasoning to the messages that the summary replaces.
    fn format_summary(&self, model: &Model, summary: &str) -> String {
        let messages = self.transcript.list_messages();
        let conversation_bytes: usize = messages.iter().map(Message::count_bytes).sum();
        let max_recent_bytes = MAX_RECENT_BYTES
            .min(get_max_input_tokens(model) as usize / 2)
            .min(conversation_bytes / 2);
        let mut start = messages.len().saturating_sub(1);
        let mut recent_bytes = 0;
        for (index, message) in messages.iter().enumerate().rev() {
            recent_bytes += message.count_bytes();
            if recent_bytes > max_recent_bytes {
                break;
            }
            start = index;
        }
        // A result is meaningless without its call.
        while start > 0 && matches!(messages[start], Message::ToolResult(_)) {
            start -= 1;
        }
        let recent = truncate_text(
            &format_messages(&messages[start..]),
            max_recent_bytes.max(MIN_RECENT_BYTES),
        );

        let mut requests = Vec::new();
        for entry in self.transcript.iter_run_entries(&self.run.id) {
            if let Entry::Prompt { text } | Entry::Steering { text } = entry {
                requests.insert(0, text.as_str());
            }
        }
        format!(
            "The work so far, in summary:\n\n{summary}\n\nThe most recent steps:\n\n{recent}\n\nCarry on with this request:\n\n{}",
            requests.join("\n\n")
        )
    }
}

fn get_max_input_tokens(model: &Model) -> u64 {
    model.context.saturating_sub(model.max_output)
}

fn prompt_too_large_error(provider: &Provider) -> Error {
    provider.build_error(
        Cause::ContextOverflow,
        "the prompt does not fit its context window, even without earlier messages",
    )
}

fn format_messages(messages: &[Message]) -> String {
    let format_message = |message: &Message| match message {
        Message::User(text) => format!("User: {text}"),
        Message::Model(turn) => {
            let calls = turn
                .calls
                .iter()
                .map(|call| format!("\nCalled {}: {}", call.name, call.arguments));
            format!("Agent: {}{}", turn.text, calls.collect::<String>())
        }
        Message::ToolResult(result) => format!("Result of {}: {}", result.name, result.output),
    };
    messages
        .iter()
        .map(format_message)
        .collect::<Vec<_>>()
        .join("\n\n")
}
