//! The JSON parser and the merge, given mutations of a valid scene.

use serde_json::Value;

use super::mutator;
use crate::json::{Container, Document};
use crate::merge_file;

const SCENE: &str = r#"{ "id": "sc_a",
  "entities": {
    "en_a": {"name": "A \"é\"", "parent": null, "at": [1, 2.50]},
    "en_b": {"name": "B", "parent": "en_a", "list": [{"id": 1, "on": true}, {"id": 2}, []]}
  }
}
"#;

fn is_valid_json(bytes: &[u8]) -> bool {
    Document::from_bytes(bytes)
        .is_some_and(|document| serde_json::from_str::<Value>(document.value).is_ok())
}

#[test]
fn mutated_json_is_rejected_or_round_trips() {
    mutator::check(SCENE.as_bytes(), |bytes| {
        let text = String::from_utf8_lossy(bytes);
        let document = Document::new(&text);
        let Ok((root, entities)) = Container::parse_with_member(document.value, "entities") else {
            return false;
        };
        assert_eq!(document.with_value(&root.to_text()), text.as_bytes());
        if let Some(entities) = entities {
            assert_eq!(root.get("entities"), Some(entities.to_text().as_str()));
        }
        true
    });
}

#[test]
fn clean_merge_of_mutated_json_is_valid_json() {
    let theirs = SCENE
        .replace("true", "false")
        .replace("\"parent\": null, ", "\"new\": {}, ");
    mutator::check(SCENE.as_bytes(), |ours| {
        let output = merge_file("a.scene", SCENE.as_bytes(), ours, theirs.as_bytes());
        if !output.conflicts.is_empty() || !is_valid_json(ours) {
            return false;
        }
        assert!(
            is_valid_json(&output.bytes),
            "{}",
            output.bytes.escape_ascii()
        );
        true
    });
}
