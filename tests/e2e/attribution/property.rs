//! Three agents run random commands and roll them back, beside a person who saves, commits and runs
//! a server. No outside write may be undone unasked.
//!
//! `ARA_OUTSIDE_WRITES` sets the length of a run, and `ARA_SEED` its seed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

const AGENT_COUNT: u64 = 3;
const FILE_COUNT: u32 = 6;
const MIN_ROLLBACKS_PER_AGENT: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Evidence {
    CompleteLog,
    LossyLog,
    Scans,
}

struct Simulation {
    fixture: Fixture,
    evidence: Evidence,
    /// The FIFO from which the worker reads a lossy log.
    report_path: PathBuf,
    is_finished: AtomicBool,
    running_agent_count: AtomicUsize,
    rollback_count: AtomicUsize,
    question_count: AtomicUsize,
}

fn read_setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn run_simulation(evidence: Evidence) {
    let seed = read_setting("ARA_SEED", 1);
    let script = format!(
        "git init -q; mkdir files shared; for owner in person 0 1 2; do seq 5 > shared/$owner
         for index in $(seq {FILE_COUNT}); do echo $owner $index > files/$owner-$index; done; done"
    );
    let mode = if evidence == Evidence::CompleteLog {
        Mode::Log
    } else {
        Mode::Scan
    };
    let mut fixture = Fixture::start(mode, &script);
    let report_path = fixture.device.root_dir.join("reports");
    if evidence == Evidence::LossyLog {
        fixture.run_script("mkfifo ../reports");
        let setting = format!("replay:{}", report_path.display());
        fixture.ara.device.set_env("ARA_WRITE_LOG", setting);
        fixture.ara.start_agent();
    }
    let simulation = &Simulation {
        fixture,
        evidence,
        report_path,
        is_finished: AtomicBool::new(false),
        running_agent_count: AtomicUsize::new(AGENT_COUNT as usize),
        rollback_count: AtomicUsize::new(0),
        question_count: AtomicUsize::new(0),
    };
    let write_count = std::thread::scope(|scope| {
        for agent in 0..AGENT_COUNT {
            scope.spawn(move || {
                simulation.run_agent(agent, StdRng::seed_from_u64(seed * 10 + agent))
            });
        }
        simulation.run_person(StdRng::seed_from_u64(seed * 10 + AGENT_COUNT))
    });
    println!(
        "{evidence:?}, seed {seed}: {write_count} outside writes, none undone; {} of {} rollbacks asked",
        simulation.question_count.load(Relaxed),
        simulation.rollback_count.load(Relaxed),
    );
}

