//! The quirks of the providers that a URL or a model id identifies.

use ara_proto::method::run::Model;
use url::Url;

use self::Selector::{Domain, ModelPrefix, PathContains, Port};
use crate::brain::quirk::Quirk::{
    self, ApiKeyHeader, CachesOnRequest, MaxCompletionTokens, RequiresReasoningContent,
    RequiresThoughtSignature, TruncatesSilently,
};
use crate::brain::quirk::Quirks;

enum Selector {
    /// The endpoint's host is this domain or one of its subdomains.
    Domain(&'static str),
    Port(u16),
    PathContains(&'static str),
    ModelPrefix(&'static str),
}

#[rustfmt::skip]
const PROFILES: &[(Selector, &[Quirk])] = &[
    // OpenAI, also behind a gateway.
    (Domain("api.openai.com"), &[MaxCompletionTokens]),
    (ModelPrefix("gpt-5"), &[MaxCompletionTokens]),
    // Azure, in its current form and in its older one.
    (Domain("azure.com"), &[ApiKeyHeader]),
    (PathContains("/openai/deployments/"), &[ApiKeyHeader]),
    // Gemini.
    (PathContains("/v1beta/openai/"), &[RequiresThoughtSignature]),
    // DeepSeek.
    (Domain("deepseek.com"), &[RequiresReasoningContent]),
    // Claude through OpenRouter and the gateways that name models as it does.
    (ModelPrefix("anthropic/"), &[CachesOnRequest]),
    // Ollama.
    (Port(11434), &[TruncatesSilently]),
];

/// Lists the quirks that are known for `model` at `endpoint` before any request is sent.
pub fn list_known_quirks(model: &Model, endpoint: &Url) -> Quirks {
    let host = format!(".{}", endpoint.host_str().unwrap_or_default());
    let is_selected = |selector: &Selector| match selector {
        Domain(domain) => host.ends_with(&format!(".{domain}")),
        Port(port) => endpoint.port() == Some(*port),
        PathContains(part) => endpoint.path().contains(part),
        ModelPrefix(prefix) => model.model.starts_with(prefix),
    };
    let profiles = PROFILES
        .iter()
        .filter(|(selector, _)| is_selected(selector));
    profiles
        .flat_map(|(_, quirks)| quirks.iter().copied())
        .collect()
}
