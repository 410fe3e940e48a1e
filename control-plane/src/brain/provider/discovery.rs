//! Asks a provider for a model's token limits.

use std::time::Duration;

use serde_json::Value;

use super::lenient::get_array;
use super::{Cause, Provider, ProviderError};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BODY_BYTES: usize = 16 * ara_proto::limits::MIB;
/// Where Anthropic, OpenRouter, vLLM, Groq, Mistral and llama.cpp report the context window.
const CONTEXT_POINTERS: [&str; 6] = [
    "/max_input_tokens",
    "/context_length",
    "/max_model_len",
    "/context_window",
    "/max_context_length",
    "/meta/n_ctx",
];
const MAX_OUTPUT_POINTERS: [&str; 3] = [
    "/max_tokens",
    "/top_provider/max_completion_tokens",
    "/max_completion_tokens",
];

pub struct TokenLimits {
    pub context: u64,
    pub max_output: Option<u64>,
}

impl Provider {
    /// Asks for the model itself, then for the list of models, which is all that some servers have.
    pub async fn fetch_token_limits(&self) -> Result<TokenLimits, ProviderError> {
        let model_id = &self.model.model;
        match self.fetch_json(&format!("/models/{model_id}")).await {
            Ok(description) if let Some(limits) = parse_limits(&description) => return Ok(limits),
            Err(error) if matches!(error.cause, Cause::Unreachable | Cause::Timeout) => {
                return Err(error);
            }
            _ => {}
        }
        let list = self.fetch_json("/models").await?;
        let description = get_array(&list["data"])
            .iter()
            .find(|model| model["id"] == *model_id);
        description.and_then(parse_limits).ok_or_else(|| {
            ProviderError::new(
                Cause::InvalidResponse,
                "the provider reports no context window for this model",
            )
        })
    }

    async fn fetch_json(&self, path: &str) -> Result<Value, ProviderError> {
        let request = self.http_client.get(self.endpoint.build_sibling_url(path));
        let mut response = self.send_request(request.timeout(TIMEOUT)).await?;
        let mut body = Vec::new();
        while body.len() < MAX_BODY_BYTES
            && let Some(chunk) = response.chunk().await?
        {
            body.extend(chunk);
        }
        Ok(serde_json::from_slice(&body).unwrap_or_default())
    }
}

fn parse_limits(description: &Value) -> Option<TokenLimits> {
    let find_count = |pointers: &[&str]| {
        let mut counts = pointers
            .iter()
            .filter_map(|pointer| description.pointer(pointer)?.as_u64());
        counts.find(|count| *count > 0)
    };
    Some(TokenLimits {
        context: find_count(&CONTEXT_POINTERS)?,
        max_output: find_count(&MAX_OUTPUT_POINTERS),
    })
}
