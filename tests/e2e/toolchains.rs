//! Common toolchains in the sandbox, with the default scopes and settings.

use ara_proto::command::process::ProcessResult;

use crate::harness::*;

/// Creates `files` and runs `script` at each sandbox level, and asserts that its output contains
/// `expected`.
fn assert_script_prints(files: &[(&str, &str)], script: &str, expected: &str) {
    for ara in Ara::start_at_each_sandbox_level() {
        for (path, content) in files {
            ara.write_file(path, content);
        }
        let stdout = ara.begin_session("coder").run_shell_ok(script);
        assert!(stdout.contains(expected), "{stdout}");
    }
}

#[test]
fn cargo_builds_and_tests() {
    let files = [
        ("Cargo.toml", "[package]\nname = 'sum'\nedition = '2021'\n"),
        (
            "build.rs",
            "fn main() { println!(\"cargo:rustc-env=TWO=2\"); }",
        ),
        (
            "src/lib.rs",
            "#[test] fn sums() { assert_eq!(env!(\"TWO\"), (1 + 1).to_string()); }",
        ),
    ];
    assert_script_prints(&files, "cargo test", "1 passed");
}

#[test]
#[ignore = "needs make"]
fn make_compiles_c() {
    let files = [
        ("Makefile", "test: sum\n\t./sum\n"),
        (
            "sum.c",
            "#include <stdio.h>\nint main(void) { printf(\"sum %d\", 1 + 1); }\n",
        ),
    ];
    assert_script_prints(&files, "make -j2", "sum 2");
}

#[test]
#[ignore = "needs go"]
fn go_vets_and_builds_from_any_install_location() {
    // The package imports nothing, because an empty build cache would have to compile the standard
    // library.
    let files = [
        ("go.mod", "module sum\n\ngo 1.20\n"),
        ("sum.go", "package sum\n\nconst Two = 1 + 1\n"),
    ];
    assert_script_prints(&files, "go vet && go build && go list", "sum");
}

#[test]
fn git_commits_as_the_owner_in_main_and_linked_worktrees() {
    let set_identity =
        "git config --global user.name 'Ann \"A\" Owner'; git config --global user.email ann@example.test
        git config --global commit.gpgSign true";
    let create_linked_worktree = "git init -q ../main; git -C ../main commit -q --no-gpg-sign --allow-empty -m first; git -C ../main worktree add -q ../demo";
    for setup in ["git init -q", create_linked_worktree] {
        for ara in Ara::start_at_each_sandbox_level() {
            ara.run_script(&format!("{set_identity}; {setup}"));
            let session = ara.begin_session("coder");
            let commit = session.run_shell(
                "echo a >a && git checkout -qb work && git add a && git commit -qm second",
            );
            let result: ProcessResult = parse_json(&commit);
            assert_eq!(result.exit_code, Some(0), "{commit:#}");
            assert!(result.denials.is_empty(), "{commit:#}");
            assert_eq!(result.note, None, "{commit:#}");
            assert_eq!(
                ara.run_script("git fsck; git status -s; git log -1 --format='%an: %s'"),
                "Ann \"A\" Owner: second\n"
            );
            session.run_shell("echo >\"$(git rev-parse --git-path hooks)/x\"; echo >>\"$(git rev-parse --git-path commondir)\" /x");
            assert_eq!(
                ara.run_script(
                    "git status -s; ls \"$(git rev-parse --git-path hooks)\" | grep -cx x || true"
                ),
                "0\n"
            );
        }
    }
}

