//! Runs one job within a turn: runs the process confined, and records what it changes.

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use ara_history::{Turn, WorktreeSnapshot};
use ara_proto::command::process::{ProcessResult, ProcessStatus, Run};
use ara_proto::{Code, Error, Reference, Result, ResultExt, hint, limits};
use ara_sandbox::{Policy, Program, Sandbox, WriteLogging};

use super::context::CommandContext;
use super::denial::DenialAnalyzer;
use super::effects::list_irreversible_effects;
use super::job::Job;
use super::policy::PolicyBuilder;
use super::recording::Recording;
use super::restore_protected::restore_protected_paths;
use super::write_log::WriteLogMode;
use super::write_reports::TAG_VARIABLE;
use super::write_set::WriteSet;
use super::{Shell, convert_sandbox_error};
use crate::machine::Machine;
use crate::process::{ProcessIo, SpawnedProcess};
use crate::threads::spawn_thread;

const SPAWN_FAILURE: &str = "the command could not be started";

impl Shell {
    /// Runs `job` on the caller's machine, after the machine's setup script if that is due.
    pub fn run_job(
        &self,
        context: &CommandContext,
        turn: &mut Turn,
        job: &Job,
    ) -> Result<ProcessResult> {
        let Some(machine_id) = &context.caller.machine else {
            return Err(Error::new(
                Code::Internal,
                "a turn that starts a process must have a `machine`",
            ));
        };
        let machine = context.machines.get_or_load(machine_id);
        let checkpoint = turn.get_checkpoint().clone();
        machine.ensure_setup(&context.project.history, &checkpoint, |script| {
            let setup_job = Job {
                command_name: job.command_name,
                run: Run {
                    command: script.to_owned(),
                    ..Run::default()
                },
                timeout: Some(limits::DEFAULT_TIMEOUT),
            };
            let result = self.execute(context, turn, &machine, &setup_job)?;
            if result.status != ProcessStatus::Exited || result.exit_code != Some(0) {
                return Err(setup_failed_error(result));
            }
            Ok(turn.has_command_changes()?)
        })?;
        self.execute(context, turn, &machine, job)
    }

