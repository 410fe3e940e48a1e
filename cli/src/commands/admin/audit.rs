//! `ara audit`.

use ara_proto::method::admin::{ListAudit, VerifyAudit};
use ara_proto::{Result, Timestamp};
use clap::Args;

use crate::context::Context;
use crate::value_parsers::parse_duration;

const EXPORT_PAGE_SIZE: u32 = 5000;

#[derive(Args)]
pub struct Audit {
    /// Only this user's actions
    #[arg(long)]
    user: Option<String>,
    /// Only this action, or those with this prefix: `device`, `session.grant`
    #[arg(long)]
    action: Option<String>,
    /// Only on this device
    #[arg(long)]
    device: Option<String>,
    /// Only this recent, such as `24h`, or from a date in UTC, such as `2027-01-02`
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Only earlier than this, in the same forms
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
    /// Only those that contain this text, such as part of a command
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only those before the entry with this id: the previous page
    #[arg(long, value_name = "ID")]
    before: Option<u64>,
    /// How many of the newest to show
    #[arg(short = 'n', long, default_value = "100")]
    limit: u32,
    /// Print all that match, oldest first, as JSON Lines
    #[arg(long, conflicts_with_all = ["json", "verify"])]
    export: bool,
    /// Verify the hash chain, and print its last hash
    #[arg(long)]
    verify: bool,
}

/// Parses a timestamp, a date in UTC, or a duration before now.
fn parse_time(text: &str) -> Result<Timestamp, humantime::DurationError> {
    if let Ok(time) = text.parse().or_else(|_| format!("{text}T00:00Z").parse()) {
        return Ok(time);
    }
    let age = parse_duration(text)?;
    Ok(Timestamp::now().saturating_sub(age).unwrap_or_default())
}

impl Audit {
    pub async fn run(self, context: &Context) -> Result<()> {
        if self.verify {
            let head = context.call(&VerifyAudit {}).await?;
            context.output.print_result(&head, |head| {
                format!(
                    "All {} entries are intact. The last hash is {}.",
                    head.entries, head.hash
                )
            });
            return Ok(());
        }
        let filter = ListAudit {
            user: self.user,
            author: context.options.author.clone(),
            project: context.options.project.clone(),
            action: self.action,
            device: self.device,
            // ARA_SESSION is ignored, since it would silently hide most of the log.
            session: context
                .options
                .session
                .as_deref()
                .map(str::parse)
                .transpose()?,
            since: self.since,
            until: self.until,
            text: self.search,
            before: self.before,
            after: None,
            limit: Some(self.limit),
        };
        if self.export {
            return export_entries(context, filter).await;
        }
        let columns = [
            "id", "at", "user", "author", "device", "project", "action", "subject", "why",
            "outcome",
        ];
        context
            .call_and_print_table(&filter, &columns, "Nothing matches.")
            .await
    }
}

/// Prints every entry that matches `filter`, oldest first, as JSON Lines.
async fn export_entries(context: &Context, mut filter: ListAudit) -> Result<()> {
    filter.after = Some(0);
    filter.limit = Some(EXPORT_PAGE_SIZE);
    while filter.after.is_some() {
        let page = context.call(&filter).await?;
        for entry in &page {
            context.output.print_json(&serde_json::to_vec(entry)?);
        }
        filter.after = page.last().map(|entry| entry.id);
    }
    Ok(())
}
