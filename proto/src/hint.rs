//! Advice on how to fix an error, as data that each front end renders in its own terms.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::TransactionId;

/// Text with typed references to things that a caller can invoke. Users see it as `fix`.
///
/// `Display` renders it for the HTTP API and the command line.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Hint(Vec<HintPart>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum HintPart {
    Text(String),
    Reference(Reference),
}

/// Something that a hint tells the caller to invoke, and that front ends spell differently.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reference {
    /// A method, such as `session.request`.
    Method(String),
    /// A method, command or query with its parameters. An optional parameter ends in `?`.
    Signature {
        name: String,
        parameters: Vec<String>,
    },
    /// Reverting one transaction.
    Revert(TransactionId),
    /// Listing the project's transactions.
    History,
}

impl Reference {
    pub fn method(name: &str) -> Self {
        Self::Method(name.to_owned())
    }
}

impl Hint {
    /// Appends a text, a reference or another hint.
    pub fn push(&mut self, suffix: impl Into<Self>) {
        self.0.extend(suffix.into().0);
    }

    /// Renders the hint, with `render_reference` spelling each reference.
    pub fn render(&self, mut render_reference: impl FnMut(&Reference) -> String) -> String {
        let mut rendered = String::new();
        for part in &self.0 {
            match part {
                HintPart::Text(text) => rendered.push_str(text),
                HintPart::Reference(reference) => rendered.push_str(&render_reference(reference)),
            }
        }
        rendered
    }

    /// Returns the literal texts, which are the only parts that can contain a secret.
    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.0.iter_mut().filter_map(|part| match part {
            HintPart::Text(text) => Some(text),
            HintPart::Reference(_) => None,
        })
    }
}

impl From<String> for Hint {
    fn from(text: String) -> Self {
        Self(vec![HintPart::Text(text)])
    }
}

impl From<&str> for Hint {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<&String> for Hint {
    fn from(text: &String) -> Self {
        text.clone().into()
    }
}

impl From<Reference> for Hint {
    fn from(reference: Reference) -> Self {
        Self(vec![HintPart::Reference(reference)])
    }
}

impl fmt::Display for Hint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(Reference::to_string))
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Method(name) => write!(f, "`{name}`"),
            Self::Signature { name, parameters } => write!(f, "{name}({})", parameters.join(", ")),
            Self::Revert(transaction) => write!(f, "`ara revert {transaction}`"),
            Self::History => f.write_str("`ara history`"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn front_end_spells_references_and_leaves_text_alone() {
        let hint = hint!["Check `session.diff` or ", Reference::History];
        assert_eq!(hint.to_string(), "Check `session.diff` or `ara history`");
        assert_eq!(
            hint.render(|_| "the History tab".to_owned()),
            "Check `session.diff` or the History tab"
        );
    }
}
