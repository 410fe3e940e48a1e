//! Each provider's documented URL, stream format, rules and errors, as data.

use crate::harness::*;

/// The context window of every stand-in, in tokens.
pub const CONTEXT_TOKENS: usize = 16_000;

/// Where a provider puts a turn's reasoning, and requires it back.
#[derive(Clone, Copy, PartialEq)]
pub enum Reasoning {
    None,
    ThinkingBlock,
    EncryptedItem,
    ThoughtSignature,
    Details,
    Field(&'static str),
}

/// An HTTP status and a body.
pub type Rejection = (u16, Value);
/// A condition on a request, and the error for a request that meets it.
pub type Rule = (fn(&Value) -> bool, Rejection);

#[derive(Clone)]
pub struct Profile {
    pub name: &'static str,
    pub api: &'static str,
    pub model: &'static str,
    /// The path and query of the documented base URL, and of the endpoint.
    pub base_path: &'static str,
    pub endpoint_path: &'static str,
    pub key_header: &'static str,
    pub reasoning: Reasoning,
    pub has_call_index: bool,
    /// The path and the response of the `GET` that reports the context window.
    pub limits: Option<(&'static str, Value)>,
    /// The field that limits the output. The provider ignores any other.
    pub output_limit_field: &'static str,
    pub rules: Vec<Rule>,
    pub invalid_reasoning: Rejection,
    /// `None` if the provider truncates an oversized prompt instead.
    pub overflow: Option<Rejection>,
    pub outage: Rejection,
}

fn build_openai_error(status: u16, code: &str, message: &str) -> Rejection {
    (
        status,
        json!({"error": {"message": message, "type": "invalid_request_error", "code": code}}),
    )
}

fn build_anthropic_error(status: u16, kind: &str, message: &str) -> Rejection {
    (
        status,
        json!({"type": "error", "error": {"type": kind, "message": message}}),
    )
}

fn build_gemini_error(status: u16, name: &str, message: &str) -> Rejection {
    (
        status,
        json!([{"error": {"code": status, "message": message, "status": name}}]),
    )
}

fn build_numeric_error(status: u16, kind: &str, message: &str) -> Rejection {
    (
        status,
        json!({"error": {"code": status, "message": message, "type": kind}}),
    )
}

fn has_image(request: &Value) -> bool {
    request.to_string().contains(r#""type":"image_url""#)
}

pub fn get_profile(name: &str) -> Profile {
    list_profiles()
        .into_iter()
        .find(|profile| profile.name == name)
        .unwrap()
}

#[rustfmt::skip]
pub fn list_profiles() -> Vec<Profile> {
    let too_long = "This model's maximum context length is 16000 tokens. Please reduce the length of the messages.";
    let unbound = "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to a different conversation.";
    let chat = Profile {
        name: "",
        api: "chat",
        model: "m",
        base_path: "/v1",
        endpoint_path: "/v1/chat/completions",
        key_header: "authorization",
        reasoning: Reasoning::None,
        has_call_index: true,
        limits: None,
        output_limit_field: "max_tokens",
        rules: Vec::new(),
        invalid_reasoning: build_openai_error(400, "", "The reasoning of a turn was not sent back"),
        overflow: Some(build_openai_error(400, "context_length_exceeded", too_long)),
        outage: (503, json!({"error": {"message": "The server is overloaded", "type": "server_error"}})),
    };
    let openai_chat = Profile {
        name: "openai-chat",
        model: "gpt-5.6",
        output_limit_field: "max_completion_tokens",
        rules: vec![
            (|request| request.get("max_tokens").is_some(), build_openai_error(400, "unsupported_parameter",
                "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.")),
            (|request| request.get("tools").is_some() && request["reasoning_effort"] != "none", build_openai_error(400, "",
                "Function tools with reasoning_effort are not supported for gpt-5.6 in /v1/chat/completions. \
                 To use function tools, use /v1/responses or set reasoning_effort to 'none'.")),
        ],
        ..chat.clone()
    };
    vec![
        Profile {
            name: "anthropic",
            api: "anthropic",
            base_path: "",
            endpoint_path: "/v1/messages",
            reasoning: Reasoning::ThinkingBlock,
            limits: Some(("/v1/models/m", json!({"id": "m", "max_input_tokens": CONTEXT_TOKENS, "max_tokens": 2000}))),
            invalid_reasoning: build_anthropic_error(400, "invalid_request_error", unbound),
            overflow: Some(build_anthropic_error(400, "invalid_request_error", "prompt is too long: 17000 tokens > 16000 maximum")),
            outage: build_anthropic_error(529, "overloaded_error", "Overloaded"),
            ..chat.clone()
        },
        Profile {
            name: "openai-responses",
            api: "responses",
            endpoint_path: "/v1/responses",
            reasoning: Reasoning::EncryptedItem,
            output_limit_field: "max_output_tokens",
            rules: vec![(|request| request["reasoning"]["summary"].is_string(), build_openai_error(400, "unsupported_value",
                "Your organization must be verified to generate reasoning summaries."))],
            invalid_reasoning: build_openai_error(400, "invalid_encrypted_content", "The encrypted content could not be verified."),
            ..chat.clone()
        },
        Profile {
            name: "azure",
            model: "deployment",
            base_path: "/openai/deployments/deployment?api-version=2025-04-01-preview",
            endpoint_path: "/openai/deployments/deployment/chat/completions?api-version=2025-04-01-preview",
            key_header: "api-key",
            outage: build_openai_error(429, "429", "Requests have exceeded the token rate limit. Please retry after 6 seconds."),
            ..openai_chat.clone()
        },
        openai_chat,
        Profile {
            name: "gemini",
            base_path: "/v1beta/openai/",
            endpoint_path: "/v1beta/openai/chat/completions",
            reasoning: Reasoning::ThoughtSignature,
            has_call_index: false,
            invalid_reasoning: build_gemini_error(400, "INVALID_ARGUMENT", "Function call is missing a thought_signature in functionCall parts."),
            overflow: Some(build_gemini_error(400, "INVALID_ARGUMENT", "The input token count (17000) exceeds the maximum number of tokens allowed (16000).")),
            outage: build_gemini_error(503, "UNAVAILABLE", "The model is overloaded. Please try again later."),
            ..chat.clone()
        },
        Profile {
            name: "openrouter",
            model: "anthropic/claude",
            base_path: "/api/v1",
            endpoint_path: "/api/v1/chat/completions",
            reasoning: Reasoning::Details,
            limits: Some(("/api/v1/models", json!({"data": [{"id": "anthropic/claude", "context_length": CONTEXT_TOKENS}]}))),
            // OpenRouter would accept this request, and not cache it.
            rules: vec![(|request| request.get("cache_control").is_none(), build_numeric_error(400, "", "The prompt would not be cached"))],
            invalid_reasoning: (400, json!({"error": {"code": 400, "message": "Provider returned error", "metadata": {"raw": unbound}}})),
            overflow: Some(build_numeric_error(400, "", "This endpoint's maximum context length is 16000 tokens.")),
            outage: build_numeric_error(502, "", "Provider returned error"),
            ..chat.clone()
        },
        Profile {
            name: "deepseek",
            base_path: "",
            reasoning: Reasoning::Field("reasoning_content"),
            rules: vec![(has_image, build_openai_error(400, "invalid_request_error",
                "Failed to deserialize the JSON body into the target type: messages[4]: unknown variant `image_url`, expected `text`"))],
            invalid_reasoning: build_openai_error(400, "invalid_request_error", "The `reasoning_content` in the thinking mode must be passed back to the API."),
            overflow: Some(build_openai_error(400, "invalid_request_error", too_long)),
            ..chat.clone()
        },
        Profile {
            name: "vllm",
            reasoning: Reasoning::Field("reasoning"),
            limits: Some(("/v1/models", json!({"data": [{"id": "m", "max_model_len": CONTEXT_TOKENS}]}))),
            overflow: Some(build_numeric_error(400, "BadRequestError", too_long)),
            ..chat.clone()
        },
        Profile {
            name: "ollama",
            reasoning: Reasoning::Field("reasoning"),
            overflow: None,
            outage: (503, json!({"error": "server busy, please try again. maximum pending requests exceeded"})),
            ..chat.clone()
        },
        Profile {
            name: "llama-cpp",
            reasoning: Reasoning::Field("reasoning_content"),
            rules: vec![(has_image, build_numeric_error(500, "server_error", "image input is not supported - hint: you may need to provide the mmproj"))],
            overflow: Some(build_numeric_error(400, "exceed_context_size_error", "the request exceeds the available context size, try increasing it")),
            outage: build_numeric_error(503, "unavailable_error", "Loading model"),
            ..chat
        },
    ]
}
