//! `ara run`: start the brain on a prompt.

mod markdown;
mod printer;
mod watch;

use std::io::IsTerminal;

use ara_proto::method::run::{self, Budget, Cancel, Effort, Start};
use ara_proto::{Code, Error, Result, RunId, SessionId};
use clap::Args;

use self::watch::watch_run;
use crate::commands::session::find_session;
use crate::context::Context;
use crate::params::read_text;

#[derive(Args)]
pub struct Run {
    /// What to do. Default: standard input or, at a terminal, a conversation. With `--session`, a follow-up, or a message to its active run
    prompt: Option<String>,
    /// A name from `ara model list`
    #[arg(long)]
    model: Option<String>,
    /// The new session's scopes. Default: all that policy allows agents
    #[arg(long, value_delimiter = ',')]
    scopes: Option<Vec<String>>,
    /// `cloud`, or the device to work on if the project is on several
    #[arg(long)]
    target: Option<String>,
    /// The most tokens to spend, or with `$` the most money
    #[arg(long, value_name = "TOKENS|$COST", value_parser = parse_budget)]
    budget: Option<Budget>,
    /// How much the model reasons: `none`, `minimal`, `low`, `medium`, `high`, `xhigh` or `max`
    #[arg(long, value_name = "LEVEL")]
    effort: Option<Effort>,
    /// Return once it has started
    #[arg(long)]
    detach: bool,
    /// Watch a run, from its start
    #[arg(long, value_name = "RUN", conflicts_with_all = ["prompt", "cancel", "list"])]
    attach: Option<RunId>,
    /// Stop a run
    #[arg(long, value_name = "RUN", conflicts_with_all = ["prompt", "list"])]
    cancel: Option<RunId>,
    /// List your runs
    #[arg(long, conflicts_with = "prompt")]
    list: bool,
}

pub fn parse_budget(text: &str) -> Result<Budget, &'static str> {
    if let Ok(tokens) = text.parse() {
        return Ok(Budget {
            tokens: Some(tokens),
            cost: None,
        });
    }
    match text.strip_prefix('$').map(str::parse::<f64>) {
        Some(Ok(cost)) if cost.is_finite() => Ok(Budget {
            tokens: None,
            cost: Some(cost),
        }),
        _ => Err("must be a whole number of tokens, or a cost such as '$2.50'"),
    }
}

impl Run {
    pub async fn run(self, context: &Context) -> Result<()> {
        let mut session = context.options.resolve_session()?;
        if self.list {
            let filter = run::List {
                session,
                project: context.options.project.clone(),
            };
            let columns = ["id", "session", "state", "startedAt", "prompt"];
            context
                .call_and_print_table(&filter, &columns, "No runs yet.")
                .await
        } else if let Some(run) = self.cancel {
            context
                .call_and_print(&Cancel { run, session }, |run| {
                    format!("{} is {}.", run.id, run.state)
                })
                .await
        } else if let Some(run) = self.attach {
            watch_run(context, run).await
        } else if let Some(prompt) = self.prompt.clone() {
            self.send_prompt(context, prompt, &mut session).await
        } else if std::io::stdin().is_terminal() {
            self.run_interactively(context, session).await
        } else {
            self.send_prompt(context, read_text("-")?, &mut session)
                .await
        }
    }

    /// Reads prompts from the terminal, and sends each as a follow-up to the previous one.
    async fn run_interactively(
        &self,
        context: &Context,
        mut session: Option<SessionId>,
    ) -> Result<()> {
        context
            .output
            .print("Type a message; an empty one ends the conversation.");
        loop {
            let input = async { Ok(context.output.prompt(">").await.unwrap_or_default()) };
            let prompt = context.run_until_interrupted(input).await?;
            if matches!(prompt.as_str(), "" | "exit" | "quit") {
                return Ok(());
            }
            match self.send_prompt(context, prompt, &mut session).await {
                Err(error) if session.is_some() && !context.shutdown.is_cancelled() => {
                    context.output.print_error(&error)
                }
                result => result?,
            }
        }
    }

    /// Starts a run in `session`. If that is `None`, the run begins a session, which is stored there.
    async fn send_prompt(
        &self,
        context: &Context,
        prompt: String,
        session: &mut Option<SessionId>,
    ) -> Result<()> {
        let is_follow_up = session.is_some();
        let project = if is_follow_up {
            context.options.project.clone()
        } else {
            context.resolve_project()?
        };
        let params = Start {
            prompt,
            session: session.clone(),
            project,
            target: self.target.clone(),
            scopes: self.scopes.clone(),
            model: self.model.clone(),
            budget: self.budget,
            effort: self.effort,
        };
        let run = context.run_until_interrupted(context.call(&params)).await?;
        *session = Some(run.session.clone());
        if !is_follow_up && self.scopes.is_some() {
            warn_about_denied_scopes(context, &run.session).await?;
        }
        if !self.detach {
            return watch_run(context, run.id).await;
        }
        context.output.print_result(&run, |run| {
            format!("Started. Watch it with `ara run --attach {}`.", run.id)
        });
        Ok(())
    }
}

async fn warn_about_denied_scopes(context: &Context, id: &SessionId) -> Result<()> {
    if let Some(session) = find_session(context, id).await?
        && !session.denied.is_empty()
    {
        let warning = Error::new(
            Code::ScopeDenied,
            format!("the run was denied {}", session.denied),
        )
        .with_hint(format!(
            "Allow it with `ara session grant {id} -p scopes=…`"
        ));
        context.output.print_warning(&warning);
    }
    Ok(())
}
