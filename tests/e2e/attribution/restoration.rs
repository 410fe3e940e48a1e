//! Everything but a build cache can be restored, or else cannot be changed.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;

use super::*;

const IGNORED_FILES: &str = "git init -q; printf '%s\\n' .gate data node_modules .venv private > .gitignore
    git add .; mkdir -p data private node_modules/ms/.build node_modules/.bin .venv/src/lib
    (cd data; seq 1100 | split -l 1); echo secret > private/key
    echo 1 | tee node_modules/ms/index.js node_modules/ms/.build/a .venv/pyvenv.cfg .venv/CACHEDIR.TAG
    ln -s ../ms/index.js node_modules/.bin/ms";

#[test]
fn dependencies_and_ignored_directories_are_restored() {
    let script = format!(
        "{IGNORED_FILES}; cd .venv/src/lib; git init -q --template=; rm .git/config
         echo 1 > a; git add a; {GIT} commit -qm unpushed"
    );
    for fixture in Fixture::start_in_each_mode(&script) {
        for script in [
            "git clean -qfdx -e .gate",
            "sed -i s/1/2/ node_modules/ms/index.js",
            "rm -rf node_modules; mkdir -p node_modules/other; echo 2 > node_modules/other/a",
            "rm -rf .venv",
            "mv data moved",
        ] {
            fixture.assert_restored_after(script);
        }
    }
}

#[test]
fn a_declared_ignored_directory_is_restored() {
    for fixture in Fixture::start_in_each_mode(IGNORED_FILES) {
        let before = fixture.read_tree();
        let session = fixture.begin_session("a");
        session.run_shell_with(json!({"command": "rm -rf data/*", "writes": ["data/"]}));
        assert_eq!(fixture.run_script("ls data"), "");
        fixture.roll_back(&session, &["data/**"]);
        assert_same_tree(&fixture.read_tree(), &before, "data");
    }
}

#[test]
fn a_dependency_directory_is_one_line_of_a_diff() {
    for fixture in Fixture::start_in_each_mode(IGNORED_FILES) {
        let session = fixture.begin_session("a");
        session.run_shell_ok(
            "cd node_modules; seq 3 | split -l 1; echo 22 > ms/index.js; echo > ../package.json",
        );
        let changes = session.call_ok("session.diff", json!({}))["changes"].take();
        assert_eq!(
            pluck_field(&changes, "path"),
            ["node_modules", "package.json"]
        );
        assert_eq!(
            changes[0]["diff"],
            "node_modules/: 3 added, 1 modified, 0 deleted\n"
        );
        let details = session.call_ok("session.diff", json!({"path": "node_modules"}));
        assert_eq!(details["total"], 4);
    }
}

#[test]
fn an_agent_cannot_turn_existing_files_into_a_cache() {
    let script = "git init -q; echo private > .gitignore; mkdir private notes; echo 1 | tee private/a notes/a";
    for mut fixture in Fixture::start_in_each_mode(script) {
        let before = fixture.read_tree();
        let session = fixture.begin_session("a");
        session.run_shell_ok(
            "echo notes >> .gitignore; touch private/CACHEDIR.TAG notes/CACHEDIR.TAG",
        );
        // A new worker decides anew what is tracked.
        fixture.ara.start_agent();
        session.run_shell_ok("rm -rf private notes");
        fixture.roll_back(&session, &["**"]);
        assert_same_tree(&fixture.read_tree(), &before, "private");
    }
}

#[test]
fn a_new_build_cache_is_named_and_not_recorded() {
    let script = "git init -q; printf 'target\\n__pycache__\\n' > .gitignore";
    for fixture in Fixture::start_in_each_mode(script) {
        let session = fixture.begin_session("a");
        session.run_shell_ok(
            "mkdir target __pycache__; touch target/early __pycache__/a; sleep 0.1
             touch target/CACHEDIR.TAG; sleep 0.1; touch target/late",
        );
        assert_eq!(list_changed_paths(&session), [""; 0]);
        assert_eq!(
            pluck_field(&session.roll_back()["notUndone"], "what"),
            ["__pycache__", "target"]
        );
    }
}

