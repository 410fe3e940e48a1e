//! Drives one run from the end of its transcript to its outcome.

mod compaction;
mod live_output;
mod machine;
mod model_call;
mod requests;
mod retry;
mod setup;
mod tool_calls;
mod turn;

use std::sync::Arc;

use ara_proto::method::admin::AuditEvent;
use ara_proto::method::run::{RunState, Usage};
use ara_proto::{Result, RunId};
use ara_store::{Run, Session, TranscriptRow};

pub use self::turn::TRUNCATED_TURN_NOTE;
use super::RunsDependencies;
use super::active_run::ActiveRun;
use super::spending::record_spending;
use super::tools::describe_grant;
use super::transcript::{Entry, ToolResult, Transcript};
use super::usage::{add_usage, format_usage};

const MAX_TITLE_CHARS: usize = 120;

/// Whether a run has had a driver before.
#[derive(Clone, Copy, PartialEq)]
pub enum StartMode {
    New,
    /// An earlier driver may have dispatched the tool calls that have no result.
    Resume,
}

/// What a driver does when the Hub itself fails, for example when the database is unreachable.
#[derive(Clone, Copy, PartialEq)]
pub enum OnTransientError {
    /// Return the error and leave the run open, so that it can be resumed.
    LeaveOpen,
    FailRun,
}

pub struct Driver {
    dependencies: Arc<RunsDependencies>,
    active_run: Arc<ActiveRun>,
    run: Run,
    transcript: Transcript,
}

impl Driver {
    /// Loads the run and its transcript, or returns `None` if the run has finished. The caller must
    /// already hold the run's lock, since another driver could otherwise finish it after this read.
    pub async fn load(
        dependencies: Arc<RunsDependencies>,
        active_run: Arc<ActiveRun>,
        run_id: &RunId,
    ) -> Result<Option<Self>> {
        let store = &dependencies.store;
        let Some(run) = store.get_run(run_id).await? else {
            return Ok(None);
        };
        if run.state.is_terminal() {
            return Ok(None);
        }
        let transcript = Transcript::new(store.list_session_transcript(&run.session_id).await?);
        active_run.reset_output(transcript.get_next_position());
        Ok(Some(Self {
            dependencies,
            active_run,
            run,
            transcript,
        }))
    }

    /// Drives the run and stores its outcome. If the Hub shuts down first, the run stays open.
    pub async fn run_to_completion(
        mut self,
        start_mode: StartMode,
        on_transient_error: OnTransientError,
    ) -> Result<()> {
        let outcome = self.run_loop(start_mode).await;
        if self.dependencies.shutdown.is_cancelled() {
            return Ok(());
        }
        match outcome {
            Err(error)
                if error.is_transient() && on_transient_error == OnTransientError::LeaveOpen =>
            {
                Err(error)
            }
            outcome => self.finish_run(outcome).await,
        }
    }

    /// Alternates between tool calls and model calls, and returns the model's final answer.
    async fn run_loop(&mut self, mut start_mode: StartMode) -> Result<String> {
        let models = self.dependencies.models.clone();
        let mut provider = models.get_provider(Some(&self.run.model)).await?;
        self.run.usage = self
            .transcript
            .iter_run_entries(&self.run.id)
            .filter_map(Entry::get_usage)
            .fold(Usage::default(), add_usage);
        self.run.machine_id = self.acquire_machine().await?.target.machine;
        if start_mode == StartMode::Resume {
            let text = "The Hub was interrupted; the run has resumed.".to_owned();
            self.append_entry(Entry::Note { text }).await?;
        }
        self.set_up_session(&provider.model).await?;
        let has_prompt = self
            .transcript
            .iter_run_entries(&self.run.id)
            .any(|entry| matches!(entry, Entry::Prompt { .. }));
        if !has_prompt {
            self.append_prompt().await?;
        }
        loop {
            self.execute_pending_tool_calls(&provider.model, start_mode)
                .await?;
            // No earlier driver has seen the tool calls of the following turns.
            start_mode = StartMode::New;
            self.deliver_messages().await?;
            if let Some(answer) = self.transcript.get_final_answer() {
                let store = &self.dependencies.store;
                if store
                    .close_run_messages(&self.run.id, self.count_delivered_messages())
                    .await?
                {
                    return Ok(answer.to_owned());
                }
                continue;
            }
            // Reload the model, since an admin may have removed it or changed its key.
            provider = models.get_provider(Some(&self.run.model)).await?;
            if self.is_context_nearly_full(&provider.model) {
                self.compact_transcript(&provider).await?;
            }
            self.generate_turn(&provider).await?;
        }
    }

