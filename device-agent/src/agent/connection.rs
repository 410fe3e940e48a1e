//! The poll loop. Each request uploads results and then waits for operations, so a call costs one round trip.

use std::collections::BTreeMap;
use std::time::Duration;

use ara_proto::device::{
    HelloResponse, MAX_PENDING_POLLS, OperationEnvelope, PollRequest, PollResponse,
    format_poll_route,
};
use ara_proto::frame::{Frame, MAX_FRAME_BYTES};
use ara_proto::hands::ReplyHeader;
use ara_proto::{Code, ConnectionId, Error, Execution, OperationId, Result, Timestamp};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, MissedTickBehavior};

use super::Agent;
use super::hub_client::HubClient;
use crate::settings::Settings;

/// How often to check for a system resume, an upgrade or edited settings.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// How long to wait for a result before polling without it. Most calls finish sooner, and so need one request.
const RESULT_BATCH_DELAY: Duration = Duration::from_millis(1);
/// Replaces [`RESULT_BATCH_DELAY`] while another poll is pending, because waiting then delays no new call.
const RESULT_BATCH_DELAY_WITH_SPARE_POLL: Duration = Duration::from_millis(20);
/// How long after an operation to keep spare polls pending. An idle device holds only one connection.
const SPARE_POLL_PERIOD: Duration = Duration::from_secs(120);
const FINAL_POLL_TIMEOUT: Duration = Duration::from_secs(1);
const HTTP_PAYLOAD_TOO_LARGE: u16 = 413;

#[derive(Clone, Copy, PartialEq)]
enum PollKind {
    Regular,
    /// The last poll before the agent exits.
    Final,
}

struct CompletedPoll {
    sequence: u64,
    sent_at: Timestamp,
    response: Result<Bytes>,
}

/// A long-poll connection, from one `hello` until an error or a change that needs another `hello`.
pub struct Connection<'a> {
    agent: &'a mut Agent,
    hub_client: HubClient,
    settings: Settings,
    id: ConnectionId,
    /// The reason that the Hub sends no operations, as of its last response.
    rejection: Option<Error>,
    last_sequence: u64,
    /// The results that each pending poll carries, by sequence number.
    pending_polls: BTreeMap<u64, Vec<Frame<ReplyHeader>>>,
    poll_futures: FuturesUnordered<BoxFuture<'static, CompletedPoll>>,
    /// The time until which a new poll waits for a result to carry.
    batch_deadline: Option<Instant>,
    spare_polls_until: Instant,
}

impl<'a> Connection<'a> {
    pub fn new(
        agent: &'a mut Agent,
        hub_client: HubClient,
        settings: Settings,
        hello: HelloResponse,
    ) -> Self {
        agent.status_writer.set_connected(hello.rejection.as_ref());
        Self {
            agent,
            hub_client,
            settings,
            id: hello.connection,
            rejection: hello.rejection,
            last_sequence: 0,
            pending_polls: BTreeMap::new(),
            poll_futures: FuturesUnordered::new(),
            batch_deadline: None,
            spare_polls_until: Instant::now(),
        }
    }

    pub async fn serve(mut self) -> Result<()> {
        let result = self.poll_until_stale().await;
        if result.is_ok() && self.agent.should_exit() {
            self.agent.workers.stop_all_and_wait().await;
            self.send_poll(PollKind::Final)?;
            let _ =
                tokio::time::timeout(FINAL_POLL_TIMEOUT, self.poll_futures.by_ref().count()).await;
        }
        // These results may not have arrived, so the next connection resends them. The Hub ignores duplicates.
        let unconfirmed_results = self.pending_polls.into_values().flatten();
        self.agent
            .workers
            .unsent_results
            .extend(unconfirmed_results);
        result
    }

