//! One model call: its budget, its streaming to readers, its retries and its adaptation to the provider.

use std::pin::pin;
use std::time::Duration;

use ara_proto::Result;
use ara_proto::method::run::Usage;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Driver;
use super::retry::RetryState;
use crate::brain::RunsDependencies;
use crate::brain::provider::{
    Cause, Delta, ModelResponse, Prompt, Provider, ProviderError, Remedy,
};
use crate::brain::spending::check_spending_caps;
use crate::brain::transcript::{Entry, Message, ModelTurn};
use crate::brain::usage::check_budget;

/// Readers are told each time the provider has been silent for this long.
const SILENCE_INTERVAL: Duration = Duration::from_secs(30);
const CANCELLED_TURN_CORRECTION: &str =
    "[The user stopped the run during your last response. None of its tool calls ran.]";

/// What a model call is asked to generate. Only a turn is streamed to the run's readers.
#[derive(Clone, Copy)]
pub(super) enum ModelInput<'a> {
    /// The next turn of the conversation.
    Turn,
    /// A response to `text` at the end of the conversation, which reuses the provider's cache.
    Appended { text: &'a str },
    /// A response to `text` alone, without tools.
    Standalone { system: &'a str, text: &'a str },
}

pub(super) enum ModelOutcome {
    /// The caller must append an entry that has the response's usage.
    Response(Box<ModelResponse>),
    ContextOverflow,
}

/// What has arrived of a response.
struct StreamProgress {
    last_event_at: Instant,
    has_started: bool,
    output_bytes: usize,
    usage: Usage,
}

impl Driver {
    /// Calls the model within the run's budget and its user's caps. Errors are retried on the same
    /// `provider`; there is never a fallback to another one.
    pub(super) async fn call_model(
        &mut self,
        provider: &Provider,
        input: ModelInput<'_>,
    ) -> Result<ModelOutcome> {
        let mut retry_state = RetryState::new(self.transcript.has_model_turn());
        loop {
            self.check_spending(provider).await?;
            let error = match self.attempt_call(provider, input).await? {
                Ok(response) => return Ok(ModelOutcome::Response(Box::new(response))),
                Err(error) if error.cause == Cause::ContextOverflow => {
                    return Ok(ModelOutcome::ContextOverflow);
                }
                Err(error) => error,
            };
            if self.adapt_to_error(provider, input, &error).await? {
                continue;
            }
            let Some(delay) = retry_state.record_failure(&error) else {
                let message = match retry_state.attempt_count {
                    1 => error.message,
                    count => format!(
                        "{:.900} ({count} tries)",
                        provider.mask_credentials(&error.message)
                    ),
                };
                return Err(provider.build_error(error.cause, &message));
            };
            let cause = provider.mask_credentials(&error.message);
            let text = format!(
                "The model `{}` failed: {:.300}; trying again in {} s.",
                provider.model.id,
                cause.trim_suffix('.'),
                delay.as_secs_f64().ceil()
            );
            let until = self.dependencies.clock.now() + delay;
            self.append_entry(Entry::Wait { text, until }).await?;
            self.active_run
                .run_until_cancelled(tokio::time::sleep(delay))
                .await?;
            if matches!(input, ModelInput::Turn) {
                self.deliver_messages().await?;
            }
        }
    }

    async fn check_spending(&self, provider: &Provider) -> Result<()> {
        let RunsDependencies { store, clock, .. } = &*self.dependencies;
        check_budget(&self.run.usage, &self.run.budget)?;
        let session = self.get_live_session().await?;
        check_spending_caps(store, &session.user_id, &provider.model, clock.now()).await
    }

    /// Sends one request. If its response began and did not complete, stores what arrived of it.
    async fn attempt_call(
        &mut self,
        provider: &Provider,
        input: ModelInput<'_>,
    ) -> Result<Result<ModelResponse, ProviderError>> {
        let prompt = self.build_prompt(provider, input);
        let progress = Mutex::new(StreamProgress {
            last_event_at: Instant::now(),
            has_started: false,
            output_bytes: 0,
            usage: Usage::default(),
        });
        let stream = self.stream_response(provider, &prompt, input, &progress);
        let outcome = self.active_run.run_until_cancelled(stream).await;
        let progress = progress.into_inner();
        if matches!(outcome, Ok(Ok(_))) || !progress.has_started {
            return outcome;
        }
        let usage = provider.estimate_usage(progress.usage, &prompt, progress.output_bytes);
        let partial = {
            let output = self.active_run.progress.borrow();
            ModelTurn {
                text: output.text.clone(),
                thinking: output.thinking.clone(),
                ..ModelTurn::default()
            }
        };
        let was_stopped_by_user = outcome.is_err() && !self.dependencies.shutdown.is_cancelled();
        let entry = if was_stopped_by_user && !partial.text.is_empty() {
            let note = Some("The response was stopped here.".to_owned());
            Entry::Correction {
                text: CANCELLED_TURN_CORRECTION.to_owned(),
                usage,
                partial,
                note,
            }
        } else {
            Entry::Discarded(ModelTurn { usage, ..partial })
        };
        self.append_entry(entry).await?;
        outcome
    }

