//! `ara history` and `ara diff`.

use std::path::Path;
use std::str::FromStr;

use ara_proto::change::{Change, Changes, TransactionKind};
use ara_proto::command::history::{self, ListResult, ShowResult};
use ara_proto::method::{SessionSelector, work};
use ara_proto::{Author, BranchId, CheckpointId, Result, SessionId, TransactionId};
use clap::Args;

use super::client::{Route, SessionClient};
use crate::context::Context;
use crate::output::{DIM, Output, changes, escape_line, paint};

const EMPTY_HISTORY_MESSAGE: &str = "Nothing has been changed yet.";

#[derive(Args)]
pub struct History {
    /// Show this transaction with its changes
    transaction: Option<TransactionId>,
    /// Only transactions that changed this file or directory
    #[arg(long)]
    path: Option<String>,
    /// Only this author's, such as `agent:claude-code` or `external`
    #[arg(long, value_name = "AUTHOR")]
    by: Option<Author>,
    /// How many to list
    #[arg(short = 'n', long, default_value = "50")]
    limit: usize,
    /// The cursor that the previous page ended with
    #[arg(long)]
    cursor: Option<String>,
    /// Read this machine's journal directly, with no Hub
    #[arg(long)]
    offline: bool,
}

impl History {
    pub async fn run(mut self, context: &Context) -> Result<()> {
        self.path = context.resolve_project_path(self.path.as_deref())?;
        let client = SessionClient::new(context, Route::from_offline_flag(self.offline))?;
        client
            .run_with_ended_session_fallback(async |client, ended_session| {
                let Some(transaction) = self.transaction.clone() else {
                    let session = ended_session.or(client.selector.session.clone());
                    return self.list_transactions(client, session).await;
                };
                let query = history::Show {
                    transaction,
                    path: self.path.clone(),
                    cursor: None,
                    patch: false,
                };
                print_transaction(client, query, DiffStyle::Contents).await
            })
            .await
    }

    async fn list_transactions(
        &self,
        client: &SessionClient<'_>,
        session: Option<SessionId>,
    ) -> Result<()> {
        let is_filtered = self.by.is_some() || self.path.is_some() || session.is_some();
        let query = history::List {
            author: self.by.clone(),
            session,
            scan: true,
            path: self.path.clone(),
            cursor: self.cursor.clone(),
            limit: Some(self.limit),
        };
        let page: ListResult = client.query(query).await?;
        client.context.output.print_result(&page, |page| {
            let mut entries: Vec<_> = page
                .transactions
                .iter()
                .map(changes::format_transaction)
                .collect();
            if let Some(cursor) = &page.cursor {
                entries.push(paint(
                    DIM,
                    format!("There is more: add `--cursor {}`.", escape_line(cursor)),
                ));
            }
            match &entries[..] {
                [] if is_filtered => "No transaction matches.".to_owned(),
                [] => EMPTY_HISTORY_MESSAGE.to_owned(),
                _ => entries.join("\n"),
            }
        });
        Ok(())
    }
}

#[derive(Args)]
pub struct Diff {
    /// Only this file or directory. Or the id of a session or a transaction, to show that
    path: Option<String>,
    /// Only what the session changed after this checkpoint
    #[arg(long)]
    checkpoint: Option<CheckpointId>,
    /// What the session changed in this branch
    #[arg(long)]
    branch: Option<BranchId>,
    /// Print a patch that `git apply` accepts
    #[arg(long)]
    patch: bool,
    /// List the changed paths, without their contents
    #[arg(long, alias = "name-only", conflicts_with = "patch")]
    stat: bool,
    /// Read this machine's journal directly, with no Hub
    #[arg(long)]
    offline: bool,
}

impl Diff {
    pub async fn run(mut self, context: &Context) -> Result<()> {
        let style = if self.stat {
            DiffStyle::Paths
        } else {
            DiffStyle::Contents
        };
        let session = take_id(&mut self.path);
        let transaction = take_id(&mut self.path);
        let selector = SessionSelector {
            session,
            ..SessionSelector::default()
        };
        let client = SessionClient::with_selector(
            context,
            Route::from_offline_flag(self.offline),
            selector,
        )?;
        let path = context.resolve_project_path(self.path.as_deref())?;
        if let Some(transaction) = transaction {
            let query = history::Show {
                transaction,
                path,
                cursor: None,
                patch: self.patch,
            };
            return print_transaction(&client, query, style).await;
        }
        if client.selector.session.is_none() && self.checkpoint.is_none() && self.branch.is_none() {
            return self.print_latest_transaction(&client, path, style).await;
        }
        let params = work::Diff {
            checkpoint: self.checkpoint,
            path,
            branch: self.branch,
            patch: self.patch,
            ..Default::default()
        };
        print_session_diff(&client, params, style).await
    }

