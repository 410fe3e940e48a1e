//! The ways in which a provider can deviate from its API.
//!
//! A quirk is known in advance for a provider that its URL or model id identifies (`provider::profiles`),
//! or is learned from the error with which a server rejects a request (`provider::error_rules`).

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// One deviation from the request that Ara sends by default. The names are a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Quirk {
    /// Chat Completions: the output limit is `max_completion_tokens`. The default is `max_tokens`,
    /// since a server that needs the newer name says so, and one that needs the older name does not.
    MaxCompletionTokens,
    /// Chat Completions: tools are accepted only with `reasoning_effort: "none"`.
    ToolsNeedEffortNone,
    /// Chat Completions: each assistant message needs `reasoning_content`, even an empty one.
    RequiresReasoningContent,
    /// Chat Completions: each turn of tool calls needs a thought signature, or its placeholder.
    RequiresThoughtSignature,
    /// Chat Completions: a prompt is cached only if the request has `cache_control`.
    CachesOnRequest,
    /// The key is expected in the `api-key` header.
    ApiKeyHeader,
    /// A prompt that exceeds the context window is truncated without an error.
    TruncatesSilently,
    NoCacheControl,
    NoImages,
    /// The reasoning options that Ara sends by default are rejected.
    NoReasoning,
    NoReasoningSummary,
    NoStreamOptions,
}

pub type Quirks = BTreeSet<Quirk>;

impl Quirk {
    /// Says what Ara does about the quirk, as the end of a sentence.
    pub fn describe_workaround(self) -> &'static str {
        match self {
            Self::MaxCompletionTokens => "sending `max_completion_tokens` instead",
            Self::ToolsNeedEffortNone => {
                "continuing without reasoning, which `--api responses` would allow"
            }
            Self::RequiresReasoningContent => "sending `reasoning_content` with each turn",
            Self::RequiresThoughtSignature => "marking the unsigned turns as such",
            Self::NoCacheControl => "continuing without `cache_control`",
            Self::NoImages => "continuing without images",
            Self::NoReasoning => "continuing without reasoning options",
            Self::NoReasoningSummary => "continuing without reasoning summaries",
            Self::NoStreamOptions => "continuing without `stream_options`",
            Self::CachesOnRequest | Self::ApiKeyHeader | Self::TruncatesSilently => {
                "adapting the request"
            }
        }
    }
}
