//! An I/O error, a kill or a concurrent save at each step that modifies the disk.

use std::assert_matches;
use std::cell::Cell;
use std::cmp::Ordering;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use ara_proto::method::work::TurnState;
use ara_proto::{Code, OperationId, Result};
use rustix::io::Errno;
use rustix::process::{Signal, getpid, kill_process};
use serde::{Deserialize, Serialize};

use super::harness::*;
use crate::{Actor, RelPath, StagingArea, fault};

const INITIAL_FILES: &str =
    "mkdir -p old/deep; echo x > old/deep/x; echo plain > plain; echo run > run.sh; ln -s plain link
     printf '1\\n2\\n3\\n' > shared; echo mine > mine";
const COMMAND_SCRIPT: &str = "rm -r old; echo new > plain";

/// Holds a child process's workload, fault step and project home, as JSON.
const CHILD_ARGUMENTS_VARIABLE: &str = "ARA_CRASH_TEST_CHILD";

#[derive(Clone, Debug)]
enum Fault {
    /// Only the chosen step fails.
    TransientError,
    /// The chosen step and all later steps fail.
    DiskFull,
    Kill,
    /// A person runs `script` just before the chosen step.
    ConcurrentSave {
        directory: PathBuf,
        script: String,
    },
}

impl Fault {
    /// Acts on one step. `position` compares that step with the chosen one.
    fn trigger(&self, position: Ordering) -> io::Result<()> {
        match (self, position) {
            (Self::TransientError, Ordering::Equal) => return Err(Errno::IO.into()),
            (Self::DiskFull, Ordering::Equal | Ordering::Greater) => {
                return Err(Errno::NOSPC.into());
            }
            (Self::Kill, Ordering::Equal) => kill_process(getpid(), Signal::KILL)?,
            (Self::ConcurrentSave { directory, script }, Ordering::Equal) => {
                run_shell(directory, script);
            }
            _ => {}
        }
        Ok(())
    }
}

/// Runs `action` with `fault` at its step `fault_step`. Returns `None` if it has too few steps.
fn run_with_fault<T>(fault: Fault, fault_step: u32, action: impl FnOnce() -> T) -> Option<T> {
    let step_count = Rc::new(Cell::new(0));
    let hook_step_count = Rc::clone(&step_count);
    fault::set_hook(Some(Box::new(move || {
        let step = hook_step_count.get();
        hook_step_count.set(step + 1);
        fault.trigger(step.cmp(&fault_step))
    })));
    let output = action();
    fault::set_hook(None);
    if step_count.get() <= fault_step {
        return None;
    }
    Some(output)
}

/// An operation that modifies the project.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Workload {
    Edit,
    Command,
    Rollback,
    Submit,
}

impl Workload {
    /// Returns a project with a committed turn and an external edit, ready for this workload.
    fn prepare(self) -> Project {
        let project = Project::new(INITIAL_FILES);
        let actor = create_fixed_actor();
        project.replace_text(&actor, "shared", "1", "one");
        match self {
            Self::Edit | Self::Command => {}
            Self::Rollback => {
                project.try_edit(&actor, None, stage_varied_edits).unwrap();
            }
            Self::Submit => {
                let branch = project.create_branch(&actor);
                project
                    .try_edit(&actor, Some(&branch), stage_varied_edits)
                    .unwrap();
            }
        }
        project.run_shell("echo person >> shared");
        project
    }

    fn run(self, project: &Project) -> Result<()> {
        let actor = Actor {
            operation: Some(get_operation_id()),
            ..create_fixed_actor()
        };
        project.start_operation(&get_operation_id())?;
        match self {
            Self::Edit => {
                project.try_edit(&actor, None, stage_varied_edits)?;
            }
            Self::Command => {
                project.try_run_command(&actor, None, COMMAND_SCRIPT)?;
            }
            Self::Rollback => {
                project.rollback(&actor)?;
            }
            Self::Submit => {
                let timeline = project.get_timeline(&actor.session, None)?;
                project.submit(&actor, &timeline.branches[0])?;
            }
        }
        Ok(())
    }
}

/// Returns an actor whose session is the same in a child process.
fn create_fixed_actor() -> Actor {
    Actor {
        session: "ses_crash".parse().unwrap(),
        ..create_agent("a")
    }
}

fn get_operation_id() -> OperationId {
    "op_work".parse().unwrap()
}

