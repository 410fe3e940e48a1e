//! Validates a shell command or a task before anything runs.

use std::time::Duration;

use ara_proto::command::process::{Run, Task};
use ara_proto::{Code, Error, Result, Scope, limits};

use super::context::CommandContext;

/// The longest argument or environment variable that Linux passes to a program.
const MAX_ARGUMENT_BYTES: usize = 128 * 1024 - 1;

/// A command whose arguments and scope have been checked.
pub struct Job {
    /// `shell.run` or `task.run`, for error messages.
    pub(super) command_name: &'static str,
    pub(super) run: Run,
    pub(super) timeout: Option<Duration>,
}

impl Job {
    pub fn from_run(context: &CommandContext, run: &Run) -> Result<Self> {
        Self::validate(context, "shell.run", run.clone(), &Scope::Run)
    }

    /// Looks the task up in the current `ara.toml`.
    pub fn from_task(context: &CommandContext, args: &Task) -> Result<Self> {
        let task = context.project.load_config()?.get_task(&args.name)?;
        Self::validate(context, "task.run", task.run, &task.scope)
    }

    fn validate(
        context: &CommandContext,
        command_name: &'static str,
        run: Run,
        scope: &Scope,
    ) -> Result<Self> {
        context.caller.scopes.require(scope, command_name)?;
        if run.background && context.ends_session {
            let message = "a background process needs a session that outlives the call";
            return Err(Error::new(Code::BadArguments, message)
                .with_hint("Begin one with `ara session begin`, and pass it as `--session`"));
        }
        check_argument("command", &run.command)?;
        for (name, value) in run.env.iter().flatten() {
            if name.is_empty() || name.contains('=') {
                // Masking comes first: a secret could not be found once it is truncated.
                let name = context.secrets.get_mask().mask_text(name);
                let message =
                    format!("a name in `env` must not be empty or contain `=`, got `{name:.80}`");
                return Err(Error::new(Code::BadArguments, message).at_argument("env"));
            }
            check_argument("env", &format!("{name}={value}"))?;
        }
        let timeout = resolve_timeout(&run)?;
        Ok(Self {
            command_name,
            run,
            timeout,
        })
    }
}

fn resolve_timeout(run: &Run) -> Result<Option<Duration>> {
    let seconds = match run.timeout {
        Some(seconds) => seconds,
        None if run.background => return Ok(None),
        None => return Ok(Some(limits::DEFAULT_TIMEOUT)),
    };
    if let Ok(timeout) = Duration::try_from_secs_f64(seconds)
        && !timeout.is_zero()
        && timeout <= limits::MAX_TIMEOUT
    {
        return Ok(Some(timeout));
    }
    let message = format!(
        "`timeout` must be greater than 0 and at most {} seconds, got {seconds:?}",
        limits::MAX_TIMEOUT.as_secs()
    );
    Err(Error::new(Code::BadArguments, message).at_argument("timeout"))
}

fn check_argument(name: &str, text: &str) -> Result<()> {
    if text.len() > MAX_ARGUMENT_BYTES {
        let message = format!(
            "`{name}` must be shorter than 128 KiB, got {} bytes",
            text.len()
        );
        return Err(Error::new(Code::TooLarge, message)
            .at_argument(name)
            .with_hint("Pass long text as `stdin`, or put it in a file with `file.write`"));
    }
    if text.contains('\0') {
        let message = format!("`{name}` must not contain a NUL character");
        return Err(Error::new(Code::BadArguments, message).at_argument(name));
    }
    Ok(())
}
