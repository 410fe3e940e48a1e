//! The session lookups that every service shares, with the errors that callers see.

use std::sync::Arc;
use std::time::Duration;

use ara_proto::method::session::{SessionState, no_session_error};
use ara_proto::{Result, SessionId};
use ara_store::{EnrollmentStatus, Session, Store};

use super::devices::revoked_error;

/// The resolution of `Session::active_at`. It can be coarse because it only detects idle sessions.
const ACTIVITY_RESOLUTION: Duration = Duration::from_secs(60);

pub(super) trait SessionLookup {
    /// Returns the session, whether it is live or has ended.
    async fn require_session(&self, id: &SessionId) -> Result<Arc<Session>>;

    async fn require_live_session(&self, id: &SessionId) -> Result<Arc<Session>>;

    /// Fails if `session` has ended, with the most specific reason that is known.
    async fn check_session_live(&self, session: &Session) -> Result<()>;

    /// Updates `active_at` if it is older than [`ACTIVITY_RESOLUTION`].
    async fn record_session_use(&self, session: &Session) -> Result<()>;
}

impl SessionLookup for Store {
    async fn require_session(&self, id: &SessionId) -> Result<Arc<Session>> {
        let session = self.get_session(id).await?;
        session.ok_or_else(|| no_session_error(id))
    }

    async fn require_live_session(&self, id: &SessionId) -> Result<Arc<Session>> {
        let session = self.require_session(id).await?;
        self.check_session_live(&session).await?;
        Ok(session)
    }

    async fn check_session_live(&self, session: &Session) -> Result<()> {
        if session.state == SessionState::Live {
            return Ok(());
        }
        let mut error = no_session_error(&session.id);
        if let Some(device_id) = session.get_device_id()
            && let Some(device) = self.get_device(device_id).await?
            && device.enrollment_status == EnrollmentStatus::Revoked
        {
            error = revoked_error(&device.name);
        }
        if session.is_in_cloud() {
            error = error.with_hint(format!(
                "Begin a new session. To bring this session's changes to a device, where you can review or \
                 roll them back: `ara session move --session {} -p target=DEVICE`",
                session.id
            ));
        }
        Err(error)
    }

    async fn record_session_use(&self, session: &Session) -> Result<()> {
        if session.active_at + ACTIVITY_RESOLUTION < self.clock().now() {
            self.touch_session(&session.id).await?;
        }
        Ok(())
    }
}
