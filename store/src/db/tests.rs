//! Tests of the queries, on SQLite. The end-to-end tests cover PostgreSQL.

use std::assert_matches;
use std::collections::BTreeMap;
use std::sync::Arc;

use ara_proto::device::{EnrollRequest, PublicKeys, RegisteredProject, SettingsReport};
use ara_proto::hands::{Action, Request};
use ara_proto::method::admin::{AuditEvent, Role, User};
use ara_proto::method::fleet::{MachineRef, MachineState};
use ara_proto::method::session::SessionState;
use ara_proto::signature::SecretKey;
use ara_proto::{
    Code, DeviceId, Error, Execution, MachineId, OperationId, Scopes, Timestamp, TokenId,
};
use parking_lot::Mutex;
use serde_json::json;

use super::*;
use crate::sql::encode_json;
use crate::{
    EphemeralKind, ExpiryReason, Location, MachineAssignment, MoveDestination, MoveStage, NewToken,
    Project, SessionMove, TargetKind, TokenKind,
};

struct Fixture {
    store: Store,
    time: Arc<Mutex<Timestamp>>,
    _directory: tempfile::TempDir,
}

impl Fixture {
    async fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let time = Arc::new(Mutex::new("2027-01-01T00:00:00Z".parse().unwrap()));
        let clock_time = time.clone();
        let clock = Clock::from_fn(move || *clock_time.lock());
        let url = format!("sqlite:{}/hub.db", directory.path().display());
        Self {
            store: Store::open(&url, clock).await.unwrap(),
            time,
            _directory: directory,
        }
    }

    fn advance_time(&self, duration: Duration) {
        *self.time.lock() += duration;
    }

    async fn execute(&self, text: &'static str) {
        sql!(text).execute(&self.store.pool).await.unwrap();
    }

    async fn insert_user(&self) -> User {
        let mut transaction = self.store.begin_audited().await.unwrap();
        let user = transaction.insert_user("dana", Role::Admin).await.unwrap();
        transaction.commit([AuditEvent::default()]).await.unwrap();
        user
    }

    async fn insert_token(&self, user: &User, expires_at: Option<Timestamp>) -> (TokenId, String) {
        let mut transaction = self.store.begin_audited().await.unwrap();
        let token = NewToken::new(user.id.clone(), TokenKind::Bearer, expires_at);
        let id_and_secret = transaction.insert_token(&token).await.unwrap();
        transaction.commit([]).await.unwrap();
        id_and_secret
    }

    async fn has_login(&self, secret: &str) -> bool {
        let login = self.store.get_login(secret, TokenKind::Bearer).await;
        login.unwrap().is_some()
    }

    /// Enrolls a device of `user`, and registers a project on it.
    async fn insert_project(&self, user: &User) -> Project {
        let mut transaction = self.store.begin_audited().await.unwrap();
        let options = serde_json::from_value(json!({})).unwrap();
        let expires_at = self.store.clock.now() + HOUR;
        let (_, invitation) = transaction
            .insert_invitation(&TokenId::random(), &user.id, 1, &options, expires_at)
            .await
            .unwrap();
        let request = EnrollRequest {
            invitation,
            name: "laptop".to_owned(),
            keys: PublicKeys {
                signing: SecretKey::generate().public_key(),
                recipient: String::new(),
            },
        };
        let (device, _) = transaction.enroll_device(&request).await.unwrap().unwrap();
        transaction.commit([]).await.unwrap();
        let report = SettingsReport {
            revision: 1,
            projects: vec![RegisteredProject {
                id: ProjectId::random(),
                name: "game".to_owned(),
                path: "/game".to_owned(),
            }],
            ceiling: Scopes::all(),
            paused: false,
        };
        self.store
            .apply_settings_report(&device, &report)
            .await
            .unwrap();
        self.store.list_projects(&user.id).await.unwrap().remove(0)
    }

    /// Inserts a session in a project on a device.
    async fn insert_session(&self) -> Session {
        let user = self.insert_user().await;
        let project = self.insert_project(&user).await;
        let (token_id, _) = self.insert_token(&user, None).await;
        let now = self.store.clock.now();
        let mut session = Session {
            id: SessionId::random(),
            user_id: user.id,
            user_name: user.name,
            token_id,
            author: "agent:coder".parse().unwrap(),
            created_by_agent: true,
            label: None,
            requested: None,
            granted: Scopes::all(),
            denied: Scopes::default(),
            approved_by: String::new(),
            epoch: 0,
            project: None,
            location: Location::Device,
            machine: None,
            progress: None,
            state: SessionState::Live,
            has_changes: false,
            claims: Vec::new(),
            editor_state: None,
            began_at: now,
            active_at: now,
        };
        session.bind_project(&project);
        self.store.insert_session(&session, None).await.unwrap();
        session
    }

    async fn reload_session(&self, session: &Session) -> Arc<Session> {
        self.store.get_session(&session.id).await.unwrap().unwrap()
    }
}

