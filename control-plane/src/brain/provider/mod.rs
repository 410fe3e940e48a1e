//! Clients for model providers.
//!
//! This module holds what the three APIs share: the HTTP request and the event stream. Each
//! [`ProviderApi`] only builds a request body and parses events. What differs among the providers of
//! one API is data, in `profiles` and `error_rules`.

mod anthropic;
mod chat;
mod discovery;
mod endpoint;
mod error;
mod error_rules;
mod lenient;
mod metering;
mod profiles;
mod responses;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use ara_proto::method::run::{Api, Effort, Model, Usage};
use ara_proto::schema::Object;
use ara_proto::{Clock, Code, Error, Result, ResultExt, is_loopback, limits};
use eventsource_stream::Eventsource;
use futures_util::StreamExt;
use reqwest::RequestBuilder;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use url::Url;

pub use self::discovery::TokenLimits;
pub use self::endpoint::Endpoint;
pub use self::error::ProviderError;
pub use self::error_rules::{Cause, Remedy};
use super::quirk::{Quirk, Quirks};
use super::transcript::{BYTES_PER_TOKEN, Message, ModelTurn, ToolDefinition, ToolResult};
use crate::render::Image;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest gap between chunks of a stream. A model may reason for minutes without output.
const READ_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_STREAM_BYTES: usize = 64 * limits::MIB;
/// The `system_fingerprint` of Ollama's chunks.
const OLLAMA_FINGERPRINT: &str = "fp_ollama";
/// A shorter header value, such as a version, is no secret, and masking it would garble messages.
const MIN_MASKED_HEADER_BYTES: usize = 8;

/// The input of one model call.
#[derive(Clone)]
pub struct Prompt<'a> {
    pub system: &'a str,
    pub messages: Vec<Message<'a>>,
    pub tools: &'a [ToolDefinition],
    /// Identifies the conversation to the provider's prompt cache.
    pub cache_key: &'a str,
    pub effort: Option<Effort>,
    pub quirks: Quirks,
    /// The [`ModelTurn::model`] of the turns whose reasoning is sent back.
    pub model_identity: &'a str,
}

impl Prompt<'_> {
    pub fn estimate_tokens(&self) -> u64 {
        let fixed_bytes = self.system.len() + self.format_tools().len();
        let message_tokens: u64 = self.messages.iter().map(Message::estimate_tokens).sum();
        fixed_bytes as u64 / BYTES_PER_TOKEN + message_tokens
    }

    fn format_tools(&self) -> String {
        serde_json::to_string(self.tools).unwrap_or_default()
    }

    fn has_quirk(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }

    /// Returns `turn` in the provider's own format, if this model generated it. Reasoning content is
    /// valid only for the model that produced it.
    fn get_raw_turn<'t>(&self, turn: &'t ModelTurn) -> Option<&'t Value> {
        (turn.model == self.model_identity).then_some(&turn.raw)
    }

    /// Returns the text of `result`, and its image if the model accepts images.
    fn get_result_content<'r>(&self, result: &'r ToolResult) -> (&'r str, Option<&'r Image>) {
        match &result.image {
            Some(_) if self.has_quirk(Quirk::NoImages) => {
                ("This is an image, which this model cannot view.", None)
            }
            image => (&result.output, image.as_ref()),
        }
    }
}

/// Why the model stopped generating.
#[derive(Clone, Debug, PartialEq)]
pub enum StopReason {
    Complete,
    /// The provider paused a long turn, and continues when the turn is sent back.
    Paused,
    /// The output limit truncated the turn, so its tool calls must not run.
    MaxTokens,
    /// The model or a content filter refused, with this explanation.
    Refusal(String),
}

/// The output of one model call.
pub struct ModelResponse {
    pub turn: ModelTurn,
    pub stop_reason: StopReason,
}

/// What one event of a stream adds.
#[derive(Clone, Copy, Default)]
pub struct Delta<'a> {
    pub text: &'a str,
    pub thinking: &'a str,
    /// Part of a tool call's arguments.
    pub arguments: &'a str,
    /// The counts that the provider has reported so far.
    pub usage: Usage,
}

/// An adapter for one provider API. A value accumulates the events of one streamed turn.
trait ProviderApi: Default {
    fn build_request_body(model: &Model, prompt: &Prompt) -> Value;

    fn process_event<'a>(&mut self, event: &'a Value) -> Delta<'a>;

    /// Returns the accumulated turn. Fails unless the stream ended with a known stop reason.
    fn into_response(self) -> Result<ModelResponse, ProviderError>;
}

