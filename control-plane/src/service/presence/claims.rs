//! Claims and editor state: what a session declares that it is working on.

use std::time::Duration;

use ara_proto::command::Command;
use ara_proto::method::session::{Claim, Claims, CreateClaim, Focus, Participant, Release};
use ara_proto::{Code, Error, Result, Target, limits};
use ara_store::{EditorState, Session};

use super::Presence;
use crate::locks::LockKey;
use crate::service::session_lookup::SessionLookup;

const DEFAULT_CLAIM_TTL: Duration = Duration::from_secs(600);
const DEFAULT_GESTURE_TTL: Duration = Duration::from_secs(60);
/// The longest that a gesture delays a turn.
const GESTURE_WAIT_TIMEOUT: Duration = Duration::from_secs(2);
/// The limit on the claims of one session, and on the targets or documents of one focus.
const MAX_TARGETS: usize = 1000;

impl Presence {
    /// Handles `session.claim`.
    pub(in crate::service) async fn add_claims(
        &self,
        session: &Session,
        params: CreateClaim,
    ) -> Result<Claims> {
        check_target_count(params.targets.len())?;
        let expires_at =
            limits::compute_expiry(self.clock.now(), params.expires_in, DEFAULT_CLAIM_TTL)?;
        self.update_claims(session, |claims| {
            claims.retain(|claim| !params.targets.contains(&claim.target));
            for target in params.targets {
                claims.push(Claim { target, expires_at });
            }
        })
        .await
    }

    /// Handles `session.release`.
    pub(in crate::service) async fn release_claims(
        &self,
        session: &Session,
        params: Release,
    ) -> Result<Claims> {
        self.update_claims(session, |claims| match params.targets {
            Some(targets) => claims.retain(|claim| !targets.contains(&claim.target)),
            None => claims.clear(),
        })
        .await
    }

    async fn update_claims(
        &self,
        session: &Session,
        update: impl FnOnce(&mut Vec<Claim>),
    ) -> Result<Claims> {
        let project = &session.require_project()?.id;
        let lock_key = LockKey::SessionClaims(session.id.clone());
        let _claims_lock = self.locks.acquire(lock_key).await?;
        let mut claims = self
            .store
            .require_live_session(&session.id)
            .await?
            .claims
            .clone();
        let now = self.clock.now();
        claims.retain(|claim| now < claim.expires_at);
        update(&mut claims);
        check_target_count(claims.len())?;
        self.store.save_claims(session, &claims).await?;
        let presence = self.store.get_project_presence(project).await?;
        let others = presence
            .iter_other_claims(&session.id, now)
            .filter(|other| claims.iter().any(|own| own.target.overlaps(&other.target)))
            .collect();
        Ok(Claims { claims, others })
    }

    /// Handles `session.focus`.
    pub(in crate::service) async fn set_focus(
        &self,
        session: &Session,
        params: Focus,
    ) -> Result<Participant> {
        session.require_project()?;
        check_target_count(params.targets.len().max(params.unsaved.len()))?;
        let now = self.clock.now();
        let expires_at = limits::compute_expiry(now, params.expires_in, DEFAULT_GESTURE_TTL)?;
        let mut editor_state = EditorState {
            gesture: None,
            unsaved: params.unsaved,
        };
        if params.gesture && session.author.is_human() {
            editor_state.gesture = Some((params.targets.clone(), expires_at));
        }
        if editor_state != session.editor_state.clone().unwrap_or_default() {
            self.store.save_editor_state(session, &editor_state).await?;
            self.notifier.notify_all();
        }
        self.activity.record_focus(&session.id, params.targets);
        let mut session = session.clone();
        session.editor_state = Some(editor_state);
        let mut activities = self.gather_activity(vec![session.id.clone()]).await;
        let activity = activities.remove(&session.id).unwrap_or_default();
        Ok(Participant {
            you: true,
            ..activity.into_participant(&session, self.clock.now())
        })
    }

    /// Lists the documents with unsaved changes in any editor in the session's project.
    pub(in crate::service) async fn list_unsaved_documents(
        &self,
        session: &Session,
    ) -> Result<Vec<String>> {
        let Some(project) = session.get_project_id() else {
            return Ok(Vec::new());
        };
        let mut documents = Vec::new();
        for row in self
            .store
            .get_project_presence(project)
            .await?
            .iter_sessions()
        {
            if let Some(editor_state) = &row.editor_state {
                documents.extend_from_slice(&editor_state.unsaved);
            }
        }
        Ok(documents)
    }

    /// Delays a turn briefly while a person is editing something that `commands` would write.
    pub(in crate::service) async fn wait_for_gestures(
        &self,
        session: &Session,
        commands: &[Command],
    ) -> Result<()> {
        let check_conflict = || self.has_conflicting_gesture(session, commands);
        self.notifier
            .wait_until(GESTURE_WAIT_TIMEOUT, check_conflict, |has_conflict| {
                !has_conflict
            })
            .await?;
        Ok(())
    }

    async fn has_conflicting_gesture(
        &self,
        session: &Session,
        commands: &[Command],
    ) -> Result<bool> {
        let project = &session.require_project()?.id;
        let presence = self.store.get_project_presence(project).await?;
        let now = self.clock.now();
        let mut edited_targets: Vec<&Target> = Vec::new();
        for row in presence.iter_other_sessions(&session.id) {
            if let Some(editor_state) = &row.editor_state
                && let Some((targets, expires_at)) = &editor_state.gesture
                && now < *expires_at
            {
                edited_targets.extend(targets);
            }
        }
        if edited_targets.is_empty() {
            return Ok(false);
        }
        let is_edited =
            |target: Target| edited_targets.iter().any(|edited| edited.overlaps(&target));
        Ok(commands
            .iter()
            .flat_map(Command::get_targets)
            .any(is_edited))
    }
}

fn check_target_count(count: usize) -> Result<()> {
    if count <= MAX_TARGETS {
        return Ok(());
    }
    let message = format!(
        "there must be at most {MAX_TARGETS} targets, got {count}; name their directory instead"
    );
    Err(Error::new(Code::TooLarge, message))
}
