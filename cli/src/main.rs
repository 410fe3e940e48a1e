//! The `ara` binary: the CLI, the Hub, the device agent and the worker. This crate parses arguments
//! and prints.
//!
//! The layers, lowest first: `environment`, `value_parsers`, `params` and `output`; `login` and
//! `logging`; `local` and `context`; `commands`.

mod commands;
mod context;
mod environment;
mod local;
mod logging;
mod login;
mod output;
mod params;
mod value_parsers;

use std::process::ExitCode;

use ara_proto::hands::WorkerIdentity;
use ara_proto::{Code, Error, Result};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::commands::{Cli, Command};
use crate::context::Context;
use crate::output::Output;

const EXIT_USAGE: u8 = 2;
const EXIT_INTERRUPTED: u8 = 130;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().collect();
    if let Some(exit_code) = ara_adapters::run_helper(&arguments) {
        return exit_code;
    }
    match &arguments[..] {
        [_, command, option, ..] if command == "hands" && option == "--identify" => {
            Output::JSON.print_if_json(&WorkerIdentity::current());
            return ExitCode::SUCCESS;
        }
        [_, command, ..] if command == "hands" => return run_worker(),
        _ => {}
    }
    let cli = match Cli::try_parse_from(&arguments) {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() && arguments.iter().any(|word| word == "--json") => {
            Output::JSON.print_error(&convert_usage_error(&error));
            return EXIT_USAGE.into();
        }
        Err(error) => error.exit(),
    };
    let output = Output {
        json: cli.options.json,
    };
    run_command(cli).unwrap_or_else(|error| {
        output.print_error(&error);
        match error.code {
            Code::Cancelled => EXIT_INTERRUPTED.into(),
            _ => ExitCode::FAILURE,
        }
    })
}

/// Keeps the first paragraph of clap's message, without the usage text that follows it.
fn convert_usage_error(error: &clap::Error) -> Error {
    let text = error.render().to_string();
    let first_paragraph = text.split("\n\n").next().unwrap_or_default();
    Error::new(Code::BadArguments, first_paragraph.trim_prefix("error: "))
        .with_hint("See `ara --help`")
}

/// Runs the worker, which must start before any runtime or thread exists.
fn run_worker() -> ExitCode {
    logging::init_worker();
    match ara_hands::serve() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            Output::TEXT.print_error(&error);
            ExitCode::FAILURE
        }
    }
}

fn run_command(Cli { command, options }: Cli) -> Result<ExitCode> {
    let context = Context::new(options)?;
    let mut builder = match command {
        Command::Server(_) => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(async {
        if !command.runs_client() {
            spawn_signal_handler(context.shutdown.clone())?;
        }
        command.run(&context).await
    });
    // A blocking task may still be reading the terminal.
    runtime.shutdown_background();
    result?;
    output::check_write_errors()?;
    Ok(context.exit_status.get().into())
}

/// Cancels `shutdown` on SIGINT or SIGTERM. A further SIGINT exits at once.
fn spawn_signal_handler(shutdown: CancellationToken) -> Result<()> {
    let mut interrupts = signal(SignalKind::interrupt())?;
    let mut terminations = signal(SignalKind::terminate())?;
    tokio::spawn(async move {
        tokio::select! {
            _ = interrupts.recv() => shutdown.cancel(),
            _ = terminations.recv() => shutdown.cancel(),
        }
        interrupts.recv().await;
        std::process::exit(EXIT_INTERRUPTED.into());
    });
    Ok(())
}
