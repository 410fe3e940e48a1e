//! A scripted model provider.

use std::path::Path;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use bytes::Bytes;

use super::{Ara, Hub, Value, expect_array, expect_str, json, serve_router, wait_until};

pub const MODEL_KEY: &str = "sk-test-0123456789";

pub enum ModelReply {
    /// A body of server-sent events.
    Stream(String),
    /// An HTTP status and an error object.
    Error(u16, Value),
    /// Never responds.
    Hang,
}

#[derive(Clone)]
pub struct MockModel {
    requests: Arc<Mutex<Vec<Value>>>,
}

impl MockModel {
    /// Starts a provider for `api`, and registers it as the default model of `hub`.
    ///
    /// `extra_params` override the parameters of `model.add`. `build_reply` receives the zero-based
    /// index and the body of each request.
    pub fn start(
        hub: &Hub,
        api: &str,
        extra_params: Value,
        build_reply: impl Fn(usize, &Value) -> ModelReply + Send + Sync + 'static,
    ) -> Self {
        let requests = Arc::<Mutex<Vec<Value>>>::default();
        let shared_requests = requests.clone();
        let build_reply = Arc::new(build_reply);
        let handler = async move |headers: HeaderMap, body: Bytes| {
            assert_eq!(headers["authorization"], format!("Bearer {MODEL_KEY}"));
            let request: Value = serde_json::from_slice(&body).unwrap();
            let index = {
                let mut requests = shared_requests.lock().unwrap();
                requests.push(request.clone());
                requests.len() - 1
            };
            let (status, body) = match build_reply(index, &request) {
                ModelReply::Stream(events) => (200, events),
                ModelReply::Error(status, error) => (status, json!({"error": error}).to_string()),
                ModelReply::Hang => std::future::pending().await,
            };
            let status = StatusCode::from_u16(status).unwrap();
            (status, [("retry-after-ms", "1")], body)
        };
        let mut params = json!({
            "name": api,
            "api": api,
            "baseUrl": serve_router(Router::new().fallback(post(handler))),
            "model": "m",
            "key": MODEL_KEY,
            "default": true,
        });
        for (key, value) in extra_params.as_object().unwrap() {
            params[key] = value.clone();
        }
        hub.api.call_ok("model.add", params);
        Self { requests }
    }

    /// Starts a Chat Completions provider that makes `tool_calls` in order and then finishes.
    ///
    /// The next call is selected by the number of tool results since the last user message, so a
    /// retried request gets the same reply.
    pub fn start_with_tool_calls(hub: &Hub, tool_calls: Vec<(&'static str, Value)>) -> Self {
        Self::start(hub, "chat", json!({}), move |_, request| {
            let result_count = expect_array(&request["messages"])
                .iter()
                .rev()
                .take_while(|message| message["role"] != "user")
                .filter(|message| message["role"] == "tool")
                .count();
            match tool_calls.get(result_count) {
                Some(call) => ModelReply::from_tool_calls(std::slice::from_ref(call)),
                None => ModelReply::from_recording("chat-answer"),
            }
        })
    }

    pub fn get_requests(&self) -> Vec<Value> {
        self.requests.lock().unwrap().clone()
    }

    /// Returns the tool results in the latest Chat Completions request.
    pub fn get_tool_results(&self) -> Vec<String> {
        let request = self.get_requests().pop().unwrap();
        expect_array(&request["messages"])
            .iter()
            .filter(|message| message["role"] == "tool")
            .map(|message| expect_str(&message["content"]).to_owned())
            .collect()
    }
}

impl ModelReply {
    pub fn from_recording(name: &str) -> Self {
        Self::Stream(read_recorded_stream(name))
    }

    /// Builds a Chat Completions reply with `tool_calls` and no usage. Arguments that are a JSON
    /// string are sent verbatim, so they may be invalid JSON.
    pub fn from_tool_calls(tool_calls: &[(&str, Value)]) -> Self {
        let mut deltas = Vec::new();
        for (index, (name, arguments)) in tool_calls.iter().enumerate() {
            let arguments = match arguments {
                Value::String(verbatim) => verbatim.clone(),
                _ => arguments.to_string(),
            };
            deltas.push(json!({
                "index": index,
                "id": ara_proto::generate_random_text(8),
                "function": {"name": name, "arguments": arguments},
            }));
        }
        let chunk =
            json!({"choices": [{"delta": {"tool_calls": deltas}, "finish_reason": "stop"}]});
        Self::Stream(format!("data: {chunk}\n\ndata: [DONE]\n\n"))
    }
}

/// Reads `streams/NAME.sse`. `tests/clients/` checks the same files with the providers' SDKs.
pub fn read_recorded_stream(name: &str) -> String {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/e2e/streams");
    std::fs::read_to_string(directory.join(format!("{name}.sse"))).unwrap()
}

impl Ara {
    /// Waits until the latest run in the session of `run` is in `expected_state`, and returns it.
    /// Panics if that run ends in another state.
    #[track_caller]
    pub fn wait_for_run_state(&self, run: &Value, expected_state: &str) -> Value {
        let params = json!({"session": run["session"]});
        let stop_states = [expected_state, "done", "failed", "cancelled"];
        let run = wait_until(
            &format!("the run is {expected_state}"),
            || self.hub.api.call_ok("run.list", params.clone())[0].take(),
            |run| stop_states.contains(&expect_str(&run["state"])),
        );
        assert_eq!(run["state"], expected_state, "{run}");
        run
    }
}