    fn execute(
        &self,
        context: &CommandContext,
        turn: &mut Turn,
        machine: &Arc<Machine>,
        job: &Job,
    ) -> Result<ProcessResult> {
        let run = &job.run;
        context.processes.check_capacity(context.caller.session())?;
        let sandbox = self.get_sandbox()?;
        let level = sandbox.level();
        let root =
            ara_sandbox::resolve_symlinks(&context.project.history.get_directory(context.branch)?);
        let working_directory = resolve_working_directory(context, &root, run)?;
        let write_set = WriteSet::new(context, root, job)?;
        let loopback = machine
            .get_or_open_loopback(&sandbox)
            .map_err(convert_sandbox_error)?;
        let previous_request_count = loopback.get_allowed_request_count();

        let _log_guard = self.new_repository_log.retain_entries()?;
        let history = &context.project.history;
        let mode = self.get_write_log_mode(&sandbox, history);
        let mut recording = Recording::begin(history, turn, &write_set, mode)?;
        let excluded_paths = std::mem::take(&mut recording.excluded_paths);
        let has_complete_log = recording.has_complete_log();
        let created_paths = write_set.create_missing_paths(&mut recording)?;
        if run.background {
            recording.detach_from_scans(turn, &write_set.root, mode, created_paths.iter())?;
        }
        let environment = self.get_environment();
        let policy_builder = PolicyBuilder {
            context,
            environment,
            cached_repositories: &self.cached_repositories,
            new_repository_log: self.new_repository_log.path(),
            scratch_directory: &machine.scratch_directory,
            write_set: &write_set,
            excluded_paths: &excluded_paths,
            level,
            is_background: run.background,
        };
        let mut policy = policy_builder.build();
        policy.write_logging = recording.write_logging.take();
        let mut program = Program {
            shell: environment.bash.clone(),
            script: run.command.clone(),
            cwd: working_directory.clone(),
            env: environment.build_command_variables(context, machine, run)?,
            tty: run.tty,
            // Tools such as `rg` read a pipe instead of the working directory, even an empty one.
            has_null_stdin: run.stdin.is_none() && !run.tty && !run.background,
            allow_orphans: run.background,
        };
        if let WriteLogMode::Partial(reader) = mode
            && let Some(WriteLogging::Reports { tag, .. }) = &policy.write_logging
            && reader.is_replay()
        {
            program.env.insert(TAG_VARIABLE.to_owned(), tag.clone());
        }
        let ref_snapshot = match &write_set.worktree {
            Some(_) if write_set.is_whole_tree => {
                WorktreeSnapshot::take(&context.project.history, &write_set.root)?
            }
            _ => None,
        };

        let launch = Launch {
            context,
            job,
            machine,
            sandbox: &sandbox,
            policy: &policy,
        };
        let outcome = launch.spawn_and_wait(turn, program, &mut recording);
        let write_denials = recording.join_thread();
        if !run.background {
            created_paths.remove_unused(&write_set.root, &mut recording);
        }

        // The recording must end even if the process could not be started.
        recording.finish()?;
        turn.end_command()?;
        let mut result = outcome?;
        result.denials.extend(write_denials);
        if let Some(note) = find_usage_note(context, run) {
            result.note = Some(note.to_owned());
        }
        let analyzer = DenialAnalyzer {
            context,
            run,
            policy: &policy,
            excluded_paths: &excluded_paths,
            root: &write_set.root,
            working_directory: &working_directory,
        };
        result
            .denials
            .extend(analyzer.find_denials(&result, loopback.take_denied_hosts()));
        let is_enforced = policy
            .build_enforcement_check(level)
            .map_err(convert_sandbox_error)?;
        result.denials.extend(restore_protected_paths(
            context,
            turn,
            job.command_name,
            &write_set,
            &is_enforced,
        )?);

        let has_used_proxy = loopback.get_allowed_request_count() > previous_request_count;
        let effects = list_irreversible_effects(
            context,
            run,
            has_used_proxy,
            &write_set,
            &excluded_paths,
            level,
            has_complete_log,
        );
        if let Some(snapshot) = ref_snapshot {
            turn.record_worktree_changes(snapshot)?;
        }
        let mask = context.secrets.get_mask();
        for effect in effects {
            turn.record_irreversible_effect(mask.mask_text(effect.what), effect.reason)?;
        }
        Ok(result)
    }
}

/// Converts an error from writing to a turn. History does not know the name of the parameter that
/// made a path's revision stale.
pub fn convert_write_error(error: ara_history::Error) -> Error {
    // A concurrent save has the same error code, but is not caused by that parameter.
    if matches!(error, ara_history::Error::StaleRevision { .. }) {
        return Error::from(error).at_parameter("ifRevision");
    }
    error.into()
}

/// A job that is ready to start.
struct Launch<'a> {
    context: &'a CommandContext<'a>,
    job: &'a Job,
    machine: &'a Arc<Machine>,
    sandbox: &'a Arc<Sandbox>,
    policy: &'a Policy,
}

