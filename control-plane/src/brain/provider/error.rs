//! Parses the errors that providers send, in a response's body or in its stream.

use std::time::Duration;

use ara_proto::{Code, Error, Timestamp};
use eventsource_stream::EventStreamError;
use reqwest::header::HeaderMap;
use serde_json::Value;

use super::error_rules::{Cause, Remedy, find_cause, list_remedies};
use super::lenient::get_str;

const MAX_ERROR_BODY_BYTES: usize = 64 * 1024;
/// The phrases after which an error's message states a delay, such as `1.5s` or `6 seconds`.
const DELAY_PHRASES: [&str; 3] = ["try again in ", "retry in ", "retry after "];

/// Why a model call failed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ProviderError {
    pub cause: Cause,
    pub message: String,
    /// The delay that the provider requested before a retry.
    pub retry_after: Option<Duration>,
    /// Whether the provider said that a retry would fail.
    pub forbids_retry: bool,
    pub remedies: Vec<Remedy>,
}

impl ProviderError {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self {
            cause,
            message: message.into(),
            retry_after: None,
            forbids_retry: false,
            remedies: Vec::new(),
        }
    }

    pub(super) fn unexpected_stop_reason(reason: &str) -> Self {
        Self::new(
            Cause::InvalidResponse,
            format!("the response ended with the stop reason `{reason:.80}`"),
        )
    }

    /// Classifies a response that has an error status. `now` resolves a `Retry-After` date.
    pub(super) async fn from_response(mut response: reqwest::Response, now: Timestamp) -> Self {
        let mut body = Vec::new();
        while body.len() < MAX_ERROR_BODY_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend(chunk);
        }
        Self::from_status(response.status().as_u16(), response.headers(), &body, now)
    }

    pub(super) fn from_status(
        status: u16,
        headers: &HeaderMap,
        body: &[u8],
        now: Timestamp,
    ) -> Self {
        let text = String::from_utf8_lossy(body);
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        // Gemini wraps its error in an array, and vLLM may not wrap it at all.
        let json = json.get(0).unwrap_or(&json);
        let details = json.get("error").unwrap_or(json);
        // A proxy's page is no statement about the request, whatever words it contains.
        let is_html = text.trim_start().starts_with('<');
        let fallback = if is_html { "an HTML page" } else { text.trim() };
        let message = get_message(details).unwrap_or(fallback.to_owned());
        let mut error = Self::classify(details, &message, status.into());
        error.message = format!("HTTP {status}: {message}");
        error.retry_after = parse_retry_after(headers, now).or(error.retry_after);
        match get_header(headers, "x-should-retry") {
            Some("true") if error.cause == Cause::InvalidRequest => {
                error.cause = Cause::ServerError
            }
            Some("false") => error.forbids_retry = true,
            _ => {}
        }
        error
    }

    /// Fails if `event` reports an error: in its `error` field, at its top level, or inside a
    /// failed response or choice.
    pub(super) fn check_event(event: &Value) -> Result<(), Self> {
        let details = match get_str(&event["type"]) {
            _ if event["error"].is_object() || event["error"].is_string() => &event["error"],
            _ if event["choices"][0]["error"].is_object() => &event["choices"][0]["error"],
            "error" => event,
            "response.failed" => &event["response"]["error"],
            _ => return Ok(()),
        };
        let message = get_message(details).unwrap_or_default();
        let codes = format_codes(details);
        let default_status = if codes.contains("invalid") { 400 } else { 500 };
        let status = details["code"].as_u64().unwrap_or(default_status);
        let mut error = Self::classify(details, &message, status);
        error.message = format!("{codes}: {message}")
            .trim_start_matches(": ")
            .to_owned();
        Err(error)
    }

    fn classify(details: &Value, message: &str, status: u64) -> Self {
        let text = format!(
            "{} {} {message}",
            format_codes(details),
            get_str(&details["param"])
        );
        let cause = find_cause(&text, status);
        Self {
            retry_after: parse_stated_delay(message),
            remedies: list_remedies(&text, cause),
            ..Self::new(cause, message)
        }
    }
}

impl From<reqwest::Error> for ProviderError {
    fn from(error: reqwest::Error) -> Self {
        let cause = if error.is_connect() {
            Cause::Unreachable
        } else if error.is_timeout() {
            Cause::Timeout
        } else {
            Cause::BrokenStream
        };
        Self::new(
            cause,
            Error::from_cause(Code::ProviderFailed, "no response", &error).message,
        )
    }
}

impl From<EventStreamError<reqwest::Error>> for ProviderError {
    fn from(error: EventStreamError<reqwest::Error>) -> Self {
        match error {
            EventStreamError::Transport(error) => error.into(),
            error => Self::new(
                Cause::BrokenStream,
                format!("cannot read the event stream: {error}"),
            ),
        }
    }
}

/// Returns an error's message, with that of the upstream provider if OpenRouter relays one.
fn get_message(details: &Value) -> Option<String> {
    let message = details.as_str().or(details["message"].as_str())?.trim();
    Some(match details["metadata"]["raw"].as_str() {
        Some(upstream) => format!("{message}: {upstream}"),
        None => message.to_owned(),
    })
}

fn format_codes(details: &Value) -> String {
    let codes = [
        &details["type"],
        &details["code"],
        &details["status"],
        &details["details"]["error_code"],
    ];
    let codes: Vec<_> = codes.into_iter().filter_map(Value::as_str).collect();
    codes.join(" ")
}

fn get_header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Parses `Retry-After-Ms`, or else `Retry-After` as seconds or as a date.
fn parse_retry_after(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let parse_number = |name: &str| get_header(headers, name)?.parse::<f64>().ok();
    let seconds = if let Some(milliseconds) = parse_number("retry-after-ms") {
        milliseconds / 1000.0
    } else if let Some(seconds) = parse_number("retry-after") {
        seconds
    } else {
        let date = jiff::fmt::rfc2822::parse(get_header(headers, "retry-after")?).ok()?;
        date.timestamp().duration_since(now).as_secs_f64()
    };
    Duration::try_from_secs_f64(seconds).ok()
}

/// Parses the delay in a message such as `Please try again in 1m30.5s.`
fn parse_stated_delay(message: &str) -> Option<Duration> {
    let message = message.to_lowercase();
    let (_, rest) = DELAY_PHRASES
        .iter()
        .find_map(|phrase| message.split_once(phrase))?;
    let words: Vec<_> = rest.split_whitespace().take(2).collect();
    (1..=words.len()).find_map(|word_count| {
        let text = words[..word_count].join(" ");
        let delay: jiff::SignedDuration = text.trim_end_matches(['.', ',']).parse().ok()?;
        delay.try_into().ok()
    })
}
