//! Benchmarks history without the worker: `cargo bench -p ara-history -- FILES [TURNS]`.

use std::fs;
use std::path::Path;
use std::time::Instant;

use ara_history::{
    Actor, History, Settings, Turn, TurnOptions, UndoOptions, UndoTarget, WriteCheck,
};
use ara_proto::method::work::Diff;
use ara_proto::{BranchId, Error, OperationId, Result, SessionId};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const ALLOW_ALL: WriteCheck = &|_| Ok(());
const DEFAULT_FILE_COUNT: usize = 5000;
const FILES_PER_DIRECTORY: usize = 8;
const MAX_DEPTH: usize = 8;
/// The number of files that the edit benchmarks cycle through.
const SAMPLE_SIZE: usize = 1000;

/// Writes `file_count` source-like files of 1.8 KiB on average, and returns a sample of their paths.
fn generate_tree(root: &Path, file_count: usize) -> Result<Vec<String>> {
    let mut rng = StdRng::seed_from_u64(1);
    let mut corpus = String::new();
    for _ in 0..200_000 {
        corpus += &format!("w{:x}", rng.random_range(0..400) * 7919);
        corpus += [" ", " ", "(", ";\n"][rng.random_range(0..4)];
    }
    let mut directories = vec![".".to_owned()];
    while directories.len() < file_count / FILES_PER_DIRECTORY {
        let parent = &directories[rng.random_range(0..directories.len())];
        let directory = format!("{parent}/directory{}", directories.len());
        if directory.matches('/').count() <= MAX_DEPTH {
            fs::create_dir(root.join(&directory))?;
            directories.push(directory);
        }
    }
    let mut sample_paths = Vec::new();
    for index in 0..file_count {
        let parent = &directories[rng.random_range(0..directories.len())];
        let path = format!("{parent}/file_{index}.rs");
        let offset = rng.random_range(0..1_000_000);
        let size = 2f64.powf(rng.random_range(7.0..12.9)) as usize;
        fs::write(
            root.join(&path),
            format!("// {index}\n{}\n", &corpus[offset..offset + size]),
        )?;
        if index < SAMPLE_SIZE {
            sample_paths.push(path);
        }
    }
    Ok(sample_paths)
}

/// Calls `action` with each index below `iteration_count`, and prints the median duration.
fn measure_median<T, E: Into<Error>>(
    name: &str,
    iteration_count: usize,
    mut action: impl FnMut(usize) -> Result<T, E>,
) -> Result<()> {
    let mut durations = Vec::new();
    for iteration in 0..iteration_count {
        let started_at = Instant::now();
        action(iteration).map_err(Into::into)?;
        durations.push(started_at.elapsed());
    }
    durations.sort();
    let median_milliseconds = durations[iteration_count / 2].as_secs_f64() * 1000.0;
    println!("{name:<44}{median_milliseconds:>10.3} ms");
    Ok(())
}

struct Benchmark {
    history: History,
    actor: Actor,
    sample_paths: Vec<String>,
}

impl Benchmark {
    /// Runs `action` in a turn with a recorded operation, as the worker does.
    fn run_turn(
        &self,
        branch: Option<BranchId>,
        action: impl FnOnce(&mut Turn) -> Result<()>,
    ) -> Result<()> {
        let operation = OperationId::random();
        self.history.start_operation(&operation)?;
        let actor = Actor {
            operation: Some(operation),
            ..self.actor.clone()
        };
        let options = TurnOptions {
            branch,
            ..TurnOptions::default()
        };
        let mut turn = self.history.begin_turn(&actor, options)?;
        action(&mut turn)?;
        turn.commit(Vec::new(), |response| Ok(serde_json::to_vec(&response)?))?;
        Ok(())
    }

    /// Prepends a line to the sample file that `iteration` selects.
    fn edit_file(&self, branch: Option<BranchId>, iteration: usize) -> Result<()> {
        let sample_path = &self.sample_paths[iteration % self.sample_paths.len()];
        self.run_turn(branch, |turn| {
            Ok(turn.edit(ALLOW_ALL, |staging| {
                let path = staging.resolve_path(sample_path)?;
                let new_line = format!("// {iteration}\n");
                let content = [new_line.as_bytes(), &staging.read_file(&path)?].concat();
                Ok(staging.write_file(&path, content)?)
            })?)
        })
    }

