//! `ara approve`.

use ara_proto::method::session::{Approval, Decide, Decision, ListApprovals};
use ara_proto::{Code, Error, Result};
use clap::Args;

use crate::context::Context;
use crate::output::{Output, escape_line, format_table};

#[derive(Args)]
pub struct Approve {
    /// A request's id, or its session's. Default: ask about each, or list them if there is no terminal
    request: Option<String>,
    /// Also allow it for later sessions in this project
    #[arg(long, conflicts_with = "deny")]
    always: bool,
    /// Deny it
    #[arg(long)]
    deny: bool,
}

impl Approve {
    pub async fn run(self, context: &Context) -> Result<()> {
        context.require_person()?;
        let mut requests = context.call(&ListApprovals {}).await?;
        let session = context.options.resolve_session()?;
        let Some(id) = self.request.or(session.map(|id| id.to_string())) else {
            return review_requests(context, requests).await;
        };
        requests.retain(|request| request.id.as_str() == id || request.session.as_str() == id);
        let decision = if self.deny {
            Decision::Deny
        } else if self.always {
            Decision::Always
        } else {
            Decision::Once
        };
        let mut decided = Vec::new();
        for request in requests {
            decided.push(
                context
                    .call(&Decide {
                        approval: request.id,
                        decision,
                    })
                    .await?,
            );
        }
        let Some(last_decided) = decided.last() else {
            return Err(
                Error::new(Code::NotFound, format!("no request of `{id}` is pending"))
                    .with_hint("List them with `ara approve`"),
            );
        };
        context.output.print_result(last_decided, |_| {
            decided.iter().map(format_decision).collect()
        });
        Ok(())
    }
}

/// Lists the pending `requests` and, at a terminal, asks for a decision on each.
async fn review_requests(context: &Context, requests: Vec<Approval>) -> Result<()> {
    let columns = ["id", "author", "project", "scopes", "why"];
    context.output.print_result(&requests, |rows| {
        format_table(rows, &columns, "No request is pending.")
    });
    for request in requests {
        if let Some(decision) = prompt_for_decision(context.output, &request).await {
            context
                .call_and_print(
                    &Decide {
                        approval: request.id,
                        decision,
                    },
                    format_decision,
                )
                .await?;
        }
    }
    Ok(())
}

/// Asks the person to decide `request`. Returns `None` to leave it pending.
pub async fn prompt_for_decision(output: Output, request: &Approval) -> Option<Decision> {
    let question = format!(
        "Allow {} {}? In this [s]ession, [a]lways in this project, [d]eny, or Enter to skip:",
        escape_line(&request.author),
        request.scopes
    );
    loop {
        match output.prompt(&question).await?.to_lowercase().as_str() {
            "" => return None,
            "s" | "session" | "y" | "yes" => return Some(Decision::Once),
            "a" | "always" => return Some(Decision::Always),
            "d" | "deny" | "n" | "no" => return Some(Decision::Deny),
            _ => {}
        }
    }
}

fn format_decision(request: &Approval) -> String {
    format!(
        "{} for {}: {}.\n",
        request.scopes,
        escape_line(&request.author),
        request.state
    )
}