    /// Appends the run's prompt, preceded by the session's undelivered notices.
    async fn append_prompt(&mut self) -> Result<()> {
        self.fail_pending_tool_calls("Not finished: an earlier run ended first.")
            .await?;
        let session = self.get_live_session().await?;
        let notices = self.dependencies.presence.take_notices(&session).await?;
        let mut text: String = notices
            .iter()
            .map(|notice| format!("[Meanwhile, {}.]\n\n", notice.message))
            .collect();
        if let Some(setup) = self.transcript.get_setup()
            && setup.scopes != session.granted
        {
            text += &format!("[{}]\n\n", describe_grant(&setup.scopes, &session.granted));
        }
        text.push_str(&self.run.prompt);
        self.append_entry(Entry::Prompt { text }).await
    }

    /// Appends the messages that the user has sent since the last step.
    async fn deliver_messages(&mut self) -> Result<()> {
        let store = &self.dependencies.store;
        for text in store
            .list_run_messages(&self.run.id, self.count_delivered_messages())
            .await?
        {
            self.append_entry(Entry::Steering { text }).await?;
        }
        Ok(())
    }

    fn count_delivered_messages(&self) -> u64 {
        let entries = self.transcript.iter_run_entries(&self.run.id);
        entries
            .filter(|entry| matches!(entry, Entry::Steering { .. }))
            .count() as u64
    }

    /// Closes the run's machine, and stores `outcome` with its audit event.
    async fn finish_run(&mut self, outcome: Result<String>) -> Result<()> {
        self.fail_pending_tool_calls(
            "Not finished: the run ended first. It may have had some effect.",
        )
        .await?;
        // A message that came too late for this run stays in the conversation for the next.
        self.dependencies
            .store
            .close_run_messages(&self.run.id, u64::MAX)
            .await?;
        self.deliver_messages().await?;
        self.run.state = match outcome {
            Ok(answer) => {
                self.run.answer = Some(answer);
                RunState::Done
            }
            Err(_) if self.active_run.cancellation.is_cancelled() => RunState::Cancelled,
            Err(error) => {
                tracing::warn!(run = %self.run.id, code = %error.code, "a run failed: {}", error.message);
                self.run.error = Some(error);
                RunState::Failed
            }
        };
        self.close_machine().await;

        let run = &self.run;
        if run.state != RunState::Done {
            let store = &self.dependencies.store;
            store
                .delete_pending_approvals(&run.session_id, run.started_at)
                .await?;
        }
        let session = self
            .dependencies
            .sessions
            .get_session(&run.session_id)
            .await?;
        let audit_event = AuditEvent {
            outcome: Some(format!("{}, {}", run.state, format_usage(&run.usage))),
            ..session.build_audit_event("run.end", format!("{} on {}", run.id, run.model))
        };
        self.dependencies
            .store
            .record_audit_event(audit_event)
            .await?;
        self.save_run().await
    }

    /// Gives each pending tool call a failed result with `output`. Providers reject a conversation
    /// that has a call without a result, which would make the session unusable.
    async fn fail_pending_tool_calls(&mut self, output: &str) -> Result<()> {
        for call in self.transcript.list_pending_tool_calls() {
            let result = ToolResult {
                id: call.id,
                name: call.name,
                ok: false,
                output: output.to_owned(),
                ..ToolResult::default()
            };
            self.append_entry(Entry::ToolResult(result)).await?;
        }
        Ok(())
    }

    /// Stores `entry` and notifies readers. The usage in `entry` is added to the run and to its user.
    async fn append_entry(&mut self, entry: Entry) -> Result<()> {
        let usage = entry.get_usage().copied();
        let row = TranscriptRow {
            position: self.transcript.get_next_position(),
            run_id: self.run.id.clone(),
            entry,
        };
        self.dependencies
            .store
            .append_transcript_row(&self.run.session_id, &row)
            .await?;
        self.active_run.reset_output(row.position + 1);
        self.transcript.push(row);
        if let Some(usage) = usage {
            let RunsDependencies {
                store,
                sessions,
                clock,
                ..
            } = &*self.dependencies;
            let session = sessions.get_session(&self.run.session_id).await?;
            record_spending(store, &session.user_id, &usage, clock.now()).await?;
            self.run.usage = add_usage(self.run.usage, &usage);
            self.save_run().await?;
        }
        Ok(())
    }

    async fn set_state(&mut self, state: RunState) -> Result<()> {
        if self.run.state == state {
            return Ok(());
        }
        self.run.state = state;
        self.save_run().await
    }

    async fn save_run(&self) -> Result<()> {
        self.dependencies.store.update_run(&self.run).await?;
        self.active_run.notify_readers();
        Ok(())
    }

    async fn get_live_session(&self) -> Result<Arc<Session>> {
        self.dependencies
            .sessions
            .get_live_session(&self.run.session_id)
            .await
    }
}

/// Returns the first line of `prompt`. A long line is truncated between words, because a partial
/// secret could not be masked.
pub fn extract_title(prompt: &str) -> &str {
    let line = prompt.trim().lines().next().unwrap_or_default();
    let Some((end, _)) = line.char_indices().nth(MAX_TITLE_CHARS) else {
        return line;
    };
    let prefix = &line[..end];
    prefix
        .rsplit_once(' ')
        .map_or(prefix, |(whole_words, _)| whole_words)
}
