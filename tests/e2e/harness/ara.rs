//! The default fixture: a Hub and one device.

use std::path::{Path, PathBuf};

use super::{
    FileTree, Home, Hub, Process, Proxy, Session, Value, expect_pid, json, read_tree, wait_until,
};

/// `git` with a committer identity. Automatic maintenance is disabled, because it would modify the
/// repository in the background.
pub const GIT: &str =
    "git -c user.name=Test -c user.email=test@example.com -c maintenance.auto=false";

/// A Hub, and the device `laptop`, which is signed in, is online, and has the empty project `demo`.
pub struct Ara {
    /// The device agent. Setting this field to `None` stops it.
    pub agent: Option<Process>,
    pub device: Home,
    pub hub: Hub,
}

impl Ara {
    pub fn start() -> Self {
        Self::start_with_hub(Hub::start(&[]))
    }

    pub fn start_with_hub(hub: Hub) -> Self {
        let url = hub.url.clone();
        Self::start_with_device_url(hub, &url)
    }

    /// Starts a fixture whose device connects to the Hub through the returned proxy.
    pub fn start_with_proxy() -> (Self, Proxy) {
        let hub = Hub::start(&[]);
        let proxy = Proxy::start(&hub.url);
        (Self::start_with_device_url(hub, &proxy.url), proxy)
    }

    /// Starts a fixture whose device connects to `hub` at `url`.
    pub fn start_with_device_url(hub: Hub, url: &str) -> Self {
        let device = hub.enroll_device(url, "laptop");
        device.run_ok(&["login", &hub.url, "--token", &hub.api.token]);
        let mut ara = Self {
            agent: None,
            device,
            hub,
        };
        ara.start_agent();
        ara
    }

    /// Lazily starts one fixture for each sandbox level that this platform supports.
    pub fn start_at_each_sandbox_level() -> impl Iterator<Item = Self> {
        let namespace_settings: &[&str] = if cfg!(target_os = "linux") {
            &["on", "off"]
        } else {
            &["on"]
        };
        namespace_settings.iter().map(|setting| {
            let mut ara = Self::start();
            ara.device.set_env("ARA_NAMESPACES", *setting);
            ara.device.inherit_toolchains();
            ara.start_agent();
            ara
        })
    }

    /// Stops the device agent if it is running, starts a new one, and waits until it is online.
    pub fn start_agent(&mut self) {
        self.agent = None;
        self.agent = Some(self.device.spawn(&["agent", "run"]));
        self.device.wait_for_agent_state("online");
    }

    /// Begins a session in `demo` as `agent:CLIENT`, with the default scopes.
    #[track_caller]
    pub fn begin_session(&self, client: &str) -> Session {
        self.begin_session_with(json!({"client": client}))
    }

    /// Begins a session in `demo` with the `session.begin` parameters `params`.
    #[track_caller]
    pub fn begin_session_with(&self, mut params: Value) -> Session {
        params["project"] = "demo".into();
        self.hub.api.begin_session(params)
    }

    /// Waits until the device runs a worker, and returns the worker's process id.
    #[track_caller]
    pub fn get_worker_pid(&self) -> u32 {
        let workers = wait_until(
            "a worker is running",
            || self.device.run_json(&["status"])["pids"]["workers"].take(),
            |workers| workers[0].is_u64(),
        );
        expect_pid(&workers[0])
    }

    /// Returns the absolute path of `relative_path` in the project.
    pub fn get_path(&self, relative_path: impl AsRef<Path>) -> PathBuf {
        self.device.project_dir.join(relative_path)
    }

    /// Writes a project file directly, as an editor outside Ara does.
    pub fn write_file(&self, relative_path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.get_path(relative_path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    /// Reads a project file directly.
    #[track_caller]
    pub fn read_file(&self, relative_path: impl AsRef<Path>) -> String {
        let path = self.get_path(relative_path);
        match std::fs::read_to_string(&path) {
            Ok(content) => content,
            Err(error) => panic!("cannot read {}: {error}", path.display()),
        }
    }

    pub fn read_tree(&self) -> FileTree {
        read_tree(&self.device.project_dir)
    }

    /// Runs `script` in the project directory, outside Ara, and returns its standard output.
    #[track_caller]
    pub fn run_script(&self, script: &str) -> String {
        self.device.run_script(script)
    }
}
