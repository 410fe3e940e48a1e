//! Policy: which scopes a session gets without an approval.

mod effective;

use std::sync::Arc;

use ara_proto::method::admin::{ListPolicies, Policy, SetPolicy};
use ara_proto::{AuthorKind, Code, Error, Result, Scopes, UserId};
use ara_store::{Firmness, PolicyRule, Project, RuleSelection, RuleSubject, Store};

pub use self::effective::EffectivePolicy;
use self::effective::{ProjectKey, build_default_rule};
use super::Caller;

pub struct Policies {
    store: Arc<Store>,
}

impl Policies {
    pub(super) fn new(store: Arc<Store>) -> Self {
        Self { store }
    }

    pub async fn get_effective_policy(
        &self,
        user: &UserId,
        kind: AuthorKind,
        project: Option<&Project>,
    ) -> Result<EffectivePolicy> {
        let rules = self.store.list_policy_rules(Some(user.clone())).await?;
        let project = project.map(|project| ProjectKey {
            id: &project.id,
            name: &project.name,
        });
        Ok(EffectivePolicy::evaluate(rules, kind, project))
    }

    /// Handles `policy.set`. Without `scopes`, it removes the rule.
    pub async fn set_policy(&self, caller: &Caller, params: SetPolicy) -> Result<Vec<Policy>> {
        caller.require_person("change policy")?;
        let kind = params.kind.unwrap_or(AuthorKind::Agent);
        if kind == AuthorKind::External {
            let message = format!("`kind` must be `agent` or `human`, got `{kind}`");
            return Err(Error::new(Code::BadArguments, message).at_parameter("kind"));
        }
        // A member can only remove the persistent grants of their own project.
        if params.scopes.is_some() || params.project.is_none() {
            caller.require_admin("set policy")?;
        }
        let user = caller
            .resolve_subject_user(&self.store, params.user.as_deref())
            .await?;
        let mut subject = RuleSubject {
            kind,
            user: None,
            project: params.project.clone(),
        };
        let mut project_check = Ok(());
        if let Some(project) = &params.project {
            match self.find_project_name(&user.id, project).await? {
                Some(name) => subject.project = Some(name),
                None => project_check = Err(unknown_project_error(&user.name, project)),
            }
        }
        let mut user_name = None;
        if params.user.is_some() || params.project.is_some() {
            subject.user = Some(user.id);
            user_name = Some(user.name);
        }

        let mut transaction = self.store.begin_audited().await?;
        let summary = if let Some(names) = &params.scopes {
            let scopes = Scopes::parse(names)?;
            project_check?;
            transaction
                .set_policy_rule(&subject, &scopes, Firmness::from(params.firm))
                .await?;
            let suffix = if params.firm { ", firmly" } else { "" };
            format!("{scopes}{suffix}")
        } else {
            let (selection, summary) = if caller.is_admin() {
                (RuleSelection::All, "the default")
            } else {
                (RuleSelection::PersistentGrantsOnly, "no standing approvals")
            };
            // A rule outlives its project and can still be removed, so an unknown project is an
            // error only if it has no rule.
            if !transaction.remove_policy_rules(&subject, selection).await? {
                project_check?;
                drop(transaction);
                return self.list_visible_policies(caller).await;
            }
            summary.to_owned()
        };
        let id = format_policy_id(kind, user_name.as_deref(), subject.project.as_deref());
        let mut event = caller.build_audit_event("policy.set", format!("{id}: {summary}"));
        event.project = subject.project;
        transaction.commit([event]).await?;
        self.list_visible_policies(caller).await
    }

    /// Handles `policy.list`. A filter also matches the general rules that apply to its subject.
    pub async fn list_policies(
        &self,
        caller: &Caller,
        params: ListPolicies,
    ) -> Result<Vec<Policy>> {
        let user = caller
            .resolve_subject_user(&self.store, params.user.as_deref())
            .await?;
        let mut policies = self.list_visible_policies(caller).await?;
        if params.user.is_some() || params.project.is_some() {
            policies.retain(|policy| policy.user.as_ref().is_none_or(|name| *name == user.name));
        }
        if let Some(project) = params.project {
            let project_name = self.find_project_name(&user.id, &project).await?;
            let project_name = project_name.unwrap_or(project);
            policies.retain(|policy| {
                policy
                    .project
                    .as_ref()
                    .is_none_or(|name| *name == project_name)
            });
        }
        if let Some(kind) = params.kind {
            policies.retain(|policy| policy.kind == kind);
        }
        Ok(policies)
    }

    async fn list_visible_policies(&self, caller: &Caller) -> Result<Vec<Policy>> {
        let mut rules = self
            .store
            .list_policy_rules(caller.get_owner_filter())
            .await?;
        for kind in [AuthorKind::Human, AuthorKind::Agent] {
            let has_general_rule = rules
                .iter()
                .any(|rule| rule.kind == kind && rule.user_name.is_none());
            if !has_general_rule {
                rules.insert(0, build_default_rule(kind));
            }
        }
        Ok(rules.into_iter().map(to_policy_view).collect())
    }

    async fn find_project_name(&self, user: &UserId, name_or_id: &str) -> Result<Option<String>> {
        let projects = self.store.list_projects(user).await?;
        let project = projects
            .into_iter()
            .find(|project| project.name == name_or_id || project.id.as_str() == name_or_id);
        Ok(project.map(|project| project.name))
    }
}

fn to_policy_view(rule: PolicyRule) -> Policy {
    Policy {
        id: format_policy_id(
            rule.kind,
            rule.user_name.as_deref(),
            rule.project_name.as_deref(),
        ),
        kind: rule.kind,
        user: rule.user_name,
        project: rule.project_name,
        scopes: rule.scopes,
        firm: rule.firm,
        approved_by: rule.approved_by,
    }
}

fn format_policy_id(kind: AuthorKind, user: Option<&str>, project: Option<&str>) -> String {
    format!("{kind}/{}/{}", user.unwrap_or("*"), project.unwrap_or("*"))
}

fn unknown_project_error(user_name: &str, project: &str) -> Error {
    let message = format!("{user_name} has no project `{project:.100}`");
    Error::new(Code::NoSuchProject, message)
        .with_hint("An admin names another user's project with `--user NAME`")
}
