//! The Chat Completions API, which Gemini, DeepSeek, local servers and most gateways implement.

use ara_proto::method::run::{Effort, Model, Usage};
use ara_proto::schema::Object;
use serde_json::{Value, json};

use super::lenient::{append_delta, get_array, get_count, get_str};
use super::{
    Delta, ModelResponse, Prompt, ProviderApi, ProviderError, Quirk, StopReason,
    incomplete_stream_error,
};
use crate::brain::transcript::{Message, ModelTurn, ToolCall};

/// The fields in which servers stream reasoning as text. Each is sent back under its own name.
const REASONING_FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];
/// OpenRouter's list of reasoning blocks.
const REASONING_DETAILS_FIELD: &str = "reasoning_details";
/// Where Gemini puts a thought signature, in a message or in a tool call.
const EXTRA_CONTENT_FIELD: &str = "extra_content";
/// What Gemini accepts as the signature of a call that it did not sign.
const PLACEHOLDER_SIGNATURE: &str = "skip_thought_signature_validator";
/// The field of a raw turn that has each tool call's `extra_content`.
const CALL_EXTRAS_FIELD: &str = "tool_calls";

#[derive(Default)]
pub struct ChatCompletionsApi {
    content: String,
    refusal: String,
    thinking: String,
    /// The message's fields that are sent back as they came.
    replayed_fields: Object,
    reasoning_details: Vec<Object>,
    tool_calls: Vec<PartialToolCall>,
    finish_reason: Option<String>,
    usage: Usage,
}

#[derive(Default)]
struct PartialToolCall {
    id: String,
    index: Option<u64>,
    name: String,
    arguments: String,
    extra_content: Value,
}

impl ProviderApi for ChatCompletionsApi {
    fn build_request_body(model: &Model, prompt: &Prompt) -> Value {
        let mut body = json!({"model": model.model, "stream": true});
        let limit_field = if prompt.has_quirk(Quirk::MaxCompletionTokens) {
            "max_completion_tokens"
        } else {
            "max_tokens"
        };
        body[limit_field] = model.max_output.into();
        if !prompt.has_quirk(Quirk::NoStreamOptions) {
            body["stream_options"] = json!({"include_usage": true});
        }
        let default_effort = prompt
            .has_quirk(Quirk::ToolsNeedEffortNone)
            .then_some(Effort::None);
        if let Some(effort) = prompt.effort.or(default_effort) {
            body["reasoning_effort"] = json!(effort);
        }
        if prompt.has_quirk(Quirk::CachesOnRequest) && !prompt.has_quirk(Quirk::NoCacheControl) {
            body["cache_control"] = json!({"type": "ephemeral"});
        }
        // The API rejects an empty `tools` array.
        if !prompt.tools.is_empty() {
            let tools = prompt.tools.iter().map(|tool| {
                let function = json!({"name": tool.name, "description": tool.description, "parameters": tool.schema});
                json!({"type": "function", "function": function})
            });
            body["tools"] = tools.collect();
        }
        body["messages"] = encode_messages(prompt).into();
        body
    }

    fn process_event<'a>(&mut self, event: &'a Value) -> Delta<'a> {
        if event["usage"].is_object() {
            self.usage = parse_usage(&event["usage"]);
        }
        let choice = &event["choices"][0];
        let finish_reason = get_str(&choice["finish_reason"]);
        if !finish_reason.is_empty() {
            self.finish_reason = Some(finish_reason.to_owned());
        }
        let delta = &choice["delta"];
        let text = get_str(&delta["content"]);
        self.content.push_str(text);
        self.refusal.push_str(get_str(&delta["refusal"]));
        let thinking = self.process_reasoning(delta);
        self.thinking.push_str(thinking);
        for call_delta in get_array(&delta["tool_calls"]) {
            self.process_call_delta(call_delta);
        }
        let arguments = get_str(&delta["tool_calls"][0]["function"]["arguments"]);
        Delta {
            text,
            thinking,
            arguments,
            usage: self.usage,
        }
    }

    fn into_response(self) -> Result<ModelResponse, ProviderError> {
        let finish_reason = self.finish_reason.ok_or_else(incomplete_stream_error)?;
        let stop_reason = match finish_reason.to_lowercase().as_str() {
            "content_filter" => {
                StopReason::Refusal("a content filter blocked the output".to_owned())
            }
            "length" | "max_tokens" => StopReason::MaxTokens,
            _ if !self.refusal.is_empty() => StopReason::Refusal(self.refusal),
            "stop" | "tool_calls" | "function_call" | "end_turn" | "eos" | "eos_token" => {
                StopReason::Complete
            }
            _ => return Err(ProviderError::unexpected_stop_reason(&finish_reason)),
        };
        let mut raw = self.replayed_fields;
        if !self.reasoning_details.is_empty() {
            raw.insert(
                REASONING_DETAILS_FIELD.to_owned(),
                self.reasoning_details.into(),
            );
        }
        let mut calls: Vec<ToolCall> = Vec::new();
        let mut call_extras = Vec::new();
        for call in self.tool_calls {
            let is_id_taken = calls.iter().any(|earlier| earlier.id == call.id);
            let id = if is_id_taken { "" } else { &call.id };
            calls.push(ToolCall::new(id, &call.name, &call.arguments));
            call_extras.push(call.extra_content);
        }
        raw.insert(CALL_EXTRAS_FIELD.to_owned(), call_extras.into());
        let turn = ModelTurn {
            raw: raw.into(),
            text: self.content,
            thinking: self.thinking,
            calls,
            usage: self.usage,
            ..ModelTurn::default()
        };
        Ok(ModelResponse { turn, stop_reason })
    }
}

