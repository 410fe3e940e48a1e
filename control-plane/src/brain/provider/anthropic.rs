//! Anthropic's Messages API.

use std::collections::BTreeMap;

use ara_proto::method::run::{Effort, Model, Usage};
use ara_proto::schema::Object;
use serde_json::{Value, json};

use super::lenient::{append_delta, get_count, get_str};
use super::{
    Cause, Delta, ModelResponse, Prompt, ProviderApi, ProviderError, Quirk, StopReason,
    incomplete_stream_error,
};
use crate::brain::transcript::{Message, ModelTurn, ToolCall};

pub const API_VERSION: &str = "2026-10-21";
/// The field that accumulates a tool call's arguments until its block is complete.
const PARTIAL_JSON_FIELD: &str = "partial_json";

#[derive(Default)]
pub struct MessagesApi {
    /// Content blocks, by index.
    blocks: BTreeMap<u64, Object>,
    /// Token counts. They are cumulative, so each event overwrites the fields that it contains.
    usage: Object,
    /// The `delta` of the `message_delta` event that has the stop reason.
    stop_delta: Value,
    thinking: String,
    received_message_stop: bool,
}

impl ProviderApi for MessagesApi {
    fn build_request_body(model: &Model, prompt: &Prompt) -> Value {
        let tools = prompt.tools.iter().map(|tool| {
            json!({"name": tool.name, "description": tool.description, "input_schema": tool.schema})
        });
        let mut body =
            json!({"model": model.model, "max_tokens": model.max_output, "stream": true});
        if !prompt.has_quirk(Quirk::NoCacheControl) {
            body["cache_control"] = json!({"type": "ephemeral"});
        }
        if prompt.effort == Some(Effort::None) {
            body["thinking"] = json!({"type": "disabled"});
        } else if !prompt.has_quirk(Quirk::NoReasoning) {
            body["thinking"] = json!({"type": "adaptive", "display": "summarized"});
        }
        match prompt.effort {
            None | Some(Effort::None) => {}
            Some(Effort::Minimal) => body["output_config"] = json!({"effort": Effort::Low}),
            Some(effort) => body["output_config"] = json!({"effort": effort}),
        }
        body["system"] = prompt.system.into();
        body["tools"] = tools.collect();
        body["messages"] = encode_messages(prompt);
        body
    }

    fn process_event<'a>(&mut self, event: &'a Value) -> Delta<'a> {
        self.update_usage(&event["message"]["usage"]);
        self.update_usage(&event["usage"]);
        let index = get_count(&event["index"]);
        let mut content = &Value::Null;
        match get_str(&event["type"]) {
            "content_block_start" => {
                content = &event["content_block"];
                self.blocks
                    .insert(index, content.as_object().cloned().unwrap_or_default());
            }
            "content_block_delta" => {
                content = &event["delta"];
                for field in ["text", "thinking", "signature", PARTIAL_JSON_FIELD] {
                    if let Some(text) = content[field].as_str() {
                        append_delta(self.blocks.entry(index).or_default(), field, text);
                    }
                }
            }
            "message_delta" if event["delta"]["stop_reason"].is_string() => {
                self.stop_delta = event["delta"].clone()
            }
            "message_stop" => self.received_message_stop = true,
            _ => {}
        }
        let thinking = get_str(&content["thinking"]);
        self.thinking.push_str(thinking);
        Delta {
            text: get_str(&content["text"]),
            thinking,
            arguments: get_str(&content[PARTIAL_JSON_FIELD]),
            usage: parse_usage(&self.usage),
        }
    }

    fn into_response(self) -> Result<ModelResponse, ProviderError> {
        if !self.received_message_stop {
            return Err(incomplete_stream_error());
        }
        let stop_reason = parse_stop_reason(&self.stop_delta)?;
        let mut turn = ModelTurn {
            thinking: self.thinking,
            ..ModelTurn::default()
        };
        let mut raw_blocks = Vec::new();
        for mut block in self.blocks.into_values() {
            let partial_json = block.shift_remove(PARTIAL_JSON_FIELD);
            let mut block = Value::Object(block);
            match get_str(&block["type"]) {
                "" => continue,
                "text" if get_str(&block["text"]).is_empty() => continue,
                "text" => turn.text.push_str(get_str(&block["text"])),
                "tool_use" => {
                    let arguments = match &partial_json {
                        Some(streamed) if streamed != "" => get_str(streamed).to_owned(),
                        _ => block.get("input").map(Value::to_string).unwrap_or_default(),
                    };
                    let call =
                        ToolCall::new(get_str(&block["id"]), get_str(&block["name"]), &arguments);
                    block["id"] = call.id.as_str().into();
                    block["input"] = call.to_arguments_object();
                    turn.calls.push(call);
                }
                _ => {}
            }
            raw_blocks.push(block);
        }
        turn.usage = parse_usage(&self.usage);
        turn.raw = raw_blocks.into();
        Ok(ModelResponse { turn, stop_reason })
    }
}

