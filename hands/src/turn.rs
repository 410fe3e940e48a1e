//! Runs a turn: its commands in order, as one transaction.

use std::cell::Cell;
use std::time::{Duration, Instant};

use ara_history::{Turn, TurnOptions};
use ara_proto::command::process::{self, ProcessResult, ProcessStatus};
use ara_proto::command::{Command, CommandResult};
use ara_proto::format::pluralize;
use ara_proto::hands::TurnRequest;
use ara_proto::{Code, Error, Execution, Result, limits};

use crate::caller::Caller;
use crate::edit::{EditCommand, Editor};
use crate::equivalent_path::find_equivalent_path;
use crate::machine::MachineRegistry;
use crate::operations::{RunningOperation, STOP_TIMEOUT};
use crate::permissions::WritePermissions;
use crate::process::ProcessTable;
use crate::project::Project;
use crate::response::serialize_response;
use crate::scene::SceneCommand;
use crate::secrets::SecretStore;
use crate::shell::{CommandContext, Job, Shell, convert_write_error};

/// The total process output in one response. `process.read` returns the rest.
const MAX_OUTPUT_BYTES: usize = 8 * limits::MIB;

/// Returns how long the caller waits before it gets a `running` response. Returns `None` if it
/// waits for the end, which it always does when no command can take long.
pub fn get_wait_timeout(request: &TurnRequest) -> Option<Duration> {
    let seconds = request.wait?;
    let may_take_long = |command: &Command| {
        command.spawns_process()
            || matches!(command, Command::ProcessWrite(args) if args.wait.is_some())
    };
    if !request.commands.iter().any(may_take_long) {
        return None;
    }
    Duration::try_from_secs_f64(seconds.clamp(0.0, limits::MAX_TIMEOUT.as_secs_f64())).ok()
}

pub struct TurnRunner<'a> {
    pub project: &'a Project,
    pub secrets: &'a SecretStore,
    pub machines: &'a MachineRegistry,
    pub processes: &'a ProcessTable,
    pub shell: &'a Shell,
}

/// One or more commands that run together.
struct Step<'a> {
    /// The index in the turn of the step's first command.
    index: usize,
    kind: StepKind<'a>,
}

