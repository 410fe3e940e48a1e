//! Isolation and resource limits of cloud sandboxes. The tests access only files and servers that
//! they create.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt, chown};
use std::path::PathBuf;

use crate::harness::*;

const SMALL_LIMITS: &[&str] = &["--memory", "96MiB", "--processes", "40", "--disk", "16MiB"];

/// A pool host, and the Hub that it serves.
struct Pool {
    host: PoolHost,
    ara: Ara,
}

impl Pool {
    fn new(uid: Option<u32>) -> Self {
        let ara = Ara::start();
        Self {
            host: PoolHost::enroll(&ara.hub, &ara.hub.url, uid),
            ara,
        }
    }

    /// Yields a pool that runs as the test runner and, if that is root, one that runs unprivileged.
    fn create_for_each_uid() -> impl Iterator<Item = Self> {
        let is_root = fs::metadata("/proc/self").unwrap().uid() == 0;
        let mut uids = vec![None];
        if is_root {
            uids.push(Some(65533));
        }
        uids.into_iter().map(Self::new)
    }

    /// Starts the host with `limit_args`, and begins `N` human sessions, which have every scope.
    fn begin_sessions<const N: usize>(&mut self, limit_args: &[&str]) -> [Session; N] {
        self.host.start_agent(limit_args);
        [(); N].map(|()| {
            self.ara
                .begin_session_with(json!({"author": "human:me", "target": "cloud"}))
        })
    }
}

impl Session {
    /// Starts `command` in the background, waits for its first line, and returns its process id.
    fn start_and_wait_for_line(&self, command: &str) -> Value {
        let process = self.start_process(command);
        self.wait_for_output(&process, "\n");
        process
    }

    /// Runs `command`, and asserts that it is stopped by a limit whose description contains
    /// `limit`.
    #[track_caller]
    fn assert_hits_limit(&self, limit: &str, command: &str) {
        let result = self.run_shell_with(json!({"command": command, "timeout": 90}));
        let names_limit = result["denials"][0]["what"]
            .as_str()
            .is_some_and(|what| what.contains(limit));
        assert!(names_limit, "{command}: {result:#}");
        assert_ne!(result["status"], "timeout", "{command}: {result:#}");
    }
}

/// Builds a script that allocates about `mib` MiB, prints a line, and sleeps.
fn build_allocation_script(mib: u64) -> String {
    format!("exec 3>&1; {{ head -c {mib}M /dev/zero; echo held >&3; sleep 600; }} | tail -c 1G")
}

