//! Pool hosts and cloud sessions.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;

use super::{
    ARA_BINARY, Ara, Home, Hub, Process, Session, Value, expect_array, expect_pid, expect_str,
    json, run_command, send_signal, wait_until,
};

pub struct PoolHost {
    pub agent: Option<Process>,
    pub home: Home,
    pub name: String,
    /// The user and group id that the host runs as. `None` means the test runner's.
    pub uid: Option<u32>,
    binary: PathBuf,
}

impl PoolHost {
    /// Enrolls a pool host with `hub` at `url`. The device agent is not started.
    pub fn enroll(hub: &Hub, url: &str, uid: Option<u32>) -> Self {
        let mut home = Home::new();
        home.inherit_toolchains();
        let mut binary = PathBuf::from(ARA_BINARY);
        if uid.is_some() {
            // Another user needs an accessible copy. A hard link would change the metadata of the
            // binary that the agents of other tests monitor.
            binary = home.root_dir.join("ara");
            run_command(home.build_command("cp").arg(ARA_BINARY).arg(&binary)).expect_success();
        }
        for directory in [&home.root_dir, &home.user_dir] {
            chown(directory, uid, uid).unwrap();
        }
        let host = Self {
            agent: None,
            home,
            name: format!("pool-{}", ara_proto::generate_random_text(6)),
            uid,
            binary,
        };
        let invitation = hub.home.run_json(&["device", "invite", "--pool"]);
        let token = expect_str(&invitation["token"]);
        let args = ["enroll", url, "--token", token, "--name", &host.name];
        run_command(&mut host.build_ara_command(&args)).expect_success();
        host
    }

    fn build_ara_command(&self, args: &[&str]) -> Command {
        let mut command = self.home.build_command(&self.binary);
        if let Some(uid) = self.uid {
            command.uid(uid).gid(uid);
        }
        command.args(args);
        command
    }

    /// Starts or restarts `ara agent run --pool` with `pool_args`, and waits until it is online.
    pub fn start_agent(&mut self, pool_args: &[&str]) {
        self.agent = None;
        let mut command = self.build_ara_command(&["agent", "run", "--pool"]);
        command.args(pool_args);
        self.agent = Some(self.home.spawn_command(command));
        wait_until(
            "the pool host is online",
            || self.run_json(&["agent", "status"]),
            |status| status["state"] == "online",
        );
    }

    /// Runs `ara` with `--json` as the host's user, and parses its standard output.
    #[track_caller]
    pub fn run_json(&self, args: &[&str]) -> Value {
        let stdout = run_command(self.build_ara_command(args).arg("--json")).expect_success();
        serde_json::from_str(&stdout).unwrap()
    }

    /// Sends `SIGKILL` to the device agent and its workers, to simulate the loss of the host.
    pub fn kill(&mut self) {
        let workers = self.run_json(&["status"])["pids"]["workers"].take();
        self.agent.take().unwrap().kill();
        for worker in expect_array(&workers) {
            send_signal(expect_pid(worker), Signal::KILL);
        }
    }
}

impl Ara {
    pub fn start_pool_host(&self, pool_args: &[&str]) -> PoolHost {
        let mut host = PoolHost::enroll(&self.hub, &self.hub.url, None);
        host.start_agent(pool_args);
        host
    }

    #[track_caller]
    pub fn begin_cloud_session(&self, client: &str) -> Session {
        self.begin_session_with(json!({"client": client, "target": "cloud"}))
    }
}

impl Session {
    #[track_caller]
    pub fn move_to(&self, target: &str) -> Value {
        self.call_ok("session.move", json!({"target": target}))
    }
}