enum StepKind<'a> {
    /// Consecutive structured commands, which are written with one sync.
    Edit(Vec<NamedEdit<'a>>),
    Spawn(Box<Job>),
    /// A task that follows other commands. It is looked up when it runs, because those commands may
    /// change `ara.toml`.
    DeferredTask(&'a process::Task),
    WriteStdin(&'a process::Write),
    Kill(&'a process::Kill),
}

struct NamedEdit<'a> {
    name: &'static str,
    command: EditCommand<'a>,
}

impl TurnRunner<'_> {
    /// Runs the turn, and returns its response as JSON. If a command fails, rolls the turn back.
    pub fn run_turn(
        &self,
        caller: &Caller,
        request: &TurnRequest,
        operation: &RunningOperation,
    ) -> Result<Vec<u8>> {
        let config = self.project.load_config_for(caller)?;
        let permissions = WritePermissions::new(&self.project.workspace, &config, caller);
        let context = CommandContext {
            project: self.project,
            secrets: self.secrets,
            machines: self.machines,
            processes: self.processes,
            caller,
            operation,
            config: &config,
            permissions: &permissions,
            branch: request.branch.as_ref(),
            ends_session: request.ends_session,
        };
        let steps = plan_steps(&context, &request.commands)?;
        let _machine_guard = match &caller.machine {
            Some(id) if request.commands.iter().any(Command::spawns_process) => {
                Some(self.machines.get_or_load(id).begin_turn()?)
            }
            _ => None,
        };

        let history = &self.project.history;
        let mut turn = history.begin_turn(&caller.actor, self.build_turn_options(request))?;
        operation.record_turn_start(turn.get_checkpoint().clone(), history.get_revision()?);

        let outcome = self.run_steps(&context, &mut turn, &steps);
        if operation.has_spawned_process() {
            // A command may have fetched credentials, and printed them.
            self.project.credentials.refresh(self.secrets);
        }
        let mut results = operation.get_results();
        limit_total_output(&mut results);
        if let Err(mut error) = outcome {
            if !results.is_empty() || operation.has_spawned_process() {
                error.execution = Execution::Ran;
            }
            // A background command would go on writing for a turn that has been rolled back.
            let deadline = Instant::now() + STOP_TIMEOUT;
            self.processes
                .stop_and_wait(ProcessStatus::Killed, deadline, |process| {
                    turn.get_processes().contains(&process.id)
                });
            return Err(rollback_turn(turn, error, results));
        }
        results.resize(request.commands.len(), CommandResult::Skipped);
        turn.commit(results, |response| {
            serialize_response(self.secrets, response)
        })
        .map_err(|error| Error::from(error).with_execution(Execution::Ran))
    }

    fn build_turn_options(&self, request: &TurnRequest) -> TurnOptions {
        let mask = self.secrets.get_mask();
        TurnOptions {
            why: request.why.as_ref().map(|why| mask.mask_text(why)),
            branch: request.branch.clone(),
            if_revision: request.if_revision,
            commands: request
                .commands
                .iter()
                .map(|command| command.format_summary(&mask))
                .collect(),
        }
    }

    /// Stops after a process that did not succeed, which leaves the remaining commands skipped.
    fn run_steps(&self, context: &CommandContext, turn: &mut Turn, steps: &[Step]) -> Result<()> {
        let find_process = |id| self.processes.find(context.caller.session(), id);
        for step in steps {
            let locate_error = |error: Error| error.at_command_index(step.index);
            let result = match &step.kind {
                StepKind::Edit(batch) => {
                    run_edit_batch(context, turn, batch, step.index)?;
                    continue;
                }
                StepKind::WriteStdin(args) => {
                    let process = find_process(&args.process).map_err(locate_error)?;
                    let result = process.write_stdin(args).map_err(locate_error)?;
                    context.operation.record_result(result.into());
                    continue;
                }
                StepKind::Kill(args) => {
                    let process = find_process(&args.process).map_err(locate_error)?;
                    context.operation.record_result(process.kill().into());
                    continue;
                }
                StepKind::Spawn(job) => self.shell.run_job(context, turn, job),
                StepKind::DeferredTask(task) => Job::from_task(context, task)
                    .and_then(|job| self.shell.run_job(context, turn, &job)),
            };
            let result = result.map_err(locate_error)?;
            if result.status == ProcessStatus::Interrupted {
                turn.mark_interrupted();
            }
            let should_continue = is_success(&result);
            context.operation.record_result(result.into());
            if !should_continue {
                break;
            }
        }
        Ok(())
    }
}

fn is_success(result: &ProcessResult) -> bool {
    match result.status {
        ProcessStatus::Running => true,
        ProcessStatus::Exited => result.exit_code == Some(0),
        _ => false,
    }
}

/// Groups `commands` into steps, and rejects whatever is invalid before anything runs.
fn plan_steps<'a>(context: &CommandContext, commands: &'a [Command]) -> Result<Vec<Step<'a>>> {
    let mut steps: Vec<Step> = Vec::new();
    for (index, command) in commands.iter().enumerate() {
        let kind =
            plan_command(context, command, index).map_err(|error| error.at_command_index(index))?;
        match (kind, steps.last_mut().map(|step| &mut step.kind)) {
            (StepKind::Edit(edits), Some(StepKind::Edit(batch))) => batch.extend(edits),
            (kind, _) => steps.push(Step { index, kind }),
        }
    }
    Ok(steps)
}

fn plan_command<'a>(
    context: &CommandContext,
    command: &'a Command,
    index: usize,
) -> Result<StepKind<'a>> {
    let edit = match command {
        Command::ShellRun(run) => return Ok(StepKind::Spawn(Job::from_run(context, run)?.into())),
        Command::TaskRun(task) => {
            let job = Job::from_task(context, task)?;
            return Ok(if index == 0 {
                StepKind::Spawn(job.into())
            } else {
                StepKind::DeferredTask(task)
            });
        }
        Command::ProcessWrite(args) => return Ok(StepKind::WriteStdin(args)),
        Command::ProcessKill(args) => return Ok(StepKind::Kill(args)),
        Command::FileWrite(args) => EditCommand::Write(args),
        Command::FileEdit(args) => EditCommand::Replace(args),
        Command::FilePatch(args) => EditCommand::Patch(args),
        Command::FileMove(args) => EditCommand::Move(args),
        Command::FileDelete(args) => EditCommand::Delete(args),
        Command::SceneCreate(args) => EditCommand::CreateScene(args),
        Command::EntityCreate(args) => EditCommand::Scene(SceneCommand::CreateEntity(args)),
        Command::EntitySet(args) => EditCommand::Scene(SceneCommand::SetField(args)),
        Command::EntityRename(args) => EditCommand::Scene(SceneCommand::RenameEntity(args)),
        Command::EntityReparent(args) => EditCommand::Scene(SceneCommand::ReparentEntity(args)),
        Command::EntityDelete(args) => EditCommand::Scene(SceneCommand::DeleteEntity(args)),
        Command::ComponentAdd(args) => EditCommand::Scene(SceneCommand::AddComponent(args)),
        Command::ComponentRemove(args) => EditCommand::Scene(SceneCommand::RemoveComponent(args)),
    };
    Ok(StepKind::Edit(vec![NamedEdit {
        name: command.name(),
        command: edit,
    }]))
}

