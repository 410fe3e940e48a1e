//! Runs a call at most once for each idempotency key, and repeats its outcome for duplicates.

use std::sync::Arc;

use ara_proto::method::MethodSpec;
use ara_proto::{Checksum, Code, Error, Execution, OperationId, ReplicaId, Result};
use ara_store::Store;
use bytes::Bytes;
use serde_json::Value;

use crate::locks::{LockGuard, LockKey, Locks};
use crate::replicas::{ForwardRetryState, Message, Replicas};
use crate::service::{Attempt, Caller};

/// A longer response of a worker is not stored: the worker repeats it for the same operation id.
const MAX_STORED_RESPONSE_BYTES: usize = 16 * 1024;

pub(super) struct Deduplicator {
    pub store: Arc<Store>,
    pub locks: Arc<Locks>,
    pub replicas: Arc<Replicas>,
}

/// What an attempt does to the record of its key.
#[derive(Debug, PartialEq, Eq)]
enum RecordUpdate {
    /// The outcome is final, and duplicates receive it.
    SaveOutcome,
    /// A duplicate runs the call again under the same operation id, as a retry.
    KeepPending,
    /// The call certainly did not run, so a duplicate is a first attempt.
    Delete,
}

/// Scopes `key` to the caller, so that no caller can read another's stored response.
pub(super) fn hash_key(caller: &Caller, key: &str) -> Checksum {
    Checksum::compute(format!("{} {} {key}", caller.token, caller.is_agent()))
}

impl Deduplicator {
    /// Calls `handler`, unless `key` has a stored outcome.
    pub async fn call_once<F>(
        &self,
        key: Checksum,
        spec: &MethodSpec,
        params: Value,
        handler: impl FnOnce(Value, Attempt) -> F,
    ) -> Result<Bytes>
    where
        F: Future<Output = Result<Bytes>>,
    {
        let fingerprint = compute_fingerprint(spec, &params)?;
        let new_operation = OperationId::random();
        // Duplicates wait for the first attempt on this local lock, and then exclude each other
        // with a distributed one. So a first attempt needs no lock in the database.
        let attempt_key = LockKey::Attempt(new_operation.clone());
        let _attempt_lock = self.locks.acquire_local(attempt_key).await;
        let mut retry_lock: Option<(OperationId, LockGuard)> = None;
        let attempt = loop {
            let record = self
                .store
                .claim_idempotency_key(key, fingerprint, &new_operation)
                .await?;
            if record.fingerprint != fingerprint {
                let message = "this idempotency key was used for a different call";
                return Err(Error::new(Code::KeyReused, message));
            }
            if let Some(outcome) = record.outcome {
                return outcome.map(Bytes::from);
            }
            let operation = record.operation_id;
            if operation == new_operation {
                break Attempt::for_operation(operation);
            }
            if retry_lock
                .as_ref()
                .is_some_and(|(awaited, _)| *awaited == operation)
            {
                break Attempt {
                    is_retry: true,
                    ..Attempt::for_operation(operation)
                };
            }
            // The record may have been replaced, by an attempt that holds the distributed lock next.
            drop(retry_lock.take());
            self.wait_for_attempt(&operation, &record.replica_id)
                .await?;
            let lock = self.locks.acquire(LockKey::IdempotencyKey(key)).await?;
            retry_lock = Some((operation, lock));
        };
        let is_retry = attempt.is_retry;
        let outcome = handler(params, attempt).await;
        let update = choose_record_update(spec, &outcome, is_retry);
        if let Err(error) = self.update_record(key, update, &outcome).await {
            tracing::warn!("cannot store the outcome of a call: {}", error.message);
        }
        outcome
    }

    async fn update_record(
        &self,
        key: Checksum,
        update: RecordUpdate,
        outcome: &Result<Bytes>,
    ) -> Result<()> {
        match (update, outcome) {
            (RecordUpdate::KeepPending, _) => {}
            (RecordUpdate::Delete, _) => self.store.delete_idempotency_key(key).await?,
            (RecordUpdate::SaveOutcome, Ok(response)) => {
                let response = String::from_utf8_lossy(response);
                self.store
                    .save_idempotency_outcome(key, Ok(&response))
                    .await?;
            }
            (RecordUpdate::SaveOutcome, Err(error)) => {
                self.store.save_idempotency_outcome(key, Err(error)).await?;
            }
        }
        Ok(())
    }

