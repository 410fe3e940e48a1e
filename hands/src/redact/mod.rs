//! Masks secrets in typed responses and errors.
//!
//! Each implementation destructures its type exhaustively, so a new field does not compile until it
//! is listed as masked or kept. Ids, timestamps, cursors and enums are kept: a client must be able
//! to parse them even if a short secret occurs in one by chance.

/// Implements [`Redact`] for structs. Every field must be listed under `mask` or `keep`.
/// For a field that is not, rustc reports "pattern requires `..` due to inaccessible fields".
macro_rules! impl_redact {
    ($($type:path { mask: [$($masked:ident),*], keep: [$($kept:ident),*] })*) => {$(
        impl Redact for $type {
            fn redact(&mut self, _mask: &Mask) {
                let Self { $($masked,)* $($kept: _,)* } = self;
                $($masked.redact(_mask);)*
            }
        }
    )*};
}

mod commands;
mod error;
mod history;

use std::collections::BTreeMap;

use ara_proto::Scope;
use ara_proto::secret::Mask;
use serde::Serialize;
use serde_json::Value;

use crate::secrets::contains_secret;

pub trait Redact {
    /// Replaces each secret in the value's free-form text.
    fn redact(&mut self, mask: &Mask);
}

impl Redact for () {
    fn redact(&mut self, _mask: &Mask) {}
}

impl Redact for String {
    fn redact(&mut self, mask: &Mask) {
        *self = mask.mask_text(std::mem::take(self));
    }
}

impl<T: Redact> Redact for Option<T> {
    fn redact(&mut self, mask: &Mask) {
        if let Some(value) = self {
            value.redact(mask);
        }
    }
}

impl<T: Redact> Redact for Vec<T> {
    fn redact(&mut self, mask: &Mask) {
        for item in self {
            item.redact(mask);
        }
    }
}

impl Redact for BTreeMap<String, String> {
    fn redact(&mut self, mask: &Mask) {
        for (key, value) in std::mem::take(self) {
            self.insert(mask.mask_text(key), mask.mask_text(value));
        }
    }
}

/// A `Value` is content from a user's document, so both its keys and its strings are masked.
impl Redact for Value {
    fn redact(&mut self, mask: &Mask) {
        redact_value(self, mask, &[]);
    }
}

/// The result of `scene.get` or `entity.get`: a user's document, within the scene format's keys.
#[derive(Serialize)]
pub struct SceneJson(pub Value);

impl Redact for SceneJson {
    fn redact(&mut self, mask: &Mask) {
        let format_keys = [
            "id",
            "path",
            "entities",
            "name",
            "parent",
            "components",
            "children",
        ];
        redact_value(&mut self.0, mask, &format_keys);
    }
}

fn redact_value(value: &mut Value, mask: &Mask, kept_keys: &[&str]) {
    match value {
        Value::String(text) => text.redact(mask),
        Value::Array(items) => {
            for item in items {
                redact_value(item, mask, kept_keys);
            }
        }
        Value::Object(fields) => {
            for (mut key, mut field) in std::mem::take(fields) {
                if !kept_keys.contains(&key.as_str()) {
                    key.redact(mask);
                }
                redact_value(&mut field, mask, kept_keys);
                fields.insert(key, field);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

/// Omits a `net:HOST` scope whose host contains a secret, since the masked form would not parse.
impl Redact for Option<Scope> {
    fn redact(&mut self, mask: &Mask) {
        if let Some(Scope::NetHost(host)) = self
            && contains_secret(mask, host.as_bytes())
        {
            *self = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use ara_proto::change::{Change, Transaction};
    use ara_proto::command::file::ListResult;
    use ara_proto::command::process::{Denial, ProcessOutput};
    use ara_proto::method::work::Document;
    use ara_proto::{Code, Error};
    use serde::de::DeserializeOwned;
    use serde_json::json;

    use super::*;

    fn redact_as<T: Redact + Serialize + DeserializeOwned>(
        secrets: &[&str],
        json: &Value,
    ) -> Value {
        let mut value: T = serde_json::from_value(json.clone()).unwrap();
        value.redact(&Mask::new(secrets));
        serde_json::to_value(value).unwrap()
    }

    #[test]
    fn ids_timestamps_cursors_and_enums_are_kept() {
        let secrets = ["2027", "exit", "file"];
        let transaction = json!({
            "id": "tx_ab2027cdefgh", "revision": 1, "kind": "turn", "author": "agent:a", "session": null,
            "why": null, "at": "2027-01-02T03:04:05Z", "paths": [], "changed": 0, "undone": false,
        });
        assert_eq!(
            redact_as::<Transaction>(&secrets, &transaction),
            transaction
        );
        let output = json!({
            "status": "exited", "exitCode": 0, "stdout": "", "stderr": "", "cursor": "12027:0", "more": false,
        });
        assert_eq!(redact_as::<ProcessOutput>(&secrets, &output), output);
        let listing =
            json!({"files": [{"path": "a", "kind": "file", "size": 0}], "truncated": false});
        assert_eq!(redact_as::<ListResult>(&secrets, &listing), listing);
    }

    #[test]
    fn a_document_is_masked_even_where_it_resembles_a_response() {
        for key in [
            "at",
            "checkpoint",
            "code",
            "cursor",
            "id",
            "kind",
            "status",
            "long0secret",
        ] {
            for text in ["key=long0secret", "tx_long0secret", "1:long0secret"] {
                let mut scene = SceneJson(json!([{key: text}]));
                scene.redact(&Mask::new(["long0secret"]));
                assert!(
                    !scene.0.to_string().contains("long0secret"),
                    "{key}: {text}"
                );
            }
        }
    }

    #[test]
    fn the_keys_of_the_scene_format_are_kept() {
        let mut scene = SceneJson(json!({"name": "name", "nickname": 1}));
        scene.redact(&Mask::new(["name"]));
        assert_eq!(scene.0, json!({"name": "***", "nick***": 1}));
    }

    #[test]
    fn each_line_of_a_secret_is_masked_in_a_diff() {
        let build_change = |path, diff| {
            json!({
                "path": path, "kind": "added", "unsure": false, "diff": diff, "truncated": true,
            })
        };
        let change = build_change("true", "+first \"line\"\n+second line\n");
        let masked = redact_as::<Change>(&["true", "first \"line\"\nsecond line"], &change);
        assert_eq!(masked, build_change("***", "+***\n+***\n"));
    }

    #[test]
    fn a_scope_that_contains_a_secret_is_omitted() {
        let denial = json!({"what": "hunter2.test", "scope": "net:hunter2.test", "fix": ""});
        let expected = json!({"what": "***.test", "scope": null, "fix": ""});
        assert_eq!(redact_as::<Denial>(&["hunter2"], &denial), expected);
    }

    #[test]
    fn a_scene_id_that_contains_a_secret_is_omitted() {
        let document = json!({"path": "a.scene", "kind": "scene", "id": "sc_long0secret"});
        let expected = json!({"path": "a.scene", "kind": "scene", "id": null});
        assert_eq!(redact_as::<Document>(&["long0secret"], &document), expected);
    }

    #[test]
    fn an_error_is_masked_with_its_location_hint_and_details() {
        let build_error = |text: &str| {
            Error::new(Code::NoMatch, text)
                .at(text)
                .with_hint(text)
                .with_details(|details| details.nearest = Some(text.to_owned()))
        };
        let mut error = build_error("a hunter2");
        error.redact(&Mask::new(["hunter2"]));
        assert_eq!(error, build_error("a ***"));
    }
}
