//! OpenAI's Responses API.

use ara_proto::method::run::{Effort, Model, Usage};
use serde_json::{Value, json};

use super::lenient::{get_array, get_count, get_str};
use super::{
    Delta, ModelResponse, Prompt, ProviderApi, ProviderError, Quirk, StopReason,
    incomplete_stream_error,
};
use crate::brain::transcript::{Message, ModelTurn, ToolCall};

/// Some models do not reason at all unless an effort is given.
const DEFAULT_EFFORT: Effort = Effort::Medium;

#[derive(Default)]
pub struct ResponsesApi {
    output_items: Vec<Value>,
    thinking: String,
    /// The `response` object of the final event.
    final_response: Option<Value>,
}

impl ProviderApi for ResponsesApi {
    fn build_request_body(model: &Model, prompt: &Prompt) -> Value {
        let mut input = Vec::new();
        for message in &prompt.messages {
            match message {
                Message::User(text) => input.push(json!({"role": "user", "content": text})),
                Message::Model(turn) => input.extend(encode_turn(turn, prompt)),
                Message::ToolResult(result) => {
                    let output = match prompt.get_result_content(result) {
                        (text, Some(image)) => json!([
                            {"type": "input_text", "text": text},
                            {"type": "input_image", "image_url": image.to_data_url()},
                        ]),
                        (text, None) => text.into(),
                    };
                    input.push(json!({"type": "function_call_output", "call_id": result.id, "output": output}));
                }
            }
        }
        let tools = prompt.tools.iter().map(|tool| {
            json!({
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.schema,
                "strict": false,
            })
        });
        let mut body = json!({
            "model": model.model,
            "max_output_tokens": model.max_output,
            "stream": true,
            "store": false,
            "prompt_cache_key": prompt.cache_key,
        });
        if prompt.effort.is_some() || !prompt.has_quirk(Quirk::NoReasoning) {
            body["reasoning"] = json!({"effort": prompt.effort.unwrap_or(DEFAULT_EFFORT)});
            if !prompt.has_quirk(Quirk::NoReasoningSummary) {
                body["reasoning"]["summary"] = "auto".into();
            }
        }
        body["instructions"] = prompt.system.into();
        body["tools"] = tools.collect();
        body["input"] = input.into();
        body
    }

    fn process_event<'a>(&mut self, event: &'a Value) -> Delta<'a> {
        let mut delta = Delta {
            usage: parse_usage(&event["response"]["usage"]),
            ..Delta::default()
        };
        let text = get_str(&event["delta"]);
        match get_str(&event["type"]) {
            "response.output_text.delta" => delta.text = text,
            "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => {
                delta.thinking = text
            }
            "response.reasoning_summary_part.added" if !self.thinking.is_empty() => {
                delta.thinking = "\n\n"
            }
            "response.function_call_arguments.delta" => delta.arguments = text,
            "response.output_item.done" if event["item"].is_object() => {
                self.output_items.push(event["item"].clone());
            }
            "response.completed" | "response.incomplete" => {
                self.final_response = Some(event["response"].clone());
            }
            _ => {}
        }
        self.thinking.push_str(delta.thinking);
        delta
    }

    fn into_response(mut self) -> Result<ModelResponse, ProviderError> {
        let response = self.final_response.ok_or_else(incomplete_stream_error)?;
        let reason = response["incomplete_details"]["reason"].as_str();
        let mut stop_reason = match reason.unwrap_or(get_str(&response["status"])) {
            "completed" | "" => StopReason::Complete,
            "max_output_tokens" | "incomplete" => StopReason::MaxTokens,
            "content_filter" => {
                StopReason::Refusal("a content filter blocked the output".to_owned())
            }
            reason => return Err(ProviderError::unexpected_stop_reason(reason)),
        };
        let mut turn = ModelTurn {
            thinking: self.thinking,
            ..ModelTurn::default()
        };
        for item in &mut self.output_items {
            if item["type"] == "function_call" {
                turn.calls.push(normalize_function_call(item));
            }
            for part in get_array(&item["content"]) {
                match get_str(&part["type"]) {
                    "output_text" => turn.text.push_str(get_str(&part["text"])),
                    "refusal" => {
                        stop_reason = StopReason::Refusal(get_str(&part["refusal"]).to_owned())
                    }
                    _ => {}
                }
            }
        }
        turn.usage = parse_usage(&response["usage"]);
        turn.raw = self.output_items.into();
        Ok(ModelResponse { turn, stop_reason })
    }
}

/// Returns the tool call in `item`, and repairs `item` so that the provider accepts it when it is
/// sent back: `call_id` must be set, and `arguments` must be a JSON object.
fn normalize_function_call(item: &mut Value) -> ToolCall {
    let arguments = get_str(&item["arguments"]);
    let is_object = serde_json::from_str::<Value>(arguments).is_ok_and(|parsed| parsed.is_object());
    let call = ToolCall::new(get_str(&item["call_id"]), get_str(&item["name"]), arguments);
    item["call_id"] = call.id.as_str().into();
    if !is_object {
        item["arguments"] = call.to_arguments_object().to_string().into();
    }
    call
}

fn parse_usage(usage: &Value) -> Usage {
    let input_details = &usage["input_tokens_details"];
    Usage {
        input_tokens: get_count(&usage["input_tokens"]),
        output_tokens: get_count(&usage["output_tokens"]),
        cache_read_tokens: get_count(&input_details["cached_tokens"]),
        cache_write_tokens: get_count(&input_details["cache_write_tokens"]),
        ..Usage::default()
    }
}

fn encode_turn(turn: &ModelTurn, prompt: &Prompt) -> Vec<Value> {
    if let Some(Value::Array(raw_items)) = prompt.get_raw_turn(turn) {
        return raw_items.clone();
    }
    let mut items = Vec::new();
    if !turn.text.is_empty() {
        items.push(json!({"role": "assistant", "content": turn.text}));
    }
    for call in &turn.calls {
        items.push(json!({
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": call.to_arguments_object().to_string(),
        }));
    }
    items
}
