//! `ara agent`.

use std::path::PathBuf;

use ara_device_agent::{
    AgentOptions, AgentState, AgentStatus, Device, MDM_SETTINGS_PATH, PoolConfig, Role, Settings,
    service,
};
use ara_proto::hands::ResourceLimits;
use ara_proto::{Code, Error, ParseError, Result, Scopes};
use clap::{Args, Subcommand};
use serde_json::json;

use super::project::update_settings;
use crate::context::Context;
use crate::environment::detect_agent_shell;
use crate::logging::{self, LogDestination};
use crate::output::{YELLOW, escape_line, format_diagnostic};

#[derive(Subcommand)]
pub enum Agent {
    /// Poll the Hub and run its work, in the foreground
    Run {
        /// Start workers from this file. Default: this binary
        #[arg(long, value_name = "PATH")]
        worker: Option<PathBuf>,
        /// For launchd and systemd: log to files, wait to be enrolled, and exit when idle after an upgrade
        #[arg(long)]
        service: bool,
        /// Settings from MDM, which a service that is not enrolled enrols with
        #[arg(long, value_name = "PLIST", default_value = MDM_SETTINGS_PATH)]
        managed: PathBuf,
        #[command(flatten)]
        pool_args: PoolArgs,
        #[arg(long, hide = true)]
        daemon: bool,
    },
    /// Start the agent now and at each login, with launchd or systemd
    Install(PoolArgs),
    /// Stop the agent, and no longer start it at login
    Uninstall,
    /// Show whether this device is online, and if not, why
    Status,
    /// Stop running commands, and accept no work until `resume`
    Pause,
    /// Accept work again
    Resume,
    /// Replace this device's key
    RotateKey,
    /// Show or set the most that any session gets on this device, whatever the Hub says
    Ceiling {
        /// Such as `read,edit:code,run`, or `all`
        #[arg(value_parser = parse_ceiling)]
        scopes: Option<Scopes>,
    },
}

#[derive(Args)]
pub struct PoolArgs {
    /// Offer cloud sandboxes. It needs Linux, and an invitation from `ara device invite --pool`
    #[arg(long)]
    pool: bool,
    /// How many sandboxes at a time
    #[arg(long, value_name = "N", default_value = "4", requires = "pool", value_parser = clap::value_parser!(u32).range(1..=1024))]
    sandboxes: u32,
    /// The memory for each sandbox's commands
    #[arg(long, value_name = "SIZE", default_value = "4GiB", requires = "pool", value_parser = parse_size)]
    memory: u64,
    /// The processes and threads for each sandbox's commands
    #[arg(long, value_name = "N", default_value = "1024", requires = "pool", value_parser = clap::value_parser!(u32).range(8..))]
    processes: u32,
    /// The disk for each sandbox's files, scratch directory and caches
    #[arg(long, value_name = "SIZE", default_value = "10GiB", requires = "pool", value_parser = parse_size)]
    disk: u64,
}

fn parse_ceiling(text: &str) -> Result<Scopes, ParseError> {
    match text {
        "all" => Ok(Scopes::all()),
        _ => text.parse(),
    }
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    match parse_size::parse_size(text) {
        Ok(bytes) if bytes >= 1 << 20 => Ok(bytes),
        _ => Err("must be a size of at least 1 MiB, such as 4GiB"),
    }
}

impl PoolArgs {
    /// Returns the pool's configuration, or `None` without `--pool`. Fails on a host that cannot
    /// isolate sandboxes from each other.
    fn into_config(self, context: &Context) -> Result<Option<PoolConfig>> {
        if !self.pool {
            return Ok(None);
        }
        ara_hands::check_isolation(&context.home.create_scratch_directory()?)?;
        let limits = ResourceLimits {
            memory_bytes: self.memory,
            processes: self.processes,
            disk_bytes: self.disk,
        };
        Ok(Some(PoolConfig {
            max_sandboxes: self.sandboxes,
            limits,
        }))
    }
}

/// Formats the options of `ara agent run` that reproduce `config`.
fn format_pool_options(config: PoolConfig) -> Vec<String> {
    vec![
        "--pool".to_owned(),
        format!("--sandboxes={}", config.max_sandboxes),
        format!("--memory={}", config.limits.memory_bytes),
        format!("--processes={}", config.limits.processes),
        format!("--disk={}", config.limits.disk_bytes),
    ]
}