    /// Returns once the first attempt of `operation` has finished, or `replica` has left the cluster.
    async fn wait_for_attempt(&self, operation: &OperationId, replica: &ReplicaId) -> Result<()> {
        drop(
            self.locks
                .acquire_local(LockKey::Attempt(operation.clone()))
                .await,
        );
        if !self.store.is_shared() || replica == self.store.replica_id() {
            return Ok(());
        }
        let mut retry_state = ForwardRetryState::default();
        loop {
            let message = Message::WaitForAttempt(operation.clone()).into();
            let response = self
                .replicas
                .forward(replica, message, &mut retry_state)
                .await?;
            if response.is_some() || self.replicas.get_peer(replica).is_none() {
                return Ok(());
            }
        }
    }
}

/// Hashes a call regardless of the order of its fields. It sorts a copy, because that order is
/// preserved in scene files.
fn compute_fingerprint(spec: &MethodSpec, params: &Value) -> Result<Checksum> {
    let mut sorted_params = params.clone();
    sorted_params.sort_all_objects();
    let json = serde_json::to_vec(&(spec.name, sorted_params))?;
    Ok(Checksum::compute(json))
}

fn choose_record_update(
    spec: &MethodSpec,
    outcome: &Result<Bytes>,
    is_retry: bool,
) -> RecordUpdate {
    let error = match outcome {
        Ok(response) if spec.in_session && response.len() > MAX_STORED_RESPONSE_BYTES => {
            return RecordUpdate::KeepPending;
        }
        Ok(_) => return RecordUpdate::SaveOutcome,
        Err(error) => error,
    };
    // Only the revoked device's journal knows whether the call ran. A retry could select another
    // device with a project of the same name, and run there a second time.
    if error.code == Code::DeviceRevoked {
        return RecordUpdate::SaveOutcome;
    }
    if error.execution == Execution::MayHaveRun || error.is_transient() {
        return RecordUpdate::KeepPending;
    }
    // These errors report a temporary condition, so a duplicate must not receive them from the record.
    match error.code {
        Code::Moved | Code::NoCapacity => RecordUpdate::KeepPending,
        Code::DeviceOffline | Code::DevicePaused | Code::WorkerNotTrusted | Code::RateLimited => {
            if is_retry {
                RecordUpdate::KeepPending
            } else {
                RecordUpdate::Delete
            }
        }
        _ => RecordUpdate::SaveOutcome,
    }
}

#[cfg(test)]
mod tests {
    use ara_proto::Clock;
    use ara_proto::method::get_spec;
    use ara_store::Vault;
    use parking_lot::Mutex;
    use serde_json::json;
    use tempfile::TempDir;
    use tokio_util::sync::CancellationToken;

    use super::*;

    /// Makes calls with one idempotency key, and records the attempts that reach the handler.
    struct Fixture {
        deduplicator: Deduplicator,
        attempts: Mutex<Vec<Attempt>>,
        _directory: TempDir,
    }

    impl Fixture {
        async fn new() -> Self {
            let directory = TempDir::new().unwrap();
            let url = format!("sqlite:{}", directory.path().join("hub.db").display());
            let store = Arc::new(Store::open(&url, Clock::system()).await.unwrap());
            let vault = Vault::open(&directory.path().join("key"), Vec::new(), None).unwrap();
            let replicas = Replicas::new(store.clone(), Arc::new(vault), CancellationToken::new());
            Self {
                deduplicator: Deduplicator {
                    locks: Arc::new(Locks::new(store.clone())),
                    replicas: Arc::new(replicas),
                    store,
                },
                attempts: Mutex::default(),
                _directory: directory,
            }
        }

        async fn call_with(&self, params: Value, outcome: Result<Bytes>) -> Result<Bytes> {
            let handler = |_, attempt| async {
                self.attempts.lock().push(attempt);
                tokio::task::yield_now().await;
                outcome
            };
            let key = Checksum::compute("key");
            self.deduplicator
                .call_once(key, get_spec("apply").unwrap(), params, handler)
                .await
        }

        async fn succeed(&self, response: &str) -> Result<Bytes> {
            self.call_with(json!({}), Ok(response.to_owned().into()))
                .await
        }