    /// Prints the latest transaction that changed `path`, other than an external edit.
    async fn print_latest_transaction(
        &self,
        client: &SessionClient<'_>,
        path: Option<String>,
        style: DiffStyle,
    ) -> Result<()> {
        let output = client.context.output;
        let page: ListResult = client
            .query(history::List {
                path: path.clone(),
                ..Default::default()
            })
            .await?;
        let mut transactions = page.transactions.into_iter();
        let Some(latest) =
            transactions.find(|transaction| transaction.kind != TransactionKind::External)
        else {
            output.print_result(&Changes::default(), |_| match &path {
                _ if self.patch => String::new(),
                Some(path) => format!("No turn has changed `{}`.", escape_line(path)),
                None => EMPTY_HISTORY_MESSAGE.to_owned(),
            });
            return Ok(());
        };
        let query = history::Show {
            transaction: latest.id.clone(),
            path,
            cursor: None,
            patch: self.patch,
        };
        print_transaction(client, query, style).await?;
        if !self.patch
            && !latest.undone
            && !output.json
            && latest.author != client.resolve_author().await?
        {
            output.print(format!(
                " \nThis is by {}, and `ara undo` undoes only your own. To undo this: ara revert {}",
                escape_line(latest.author),
                latest.id
            ));
        }
        Ok(())
    }
}

/// Takes `argument` as an id, if it parses as one and no file has that name.
fn take_id<Id: FromStr>(argument: &mut Option<String>) -> Option<Id> {
    let text = argument.as_deref()?;
    if Path::new(text).exists() {
        return None;
    }
    let id = text.parse().ok()?;
    *argument = None;
    Some(id)
}

#[derive(Clone, Copy)]
pub enum DiffStyle {
    Contents,
    Paths,
}

impl DiffStyle {
    fn format_changes(self, changes: &[Change], requested_path: Option<&str>) -> String {
        match self {
            Self::Contents => changes::format_diff(changes, requested_path),
            Self::Paths => changes::format_list(changes),
        }
    }
}

/// Prints what the client's session changed, also if it has ended.
pub async fn print_session_diff(
    client: &SessionClient<'_>,
    params: work::Diff,
    style: DiffStyle,
) -> Result<()> {
    client
        .run_with_ended_session_fallback(async |client, ended_session| {
            let params = work::Diff {
                of: ended_session.or(params.of.clone()),
                ..params.clone()
            };
            print_diff(client, params, style).await
        })
        .await
}

async fn print_diff(
    client: &SessionClient<'_>,
    params: work::Diff,
    style: DiffStyle,
) -> Result<()> {
    let output = client.context.output;
    let fetch_page = async |cursor| {
        client
            .call(work::Diff {
                cursor,
                ..params.clone()
            })
            .await
    };
    let mut diff = fetch_page(params.cursor.clone()).await?;
    append_remaining_pages(&mut diff, fetch_page).await?;
    if let Some(session) = params.of.as_ref().or(client.selector.session.as_ref()) {
        for branch in &diff.unsubmitted {
            let options = format!("--session {session} --branch {branch}");
            output.eprint(format!(
                "A branch has changes that are not submitted.\nTo see them: ara diff {options}\n\
                 To merge them: ara session submit {options}"
            ));
        }
    }
    if params.patch && !output.json {
        print_patch(output, &diff.changes);
        return Ok(());
    }
    output.print_result(&diff, |diff| {
        let body = match (&diff.changes[..], params.path.as_deref()) {
            ([], None) => "No changes.".to_owned(),
            ([], Some(path)) => format!("No changes in `{}`.", escape_line(path)),
            (changes, path) => style.format_changes(changes, path),
        };
        changes::format_unrecorded(&diff.unrecorded) + &body
    });
    Ok(())
}

async fn print_transaction(
    client: &SessionClient<'_>,
    query: history::Show,
    style: DiffStyle,
) -> Result<()> {
    let output = client.context.output;
    let fetch_page = |cursor| {
        client.query::<ShowResult>(history::Show {
            cursor,
            ..query.clone()
        })
    };
    let mut result = fetch_page(None).await?;
    append_remaining_pages(&mut result.changes, async |cursor| {
        Ok(fetch_page(cursor).await?.changes)
    })
    .await?;
    if query.patch && !output.json {
        print_patch(output, &result.changes.changes);
        return Ok(());
    }
    output.print_result(&result, |result| {
        format!(
            "{}\n\n{}{}",
            changes::format_transaction(&result.transaction),
            changes::format_unrecorded(&result.changes.unrecorded),
            style.format_changes(&result.changes.changes, query.path.as_deref())
        )
    });
    Ok(())
}

async fn append_remaining_pages(
    diff: &mut Changes,
    fetch_page: impl AsyncFn(Option<String>) -> Result<Changes>,
) -> Result<()> {
    while diff.cursor.is_some() {
        let page = fetch_page(diff.cursor.take()).await?;
        diff.changes.extend(page.changes);
        diff.cursor = page.cursor;
    }
    Ok(())
}

/// Prints `changes`, which must include every page: a partial patch could apply and produce the
/// wrong files.
fn print_patch(output: Output, changes: &[Change]) {
    for diff in changes.iter().filter_map(|change| change.diff.as_ref()) {
        output.write_raw(std::io::stdout(), diff.as_bytes());
    }
}
