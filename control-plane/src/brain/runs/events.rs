//! `run.events`: a run's transcript entries, followed by what the model or a command is streaming.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use ara_proto::method::run::{Event, Events, ReadEvents, RunState};
use ara_proto::{Code, Error, Result, limits};
use ara_store::TranscriptRow;
use tokio::sync::watch;
use tokio::time::Instant;

use super::{Runs, run_not_found_error};
use crate::brain::RunsDependencies;
use crate::brain::active_run::PartialOutput;
use crate::brain::driver::TRUNCATED_TURN_NOTE;
use crate::brain::transcript::Entry;
use crate::locks::LockKey;
use crate::replicas::{ForwardRetryState, Message};
use crate::service::Caller;

const PAGE_SIZE: u64 = 200;
/// How often the database is polled for a run that this replica does not drive.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

impl Runs {
    /// Implements `run.events`.
    pub async fn read_events(&self, caller: &Caller, params: ReadEvents) -> Result<Events> {
        let RunsDependencies {
            locks, replicas, ..
        } = &*self.dependencies;
        self.get_own_run(caller, &params.run, params.session.as_ref())
            .await?;
        // Only the replica that drives the run has its partial output. If that replica does not
        // respond, the stored transcript has everything else.
        if let Some(holder) = locks.get_holder(&LockKey::Run(params.run.clone())).await? {
            let message = Message::ReadRunEvents(params.clone());
            let mut retry_state = ForwardRetryState::default();
            if let Some(response) = replicas
                .forward(&holder, message.into(), &mut retry_state)
                .await?
            {
                return Ok(serde_json::from_slice(&response)?);
            }
        }
        self.read_local_events(params).await
    }

    /// Reads the events after `params.cursor`, and waits up to `params.wait` for an event or a
    /// state change if there are none. The caller must already have been authorized.
    pub async fn read_local_events(&self, params: ReadEvents) -> Result<Events> {
        let store = &self.dependencies.store;
        let mut cursor = match &params.cursor {
            Some(text) => text.parse()?,
            None => Cursor::default(),
        };
        let deadline = Instant::now() + limits::clamp_wait(params.wait);
        let mut progress = self
            .get_active_run(&params.run)
            .map(|run| run.progress.subscribe());
        let mut initial_state = None;
        loop {
            // Read the run before its entries: if it has finished, all of them are then stored.
            let Some(mut run) = store.get_run(&params.run).await? else {
                return Err(run_not_found_error(&params.run));
            };
            let rows = store
                .list_run_transcript(&run.id, cursor.position, PAGE_SIZE)
                .await?;
            // A full page may not be the last one, and a final state would stop the reader.
            if rows.len() as u64 == PAGE_SIZE {
                run.state = RunState::Running;
            }
            let mut events = Vec::new();
            for row in rows {
                cursor.read_row(row, &mut events);
            }
            if let Some(progress) = &progress {
                cursor.read_partial_output(&progress.borrow(), &mut events);
            }

            let has_state_changed = *initial_state.get_or_insert(run.state) != run.state;
            let has_update = !events.is_empty() || run.state.is_terminal() || has_state_changed;
            if has_update
                || tokio::time::timeout_at(deadline, wait_for_progress(&mut progress))
                    .await
                    .is_err()
            {
                return Ok(Events {
                    events,
                    cursor: cursor.to_string(),
                    run: self.build_run_view(run).await?,
                });
            }
        }
    }
}

/// Waits until the run may have changed. Clears `progress` when the local driver has stopped, so
/// that later calls fall back to polling.
async fn wait_for_progress(progress: &mut Option<watch::Receiver<PartialOutput>>) {
    let Some(receiver) = progress else {
        return tokio::time::sleep(POLL_INTERVAL).await;
    };
    if receiver.changed().await.is_err() {
        *progress = None;
    }
}

/// How far a reader has read a run. Its text form is its fields, separated by dots.
#[derive(Debug, Default)]
struct Cursor {
    /// The transcript position of the next entry.
    position: u64,
    /// How much of the [`PartialOutput`] at that position was returned.
    text_offset: usize,
    thinking_offset: usize,
    silence_count: usize,
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers: Option<Vec<usize>> =
            text.split('.').map(|number| number.parse().ok()).collect();
        let (position, text_offset, thinking_offset, silence_count) = match numbers.as_deref() {
            Some(&[position, text_offset]) => (position, text_offset, 0, 0),
            Some(&[position, text, thinking, silence]) => (position, text, thinking, silence),
            _ => {
                let message = format!(
                    "`cursor` must be a value that `run.events` returned, got `{text:.80}`"
                );
                return Err(Error::new(Code::BadArguments, message).at_parameter("cursor"));
            }
        };
        Ok(Self {
            position: position as u64,
            text_offset,
            thinking_offset,
            silence_count,
        })
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.position, self.text_offset)?;
        match (self.thinking_offset, self.silence_count) {
            (0, 0) => Ok(()),
            (thinking_offset, silence_count) => {
                write!(formatter, ".{thinking_offset}.{silence_count}")
            }
        }
    }
}