#[test]
fn a_linked_worktree_cannot_move_another_checkouts_branch() {
    for ara in Ara::start_at_each_sandbox_level() {
        let commit = format!("{GIT} commit -q --allow-empty -m work");
        ara.run_script(&format!(
            "git init -q -b main ../main; cd ../main; {commit}; git worktree add -q ../demo"
        ));
        let session = ara.begin_session("coder");
        let result = session.run_shell(&format!(
            "echo a >a && git add a && {commit} && ! git update-ref refs/heads/main HEAD"
        ));
        assert_eq!(result["exitCode"], 0, "{result}");
        assert_eq!(
            ara.run_script("git rev-list --count main; git rev-list --count demo"),
            "1\n2\n"
        );
        let response = session.roll_back_allowing_unsure(&["a"]);
        assert!(!response.to_string().contains("refs/heads"), "{response}");
        assert_eq!(ara.run_script("git rev-list --count demo"), "1\n");
    }
}

/// Builds a script that creates the file `name` and commits it.
fn build_commit_script(name: &str) -> String {
    format!("echo 1 > {name}; git add {name}; {GIT} commit -qm {name}")
}

#[test]
fn a_linked_worktree_can_rebase_but_not_modify_the_main_repository() {
    let [commit_a, commit_b, commit_c] = ["a", "b", "c"].map(build_commit_script);
    for ara in Ara::start_at_each_sandbox_level() {
        ara.run_script(&format!(
                "git init -qb main ../main; cd ../main; {commit_a}; git worktree add -q ../demo; {commit_b}; git pack-refs --all"
            ));
        let session = ara.begin_session("coder");
        let initial_commit = ara.run_script("git rev-parse HEAD");
        session.run_shell_ok(&build_commit_script("first"));
        session.run_shell_ok(&format!(
            "set -e; {commit_c}; {GIT} rebase -q main; git checkout -qb side HEAD~; {GIT} cherry-pick demo"
        ));
        assert!(!ara.run_script("git status").contains("currently"));

        let get_repository_state =
            || ara.run_script("cd ../main/.git; ls; cat HEAD config; find index -newer HEAD");
        let before = get_repository_state();
        session.run_shell("cd ../main/.git; touch new; touch -ct 200101010000 index; echo >packed-refs; echo >HEAD; echo >>config; mv objects logs/; rm description");
        assert_eq!(get_repository_state(), before);
        session.roll_back_allowing_unsure(&["first", "b", "c"]);
        assert_eq!(ara.run_script("git rev-parse HEAD"), initial_commit);
        assert_eq!(ara.run_script("git status --short --branch"), "## demo\n");
    }
}

#[test]
fn a_worktree_may_be_inside_its_bare_repository() {
    let [commit_a, commit_b] = ["a", "b"].map(build_commit_script);
    for ara in Ara::start_at_each_sandbox_level() {
        let convert_to_bare =
            "mv first/.git/* .; git config core.bare true; git worktree add -q demo";
        ara.run_script(&format!(
            "git init -q ../first; cd ../first; {commit_a}; cd ..; {convert_to_bare}"
        ));
        let session = ara.begin_session("coder");
        session.run_shell_ok(&format!("set -e; {commit_b}"));
        assert_eq!(ara.run_script("git log --format=%s"), "b\na\n");
        assert_eq!(
            session.run_shell(&format!(
                "cat '{}'/login.toml '{0}'/device/key.toml",
                ara.device.ara_dir.display()
            ))["stdout"],
            ""
        );
    }
}

#[test]
fn a_branch_has_the_dependencies_and_can_read_only_the_caches_of_the_live_project() {
    for ara in Ara::start_at_each_sandbox_level() {
        ara.write_file(".gitignore", "node_modules/\n.cache/\n");
        ara.write_file(".cache/one", "1\n");
        ara.write_file("node_modules/two/index.js", "2\n");
        let session = ara.begin_session("coder");
        let command = "cp -R \"$ARA_LIVE/.cache\" .; cat .cache/one node_modules/two/index.js \"$ARA_LIVE/.gitignore\"; touch \"$ARA_LIVE/.cache/x\"";
        let mut turn = session.build_turn("shell.run", json!({"command": command}));
        turn["branch"] = session.call_ok("session.branch", json!({"why": "Try"}))["branch"].take();
        assert_eq!(
            session.call_ok("apply", turn)["results"][0]["stdout"],
            "1\n2\n"
        );
        assert!(!ara.get_path(".cache/x").exists());
    }
}

