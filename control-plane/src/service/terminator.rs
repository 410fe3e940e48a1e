//! Ends sessions: on request, and when their user, token, device or project is no longer valid.

use std::sync::Arc;

use ara_proto::method::session::{End, EndResponse};
use ara_proto::{Result, SessionId};
use ara_store::{Session, Store, not_found_error};
use parking_lot::RwLock;

use super::session_lookup::SessionLookup;
use super::{ActivityTracker, Caller, Infrastructure, Machines};
use crate::notifier::ChangeNotifier;
use crate::replicas::{Message, Replicas};

type EndListener = Box<dyn Fn(&SessionId) + Send + Sync>;

pub struct SessionTerminator {
    store: Arc<Store>,
    replicas: Arc<Replicas>,
    notifier: Arc<ChangeNotifier>,
    machines: Arc<Machines>,
    activity: Arc<ActivityTracker>,
    listeners: RwLock<Vec<EndListener>>,
}

impl SessionTerminator {
    pub(super) fn new(
        base: &Infrastructure,
        machines: &Arc<Machines>,
        activity: &Arc<ActivityTracker>,
    ) -> Self {
        Self {
            store: base.store.clone(),
            replicas: base.replicas.clone(),
            notifier: base.notifier.clone(),
            machines: machines.clone(),
            activity: activity.clone(),
            listeners: RwLock::default(),
        }
    }

    /// Registers a function that is called for each session that ends, on any replica. This is
    /// how a higher layer stops its work for the session.
    pub fn add_listener(&self, listener: impl Fn(&SessionId) + Send + Sync + 'static) {
        self.listeners.write().push(Box::new(listener));
    }

    /// Handles `session.end`.
    pub(super) async fn end_on_request(
        &self,
        session: &Session,
        params: End,
    ) -> Result<EndResponse> {
        let reason = "its caller ended it";
        if params.brief {
            self.end_session(session, reason).await?;
            return Ok(EndResponse { machine: None });
        }
        self.mark_ended(session, Some(reason)).await?;
        let machine = self.machines.close_machine(&session.id).await?;
        Ok(EndResponse { machine })
    }

    /// Handles `user.end`.
    pub async fn end_as_admin(&self, caller: &Caller, id: SessionId) -> Result<()> {
        let Some(session) = self.store.get_session(&id).await? else {
            return Err(not_found_error("session", id, "user sessions"));
        };
        let reason = format!("the admin {} ended it", caller.name);
        self.end_session(&session, &reason).await
    }

    /// Ends the session, and closes its machine in the background.
    pub(super) async fn end_session(&self, session: &Session, reason: &str) -> Result<()> {
        self.mark_ended(session, Some(reason)).await?;
        self.machines.spawn_close_machine(session.id.clone());
        Ok(())
    }

    /// Ends a session that served one call. The audit log records only that call.
    pub(super) async fn end_ephemeral_session(&self, session: &Session) -> Result<()> {
        self.mark_ended(session, None).await?;
        self.machines.spawn_close_machine(session.id.clone());
        Ok(())
    }

    /// Ends every expired session. Each revocation calls this, and so does maintenance, in case
    /// the Hub stopped in between.
    pub async fn end_expired_sessions(&self) -> Result<()> {
        for expired in self.store.list_expired_sessions().await? {
            let session = self.store.require_session(&expired.id).await?;
            self.end_session(&session, &expired.reason.to_string())
                .await?;
        }
        Ok(())
    }

    async fn mark_ended(&self, session: &Session, audit_reason: Option<&str>) -> Result<()> {
        let was_live = self.store.end_session(&session.id).await?;
        if !was_live {
            return Ok(());
        }
        self.release_local_state(&session.id);
        self.replicas
            .notify_peers(Message::SessionEnded(session.id.clone()));
        if let Some(reason) = audit_reason {
            let event = session.build_audit_event("session.end", reason);
            self.store.record_audit_event(event).await?;
        }
        Ok(())
    }

    /// Stops what this replica is doing for a session that has ended.
    pub fn release_local_state(&self, id: &SessionId) {
        self.activity.remove_session(id);
        for listener in self.listeners.read().iter() {
            listener(id);
        }
        self.notifier.notify_local();
    }
}