impl ChatCompletionsApi {
    /// Accumulates the reasoning in `delta`, and returns its text. A server may send that text in
    /// several fields at once.
    fn process_reasoning<'a>(&mut self, delta: &'a Value) -> &'a str {
        let mut texts = Vec::new();
        for field in REASONING_FIELDS {
            if let Some(text) = delta[field].as_str() {
                append_delta(&mut self.replayed_fields, field, text);
                texts.push(text);
            }
        }
        for detail in get_array(&delta[REASONING_DETAILS_FIELD]) {
            texts.extend([get_str(&detail["text"]), get_str(&detail["summary"])]);
            self.process_reasoning_detail(detail);
        }
        if delta[EXTRA_CONTENT_FIELD].is_object() {
            self.replayed_fields.insert(
                EXTRA_CONTENT_FIELD.to_owned(),
                delta[EXTRA_CONTENT_FIELD].clone(),
            );
        }
        texts
            .into_iter()
            .find(|text| !text.is_empty())
            .unwrap_or_default()
    }

    /// Joins the parts of one block, because its signature covers its whole text.
    fn process_reasoning_detail(&mut self, detail: &Value) {
        let Some(fields) = detail.as_object() else {
            return;
        };
        let continues = |block: &Object| {
            let is_signed = block
                .get("signature")
                .is_some_and(|signature| !get_str(signature).is_empty());
            let is_same_block = ["type", "index"]
                .iter()
                .all(|name| block.get(*name) == fields.get(*name));
            is_same_block && !is_signed && !fields.contains_key("data")
        };
        let Some(block) = self
            .reasoning_details
            .last_mut()
            .filter(|block| continues(block))
        else {
            return self.reasoning_details.push(fields.clone());
        };
        for (name, value) in fields {
            match (name.as_str(), value) {
                ("text" | "summary", Value::String(text)) => append_delta(block, name, text),
                (_, Value::Null) => {}
                _ => drop(block.insert(name.clone(), value.clone())),
            }
        }
    }

    fn process_call_delta(&mut self, delta: &Value) {
        let id = get_str(&delta["id"]);
        let index = delta["index"].as_u64();
        let name = get_str(&delta["function"]["name"]);
        let position = self
            .find_continued_call(id, index, name)
            .unwrap_or_else(|| {
                self.tool_calls.push(PartialToolCall {
                    index,
                    ..PartialToolCall::default()
                });
                self.tool_calls.len() - 1
            });
        let call = &mut self.tool_calls[position];
        if call.id.is_empty() {
            id.clone_into(&mut call.id);
        }
        if call.name.is_empty() {
            name.clone_into(&mut call.name);
        }
        match &delta["function"]["arguments"] {
            object @ Value::Object(_) => call.arguments = object.to_string(),
            text => call.arguments.push_str(get_str(text)),
        }
        if delta[EXTRA_CONTENT_FIELD].is_object() {
            call.extra_content = delta[EXTRA_CONTENT_FIELD].clone();
        }
    }

    /// Returns the position of the call that a delta continues, or `None` if it starts one. The id
    /// decides where there is one: servers omit `index`, or give every call the same.
    fn find_continued_call(&self, id: &str, index: Option<u64>, name: &str) -> Option<usize> {
        let calls = &self.tool_calls;
        let by_id = calls
            .iter()
            .rposition(|call| !id.is_empty() && call.id == id);
        let by_index = calls
            .iter()
            .rposition(|call| index.is_none() || call.index == index);
        if name.is_empty() {
            let last = calls.len().checked_sub(1).filter(|_| id.is_empty());
            return by_id.or(by_index).or(last);
        }
        // A delta with a name starts a call, unless the server repeats the name in every delta.
        let position = by_id.or(by_index)?;
        let call = &calls[position];
        let has_other_id = !id.is_empty() && !call.id.is_empty() && call.id != id;
        let is_complete =
            !call.name.is_empty() && serde_json::from_str::<Object>(&call.arguments).is_ok();
        let is_repetition = by_id.is_some() && call.index == index && call.name == name;
        (!has_other_id && (is_repetition || !is_complete)).then_some(position)
    }
}

