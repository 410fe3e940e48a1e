//! Credentials in a project's own files are masked without having been declared.

use crate::harness::*;

const API_KEY: &str = "sk-test-4f9a";
const PASSWORD: &str = "s3cr3t-pw";

fn format_env_file(api_key: &str, password: &str) -> String {
    format!(
        "API_KEY={api_key}\nPORT=4\nNODE_ENV=development\nDATABASE_URL=postgres://app:{password}@db/app\n"
    )
}

fn to_asterisks(value: &str) -> String {
    "*".repeat(value.len())
}

#[test]
fn credentials_in_an_untracked_env_file_are_masked_everywhere() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    session.run_shell_ok("true");
    // The file appears while the worker is running.
    ara.write_file("apps/web/.env.local", format_env_file(API_KEY, PASSWORD));
    let output =
        session.run_shell_ok("cat apps/web/.env.local; . apps/web/.env.local; echo ${#API_KEY}");
    assert_eq!(output, format_env_file("***", "***") + "12\n");
    assert_eq!(
        session.read_file("apps/web/.env.local"),
        format_env_file(&to_asterisks(API_KEY), &to_asterisks(PASSWORD))
    );

    let search = |pattern: &str| {
        session
            .query("file.search", json!({"pattern": pattern}))
            .unwrap()["matches"]
            .take()
    };
    assert_eq!(search("API_KEY")[0]["text"], "API_KEY=************");
    assert_eq!(search("=sk-t"), json!([]));

    session.run_shell_ok("sed /PORT/d apps/web/.env.local > copy; rm apps/web/.env.local");
    let diff = session.call_ok("session.diff", json!({})).to_string();
    assert!(
        diff.contains("+API_KEY=***") && !diff.contains(API_KEY) && !diff.contains(PASSWORD),
        "{diff}"
    );
}

#[test]
fn a_new_value_is_masked_whoever_writes_it_and_in_any_encoding() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    assert_eq!(
        session.run_shell_ok("echo TOKEN=fetched-$((6 * 7)) | tee .env"),
        "TOKEN=***\n"
    );
    ara.write_file(".env", "TOKEN=rotated-43\n");
    assert_eq!(session.run_shell_ok("cat .env"), "TOKEN=***\n");

    let utf16: Vec<_> = "\u{feff}TOKEN=wide-value\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    ara.write_file("node_modules/tool/.env", utf16);
    assert_eq!(
        session.read_file("node_modules/tool/.env"),
        "TOKEN=**********\r\n"
    );
}

#[test]
fn tracked_files_and_templates_stay_readable() {
    let ara = Ara::start();
    let files = [
        (".env.test", "API_KEY=committed-value\n"),
        (".env.example", "API_KEY=your-key-here\n"),
        (".env", "API_KEY=your-key-here\nDB_PASSWORD=postgres\n"),
    ];
    for (path, content) in files {
        ara.write_file(path, content);
    }
    ara.run_script("git init -q && git add .env.test");
    let session = ara.begin_session("coder");
    for (path, content) in files {
        assert_eq!(session.read_file(path), content);
    }
}

#[test]
fn an_edit_of_another_line_keeps_the_credential() {
    let ara = Ara::start();
    let original = format_env_file(API_KEY, PASSWORD);
    let session = ara.begin_session("coder");
    let masked_line = format!("API_KEY={}", to_asterisks(API_KEY));
    for (command, args) in [
        // "4" also occurs within the key.
        ("file.edit", json!({"path": ".env", "old": "4", "new": "5"})),
        (
            "file.edit",
            json!({"path": ".env", "old": "4", "new": "5", "all": true}),
        ),
        (
            "file.edit",
            json!({"path": ".env", "old": format!("{masked_line}\nPORT=4"), "new": format!("{masked_line}\nPORT=5")}),
        ),
        (
            "file.patch",
            json!({"diff": "--- a/.env\n+++ b/.env\n@@\n API_KEY=***\n-PORT=4\n+PORT=5\n"}),
        ),
    ] {
        ara.write_file(".env", &original);
        session.apply(command, args).unwrap();
        assert_eq!(ara.read_file(".env"), original.replace("PORT=4", "PORT=5"));
    }
    let rewrite = session.apply(
        "file.write",
        json!({"path": ".env", "content": session.read_file(".env")}),
    );
    assert_eq!(expect_error_code(rewrite), Code::BadArguments);
    let guess = session.apply(
        "file.edit",
        json!({"path": ".env", "old": "KEY=sk-t", "new": "KEY=sk-t"}),
    );
    assert_eq!(expect_error_code(guess), Code::NoMatch);
}

#[test]
fn a_token_in_a_git_remote_url_is_masked() {
    let ara = Ara::start();
    ara.run_script("git init -q");
    let session = ara.begin_session("coder");
    assert_eq!(session.run_shell_ok("git remote -v"), "");
    ara.run_script("git remote add origin https://oauth2:glpat-Xy12ab@git.invalid/app.git");
    assert_eq!(
        session.run_shell_ok("git remote get-url origin"),
        "https://oauth2:***@git.invalid/app.git\n"
    );
    assert!(
        session
            .read_file(".git/config")
            .contains("oauth2:************@")
    );
}
