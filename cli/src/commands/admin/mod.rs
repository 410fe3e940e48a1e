//! Commands for admins. A member can use most of them on their own resources.

mod audit;
mod devices;
mod models;
mod notify;
mod spending;
mod users;
mod workers;

use ara_proto::{Code, Error, Result};
use clap::Subcommand;

use self::devices::Device;
use self::users::Token;
use crate::context::Context;

#[derive(Subcommand)]
pub enum Admin {
    /// Invite, list and revoke devices
    #[command(subcommand)]
    Device(Device),
    /// Choose which worker builds get work
    #[command(subcommand)]
    Worker(workers::Worker),
    /// See which machines are warm, and why others were discarded
    #[command(subcommand)]
    Machine(devices::Machine),
    /// Add, list and disable users
    #[command(subcommand)]
    User(users::User),
    /// Issue and revoke tokens, for people and for agents
    #[command(subcommand)]
    Token(Token),
    /// Show or set the scopes that sessions get without asking
    Policy(users::Policy),
    /// Give a project's commands variables that are masked in output
    #[command(subcommand)]
    Secret(models::Secret),
    /// Add and list the models that `ara run` uses
    #[command(subcommand)]
    Model(models::Model),
    /// Show and cap what each user's runs spend
    #[command(subcommand)]
    Spending(spending::Spending),
    /// Get notified when an agent, a run or a device waits for you
    #[command(subcommand)]
    Notify(notify::Notify),
    /// Read, export and verify the audit log
    Audit(audit::Audit),
}

impl Admin {
    pub async fn run(self, context: &Context) -> Result<()> {
        self.reject_unsupported_options(context)?;
        match self {
            Self::Device(command) => command.run(context).await,
            Self::Worker(command) => command.run(context).await,
            Self::Machine(command) => command.run(context).await,
            Self::User(command) => command.run(context).await,
            Self::Token(command) => command.run(context).await,
            Self::Policy(command) => command.run(context).await,
            Self::Secret(command) => command.run(context).await,
            Self::Model(command) => command.run(context).await,
            Self::Spending(command) => command.run(context).await,
            Self::Notify(command) => command.run(context).await,
            Self::Audit(command) => command.run(context).await,
        }
    }

    /// Rejects a global option that would be ignored, and so yield a wider credential than intended.
    fn reject_unsupported_options(&self, context: &Context) -> Result<()> {
        let creates_token = matches!(self, Self::Token(Token::Create { .. }));
        let creates_invitation = matches!(self, Self::Device(Device::Invite { .. }));
        let build_error = |option: &str| {
            Error::new(
                Code::BadArguments,
                format!("`{option}` would have no effect here"),
            )
        };
        if (creates_token || creates_invitation) && context.options.project.is_some() {
            return Err(build_error("--project").with_hint("Omit it: this is for all projects"));
        }
        if creates_token && context.options.author.is_some() {
            return Err(
                build_error("--author").with_hint("For an agent's token, use `--agent NAME`")
            );
        }
        Ok(())
    }
}
