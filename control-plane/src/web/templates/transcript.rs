//! A run's events: the model's text, and each tool call together with its result.

use anstream::adapter::strip_str as strip_ansi_escapes;
use ara_proto::method::run::Event;
use maud::{Html, html};
use serde_json::Value;

use super::components::render_message;
use super::diff_lines::render_diff_lines;
use super::markdown::render_markdown;

/// One element of the transcript, built from one or more events.
enum Block<'a> {
    Text(String),
    Thinking(String),
    Call(ToolCall<'a>),
    Other(Html),
}

struct ToolCall<'a> {
    id: &'a str,
    name: &'a str,
    arguments: &'a Value,
    output: String,
    /// `None` until the call has a result.
    is_ok: Option<bool>,
}

/// Renders one element for each block. The script replaces only the elements that have changed.
pub fn render_transcript(events: &[Event]) -> Html {
    html! {
        @for block in group_events(events) {
            div {
                @match block {
                    Block::Text(text) => div.markdown { (render_markdown(&text)) },
                    Block::Thinking(text) => details.thinking { summary { "Thinking" } div.markdown { (render_markdown(&text)) } },
                    Block::Call(call) => (render_tool_call(&call)),
                    Block::Other(content) => (content),
                }
            }
        }
    }
}

fn group_events(events: &[Event]) -> Vec<Block<'_>> {
    let mut blocks = Vec::new();
    for (index, event) in events.iter().enumerate() {
        match (event, blocks.last_mut()) {
            (Event::Text { text }, Some(Block::Text(joined)))
            | (Event::Thinking { text }, Some(Block::Thinking(joined))) => {
                joined.push_str(text);
            }
            (Event::Text { text }, _) => blocks.push(Block::Text(text.clone())),
            (Event::Thinking { text }, _) => blocks.push(Block::Thinking(text.clone())),
            (Event::ToolCall { id, name, args }, _) => blocks.push(Block::Call(ToolCall {
                id,
                name,
                arguments: args,
                output: String::new(),
                is_ok: None,
            })),
            (Event::ToolOutput { id, text }, _) => {
                if let Some(call) = find_open_call(&mut blocks, id) {
                    call.output.push_str(text);
                }
            }
            (Event::ToolResult { id, ok, output, .. }, _) => {
                if let Some(call) = find_open_call(&mut blocks, id) {
                    call.output.clone_from(output);
                    call.is_ok = Some(*ok);
                }
            }
            (Event::Message { text }, _) => {
                blocks.push(Block::Other(html! { p.prompt { (text) } }))
            }
            (Event::Approval { approval }, _) => {
                blocks.push(Block::Other(
                    html! { p.note { "It asked for " code { (approval.scopes) } "." } },
                ));
            }
            // A wait is over at the next event.
            (Event::Wait { .. }, _) if index + 1 < events.len() => {}
            (Event::Wait { text, .. } | Event::Note { text }, _) => {
                blocks.push(Block::Other(html! { p.note { (render_message(text)) } }));
            }
        }
    }
    blocks
}

fn find_open_call<'a, 'b>(blocks: &'b mut [Block<'a>], id: &str) -> Option<&'b mut ToolCall<'a>> {
    blocks.iter_mut().rev().find_map(|block| match block {
        Block::Call(call) if call.id == id && call.is_ok.is_none() => Some(call),
        _ => None,
    })
}

fn render_tool_call(call: &ToolCall) -> Html {
    let output = strip_ansi_escapes(&call.output).to_string();
    let subject = match call.arguments["command"]
        .as_str()
        .or(call.arguments["path"].as_str())
    {
        Some(subject) => get_first_line(subject).to_owned(),
        None => summarize_arguments(call.arguments),
    };
    html! {
        details.call open[call.name == "file_edit"] {
            summary { strong { (call.name) } " " code { (format!("{subject:.160}")) } }
            (render_arguments(call))
        }
        @match call.is_ok {
            None => @if !output.is_empty() { pre.result { (output) } },
            Some(is_ok) => details.result.failed[!is_ok] {
                summary { (format!("{:.160}", get_first_line(&output))) }
                pre { (output) }
            },
        }
    }
}

/// Renders an edit as a diff, a command as its text, and any other arguments as JSON.
fn render_arguments(call: &ToolCall) -> Html {
    let get_text = |name: &str| call.arguments[name].as_str().unwrap_or_default();
    let prefix_lines = |prefix: char, name: &str| -> Vec<String> {
        get_text(name)
            .lines()
            .map(|line| format!("{prefix}{line}"))
            .collect()
    };
    let diff_lines = match call.name {
        "file_edit" => [prefix_lines('-', "old"), prefix_lines('+', "new")].concat(),
        "file_write" => prefix_lines('+', "content"),
        "file_patch" => get_text("diff").lines().map(str::to_owned).collect(),
        "shell_run" => return html! { pre { (get_text("command")) } },
        _ => Vec::new(),
    };
    if diff_lines.is_empty() {
        return html! { pre { (format!("{:#}", call.arguments)) } };
    }
    render_diff_lines(&diff_lines.iter().map(String::as_str).collect::<Vec<_>>())
}

/// Formats the values in `arguments` on one line, without keys or JSON punctuation.
fn summarize_arguments(arguments: &Value) -> String {
    let parts: Vec<_> = match arguments {
        Value::Object(fields) => fields.values().map(summarize_arguments).collect(),
        Value::Array(items) => items.iter().map(summarize_arguments).collect(),
        Value::String(text) => return get_first_line(text).to_owned(),
        other => return other.to_string(),
    };
    parts.join(" · ")
}

fn get_first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}
