//! `ara diff --patch`, verified with `git apply`.

use std::path::Path;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::harness::*;

const SETUP_SCRIPT: &str = r#"
    seq 50 > text; printf 'no end' > 'a b'; printf 'x\r\ny\r\n' > crlf; printf 'caf\351\n' > latin; seq 40000 > long
    for name in gone moved emptied run private to-link to-folder to-binary into; do echo $name > $name; done
    printf 'a\0b' > binary; printf 'a\0c' > binary-gone; touch empty-gone; echo run > stop; chmod 755 stop
    for name in retargeted link-to-file link-to-folder link-moved; do ln -s at-$name $name; done
    mkdir -p folder-to-file/deep folder-to-link; echo 1 > folder-to-file/deep/a; echo 2 > folder-to-link/a"#;

const CHANGE_SCRIPT: &str = r#"
    seq 0 60 | grep -v 25 > text; echo ' now' >> 'a b'; printf 'z\r\n' >> crlf; printf 'th\351\n' >> latin; seq 2 2 80000 > long
    rm gone binary-gone empty-gone; mv moved é; chmod 750 é; : > emptied; chmod 700 run; chmod 600 private stop
    printf 'a\0d' > binary; printf '\0' > to-binary; touch empty; echo key > new; chmod 400 new
    rm -r to-link to-folder retargeted link-to-file link-to-folder folder-to-file folder-to-link
    ln -s text to-link; ln -s other retargeted; ln -s text folder-to-link; ln -s "$(printf 'caf\351')" new-link
    mkdir to-folder link-to-folder; echo 3 > to-folder/a; echo 4 > link-to-folder/a; echo 5 > link-to-file; echo 6 > folder-to-file
    for name in into link-moved; do mv $name aside; mkdir $name; mv aside $name/a; done
    for name in -dash 'end ' 'quo"te\' "$(printf 'tab\tand\nline')"; do echo "$name" > "./$name"; done
    [ "$(uname)" = Darwin ] || echo 7 > "$(printf 'caf\351')"
    mkdir many; (cd many; seq 600 | xargs touch)"#;

/// Reads the tree under `root` without `.git`, keeping only the mode bits that git tracks.
fn read_git_visible_tree(root: &Path) -> FileTree {
    let files = read_tree(root)
        .into_iter()
        .filter(|(path, _)| !path.starts_with(".git"));
    files
        .map(|(path, (mode, content))| (path, (mode & 0o170_100, content)))
        .collect()
}

/// Applies the output of `ara diff --patch ARGS` to the copy of the project, and asserts that the
/// copy then equals the project.
#[track_caller]
fn assert_patch_reproduces_project(ara: &Ara, args: &[&str]) {
    std::fs::write(
        ara.device.root_dir.join("patch"),
        ara.device.run_ok(&[&["diff", "--patch"], args].concat()),
    )
    .unwrap();
    ara.run_script("cd ../copy; git apply ../patch");
    let actual = read_git_visible_tree(&ara.device.root_dir.join("copy"));
    let expected = read_git_visible_tree(&ara.device.project_dir);
    let differing: Vec<_> = actual
        .keys()
        .chain(expected.keys())
        .filter(|path| actual.get(*path) != expected.get(*path))
        .collect();
    assert!(differing.is_empty(), "{differing:?}");
}

#[test]
fn git_apply_reproduces_a_sessions_changes() {
    for format in ["sha1", "sha256"] {
        let ara = Ara::start();
        ara.run_script(&format!(
            "git init -q --object-format={format}; {SETUP_SCRIPT}; cp -a . ../copy"
        ));
        let session = ara.begin_session("coder");
        let result = session.run_shell(&format!(
            "set -e; {CHANGE_SCRIPT}; git add -A; {GIT} commit -qm work"
        ));
        assert_eq!(result["exitCode"], 0, "{result}");
        assert_patch_reproduces_project(&ara, &["--session", &session.id]);

        // Without `--session`, the patch is of the latest transaction. Its first file fills one
        // page of the diff.
        let random_content: Vec<u8> = StdRng::seed_from_u64(1)
            .random_iter()
            .take(1 << 20)
            .collect();
        let random_content =
            base64::Engine::encode(&base64::prelude::BASE64_STANDARD, random_content);
        let build_write =
            |path, content| json!({"cmd": "file.write", "args": {"path": path, "base64": content}});
        session.call_ok(
            "apply",
            json!({"why": "Test", "commands": [build_write("binary", &*random_content), build_write("text", "AAAA")]}),
        );
        assert_patch_reproduces_project(&ara, &[]);
    }
}

#[test]
fn a_patch_is_either_complete_or_rejected() {
    let ara = Ara::start();
    assert_eq!(ara.device.run_ok(&["diff", "--patch"]), "");
    let secret = "marked-s3cret";
    ara.hub
        .api
        .call_ok("secret.set", json!({"name": "KEY", "value": secret}));
    for (command, expected_code) in [
        ("echo $KEY > z", Code::Forbidden),
        (r"printf '\0%s' $KEY > z", Code::Forbidden),
        ("dd if=/dev/null of=z bs=1 seek=33554433", Code::TooLarge),
    ] {
        let session = ara.begin_session("coder");
        session.run_shell(&format!("echo $$ >> a; {command}"));
        let output = ara
            .device
            .run(&["diff", "--patch", "--session", &session.id]);
        assert!(output.stdout.is_empty(), "{command}: {}", output.stderr);
        assert!(
            output.stderr.contains(&format!("[{expected_code}]")),
            "{command}: {}",
            output.stderr
        );
        assert!(
            ara.device
                .run_ok(&["diff", "--patch", "--session", &session.id, "a"])
                .starts_with("diff --git a/a")
        );
    }

    // A file that is too large for a patch can still be renamed, deleted or have its mode changed.
    ara.run_script("cp -a . ../copy");
    let session = ara.begin_session("coder");
    for command in ["chmod +x z; mv z y", "rm y"] {
        session.run_shell(command);
        assert_patch_reproduces_project(&ara, &[]);
    }
    #[cfg(target_os = "linux")]
    {
        let full_device = std::fs::File::create("/dev/full").unwrap();
        assert!(
            run_command(
                ara.device
                    .build_ara_command(&["diff", "--patch"])
                    .stdout(full_device)
            )
            .stderr
            .contains("ARA1002")
        );
    }
}
