//! The error that crosses process boundaries and that users read.
//!
//! Crates have their own error enums, with sources, and convert them to this type at their edge.

mod details;
mod json;

use std::fmt;
use std::io::ErrorKind;

pub use details::ErrorDetails;
pub use json::internal_error;

use crate::{Code, Execution, Hint, ParseError, ParseErrorKind};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What failed, where, and how to fix it.
#[derive(Clone, Debug)]
pub struct Error {
    pub code: Code,
    pub message: String,
    pub location: Option<ErrorLocation>,
    pub hint: Hint,
    pub details: Box<ErrorDetails>,
    /// Whether the failed call had an effect.
    pub execution: Execution,
}

/// The input that caused an error. Users see it as `at`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ErrorLocation {
    /// A parameter of the method, as a path below `params`.
    Parameter(String),
    /// Any other input, such as `ara.toml:3` or `call #0, args.path`.
    Other(String),
}

response_types! {
    /// An error in place of a response: in an HTTP body, from an MCP tool, or under `--json`.
    pub struct ErrorResponse {
        pub error: Error,
    }
}

impl Error {
    /// Creates an error with the default hint and execution state of `code`.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            location: None,
            hint: code.default_hint(),
            details: Box::default(),
            execution: code.default_execution(),
        }
    }

    /// Creates an error whose message is `context`, followed by `cause` and each of its sources.
    pub fn from_cause(
        code: Code,
        context: impl fmt::Display,
        cause: &dyn std::error::Error,
    ) -> Self {
        Self::new(code, append_sources(context.to_string(), Some(cause)))
    }

    /// Creates an error whose message is `error`, followed by each of its sources.
    pub fn from_error(code: Code, error: &dyn std::error::Error) -> Self {
        Self::new(code, append_sources(error.to_string(), error.source()))
    }

    /// Sets the location to a free-form position, such as `ara.toml:3`.
    #[must_use]
    pub fn at(mut self, location: impl Into<String>) -> Self {
        self.location = Some(ErrorLocation::Other(location.into()));
        self
    }

    /// Sets the location to the method's parameter `name`.
    #[must_use]
    pub fn at_parameter(mut self, name: impl Into<String>) -> Self {
        self.location = Some(ErrorLocation::Parameter(name.into()));
        self
    }

    /// Sets the location to the argument `name` of a command or query.
    #[must_use]
    pub fn at_argument(self, name: impl fmt::Display) -> Self {
        self.at(format!("args.{name}"))
    }

    /// Prefixes the location with the `index` of a command in its turn.
    #[must_use]
    pub fn at_command_index(self, index: usize) -> Self {
        let location = match &self.location {
            Some(inner) => format!("call #{index}, {inner}"),
            None => format!("call #{index}"),
        };
        self.at(location)
    }

    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<Hint>) -> Self {
        self.hint = hint.into();
        self
    }

    #[must_use]
    pub fn with_details(mut self, update: impl FnOnce(&mut ErrorDetails)) -> Self {
        update(&mut self.details);
        self
    }

    #[must_use]
    pub fn with_execution(mut self, execution: Execution) -> Self {
        self.execution = execution;
        self
    }

    pub fn is_at_parameter(&self, name: &str) -> bool {
        matches!(&self.location, Some(ErrorLocation::Parameter(parameter)) if parameter == name)
    }

    pub fn has_default_hint(&self) -> bool {
        self.hint == self.code.default_hint()
    }

    /// Returns whether the Hub itself failed, so that the same call may succeed shortly.
    pub fn is_transient(&self) -> bool {
        matches!(self.code, Code::HubUnreachable | Code::Database)
    }

    /// Formats the error with its details as JSON, for a model, which cannot read them otherwise.
    pub fn format_with_details(&self) -> String {
        match self.details.to_json() {
            Some(details) => format!("{self}\n  = details: {details}"),
            None => self.to_string(),
        }
    }
}

/// Appends `source` and its own sources to `message`. Skips those that the message already quotes.
fn append_sources(mut message: String, source: Option<&dyn std::error::Error>) -> String {
    for source in std::iter::successors(source, |source| source.source()) {
        let text = source.to_string();
        if !message.contains(&text) {
            message = format!("{message}: {text}");
        }
    }
    message
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error[{}]: {}", self.code, self.message)?;
        if let Some(location) = &self.location {
            write!(f, "\n  --> {location}")?;
        }
        write!(f, "\n  = fix: {}", self.hint)
    }
}

/// Two errors are equal if a user cannot tell them apart.
impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        self.format_with_details() == other.format_with_details()
    }
}

impl std::error::Error for Error {}

impl fmt::Display for ErrorLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Parameter(name) => write!(f, "params.{name}"),
            Self::Other(location) => f.write_str(location),
        }
    }
}

impl Code {
    /// Returns the code for a failed system call: a full disk has its own.
    pub fn for_io_error(error: &std::io::Error) -> Self {
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Self::DiskLow,
            _ => Self::Io,
        }
    }
}

/// For I/O that has no path, such as a pipe. Elsewhere, use [`ResultExt::with_code`].
impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::from_error(Code::for_io_error(&error), &error)
    }
}

impl From<ParseError> for Error {
    fn from(error: ParseError) -> Self {
        match error.kind {
            ParseErrorKind::Malformed => Self::new(Code::BadArguments, error.message),
            ParseErrorKind::UnknownScope => Self::new(Code::UnknownScope, error.message),
            ParseErrorKind::UnknownErrorCode => Self::new(Code::BadArguments, error.message)
                .with_hint("List the codes with `ara why`"),
        }
    }
}

/// For JSON that Ara wrote itself. A caller's JSON goes through [`crate::decode`].
impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::from_cause(Code::Internal, "unexpected JSON", &error)
    }
}

/// Converts another library's error into an [`Error`].
pub trait ResultExt<T> {
    /// See [`Error::from_cause`].
    fn with_code(self, code: Code, context: impl fmt::Display) -> Result<T>;
}

impl<T, E: std::error::Error> ResultExt<T> for Result<T, E> {
    fn with_code(self, code: Code, context: impl fmt::Display) -> Result<T> {
        self.map_err(|error| Error::from_cause(code, context, &error))
    }
}
