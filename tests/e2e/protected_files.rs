//! Files that only a human may change: `ara.toml`, git configuration and hooks, and client settings.

use crate::harness::*;

#[test]
fn only_a_human_can_change_ara_toml_or_git_configuration() {
    for ara in Ara::start_at_each_sandbox_level() {
        ara.run_script("git init -q && git init -q nested");
        let before = ara.read_tree();
        let agent = ara.begin_session("coder");
        for path in [
            "ara.toml",
            ".git/config",
            ".git/hooks/pre-commit",
            ".git/commondir",
            "nested/.git/hooks/x",
        ] {
            assert_eq!(
                expect_error_code(agent.apply("file.write", json!({"path": path, "content": "#"}))),
                Code::ProtectedPath
            );
            assert!(
                agent.run_shell(&format!("echo '#' >>{path}"))["denials"][0]["what"] == path,
                "{path}"
            );
        }
        assert_eq!(
            expect_error_code(agent.apply("file.delete", json!({"path": "nested"}))),
            Code::ProtectedPath
        );
        let background_process = agent.start_process(
            "echo '#' >>.git/config; echo . >.git/commondir; mv .git moved; echo tried",
        );
        agent.wait_for_output(&background_process, "tried");
        assert_eq!(ara.read_tree(), before);

        let human = ara.begin_session_with(json!({"client": "me", "author": "human:me"}));
        assert_eq!(
            human.run_shell("echo '#' >ara.toml && git config a.b c")["exitCode"],
            0
        );
        assert_eq!(ara.read_file("ara.toml"), "#\n");
    }
}

#[test]
fn an_agent_cannot_change_client_settings_even_through_a_symlink() {
    for ara in Ara::start_at_each_sandbox_level() {
        for path in [".claude/settings.json", "shared/config.toml"] {
            ara.write_file(path, "");
        }
        std::os::unix::fs::symlink("shared", ara.get_path(".codex")).unwrap();
        let before = ara.read_tree();
        let agent = ara.begin_session("coder");
        for path in [
            ".mcp.json",
            ".claude/settings.json",
            ".claude/settings.local.json",
            "shared/config.toml",
        ] {
            assert_eq!(
                expect_error_code(agent.apply("file.write", json!({"path": path, "content": "#"}))),
                Code::ProtectedPath
            );
            let denial = agent.run_shell(&format!("echo '#' >>{path}"))["denials"][0].take();
            assert_eq!(denial["what"], path, "{denial}");
            assert_eq!(
                denial["fix"],
                Code::ProtectedPath.default_hint().to_string(),
                "{denial}"
            );
        }
        agent.run_shell("mkdir .cursor; ln -s . .cursor; mv .claude aside; cp -r shared .cursor");
        for (from, to) in [(".claude", "aside"), (".codex", ".cursor")] {
            assert_eq!(
                expect_error_code(agent.apply("file.move", json!({"from": from, "to": to}))),
                Code::ProtectedPath
            );
        }
        assert_eq!(ara.read_tree(), before);

        // Committed prompts differ between git branches, so they are not protected as settings.
        agent.run_shell_ok("mkdir .claude/commands && echo one >.claude/commands/a.md");
        agent
            .apply(
                "file.write",
                json!({"path": ".claude/commands/b.md", "content": ""}),
            )
            .unwrap();
        std::fs::create_dir(ara.get_path(".cursor")).unwrap();
        agent.run_shell("rmdir .cursor; ln -s shared .cursor");
        assert!(!ara.get_path(".cursor").is_symlink());
    }
}

#[test]
fn an_agent_cannot_redirect_the_git_directory() {
    for ara in Ara::start_at_each_sandbox_level() {
        let agent = ara.begin_session("coder");
        let result = agent.run_shell("git init -q --bare store && ln -s store .git");
        assert_eq!(result["denials"][0]["what"], ".git", "{result}");
        assert!(!ara.get_path(".git").is_symlink(), "{result}");

        std::fs::create_dir(ara.get_path(".git")).unwrap();
        let commands = json!([
            {"cmd": "file.delete", "args": {"path": ".git"}},
            {"cmd": "file.write", "args": {"path": ".git", "content": "gitdir: store"}},
        ]);
        assert_eq!(
            expect_error_code(agent.call("apply", json!({"why": "Test", "commands": commands}))),
            Code::ProtectedPath
        );
    }
}

