//! The two JSON forms of an [`Error`].
//!
//! The public form is what users and their programs get. The internal form adds the structure of
//! the hint and the execution state, for the hops between Ara's own processes. Deserialization
//! accepts both.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::{Error, ErrorDetails, ErrorLocation};
use crate::{Code, Execution, Hint};

/// What went wrong, where, and what to do about it.
#[derive(Serialize, Deserialize, JsonSchema)]
struct ErrorJson<'a> {
    code: Code,
    message: Cow<'a, str>,
    /// The parameter, call or file position at fault.
    at: Option<String>,
    fix: String,
    /// Facts for programs. Their shape depends on the code.
    #[schemars(with = "Option<Value>")]
    details: Option<Cow<'a, ErrorDetails>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    hint: Option<Cow<'a, Hint>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    execution: Option<Execution>,
}

impl<'a> ErrorJson<'a> {
    fn public(error: &'a Error) -> Self {
        let details = if error.details.is_empty() {
            None
        } else {
            Some(Cow::Borrowed(&*error.details))
        };
        Self {
            code: error.code,
            message: Cow::Borrowed(&error.message),
            at: error.location.as_ref().map(ToString::to_string),
            fix: error.hint.to_string(),
            details,
            hint: None,
            execution: None,
        }
    }

    fn internal(error: &'a Error) -> Self {
        Self {
            hint: Some(Cow::Borrowed(&error.hint)),
            execution: Some(error.execution),
            ..Self::public(error)
        }
    }
}

impl From<ErrorJson<'_>> for Error {
    fn from(json: ErrorJson<'_>) -> Self {
        let details = json.details.map(Cow::into_owned).unwrap_or_default();
        let execution = json
            .execution
            .unwrap_or_else(|| infer_execution(json.code, &details));
        Self {
            code: json.code,
            message: json.message.into_owned(),
            location: json.at.map(parse_location),
            hint: json.hint.map_or(json.fix.into(), Cow::into_owned),
            details: Box::new(details),
            execution,
        }
    }
}

fn parse_location(text: String) -> ErrorLocation {
    match text.strip_prefix("params.") {
        Some(name) => ErrorLocation::Parameter(name.to_owned()),
        None => ErrorLocation::Other(text),
    }
}

/// Derives the execution state from the facts that the public form carries.
fn infer_execution(code: Code, details: &ErrorDetails) -> Execution {
    if details.ran.is_some() {
        Execution::Ran
    } else if details.sent == Some(true) {
        Execution::MayHaveRun
    } else {
        code.default_execution()
    }
}

impl Error {
    /// Serializes the internal form, for another of Ara's processes or for its own records.
    pub fn to_internal_json(&self) -> Vec<u8> {
        // Every map in an error has string keys, so serialization cannot fail.
        serde_json::to_vec(&ErrorJson::internal(self)).unwrap_or_default()
    }
}

impl Serialize for Error {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        ErrorJson::public(self).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Error {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ErrorJson::deserialize(deserializer).map(Self::from)
    }
}

impl JsonSchema for Error {
    fn schema_name() -> Cow<'static, str> {
        "Error".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        ErrorJson::json_schema(generator)
    }
}

/// Selects the internal form for a field: `#[serde(with = "ara_proto::internal_error")]`.
pub mod internal_error {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Error, ErrorJson};

    pub fn serialize<S: Serializer>(error: &Error, serializer: S) -> Result<S::Ok, S::Error> {
        ErrorJson::internal(error).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Error, D::Error> {
        Error::deserialize(deserializer)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Reference, Scope};

    fn build_error() -> Error {
        Error::new(Code::MissingScope, "denied")
            .at_parameter("scopes")
            .with_hint(hint!["Call ", Reference::method("session.request")])
            .with_details(|details| details.scope = Some(Scope::Net))
            .with_execution(Execution::MayHaveRun)
    }

    #[test]
    fn public_form_has_only_the_documented_fields() {
        let expected = json!({
            "code": "ARA1603",
            "message": "denied",
            "at": "params.scopes",
            "fix": "Call `session.request`",
            "details": {"scope": "net"},
        });
        assert_eq!(serde_json::to_value(build_error()).unwrap(), expected);
    }

    #[test]
    fn internal_form_preserves_hint_location_and_execution() {
        let error = build_error();
        let received: Error = serde_json::from_slice(&error.to_internal_json()).unwrap();
        assert_eq!(received.hint, error.hint);
        assert_eq!(received.execution, Execution::MayHaveRun);
        assert!(received.is_at_parameter("scopes"));
    }

    #[test]
    fn execution_is_inferred_from_the_public_form() {
        for (code, details, expected) in [
            ("ARA2001", json!({"sent": false}), Execution::NotStarted),
            ("ARA2001", json!({"sent": true}), Execution::MayHaveRun),
            ("ARA2105", Value::Null, Execution::MayHaveRun),
            ("ARA1405", json!({"ran": [{"path": "a"}]}), Execution::Ran),
        ] {
            let json = json!({"code": code, "message": "", "fix": "", "details": details});
            let error: Error = serde_json::from_value(json).unwrap();
            assert_eq!(error.execution, expected, "{code} with {details}");
        }
    }
}