/// Stages a change of content, of path, of kind and of mode.
fn stage_varied_edits(staging: &mut StagingArea) -> Result<()> {
    stage_replace(staging, "shared", "2", "two")?;
    stage_rename(staging, "old", "new/moved")?;
    stage_remove(staging, "plain")?;
    stage_write(staging, "plain/child", "y")?;
    stage_rename(staging, "link", "old")?;
    Ok(staging.set_mode(&RelPath::new("run.sh"), 0o755)?)
}

/// Asserts that each workload takes full effect or none, and can be rolled back, whichever step
/// has a fault. `run_faulty` runs a workload with a fault at a step, and returns whether it was reached.
fn assert_atomic_at_every_step(run_faulty: impl Fn(&mut Project, Workload, u32) -> bool) {
    let actor = create_fixed_actor();
    for workload in [
        Workload::Edit,
        Workload::Command,
        Workload::Rollback,
        Workload::Submit,
    ] {
        let reference = workload.prepare();
        let before = reference.take_snapshot();
        workload.run(&reference).unwrap();
        let after = reference.take_snapshot();
        reference.rollback(&actor).unwrap();
        let rolled_back = reference.take_snapshot();
        assert_ne!(before, after);
        assert_eq!(rolled_back[Path::new("shared")], "644 1\n2\n3\nperson\n");

        for step in 0.. {
            let mut project = workload.prepare();
            if !run_faulty(&mut project, workload, step) {
                assert!(step > 5, "{workload:?} has only {step} steps");
                break;
            }
            let outcome = project.get_operation_outcome(&get_operation_id()).unwrap();
            let actual = project.take_snapshot();
            // An interrupted command keeps its changes, as unsure changes of its turn.
            let is_command_kept = workload == Workload::Command && actual == after;
            let expected = if matches!(outcome, Some(Ok(_))) || is_command_kept {
                &after
            } else {
                &before
            };
            assert_eq!(&actual, expected, "{workload:?}, step {step}");
            if is_command_kept {
                project.undo_including_unsure(&actor, ROLLBACK_ALL).unwrap();
            } else {
                project.rollback(&actor).unwrap();
            }
            assert_eq!(
                project.take_snapshot(),
                rolled_back,
                "{workload:?}, step {step}, rolled back"
            );
        }
    }
}

fn assert_atomic_with_error(fault: Fault, expected_code: Code) {
    assert_atomic_at_every_step(|project, workload, step| {
        let result = run_with_fault(fault.clone(), step, || workload.run(project));
        if let Some(Err(error)) = &result {
            assert_eq!(error.code, expected_code, "{error}");
        }
        project.flush().unwrap();
        result.is_some()
    });
}

/// Closes `project`, and runs `workload` in a child process that is killed at `step`. Returns
/// whether the step was reached.
fn run_in_killed_child(project: &mut Project, workload: Workload, step: u32) -> bool {
    project.close();
    let arguments = serde_json::to_string(&(workload, step, &project.home)).unwrap();
    let output = Command::new(std::env::current_exe().unwrap())
        .arg("kill_at_any_step_is_atomic")
        .env(CHILD_ARGUMENTS_VARIABLE, arguments)
        .output()
        .unwrap();
    let was_killed = output.status.signal().is_some();
    assert!(was_killed || output.status.success(), "{output:?}");
    was_killed
}

#[test]
fn transient_error_at_any_step_is_atomic() {
    assert_atomic_with_error(Fault::TransientError, Code::Io);
}

#[test]
fn full_disk_at_any_step_is_atomic() {
    assert_atomic_with_error(Fault::DiskFull, Code::DiskLow);
}

/// This test is also the entry point of the child process of [`run_in_killed_child`].
#[test]
fn kill_at_any_step_is_atomic() {
    if let Ok(arguments) = std::env::var(CHILD_ARGUMENTS_VARIABLE) {
        let (workload, step, home): (Workload, u32, PathBuf) =
            serde_json::from_str(&arguments).unwrap();
        let project = Project::open(&home);
        run_with_fault(Fault::Kill, step, || workload.run(&project).unwrap());
        return;
    }
    assert_atomic_at_every_step(|project, workload, step| {
        let was_killed = run_in_killed_child(project, workload, step);
        project.reopen();
        was_killed
    });
}