    fn measure_walks(&self, root: &Path) -> Result<()> {
        measure_median("first walk after a restart", 1, |_| self.history.scan())?;
        measure_median("walk", 9, |_| self.history.scan())?;
        measure_median(
            "turn around a command that writes one file",
            9,
            |iteration| {
                self.run_turn(None, |turn| {
                    turn.begin_command(None)?;
                    Ok(fs::write(root.join(&self.sample_paths[iteration]), "new")?)
                })
            },
        )?;
        measure_median("list of scenes", 9, |_| self.history.list_scenes(None))
    }

    fn measure_short_calls(&self) -> Result<()> {
        let Self { history, actor, .. } = self;
        measure_median("edit", 300, |iteration| self.edit_file(None, iteration))?;
        measure_median("checkpoint", 300, |_| {
            history.create_checkpoint(actor, None)
        })?;

        let request = Diff {
            checkpoint: Some(history.create_checkpoint(actor, None)?.id),
            ..Diff::default()
        };
        self.edit_file(None, 0)?;
        measure_median("diff of one file", 300, |_| {
            history.get_diff(&actor.session, &request, &|_| false)
        })?;

        for iteration in 0..100 {
            history.create_checkpoint(actor, None)?;
            self.edit_file(None, iteration)?;
        }
        let undo_target = |target| history.undo(actor, &UndoOptions::new(target), ALLOW_ALL);
        measure_median("undo of one file", 100, |_| undo_target(UndoTarget::Undo))?;
        measure_median(
            "checkpoint, edit and rollback",
            300,
            |iteration| -> Result<_> {
                let checkpoint = history.create_checkpoint(actor, None)?.id;
                self.edit_file(None, iteration)?;
                Ok(undo_target(UndoTarget::Rollback(Some(checkpoint)))?)
            },
        )
    }

    fn measure_branches(&self) -> Result<()> {
        let mut branch = None;
        measure_median("branch with its first edit", 9, |iteration| {
            branch = Some(self.history.open_branch(&self.actor, None)?.branch);
            self.edit_file(branch.clone(), iteration)
        })?;
        measure_median("branch directory", 1, |_| {
            self.history.get_directory(branch.as_ref())
        })
    }
}

/// Prints the peak resident set size, on Linux only.
fn print_peak_memory() {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    if let Some(line) = status.lines().find(|line| line.starts_with("VmHWM")) {
        println!("{line}");
    }
}

fn main() -> Result<()> {
    let mut numeric_arguments = std::env::args().filter_map(|argument| argument.parse().ok());
    let file_count = numeric_arguments.next().unwrap_or(DEFAULT_FILE_COUNT);
    let extra_turn_count = numeric_arguments.next();

    let home = tempfile::tempdir()?;
    let root = home.path().join("root");
    fs::create_dir(&root)?;
    let sample_paths = generate_tree(&root, file_count)?;
    rustix::fs::sync();
    let open_history = || {
        History::open(
            &root,
            &home.path().join("state"),
            &home.path().join("branches"),
            Settings::default(),
        )
    };
    measure_median("first snapshot", 1, |_| open_history()?.scan())?;

    let benchmark = Benchmark {
        history: open_history()?,
        actor: Actor {
            session: SessionId::random(),
            author: "agent:bench".parse()?,
            operation: None,
        },
        sample_paths,
    };
    let timeline = benchmark
        .history
        .get_timeline(&benchmark.actor.session, None)?;
    println!(
        "{:<44}{:>10} MiB",
        "snapshot size",
        timeline.history_bytes >> 20
    );
    benchmark.measure_walks(&root)?;
    benchmark.measure_short_calls()?;
    if let Some(turn_count) = extra_turn_count {
        let name = format!("each of {turn_count} more turns");
        measure_median(&name, turn_count, |iteration| {
            benchmark.edit_file(None, iteration)
        })?;
        benchmark.measure_short_calls()?;
    }
    print_peak_memory();
    benchmark.measure_branches()
}
