//! Projects that are fetched from a git URL.

use axum::Router;
use axum::http::{HeaderMap, StatusCode, Uri};

use crate::harness::*;

const TOKEN: &str = "repository-token";
/// The base64 encoding of `x-access-token:` followed by `TOKEN`.
const BASIC_CREDENTIALS: &str = "eC1hY2Nlc3MtdG9rZW46cmVwb3NpdG9yeS10b2tlbg==";

/// A private repository with the branches `main` and `next`, served over git's dumb HTTP protocol.
struct Remote {
    home: Home,
    url: String,
}

impl Remote {
    fn new() -> Self {
        let home = Home::new();
        let directory = home.project_dir.join(".git");
        let url = serve_router(Router::new().fallback(
            async move |headers: HeaderMap, uri: Uri| {
                if headers
                    .get("authorization")
                    .is_none_or(|header| *header != format!("Basic {BASIC_CREDENTIALS}"))
                {
                    return Err(StatusCode::FORBIDDEN);
                }
                std::fs::read(directory.join(uri.path().trim_prefix("/app.git/")))
                    .or(Err(StatusCode::NOT_FOUND))
            },
        ));
        let remote = Self {
            home,
            url: format!("{url}/app.git"),
        };
        remote.run_script("git init -qb main; echo main >a.txt; commit; git checkout -qb next; echo next >a.txt; commit; git checkout -q main");
        remote
    }

    /// Runs `script` in the repository, with a shell function `commit`, and publishes the result.
    fn run_script(&self, script: &str) {
        let commit = "commit() { git add -A; git -c user.name=Owner -c user.email=owner@example.com commit -qm Work; }";
        self.home
            .run_script(&format!("{commit}; {script}; git update-server-info"));
    }

    fn add_as_project(&self, ara: &mut Ara, extra_args: &[&str]) {
        ara.hub.home.set_env("TOKEN", TOKEN);
        ara.hub.home.run_ok(
            &[
                &["project", "add", &self.url, "--token-env", "TOKEN"],
                extra_args,
            ]
            .concat(),
        );
    }
}

fn begin_app_session(ara: &Ara) -> Session {
    ara.hub
        .api
        .begin_session(json!({"author": "human:me", "project": "app", "target": "cloud"}))
}

#[test]
fn a_sandbox_fetches_the_configured_ref_without_exposing_the_token() {
    let mut ara = Ara::start();
    let remote = Remote::new();
    let host = ara.start_pool_host(&[]);
    remote.add_as_project(&mut ara, &[]);
    // Adding the project again without a token keeps the stored token.
    ara.hub.home.run_ok(&["project", "add", &remote.url]);
    let session = begin_app_session(&ara);
    assert_eq!(
        session.run_shell_ok("cat a.txt; git status --short --branch"),
        "main\n## main...origin/main\n"
    );
    let stdout =
        session.run_shell("env; cat /proc/*/environ /proc/*/cmdline; git config -l")["stdout"]
            .take();
    for secret in [TOKEN, BASIC_CREDENTIALS] {
        assert!(!expect_str(&stdout).contains(secret));
        assert_no_file_contains(&host.home.root_dir, secret);
        assert_no_file_contains(&ara.hub.home.ara_dir, secret);
    }

    session.run_shell_ok("echo mine >b.txt; git add -A; git commit -qm Mine");
    let warm_machine = session.call_ok("session.end", json!({}))["machine"]["id"].take();
    remote.run_script("echo newer >a.txt; commit");
    let next = begin_app_session(&ara);
    assert_eq!(
        next.run_shell_ok("cat *; git log --format=%s"),
        "newer\nWork\nWork\n"
    );
    assert_eq!(next.get_status()["machine"]["id"], warm_machine);

    remote.add_as_project(&mut ara, &["--ref", "next"]);
    assert_eq!(
        ara.hub
            .home
            .run_ok(&[
                "do",
                "shell.run",
                "--project",
                "app",
                "-p",
                "command=cat a.txt"
            ])
            .lines()
            .next(),
        Some("next")
    );
    ara.hub.home.run_ok(&["project", "remove", "app"]);
    assert_eq!(
        expect_error_code(next.query("file.list", json!({}))),
        Code::NoSession
    );
}

