//! `ara rollback`: undoes one agent session, by default the latest that changed the project.

use ara_proto::change::{Transaction, TransactionKind};
use ara_proto::command::history;
use ara_proto::format::format_elapsed;
use ara_proto::method::session::{self, CLOUD, SessionState};
use ara_proto::method::{Method, SessionSelector, work};
use ara_proto::schema::Object;
use ara_proto::{AuthorKind, CheckpointId, Code, Error, Result, SessionId, Timestamp};
use clap::Args;
use serde_json::json;

use super::client::{Route, SessionClient};
use super::undo::{PathFilterArgs, UndoArgs, call_undo_method, print_undo_response};
use crate::context::Context;
use crate::output::escape_line;

#[derive(Args)]
pub struct Rollback {
    /// Undo only what came after this checkpoint of the session
    #[arg(long, value_name = "CHECKPOINT")]
    to: Option<CheckpointId>,
    #[command(flatten)]
    path_filter: PathFilterArgs,
    #[command(flatten)]
    undo_args: UndoArgs,
    /// Use this machine's journal directly, with no Hub
    #[arg(long)]
    offline: bool,
}

impl Rollback {
    pub async fn run(self, context: &Context) -> Result<()> {
        let route = Route::from_offline_flag(self.offline);
        let mut params = self.undo_args.into_params();
        params.extend(self.path_filter.into_params(context)?);
        if let Some(checkpoint) = self.to {
            params.insert("to".to_owned(), json!(checkpoint));
        }
        let client = SessionClient::new(context, route)?;
        if let Some(session) = &client.selector.session {
            return roll_back(&client, session, &params, None).await;
        }
        let (session, latest) = find_latest_agent_turn(&client, route).await?;
        context.output.print(format!(
            "Session {session}, by {}, last changed this project {}.",
            escape_line(&latest.author),
            format_elapsed(latest.at, Timestamp::now())
        ));
        let selector = SessionSelector {
            session: Some(session.clone()),
            ..SessionSelector::default()
        };
        let client = SessionClient::with_selector(context, route, selector)?;
        roll_back(&client, &session, &params, Some(&latest)).await
    }
}

/// Rolls back `session`, which `client` selects. `latest` is its latest transaction, if known.
async fn roll_back(
    client: &SessionClient<'_>,
    session: &SessionId,
    params: &Object,
    latest: Option<&Transaction>,
) -> Result<()> {
    let output = client.context.output;
    let response = call_undo_method(client, work::Rollback::NAME, params).await?;
    if output.json {
        let mut result = serde_json::to_value(&response)?;
        result["session"] = json!(session);
        output.print_if_json(&result);
    } else if response.changes.is_empty() && latest.is_some_and(|transaction| transaction.undone) {
        output.print("It is already rolled back. To undo an earlier session, pass `--session`.");
    } else {
        print_undo_response(output, &response, params);
    }
    Ok(())
}

/// Finds the latest transaction by an agent's session: in the project's directory, or in a live
/// session in the cloud, whose transactions the directory's journal does not have yet.
async fn find_latest_agent_turn(
    client: &SessionClient<'_>,
    route: Route,
) -> Result<(SessionId, Transaction)> {
    let context = client.context;
    let mut latest = find_in_journal(client, None).await?;
    if route == Route::Hub {
        let filter = session::List {
            project: context.resolve_project()?,
            ended: false,
        };
        for session in context.call(&filter).await? {
            if session.state != SessionState::Live || session.target.as_deref() != Some(CLOUD) {
                continue;
            }
            let cloud_client = SessionClient::for_session(context, session.id.clone());
            let candidates = [
                latest,
                find_in_journal(&cloud_client, Some(session.id)).await?,
            ];
            latest = candidates
                .into_iter()
                .flatten()
                .max_by_key(|(_, transaction)| transaction.at);
        }
    }
    latest.ok_or_else(|| {
        Error::new(
            Code::NothingToUndo,
            "no agent session has changed this project",
        )
        .with_hint("`ara undo` undoes your own latest change, and `ara history` lists all")
    })
}

/// Finds the latest transaction by an agent's session in the journal that `client` reads.
async fn find_in_journal(
    client: &SessionClient<'_>,
    session: Option<SessionId>,
) -> Result<Option<(SessionId, Transaction)>> {
    let mut query = history::List {
        session,
        ..Default::default()
    };
    loop {
        let page: history::ListResult = client.query(query.clone()).await?;
        for transaction in page.transactions {
            if transaction.author.kind == AuthorKind::Agent
                && matches!(
                    transaction.kind,
                    TransactionKind::Turn | TransactionKind::Merge
                )
                && let Some(session) = transaction.session.clone()
            {
                return Ok(Some((session, transaction)));
            }
        }
        if page.cursor.is_none() {
            return Ok(None);
        }
        query.cursor = page.cursor;
    }
}