fn parse_usage(usage: &Value) -> Usage {
    let details = &usage["prompt_tokens_details"];
    let input_tokens = get_count(&usage["prompt_tokens"]);
    // Gemini counts reasoning in the total only.
    let remaining_tokens = get_count(&usage["total_tokens"]).saturating_sub(input_tokens);
    Usage {
        input_tokens,
        output_tokens: get_count(&usage["completion_tokens"]).max(remaining_tokens),
        cache_read_tokens: get_count(&details["cached_tokens"])
            .max(get_count(&usage["prompt_cache_hit_tokens"])),
        cache_write_tokens: get_count(&details["cache_write_tokens"]),
        ..Usage::default()
    }
}

fn encode_messages(prompt: &Prompt) -> Vec<Value> {
    let mut messages = vec![json!({"role": "system", "content": prompt.system})];
    let are_results = |left: &Message, right: &Message| {
        matches!(
            (left, right),
            (Message::ToolResult(_), Message::ToolResult(_))
        )
    };
    for group in prompt.messages.chunk_by(are_results) {
        // A tool message cannot hold an image, and nothing may come between the results of a turn.
        let mut image_parts = Vec::new();
        for message in group {
            messages.push(match message {
                Message::User(text) => json!({"role": "user", "content": text}),
                Message::Model(turn) => encode_turn(turn, prompt),
                Message::ToolResult(result) => {
                    let (text, image) = prompt.get_result_content(result);
                    if let Some(image) = image {
                        image_parts.push(json!({"type": "text", "text": format!("From {}: {text}", result.name)}));
                        image_parts.push(json!({"type": "image_url", "image_url": {"url": image.to_data_url()}}));
                    }
                    json!({"role": "tool", "tool_call_id": result.id, "content": text})
                }
            });
        }
        if !image_parts.is_empty() {
            messages.push(json!({"role": "user", "content": image_parts}));
        }
    }
    messages
}

fn encode_turn(turn: &ModelTurn, prompt: &Prompt) -> Value {
    let mut message = json!({"role": "assistant", "content": turn.text});
    if prompt.has_quirk(Quirk::RequiresReasoningContent) {
        message["reasoning_content"] = "".into();
    }
    let raw = prompt.get_raw_turn(turn).unwrap_or(&Value::Null);
    match raw {
        // Version 0.1 stored only this field.
        Value::String(reasoning) if !reasoning.is_empty() => {
            message["reasoning_content"] = raw.clone()
        }
        Value::Object(fields) => {
            for (name, value) in fields.iter().filter(|(name, _)| *name != CALL_EXTRAS_FIELD) {
                message[name] = value.clone();
            }
        }
        _ => {}
    }
    let mut calls = Vec::new();
    for (position, call) in turn.calls.iter().enumerate() {
        let function =
            json!({"name": call.name, "arguments": call.to_arguments_object().to_string()});
        let mut encoded = json!({"id": call.id, "type": "function", "function": function});
        let extra_content = &raw[CALL_EXTRAS_FIELD][position];
        if extra_content.is_object() {
            encoded[EXTRA_CONTENT_FIELD] = extra_content.clone();
        } else if position == 0 && prompt.has_quirk(Quirk::RequiresThoughtSignature) {
            encoded[EXTRA_CONTENT_FIELD] =
                json!({"google": {"thought_signature": PLACEHOLDER_SIGNATURE}});
        }
        calls.push(encoded);
    }
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    message
}