        async fn fail(&self, code: Code) {
            let outcome = self.call_with(json!({}), Err(Error::new(code, "test error")));
            assert_eq!(outcome.await.unwrap_err().code, code);
        }

        fn list_retry_flags(&self) -> Vec<bool> {
            self.attempts
                .lock()
                .iter()
                .map(|attempt| attempt.is_retry)
                .collect()
        }

        fn count_operations(&self) -> usize {
            let attempts = self.attempts.lock();
            let mut ids: Vec<_> = attempts
                .iter()
                .map(|attempt| &attempt.operation_id)
                .collect();
            ids.dedup();
            ids.len()
        }
    }

    #[tokio::test]
    async fn duplicate_receives_the_stored_response() {
        let fixture = Fixture::new().await;
        fixture.succeed("1").await.unwrap();
        assert_eq!(fixture.succeed("2").await.unwrap(), "1");
    }

    #[tokio::test]
    async fn concurrent_duplicates_run_once() {
        let fixture = Fixture::new().await;
        let (first, second) = tokio::join!(fixture.succeed("1"), fixture.succeed("2"));
        assert_eq!(first.unwrap(), second.unwrap());
        assert_eq!(fixture.list_retry_flags(), [false]);
    }

    #[tokio::test]
    async fn duplicate_receives_a_final_error() {
        let fixture = Fixture::new().await;
        fixture.fail(Code::NotFound).await;
        assert_eq!(fixture.succeed("1").await.unwrap_err().code, Code::NotFound);
    }

    #[tokio::test]
    async fn key_with_different_parameters_is_rejected() {
        let fixture = Fixture::new().await;
        fixture.succeed("1").await.unwrap();
        let outcome = fixture.call_with(json!({"why": "x"}), Ok("2".into())).await;
        assert_eq!(outcome.unwrap_err().code, Code::KeyReused);
    }

    #[tokio::test]
    async fn field_order_does_not_distinguish_calls() {
        let fixture = Fixture::new().await;
        let first = fixture
            .call_with(json!({"a": 1, "b": 2}), Ok("1".into()))
            .await;
        let second = fixture
            .call_with(json!({"b": 2, "a": 1}), Ok("2".into()))
            .await;
        assert_eq!(first.unwrap(), second.unwrap());
    }

    #[tokio::test]
    async fn unknown_outcome_is_retried_under_the_same_operation_id() {
        let fixture = Fixture::new().await;
        fixture.fail(Code::OutcomeUnknown).await;
        fixture.succeed("1").await.unwrap();
        assert_eq!(fixture.list_retry_flags(), [false, true]);
        assert_eq!(fixture.count_operations(), 1);
    }

    #[tokio::test]
    async fn call_that_did_not_start_gets_a_new_operation_id() {
        let fixture = Fixture::new().await;
        fixture.fail(Code::DeviceOffline).await;
        fixture.succeed("1").await.unwrap();
        assert_eq!(fixture.list_retry_flags(), [false, false]);
        assert_eq!(fixture.count_operations(), 2);
    }

    #[tokio::test]
    async fn offline_device_on_a_retry_keeps_the_operation_id() {
        let fixture = Fixture::new().await;
        fixture.fail(Code::OutcomeUnknown).await;
        fixture.fail(Code::DeviceOffline).await;
        fixture.succeed("1").await.unwrap();
        assert_eq!(fixture.list_retry_flags(), [false, true, true]);
        assert_eq!(fixture.count_operations(), 1);
    }

    #[tokio::test]
    async fn long_response_is_requested_from_the_worker_again() {
        let fixture = Fixture::new().await;
        let response = "1".repeat(MAX_STORED_RESPONSE_BYTES + 1);
        fixture.succeed(&response).await.unwrap();
        fixture.succeed(&response).await.unwrap();
        assert_eq!(fixture.list_retry_flags(), [false, true]);
    }

    #[test]
    fn call_that_may_have_run_on_a_revoked_device_is_never_retried() {
        let error =
            Error::new(Code::DeviceRevoked, "revoked").with_execution(Execution::MayHaveRun);
        let update = choose_record_update(get_spec("apply").unwrap(), &Err(error), false);
        assert!(matches!(update, RecordUpdate::SaveOutcome));
    }
}
