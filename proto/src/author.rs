//! The author of a change.

use std::fmt;
use std::str::FromStr;

use crate::ParseError;

/// The longest name of an author, user, device, project or model.
pub const MAX_NAME_CHARS: usize = 100;

string_enum! {
    #[derive(PartialOrd, Ord)]
    pub enum AuthorKind {
        Agent,
        Human,
        /// Whoever changed files without going through Ara.
        External,
    }
}

/// `agent:NAME`, `human:NAME` or `external`. A label for review, never an authenticated identity.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Author {
    pub kind: AuthorKind,
    name: String,
}

impl Author {
    pub fn new(kind: AuthorKind, name: &str) -> Result<Self, ParseError> {
        validate_name("an author's name", name)?;
        let name = name.to_owned();
        Ok(Self { kind, name })
    }

    pub fn external() -> Self {
        Self {
            kind: AuthorKind::External,
            name: "external".to_owned(),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_human(&self) -> bool {
        self.kind == AuthorKind::Human
    }
}

/// Checks that `name` is one short line, since names appear in lists, logs and prompts.
/// `description` says what it names, for the error message.
pub(crate) fn validate_name(description: &str, name: &str) -> Result<(), ParseError> {
    let is_too_long = name.chars().count() > MAX_NAME_CHARS;
    if name.trim().is_empty() || is_too_long || name.chars().any(char::is_control) {
        let excerpt = format!("{name:.40}");
        return Err(ParseError::malformed(format!(
            "{description} must be 1 to {MAX_NAME_CHARS} characters on one line, got {excerpt:?}"
        )));
    }
    Ok(())
}

impl fmt::Display for Author {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            AuthorKind::External => f.pad(&self.name),
            kind => f.pad(&format!("{kind}:{}", self.name)),
        }
    }
}

impl FromStr for Author {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.split_once(':') {
            Some(("agent", name)) => Self::new(AuthorKind::Agent, name),
            Some(("human", name)) => Self::new(AuthorKind::Human, name),
            None if text == "external" => Ok(Self::external()),
            _ => Err(ParseError::malformed(format!(
                "an author must be `agent:NAME` or `human:NAME`, got `{text:.80}`"
            ))),
        }
    }
}

serialize_as_string!(Author, { "type": "string" });
