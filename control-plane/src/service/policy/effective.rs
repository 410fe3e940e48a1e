//! Evaluates policy rules, as a pure function.

use ara_proto::{AuthorKind, Code, Error, ProjectId, Result, Scopes};
use ara_store::PolicyRule;

/// The scopes that one kind of author may have in one project, before the device's scope ceiling.
pub struct EffectivePolicy {
    /// The scopes of the most specific rule.
    rule_scopes: Scopes,
    /// The scopes of the most specific firm rule. An approval cannot exceed these and `rule_scopes`.
    firm_scopes: Option<Scopes>,
    persistent_grant: Option<PersistentGrant>,
}

/// Scopes that the project's owner approved for every later session.
struct PersistentGrant {
    scopes: Scopes,
    approved_by: String,
}

/// The project that rules are evaluated for. A rule refers to a project by its id or by its name.
#[derive(Clone, Copy)]
pub(super) struct ProjectKey<'a> {
    pub id: &'a ProjectId,
    pub name: &'a str,
}

impl EffectivePolicy {
    /// `rules` must be ordered from the most general to the most specific.
    pub(super) fn evaluate(
        rules: Vec<PolicyRule>,
        kind: AuthorKind,
        project: Option<ProjectKey<'_>>,
    ) -> Self {
        let mut policy = Self {
            rule_scopes: get_default_scopes(kind),
            firm_scopes: None,
            persistent_grant: None,
        };
        for rule in rules {
            if rule.kind != kind || !applies_to_project(&rule, project) {
                continue;
            }
            if let Some(approved_by) = rule.approved_by {
                policy.persistent_grant = Some(PersistentGrant {
                    scopes: rule.scopes,
                    approved_by,
                });
                continue;
            }
            if rule.firm {
                policy.firm_scopes = Some(rule.scopes.clone());
            }
            policy.rule_scopes = rule.scopes;
        }
        policy
    }

    /// Returns the scopes that a session gets without a new approval.
    pub fn get_allowed_scopes(&self) -> Scopes {
        let mut approved = self.get_persistent_scopes();
        if let Some(firm_scopes) = &self.firm_scopes {
            approved = approved.intersect(firm_scopes);
        }
        self.rule_scopes.union(&approved)
    }

    pub fn get_persistent_scopes(&self) -> Scopes {
        match &self.persistent_grant {
            Some(grant) => grant.scopes.clone(),
            None => Scopes::default(),
        }
    }

    /// Fails if a firm rule excludes any of `scopes`.
    pub fn check_approvable(&self, scopes: &Scopes) -> Result<()> {
        let Some(firm_scopes) = &self.firm_scopes else {
            return Ok(());
        };
        let excluded = scopes.subtract(&firm_scopes.union(&self.rule_scopes));
        if excluded.is_empty() {
            return Ok(());
        }
        let message = format!("policy does not allow this session {excluded}");
        Err(Error::new(Code::ScopeDenied, message)
            .with_hint("Only an admin can change that, with `ara policy set`"))
    }

    /// Returns the name of the person whose persistent grant `granted` depends on, or else `policy`.
    pub fn get_approver(&self, granted: &Scopes) -> &str {
        match &self.persistent_grant {
            Some(grant) if !granted.subtract(&self.rule_scopes).is_empty() => &grant.approved_by,
            _ => "policy",
        }
    }
}

pub(super) fn get_default_scopes(kind: AuthorKind) -> Scopes {
    if kind == AuthorKind::Human {
        Scopes::all()
    } else {
        Scopes::for_agents()
    }
}

/// Builds the rule that applies to `kind` when no admin has set one.
pub(super) fn build_default_rule(kind: AuthorKind) -> PolicyRule {
    PolicyRule {
        kind,
        user_name: None,
        project_id: None,
        project_name: None,
        approved_by: None,
        scopes: get_default_scopes(kind),
        firm: false,
    }
}

