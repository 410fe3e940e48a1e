//! A model-based test: three agents and a person take random actions, and after each one the files
//! must match the model in [`tree`]. `ARA_MODEL_STEPS` sets the total number of actions.

mod tree;

use std::collections::BTreeMap;

use ara_proto::{CheckpointId, Code, Result, TransactionId};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use self::tree::{
    Delta, Node, PATHS, Tree, apply_deltas, diff_trees, format_content, get_parent, set_node,
    to_snapshot,
};
use super::harness::*;
use crate::file_state::FileState;
use crate::{Actor, RelPath, StagingArea, UndoTarget};

const DEFAULT_STEP_COUNT: usize = 1200;
const STEPS_PER_SEED: usize = 200;
/// A simulation mostly waits for shells and syncs, so there are more threads than cores.
const THREAD_COUNT: usize = 6;

/// How a turn changes files.
#[derive(Clone, Copy, PartialEq)]
enum EditMethod {
    /// Through the staging area, which creates no symlinks and no empty directories.
    Structured,
    Shell,
}

#[derive(Clone, Copy, PartialEq)]
enum TurnStatus {
    Applied,
    Undone,
}

impl TurnStatus {
    fn opposite(self) -> Self {
        match self {
            Self::Applied => Self::Undone,
            Self::Undone => Self::Applied,
        }
    }
}

/// A status for each of some turns, by index in [`Simulation::turns`].
type StatusChanges = BTreeMap<usize, TurnStatus>;

struct RecordedTurn {
    id: TransactionId,
    deltas: Vec<Delta>,
    status: TurnStatus,
}

/// A turn, rollback or revert by one agent.
struct LoggedAction {
    /// The checkpoint just before the action.
    checkpoint: CheckpointId,
    status_changes: StatusChanges,
}

