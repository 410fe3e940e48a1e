//! `ara user`, `ara token` and `ara policy`.

use std::time::Duration;

use ara_proto::method::admin::{self, Role, SetPolicy};
use ara_proto::{AuthorKind, Result, Scopes, SessionId, TokenId};
use clap::{Args, Subcommand};

use super::devices::format_device_details;
use crate::context::Context;
use crate::output::{escape_line, format_expiry, format_table};

const USER_COLUMNS: [&str; 4] = ["id", "name", "role", "state"];
const TOKEN_COLUMNS: [&str; 8] = [
    "id",
    "user",
    "name",
    "agent",
    "device",
    "madeWith",
    "state",
    "expiresAt",
];

/// Formats `heading` and a table of `tokens`, or nothing if there are none.
pub fn format_token_section(heading: &str, tokens: &[admin::Token]) -> String {
    if tokens.is_empty() {
        String::new()
    } else {
        format!(
            "\n\n{heading}\n{}",
            format_table(tokens, &TOKEN_COLUMNS, "").trim_end()
        )
    }
}

#[derive(Subcommand)]
pub enum User {
    /// Add a user
    Add {
        /// For sign-in by OIDC, their email address
        name: String,
        /// `admin` or `member`
        #[arg(long, default_value = "member")]
        role: Role,
    },
    /// List users
    List,
    /// Make a user an admin, or a member
    Role {
        user: String,
        /// `admin` or `member`
        role: Role,
    },
    /// Revoke or end all of a user's tokens, invitations, devices, sessions and runs
    Disable { user: String },
    /// Let a disabled user sign in again, with new tokens and devices
    Enable { user: String },
    /// List live sessions and their runs: one user's, or everyone's
    Sessions { user: Option<String> },
    /// End a session of any user's, with its run and its commands
    End {
        #[arg(value_name = "SESSION")]
        handle: SessionId,
    },
}

impl User {
    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Add { name, role } => {
                let format_response = |user: &admin::User| {
                    format!(
                        "Added {}. For their first token: ara token create --user {}",
                        escape_line(&user.name),
                        user.id
                    )
                };
                context
                    .call_and_print(
                        &admin::AddUser {
                            name,
                            role: Some(role),
                        },
                        format_response,
                    )
                    .await
            }
            Self::List => {
                context
                    .call_and_print_table(&admin::ListUsers {}, &USER_COLUMNS, "")
                    .await
            }
            Self::Enable { user } => {
                context
                    .call_and_print(&admin::EnableUser { user }, |user| {
                        format_table(&[user], &USER_COLUMNS, "")
                    })
                    .await
            }
            Self::Disable { user } => {
                let format_response = |admin::DisabledUser {
                                           user,
                                           devices,
                                           remaining,
                                       }: &_| {
                    let revoked: String = devices
                        .iter()
                        .map(|device| format!("\n\n{}", format_device_details(device)))
                        .collect();
                    let remaining = format_token_section(
                        "They made these tokens for others, which still work:",
                        remaining,
                    );
                    format!(
                        "{}{revoked}{remaining}",
                        format_table(&[user], &USER_COLUMNS, "").trim_end()
                    )
                };
                context
                    .call_and_print(&admin::DisableUser { user }, format_response)
                    .await
            }
            Self::Sessions { user } => {
                let columns = [
                    "id", "user", "author", "project", "target", "run", "activeAt", "granted",
                ];
                context
                    .call_and_print_table(
                        &admin::ListSessions { user },
                        &columns,
                        "No session is live.",
                    )
                    .await
            }
            Self::End { handle } => {
                context
                    .call_and_print(&admin::EndSession { session: handle }, |_| {
                        "Ended. What it changed stays.".to_owned()
                    })
                    .await
            }
            Self::Role { user, role } => {
                context
                    .call_and_print(&admin::SetRole { user, role }, |user| {
                        format_table(&[user], &USER_COLUMNS, "")
                    })
                    .await
            }
        }
    }
}

