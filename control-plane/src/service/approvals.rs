//! Approvals: an agent requests more scopes, and the device's owner grants or denies them.

use std::sync::Arc;

use ara_proto::method::session::{
    self, Approval, ApprovalState, Decide, Decision, Grant, RequestScopes,
};
use ara_proto::{
    ApprovalId, AuthorKind, Clock, Code, Error, ProjectId, Result, Scope, Scopes, SessionId, limits,
};
use ara_store::{PolicyRule, Project, RuleSubject, Session, Store, not_found_error};

use super::policy::EffectivePolicy;
use super::session_lookup::SessionLookup;
use super::sessions::parse_scopes_parameter;
use super::worker_client::RAISE_CEILING_HINT;
use super::{Caller, Infrastructure, Masks, Policies, Projects};
use crate::locks::{LockKey, Locks};
use crate::notifier::ChangeNotifier;

/// The limit on one session's requests, so that an agent cannot flood its owner with them.
const MAX_REQUESTS_PER_SESSION: usize = 100;

pub struct Approvals {
    store: Arc<Store>,
    locks: Arc<Locks>,
    notifier: Arc<ChangeNotifier>,
    clock: Clock,
    projects: Arc<Projects>,
    policies: Arc<Policies>,
    masks: Arc<Masks>,
}

impl Approvals {
    pub(super) fn new(
        base: &Infrastructure,
        projects: &Arc<Projects>,
        policies: &Arc<Policies>,
        masks: &Arc<Masks>,
    ) -> Self {
        Self {
            store: base.store.clone(),
            locks: base.locks.clone(),
            notifier: base.notifier.clone(),
            clock: base.clock.clone(),
            projects: projects.clone(),
            policies: policies.clone(),
            masks: masks.clone(),
        }
    }

    /// Handles `approval.list`.
    pub async fn list_pending(&self, caller: &Caller) -> Result<Vec<Approval>> {
        Ok(self.store.list_pending_approvals(&caller.user).await?)
    }

    /// Fails if the device's ceiling or a firm rule excludes any of `scopes`. Returns the session's
    /// project and its policy there.
    async fn check_approvable(
        &self,
        session: &Session,
        scopes: &Scopes,
    ) -> Result<(Project, EffectivePolicy)> {
        let project = self.projects.get_session_project(session).await?;
        let excluded = scopes.subtract(&project.scope_ceiling);
        if !excluded.is_empty() {
            let message = format!(
                "the ceiling of the device `{}` does not allow {excluded}",
                project.device_name
            );
            return Err(Error::new(Code::ScopeDenied, message).with_hint(RAISE_CEILING_HINT));
        }
        let policy = self
            .policies
            .get_effective_policy(&session.user_id, session.author.kind, Some(&project))
            .await?;
        policy.check_approvable(scopes)?;
        Ok((project, policy))
    }

    /// Handles `session.request`. Requesting the same scopes again returns the same approval, so a
    /// denial is final for the session.
    pub async fn request_scopes(
        &self,
        session: &Session,
        params: RequestScopes,
    ) -> Result<Approval> {
        let scopes = parse_scopes_parameter(&params.scopes)?;
        if scopes.is_empty() {
            let message = "`scopes` must name at least one scope";
            return Err(Error::new(Code::BadArguments, message).at_parameter("scopes"));
        }
        limits::check_note("why", params.why.as_deref())?;
        self.check_approvable(session, &scopes).await?;
        let id = self
            .get_or_create_approval(session, scopes, params.why.as_deref())
            .await?;
        let fetch_approval = || async {
            self.store.require_live_session(&session.id).await?;
            self.require_approval(&session.id, &id).await
        };
        let is_decided = |approval: &Approval| approval.state != ApprovalState::Pending;
        self.notifier
            .wait_until(limits::clamp_wait(params.wait), fetch_approval, is_decided)
            .await
    }

