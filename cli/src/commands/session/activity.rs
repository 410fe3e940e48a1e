//! `ara hub activity`.

use std::time::Duration;

use ara_proto::method::session::{Activity, GetActivity};
use ara_proto::{Result, Timestamp};
use clap::Subcommand;
use serde_json::{Value, json};

use crate::context::Context;
use crate::output::{BOLD, escape_line, paint};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Subcommand)]
pub enum Hub {
    /// List the agents and editors in each of your projects
    Activity {
        /// Keep showing it as it changes
        #[arg(long, conflicts_with = "json")]
        watch: bool,
    },
}

impl Hub {
    pub async fn run(self, context: &Context) -> Result<()> {
        let Self::Activity { watch } = self;
        let mut printed_json = Value::Null;
        loop {
            let projects = context.call(&GetActivity {}).await?;
            let json = json!(projects);
            if json != printed_json {
                context.output.print_result(&projects[..], format_projects);
                printed_json = json;
            }
            if !watch {
                return Ok(());
            }
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    }
}

fn format_projects(projects: &[Activity]) -> String {
    if projects.is_empty() {
        return "No projects.".to_owned();
    }
    let mut text = String::new();
    for activity in projects {
        text += &format!("{}\n", paint(BOLD, escape_line(&activity.project)));
        if activity.participants.is_empty() {
            text += "  nobody\n";
        }
        for participant in &activity.participants {
            text += &format!(
                "  {}\n",
                escape_line(participant.format_line(Timestamp::now()))
            );
        }
    }
    text
}