struct Simulation {
    project: Project,
    rng: StdRng,
    expected_tree: Tree,
    actors: [Actor; 3],
    /// The actions of each of `actors`, oldest first.
    action_logs: [Vec<LoggedAction>; 3],
    turns: Vec<RecordedTurn>,
    /// The last value written, so that each write is unique.
    last_value: u32,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        Self {
            project: Project::new(""),
            rng: StdRng::seed_from_u64(seed),
            expected_tree: Tree::new(),
            actors: ["a", "b", "c"].map(create_agent),
            action_logs: Default::default(),
            turns: Vec::new(),
            last_value: 0,
        }
    }

    fn assert_matches_model(&self) {
        assert_eq!(
            self.project.take_snapshot(),
            to_snapshot(&self.expected_tree)
        );
    }

    fn take_random_action(&mut self) {
        let actor_index = self.rng.random_range(0..self.actors.len());
        match self.rng.random_range(0..100) {
            0..30 => self.run_turn(actor_index, EditMethod::Structured),
            30..45 => self.run_turn(actor_index, EditMethod::Shell),
            45..55 => self.edit_externally(),
            55..60 => self.run_failing_turn(actor_index),
            60..85 if !self.action_logs[actor_index].is_empty() => {
                self.roll_back_recent_actions(actor_index)
            }
            85..99 if !self.turns.is_empty() => self.revert_recent_turn(actor_index),
            99 => self.project.reopen(),
            _ => {}
        }
    }

    /// Returns the expected tree with a few random changes that `method` can make.
    fn generate_tree(&mut self, method: EditMethod) -> Tree {
        let mut tree = self.expected_tree.clone();
        let uses_shell = method == EditMethod::Shell;
        for _ in 0..self.rng.random_range(1..4) {
            self.last_value += 1;
            let path = *PATHS.choose(&mut self.rng).unwrap();
            let node = match (tree.get(path).copied(), self.rng.random_range(0..12)) {
                (Some(_), 0) => None,
                (_, 1) if uses_shell => Some(Node::Symlink(self.last_value)),
                (_, 2) if uses_shell && !path.contains('.') => Some(Node::Directory),
                (Some(Node::File { values, mode }), 3) => Some(Node::File {
                    values,
                    mode: mode ^ 0o111,
                }),
                (Some(Node::File { mut values, mode }), choice) => {
                    values[choice % 3] = self.last_value;
                    Some(Node::File { values, mode })
                }
                (Some(Node::Directory), 4..) => continue,
                _ => Some(Node::File {
                    values: [self.last_value; 3],
                    mode: 0o644,
                }),
            };
            if node != Some(Node::Directory) {
                tree.retain(|other_path, _| !other_path.starts_with(&format!("{path}/")));
            }
            for parent in std::iter::successors(get_parent(path), |child| get_parent(child)) {
                tree.insert(parent, Node::Directory);
            }
            set_node(&mut tree, path, node);
        }
        tree
    }

    fn edit_externally(&mut self) {
        let new_tree = self.generate_tree(EditMethod::Shell);
        self.project
            .run_shell(&build_script(&diff_trees(&self.expected_tree, &new_tree)));
        self.expected_tree = new_tree;
    }

    fn run_turn(&mut self, actor_index: usize, method: EditMethod) {
        let new_tree = self.generate_tree(method);
        let deltas = diff_trees(&self.expected_tree, &new_tree);
        let actor = &self.actors[actor_index];
        let response = match method {
            EditMethod::Structured => self
                .project
                .try_edit(actor, None, |staging| stage_deltas(staging, &deltas))
                .unwrap(),
            EditMethod::Shell if self.rng.random() => self
                .project
                .run_unreported_command(actor, &build_script(&deltas)),
            EditMethod::Shell => self.project.run_command(actor, &build_script(&deltas)),
        };
        assert_eq!(response.transaction.is_none(), deltas.is_empty());
        let Some(id) = response.transaction else {
            return;
        };
        if self.rng.random_ratio(1, 8) {
            self.project
                .undo_including_unsure(actor, UndoTarget::Undo)
                .unwrap();
            self.assert_matches_model();
            self.project
                .undo_including_unsure(actor, UndoTarget::Redo)
                .unwrap();
        }
        self.action_logs[actor_index].push(LoggedAction {
            checkpoint: response.checkpoint,
            status_changes: [(self.turns.len(), TurnStatus::Applied)].into(),
        });
        self.turns.push(RecordedTurn {
            id,
            deltas,
            status: TurnStatus::Applied,
        });
        self.expected_tree = new_tree;
    }

    fn run_failing_turn(&mut self, actor_index: usize) {
        let new_tree = self.generate_tree(EditMethod::Structured);
        let deltas = diff_trees(&self.expected_tree, &new_tree);
        let mut turn = self.project.start_turn(&self.actors[actor_index]);
        turn.edit(ALLOW_ALL, |staging| stage_deltas(staging, &deltas))
            .unwrap();
        assert_eq!(turn.rollback().unwrap().transaction, None);
    }

    fn roll_back_recent_actions(&mut self, actor_index: usize) {
        let log = &self.action_logs[actor_index];
        let actions = &log[log.len().saturating_sub(self.rng.random_range(1..5))..];
        // Each turn returns to the status that it had before the oldest action that changed it.
        let mut status_changes = StatusChanges::new();
        for action in actions.iter().rev() {
            for (turn_index, status) in &action.status_changes {
                status_changes.insert(*turn_index, status.opposite());
            }
        }
        let target = UndoTarget::Rollback(Some(actions[0].checkpoint.clone()));
        self.run_undo(actor_index, target, status_changes);
    }

    fn revert_recent_turn(&mut self, actor_index: usize) {
        let turn_index = self.turns.len().saturating_sub(self.rng.random_range(1..7));
        let target = UndoTarget::Revert(self.turns[turn_index].id.clone());
        self.run_undo(
            actor_index,
            target,
            [(turn_index, TurnStatus::Undone)].into(),
        );
    }

    /// Undoes `target`, which must make `status_changes` unless the model predicts a conflict.
    fn run_undo(
        &mut self,
        actor_index: usize,
        target: UndoTarget,
        mut status_changes: StatusChanges,
    ) {
        status_changes.retain(|turn_index, status| self.turns[*turn_index].status != *status);
        let list_deltas = |new_status: TurnStatus| {
            let changes = status_changes
                .iter()
                .filter(move |(_, status)| **status == new_status);
            changes.flat_map(|(turn_index, _)| self.turns[*turn_index].deltas.clone())
        };
        let mut deltas: Vec<_> = list_deltas(TurnStatus::Undone)
            .rev()
            .map(Delta::inverse)
            .collect();
        deltas.extend(list_deltas(TurnStatus::Applied));
        let predicted_tree = apply_deltas(&self.expected_tree, &deltas);

        let actor = &self.actors[actor_index];
        let checkpoint = self.project.create_checkpoint(actor, None).unwrap().id;
        match (
            self.project.undo_including_unsure(actor, target),
            predicted_tree,
        ) {
            // The files already lacked all of the changes, so the turns keep their status.
            (Ok(response), Some(tree)) if !response.not_undone.is_empty() => {
                assert_eq!(tree, self.expected_tree)
            }
            (Ok(_), Some(tree)) => {
                self.expected_tree = tree;
                for (turn_index, status) in &status_changes {
                    self.turns[*turn_index].status = *status;
                }
                self.action_logs[actor_index].push(LoggedAction {
                    checkpoint,
                    status_changes,
                });
            }
            (Err(error), None) => assert_eq!(error.code, Code::UndoConflict, "{error}"),
            (result, predicted_tree) => panic!(
                "{result:?}\nin {:?}\nbut the model predicts {predicted_tree:?}",
                self.expected_tree
            ),
        }
    }
}

