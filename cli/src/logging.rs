//! The logs of long-running commands. They never go to standard output, which carries JSON, MCP or
//! frames.

use ara_device_agent::{Home, Role};
use ara_proto::{Code, Result, ResultExt};
use tracing::level_filters::LevelFilter;
use tracing_appender::rolling::{RollingFileAppender, Rotation};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;

use crate::environment::get_variable;
use crate::output::Output;

const RETENTION_DAYS: usize = 7;

#[derive(Clone, Copy)]
pub enum LogDestination {
    Stderr,
    /// One file per day, under `logs/` in the home.
    Files,
}

/// Starts logging for the Hub or the agent, as JSON lines if `output` is JSON.
pub fn init(home: &Home, role: Role, destination: LogDestination, output: Output) -> Result<()> {
    let writer = match destination {
        LogDestination::Stderr => BoxMakeWriter::new(std::io::stderr),
        LogDestination::Files => BoxMakeWriter::new(open_log_files(home, role)?),
    };
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(writer)
        .with_target(false)
        .log_internal_errors(false);
    let layer = if output.json {
        layer.json().flatten_event(true).boxed()
    } else {
        layer.boxed()
    };
    tracing_subscriber::registry()
        .with(layer)
        .with(build_filter())
        .init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    Ok(())
}

/// Starts logging for a worker. The agent adds the time when it copies each line to its own log.
pub fn init_worker() {
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .without_time()
        .log_internal_errors(false);
    tracing_subscriber::registry()
        .with(layer)
        .with(build_filter())
        .init();
}

fn open_log_files(home: &Home, role: Role) -> Result<RollingFileAppender> {
    let directory = home.create_directory("logs")?;
    RollingFileAppender::builder()
        .rotation(Rotation::DAILY)
        .max_log_files(RETENTION_DAYS)
        .filename_prefix(role.to_string())
        .filename_suffix("log")
        .build(&directory)
        .with_code(
            Code::Io,
            format!("cannot open a log in {}", directory.display()),
        )
}

/// Applies `ARA_LOG` to Ara's own crates only: at finer levels, libraries log what they send.
fn build_filter() -> Targets {
    let level = get_variable("ARA_LOG").and_then(|level| level.parse().ok());
    Targets::new()
        .with_target("ara", level.unwrap_or(LevelFilter::INFO))
        .with_default(LevelFilter::ERROR)
}