impl Cursor {
    /// Appends the events of `row` to `events`, and advances past it.
    fn read_row(&mut self, row: TranscriptRow<Entry>, events: &mut Vec<Event>) {
        match row.entry {
            Entry::Instructions { .. }
            | Entry::Setup(_)
            | Entry::Prompt { .. }
            | Entry::Adaptation { .. }
            | Entry::ReasoningDropped => {}
            Entry::Steering { text } => events.push(Event::Message { text }),
            Entry::Model(turn) | Entry::Discarded(turn) => {
                self.read_response(&turn.thinking, &turn.text, events);
                for call in turn.calls {
                    let args =
                        serde_json::from_str(&call.arguments).unwrap_or(call.arguments.into());
                    events.push(Event::ToolCall {
                        id: call.id,
                        name: call.name,
                        args,
                    });
                }
            }
            Entry::ToolResult(result) => events.push(Event::ToolResult {
                id: result.id,
                name: result.name,
                ok: result.ok,
                output: result.output,
            }),
            Entry::Correction { partial, note, .. } => {
                self.read_response(&partial.thinking, &partial.text, events);
                let text = note.unwrap_or_else(|| TRUNCATED_TURN_NOTE.to_owned());
                events.push(Event::Note { text });
            }
            Entry::Summary { .. } => events.push(Event::Note {
                text: "The conversation was compacted.".to_owned(),
            }),
            Entry::Wait { text, until } => events.push(Event::Wait {
                text,
                until: Some(until),
            }),
            Entry::Note { text } => events.push(Event::Note { text }),
            Entry::Approval { approval } => events.push(Event::Approval { approval }),
        }
        *self = Self {
            position: row.position + 1,
            ..Self::default()
        };
    }

    fn read_partial_output(&mut self, output: &PartialOutput, events: &mut Vec<Event>) {
        if output.position != self.position {
            return;
        }
        if let Some(id) = output.tool_call_id.clone() {
            let text = read_unread(&output.text, &mut self.text_offset);
            return events.extend(text.map(|text| Event::ToolOutput { id, text }));
        }
        self.read_response(&output.thinking, &output.text, events);
        for text in output
            .silence_messages
            .iter()
            .skip(self.silence_count)
            .cloned()
        {
            events.push(Event::Wait { text, until: None });
        }
        self.silence_count = output.silence_messages.len();
    }

    fn read_response(&mut self, thinking: &str, text: &str, events: &mut Vec<Event>) {
        events.extend(
            read_unread(thinking, &mut self.thinking_offset).map(|text| Event::Thinking { text }),
        );
        events.extend(read_unread(text, &mut self.text_offset).map(|text| Event::Text { text }));
    }
}

/// Returns the part of `text` after `offset` if there is any, and moves `offset` to its end.
fn read_unread(text: &str, offset: &mut usize) -> Option<String> {
    let unread = text.get(*offset..).filter(|unread| !unread.is_empty())?;
    *offset = text.len();
    Some(unread.to_owned())
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use ara_proto::RunId;

    use super::*;
    use crate::brain::transcript::ModelTurn;

    #[test]
    fn streamed_text_is_not_repeated_when_its_turn_is_stored() {
        let mut cursor: Cursor = "3.5".parse().unwrap();
        let turn = ModelTurn {
            text: "Hello, world".to_owned(),
            ..ModelTurn::default()
        };
        let row = TranscriptRow {
            position: 3,
            run_id: RunId::random(),
            entry: Entry::Model(turn),
        };
        let mut events = Vec::new();
        cursor.read_row(row, &mut events);
        assert_matches!(&events[..], [Event::Text { text }] if text == ", world");
        assert_eq!(cursor.to_string(), "4.0");
    }

    #[test]
    fn malformed_cursor_is_rejected() {
        assert_eq!("3".parse::<Cursor>().unwrap_err().code, Code::BadArguments);
    }
}
