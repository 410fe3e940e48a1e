//! Overwrite notices. The writer gets one in its response, and the overwritten author in their next.

use ara_proto::change::{Change, Notice};
use ara_proto::method::session::OthersClaim;
use ara_proto::method::work::{ApplyResponse, TransactionResponse};
use ara_proto::{Author, AuthorKind, Code, Result, Target, TransactionId};
use ara_store::{ProjectPresence, Session};
use serde_json::Value;

use super::Presence;

const MAX_LISTED_PATHS: usize = 10;

impl Presence {
    /// Adds to `response` the notices that its turn caused, and those pending for its author.
    pub(in crate::service) async fn exchange_notices(
        &self,
        session: &Session,
        response: &mut ApplyResponse,
    ) -> Result<()> {
        let project = &session.require_project()?.id;
        let presence = self.store.get_project_presence(project).await?;
        let transaction = response.transaction.as_ref();
        let notices = &mut response.notices;
        self.add_claim_notices(session, &presence, &response.changes, transaction, notices);
        self.store_notices(session, notices).await?;
        if presence.has_notices_for(&session.author) {
            notices.extend(self.store.take_notices(project, &session.author).await?);
        }
        Ok(())
    }

    /// Notifies the authors whose claims `merge` overwrote.
    pub(in crate::service) async fn notify_of_merge(
        &self,
        session: &Session,
        merge: &TransactionResponse,
    ) -> Result<()> {
        let project = &session.require_project()?.id;
        let presence = self.store.get_project_presence(project).await?;
        let transaction = merge.transaction.as_ref();
        let mut notices = Vec::new();
        self.add_claim_notices(
            session,
            &presence,
            &merge.changes,
            transaction,
            &mut notices,
        );
        self.store_notices(session, &notices).await
    }

    /// Notifies an agent whose changes `undoing_author` has undone. The agent would otherwise
    /// report them as done, or make them again.
    pub(in crate::service) async fn notify_of_undo(
        &self,
        session: &Session,
        undoing_author: Author,
        undo: &TransactionResponse,
    ) -> Result<()> {
        let Some(first_change) = undo.changes.first() else {
            return Ok(());
        };
        let original_author = match &undo.of {
            Some(transaction) => &transaction.author,
            None => &session.author,
        };
        if undo.transaction.is_none()
            || *original_author == undoing_author
            || original_author.kind != AuthorKind::Agent
        {
            return Ok(());
        }
        let listed_changes = undo.changes.iter().take(MAX_LISTED_PATHS);
        let paths: Vec<_> = listed_changes.map(|change| change.path.as_str()).collect();
        let mut message = format!(
            "{undoing_author} undid the changes of {original_author} to {}",
            paths.join(", ")
        );
        if undo.changes.len() > MAX_LISTED_PATHS {
            message.push_str(" and more");
        }
        let notice = Notice {
            code: Code::Overwrite,
            message,
            target: Target::file(&first_change.path),
            by: undoing_author,
            over: original_author.clone(),
            transaction: undo.transaction.clone(),
            overwritten: Value::Null,
            fix: "Ask before you do it again".to_owned(),
        };
        self.store_notices(session, &[notice]).await
    }

    /// Adds a notice for each claim of another author that `changes` overwrote, unless `notices`
    /// already covers it.
    fn add_claim_notices(
        &self,
        session: &Session,
        presence: &ProjectPresence,
        changes: &[Change],
        transaction: Option<&TransactionId>,
        notices: &mut Vec<Notice>,
    ) {
        for claim in presence.iter_other_claims(&session.id, self.clock.now()) {
            let is_covered = notices
                .iter()
                .any(|notice| notice.over == claim.author && notice.target.overlaps(&claim.target));
            if is_covered || claim.author == session.author {
                continue;
            }
            let overlaps_claim = |change: &&Change| {
                let targets = change.get_targets();
                targets.iter().any(|target| target.overlaps(&claim.target))
            };
            if let Some(change) = changes.iter().find(overlaps_claim) {
                notices.push(build_claim_notice(
                    &session.author,
                    claim,
                    change,
                    transaction,
                ));
            }
        }
    }

    /// Stores each notice for its overwritten author. An external editor has no session to read it.
    async fn store_notices(&self, session: &Session, notices: &[Notice]) -> Result<()> {
        let project = &session.require_project()?.id;
        for notice in notices {
            if notice.over != Author::external() {
                self.store.insert_notice(project, notice).await?;
            }
        }
        Ok(())
    }

    /// Removes and returns the notices that are pending for the session's author.
    pub async fn take_notices(&self, session: &Session) -> Result<Vec<Notice>> {
        let Some(project) = session.get_project_id() else {
            return Ok(Vec::new());
        };
        let presence = self.store.get_project_presence(project).await?;
        if !presence.has_notices_for(&session.author) {
            return Ok(Vec::new());
        }
        Ok(self.store.take_notices(project, &session.author).await?)
    }
}

fn build_claim_notice(
    writer: &Author,
    claim: OthersClaim,
    change: &Change,
    transaction: Option<&TransactionId>,
) -> Notice {
    let overwritten = match &change.fields {
        Some(fields) => serde_json::json!(fields),
        None => change.diff.clone().into(),
    };
    let mut notice = Notice {
        code: Code::Overwrite,
        message: format!(
            "{writer} changed {}, which {} had claimed",
            claim.target, claim.author
        ),
        target: claim.target,
        by: writer.clone(),
        over: claim.author,
        transaction: transaction.cloned(),
        overwritten,
        fix: String::new(),
    };
    if let Some(transaction) = transaction {
        notice.fix = Notice::build_revert_hint(transaction).to_string();
    }
    notice
}