/// Asserts that `script`, which saves `path`, survives at each step of a rollback. `before_rollback`
/// runs between the turn and its rollback.
fn assert_save_survives_rollback(path: &str, script: &str, before_rollback: fn()) {
    let actor = create_fixed_actor();
    for step in 0.. {
        let project = Project::new("echo 1 > edited; echo 1 > deleted");
        let edit_result = project.try_edit(&actor, None, |staging| {
            stage_write(staging, "edited", "2\n")?;
            stage_write(staging, "added", "2\n")?;
            stage_remove(staging, "deleted")
        });
        edit_result.unwrap();
        before_rollback();
        let fault = Fault::ConcurrentSave {
            directory: project.root.clone(),
            script: script.to_owned(),
        };
        let Some(result) = run_with_fault(fault, step, || project.rollback(&actor)) else {
            assert!(step > 5, "the rollback has only {step} steps");
            break;
        };
        assert_eq!(project.read_text(path), "saved\n", "{script}, step {step}");
        assert!(!project.run_shell("ls -A").contains("tmp"));
        if let Err(error) = result {
            assert_matches!(error.code, Code::UndoConflict | Code::StaleRevision);
        }
    }
}

#[test]
fn save_at_any_step_of_a_rollback_is_kept() {
    for path in ["edited", "added", "deleted"] {
        for script in [
            format!("echo saved > {path}"),
            format!("echo saved > ../new; mv ../new {path}"),
        ] {
            // A file that has just changed is verified by its content, and an older one by `stat`.
            assert_save_survives_rollback(path, &script, || {});
            assert_save_survives_rollback(path, &script, wait_for_newer_timestamps);
        }
    }
}

#[test]
fn recovery_keeps_external_edits_made_after_the_crash() {
    for step in 0.. {
        let mut project = Workload::Edit.prepare();
        if !run_in_killed_child(&mut project, Workload::Edit, step) {
            assert!(step > 5, "the edit has only {step} steps");
            break;
        }
        project.run_shell("echo later >> shared; if [ -d new ]; then echo mine > new/mine; fi");
        let text_before = project.read_text("shared");
        let had_new_directory = project.root.join("new").exists();
        project.reopen();
        let allowed_texts = [text_before.replace("two", "2"), text_before];
        assert!(
            allowed_texts.contains(&project.read_text("shared")),
            "step {step}"
        );
        assert_eq!(
            project.root.join("new/mine").exists(),
            had_new_directory,
            "step {step}"
        );
        assert_eq!(project.read_text("old/deep/x"), "x\n", "step {step}");
    }
}

#[test]
fn recovery_completes_the_interrupted_rollback_of_a_failed_turn() {
    let actor = create_fixed_actor();
    for step in 0.. {
        let mut project = Project::new(INITIAL_FILES);
        let before = project.take_snapshot();
        let mut turn = project.start_command(&actor);
        project.run_shell(COMMAND_SCRIPT);
        turn.end_command().unwrap();
        let faulty_result = run_with_fault(Fault::DiskFull, step, || turn.rollback());
        project.reopen();
        assert_eq!(project.take_snapshot(), before, "step {step}");
        assert_eq!(project.list_changes(&actor), [], "step {step}");
        if faulty_result.is_none() {
            break;
        }
    }
}

#[test]
fn interrupted_turn_keeps_only_its_command_changes_as_unsure() {
    let mut project = Project::new("echo 1 > a");
    let actor = create_agent("a");
    let mut turn = project.start_turn(&actor);
    turn.edit(ALLOW_ALL, |staging| stage_write(staging, "b", "edit"))
        .unwrap();
    turn.begin_command(None).unwrap();
    project.run_shell("echo 2 > a");
    // Simulate a crash: nothing that the turn's destructor writes reaches the disk.
    run_with_fault(Fault::DiskFull, 0, || drop(turn));
    project.reopen();
    assert_eq!(
        summarize_changes(&project.list_changes(&actor)),
        ["modified a?"]
    );
    assert_eq!(project.read_text("a"), "2\n");
    assert!(!project.root.join("b").exists());
    assert_eq!(
        project.get_timeline(&actor.session, None).unwrap().turns[0].state,
        TurnState::Interrupted
    );
}

#[test]
fn completed_operation_returns_its_recorded_response_after_a_restart() {
    let mut project = Project::new("");
    let id = OperationId::random();
    assert_matches!(project.start_operation(&id), Ok(None));
    let actor = Actor {
        operation: Some(id.clone()),
        ..create_agent("a")
    };
    let response = project.write_file(&actor, "a", "1");
    project.reopen();
    let outcome = project.start_operation(&id).unwrap().unwrap();
    assert_eq!(outcome.unwrap(), serde_json::to_vec(&response).unwrap());
}

#[test]
fn unfinished_operation_is_interrupted_after_a_restart() {
    let mut project = Project::new("");
    let id = OperationId::random();
    assert_matches!(project.start_operation(&id), Ok(None));
    project.reopen();
    let outcome = project.start_operation(&id).unwrap().unwrap();
    assert_eq!(expect_error_code(outcome), Code::Interrupted);
}