#[derive(Subcommand)]
pub enum Token {
    /// Issue a token. It is shown once
    Create {
        /// A note on what it is for
        #[arg(long)]
        name: Option<String>,
        /// Whose it is. Default: yours
        #[arg(long)]
        user: Option<String>,
        /// Make it this agent's: it can only work in agent sessions that it began
        #[arg(long, value_name = "NAME", num_args = 0..=1, default_missing_value = "agent")]
        agent: Option<String>,
        /// How long it works
        #[arg(long, value_name = "TIME", default_value = "90d", value_parser = humantime::parse_duration)]
        expires_in: Duration,
    },
    /// List tokens
    List,
    /// Revoke a token, the logins made with it and the sessions that it began
    Revoke {
        /// Its id, or the token itself
        token: String,
    },
    /// Reactivate tokens that `ara server restore` suspended
    Restore {
        #[arg(required_unless_present = "all")]
        tokens: Vec<TokenId>,
        /// Every held token
        #[arg(long, conflicts_with = "tokens")]
        all: bool,
    },
}

impl Token {
    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Create {
                name,
                user,
                agent,
                expires_in,
            } => {
                let create = admin::CreateToken {
                    name,
                    user,
                    agent,
                    expires_in: Some(expires_in.as_secs_f64()),
                };
                let issued = context.call(&create).await?;
                context
                    .output
                    .print_result(&issued, |issued| escape_line(&issued.token));

                context.output.eprint(format!(
                    "This is {}, for {}{}.",
                    issued.id,
                    escape_line(&issued.user),
                    format_expiry(issued.expires_at)
                ));
                Ok(())
            }
            Self::List => {
                context
                    .call_and_print_table(&admin::ListTokens {}, &TOKEN_COLUMNS, "")
                    .await
            }
            Self::Revoke { token } => {
                let format_response = |admin::RevokedToken { id, remaining }: &_| {
                    let heading =
                        "These were made with it, and still work. If it leaked, revoke them too:";
                    format!("Revoked {id}.{}", format_token_section(heading, remaining))
                };
                context
                    .call_and_print(&admin::RevokeToken { token }, format_response)
                    .await
            }
            Self::Restore { tokens, all } => {
                let restore = admin::RestoreTokens {
                    tokens: if all { None } else { Some(tokens) },
                };
                context
                    .call_and_print_table(&restore, &TOKEN_COLUMNS, "No such token is held.")
                    .await
            }
        }
    }
}

#[derive(Args)]
pub struct Policy {
    #[command(subcommand)]
    command: Option<PolicyCommand>,
    /// Only for this user. Default: everyone or, with `--project`, you
    #[arg(long, global = true)]
    user: Option<String>,
    /// For people's sessions, instead of agents'
    #[arg(long, global = true)]
    humans: bool,
}

#[derive(Subcommand)]
enum PolicyCommand {
    /// List the rules, or those that apply to `--user` and `--project`. The most specific one that matches a session wins
    List,
    /// Set a rule
    Set {
        /// Such as `read,edit:code,run`, or `all`, or `none`
        #[arg(value_delimiter = ',', required = true)]
        scopes: Vec<String>,
        /// Let nobody approve more
        #[arg(long)]
        firm: bool,
    },
    /// Remove a rule, and what was approved always there
    Reset,
}

impl Policy {
    pub async fn run(self, context: &Context) -> Result<()> {
        let kind = if self.humans {
            AuthorKind::Human
        } else {
            AuthorKind::Agent
        };
        let mut rule = SetPolicy {
            kind: Some(kind),
            user: self.user,
            project: context.options.project.clone(),
            scopes: None,
            firm: false,
        };
        let rules = match self.command {
            None | Some(PolicyCommand::List) => {
                let filter = admin::ListPolicies {
                    // Without `--humans`, the list has the rules of both kinds.
                    kind: if self.humans { Some(kind) } else { None },
                    user: rule.user,
                    project: rule.project,
                };
                context.call(&filter).await?
            }
            Some(PolicyCommand::Set { scopes, firm }) => {
                if rule.user.is_none() && rule.project.is_none() {
                    context.output.eprint("This rule is for every user and project. `--user` and `--project` narrow it.");
                }
                rule.scopes = Some(expand_scope_aliases(scopes));
                rule.firm = firm;
                context.call(&rule).await?
            }
            Some(PolicyCommand::Reset) => context.call(&rule).await?,
        };
        let columns = ["kind", "user", "project", "approvedBy", "firm", "scopes"];
        context
            .output
            .print_result(&rules, |rules| format_table(rules, &columns, ""));
        Ok(())
    }
}

/// Expands `all` and `none`.
fn expand_scope_aliases(scopes: Vec<String>) -> Vec<String> {
    match &scopes[..] {
        [alias] if alias == "all" => Scopes::all().iter().map(ToString::to_string).collect(),
        [alias] if alias == "none" => Vec::new(),
        _ => scopes,
    }
}
