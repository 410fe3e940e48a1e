//! Encodes a scripted turn as each API streams it.

use super::profiles::{Profile, Reasoning};
use crate::harness::*;

pub const THINKING: &str = "Let me think.";

/// What the model says, and the tools that it calls.
pub struct Turn {
    pub text: String,
    pub calls: Vec<(&'static str, Value)>,
}

pub fn encode_stream(
    profile: &Profile,
    turn: &Turn,
    signature: &str,
    input_tokens: usize,
) -> String {
    let events = match profile.api {
        "anthropic" => encode_messages_events(turn, signature, input_tokens),
        "responses" => encode_responses_events(turn, signature, input_tokens),
        _ => encode_chat_events(profile, turn, signature, input_tokens),
    };
    events
        .iter()
        .map(|event| format!("data: {event}\n\n"))
        .collect()
}

fn generate_call_id() -> String {
    ara_proto::generate_random_text(8)
}

fn encode_messages_events(turn: &Turn, signature: &str, input_tokens: usize) -> Vec<Value> {
    let mut blocks = vec![
        (
            json!({"type": "thinking"}),
            json!({"thinking": THINKING, "signature": signature}),
        ),
        (json!({"type": "text"}), json!({"text": turn.text})),
    ];
    for (name, arguments) in &turn.calls {
        let start =
            json!({"type": "tool_use", "id": generate_call_id(), "name": name, "input": {}});
        blocks.push((start, json!({"partial_json": arguments.to_string()})));
    }
    let mut events = vec![
        json!({"type": "message_start", "message": {"usage": {"input_tokens": input_tokens}}}),
    ];
    for (index, (start, delta)) in blocks.into_iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
    }
    let stop_reason = if turn.calls.is_empty() {
        "end_turn"
    } else {
        "tool_use"
    };
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 20}}));
    events.push(json!({"type": "message_stop"}));
    events
}

fn encode_responses_events(turn: &Turn, signature: &str, input_tokens: usize) -> Vec<Value> {
    let mut items = vec![
        json!({"type": "reasoning", "summary": [], "encrypted_content": signature}),
        json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": turn.text}]}),
    ];
    for (name, arguments) in &turn.calls {
        items.push(json!({"type": "function_call", "call_id": generate_call_id(), "name": name, "arguments": arguments.to_string()}));
    }
    let mut events = vec![
        json!({"type": "response.reasoning_summary_text.delta", "delta": THINKING}),
        json!({"type": "response.output_text.delta", "delta": turn.text}),
    ];
    events.extend(
        items
            .iter()
            .map(|item| json!({"type": "response.output_item.done", "item": item})),
    );
    let usage = json!({"input_tokens": input_tokens, "output_tokens": 20});
    events.push(
        json!({"type": "response.completed", "response": {"status": "completed", "usage": usage}}),
    );
    events
}

fn encode_chat_events(
    profile: &Profile,
    turn: &Turn,
    signature: &str,
    input_tokens: usize,
) -> Vec<Value> {
    let mut deltas = match profile.reasoning {
        Reasoning::Field(name) => vec![json!({name: THINKING}), json!({name: signature})],
        Reasoning::Details => vec![
            json!({"reasoning": THINKING, "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": THINKING}]}),
            json!({"reasoning_details": [{"type": "reasoning.text", "index": 0, "signature": signature}]}),
        ],
        _ => Vec::new(),
    };
    deltas.push(json!({"content": turn.text}));
    for (index, (name, arguments)) in turn.calls.iter().enumerate() {
        let mut call = json!({"id": generate_call_id(), "function": {"name": name, "arguments": arguments.to_string()}});
        if profile.has_call_index {
            call["index"] = index.into();
        }
        if profile.reasoning == Reasoning::ThoughtSignature && index == 0 {
            call["extra_content"] = json!({"google": {"thought_signature": signature}});
        }
        deltas.push(json!({"tool_calls": [call]}));
    }
    let mut events: Vec<_> = deltas
        .iter()
        .map(|delta| json!({"choices": [{"delta": delta}]}))
        .collect();
    events.push(json!({
        "choices": [{"delta": {}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": input_tokens, "completion_tokens": 20},
        "system_fingerprint": format!("fp_{}", profile.name),
    }));
    events
}