impl Launch<'_> {
    /// Starts the process and, unless it runs in the background, waits for it to exit.
    fn spawn_and_wait(
        &self,
        turn: &mut Turn,
        program: Program,
        recording: &mut Recording,
    ) -> Result<ProcessResult> {
        let context = self.context;
        if context.operation.is_interrupted() {
            return Ok(ProcessResult {
                status: ProcessStatus::Interrupted,
                ..ProcessResult::default()
            });
        }
        let machine_guard = self.machine.begin_process()?;
        let loopback = self
            .machine
            .get_or_open_loopback(self.sandbox)
            .with_code(Code::Io, SPAWN_FAILURE)?;
        // The thread is spawned first, so that no process is left without an I/O loop.
        let background_thread = if self.job.run.background {
            Some(spawn_io_thread()?)
        } else {
            None
        };
        recording.start_thread()?;
        let mut child = self
            .sandbox
            .spawn(program, self.policy, &loopback)
            .with_code(Code::Io, SPAWN_FAILURE)?;
        recording.serve(child.write_log.take());
        let mut process_io = context.processes.register(SpawnedProcess {
            child,
            run: &self.job.run,
            timeout: self.job.timeout,
            session: context.caller.session().clone(),
            branch: context.branch.cloned(),
            machine_guard,
            loopback,
        })?;

        let process = Arc::clone(&process_io.process);
        context.operation.set_current_process(&process);
        let record_result = turn.record_process(process.id.clone());
        if record_result.is_err() {
            // An undo could not find this process. Its I/O loop must still run, to observe its
            // exit.
            process.interrupt();
        }
        let Some(background_thread) = background_thread else {
            process_io.run_to_exit();
            record_result?;
            return Ok(process.get_result());
        };
        let mut recording = recording.take();
        process_io.set_exit_handler(Box::new(move || {
            if let Err(error) = recording.finish() {
                tracing::warn!(error = %error.message, "cannot record a background command's writes");
            }
        }));
        // The thread is blocked on the receiver, so the send cannot fail.
        let _ = background_thread.send(process_io);
        record_result?;
        Ok(ProcessResult {
            status: ProcessStatus::Running,
            exit_code: None,
            ..process.get_result()
        })
    }
}

/// Spawns a thread that runs the I/O loop sent to it, or exits if the sender is dropped.
fn spawn_io_thread() -> Result<mpsc::Sender<ProcessIo>> {
    let (sender, receiver) = mpsc::channel::<ProcessIo>();
    spawn_thread(move || {
        if let Ok(process_io) = receiver.recv() {
            process_io.run_to_exit();
        }
    })?;
    Ok(sender)
}

fn resolve_working_directory(context: &CommandContext, root: &Path, run: &Run) -> Result<PathBuf> {
    let cwd = run.cwd.as_deref().unwrap_or_default();
    if cwd.is_empty() {
        return Ok(root.to_owned());
    }
    let path = context
        .project
        .history
        .resolve_path(context.branch, cwd)
        .map_err(|error| Error::from(error).at_argument("cwd"))?;
    let directory = root.join(path.as_path());
    if !directory.is_dir() {
        return Err(
            Error::new(Code::NoSuchFile, format!("there is no directory `{path}`"))
                .at_argument("cwd"),
        );
    }
    Ok(directory)
}

/// Returns a warning if the command line suggests a common mistake.
fn find_usage_note(context: &CommandContext, run: &Run) -> Option<&'static str> {
    let mut words = run.command.split([' ', ';', '&', '(', '\n']);
    if run.background && context.caller.is_agent() && words.any(|word| word == "git") {
        return Some(
            "In the background, git can only read. Commit in the foreground, with `wait` if it \
             is slow",
        );
    }
    if context.branch.is_some()
        && run
            .command
            .contains(&*context.workspace().root.to_string_lossy())
    {
        return Some(
            "The command names the project's own directory, which holds the live files and not \
             this branch's",
        );
    }
    None
}

fn setup_failed_error(result: ProcessResult) -> Error {
    let mut message = match (result.status, result.exit_code) {
        (ProcessStatus::Exited, Some(code)) => format!("the setup script exited with {code}"),
        (status, _) => format!("the setup script was stopped ({status})"),
    };
    if let Some(last_line) = result.stderr.lines().next_back() {
        message += &format!(": {last_line:.300}");
    }
    let mut error = Error::new(Code::SetupFailed, message);
    let missing_scope = result
        .denials
        .iter()
        .find_map(|denial| Some((&denial.what, denial.scope.as_ref()?)));
    if let Some((resource, scope)) = missing_scope {
        error.message += &format!("; it was denied {resource}, since this session lacks `{scope}`");
        error.hint = hint![
            format!("Setup runs with the session's scopes: ask for `{scope}` with "),
            Reference::method("session.request")
        ];
    }
    error.with_details(|details| details.setup = Some(result))
}