/// Returns a shell script that applies `deltas`.
fn build_script(deltas: &[Delta]) -> String {
    let mut lines = Vec::new();
    for delta in deltas.iter().rev().filter(|delta| delta.requires_removal()) {
        lines.push(format!("rm -rf {}", delta.path));
    }
    for Delta { path, new, .. } in deltas {
        match *new {
            Some(Node::File { values, mode }) => {
                let content = format_content(path, values).replace('\0', "\\000");
                lines.push(format!(
                    "printf '{content}' > {path}; chmod {mode:o} {path}"
                ));
            }
            Some(Node::Symlink(target)) => lines.push(format!("ln -s {target} {path}")),
            Some(Node::Directory) => lines.push(format!("mkdir {path}")),
            None => {}
        }
    }
    lines.join("\n")
}

/// Stages `deltas`, which must create no symlinks.
fn stage_deltas(staging: &mut StagingArea, deltas: &[Delta]) -> Result<()> {
    for delta in deltas.iter().rev().filter(|delta| delta.requires_removal()) {
        stage_remove(staging, delta.path)?;
    }
    for delta in deltas {
        let path = RelPath::new(delta.path);
        match delta.new {
            Some(Node::File { values, mode }) => {
                stage_write(staging, delta.path, &format_content(delta.path, values))?;
                staging.set_mode(&path, mode)?;
            }
            Some(_) => staging.stage(&path, Some(FileState::directory(0o755)))?,
            None => {}
        }
    }
    Ok(())
}

fn run_simulation(seed: u64) {
    println!("{:?} runs seed {seed}", std::thread::current().id());
    let mut simulation = Simulation::new(seed);
    for _ in 0..STEPS_PER_SEED {
        simulation.take_random_action();
        simulation.assert_matches_model();
    }
}

#[test]
fn random_actions_match_the_model() {
    let step_count =
        std::env::var("ARA_MODEL_STEPS").map_or(DEFAULT_STEP_COUNT, |value| value.parse().unwrap());
    let seed_count = step_count.div_ceil(STEPS_PER_SEED);
    std::thread::scope(|scope| {
        for first_seed in 0..THREAD_COUNT {
            scope.spawn(move || {
                for seed in (first_seed..seed_count).step_by(THREAD_COUNT) {
                    run_simulation(seed as u64);
                }
            });
        }
    });
}
