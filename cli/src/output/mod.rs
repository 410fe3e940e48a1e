//! Printing: one JSON value for programs, or text for people.
//!
//! Names, reasons and file contents come from agents, so they pass through [`escape_control`] or [`escape_line`] on their way to a
//! terminal.

pub mod changes;
mod conflicts;
pub mod groups;
pub mod input;
mod table;

use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::OnceLock;

use anstyle::{AnsiColor, Style};
use ara_proto::{Code, Error, ErrorResponse, Result, Timestamp};
use serde::Serialize;

pub use self::table::format_table;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

/// The first write that failed, for example on a full disk.
static FIRST_WRITE_ERROR: OnceLock<Error> = OnceLock::new();

/// Records a failed write. A reader that closed the pipe is not a failure.
fn record_write_result(result: std::io::Result<()>) {
    if let Err(cause) = result
        && cause.kind() != ErrorKind::BrokenPipe
    {
        FIRST_WRITE_ERROR
            .get_or_init(|| Error::from_cause(Code::Io, "the output is incomplete", &cause));
    }
}

/// Fails if any output was lost, since an incomplete export or patch looks complete.
pub fn check_write_errors() -> Result<()> {
    match FIRST_WRITE_ERROR.get() {
        Some(error) => Err(error.clone()),
        None => Ok(()),
    }
}

#[derive(Clone, Copy)]
pub struct Output {
    /// Whether `--json` is set, which suppresses all text.
    pub json: bool,
}

impl Output {
    pub const JSON: Self = Self { json: true };
    pub const TEXT: Self = Self { json: false };

    /// Prints `value` as JSON, or through `format_text`.
    pub fn print_result<T: Serialize + ?Sized>(
        self,
        value: &T,
        format_text: impl FnOnce(&T) -> String,
    ) {
        if self.json {
            self.print_if_json(value);
        } else {
            self.print(format_text(value));
        }
    }

    /// Prints `value` under `--json`, for a command that prints its text separately.
    pub fn print_if_json<T: Serialize + ?Sized>(self, value: &T) {
        if self.json {
            self.print_json(&serde_json::to_vec(value).unwrap_or_default());
        }
    }

    /// Prints a result that is only a sentence.
    pub fn print_message(self, message: &str) {
        let result = serde_json::json!({ "message": message });
        self.print_result(&result, |_| escape_control(message));
    }

    /// Prints already serialized `json` as one line.
    pub fn print_json(self, json: &[u8]) {
        let mut stdout = std::io::stdout().lock();
        record_write_result(
            stdout
                .write_all(json)
                .and_then(|()| stdout.write_all(b"\n")),
        );
    }

    /// Prints lines of text to standard output.
    pub fn print(self, text: impl Display) {
        let text = text.to_string();
        if !self.json && !text.is_empty() {
            let lines = text.trim_end_matches('\n');
            record_write_result(writeln!(anstream::stdout(), "{lines}"));
        }
    }

    /// Prints lines of text to standard error, which keeps them out of piped output.
    pub fn eprint(self, text: impl Display) {
        let text = text.to_string();
        if !self.json && !text.is_empty() {
            let _ = writeln!(anstream::stderr(), "{}", text.trim_end_matches('\n'));
        }
    }

    pub fn print_warning(self, warning: &Error) {
        self.eprint(format_diagnostic(YELLOW, "warning", warning));
    }

    /// Writes a file's content or a command's output: unchanged to a pipe, and without escape
    /// sequences to a terminal.
    pub fn write_raw(self, mut stream: impl Write + IsTerminal, bytes: &[u8]) {
        if self.json {
            return;
        }
        let result = if stream.is_terminal() {
            let text = String::from_utf8_lossy(bytes);
            write!(stream, "{}", anstream::adapter::strip_str(&text))
        } else {
            stream.write_all(bytes)
        };
        record_write_result(result.and_then(|()| stream.flush()));
    }

    /// Prints `error`. It goes to standard error even under `--json` if standard output has failed.
    pub fn print_error(self, error: &Error) {
        if self.json && FIRST_WRITE_ERROR.get().is_none() {
            let error = error.clone();
            return self.print_if_json(&ErrorResponse { error });
        }
        let text = format_diagnostic(RED, "error", error) + &conflicts::format_conflicts(error);
        Self::TEXT.eprint(text);
    }

    /// Returns whether a person at a terminal can answer a prompt.
    pub fn is_interactive(self) -> bool {
        !self.json && std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
    }

    /// Asks `question` at the terminal. Returns `None` if there is no terminal, or it is closed.
    pub async fn prompt(self, question: &str) -> Option<String> {
        if !self.is_interactive() {
            return None;
        }
        let _ = write!(anstream::stderr(), "{} ", paint(BOLD, question));
        input::read_line().await
    }
}

/// Formats `error` as `LEVEL[ARA1603]: …`, followed by its location and its hint.
pub fn format_diagnostic(color: Style, level: &str, error: &Error) -> String {
    let label = paint(color.bold(), format!("{level}[{}]", error.code));
    let mut text = format!("{label}: {}", escape_control(&error.message));
    if let Some(location) = &error.location {
        text += &format!("\n  {} {}", paint(CYAN, "-->"), escape_line(location));
    }
    let hint = escape_control(&error.hint.to_string());
    text + &format!("\n  {} fix: {hint}", paint(CYAN, "="))
}

pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Escapes control characters and bidirectional overrides, except line breaks and tabs.
pub fn escape_control(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        let is_bidi_control =
            matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if is_bidi_control || character.is_control() && !matches!(character, '\n' | '\t') {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Like [`escape_control`], but also escapes line breaks and tabs.
pub fn escape_line(text: impl Display) -> String {
    escape_control(&text.to_string())
        .replace('\n', "\\n")
        .replace('\t', "\\t")
}

/// Formats `, until 2027-04-02 09:30 UTC`, or nothing if there is no `expiry`.
pub fn format_expiry(expiry: Option<Timestamp>) -> String {
    match expiry {
        Some(time) => time.strftime(", until %F %R UTC").to_string(),
        None => String::new(),
    }
}

/// Formats a response that has no text form of its own as indented JSON.
pub fn format_json(value: &impl Serialize) -> String {
    escape_control(&serde_json::to_string_pretty(value).unwrap_or_default())
}