fn run_edit_batch(
    context: &CommandContext,
    turn: &mut Turn,
    batch: &[NamedEdit],
    first_index: usize,
) -> Result<()> {
    // The scenes are listed here, because history is locked while the batch runs.
    let mut scenes = Vec::new();
    if batch.iter().any(|edit| edit.command.targets_main_scene()) {
        let listed = context.project.list_scenes(context.branch);
        scenes = listed.map_err(|error| error.at_command_index(first_index))?;
    }
    let mask = context.secrets.get_mask();
    let mut editor = Editor {
        permissions: context.permissions,
        mask: &mask,
        configured_main_scene: context.config.main_scene.as_deref(),
        scenes,
    };

    let current_name = Cell::new("");
    let check_write = |path: &_| {
        // The disk does not show staged changes, so a `.git` directory may be about to be a file.
        context.permissions.check_unprotected(path, || false)?;
        context.permissions.check_write(path, current_name.get())
    };
    let outcome = turn.edit(&check_write, |staging| {
        for (edit, index) in batch.iter().zip(first_index..) {
            current_name.set(edit.name);
            let result = editor.run_command(staging, edit.name, edit.command);
            context
                .operation
                .record_result(result.map_err(|error| error.at_command_index(index))?);
        }
        Ok(())
    });
    outcome.map_err(|error| suggest_equivalent_path(context, batch, convert_write_error(error)))
}

/// A change is never redirected to another name, but the error names the file that was meant.
fn suggest_equivalent_path(context: &CommandContext, batch: &[NamedEdit], error: Error) -> Error {
    if error.code != Code::NoSuchFile {
        return error;
    }
    for path in batch
        .iter()
        .filter_map(|edit| edit.command.get_existing_path())
    {
        if let Some(equivalent) = find_equivalent_path(context.project, context.branch, path)
            && !path.ends_with(&equivalent)
        {
            let escaped = equivalent.escape_default();
            return error.with_hint(format!(
                "Use the stored name, `{equivalent}`, which with escapes is `{escaped}`"
            ));
        }
    }
    error
}

/// Bounds the response of a turn with thousands of commands. The latest output is kept.
fn limit_total_output(results: &mut [CommandResult]) {
    let mut total_bytes = 0;
    for result in results.iter_mut().rev() {
        let size = result.get_output_size();
        total_bytes += size;
        if size > 0 && total_bytes > MAX_OUTPUT_BYTES {
            result.clear_output();
        }
    }
}

/// Rolls back a turn that failed with `error`, and adds to `error` what ran and what was kept.
fn rollback_turn(turn: Turn, mut error: Error, results: Vec<CommandResult>) -> Error {
    let has_results = !results.is_empty();
    if has_results {
        error.details.ran = Some(results);
    }
    let remainder = match turn.rollback() {
        Ok(remainder) => remainder,
        Err(rollback_error) => {
            let cause = Error::from(rollback_error).message;
            error.message += &format!("; the turn's changes could not be rolled back: {cause}");
            return error;
        }
    };
    if let Some(undo) = remainder.undo {
        error.message += &format!("; the turn was rolled back in {undo}, which can be reverted");
        error.details.undo = Some(undo);
    }
    if !remainder.paths.is_empty() {
        let paths = pluralize(remainder.paths.len(), "path");
        error.message +=
            &format!("; the changes to {paths} were kept, since others may have made them");
        error.hint.push(
            ". Before you run its earlier commands again, inspect the `kept` paths, or revert \
             `transaction`",
        );
        error.details.kept = Some(remainder.paths);
        error.details.transaction = remainder.transaction;
    } else if has_results {
        error.hint.push(
            ". Then send the whole turn again: the changes of its earlier commands are rolled back",
        );
    }
    error
}