impl Simulation {
    /// Returns the number of writes, each of which has been checked to be still there.
    fn run_person(&self, mut rng: StdRng) -> u64 {
        let _stopper = std::mem::DropGuard::new((), |()| self.is_finished.store(true, Relaxed));
        let fixture = &self.fixture;
        let min_write_count = read_setting("ARA_OUTSIDE_WRITES", 300);
        let mut server_log = File::create(fixture.get_path("server.log")).unwrap();
        let mut expected_files = BTreeMap::from([("server.log".to_owned(), String::new())]);
        let mut shared_lines = BTreeMap::<String, Vec<String>>::new();
        let mut commit_count = 0;
        let mut write_count = 0;
        loop {
            let is_last_check = self.running_agent_count.load(Relaxed) == 0;
            for (path, expected) in &expected_files {
                assert_eq!(&fixture.read_file(path), expected, "`{path}` was undone");
            }
            if is_last_check {
                break;
            }
            write_count += 1;
            if write_count >= min_write_count {
                self.is_finished.store(true, Relaxed);
            }
            let line = format!("write {write_count}\n");
            let path = format!("files/person-{}", rng.random_range(1..=2 * FILE_COUNT));
            match rng.random_range(0..100) {
                0..2 => {
                    fixture.run_script(&format!(
                        "git add files/person-*; {GIT} commit -q --allow-empty -m {write_count}"
                    ));
                    commit_count += 1;
                }
                2..7 if self.evidence == Evidence::CompleteLog => {
                    let path = format!("shared/{}", rng.random_range(0..AGENT_COUNT));
                    let file = File::options().append(true).open(fixture.get_path(&path));
                    file.unwrap().write_all(line.as_bytes()).unwrap();
                    shared_lines.entry(path).or_default().push(line);
                }
                7..30 => {
                    server_log.write_all(line.as_bytes()).unwrap();
                    expected_files
                        .entry("server.log".into())
                        .or_default()
                        .push_str(&line);
                }
                30..65 => {
                    fixture.write_file("files/person.tmp", &line);
                    std::fs::rename(
                        fixture.get_path("files/person.tmp"),
                        fixture.get_path(&path),
                    )
                    .unwrap();
                    expected_files.insert(path, line);
                }
                _ => {
                    fixture.write_file(&path, &line);
                    expected_files.insert(path, line);
                }
            }
            std::thread::sleep(Duration::from_millis(rng.random_range(0..20)));
        }
        for (path, lines) in shared_lines {
            assert_contains_in_order(&fixture.read_file(path), lines);
        }
        let log = fixture.run_script("git log --all --format=%s");
        assert_eq!(log.lines().count(), commit_count, "a commit was undone");
        write_count
    }

    fn run_agent(&self, agent: u64, mut rng: StdRng) {
        let _counter = std::mem::DropGuard::new((), |()| {
            self.running_agent_count.fetch_sub(1, Relaxed);
        });
        let mut rollback_count = 0;
        while rollback_count < MIN_ROLLBACKS_PER_AGENT || !self.is_finished.load(Relaxed) {
            let session = self.fixture.begin_session(&format!("agent{agent}"));
            let before = self.read_own_files(agent);
            let writes_shared_file =
                self.evidence == Evidence::CompleteLog && rng.random_ratio(1, 4);
            let mut script = generate_script(agent, &mut rng);
            if writes_shared_file {
                script = format!("exec 3>> shared/{agent}; echo agent >&3; {script}");
            }
            let tag = session.run_shell_ok(&format!("{script}; printf %s \"$ARA_WRITE_TAG\""));
            let changed_paths = list_differences(&before, &self.read_own_files(agent));
            match self.evidence {
                Evidence::CompleteLog => assert_diff_equals(&session, &changed_paths, &script),
                Evidence::LossyLog => self.send_reports(&tag, &changed_paths, &mut rng),
                Evidence::Scans => {}
            }
            self.roll_back(&session, agent, writes_shared_file);
            assert_same_tree(&self.read_own_files(agent), &before, &script);
            session.call_ok("session.end", json!({}));
            rollback_count += 1;
        }
    }

    /// Rolls back, and answers a question by undoing only the agent's own files.
    fn roll_back(&self, session: &Session, agent: u64, writes_shared_file: bool) {
        self.rollback_count.fetch_add(1, Relaxed);
        let Err(error) = session.call("session.rollback", json!({})) else {
            return;
        };
        self.question_count.fetch_add(1, Relaxed);
        let own_paths: Vec<_> = (1..=FILE_COUNT)
            .map(|index| format!("files/{agent}-{index}/**"))
            .collect();
        let mut params = json!({"undoUnsure": own_paths});
        if self.evidence == Evidence::CompleteLog {
            assert!(
                writes_shared_file,
                "the rollback asked for no reason: {error}"
            );
            params = json!({"keep": [format!("shared/{agent}")]});
        }
        session.call_ok("session.rollback", params);
    }

    fn read_own_files(&self, agent: u64) -> FileTree {
        let mut tree = read_tree(&self.fixture.get_path("files"));
        tree.retain(|path, _| path.to_str().unwrap().starts_with(&format!("{agent}-")));
        tree
    }

