//! The audit log: reading it, and building its events for actions and rejections.

use std::sync::Arc;
use std::time::Duration;

use ara_proto::command::Command;
use ara_proto::format::truncate_middle;
use ara_proto::hands::Action;
use ara_proto::method::admin::{AuditEntry, AuditEvent, AuditHead, ListAudit, Token};
use ara_proto::secret::Mask;
use ara_proto::{Error, Result};
use ara_store::{EphemeralKind, Session, Store};

use super::devices::find_device;
use super::{Attempt, Caller};

/// The number of leading commands of a turn that its audit event always lists.
const LEADING_COMMAND_COUNT: usize = 5;
const MAX_SCRIPT_BYTES: usize = 8 * 1024;
const MAX_LISTED_COMMANDS: usize = 50;
/// The minimum time between two events for one revoked token, so that its holder cannot fill the log.
const REVOKED_TOKEN_LOG_INTERVAL: Duration = Duration::from_secs(3600);

pub struct AuditLog {
    store: Arc<Store>,
}

impl AuditLog {
    pub(super) fn new(store: Arc<Store>) -> Self {
        Self { store }
    }

    /// Lists the entries that match `filter`. An unknown user or device is an error, because an
    /// empty list would suggest that they did nothing.
    pub async fn list_entries(
        &self,
        caller: &Caller,
        mut filter: ListAudit,
    ) -> Result<Vec<AuditEntry>> {
        for field in [
            &mut filter.user,
            &mut filter.device,
            &mut filter.project,
            &mut filter.action,
        ]
        .into_iter()
        .flatten()
        {
            *field = field.trim().to_owned();
        }
        filter.action = filter.action.map(|action| action.to_lowercase());
        if let Some(user) = &mut filter.user {
            *user = self.store.require_user(user).await?.name;
        }
        if let Some(device) = &mut filter.device {
            *device = find_device(&self.store, caller, device)
                .await?
                .id
                .to_string();
        }
        Ok(self.store.list_audit_entries(&filter).await?)
    }

    pub async fn verify_chain(&self) -> Result<AuditHead> {
        Ok(self.store.verify_audit_log().await?)
    }

    pub async fn record_rejection(&self, mut event: AuditEvent, rejection: &Error) -> Result<()> {
        event.outcome = Some(format!("{} {:.200}", rejection.code, rejection.message));
        Ok(self.store.record_audit_event(event).await?)
    }

    pub(super) async fn record_revoked_token_use(
        &self,
        token: Token,
        rejection: &Error,
    ) -> Result<()> {
        let kind = EphemeralKind::RevokedToken;
        if self.store.get_ephemeral(kind, &token.id).await?.is_some() {
            return Ok(());
        }
        self.store
            .put_ephemeral(kind, &token.id, "", REVOKED_TOKEN_LOG_INTERVAL)
            .await?;
        let event = AuditEvent {
            user: token.user,
            action: "token.use".to_owned(),
            subject: token.id.to_string(),
            device: token.device,
            token: Some(token.id),
            ..AuditEvent::default()
        };
        self.record_rejection(event, rejection).await
    }
}

/// Builds the audit event of `action`, with secrets masked and without an outcome.
pub(super) fn build_action_event(
    session: &Session,
    action: &Action,
    attempt: &Attempt,
    mask: &Mask,
) -> AuditEvent {
    let mut why = None;
    let mut script = None;
    let (method, subject) = match action {
        Action::Apply(turn) => {
            why = turn.why.as_deref();
            script = format_script(&turn.commands, mask);
            ("apply", summarize_commands(&turn.commands, mask))
        }
        Action::Checkpoint(checkpoint) => {
            let label = checkpoint.label.as_deref().unwrap_or_default();
            ("session.checkpoint", mask.mask_text(label))
        }
        Action::Rollback(rollback) => {
            let mut ids = Vec::new();
            ids.extend(rollback.of.as_ref().map(|session| session.as_str()));
            ids.extend(rollback.to.as_ref().map(|checkpoint| checkpoint.as_str()));
            ("session.rollback", ids.join(" "))
        }
        Action::Revert(revert) => ("session.revert", revert.transaction.to_string()),
        Action::Undo(_) => ("session.undo", String::new()),
        Action::Redo(_) => ("session.redo", String::new()),
        Action::Branch(branch) => {
            why = branch.why.as_deref();
            ("session.branch", String::new())
        }
        Action::Submit(submit) => {
            why = submit.why.as_deref();
            ("session.submit", submit.branch.to_string())
        }
        Action::Discard(discard) => ("session.discard", discard.branch.to_string()),
        Action::ImportSession { .. } => ("session.move", "merge".to_owned()),
        _ => ("query", String::new()),
    };
    let author = attempt.acting_author.as_ref().unwrap_or(&session.author);
    AuditEvent {
        why: why.map(|why| mask.mask_text(why)),
        author: Some(author.to_string()),
        token: attempt.token.clone(),
        script,
        ..session.build_audit_event(method, subject)
    }
}

/// Joins the text of the shell commands whose summary omits part of it.
fn format_script(commands: &[Command], mask: &Mask) -> Option<String> {
    let mut scripts = Vec::new();
    for command in commands {
        if let Command::ShellRun(run) = command {
            // Mask before truncating, since a truncated secret would no longer match.
            let script = mask.mask_text(&run.command);
            if !command.format_summary(mask).contains(script.trim()) {
                scripts.push(script);
            }
        }
    }
    if scripts.is_empty() {
        return None;
    }
    Some(truncate_middle(&scripts.join("\n\n"), MAX_SCRIPT_BYTES))
}

/// Lists the leading commands and every command that spawns a process. History records changes to
/// files, but only the audit log records each shell command.
fn summarize_commands(commands: &[Command], mask: &Mask) -> String {
    let mut summaries = Vec::new();
    for (index, command) in commands.iter().enumerate() {
        if summaries.len() == MAX_LISTED_COMMANDS {
            break;
        }
        if index < LEADING_COMMAND_COUNT || command.spawns_process() {
            summaries.push(command.format_summary(mask));
        }
    }
    let omitted_count = commands.len() - summaries.len();
    if omitted_count > 0 {
        summaries.push(format!("{omitted_count} more"));
    }
    summaries.join(", ")
}
