//! A scripted stand-in for a provider, which enforces that provider's rules.
//!
//! It is stricter than some: it binds each turn's reasoning to all that precedes it, as Claude does.

pub mod profiles;
pub mod streams;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{HeaderMap, Method, StatusCode, Uri};

use self::profiles::{CONTEXT_TOKENS, Profile, Reasoning, Rejection};
use self::streams::{THINKING, Turn, encode_stream};
use crate::harness::*;

/// The base64 of an image counts as this many bytes.
const IMAGE_BYTES: usize = 400;
const BYTES_PER_TOKEN: usize = 4;

/// Returns the turn for a valid request's body, or `None` during an outage.
type Script = dyn Fn(&str) -> Option<Turn> + Send + Sync;

pub struct StandIn {
    pub profile: Profile,
    script: Box<Script>,
    accepted_bodies: Mutex<Vec<String>>,
    rejections: Mutex<Vec<Rejection>>,
}

impl StandIn {
    /// Starts a stand-in, and adds it to `hub` under the name of its `profile`.
    pub fn start(
        hub: &Hub,
        profile: Profile,
        mut params: Value,
        script: impl Fn(&str) -> Option<Turn> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let stand_in = Arc::new(Self {
            profile,
            script: Box::new(script),
            accepted_bodies: Mutex::default(),
            rejections: Mutex::default(),
        });
        let server = stand_in.clone();
        let handler = async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            let (status, body) = match server.respond(&method, &uri, &headers, body) {
                Ok(body) => (200, body),
                Err((status, error)) => (status, error.to_string()),
            };
            (StatusCode::from_u16(status).unwrap(), body)
        };
        let profile = &stand_in.profile;
        params["baseUrl"] =
            (serve_router(Router::new().fallback(handler)) + profile.base_path).into();
        for (name, value) in [
            ("name", profile.name),
            ("api", profile.api),
            ("model", profile.model),
            ("key", MODEL_KEY),
        ] {
            params[name] = value.into();
        }
        hub.api.call_ok("model.add", params);
        stand_in
    }

    pub fn get_accepted_bodies(&self) -> Vec<String> {
        self.accepted_bodies.lock().unwrap().clone()
    }

    pub fn get_last_body(&self) -> Option<String> {
        self.accepted_bodies.lock().unwrap().last().cloned()
    }

    /// Returns the errors for requests that broke a rule.
    pub fn get_rejections(&self) -> Vec<Rejection> {
        self.rejections.lock().unwrap().clone()
    }

    fn respond(
        &self,
        method: &Method,
        uri: &Uri,
        headers: &HeaderMap,
        body: String,
    ) -> Result<String, Rejection> {
        let profile = &self.profile;
        let key = headers
            .get(profile.key_header)
            .map(|value| value.to_str().unwrap());
        if !key.is_some_and(|key| key.ends_with(MODEL_KEY)) {
            return Err((401, json!({"error": {"message": "No key"}})));
        }
        match &profile.limits {
            Some((path, limits)) if method == Method::GET && uri == *path => {
                return Ok(limits.to_string());
            }
            _ if method != Method::POST || uri != profile.endpoint_path => {
                return Err((404, json!({})));
            }
            _ => {}
        }
        let request: Value = serde_json::from_str(&body).unwrap();
        let input_tokens = count_bytes(&body) / BYTES_PER_TOKEN;
        if let Some(rejection) = self.find_rejection(&request, input_tokens) {
            self.rejections.lock().unwrap().push(rejection.clone());
            return Err(rejection);
        }
        let turn = (self.script)(&body).ok_or(profile.outage.clone())?;
        self.accepted_bodies.lock().unwrap().push(body);
        let signature = sign_prefix(&request, get_history(&request).len());
        Ok(encode_stream(
            profile,
            &turn,
            &signature,
            input_tokens.min(CONTEXT_TOKENS),
        ))
    }

    fn find_rejection(&self, request: &Value, input_tokens: usize) -> Option<Rejection> {
        let profile = &self.profile;
        if let Some((_, rejection)) = profile
            .rules
            .iter()
            .find(|(is_broken, _)| is_broken(request))
        {
            return Some(rejection.clone());
        }
        if !request[profile.output_limit_field].is_u64() {
            return Some((
                400,
                json!({"error": {"message": "The output would be unlimited"}}),
            ));
        }
        let history = get_history(request);
        if !(0..history.len()).all(|index| is_reasoning_valid(profile.reasoning, request, index)) {
            return Some(profile.invalid_reasoning.clone());
        }
        profile
            .overflow
            .clone()
            .filter(|_| input_tokens > CONTEXT_TOKENS)
    }
}

fn count_bytes(body: &str) -> usize {
    let count_string_bytes = |text: &str| {
        if text.contains("R0lGOD") {
            IMAGE_BYTES
        } else {
            text.len() + 1
        }
    };
    body.split('"').map(count_string_bytes).sum()
}

fn get_history(request: &Value) -> &[Value] {
    expect_array(request.get("messages").unwrap_or(&request["input"]))
}

/// Hashes the system prompt, the tools, and the first `message_count` messages of `request`.
fn sign_prefix(request: &Value, message_count: usize) -> String {
    let mut hasher = DefaultHasher::new();
    let prefix = json!([
        request["system"],
        request["instructions"],
        request["tools"],
        get_history(request)[..message_count]
    ]);
    prefix.to_string().hash(&mut hasher);
    format!("signature-{:x}", hasher.finish())
}

/// Checks the reasoning of the message at `index`. Only some providers let a turn omit it.
fn is_reasoning_valid(reasoning: Reasoning, request: &Value, index: usize) -> bool {
    let message = &get_history(request)[index];
    if message["role"] != "assistant" && message["type"] != "reasoning" {
        return true;
    }
    let signature = sign_prefix(request, index);
    match reasoning {
        Reasoning::None => true,
        Reasoning::ThinkingBlock => {
            message["content"][0]["type"] != "thinking"
                || message["content"][0]["signature"] == signature
        }
        Reasoning::EncryptedItem => {
            message["type"] != "reasoning" || message["encrypted_content"] == signature
        }
        Reasoning::Details => {
            let block = &message["reasoning_details"][0];
            block.is_null() || (block["text"] == THINKING && block["signature"] == signature)
        }
        Reasoning::ThoughtSignature => {
            let call = &message["tool_calls"][0];
            let actual = &call["extra_content"]["google"]["thought_signature"];
            call.is_null() || *actual == signature || actual == "skip_thought_signature_validator"
        }
        Reasoning::Field(name) => {
            message[name] == "" || message[name] == format!("{THINKING}{signature}")
        }
    }
}