    /// Polls until the agent must exit or send another `hello`.
    async fn poll_until_stale(&mut self) -> Result<()> {
        let mut check_timer =
            tokio::time::interval_at(Instant::now() + CHECK_INTERVAL, CHECK_INTERVAL);
        check_timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut last_check_at = Timestamp::now();
        loop {
            if self.is_worker_untrusted() {
                self.agent.workers.stop_all();
            }
            if self.should_send_poll() {
                self.batch_deadline = None;
                self.send_poll(PollKind::Regular)?;
                continue;
            }
            let batch_timer =
                tokio::time::sleep_until(self.batch_deadline.unwrap_or_else(Instant::now));
            let is_stale = tokio::select! {
                () = self.agent.workers.wait_for_result() => false,
                Some(poll) = self.poll_futures.next() => self.handle_completed_poll(poll)?,
                () = batch_timer, if self.batch_deadline.is_some() => {
                    self.batch_deadline = None;
                    false
                }
                _ = check_timer.tick() => {
                    // Timers stop while a Mac sleeps, but the wall clock does not. Sockets rarely survive a sleep.
                    let now = Timestamp::now();
                    let has_slept = last_check_at + 3 * CHECK_INTERVAL < now;
                    last_check_at = now;
                    has_slept
                        || self.agent.have_settings_changed()
                        || self.should_report_new_worker()
                        || self.agent.should_exit()
                }
                _ = self.agent.reload_signal.recv() => self.agent.have_settings_changed(),
                () = self.agent.shutdown.cancelled() => true,
            };
            if is_stale {
                return Ok(());
            }
        }
    }

    fn should_send_poll(&self) -> bool {
        if !self.agent.workers.unsent_results.is_empty() {
            return true;
        }
        let target_poll_count = if Instant::now() < self.spare_polls_until {
            MAX_PENDING_POLLS
        } else {
            1
        };
        self.pending_polls.len() < target_poll_count && self.batch_deadline.is_none()
    }

    fn send_poll(&mut self, kind: PollKind) -> Result<()> {
        let results = take_result_batch(&mut self.agent.workers.unsent_results);
        let request = PollRequest {
            received_operations: self.list_received_operations(),
            pending_polls: self.pending_polls.keys().copied().collect(),
            known_rejection: self.rejection.as_ref().map(|rejection| rejection.code),
            shutting_down: kind == PollKind::Final,
        };
        let mut body = Vec::new();
        Frame::from(request).encode(&mut body)?;
        for result in &results {
            result.encode(&mut body)?;
        }

        self.last_sequence += 1;
        let sequence = self.last_sequence;
        self.pending_polls.insert(sequence, results);
        let device = self.hub_client.get_device();
        let route = format_poll_route(&self.id, sequence);
        let poll = async move {
            let sent_at = Timestamp::now();
            let response = device.client.post(&route, body.into()).await;
            CompletedPoll {
                sequence,
                sent_at,
                response,
            }
        };
        self.poll_futures.push(poll.boxed());
        Ok(())
    }

    /// Lists the operations that are running, and those whose results the Hub has not confirmed.
    fn list_received_operations(&self) -> Vec<OperationId> {
        let workers = &self.agent.workers;
        let unconfirmed_results = self
            .pending_polls
            .values()
            .flatten()
            .chain(&workers.unsent_results);
        let unconfirmed_ids = unconfirmed_results.map(|result| &result.header.id);
        workers
            .list_running_operations()
            .chain(unconfirmed_ids)
            .cloned()
            .collect()
    }

    /// Relays the operations of `poll`. Returns whether the agent must send another `hello`.
    fn handle_completed_poll(&mut self, poll: CompletedPoll) -> Result<bool> {
        let response = match poll.response {
            Ok(response) => response,
            Err(error) => {
                if error.details.status == Some(HTTP_PAYLOAD_TOO_LARGE)
                    && let Some(results) = self.pending_polls.get_mut(&poll.sequence)
                {
                    replace_largest_result(results);
                }
                return Err(error);
            }
        };
        self.pending_polls.remove(&poll.sequence);
        self.agent.reset_reconnect_backoff();
        let have_settings_changed = self.agent.have_settings_changed();
        if have_settings_changed {
            self.settings = self.agent.reload_settings()?;
        }
        let operation_count = self.relay_operations(poll.sent_at, response)?;
        if operation_count > 0 {
            self.schedule_next_poll();
        }
        Ok(
            have_settings_changed
                || (self.is_worker_untrusted() && self.should_report_new_worker()),
        )
    }