fn applies_to_project(rule: &PolicyRule, project: Option<ProjectKey<'_>>) -> bool {
    if let Some(id) = &rule.project_id {
        return project.is_some_and(|project| project.id == id);
    }
    if let Some(name) = &rule.project_name {
        return project.is_some_and(|project| project.name == name);
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_scopes(names: &[&str]) -> Scopes {
        Scopes::parse(names).unwrap()
    }

    fn build_rule(names: &[&str]) -> PolicyRule {
        PolicyRule {
            scopes: parse_scopes(names),
            ..build_default_rule(AuthorKind::Agent)
        }
    }

    fn build_firm_rule(names: &[&str]) -> PolicyRule {
        PolicyRule {
            firm: true,
            ..build_rule(names)
        }
    }

    fn build_grant(names: &[&str]) -> PolicyRule {
        PolicyRule {
            approved_by: Some("alice".to_owned()),
            ..build_rule(names)
        }
    }

    fn evaluate(rules: Vec<PolicyRule>) -> EffectivePolicy {
        let project = ProjectKey {
            id: &ProjectId::random(),
            name: "game",
        };
        EffectivePolicy::evaluate(rules, AuthorKind::Agent, Some(project))
    }

    #[test]
    fn default_scopes_apply_without_rules() {
        assert_eq!(
            evaluate(Vec::new()).get_allowed_scopes(),
            Scopes::for_agents()
        );
    }

    #[test]
    fn most_specific_rule_replaces_general_ones() {
        let project_rule = PolicyRule {
            project_name: Some("game".to_owned()),
            ..build_rule(&["read"])
        };
        let policy = evaluate(vec![build_rule(&["read", "net"]), project_rule]);
        assert_eq!(policy.get_allowed_scopes(), parse_scopes(&["read"]));
    }

    #[test]
    fn rule_for_people_does_not_apply_to_agents() {
        let rule = PolicyRule {
            kind: AuthorKind::Human,
            ..build_rule(&["read"])
        };
        assert_eq!(
            evaluate(vec![rule]).get_allowed_scopes(),
            Scopes::for_agents()
        );
    }

    #[test]
    fn grant_for_another_project_id_does_not_apply_despite_the_same_name() {
        let grant = PolicyRule {
            project_id: Some(ProjectId::random()),
            project_name: Some("game".to_owned()),
            ..build_grant(&["net"])
        };
        let policy = evaluate(vec![build_rule(&["read"]), grant]);
        assert_eq!(policy.get_allowed_scopes(), parse_scopes(&["read"]));
    }

    #[test]
    fn persistent_grant_extends_the_rule() {
        let policy = evaluate(vec![build_rule(&["read"]), build_grant(&["net"])]);
        assert_eq!(policy.get_allowed_scopes(), parse_scopes(&["read", "net"]));
    }

    #[test]
    fn firm_rule_limits_a_persistent_grant() {
        let policy = evaluate(vec![build_firm_rule(&["read"]), build_grant(&["net"])]);
        assert_eq!(policy.get_allowed_scopes(), parse_scopes(&["read"]));
    }

    #[test]
    fn firm_rule_rejects_approval_of_other_scopes() {
        let policy = evaluate(vec![build_firm_rule(&["read"])]);
        let error = policy
            .check_approvable(&parse_scopes(&["net"]))
            .unwrap_err();
        assert_eq!(error.code, Code::ScopeDenied);
    }

    #[test]
    fn more_specific_rule_can_exceed_a_firm_rule() {
        let policy = evaluate(vec![
            build_firm_rule(&["read"]),
            build_rule(&["read", "net"]),
        ]);
        assert_eq!(policy.check_approvable(&parse_scopes(&["net"])), Ok(()));
    }

    #[test]
    fn approver_is_a_person_only_beyond_the_rule() {
        let policy = evaluate(vec![build_rule(&["read"]), build_grant(&["net"])]);
        assert_eq!(policy.get_approver(&parse_scopes(&["read"])), "policy");
        assert_eq!(
            policy.get_approver(&parse_scopes(&["read", "net"])),
            "alice"
        );
    }
}