fn incomplete_stream_error() -> ProviderError {
    ProviderError::new(
        Cause::BrokenStream,
        "the stream ended before its final event",
    )
}

/// HTTP clients that all runs share, so that connections are reused.
#[derive(Default)]
pub struct HttpClients {
    /// For loopback providers, which must never be reached through the system proxy.
    direct: OnceLock<reqwest::Client>,
    proxied: OnceLock<reqwest::Client>,
}

impl HttpClients {
    /// Returns the client for `url`, and builds it on first use.
    fn get_client(&self, url: &Url) -> Result<reqwest::Client> {
        let is_local = is_loopback(url);
        let cell = if is_local {
            &self.direct
        } else {
            &self.proxied
        };
        if let Some(client) = cell.get() {
            return Ok(client.clone());
        }
        let mut builder = reqwest::Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());
        if is_local {
            builder = builder.no_proxy();
        }
        let client = builder
            .build()
            .with_code(Code::ProviderFailed, "cannot build the HTTP client")?;
        Ok(cell.get_or_init(|| client).clone())
    }
}

/// The secret part of a model's settings.
#[derive(Default)]
pub struct Credentials {
    pub api_key: Option<SecretString>,
    pub headers: BTreeMap<String, SecretString>,
}

/// A client for one configured model.
pub struct Provider {
    pub model: Model,
    /// The value that is stored in [`ModelTurn::model`].
    pub identity: String,
    pub known_quirks: Quirks,
    endpoint: Endpoint,
    credentials: Credentials,
    http_client: reqwest::Client,
    clock: Clock,
}

impl Provider {
    pub fn new(
        model: Model,
        credentials: Credentials,
        http_clients: &HttpClients,
        clock: Clock,
    ) -> Result<Self> {
        let endpoint = Endpoint::of_model(&model)?;
        Ok(Self {
            identity: format!("{} {} {}", model.api, model.base_url, model.model),
            known_quirks: profiles::list_known_quirks(&model, &endpoint.url),
            http_client: http_clients.get_client(&endpoint.url)?,
            model,
            endpoint,
            credentials,
            clock,
        })
    }

    /// Returns `text` without the credentials: providers quote a key that they reject.
    pub fn mask_credentials(&self, text: &str) -> String {
        let header_values = self
            .credentials
            .headers
            .values()
            .map(ExposeSecret::expose_secret);
        // A provider may quote the token of a value such as `Bearer TOKEN` by itself.
        let header_words = header_values.flat_map(str::split_whitespace);
        let secrets = header_words
            .filter(|word| word.len() >= MIN_MASKED_HEADER_BYTES)
            .chain(self.get_api_key());
        secrets.fold(text.to_owned(), |text, secret| {
            text.replace(secret, "[key]")
        })
    }

    /// Builds the `ProviderFailed` error for `message`, with the advice for `cause`.
    pub fn build_error(&self, cause: Cause, message: &str) -> Error {
        let message = format!(
            "the model `{}` failed: {:.1000}",
            self.model.id,
            self.mask_credentials(message)
        );
        Error::new(Code::ProviderFailed, message)
            .at(&self.model.base_url)
            .with_hint(cause.get_hint())
    }

    /// Returns the usage of a call that ended early, after `output_bytes` and the counts in `reported`.
    pub fn estimate_usage(&self, reported: Usage, prompt: &Prompt, output_bytes: usize) -> Usage {
        self.add_cost(metering::estimate_usage(reported, prompt, output_bytes))
    }

    fn add_cost(&self, usage: Usage) -> Usage {
        let cost = self
            .model
            .prices
            .map(|prices| metering::compute_cost(&usage, &prices));
        Usage { cost, ..usage }
    }

    pub fn build_request_body(&self, prompt: &Prompt) -> Value {
        let mut body = match self.model.api {
            Api::Anthropic => anthropic::MessagesApi::build_request_body(&self.model, prompt),
            Api::Responses => responses::ResponsesApi::build_request_body(&self.model, prompt),
            Api::Chat => chat::ChatCompletionsApi::build_request_body(&self.model, prompt),
        };
        apply_merge_patch(&mut body, &self.model.extra);
        body
    }

    /// Makes one model call, without retries. `on_delta` is called for each event but keep-alives.
    pub async fn generate_response(
        &self,
        prompt: &Prompt<'_>,
        on_delta: &(dyn Fn(Delta) + Sync),
    ) -> Result<ModelResponse, ProviderError> {
        match self.model.api {
            Api::Anthropic => {
                self.stream_response::<anthropic::MessagesApi>(prompt, on_delta)
                    .await
            }
            Api::Responses => {
                self.stream_response::<responses::ResponsesApi>(prompt, on_delta)
                    .await
            }
            Api::Chat => {
                self.stream_response::<chat::ChatCompletionsApi>(prompt, on_delta)
                    .await
            }
        }
    }