    /// Delays the next poll briefly, so that it can carry the results of the operations that have just arrived.
    fn schedule_next_poll(&mut self) {
        let now = Instant::now();
        let delay = if self.pending_polls.is_empty() {
            RESULT_BATCH_DELAY
        } else {
            RESULT_BATCH_DELAY_WITH_SPARE_POLL
        };
        let deadline = now + delay;
        self.batch_deadline = Some(
            self.batch_deadline
                .map_or(deadline, |existing| existing.min(deadline)),
        );
        self.spare_polls_until = now + SPARE_POLL_PERIOD;
    }

    /// Passes the operations in a poll's `response` to their workers. Returns the number of operations.
    fn relay_operations(&mut self, sent_at: Timestamp, mut response: Bytes) -> Result<usize> {
        let PollResponse {
            arrived_at,
            rejection,
        } = Frame::take(&mut response)?.header;
        let mut operation_count = 0;
        while !response.is_empty() {
            let mut operation = Frame::<OperationEnvelope>::take(&mut response)?;
            // Convert the deadline from the Hub's clock to this machine's.
            let deadline = &mut operation.header.header.deadline;
            *deadline = sent_at
                .checked_add(deadline.duration_since(arrived_at))
                .unwrap_or(sent_at);
            self.agent.workers.relay_operation(
                operation,
                &self.hub_client,
                &self.settings,
                &self.agent.worker_binary,
            );
            operation_count += 1;
        }
        if rejection != self.rejection {
            self.rejection = rejection;
            self.agent
                .status_writer
                .set_connected(self.rejection.as_ref());
        }
        Ok(operation_count)
    }

    /// Returns whether the worker binary has changed, and reporting it would interrupt no trusted operation.
    fn should_report_new_worker(&self) -> bool {
        (self.is_worker_untrusted() || self.agent.workers.is_idle())
            && self.agent.worker_binary.has_changed()
    }

    fn is_worker_untrusted(&self) -> bool {
        self.rejection
            .as_ref()
            .is_some_and(|rejection| rejection.code == Code::WorkerNotTrusted)
    }
}

/// Removes results from the front of `results` until their total size reaches half of the frame limit.
fn take_result_batch(results: &mut Vec<Frame<ReplyHeader>>) -> Vec<Frame<ReplyHeader>> {
    let mut batch_bytes = 0;
    let mut batch_length = 0;
    while batch_bytes < MAX_FRAME_BYTES / 2
        && let Some(result) = results.get(batch_length)
    {
        batch_bytes += result.body.len();
        batch_length += 1;
    }
    results.drain(..batch_length).collect()
}

/// Replaces the largest of `results` with an error for its caller. A proxy that rejected the poll as too large
/// would also reject every retry.
fn replace_largest_result(results: &mut [Frame<ReplyHeader>]) {
    let Some(result) = results.iter_mut().max_by_key(|result| result.body.len()) else {
        return;
    };
    let message = "the call ran, but a proxy in front of the Hub rejected its result as too large";
    tracing::warn!(operation = %result.header.id, "{message}");
    let error = Error::new(Code::TooLarge, message)
        .with_hint("Raise the proxy's limit on request bodies")
        .with_execution(Execution::Ran);
    *result = Frame::from_result(result.header.id.clone(), Err(error));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_results(sizes: &[usize]) -> Vec<Frame<ReplyHeader>> {
        let build_result =
            |size: &usize| Frame::from_result(OperationId::random(), Ok(vec![0; *size].into()));
        sizes.iter().map(build_result).collect()
    }

    #[test]
    fn batch_ends_with_the_result_that_reaches_the_limit() {
        let mut results = build_results(&[1, MAX_FRAME_BYTES / 2, 1]);
        assert_eq!(take_result_batch(&mut results).len(), 2);
        assert_eq!(results.len(), 1);
    }

    #[test]
    fn oversized_result_becomes_an_error_that_ran() {
        let mut results = build_results(&[1, 100]);
        replace_largest_result(&mut results);
        assert!(results[0].header.ok);
        let error = results.remove(1).into_result().unwrap_err();
        assert_eq!(error.code, Code::TooLarge);
        assert_eq!(error.execution, Execution::Ran);
    }
}