#[test]
#[ignore = "needs npm"]
fn npm_installs_from_a_granted_registry_and_then_from_the_cache() {
    for ara in Ara::start_at_each_sandbox_level() {
        let pack = r#"mkdir ../package; cd ..; echo '{"name": "two", "version": "1.0.0"}' >package/package.json
            echo 'module.exports = 2' >package/index.js; tar czf two.tgz package"#;
        ara.run_script(pack);
        let tarball = std::fs::read(ara.device.root_dir.join("two.tgz")).unwrap();
        let registry = start_web_server(move |address, path| {
            let version = json!({"name": "two", "version": "1.0.0", "dist": {"tarball": format!("http://{address}/two.tgz")}});
            let packument = json!({"name": "two", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}});
            if path.ends_with(".tgz") {
                tarball.clone()
            } else {
                packument.to_string().into_bytes()
            }
        });
        std::fs::write(
            ara.device.user_dir.join(".npmrc"),
            format!("registry=http://{registry}/\naudit=false\n"),
        )
        .unwrap();
        ara.write_file(
            "package.json",
            r#"{"scripts": {"test": "node -p 'require(\"two\") * 21'"}, "dependencies": {"two": "1"}}"#,
        );

        let online = ara.begin_session("coder");
        online.grant_scope(&format!("net:{registry}"));
        assert!(
            online
                .run_shell_ok("npm install && npm test")
                .contains("42")
        );
        assert!(
            ara.begin_session("later")
                .run_shell_ok("npm ci --offline && npm test")
                .contains("42")
        );
    }
}

#[test]
#[ignore = "needs python3"]
fn pip_installs_into_a_venv() {
    let info = "wheel/two-1.dist-info";
    let files = [
        ("wheel/two.py", "TWO = 2\n"),
        (
            &format!("{info}/METADATA"),
            "Metadata-Version: 2.1\nName: two\nVersion: 1\n",
        ),
        (
            &format!("{info}/WHEEL"),
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        ),
        (&format!("{info}/RECORD"), ""),
    ];
    let script = "python3 -m venv .venv && . .venv/bin/activate && python -m zipfile -c two-1-py3-none-any.whl wheel/* &&
        pip install --no-index ./*.whl && python -c 'import two; print(\"got\", two.TWO)'";
    assert_script_prints(&files, script, "got 2");
}

#[test]
fn another_projects_virtual_environment_is_not_inherited() {
    let mut ara = Ara::start();
    ara.run_script("mkdir -p ../other/.venv/bin");
    ara.device.run_ok(&["project", "add", "../other"]);
    let venv = ara
        .device
        .root_dir
        .join("other/.venv")
        .display()
        .to_string();
    let path = std::env::var("PATH").unwrap();
    ara.device.set_env("PATH", format!("{venv}/bin:{path}"));
    ara.device.set_env("VIRTUAL_ENV", &venv);
    ara.start_agent();
    let print_env = "echo \"$VIRTUAL_ENV $PATH\"";
    assert_eq!(
        ara.begin_session("coder").run_shell_ok(print_env),
        format!(" {path}\n")
    );
    let venv_session = ara
        .hub
        .api
        .begin_session(json!({"client": "coder", "project": "other"}));
    assert_eq!(
        venv_session.run_shell_ok(print_env),
        format!("{venv} {venv}/bin:{path}\n")
    );
}

#[test]
fn the_git_identity_survives_removal_of_the_scratch_directory() {
    let ara = Ara::start();
    ara.run_script("git config --global user.name Ann");
    let session = ara.begin_session("coder");
    for _ in 0..2 {
        assert_eq!(session.run_shell_ok("git config user.name"), "Ann\n");
        std::fs::remove_dir_all(ara.device.ara_dir.join("scratch")).unwrap();
    }
}
