//! The merge of JSON and scenes by field.

use std::assert_matches;

use ara_proto::change::ConflictLocation;
use serde_json::{Value, json};

use super::random_json::DivergedJson;
use super::{MergeResult, merge_text, merge_with_markers};

fn merge_json(base: &str, ours: &str, theirs: &str) -> MergeResult {
    merge_text("a.json", base, ours, theirs)
}

fn build_conflict_at(pointer: &str) -> MergeResult {
    Err(vec![Some(ConflictLocation::Pointer(pointer.to_owned()))])
}

/// Formats a scene from an object that maps each entity id to its parent.
fn format_scene(parents: Value) -> String {
    let parents = parents.as_object().unwrap();
    let entities: Value = parents
        .iter()
        .map(|(id, parent)| (id, json!({"parent": parent})))
        .collect();
    json!({"entities": entities}).to_string()
}

fn format_id_list(ids: &[u8]) -> String {
    let elements: Value = ids.iter().map(|id| json!({"id": id})).collect();
    json!({"list": elements}).to_string()
}

/// Formats an array of one user, whose name is in the field `key`.
fn format_user_list(key: &str, name: &str, role: &str, age: u8) -> String {
    format!(r#"[{{"{key}":"{name}","role":"{role}","age":{age}}}]"#)
}

#[test]
fn disjoint_field_edits_merge_in_either_order() {
    for seed in 0..1000 {
        let case = DivergedJson::generate(seed);
        let [base, ours, theirs] = case.format_sides();
        for merged in [
            merge_json(&base, &ours, &theirs),
            merge_json(&base, &theirs, &ours),
        ] {
            assert_eq!(
                DivergedJson::parse(&merged.unwrap()),
                case.combined,
                "seed {seed}"
            );
        }
    }
}

#[test]
fn merge_by_field_preserves_formatting() {
    for seed in 0..1000 {
        let case = DivergedJson::generate(seed);
        let [base, ours, theirs] = case.format_sides();
        let merged = merge_json(&base, &ours, &theirs).unwrap();
        assert_eq!(
            merged,
            case.format(&DivergedJson::parse(&merged)),
            "seed {seed}"
        );
    }
}

#[test]
fn markers_surround_only_the_conflicting_field() {
    let format_object =
        |version, a, b| format!("{{\n\"version\": {version},\n\"a\": {a}, \"b\": {b}\n}}");
    let merged = merge_with_markers(
        "a.json",
        &format_object(1, 0, 0),
        &format_object(2, 1, 0),
        &format_object(3, 0, 1),
    );
    let expected = "{\n<<<<<<< ours\n\"version\": 2,\n=======\n\"version\": 3,\n>>>>>>> theirs\n\"a\": 1, \"b\": 1\n}";
    assert_eq!(merged, expected);
}

#[test]
fn markers_after_an_unterminated_line_start_on_a_new_line() {
    assert_eq!(
        merge_with_markers("a.json", "[1]", "[2]", "[3]"),
        "<<<<<<< ours\n[2]\n=======\n[3]\n>>>>>>> theirs\n"
    );
}

#[test]
fn arrays_merge_by_element() {
    assert_eq!(
        merge_json(r#"["a", "b"]"#, r#"["a", "b", "c"]"#, r#"["b"]"#).unwrap(),
        r#"["b", "c"]"#
    );
}

#[test]
fn number_arrays_merge_as_a_whole() {
    assert_eq!(
        merge_json(r#"{"v": [0, 0]}"#, r#"{"v": [1, 0]}"#, r#"{"v": [0, 1]}"#),
        build_conflict_at("/v")
    );
}

#[test]
fn invalid_json_merges_by_line() {
    assert_eq!(
        merge_json("// c\n{\n1\n2}", "// d\n{\n1\n2}", "// c\n{\n1\n3}").unwrap(),
        "// d\n{\n1\n3}"
    );
}

#[test]
fn json_under_a_git_temporary_name_merges_by_field() {
    assert_eq!(
        merge_text(".merge_file_x", "[true]", "[true, 1]", "[0, true]").unwrap(),
        "[0, true, 1]"
    );
}

#[test]
fn deeply_nested_json_conflicts_without_overflowing_the_stack() {
    let nest_value = |value| format!("{}{value}{}", r#"{"a":"#.repeat(5000), "}".repeat(5000));
    assert_matches!(
        merge_json(&nest_value(1), &nest_value(2), &nest_value(3)),
        Err(_)
    );
}

#[test]
fn change_of_notation_is_not_a_change() {
    let base = r#"{"t": "café \"/", "n": 2.50, "v": [1.0, 1e-07], "x": 1}"#;
    let reserialized = r#"{"t": "caf\u00e9 \"\/", "n": 2.5, "v": [1,1e-7], "x": 2}"#;
    let merged = merge_json(
        base,
        reserialized,
        r#"{"t": "a", "n": 1, "v": [0, 0], "x": 1}"#,
    );
    assert_eq!(
        merged.unwrap(),
        r#"{"t": "a", "n": 1, "v": [0, 0], "x": 2}"#
    );
}

#[test]
fn large_integers_are_compared_exactly() {
    let format_id = |last_digit| format!(r#"{{"id": 9007199254740992{last_digit}}}"#);
    assert_eq!(
        merge_json(&format_id(0), &format_id(1), &format_id(2)),
        build_conflict_at("/id")
    );
}

#[test]
fn parent_cycle_is_a_conflict_for_each_entity() {
    let base = format_scene(json!({"a": null, "b": null}));
    let ours = format_scene(json!({"a": "b", "b": null}));
    let theirs = format_scene(json!({"a": null, "b": "a"}));
    assert_eq!(
        merge_text("x.scene", &base, &ours, &theirs)
            .unwrap_err()
            .len(),
        2
    );
}

#[test]
fn orphaned_entity_is_a_conflict() {
    let base = format_scene(json!({"a": null, "b": null}));
    let ours = format_scene(json!({"a": "b", "b": null}));
    let theirs = format_scene(json!({"a": null}));
    assert_eq!(
        merge_text("x.scene", &base, &ours, &theirs),
        build_conflict_at("/entities/a/parent")
    );
}

#[test]
fn element_with_a_new_id_conflicts_with_an_adjacent_insertion() {
    let merged = merge_json(
        &format_id_list(&[3, 6]),
        &format_id_list(&[5, 6]),
        &format_id_list(&[3, 4, 6]),
    );
    assert_eq!(merged, build_conflict_at("/list"));
}

#[test]
fn edited_element_merges_with_an_adjacent_insertion() {
    let base = format_id_list(&[3, 6]);
    let theirs = format_id_list(&[3, 4, 6]);
    let add_field = |text: &str| text.replace('3', r#"3,"x":1"#);
    assert_eq!(
        merge_json(&base, &add_field(&base), &theirs),
        Ok(add_field(&theirs))
    );
}

#[test]
fn elements_with_different_identities_conflict() {
    for key in ["n", "name", "id"] {
        let base = format_user_list(key, "ann", "member", 1);
        let ours = format_user_list(key, "cat", "member", 1);
        let theirs = format_user_list(key, "ann", "admin", 1);
        assert_eq!(
            merge_json(&base, &ours, &theirs),
            build_conflict_at("/0"),
            "{key}"
        );
    }
}

#[test]
fn elements_merge_by_field_only_with_an_equal_id_or_name() {
    for (key, expected) in [
        ("id", Ok(format_user_list("id", "ann", "admin", 2))),
        ("name", Ok(format_user_list("name", "ann", "admin", 2))),
        ("n", build_conflict_at("/0")),
    ] {
        let base = format_user_list(key, "ann", "member", 1);
        let ours = format_user_list(key, "ann", "member", 2);
        let theirs = format_user_list(key, "ann", "admin", 1);
        assert_eq!(merge_json(&base, &ours, &theirs), expected, "{key}");
    }
}

#[test]
fn key_order_is_merged() {
    let merged = merge_json(
        r#"{"a":1,"b":2,"c":3}"#,
        r#"{"a":9,"x":0,"b":2,"c":3}"#,
        r#"{"c":3,"a":1,"b":2}"#,
    );
    assert_eq!(merged.unwrap(), r#"{"c":3,"a":9,"x":0,"b":2}"#);
}

#[test]
fn different_key_orders_conflict() {
    let merged = merge_json(
        r#"{"a":1,"b":2,"c":3}"#,
        r#"{"b":2,"a":1,"c":3}"#,
        r#"{"c":3,"a":1,"b":2}"#,
    );
    assert_eq!(
        merged.unwrap_err(),
        [Some(ConflictLocation::KeyOrder("/".to_owned()))]
    );
}