#[test]
fn a_sandbox_cannot_see_another_sandbox_or_the_host() {
    for mut pool in Pool::create_for_each_uid() {
        let [first, second] = pool.begin_sessions(&[]);
        let first_paths = first
            .run_shell_ok(r#"for f in "$PWD/a" "$TMPDIR/a" ~/a; do touch "$f"; echo "$f"; done"#);
        first.start_and_wait_for_line("echo up; sleep 4321");
        let directory = first.run_shell_ok("cd ..; pwd");
        for path in first_paths.lines().chain(directory.lines()) {
            assert!(fs::exists(path).unwrap());
            assert!(
                expect_str(&second.run_shell(&format!("stat '{path}'"))["stderr"])
                    .contains("No such file"),
                "{path}"
            );
            assert_eq!(
                expect_error_code(second.query("file.read", json!({"path": path}))),
                Code::OutsideProject,
                "{path}"
            );
        }
        assert!(
            !expect_str(&second.run_shell("ls ../..; cat /proc/self/mountinfo")["stdout"])
                .contains(directory.trim().rsplit('/').next().unwrap())
        );
        assert!(
            !second
                .run_shell_ok("cat /proc/[0-9]*/cmdline")
                .contains("4321")
        );

        let host_file = pool.host.home.user_dir.join("note");
        fs::write(&host_file, "the host's").unwrap();
        chown(&host_file, pool.host.uid, pool.host.uid).unwrap();
        let result = second.run_shell(&format!("cat '{0}'; echo >'{0}'", host_file.display()));
        assert_eq!(result["stdout"], "", "{result}");
        assert_eq!(
            result["denials"][0]["fix"], "No scope allows this",
            "{result}"
        );
        assert_eq!(
            expect_error_code(second.query("file.read", json!({"path": host_file}))),
            Code::OutsideProject
        );
        assert_eq!(fs::read_to_string(host_file).unwrap(), "the host's");
    }
}

#[test]
fn a_command_inherits_no_configuration_from_the_pool_host() {
    for mut pool in Pool::create_for_each_uid() {
        let variables = [
            "GIT_AUTHOR_NAME",
            "CARGO_BUILD_TARGET",
            "HTTPS_PROXY",
            "USER",
            "POOL_TOKEN",
        ];
        for name in variables {
            pool.host.home.set_env(name, "operator");
        }
        fs::create_dir(pool.host.home.user_dir.join(".cargo")).unwrap();
        for file in [".gitconfig", ".npmrc", ".cargo/config.toml"] {
            fs::write(
                pool.host.home.user_dir.join(file),
                "[user]\nname = operator\n",
            )
            .unwrap();
        }
        let [sandbox] = pool.begin_sessions(&[]);
        let dump_command = format!(
            r#"env; cat /proc/*/environ "$GIT_CONFIG_GLOBAL" "$NPM_CONFIG_USERCONFIG" "$CARGO_HOME/config.toml" {}/.cargo/*"#,
            pool.host.home.user_dir.display()
        );
        let stdout = sandbox.run_shell(&dump_command)["stdout"].take();
        assert!(expect_str(&stdout).contains("PATH="), "{stdout}");
        assert!(!expect_str(&stdout).contains("operator"), "{stdout}");
        assert_eq!(
            sandbox.run_shell_ok(
                "git init -q; touch a; git add a; git commit -qm a; git log --format=%an"
            ),
            "Ara\n"
        );
    }
}

#[test]
#[ignore = "needs curl and python3"]
fn no_scope_allows_connecting_to_the_host_or_another_sandbox() {
    let mut pool = Pool::new(None);
    let [first] = pool.begin_sessions(&[]);
    let host_server = start_web_server(|_, _| b"the host's".to_vec());
    first.run_shell_ok("echo served >page");
    // The sandbox's server uses the same port as the test's server on the host, so no request can
    // reach an unrelated port.
    let port = host_server.rsplit(':').next().unwrap();
    first.start_and_wait_for_line(&format!("python3 -u -m http.server {port} --bind 0.0.0.0"));
    for options in ["", "--noproxy ''"] {
        assert_eq!(
            first.run_shell_ok(&format!("curl -fsS {options} http://localhost:{port}/page")),
            "served\n"
        );
    }

    let names = [
        "127.0.0.1",
        "localhost",
        "0.0.0.0",
        "[::ffff:7f00:1]",
        "2130706433",
    ];
    let per_host_scopes = names
        .map(|name| format!("net:{name}:{port}"))
        .into_iter()
        .chain(["read", "run"].map(str::to_owned));
    for scopes in [json!(ara_proto::Scopes::all()), per_host_scopes.collect()] {
        let second = pool
            .ara
            .begin_session_with(json!({"author": "human:me", "target": "cloud", "scopes": scopes}));
        for name in names {
            for options in [
                "--noproxy '*'",
                "--noproxy ''",
                "--noproxy '' --proxytunnel",
            ] {
                let result =
                    second.run_shell(&format!("curl -fsS {options} 'http://{name}:{port}/page'"));
                assert_ne!(result["exitCode"], 0, "{name} {options}");
            }
        }
    }
    assert!(
        get_http_client()
            .get(format!("http://{host_server}/page"))
            .send()
            .unwrap()
            .status()
            .is_success()
    );
}

#[test]
#[ignore = "needs python3"]
fn a_sandbox_server_is_not_published_on_the_host() {
    let mut pool = Pool::new(None);
    let [sandbox] = pool.begin_sessions(&[]);
    sandbox.wait_for_output(
        &sandbox.start_process("python3 -u -m http.server 0 --bind 127.0.0.1"),
        "port",
    );
    let proc_dir = PathBuf::from(format!(
        "/proc/{}",
        pool.host.run_json(&["status"])["pids"]["workers"][0]
    ));
    let sockets = fs::read_to_string(proc_dir.join("net/tcp")).unwrap();
    let is_host_socket = |file: PathBuf| {
        let socket = file
            .metadata()
            .ok()
            .filter(|metadata| metadata.file_type().is_socket());
        let inode = socket.map(|metadata| metadata.ino().to_string());
        sockets
            .lines()
            .any(|line| line.split_whitespace().nth(9) == inode.as_deref())
    };
    assert!(
        !fs::read_dir(proc_dir.join("fd"))
            .unwrap()
            .any(|file| is_host_socket(file.unwrap().path()))
    );
}

#[test]
fn the_memory_limit_applies_to_the_sum_of_all_commands() {
    for mut pool in Pool::create_for_each_uid() {
        let [sandbox] = pool.begin_sessions(SMALL_LIMITS);
        sandbox.assert_hits_limit(
            "memory limit of 96 MiB",
            &format!("trap '' TERM; {}", build_allocation_script(200)),
        );
        sandbox.assert_hits_limit(
            "memory",
            "head -c 15M /dev/zero | (cd /dev/shm; tee 1 2 3 4 5 6 7 >8); sleep 600",
        );

        let larger = sandbox.start_and_wait_for_line(&build_allocation_script(70));
        let smaller = sandbox.start_and_wait_for_line(&build_allocation_script(35));
        wait_until_eq(
            "the larger process is killed",
            || sandbox.read_process(&larger)["status"].clone(),
            "killed",
        );
        assert!(expect_str(&sandbox.read_process(&larger)["stderr"]).contains("memory limit"));
        assert_eq!(sandbox.read_process(&smaller)["status"], "running");
    }
}

#[test]
fn the_process_limit_applies_per_sandbox() {
    let build_fork_script =
        |count: u32| format!("for n in $(seq {count}); do sleep 600 & done; echo all");
    for mut pool in Pool::create_for_each_uid() {
        let [first, second] = pool.begin_sessions(SMALL_LIMITS);
        first.assert_hits_limit(
            "limit of 40 processes",
            &format!("{}; wait", build_fork_script(100)),
        );
        first.start_and_wait_for_line(&build_fork_script(15));
        first.assert_hits_limit("processes", &format!("{}; wait", build_fork_script(28)));
        assert_eq!(second.run_shell_ok(&build_fork_script(28)), "all\n");
        assert_eq!(first.run_shell_ok("echo still | cat"), "still\n");
    }
}

#[test]
fn the_disk_limit_rejects_writes_until_space_is_freed() {
    for mut pool in Pool::create_for_each_uid() {
        let [sandbox] = pool.begin_sessions(SMALL_LIMITS);
        let root = PathBuf::from(sandbox.run_shell_ok("pwd").trim());
        sandbox.assert_hits_limit("disk limit of 16 MiB", "head -c 100M /dev/zero >big");
        assert_eq!(root.join("big").metadata().unwrap().len(), 16 << 20);
        sandbox.assert_hits_limit("disk", "echo more >more");
        assert_eq!(fs::read(root.join("more")).unwrap(), b"");
        sandbox.call_ok("session.rollback", json!({}));
        assert!(!root.join("big").exists());

        let write_6_mib = "head -c 6M /dev/zero";
        sandbox.run_shell_ok(&format!(
            "{write_6_mib} >a; mkdir ~/shut; {write_6_mib} >~/shut/b; chmod 0 ~/shut"
        ));
        sandbox.assert_hits_limit(
            "disk",
            &format!("exec 3>c; rm c; {write_6_mib} >&3; sleep 600"),
        );
        sandbox.assert_hits_limit("disk", &format!("{write_6_mib} >\"$TMPDIR/c\"; sleep 600"));
        sandbox.run_shell_ok("rm a");
        sandbox.run_shell_ok("echo again >a");
    }
}

#[test]
#[ignore = "needs make, npm and python3"]
fn common_toolchains_work_in_a_sandbox() {
    let mut pool = Pool::new(None);
    pool.host.start_agent(&[]);
    let sandbox = pool.ara.begin_cloud_session("coder");
    for script in [
        "cargo init -q --name sum && cargo run -q",
        r#"echo 'int main(void) { return 0; }' >c.c && make -s c && ./c && echo Hello"#,
        r#"echo '{"scripts": {"test": "echo Hello"}}' >package.json && npm install --offline && npm test"#,
        "python3 -m venv .venv && .venv/bin/pip -q list --disable-pip-version-check && .venv/bin/python -c 'import multiprocessing as m; m.Pool(2).map(abs, [1]); print(\"Hello\")'",
    ] {
        assert!(sandbox.run_shell_ok(script).contains("Hello"), "{script}");
    }
}
