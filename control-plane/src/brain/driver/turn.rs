//! Generating the model's next turn, and the handling of each stop reason.

use ara_proto::Result;

use super::Driver;
use super::model_call::{ModelInput, ModelOutcome};
use crate::brain::provider::{Cause, ModelResponse, Provider, StopReason};
use crate::brain::transcript::{Entry, ModelTurn};

/// The run fails when this many consecutive turns are truncated or empty.
const MAX_REJECTED_TURNS: usize = 3;
const TRUNCATED_TURN_CORRECTION: &str = "Your last answer was cut at the output limit, and none of its tool calls ran. Continue in smaller steps.";
pub const TRUNCATED_TURN_NOTE: &str =
    "The response was truncated at the output limit; trying again.";
const EMPTY_TURN_CORRECTION: &str =
    "Your last answer was empty. Continue the work, or say what you did.";
const EMPTY_TURN_NOTE: &str = "The response was empty; trying again.";

impl Driver {
    /// Generates and appends the model's next turn, or compacts the transcript if it does not fit.
    pub(super) async fn generate_turn(&mut self, provider: &Provider) -> Result<()> {
        let ModelResponse { turn, stop_reason } =
            match self.call_model(provider, ModelInput::Turn).await? {
                ModelOutcome::Response(response) => *response,
                ModelOutcome::ContextOverflow => {
                    return self.compact_overflowing_transcript(provider).await;
                }
            };
        let is_empty = turn.calls.is_empty() && turn.text.trim().is_empty();
        let (correction, note, error) = match stop_reason {
            StopReason::Complete if !is_empty => {
                return self.append_entry(Entry::Model(turn)).await;
            }
            StopReason::Paused => {
                return self
                    .append_entry(Entry::Model(ModelTurn {
                        paused: true,
                        ..turn
                    }))
                    .await;
            }
            StopReason::Refusal(reason) => {
                self.append_entry(Entry::Discarded(keep_readable_part(turn)))
                    .await?;
                return Err(
                    provider.build_error(Cause::Policy, &format!("the model refused: {reason}"))
                );
            }
            StopReason::Complete => {
                let message = format!("{MAX_REJECTED_TURNS} consecutive responses were empty");
                (
                    EMPTY_TURN_CORRECTION,
                    EMPTY_TURN_NOTE,
                    provider.build_error(Cause::InvalidResponse, &message),
                )
            }
            StopReason::MaxTokens => {
                let limit = provider.model.max_output;
                let message = format!(
                    "{MAX_REJECTED_TURNS} consecutive responses reached the output limit of {limit} tokens"
                );
                let error = provider.build_error(Cause::InvalidResponse, &message);
                (
                    TRUNCATED_TURN_CORRECTION,
                    TRUNCATED_TURN_NOTE,
                    error.with_hint("Raise it with `ara model add --max-output`"),
                )
            }
        };
        let turn = keep_readable_part(turn);
        if self.count_rejected_turns() + 1 >= MAX_REJECTED_TURNS {
            self.append_entry(Entry::Discarded(turn)).await?;
            return Err(error);
        }
        let entry = Entry::Correction {
            text: correction.to_owned(),
            usage: turn.usage,
            partial: turn,
            note: Some(note.to_owned()),
        };
        self.append_entry(entry).await
    }

    /// Counts the run's corrections since its last accepted turn.
    fn count_rejected_turns(&self) -> usize {
        let entries = self.transcript.iter_run_entries(&self.run.id);
        let since_last_turn = entries.take_while(|entry| !matches!(entry, Entry::Model(_)));
        since_last_turn
            .filter(|entry| matches!(entry, Entry::Correction { .. }))
            .count()
    }
}

/// Drops the tool calls and the provider's own format, which must not be run or sent back.
fn keep_readable_part(turn: ModelTurn) -> ModelTurn {
    ModelTurn {
        text: turn.text,
        thinking: turn.thinking,
        usage: turn.usage,
        ..ModelTurn::default()
    }
}