    async fn get_or_create_approval(
        &self,
        session: &Session,
        scopes: Scopes,
        why: Option<&str>,
    ) -> Result<ApprovalId> {
        let lock_key = LockKey::SessionScopes(session.id.clone());
        let _scopes_lock = self.locks.acquire(lock_key).await?;
        let approvals = self.store.list_session_approvals(&session.id).await?;
        if let Some(approval) = approvals.iter().find(|approval| approval.scopes == scopes) {
            return Ok(approval.id.clone());
        }
        if approvals.len() >= MAX_REQUESTS_PER_SESSION {
            let message =
                format!("a session may request scopes at most {MAX_REQUESTS_PER_SESSION} times");
            return Err(Error::new(Code::RateLimited, message));
        }
        let why = self
            .masks
            .mask_note(session, why)
            .await?
            .unwrap_or_default();
        if why.trim().is_empty() {
            let message = "`why` must say what the scopes are for";
            return Err(Error::new(Code::MissingWhy, message).at_parameter("why"));
        }
        let mut event = session.build_audit_event("session.request", &scopes);
        event.why = Some(why.clone());
        event.approved_by = None;
        let state = if scopes.subtract(&session.granted).is_empty() {
            ApprovalState::Granted
        } else {
            ApprovalState::Pending
        };
        let approval = Approval {
            id: ApprovalId::random(),
            session: session.id.clone(),
            author: session.author.clone(),
            project: session.require_project()?.name.clone(),
            scopes,
            why,
            state,
            approved_by: None,
            asked_at: self.clock.now(),
        };
        // One transaction, because a notification of the audit entry looks the request up.
        let mut transaction = self.store.begin_audited().await?;
        transaction.insert_approval(&approval).await?;
        transaction.commit([event]).await?;
        Ok(approval.id)
    }

    async fn require_approval(&self, session: &SessionId, id: &ApprovalId) -> Result<Approval> {
        let approvals = self.store.list_session_approvals(session).await?;
        let approval = approvals.into_iter().find(|approval| approval.id == *id);
        approval.ok_or_else(|| not_found_error("request", id, "approve"))
    }

    /// Handles `session.grant`, for a caller whose right to the session has been checked.
    pub(super) async fn grant_scopes(
        &self,
        caller: &Caller,
        session_id: &SessionId,
        params: Grant,
    ) -> Result<session::Session> {
        let is_persistent = params.always;
        let session = self.grant_to_session(caller, session_id, params).await?;
        if is_persistent {
            self.grant_covered_requests(caller).await?;
        }
        Ok(session)
    }

    /// Grants the caller's pending requests that their persistent grants cover.
    async fn grant_covered_requests(&self, caller: &Caller) -> Result<()> {
        for approval in self.list_pending(caller).await? {
            let grant_if_covered = async {
                let session = self.store.require_live_session(&approval.session).await?;
                let (_, policy) = self.check_approvable(&session, &approval.scopes).await?;
                if approval
                    .scopes
                    .subtract(&policy.get_persistent_scopes())
                    .is_empty()
                {
                    self.grant_to_session(caller, &session.id, build_grant(&approval))
                        .await?;
                }
                Ok::<_, Error>(())
            };
            // A session that has ended, or whose rule forbids the scopes, must not fail the caller's grant.
            if let Err(error) = grant_if_covered.await {
                tracing::debug!(approval = %approval.id, "a request stays pending: {}", error.message);
            }
        }
        Ok(())
    }

    pub async fn list_persistent_grants(&self, caller: &Caller) -> Result<Vec<PolicyRule>> {
        let mut rules = self
            .store
            .list_policy_rules(Some(caller.user.clone()))
            .await?;
        rules.retain(|rule| rule.approved_by.is_some());
        Ok(rules)
    }

    /// Removes `scope` from what the caller has granted always in `project_id`. Live sessions keep it.
    pub async fn withdraw_persistent_grant(
        &self,
        caller: &Caller,
        project_id: &ProjectId,
        kind: AuthorKind,
        scope: &Scope,
    ) -> Result<()> {
        caller.require_person("withdraw a grant")?;
        let subject = RuleSubject {
            kind,
            user: Some(caller.user.clone()),
            project: Some(project_id.to_string()),
        };
        let mut transaction = self.store.begin_audited().await?;
        if !transaction.remove_persistent_scope(&subject, scope).await? {
            return Err(not_found_error("grant of", scope, "policy"));
        }
        let event = caller.build_audit_event(
            "policy.withdraw",
            format!("{kind}/{}/{project_id}: {scope}", caller.name),
        );
        Ok(transaction.commit([event]).await?)
    }