#[test]
fn what_exceeds_the_budget_cannot_be_destroyed() {
    // The budget is a quarter of the quota: 10 MiB.
    let script = "echo 'quota = \"40 MiB\"' >> ara.toml; git init -q; echo data > .gitignore
        mkdir data; echo 1 > data/small; head -c 12000000 /dev/zero > data/large";
    let mut modes = Mode::list_supported();
    if cfg!(target_os = "linux") {
        modes.push(Mode::ScanWithoutNamespaces);
    }
    for mode in modes {
        let fixture = Fixture::start(mode, script);
        let before = fixture.read_tree();
        let session = fixture.begin_session("a");
        for args in [
            json!({"command": "rm data/large"}),
            json!({"command": "rm data/large", "writes": ["data/"]}),
            json!({"command": "mv data moved"}),
        ] {
            let result = session.run_shell_with(args);
            assert_ne!(result["exitCode"], 0, "{result}");
            if expect_str(&result["stderr"]).starts_with("rm") {
                assert!(
                    expect_str(&result["denials"][0]["fix"]).contains("`exclude`"),
                    "{result}"
                );
            }
        }
        assert_same_tree(&fixture.read_tree(), &before, "data");
        if mode.has_log() {
            fixture.assert_restored_after("rm data/small");
        }
    }
}

#[test]
fn extended_attributes_are_restored() {
    let read_tag = |fixture: &Fixture| {
        let mut value = [0; 16];
        let length = rustix::fs::getxattr(fixture.get_path("a"), "user.tag", &mut value).ok()?;
        Some(value[..length].to_vec())
    };
    for fixture in Fixture::start_in_each_mode("echo 1 > a; echo 1 > untagged") {
        let flags = rustix::fs::XattrFlags::empty();
        rustix::fs::setxattr(fixture.get_path("a"), "user.tag", b"red", flags).unwrap();
        let mut scripts = vec!["rm a", "cp untagged copy; mv copy a"];
        if cfg!(target_os = "linux") && fixture.mode != Mode::LogWithoutNamespaces {
            // `cp` copies the attributes without opening the file for writing twice.
            rustix::fs::setxattr(fixture.get_path("ara.toml"), "user.tag", b"blue", flags).unwrap();
            scripts.push("cp --attributes-only --preserve=xattr ara.toml a");
        }
        for script in scripts {
            let session = fixture.begin_session("a");
            session.run_shell_ok(script);
            assert_ne!(read_tag(&fixture).as_deref(), Some(&b"red"[..]), "{script}");
            fixture.roll_back(&session, &["a"]);
            assert_eq!(read_tag(&fixture).as_deref(), Some(&b"red"[..]), "{script}");
        }
    }
}

#[test]
fn changes_behind_a_mode_that_locks_the_owner_out_are_restored() {
    const NOBODY: u32 = 65534;
    for mode in Mode::list_supported() {
        println!("mode: {mode:?}");
        let mut fixture = Fixture::start(mode, "mkdir d; echo old > d/x; echo 1 > a");
        let device = &fixture.ara.device;
        // Modes do not restrict root, so its device runs as another user.
        if device.root_dir.metadata().unwrap().uid() == 0 {
            fixture.ara.agent = None;
            let binary = device.root_dir.join("ara");
            std::fs::copy(ARA_BINARY, &binary).unwrap();
            device.run_script(&format!("chown -R {NOBODY}:{NOBODY} .."));
            let mut command = device.build_command(binary);
            command.args(["agent", "run"]).uid(NOBODY).gid(NOBODY);
            fixture.ara.agent = Some(device.spawn_command(command));
            device.wait_for_agent_state("online");
        }
        fixture.assert_restored_after("echo new > d/x; echo junk > d/z; chmod 644 a d");
        fixture.assert_restored_after("echo new > a; chmod 644 .");
    }
}

#[test]
#[ignore = "needs npm, Python and their registries"]
fn real_projects_pass_their_tests_after_git_clean_and_a_rollback() {
    let script = r#"git init -q; printf '%s\n' .gate node_modules .venv __pycache__ > .gitignore
        echo '{"scripts": {"test": "mocha"}}' > package.json; npm install --silent mocha ms
        mkdir test; echo 'it("converts", () => require("assert").equal(require("ms")("1s"), 1000))' > test/a.js
        python3 -m venv .venv; .venv/bin/pip install -q pytest; echo 'def test_a(): pass' > test_a.py; git add ."#;
    let run_tests = "npm test && .venv/bin/pytest -q";
    for mode in Mode::list_supported() {
        let fixture = Fixture::start(mode, "");
        // The installation uses the test runner's registry settings.
        let mut install = std::process::Command::new("sh");
        install
            .args(["-ec", script])
            .current_dir(&fixture.device.project_dir);
        run_command(&mut install).expect_success();
        let session = fixture.begin_session("a");
        session.run_shell_ok("git clean -qfdx");
        assert_ne!(session.run_shell(run_tests)["exitCode"], 0);
        fixture.roll_back(&session, &["**"]);
        fixture.run_script(run_tests);
    }
}
