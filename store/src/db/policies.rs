//! The rules that decide which scopes a session gets.

use ara_proto::device::RegisteredProject;
use ara_proto::{AuthorKind, ProjectId, Scope, Scopes, UserId};
use sqlx::AnyConnection;

use super::Store;
use super::audit::AuditedTransaction;
use crate::error::Result;
use crate::sql::{Statement, impl_from_row, sql};

/// A rule, or a persistent grant, which adds to the rule instead of replacing it.
#[derive(Clone, Debug)]
pub struct PolicyRule {
    pub kind: AuthorKind,
    /// `None` if the rule applies to all users.
    pub user_name: Option<String>,
    /// `None` if the rule applies to all projects.
    pub project_name: Option<String>,
    /// `project_id` and `approved_by` are present only in a persistent grant.
    pub project_id: Option<ProjectId>,
    pub approved_by: Option<String>,
    pub scopes: Scopes,
    pub firm: bool,
}

impl_from_row!(PolicyRule {
    kind,
    user_name,
    project_name,
    project_id,
    approved_by,
    scopes,
    firm
});

/// The sessions that a rule applies to.
pub struct RuleSubject {
    pub kind: AuthorKind,
    pub user: Option<UserId>,
    /// The project's name for a rule, and its id for a persistent grant.
    pub project: Option<String>,
}

/// Whether an approval can grant more than a rule allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Firmness {
    Firm,
    Overridable,
}

impl From<bool> for Firmness {
    fn from(is_firm: bool) -> Self {
        if is_firm {
            Self::Firm
        } else {
            Self::Overridable
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleSelection {
    /// The subject's rule and its persistent grants.
    All,
    PersistentGrantsOnly,
}

struct FirmRule {
    kind: AuthorKind,
    scopes: Scopes,
}

impl_from_row!(FirmRule { kind, scopes });

struct PersistentGrant {
    approved_by: String,
    scopes: Scopes,
}

impl_from_row!(PersistentGrant {
    approved_by,
    scopes
});

/// Copies the firm rules of the earlier names of `project` to its current name. Otherwise a member could escape those
/// rules by renaming the project, and keep its secrets.
pub(super) async fn inherit_firm_rules(
    connection: &mut AnyConnection,
    user: &UserId,
    project: &RegisteredProject,
) -> Result<()> {
    let select_inherited = sql!(
        "SELECT kind, scopes FROM policies WHERE user_id = $1 AND firm = 1 AND project <> $2
         AND project IN (SELECT name FROM projects WHERE user_id = $1 AND (id = $3 OR path = $4))",
        user,
        project.name,
        project.id,
        project.path
    );
    for FirmRule { kind, scopes } in select_inherited.fetch_all(&mut *connection).await? {
        let select_existing = sql!(
            "SELECT scopes FROM policies WHERE user_id = $1 AND project = $2 AND kind = $3 AND approved_by = ''",
            user,
            project.name,
            kind
        );
        let existing: Option<Scopes> = select_existing.fetch_optional(&mut *connection).await?;
        let scopes = match existing {
            Some(existing) => existing.intersect(&scopes),
            None => scopes,
        };
        let subject = RuleSubject {
            kind,
            user: Some(user.clone()),
            project: Some(project.name.clone()),
        };
        build_upsert(&subject, None, &scopes, Firmness::Firm)
            .execute(&mut *connection)
            .await?;
    }
    Ok(())
}

fn build_upsert(
    subject: &RuleSubject,
    approved_by: Option<&str>,
    scopes: &Scopes,
    firmness: Firmness,
) -> Statement {
    let is_firm = firmness == Firmness::Firm;
    sql!(
        "INSERT INTO policies (kind, user_id, project, approved_by, scopes, firm)
         VALUES ($1, COALESCE($2, ''), COALESCE($3, ''), $4, $5, $6)
         ON CONFLICT (user_id, project, kind, approved_by) DO UPDATE SET scopes = $5, firm = $6",
        subject.kind,
        subject.user,
        subject.project,
        approved_by.unwrap_or_default(),
        scopes,
        is_firm
    )
}

impl Store {
    /// Returns the rules that can apply to `user`, or all rules, from the least specific to the most specific.
    pub async fn list_policy_rules(&self, user: Option<UserId>) -> Result<Vec<PolicyRule>> {
        let select = sql!(
            "SELECT kind, u.name AS user_name, p.id AS project_id, COALESCE(p.name, NULLIF(project, '')) AS project_name,
                    NULLIF(approved_by, '') AS approved_by, scopes, firm
             FROM policies r LEFT JOIN users u ON u.id = r.user_id LEFT JOIN projects p ON p.id = project AND approved_by <> ''
             WHERE r.user_id IN ('', COALESCE($1, r.user_id)) AND COALESCE(removed, 0) = 0 ORDER BY project, r.user_id, kind",
            user
        );
        select.fetch_all(&self.pool).await
    }
}

impl AuditedTransaction<'_> {
    pub async fn set_policy_rule(
        &mut self,
        subject: &RuleSubject,
        scopes: &Scopes,
        firmness: Firmness,
    ) -> Result<()> {
        build_upsert(subject, None, scopes, firmness)
            .execute(&mut *self.tx)
            .await
    }

    pub async fn set_persistent_grant(
        &mut self,
        subject: &RuleSubject,
        approved_by: &str,
        scopes: &Scopes,
    ) -> Result<()> {
        build_upsert(subject, Some(approved_by), scopes, Firmness::Overridable)
            .execute(&mut *self.tx)
            .await
    }

    /// Removes `scope` from the persistent grant of `subject`. Returns false if it is not in that grant.
    pub async fn remove_persistent_scope(
        &mut self,
        subject: &RuleSubject,
        scope: &Scope,
    ) -> Result<bool> {
        let select = sql!(
            "SELECT approved_by, scopes FROM policies WHERE kind = $1 AND user_id = $2 AND project = $3 AND approved_by <> ''",
            subject.kind,
            subject.user,
            subject.project
        );
        let Some(PersistentGrant {
            approved_by,
            scopes,
        }) = select.fetch_optional(&mut *self.tx).await?
        else {
            return Ok(false);
        };
        let remaining: Scopes = scopes
            .iter()
            .filter(|granted| *granted != scope)
            .cloned()
            .collect();
        if remaining.is_empty() {
            self.remove_policy_rules(subject, RuleSelection::PersistentGrantsOnly)
                .await?;
        } else {
            self.set_persistent_grant(subject, &approved_by, &remaining)
                .await?;
        }
        Ok(remaining != scopes)
    }

    /// Returns false if `subject` has nothing that matches `selection`.
    pub async fn remove_policy_rules(
        &mut self,
        subject: &RuleSubject,
        selection: RuleSelection,
    ) -> Result<bool> {
        let grants_only = selection == RuleSelection::PersistentGrantsOnly;
        let delete = sql!(
            "DELETE FROM policies WHERE kind = $1 AND user_id = COALESCE($2, '') AND ($4 = 0 OR approved_by <> '')
             AND (project = COALESCE($3, '') OR project IN (SELECT id FROM projects WHERE name = $3))",
            subject.kind, subject.user, subject.project, grants_only
        );
        Ok(delete.execute_and_count(&mut *self.tx).await? > 0)
    }
}