#[test]
fn a_repository_stays_protected_when_its_directory_becomes_a_cache() {
    for ara in Ara::start_at_each_sandbox_level() {
        ara.run_script("git init -q sub && git init -q sub/a/b");
        let agent = ara.begin_session("coder");
        agent.run_shell("echo sub/ >.gitignore; touch sub/CACHEDIR.TAG");
        let before = ara.read_tree();
        agent.run_shell("for git in sub/.git sub/a/b/.git; do for f in config hooks/x commondir; do echo '#' >>$git/$f; done; done");
        assert_eq!(ara.read_tree(), before);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_new_repository_keeps_only_a_safe_config() {
    for ara in Ara::start_at_each_sandbox_level() {
        let agent = ara.begin_session("coder");
        agent.run_shell_ok(
            "git init -q one && git init -q two && git -C two remote add origin ../one",
        );
        let config = ara.read_file("two/.git/config");
        assert!(config.contains("url = ../one"));
        assert!(ara.read_file("one/.git/config").contains("bare = false"));

        agent.run_shell(
            "git -C two remote remove origin; git init -q three; git -C three config core.pager x",
        );
        assert_eq!(ara.read_file("two/.git/config"), config);
        assert!(!ara.get_path("three/.git/config").exists());
        agent.roll_back_allowing_unsure(&[
            "one",
            "one/.git/**",
            "two",
            "two/.git/**",
            "three",
            "three/.git/**",
        ]);
        assert_eq!(ara.read_tree(), FileTree::new());
    }
}

/// Attempts every kind of modification on the files that only a human may change.
#[cfg(target_os = "linux")]
const MODIFY_PROTECTED_SCRIPT: &str = r#"
    for f in ara.toml nested/.git/config nested/.git/hooks/x nested/.git/hooks/update.sample; do
        echo '#' >>$f; echo '#' >"$TMPDIR/t"; cp "$TMPDIR/t" src/t; mv src/t $f; ln src/t $f; ln -s t $f; mkdir $f
        ln -s ../$f src/soft; echo '#' >>src/soft; ln $f src/hard && echo '#' >>src/hard
        (echo '#' >>/dev/fd/3) 3<$f; chmod 700 $f; rm -f $f src/*
    done
    mv nested/.git nested/away; mv nested src/away; mkdir src/m; mv -T src/m nested/.git/modules; rm -r src/m
    echo tried"#;

#[test]
#[cfg(target_os = "linux")]
fn an_agent_cannot_modify_protected_files_created_after_its_command_started() {
    for ara in Ara::start_at_each_sandbox_level() {
        for path in ["src/a", "nested/a"] {
            ara.write_file(path, "");
        }
        let agent = ara.begin_session("coder");
        let script = format!(
            "read _; {MODIFY_PROTECTED_SCRIPT}; git init -q src/new; rmdir src/new; echo done"
        );
        let earlier_process = agent.start_process(&script);
        ara.run_script("git init -q nested; rm src/a");
        let before = ara.read_tree();
        agent
            .apply(
                "process.write",
                json!({"process": earlier_process, "stdin": "\n"}),
            )
            .unwrap();
        agent.wait_for_output(&earlier_process, "done");
        assert_eq!(ara.read_tree(), before);
        assert_eq!(
            agent.run_shell(MODIFY_PROTECTED_SCRIPT)["stdout"],
            "tried\n"
        );
        assert_eq!(ara.read_tree(), before);
    }
}

#[test]
fn a_humans_edits_to_protected_files_during_a_command_are_kept() {
    for ara in Ara::start_at_each_sandbox_level() {
        ara.run_script("git init -q; git init -q nested");
        let session = ara.begin_session("coder");
        let script = "touch begun; until test -e go; do sleep 0.01; done
            for f in ara.toml .git/config nested/.git/config; do echo '# agent' >>$f; done; git init -q own; git -C own config a.b c";
        std::thread::scope(|scope| {
            scope.spawn(|| session.run_shell(script));
            wait_for_path(ara.get_path("begun"));
            ara.run_script("echo '# mine' >ara.toml; git init -q later
                for r in . nested later; do git -C $r config a.b mine; echo '# mine' >$r/.git/hooks/x; done; touch go");
        });
        let counts = ara.run_script("grep -rlw mine . | wc -l; grep -rl '# agent' . | wc -l");
        assert_eq!(counts.split_whitespace().collect::<Vec<_>>(), ["7", "0"]);
        assert!(!ara.get_path("own/.git/config").exists());
    }
}