#[tokio::test]
async fn session_is_read_with_its_project_and_device() {
    let fixture = Fixture::new().await;
    let session = fixture.insert_session().await;
    let stored = fixture.reload_session(&session).await;
    assert_eq!(stored.project, session.project);
    assert_eq!(stored.get_device().unwrap().name, "laptop");
    assert_eq!(stored.location, Location::Device);
    assert_eq!(stored.machine, None);
}

#[tokio::test]
async fn session_is_read_with_its_machine() {
    let fixture = Fixture::new().await;
    let session = fixture.insert_session().await;
    let device = session.get_device_id().unwrap();
    let machine = MachineRef {
        id: MachineId::random(),
        state: MachineState::Starting,
        reason: String::new(),
    };
    fixture
        .store
        .insert_machine(&machine, &session, device)
        .await
        .unwrap();
    let expected = MachineAssignment {
        id: machine.id,
        state: MachineState::Starting,
        device: device.clone(),
        project: session.get_project_id().unwrap().clone(),
        target_kind: TargetKind::Device,
    };
    assert_eq!(
        fixture.reload_session(&session).await.machine,
        Some(expected)
    );
}

#[tokio::test]
async fn session_stays_at_its_source_until_the_move_finishes() {
    let fixture = Fixture::new().await;
    let mut session = fixture.insert_session().await;
    let pending = SessionMove {
        from: TargetKind::Device,
        to: MoveDestination::Cloud,
        stage: MoveStage::Exporting,
        operation: OperationId::random(),
    };
    fixture
        .store
        .begin_move(&session.id, &pending)
        .await
        .unwrap();
    let moving = fixture.reload_session(&session).await;
    assert_eq!(moving.location, Location::Moving(pending));
    assert_eq!(moving.epoch, 1);
    assert!(!moving.is_in_cloud());
    session.location = Location::Cloud;
    fixture.store.finish_move(&session).await.unwrap();
    assert_eq!(
        fixture.reload_session(&session).await.location,
        Location::Cloud
    );
}

#[tokio::test]
async fn move_in_the_released_format_loads() {
    let fixture = Fixture::new().await;
    let session = fixture.insert_session().await;
    let project = ProjectId::random();
    let device = DeviceId::random();
    let operation = OperationId::random();
    let stored = json!({"to": [project, device], "stage": "arriving", "operation": operation});
    let update = sql!(
        "UPDATE sessions SET in_cloud = 1, moving = $1",
        stored.to_string()
    );
    update.execute(&fixture.store.pool).await.unwrap();
    let expected = SessionMove {
        from: TargetKind::Cloud,
        to: MoveDestination::Device { project, device },
        stage: MoveStage::Importing,
        operation,
    };
    assert_eq!(
        fixture.reload_session(&session).await.location,
        Location::Moving(expected)
    );
}

#[tokio::test]
async fn operation_in_the_released_format_loads() {
    let fixture = Fixture::new().await;
    let device = DeviceId::random();
    let id = OperationId::random();
    let machine = MachineId::random();
    let session = SessionId::random();
    let header = json!({
        "id": id, "project": ProjectId::random(), "deadline": "2027-01-01T00:00:20Z",
        "setup": {"session": session, "machine": machine, "version": 2},
        "sandbox": {"machine": machine, "last": true},
    });
    let request = json!({
        "session": session, "author": "agent:coder", "scopes": ["read"], "epoch": 1, "machine": machine,
        "action": {"arrive": {"ended": false, "stranger": true}},
    });
    let event =
        json!({"user": "dana", "action": "session.merge", "subject": "", "approvedBy": "policy"});
    let insert = sql!(
        "INSERT INTO operations (id, device_id, state, ticket, request, deed) VALUES ($1, $2, 'delivered', $3, $4, $5)",
        id,
        device,
        header.to_string(),
        request.to_string(),
        event.to_string()
    );
    insert.execute(&fixture.store.pool).await.unwrap();

    let operation = fixture
        .store
        .list_open_operations(&device)
        .await
        .unwrap()
        .remove(0);
    assert_eq!(operation.state, operations::OperationState::Delivered);
    assert_eq!(json!(operation.header), header);
    assert_eq!(json!(operation.audit_event), event);
    let request: Request = serde_json::from_str(&operation.request).unwrap();
    assert_matches!(
        request.action,
        Action::ImportSession {
            ended: false,
            different_project: true
        }
    );
}

#[tokio::test]
async fn idle_session_expires_after_7_days() {
    let fixture = Fixture::new().await;
    fixture.insert_session().await;
    fixture.advance_time(7 * DAY);
    assert!(
        fixture
            .store
            .list_expired_sessions()
            .await
            .unwrap()
            .is_empty()
    );
    fixture.advance_time(HOUR);
    assert_eq!(
        fixture.store.list_expired_sessions().await.unwrap()[0].reason,
        ExpiryReason::Idle
    );
}

