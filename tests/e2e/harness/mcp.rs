//! A minimal MCP client for `ara mcp`. `tests/clients/` tests the official clients.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, ChildStdout, Stdio};

use super::{CallResult, Home, Process, Value, json, parse_error};

pub struct McpClient {
    server_stdin: ChildStdin,
    server_stdout: BufReader<ChildStdout>,
    last_request_id: u64,
    _server: Process,
}

impl McpClient {
    pub fn connect(home: &Home, client_name: &str) -> Self {
        Self::connect_with_args(home, client_name, &["mcp"])
    }

    /// Starts `ara` with `args`, and completes the MCP handshake.
    pub fn connect_with_args(home: &Home, client_name: &str, args: &[&str]) -> Self {
        let mut command = home.build_ara_command(args);
        command.stdin(Stdio::piped()).env("ARA_LOG", "trace");
        let mut server = home.spawn_command(command);
        let mut client = Self {
            server_stdin: server.child.stdin.take().unwrap(),
            server_stdout: BufReader::new(server.child.stdout.take().unwrap()),
            last_request_id: 0,
            _server: server,
        };
        let params = json!({
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": {"name": client_name, "version": "1"},
        });
        let response = client.request("initialize", params);
        assert_eq!(response["result"]["serverInfo"]["name"], "ara");
        client.send_notification("initialized", json!({}));
        client
    }

    pub fn send_notification(&mut self, name: &str, params: Value) {
        let method = format!("notifications/{name}");
        let message = json!({"jsonrpc": "2.0", "method": method, "params": params});
        writeln!(self.server_stdin, "{message}").unwrap();
    }

    /// Sends a request without waiting for the response, and returns its id. `params` is written
    /// verbatim, so it may be JSON that `serde_json` rejects.
    pub fn send_request(&mut self, method: &str, params: impl Display) -> u64 {
        self.last_request_id += 1;
        let id = self.last_request_id;
        writeln!(
            self.server_stdin,
            r#"{{"jsonrpc":"2.0","method":"{method}","params":{params},"id":{id}}}"#
        )
        .unwrap();
        id
    }

    /// Sends a request, and asserts that the server's next line of output is the response to it.
    pub fn request(&mut self, method: &str, params: impl Display) -> Value {
        let id = self.send_request(method, params);
        let mut line = String::new();
        self.server_stdout.read_line(&mut line).unwrap();
        let response: Value = serde_json::from_str(&line).unwrap();
        assert_eq!(response["id"], id);
        response
    }

    /// Calls `tool`, and returns its structured content.
    pub fn call(&mut self, tool: &str, arguments: Value) -> CallResult {
        let params = json!({"name": tool, "arguments": arguments});
        let mut result = self.request("tools/call", params)["result"].take();
        let content = result["structuredContent"].take();
        if result["isError"] == true {
            Err(parse_error(&content))
        } else {
            Ok(content)
        }
    }

    /// Calls `ara_session`, and asserts that the call succeeds.
    #[track_caller]
    pub fn call_session_tool(&mut self, arguments: Value) -> Value {
        self.call("ara_session", arguments).unwrap()
    }

    /// Calls `ara_apply` with one command.
    pub fn apply(&mut self, command: &str, args: Value) -> CallResult {
        let turn = json!({"why": "Test", "commands": [{"cmd": command, "args": args}]});
        self.call("ara_apply", turn)
    }
}