    async fn stream_response(
        &self,
        provider: &Provider,
        prompt: &Prompt<'_>,
        input: ModelInput<'_>,
        progress: &Mutex<StreamProgress>,
    ) -> Result<ModelResponse, ProviderError> {
        let on_delta = |delta: Delta| {
            let mut progress = progress.lock();
            progress.last_event_at = Instant::now();
            progress.output_bytes +=
                delta.text.len() + delta.thinking.len() + delta.arguments.len();
            progress.usage = delta.usage;
            progress.has_started |= progress.output_bytes > 0 || delta.usage.input_tokens > 0;
            if matches!(input, ModelInput::Turn) && delta.text.len() + delta.thinking.len() > 0 {
                self.active_run.update_output(|output| {
                    output.text.push_str(delta.text);
                    output.thinking.push_str(delta.thinking);
                });
            }
        };
        let mut response = pin!(provider.generate_response(prompt, &on_delta));
        let mut check_at = Instant::now() + SILENCE_INTERVAL;
        loop {
            if let Ok(result) = tokio::time::timeout_at(check_at, &mut response).await {
                return result;
            }
            let last_event_at = progress.lock().last_event_at;
            check_at = last_event_at + SILENCE_INTERVAL;
            if check_at <= Instant::now() {
                let seconds = last_event_at.elapsed().as_secs();
                let message = format!(
                    "Waiting for the model `{}`, which has been silent for {seconds} s.",
                    provider.model.id
                );
                self.active_run
                    .update_output(|output| output.silence_messages.push(message));
                check_at = Instant::now() + SILENCE_INTERVAL;
            }
        }
    }

    fn build_prompt<'a>(&'a self, provider: &'a Provider, input: ModelInput<'a>) -> Prompt<'a> {
        let mut quirks = provider.known_quirks.clone();
        quirks.extend(self.transcript.iter_quirks(&provider.identity));
        let mut prompt = Prompt {
            system: self.transcript.get_instructions().unwrap_or_default(),
            messages: self.transcript.list_messages(),
            tools: self
                .transcript
                .get_setup()
                .map_or(&[], |setup| &setup.tools),
            cache_key: self.run.session_id.as_str(),
            effort: self.run.effort.or(provider.model.effort),
            quirks,
            model_identity: &provider.identity,
        };
        match input {
            ModelInput::Turn => {}
            ModelInput::Appended { text } => prompt.messages.push(Message::User(text)),
            ModelInput::Standalone { system, text } => {
                prompt = Prompt {
                    system,
                    messages: vec![Message::User(text)],
                    tools: &[],
                    ..prompt
                };
            }
        }
        prompt
    }

    /// Applies the first of the error's remedies that changes the request, and returns whether there
    /// was one. A remedy lasts for the session, so none is tried twice for the same request.
    async fn adapt_to_error(
        &mut self,
        provider: &Provider,
        input: ModelInput<'_>,
        error: &ProviderError,
    ) -> Result<bool> {
        let prompt = self.build_prompt(provider, input);
        let changes_request = |remedy: &&Remedy| {
            let mut adapted = prompt.clone();
            match remedy {
                Remedy::DropReasoning => adapted.model_identity = "no model",
                Remedy::Adopt(quirk) => drop(adapted.quirks.insert(*quirk)),
            }
            provider.build_request_body(&adapted) != provider.build_request_body(&prompt)
        };
        let (entry, workaround) = match error.remedies.iter().find(changes_request) {
            None => return Ok(false),
            Some(Remedy::DropReasoning) => (
                Entry::ReasoningDropped,
                "continuing without the earlier reasoning",
            ),
            Some(&Remedy::Adopt(quirk)) => (
                Entry::Adaptation {
                    model: provider.identity.clone(),
                    quirk,
                },
                quirk.describe_workaround(),
            ),
        };
        self.append_entry(entry).await?;
        let cause = provider.mask_credentials(&error.message);
        let text = format!(
            "The model `{}` rejected a request ({cause:.200}); {workaround}.",
            provider.model.id
        );
        self.append_entry(Entry::Note { text }).await?;
        Ok(true)
    }
}
