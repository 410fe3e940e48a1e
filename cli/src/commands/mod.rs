//! The top level of the command line. Each command declares its arguments beside its code.

mod adapter;
mod admin;
mod agent;
mod approve;
mod doctor;
mod enroll;
mod help;
mod hub_args;
mod login;
mod mcp;
mod open;
mod project;
mod reference;
mod run;
mod server;
mod session;
mod status;
mod up;

use std::path::PathBuf;

use ara_device_agent::Settings;
use ara_proto::method::Method;
use ara_proto::method::work::{Redo, Undo};
use ara_proto::schema::Object;
use ara_proto::{Code, Result};
use clap::{CommandFactory, Parser, Subcommand};

use crate::context::{Context, GlobalOptions};

/// Lets an AI agent work on your machine within scopes that the OS enforces, and rolls its turns back.
#[derive(Parser)]
#[command(
    name = "ara",
    version,
    after_help = "Start with `ara up` in a project's directory."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub options: GlobalOptions,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Run Claude Code in this project, confined, with changes that can be rolled back
    Claude(adapter::ClientArgs),
    /// Run Codex in this project, confined, with changes that can be rolled back
    Codex(adapter::CodexArgs),

    /// Start a Hub and an agent on this machine, and register a directory
    #[command(alias = "start")]
    Up(up::Up),
    /// Stop what runs from this home
    #[command(alias = "stop")]
    Down,
    /// Show what runs from this home
    Status,
    /// Check each step from this machine to the Hub, and say how to fix it
    Doctor,
    /// Sign a browser in to the Hub's pages
    Open(open::Open),

    /// Run one command as a turn
    Do(session::Do),
    /// Read a project without changing it
    Query(session::Query),
    /// Run several commands as one turn
    Apply(session::Apply),
    /// Begin, review, roll back or end a session
    Session(session::Session),
    /// List a project's transactions, or show one
    #[command(alias = "log")]
    History(session::History),
    /// Show what a session changed, or else the latest transaction
    Diff(session::Diff),
    /// Undo all that an agent's session changed. Default: the latest such session in this project
    Rollback(session::Rollback),
    /// Undo your latest transaction
    Undo(session::Undo),
    /// Reapply what you last undid
    Redo(session::Undo),
    /// Undo one transaction, and keep what came after it
    Revert(session::Revert),
    /// Merge two versions of a file into OURS, by line or by field
    Merge(session::Merge),
    /// Have the Hub's model work on a prompt
    Run(run::Run),
    /// Serve MCP on standard input and output
    Mcp(mcp::Mcp),
    /// See who is working where
    #[command(subcommand)]
    Hub(session::Hub),
    /// Decide agents' requests for scopes
    Approve(approve::Approve),

    /// Sign in to a Hub
    Login(login::LoginArgs),
    /// Revoke and delete this home's login
    Logout,
    /// Make this machine a device of a Hub
    Enroll(enroll::Enroll),
    /// Register the directories that agents may work in
    #[command(subcommand)]
    Project(project::Project),
    /// Run and manage this device's agent
    #[command(subcommand)]
    Agent(agent::Agent),

    /// Run the Hub
    Server(Box<server::Server>),
    #[command(flatten)]
    Admin(admin::Admin),

    /// Explain an error code
    Why(help::Why),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the generated reference pages into a directory
    #[command(hide = true)]
    Reference { directory: PathBuf },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let supports_offline = self.supports_offline();
        let mut result = if self.handles_interrupts() {
            self.dispatch(context).await
        } else {
            context.run_until_interrupted(self.dispatch(context)).await
        };
        if let Err(error) = &mut result
            && supports_offline
            && is_avoidable_offline(error.code)
            && Settings::load(&context.home).is_ok()
        {
            error
                .hint
                .push(". On the device itself, `--offline` needs no Hub");
        }
        result
    }

    fn supports_offline(&self) -> bool {
        matches!(
            self,
            Self::History(_)
                | Self::Diff(_)
                | Self::Undo(_)
                | Self::Redo(_)
                | Self::Revert(_)
                | Self::Rollback(_)
        )
    }

    /// Returns whether the command runs a client on this terminal, which then handles all signals.
    pub fn runs_client(&self) -> bool {
        matches!(self, Self::Claude(_) | Self::Codex(_))
    }

    /// Returns whether the command watches for Ctrl-C itself, because it has to clean up.
    fn handles_interrupts(&self) -> bool {
        matches!(
            self,
            Self::Up(_)
                | Self::Server(_)
                | Self::Agent(_)
                | Self::Do(_)
                | Self::Apply(_)
                | Self::Run(_)
                | Self::Doctor
        )
    }

    async fn dispatch(self, context: &Context) -> Result<()> {
        match self {
            Self::Claude(args) => args.run_claude(context).await,
            Self::Codex(args) => args.run(context).await,
            Self::Up(args) => args.run(context).await,
            Self::Down => up::run_down(context).await,
            Self::Status => status::run(context).await,
            Self::Doctor => doctor::run(context).await,
            Self::Open(args) => args.run(context).await,
            Self::Do(args) => args.run(context).await,
            Self::Query(args) => args.run(context).await,
            Self::Apply(args) => args.run(context).await,
            Self::Session(args) => args.run(context).await,
            Self::History(args) => args.run(context).await,
            Self::Diff(args) => args.run(context).await,
            Self::Undo(args) => args.run(context, Undo::NAME, Object::new()).await,
            Self::Redo(args) => args.run(context, Redo::NAME, Object::new()).await,
            Self::Rollback(args) => args.run(context).await,
            Self::Revert(args) => args.run(context).await,
            Self::Merge(args) => args.run(context),
            Self::Run(args) => args.run(context).await,
            Self::Mcp(args) => args.run(context).await,
            Self::Hub(args) => args.run(context).await,
            Self::Approve(args) => args.run(context).await,
            Self::Login(args) => args.run(context).await,
            Self::Logout => login::run_logout(context).await,
            Self::Enroll(args) => args.run(context).await,
            Self::Project(args) => args.run(context).await,
            Self::Agent(args) => args.run(context).await,
            Self::Server(args) => args.run(context).await,
            Self::Admin(args) => args.run(context).await,
            Self::Why(args) => args.run(context),
            Self::Completions { shell } => help::print_completions(context, Cli::command(), shell),
            Self::Reference { directory } => reference::write_pages(Cli::command(), &directory),
        }
    }
}

/// Returns whether `--offline`, which needs neither the Hub nor the agent, avoids this error.
fn is_avoidable_offline(code: Code) -> bool {
    matches!(
        code,
        Code::HubUnreachable
            | Code::NotSignedIn
            | Code::DeviceRevoked
            | Code::DeviceOffline
            | Code::DevicePaused
    )
}