    /// Reports `paths` late, drops some, and forges reports of the person's files.
    fn send_reports(&self, tag: &str, paths: &BTreeSet<String>, rng: &mut StdRng) {
        let mut fifo = File::options().write(true).open(&self.report_path).unwrap();
        let mut send_report = |path: &str, process_id: u32| {
            let path = self.fixture.get_path(path);
            let event = json!({
                "processID": process_id,
                "processImagePath": "/kernel",
                "senderImagePath": "/System/Library/Extensions/Sandbox.kext/Contents/MacOS/Sandbox",
                "eventMessage": format!("Sandbox: sh(7) allow file-write-data {}\n{tag}", path.display()),
            });
            fifo.write_all(format!("{event}\n").as_bytes()).unwrap();
        };
        for index in 1..=2 * FILE_COUNT {
            send_report(&format!("files/person-{index}"), 501);
        }
        for path in paths {
            if rng.random_ratio(9, 10) {
                send_report(path, 0);
            }
        }
        std::thread::sleep(Duration::from_millis(rng.random_range(0..50)));
    }
}

/// Generates a script of 0 to 3 s that changes only the entries `files/AGENT-INDEX`.
fn generate_script(agent: u64, rng: &mut StdRng) -> String {
    let mut statements = Vec::new();
    for _ in 0..rng.random_range(1..=6) {
        let [first, second] =
            [(); 2].map(|()| format!("files/{agent}-{}", rng.random_range(1..=FILE_COUNT)));
        let text: u32 = rng.random();
        let choices = [
            format!("echo {text} > {first}"),
            format!("echo {text} >> {first}"),
            format!("sed -i s/^/{text}/ {first}"),
            format!("rm -r {first}"),
            format!("mv -T {first} {second}"),
            format!("cp -r {first} {second}"),
            format!("test -f {first} && chmod 755 {first}"),
            format!("rm -r {first}; mkdir -p {first}/d; echo {text} > {first}/d/a"),
            format!("rm -r {first}; ln -s missing/{text} {first}"),
        ];
        // A statement fails harmlessly if an earlier one has removed its file.
        statements.push(format!("({}) 2> /dev/null", choices.choose(rng).unwrap()));
        if rng.random() {
            statements.push(format!("sleep 0.{:03}", rng.random_range(0..500)));
        }
    }
    statements.join("; ")
}

/// Compares two trees of `files`, as a full scan would. Omits the directories that files imply.
fn list_differences(before: &FileTree, after: &FileTree) -> BTreeSet<String> {
    let mut paths: Vec<_> = before.keys().chain(after.keys()).collect();
    paths.retain(|path| before.get(*path) != after.get(*path));
    let is_implied = |path: &PathBuf| {
        !before.contains_key(path) && paths.iter().any(|other| other.parent() == Some(path))
    };
    let explicit_paths = paths.iter().filter(|path| !is_implied(path));
    explicit_paths
        .map(|path| format!("files/{}", path.display()))
        .collect()
}

#[track_caller]
fn assert_diff_equals(session: &Session, expected: &BTreeSet<String>, script: &str) {
    let diff = session.call_ok("session.diff", json!({}));
    let changes = expect_array(&diff["changes"]).iter();
    let paths = changes.flat_map(|change| [&change["path"], &change["from"]]);
    let mut actual: BTreeSet<_> = paths.filter_map(Value::as_str).map(str::to_owned).collect();
    actual.retain(|path| !path.starts_with("shared/"));
    assert_eq!(&actual, expected, "{script}");
}

#[test]
fn no_outside_write_is_undone_with_the_write_log() {
    run_simulation(Evidence::CompleteLog);
}

#[test]
fn no_outside_write_is_undone_with_a_lossy_log() {
    run_simulation(Evidence::LossyLog);
}

#[test]
fn no_outside_write_is_undone_with_scans() {
    run_simulation(Evidence::Scans);
}
