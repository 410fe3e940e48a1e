//! An `ara server` process.

use super::postgres::create_database;
use super::{
    Api, Home, Process, ReservedPort, Value, expect_str, get_http_client, json, run_psql,
    wait_until_eq,
};

pub struct Hub {
    /// The server. Setting this field to `None` stops it gracefully.
    pub process: Option<Process>,
    pub url: String,
    /// A client with the token of the first admin, `owner`.
    pub api: Api,
    pub home: Home,
    /// The listening port, which stays reserved while the server is down.
    pub port: ReservedPort,
    postgres_url: Option<String>,
    server_args: Vec<String>,
}

impl Hub {
    /// Starts a Hub on an empty database. `server_args` are appended to `ara server`.
    pub fn start(server_args: &[&str]) -> Self {
        let mut hub = Self::new(server_args);
        hub.start_server();
        hub
    }

    /// Starts a Hub on SQLite, even if `ARA_TEST_POSTGRES` is set.
    pub fn start_on_sqlite() -> Self {
        let mut hub = Self::with_database(None, &[]);
        hub.start_server();
        hub
    }

    /// Creates a home and an empty database, without starting the server.
    pub fn new(server_args: &[&str]) -> Self {
        Self::with_database(create_database(), server_args)
    }

    /// Creates a home for a Hub on `postgres_url`, or on SQLite, without starting the server.
    pub fn with_database(postgres_url: Option<String>, server_args: &[&str]) -> Self {
        let mut home = Home::new();
        if let Some(url) = &postgres_url {
            home.set_env("ARA_DATABASE_URL", url);
        }
        Self {
            process: None,
            url: String::new(),
            api: Api::default(),
            home,
            port: ReservedPort::new(),
            postgres_url,
            server_args: server_args.iter().map(|arg| (*arg).to_owned()).collect(),
        }
    }

    /// Starts the server on `self.port`, and waits until it is listening.
    pub fn start_server(&mut self) {
        let address = format!("127.0.0.1:{}", self.port);
        let mut command = self
            .home
            .build_ara_command(&["server", "--json", "--listen", &address]);
        command.args(&self.server_args);
        let process = self.process.insert(self.home.spawn_command(command));
        let startup_message: Value = serde_json::from_str(&process.read_line()).unwrap();
        let Some(url) = startup_message["url"].as_str() else {
            panic!("the Hub did not start: {startup_message}");
        };
        self.url = url.to_owned();
        self.api.url = url.to_owned();
        // In a cluster, only the replica that created the first admin has a login file.
        if let Ok(login) = std::fs::read_to_string(self.home.ara_dir.join("login.toml")) {
            let login: toml_edit::DocumentMut = login.parse().unwrap();
            self.api.token = login["token"].as_str().unwrap().to_owned();
        }
    }

    /// Sends `SIGKILL` to the server.
    pub fn kill(&mut self) {
        self.process.take().unwrap().kill();
    }

    /// Kills the server, and starts it again on the same port.
    pub fn kill_and_restart(&mut self) {
        self.kill();
        self.start_server();
    }

    /// Returns the gauge `ara_NAME`, or `None` if the server does not respond.
    pub fn get_metric(&self, name: &str) -> Option<usize> {
        let request = get_http_client().get(format!("{}/metrics", self.url));
        let metrics = request.send().ok()?.text().ok()?;
        let prefix = format!("ara_{name} ");
        let value = metrics
            .lines()
            .find_map(|line| line.strip_prefix(&prefix))?;
        value.parse().ok()
    }

    /// Runs `query` on the Hub's database, and returns its one text column.
    pub fn query_column(&self, query: &str) -> Vec<String> {
        if let Some(url) = &self.postgres_url {
            return run_psql(url, query).lines().map(str::to_owned).collect();
        }
        let connection = rusqlite::Connection::open(self.home.ara_dir.join("hub/hub.db")).unwrap();
        let mut statement = connection.prepare(query).unwrap();
        let rows = statement.query_map([], |row| row.get(0)).unwrap();
        rows.map(Result::unwrap).collect()
    }

    /// Enrolls a device of the first admin at `url`, and adds the project `demo`. The device agent
    /// is not started.
    pub fn enroll_device(&self, url: &str, name: &str) -> Home {
        let device = Home::new();
        let invitation = self.api.call_ok("device.invite", json!({}));
        let token = expect_str(&invitation["token"]);
        device.run_ok(&["enroll", url, "--token", token, "--name", name]);
        device.run_ok(&["project", "add"]);
        device
    }

    /// Adds a user, and returns a client with a token of that user.
    pub fn add_user(&self, name: &str, role: &str) -> Api {
        self.api
            .call_ok("user.add", json!({"name": name, "role": role}));
        self.create_token(json!({"user": name}))
    }

    /// Calls `token.create` with `params`, and returns a client with the new token.
    pub fn create_token(&self, params: Value) -> Api {
        let response = self.api.call_ok("token.create", params);
        self.api.with_token(expect_str(&response["token"]))
    }

    pub fn get_device_state(&self, name: &str) -> Value {
        self.api.call_ok("device.show", json!({"device": name}))["state"].take()
    }

    #[track_caller]
    pub fn wait_for_device_state(&self, name: &str, expected_state: &str) {
        wait_until_eq(
            &format!("device `{name}` is {expected_state}"),
            || self.get_device_state(name),
            expected_state,
        );
    }
}