impl MessagesApi {
    fn update_usage(&mut self, usage: &Value) {
        let Some(counts) = usage.as_object() else {
            return;
        };
        for (name, count) in counts {
            if !count.is_null() {
                self.usage.insert(name.clone(), count.clone());
            }
        }
    }
}

fn parse_stop_reason(delta: &Value) -> Result<StopReason, ProviderError> {
    match get_str(&delta["stop_reason"]) {
        "end_turn" | "tool_use" | "stop_sequence" => Ok(StopReason::Complete),
        "max_tokens" => Ok(StopReason::MaxTokens),
        "pause_turn" => Ok(StopReason::Paused),
        "refusal" => {
            let explanation = delta["stop_details"]["explanation"].as_str();
            Ok(StopReason::Refusal(
                explanation.unwrap_or("no reason given").to_owned(),
            ))
        }
        "model_context_window_exceeded" => Err(ProviderError::new(
            Cause::ContextOverflow,
            "the response filled the context window",
        )),
        reason => Err(ProviderError::unexpected_stop_reason(reason)),
    }
}

/// Parses token counts. This API's `input_tokens` excludes cached tokens, and [`Usage`] includes them.
fn parse_usage(usage: &Object) -> Usage {
    let get_field = |name: &str| usage.get(name).map_or(0, get_count);
    let cache_read_tokens = get_field("cache_read_input_tokens");
    let cache_write_tokens = get_field("cache_creation_input_tokens");
    Usage {
        input_tokens: get_field("input_tokens") + cache_read_tokens + cache_write_tokens,
        output_tokens: get_field("output_tokens"),
        cache_read_tokens,
        cache_write_tokens,
        ..Usage::default()
    }
}

/// Encodes the messages, merging consecutive ones of the same role and omitting empty ones. The API
/// requires all results of a turn in one message, and rejects an empty message.
fn encode_messages(prompt: &Prompt) -> Value {
    let mut merged: Vec<(&str, Vec<Value>)> = Vec::new();
    for message in &prompt.messages {
        let (role, blocks) = match message {
            Message::User(text) => ("user", vec![json!({"type": "text", "text": text})]),
            Message::Model(turn) => ("assistant", encode_turn(turn, prompt)),
            Message::ToolResult(result) => {
                let content = match prompt.get_result_content(result) {
                    (text, Some(image)) => {
                        let source = json!({"type": "base64", "media_type": image.media_type, "data": image.base64});
                        json!([{"type": "text", "text": text}, {"type": "image", "source": source}])
                    }
                    (text, None) => text.into(),
                };
                let block = json!({
                    "type": "tool_result",
                    "tool_use_id": result.id,
                    "content": content,
                    "is_error": !result.ok,
                });
                ("user", vec![block])
            }
        };
        match merged.last_mut() {
            Some((last_role, content)) if *last_role == role => content.extend(blocks),
            _ if blocks.is_empty() => {}
            _ => merged.push((role, blocks)),
        }
    }
    merged
        .into_iter()
        .map(|(role, content)| json!({"role": role, "content": content}))
        .collect()
}

fn encode_turn(turn: &ModelTurn, prompt: &Prompt) -> Vec<Value> {
    if let Some(Value::Array(raw_blocks)) = prompt.get_raw_turn(turn) {
        return raw_blocks.clone();
    }
    let mut blocks = Vec::new();
    if !turn.text.is_empty() {
        blocks.push(json!({"type": "text", "text": turn.text}));
    }
    for call in &turn.calls {
        blocks.push(json!({
            "type": "tool_use",
            "id": call.id,
            "name": call.name,
            "input": call.to_arguments_object(),
        }));
    }
    blocks
}