impl Agent {
    pub async fn run(self, context: &Context) -> Result<()> {
        let Self::Run {
            worker,
            service,
            managed,
            pool_args,
            daemon,
        } = self
        else {
            return context.run_until_interrupted(self.manage(context)).await;
        };
        if daemon {
            let _ = rustix::process::setsid();
        }
        let destination = if service || daemon {
            LogDestination::Files
        } else {
            LogDestination::Stderr
        };
        logging::init(&context.home, Role::Agent, destination, context.output)?;
        let options = AgentOptions {
            worker_path: worker,
            is_service: service,
            mdm_settings_path: managed,
            pool: pool_args.into_config(context)?,
        };
        ara_device_agent::run(context.home.clone(), options, context.shutdown.clone()).await
    }

    /// Runs any subcommand but `run`.
    async fn manage(self, context: &Context) -> Result<()> {
        let widens_access = matches!(self, Self::Resume | Self::Ceiling { scopes: Some(_) });
        if widens_access && detect_agent_shell().is_some() {
            return Err(Error::new(
                Code::Forbidden,
                "an agent may not widen what its device allows",
            )
            .with_hint("Ask the device's owner to do it in their own terminal"));
        }
        let message = match self {
            Self::Run { .. } | Self::Status => return print_status(context),
            Self::Ceiling { scopes } => return update_and_print_ceiling(context, scopes).await,
            Self::Install(pool_args) => {
                install_service(context, pool_args)?;
                "The agent runs now, and at each login. `ara doctor` checks it."
            }
            Self::Uninstall => {
                if service::uninstall(&*service::get_manager()?)? {
                    "The agent is stopped and removed."
                } else {
                    "The agent was not installed."
                }
            }
            Self::Pause | Self::Resume => {
                let paused = matches!(self, Self::Pause);
                update_settings(context, |settings| {
                    settings.paused = paused;
                    Ok(())
                })
                .await?;
                if paused {
                    "Paused. `ara agent resume` accepts work again."
                } else {
                    "Accepting work again."
                }
            }
            Self::RotateKey => {
                Device::rotate_key(&context.home).await?;
                "The device has a new key."
            }
        };
        context.output.print_message(message);
        Ok(())
    }
}

fn install_service(context: &Context, mut pool_args: PoolArgs) -> Result<()> {
    if Settings::find(&context.home)?.is_some_and(|settings| settings.pool) {
        pool_args.pool = true;
    }
    let options = pool_args
        .into_config(context)?
        .map(format_pool_options)
        .unwrap_or_default();
    service::install(&*service::get_manager()?, &context.home, options)
}

async fn update_and_print_ceiling(context: &Context, new_ceiling: Option<Scopes>) -> Result<()> {
    if let Some(new_ceiling) = new_ceiling {
        update_settings(context, |settings| {
            settings.scope_ceiling = new_ceiling;
            Ok(())
        })
        .await?;
    }
    let ceiling = Settings::load(&context.home)?.scope_ceiling;
    context
        .output
        .print_result(&json!({ "ceiling": ceiling }), |_| {
            format!("Sessions here get at most: {ceiling}")
        });
    Ok(())
}

fn print_status(context: &Context) -> Result<()> {
    let settings = Settings::load(&context.home)?;
    let status = AgentStatus::read(&context.home).with_revocation(Some(&settings));
    let result = json!({
        "id": settings.device,
        "name": settings.name,
        "url": settings.hub.address(),
        "state": status.state,
        "paused": settings.paused,
        "installed": service::get_manager().is_ok_and(|manager| manager.is_installed()),
        "pid": status.pid,
        "problem": status.error,
    });
    let mut text = format!(
        "`{}` is {} ({}).\n",
        escape_line(&settings.name),
        status.state,
        settings.hub.address()
    );
    if let Some(error) = &status.error {
        text += &format_diagnostic(YELLOW, "warning", error);
    } else if status.state == AgentState::Stopped {
        text += "Start it with `ara agent install`, or `ara agent run`.";
    }
    context.output.print_result(&result, |_| text);
    Ok(())
}