    async fn stream_response<A: ProviderApi>(
        &self,
        prompt: &Prompt<'_>,
        on_delta: &(dyn Fn(Delta) + Sync),
    ) -> Result<ModelResponse, ProviderError> {
        let request = self
            .http_client
            .post(self.endpoint.url.clone())
            .header("content-type", "application/json")
            .body(self.build_request_body(prompt).to_string());
        let http_response = self.send_request(request).await?;

        let mut received_bytes = 0;
        let chunks = http_response.bytes_stream().take_while(|chunk| {
            received_bytes += chunk.as_ref().map_or(0, |bytes| bytes.len());
            std::future::ready(received_bytes <= MAX_STREAM_BYTES)
        });
        let mut events = chunks.eventsource();
        let mut api = A::default();
        let mut is_known_to_truncate = prompt.has_quirk(Quirk::TruncatesSilently);
        while let Some(event) = events.next().await {
            let data = event?.data;
            if data.trim() == "[DONE]" {
                break;
            }
            let event: Value = serde_json::from_str(&data).map_err(|error| {
                ProviderError::new(
                    Cause::BrokenStream,
                    format!("an event is not JSON: {error}"),
                )
            })?;
            ProviderError::check_event(&event)?;
            is_known_to_truncate |= event["system_fingerprint"] == OLLAMA_FINGERPRINT;
            if event["type"] != "ping" && event["type"] != "keepalive" {
                on_delta(api.process_event(&event));
            }
        }

        let mut response = api.into_response()?;
        let turn = &mut response.turn;
        turn.model.clone_from(&self.identity);
        if turn.usage.input_tokens == 0 {
            let output_bytes = Message::Model(turn).count_bytes() + turn.thinking.len();
            turn.usage = metering::estimate_usage(turn.usage, prompt, output_bytes);
        } else if is_known_to_truncate || self.model.api == Api::Chat {
            metering::check_prompt_was_read(prompt, turn.usage.input_tokens, is_known_to_truncate)?;
        }
        turn.usage = self.add_cost(turn.usage);
        Ok(response)
    }

    /// Sends `request` with the model's credentials, and fails unless its status is a success.
    async fn send_request(
        &self,
        request: RequestBuilder,
    ) -> Result<reqwest::Response, ProviderError> {
        let response = request.headers(self.build_headers()).send().await?;
        if !response.status().is_success() {
            return Err(ProviderError::from_response(response, self.clock.now()).await);
        }
        Ok(response)
    }

    fn get_api_key(&self) -> Option<&str> {
        self.credentials
            .api_key
            .as_ref()
            .map(ExposeSecret::expose_secret)
    }

    /// Builds the request's headers. An admin's header replaces a default one of the same name.
    fn build_headers(&self) -> HeaderMap {
        let is_anthropic = self.model.api == Api::Anthropic;
        let mut pairs = Vec::new();
        if is_anthropic {
            pairs.push(("anthropic-version", anthropic::API_VERSION.to_owned()));
        }
        if let Some(api_key) = self.get_api_key() {
            pairs.push(("authorization", format!("Bearer {api_key}")));
            // Compatible servers often accept only this header.
            if is_anthropic {
                pairs.push(("x-api-key", api_key.to_owned()));
            }
            if self.known_quirks.contains(&Quirk::ApiKeyHeader) {
                pairs.push(("api-key", api_key.to_owned()));
            }
        }
        for (name, value) in &self.credentials.headers {
            pairs.push((name, value.expose_secret().to_owned()));
        }
        let mut headers = HeaderMap::new();
        for (name, value) in pairs {
            // `model.add` has rejected invalid names and values.
            if let (Ok(name), Ok(mut value)) =
                (HeaderName::try_from(name), HeaderValue::try_from(value))
            {
                value.set_sensitive(true);
                headers.insert(name, value);
            }
        }
        headers
    }
}

/// Merges `patch` into `target` as RFC 7396 defines: objects merge, and null removes a field.
fn apply_merge_patch(target: &mut Value, patch: &Object) {
    let mut fields = match target.take() {
        Value::Object(fields) => fields,
        _ => Object::new(),
    };
    for (name, value) in patch {
        match value {
            Value::Null => drop(fields.shift_remove(name)),
            Value::Object(patch) => {
                apply_merge_patch(fields.entry(name).or_insert(Value::Null), patch)
            }
            value => drop(fields.insert(name.clone(), value.clone())),
        }
    }
    *target = fields.into();
}
