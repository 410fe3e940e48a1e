//! `ara spending`.

use ara_proto::Result;
use ara_proto::method::run::{self, Budget, ListSpending, Period, SetSpendingCap};
use clap::Subcommand;
use serde_json::json;

use crate::commands::run::parse_budget;
use crate::context::Context;
use crate::output::format_table;

#[derive(Subcommand)]
pub enum Spending {
    /// Show what runs have spent today and this month, in UTC: everyone's for an admin, or else yours
    List,
    /// Cap what a user's runs spend. A run that reaches the cap stops
    Cap {
        /// The most tokens to spend, or with `$` the most money
        #[arg(value_name = "TOKENS|$COST", value_parser = parse_budget, required_unless_present = "remove")]
        limit: Option<Budget>,
        /// `day` or `month`
        #[arg(long, value_name = "PERIOD")]
        per: Period,
        /// Default: each user who has no cap of their own for that period
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
        /// Remove the cap
        #[arg(long, conflicts_with = "limit")]
        remove: bool,
    },
}

impl Spending {
    pub async fn run(self, context: &Context) -> Result<()> {
        let rows = match self {
            Self::List => context.call(&ListSpending {}).await?,
            Self::Cap {
                limit, per, user, ..
            } => {
                let Budget { tokens, cost } = limit.unwrap_or_default();
                context
                    .call(&SetSpendingCap {
                        user,
                        period: per,
                        tokens,
                        cost,
                    })
                    .await?
            }
        };
        context.output.print_result(&rows[..], format_spending);
        Ok(())
    }
}

fn format_spending(rows: &[run::Spending]) -> String {
    let format_row = |row: &run::Spending| {
        let cap = row.cap.map(|cap| {
            let token_limit = cap.tokens.map(|tokens| format!("{tokens} tokens"));
            Vec::from_iter(
                token_limit
                    .into_iter()
                    .chain(cap.cost.map(|cost| format!("${cost}"))),
            )
        });
        json!({
            "user": row.user,
            "period": row.period,
            "tokens": row.tokens,
            "cost": format!("${:.2}", row.cost),
            "cap": cap,
            "resetsAt": row.resets_at,
        })
    };
    let rows: Vec<_> = rows.iter().map(format_row).collect();
    format_table(
        &rows,
        &["user", "period", "tokens", "cost", "cap", "resetsAt"],
        "No users.",
    )
}
