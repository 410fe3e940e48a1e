//! Prints a run's events.

use std::io::{IsTerminal, stdout};

use ara_proto::format::pluralize;
use ara_proto::method::run::Event;
use serde_json::Value;

use super::markdown::MarkdownRenderer;
use crate::output::{BOLD, CYAN, DIM, Output, RED, YELLOW, escape_control, escape_line, paint};

/// How many lines of a result are shown. For a command, they are the last ones.
const MAX_RESULT_LINES: usize = 6;
/// A line that grows beyond this, such as a progress bar, is printed without waiting for its end.
const MAX_PENDING_BYTES: usize = 4096;
/// The arguments that say best what a call does, in order of preference.
const SUBJECT_ARGUMENTS: [&str; 3] = ["command", "pattern", "path"];

/// A text that arrives in parts.
#[derive(Clone, Copy, PartialEq)]
enum Stream {
    Text,
    Thinking,
    CommandOutput,
}

pub struct EventPrinter {
    output: Output,
    /// `None` if standard output is not a terminal, and so gets the model's text unchanged.
    markdown: Option<MarkdownRenderer>,
    stream: Stream,
    /// The unfinished last line of `stream`.
    pending_line: String,
    /// The output that was printed while the current tool call ran.
    streamed_output: String,
}

impl EventPrinter {
    pub fn new(output: Output) -> Self {
        Self {
            output,
            markdown: stdout().is_terminal().then(MarkdownRenderer::default),
            stream: Stream::Text,
            pending_line: String::new(),
            streamed_output: String::new(),
        }
    }

    pub fn print_event(&mut self, event: &Event) {
        let text = match event {
            Event::Text { text } => return self.print_part(Stream::Text, text),
            Event::Thinking { text } => return self.print_part(Stream::Thinking, text),
            Event::ToolOutput { text, .. } => {
                self.streamed_output.push_str(text);
                return self.print_part(Stream::CommandOutput, text);
            }
            Event::ToolCall { name, args, .. } => {
                let name = paint(CYAN, format!("> {}", escape_line(name)));
                format!("{name} {:.200}", escape_line(describe_arguments(args)))
            }
            Event::ToolResult {
                name, ok, output, ..
            } => {
                let streamed_output = std::mem::take(&mut self.streamed_output);
                let lines = select_result_lines(name, output, &streamed_output);
                let lines: Vec<_> = lines
                    .iter()
                    .map(|line| format!("  {:.200}", escape_control(line)))
                    .collect();
                paint(if *ok { DIM } else { RED }, lines.join("\n"))
            }
            Event::Message { text } => paint(BOLD, format!("You: {}", escape_control(text))),
            Event::Note { text } | Event::Wait { text, .. } => paint(YELLOW, escape_line(text)),
            Event::Approval { approval } => {
                let text = format!(
                    "It asks for {}: {}. Answer with `ara approve {}`.",
                    approval.scopes,
                    escape_line(&approval.why),
                    approval.id
                );
                paint(YELLOW, text)
            }
        };
        self.finish_line();
        // A response that was cut inside a code block must not turn the next one into code.
        if let Some(markdown) = &mut self.markdown
            && !matches!(event, Event::Wait { until: None, .. })
        {
            *markdown = MarkdownRenderer::default();
        }
        self.output.print(text);
    }

    /// Prints the unfinished line, if there is one.
    pub fn finish_line(&mut self) {
        let line = std::mem::take(&mut self.pending_line);
        if !line.is_empty() {
            self.print_line(&line);
        }
    }

    fn print_part(&mut self, stream: Stream, text: &str) {
        if stream != self.stream {
            self.finish_line();
            self.stream = stream;
        }
        for part in text.split_inclusive('\n') {
            self.pending_line.push_str(part);
            if part.ends_with('\n') || self.pending_line.len() > MAX_PENDING_BYTES {
                self.finish_line();
            }
        }
    }

    fn print_line(&mut self, line: &str) {
        let line = line.trim_end_matches(['\r', '\n']);
        let text = match (self.stream, &mut self.markdown) {
            (Stream::Text, Some(markdown)) if !line.is_empty() => markdown.render_line(line),
            (Stream::Text, _) => {
                return self
                    .output
                    .write_raw(stdout(), format!("{line}\n").as_bytes());
            }
            (Stream::Thinking, _) => paint(DIM.italic(), format!("~ {}", escape_control(line))),
            (Stream::CommandOutput, _) => {
                // A terminal would show only what follows the last carriage return.
                let visible = line.rsplit('\r').next().unwrap_or_default();
                paint(
                    DIM,
                    format!(
                        "  {}",
                        escape_control(&anstream::adapter::strip_str(visible).to_string())
                    ),
                )
            }
        };
        self.output.print(text);
    }
}

fn describe_arguments(arguments: &Value) -> String {
    let subject = SUBJECT_ARGUMENTS
        .iter()
        .find_map(|name| arguments[name].as_str());
    subject.map_or_else(|| arguments.to_string(), str::to_owned)
}

/// Selects what to show of the result of the tool `name`, without the lines in `streamed_output`.
fn select_result_lines(name: &str, result: &str, streamed_output: &str) -> Vec<String> {
    let mut streamed_lines: Vec<_> = streamed_output.lines().collect();
    streamed_lines.sort_unstable();
    let is_new = |line: &&str| streamed_lines.binary_search(line).is_err();
    let mut lines: Vec<_> = result.lines().filter(is_new).map(str::to_owned).collect();
    let omitted_count = lines.len().saturating_sub(MAX_RESULT_LINES);
    if omitted_count > 1 {
        let is_command = matches!(name, "shell_run" | "task_run" | "process_read");
        // A command's first line is its exit status.
        let start = if is_command { 1 } else { MAX_RESULT_LINES };
        lines.splice(
            start..start + omitted_count,
            [format!("… {}", pluralize(omitted_count, "more line"))],
        );
    }
    lines
}