#[tokio::test]
async fn cached_login_expires_with_its_token() {
    let fixture = Fixture::new().await;
    let user = fixture.insert_user().await;
    let (_, secret) = fixture
        .insert_token(&user, Some(fixture.store.clock.now() + HOUR))
        .await;
    assert!(fixture.has_login(&secret).await);
    fixture.advance_time(HOUR);
    assert!(!fixture.has_login(&secret).await);
}

#[tokio::test]
async fn revocation_invalidates_the_cached_login() {
    let fixture = Fixture::new().await;
    let user = fixture.insert_user().await;
    let (id, secret) = fixture.insert_token(&user, None).await;
    assert!(fixture.has_login(&secret).await);
    let mut transaction = fixture.store.begin_audited().await.unwrap();
    transaction.revoke_token(&id, None).await.unwrap();
    transaction.commit([]).await.unwrap();
    assert!(!fixture.has_login(&secret).await);
}

#[tokio::test]
async fn ephemeral_value_expires_after_its_ttl() {
    let fixture = Fixture::new().await;
    let kind = EphemeralKind::McpClient;
    fixture
        .store
        .put_ephemeral(kind, "key", "value", HOUR)
        .await
        .unwrap();
    assert_eq!(
        fixture
            .store
            .get_ephemeral(kind, "key")
            .await
            .unwrap()
            .as_deref(),
        Some("value")
    );
    fixture.advance_time(HOUR);
    assert_eq!(
        fixture.store.get_ephemeral(kind, "key").await.unwrap(),
        None
    );
}

#[tokio::test]
async fn stored_error_keeps_its_execution() {
    let fixture = Fixture::new().await;
    let key = Checksum::compute("key");
    let first_attempt = OperationId::random();
    fixture
        .store
        .claim_idempotency_key(key, key, &first_attempt)
        .await
        .unwrap();
    let error = Error::new(Code::DeviceRevoked, "revoked").with_execution(Execution::MayHaveRun);
    fixture
        .store
        .save_idempotency_outcome(key, Err(&error))
        .await
        .unwrap();
    let record = fixture
        .store
        .claim_idempotency_key(key, key, &OperationId::random())
        .await
        .unwrap();
    assert_eq!(record.operation_id, first_attempt);
    assert_eq!(
        record.outcome.unwrap().unwrap_err().execution,
        Execution::MayHaveRun
    );
}

#[tokio::test]
async fn negative_count_is_an_error() {
    let fixture = Fixture::new().await;
    let session = fixture.insert_session().await;
    fixture.execute("UPDATE sessions SET epoch = -1").await;
    let error = fixture.store.get_session(&session.id).await.unwrap_err();
    assert_matches!(error, StoreError::Decode { column, .. } if column == "epoch");
}

#[test]
fn failed_serialization_is_an_error() {
    let map_with_tuple_keys = BTreeMap::from([((1, 2), 3)]);
    assert_matches!(
        encode_json(&map_with_tuple_keys),
        Err(StoreError::Encode(_))
    );
}

#[tokio::test]
async fn altered_audit_entry_fails_verification() {
    let fixture = Fixture::new().await;
    for _ in 0..3 {
        fixture
            .store
            .record_audit_event(AuditEvent::default())
            .await
            .unwrap();
    }
    assert_eq!(fixture.store.verify_audit_log().await.unwrap().entries, 3);
    fixture
        .execute("UPDATE audit SET user_name = 'other' WHERE id = 2")
        .await;
    let error = fixture.store.verify_audit_log().await.unwrap_err();
    assert_matches!(error, StoreError::AuditChainBroken { entry: 2 });
}

#[tokio::test]
async fn restore_ends_live_sessions() {
    let source = Fixture::new().await;
    let session = source.insert_session().await;
    let mut backup = Vec::new();
    source.store.write_backup(&mut backup).await.unwrap();
    let restored = Fixture::new().await;
    restored
        .store
        .restore_backup(backup.as_slice())
        .await
        .unwrap();
    assert_eq!(
        restored.reload_session(&session).await.state,
        SessionState::Ended
    );
}

#[tokio::test]
async fn truncated_backup_restores_nothing() {
    let source = Fixture::new().await;
    source.insert_user().await;
    let mut backup = Vec::new();
    source.store.write_backup(&mut backup).await.unwrap();
    let truncated = backup.strip_suffix(b"\"end\"\n").unwrap();
    let restored = Fixture::new().await;
    assert_matches!(
        restored.store.restore_backup(truncated).await,
        Err(StoreError::TruncatedBackup)
    );
    assert!(restored.store.list_users().await.unwrap().is_empty());
}
