//! What providers' errors mean, as data. Many have no code, so most rules match their text.

use crate::brain::quirk::Quirk;

/// Why a model call failed. It determines the retries and the advice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A rate limit, or an overloaded provider.
    Busy,
    ServerError,
    /// No connection could be made.
    Unreachable,
    /// The connection or the stream broke.
    BrokenStream,
    /// The provider sent nothing until the read timeout.
    Timeout,
    /// The response is complete, but unusable.
    InvalidResponse,
    ContextOverflow,
    /// The server dropped part of the prompt without an error.
    SilentTruncation,
    Authentication,
    Billing,
    /// The model or a safety system refused.
    Policy,
    NotFound,
    InvalidRequest,
}

impl Cause {
    pub fn get_hint(self) -> &'static str {
        match self {
            Self::Busy => {
                "The provider is overloaded or limits your rate: send a follow-up later, which continues the work"
            }
            Self::ServerError | Self::BrokenStream | Self::Timeout => {
                "Check the provider's status, then send a follow-up, which continues the work"
            }
            Self::Unreachable => {
                "Check that the server is running, and that the Hub can reach the URL in `ara model list`"
            }
            Self::InvalidResponse => {
                "Check that the model supports tool calls and that its `--api` fits its server, or use another with `--model`"
            }
            Self::ContextOverflow => "Send a shorter message, or use a model with a larger context",
            Self::SilentTruncation => {
                "Raise the server's context (for Ollama, set OLLAMA_CONTEXT_LENGTH to 32768 or more and restart it), and give the same number to `ara model add --context`"
            }
            Self::Authentication => {
                "Give the model a valid key that may use it, with `ara model add … --key-env VAR`"
            }
            Self::Billing => {
                "Add credit or raise the spending limit in the provider's account, then send a follow-up"
            }
            Self::Policy => {
                "The provider's usage policy blocked this, so the same request would fail again: reword it in a new session"
            }
            Self::NotFound => "Check the model's id and base URL in `ara model list`",
            Self::InvalidRequest => {
                "Check the model's `--api`, `--effort`, `--max-output` and `--extra`, and set them with `ara model add`"
            }
        }
    }
}

/// A change to the conversation's requests that may make a provider accept them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// Stop sending back the reasoning of the turns so far.
    DropReasoning,
    Adopt(Quirk),
}

/// Each rule has alternatives. One matches if the error's lowercase codes and message contain each
/// of its `…`-separated parts.
type Rules<T> = &'static [(T, &'static [&'static str])];

/// The first match wins, and overrides the HTTP status.
#[rustfmt::skip]
const CAUSES: Rules<Cause> = &[
    (Cause::Billing, &[
        "insufficient_quota", "spend_limit_", "usage_limit_reached", "billing_error", "billing_hard_limit",
        "credit balance is too low", "credit_balance_exhausted", "insufficient credits", "insufficient balance",
    ]),
    (Cause::Policy, &[
        "cyber_policy", "bio_policy", "policy_violation", "content_filter", "invalid_prompt", "requires moderation",
    ]),
    (Cause::ContextOverflow, &[
        "prompt is too long", "exceed context limit", "request_too_large", // Anthropic
        "context_length_exceeded", "exceeds the context window", // OpenAI, Azure
        "maximum context length", "maximum model length", // vLLM, OpenRouter, DeepSeek
        "input token count…exceeds", "request payload size exceeds", // Gemini
        "exceed_context_size", "exceeds the available context size", // llama.cpp
        "exceeds the context length", "maximum prompt length", "input is too long", // Ollama, xAI, Bedrock
    ]),
    (Cause::Authentication, &["authentication_error", "permission_error", "invalid_api_key", "api key not valid"]),
    (Cause::Busy, &["overloaded", "rate_limit", "too_many_requests", "slow_down", "resource_exhausted"]),
];

/// All matches are tried in order, and the first that changes the request is used.
#[rustfmt::skip]
const REMEDIES: Rules<Remedy> = &[
    (Remedy::Adopt(Quirk::RequiresThoughtSignature), &["missing…thought_signature"]),
    (Remedy::Adopt(Quirk::RequiresReasoningContent), &["reasoning_content…passed back", "missing…reasoning_content"]),
    (Remedy::DropReasoning, &[
        "invalid…signature", "corrupted thought signature", "signature is not valid", "encrypted_content",
        "bound to a different conversation", "thinking…cannot be modified",
    ]),
    (Remedy::Adopt(Quirk::MaxCompletionTokens), &["max_tokens…use…max_completion_tokens…instead"]),
    (Remedy::Adopt(Quirk::ToolsNeedEffortNone), &["function tools with reasoning_effort"]),
    (Remedy::Adopt(Quirk::NoReasoningSummary), &["reasoning.summary", "reasoning summaries"]),
    (Remedy::Adopt(Quirk::NoReasoning), &[
        "reasoning.effort", "'reasoning'", "adaptive", "thinking…not support", "thinking…not permitted",
    ]),
    (Remedy::Adopt(Quirk::NoCacheControl), &["cache_control"]),
    (Remedy::Adopt(Quirk::NoStreamOptions), &["stream_options"]),
    (Remedy::Adopt(Quirk::NoImages), &["image", "multimodal", "output of tool call"]),
];

fn list_matches<T: Copy>(rules: Rules<T>, text: &str) -> impl Iterator<Item = T> {
    let text = text.to_lowercase();
    let is_match = move |pattern: &&str| pattern.split('…').all(|part| text.contains(part));
    let matching = rules
        .iter()
        .filter(move |(_, patterns)| patterns.iter().any(&is_match));
    matching.map(|(value, _)| *value)
}

/// Returns the cause that `text` names, or else the one that `status` implies.
pub fn find_cause(text: &str, status: u64) -> Cause {
    list_matches(CAUSES, text).next().unwrap_or(match status {
        401 | 403 => Cause::Authentication,
        402 => Cause::Billing,
        300..=399 | 404 | 405 => Cause::NotFound,
        413 => Cause::ContextOverflow,
        429 | 503 | 529 => Cause::Busy,
        408 | 409 | 500.. => Cause::ServerError,
        _ => Cause::InvalidRequest,
    })
}

/// Lists the remedies for an error with this `text` and `cause`. A rate limit or a refusal may name
/// a feature, such as images, that the provider does support.
pub fn list_remedies(text: &str, cause: Cause) -> Vec<Remedy> {
    let applies = |remedy: &Remedy| match cause {
        Cause::InvalidRequest | Cause::NotFound | Cause::ServerError => true,
        // Some gateways report an invalid signature as a rate limit.
        Cause::Busy => *remedy == Remedy::DropReasoning,
        _ => false,
    };
    list_matches(REMEDIES, text).filter(applies).collect()
}