#[test]
fn changes_can_be_exported_as_a_patch() {
    let mut ara = Ara::start();
    let remote = Remote::new();
    let _host = ara.start_pool_host(&[]);
    remote.add_as_project(&mut ara, &[]);
    let session = begin_app_session(&ara);
    session.run_shell_ok(
        r"echo changed >a.txt; printf '\0\377' >binary; git add -A; git commit -qm Mine",
    );
    remote.run_script("git clone -q . ../patched");

    std::fs::write(
        remote.home.root_dir.join("work.patch"),
        ara.hub
            .home
            .run_ok(&["diff", "--patch", "--session", &session.id]),
    )
    .unwrap();
    remote.run_script(
        r"(cd ../patched; git apply ../work.patch; echo changed | cmp a.txt; printf '\0\377' | cmp binary)",
    );
}

#[test]
fn a_session_can_move_to_a_clone_at_the_same_commit() {
    let mut ara = Ara::start();
    let remote = Remote::new();
    let _host = ara.start_pool_host(&[]);
    remote.add_as_project(&mut ara, &[]);
    let session = begin_app_session(&ara);
    session.run_shell_ok(
        r"echo changed >a.txt; printf '\0\377' >binary; git add -A; git commit -qm Mine",
    );
    run_command(
        remote
            .home
            .build_command("git")
            .args(["clone", "-q", "."])
            .arg(&ara.device.project_dir),
    )
    .expect_success();
    assert_eq!(
        expect_error_code(session.call("session.move", json!({"target": "laptop"}))),
        Code::CannotMove
    );
    ara.device.run_ok(&["project", "add", "--name", "app"]);
    let git =
        |args: &[&str]| run_command(ara.device.build_command("git").args(args)).expect_success();
    git(&["reset", "-q", "--hard", "origin/next"]);
    assert_eq!(
        expect_error_code(session.call("session.move", json!({"target": "laptop"}))),
        Code::MergeConflict
    );
    git(&["reset", "-q", "--hard", "origin/main"]);
    session.move_to("laptop");
    assert_eq!(
        session.run_shell_ok("git fsck; git status --short; git log --format=%s; cat a.txt"),
        "Mine\nWork\nchanged\n"
    );
    session.roll_back_allowing_unsure(&["a.txt", "binary", ".git/**"]);
    assert_eq!(
        session.run_shell_ok("git status --short; git log --format=%s; ls"),
        "Work\na.txt\n"
    );
}

#[test]
fn an_invalid_url_or_ref_is_rejected() {
    let hub = Hub::start(&[]);
    let remote = Remote::new();
    let add_project = |params: Value| hub.api.call("project.add", params);
    for url in [
        "/srv/app.git",
        "file:///srv/app.git",
        "git@example.com:app.git",
        "ext::sh -c true",
    ] {
        assert_eq!(
            expect_error_code(add_project(json!({"url": url}))),
            Code::BadArguments,
            "{url}"
        );
    }
    assert_eq!(
        expect_error_code(add_project(json!({"url": "http://example.com/app.git"}))),
        Code::NeedsTls
    );
    assert_eq!(
        expect_error_code(add_project(json!({"url": remote.url, "ref": "--orphan"}))),
        Code::BadArguments
    );
}

#[test]
fn a_missing_token_or_ref_fails_the_fetch() {
    let ara = Ara::start();
    let remote = Remote::new();
    let _host = ara.start_pool_host(&[]);
    for params in [
        json!({"url": remote.url}),
        json!({"url": remote.url, "token": TOKEN, "ref": "nothing"}),
    ] {
        ara.hub.api.call_ok("project.add", params);
        assert_eq!(
            expect_error_code(ara.hub.api.call("session.begin", json!({"project": "app"}))),
            Code::FetchFailed
        );
    }
}

#[test]
fn credentials_in_a_url_are_used_but_not_shown() {
    let ara = Ara::start();
    let remote = Remote::new();
    let _host = ara.start_pool_host(&[]);
    let project = ara.hub.api.call_ok(
        "project.add",
        json!({"url": remote.url.replace("://", &format!("://x-access-token:{TOKEN}@"))}),
    );
    assert_eq!(expect_str(&project["path"]), remote.url.as_str());
    assert_eq!(begin_app_session(&ara).read_file("a.txt"), "main\n");
}
