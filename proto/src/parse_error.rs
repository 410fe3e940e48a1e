//! The error of the value types' `FromStr` implementations.

/// A text that is not a valid id, scope, author or other value. Converts to an
/// [`Error`](crate::Error).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ParseError {
    pub kind: ParseErrorKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParseErrorKind {
    Malformed,
    UnknownScope,
    UnknownErrorCode,
}

impl ParseError {
    pub fn malformed(message: impl Into<String>) -> Self {
        Self {
            kind: ParseErrorKind::Malformed,
            message: message.into(),
        }
    }
}