    async fn grant_to_session(
        &self,
        caller: &Caller,
        session_id: &SessionId,
        params: Grant,
    ) -> Result<session::Session> {
        caller.require_person("grant scopes")?;
        let lock_key = LockKey::SessionScopes(session_id.clone());
        let _scopes_lock = self.locks.acquire(lock_key).await?;
        let mut session = Arc::unwrap_or_clone(self.store.require_live_session(session_id).await?);
        let pending_approvals = self
            .store
            .list_pending_session_approvals(session_id)
            .await?;
        let scopes = match &params.scopes {
            Some(names) => parse_scopes_parameter(names)?,
            None => pending_approvals
                .iter()
                .flat_map(|approval| approval.scopes.iter().cloned())
                .collect(),
        };
        if scopes.is_empty() {
            let message = "`scopes` is empty, and the session has no pending request";
            return Err(
                Error::new(Code::BadArguments, message).with_hint("Name the `scopes` to grant")
            );
        }
        let (project, policy) = self.check_approvable(&session, &scopes).await?;
        let why = self
            .masks
            .mask_note(&session, params.why.as_deref())
            .await?;
        session.granted = session.granted.union(&scopes);
        session.denied = session.denied.subtract(&session.granted);
        session.approved_by = caller.name.clone();

        let mut transaction = self.store.begin_audited().await?;
        let mut decision = Decision::Once;
        if params.always {
            decision = Decision::Always;
            let subject = RuleSubject {
                kind: session.author.kind,
                user: Some(caller.user.clone()),
                project: Some(project.id.to_string()),
            };
            let persistent_scopes = policy.get_persistent_scopes().union(&scopes);
            transaction
                .set_persistent_grant(&subject, &caller.name, &persistent_scopes)
                .await?;
        }
        transaction.save_session_grant(&session).await?;
        for approval in &pending_approvals {
            if approval.scopes.subtract(&session.granted).is_empty() {
                let approver = Some(caller.name.clone());
                transaction
                    .decide_approval(&approval.id, ApprovalState::Granted, approver)
                    .await?;
            }
        }
        let mut event = session.build_audit_event("session.grant", scopes);
        event.why = why;
        event.outcome = Some(decision.to_string());
        transaction.commit([event]).await?;
        self.notifier.notify_all();
        Ok(session.to_view())
    }

    /// Handles `approval.decide`.
    pub async fn decide(&self, caller: &Caller, params: Decide) -> Result<Approval> {
        caller.require_person("decide a request for scopes")?;
        let id = params.approval;
        let pending_approvals = self.list_pending(caller).await?;
        let Some(approval) = pending_approvals
            .into_iter()
            .find(|approval| approval.id == id)
        else {
            return Err(not_found_error("pending request", &id, "approve"));
        };
        let session = self.store.require_live_session(&approval.session).await?;
        if params.decision == Decision::Deny {
            self.deny_approval(&session, &approval).await?;
        } else {
            let grant = Grant {
                always: params.decision == Decision::Always,
                ..build_grant(&approval)
            };
            self.grant_scopes(caller, &session.id, grant).await?;
        }
        self.require_approval(&session.id, &id).await
    }

    async fn deny_approval(&self, session: &Session, approval: &Approval) -> Result<()> {
        let mut transaction = self.store.begin_audited().await?;
        transaction
            .decide_approval(&approval.id, ApprovalState::Denied, None)
            .await?;
        let mut event = session.build_audit_event("session.deny", &approval.scopes);
        event.approved_by = None;
        transaction.commit([event]).await?;
        self.notifier.notify_all();
        Ok(())
    }
}

/// Builds the grant of what `approval` asks for, until its session ends.
fn build_grant(approval: &Approval) -> Grant {
    Grant {
        scopes: Some(approval.scopes.iter().map(ToString::to_string).collect()),
        why: Some(approval.why.clone()),
        always: false,
    }
}
