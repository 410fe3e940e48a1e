use ara_proto::Code;
use ara_proto::command::{Command, CommandResult};

use super::*;

const SCENE: &str = r#"{
	"id": "sc_yard",
	"editor": {"zoom": 1.50},
	"entities": {
		"en_fence": {
			"name": "Fence",
			"parent": null,
			"note": "keep",
			"components": {
				"Transform": { "x": 1.0, "size": [1, 2] }
			}
		},
		"en_gate": {
			"name": "Gate",
			"parent": "en_fence",
			"components": {}
		}
	}
}
"#;

fn to_scene_command(command: &Command) -> SceneCommand<'_> {
    match command {
        Command::EntityCreate(args) => SceneCommand::CreateEntity(args),
        Command::EntitySet(args) => SceneCommand::SetField(args),
        Command::EntityRename(args) => SceneCommand::RenameEntity(args),
        Command::EntityReparent(args) => SceneCommand::ReparentEntity(args),
        Command::EntityDelete(args) => SceneCommand::DeleteEntity(args),
        Command::ComponentAdd(args) => SceneCommand::AddComponent(args),
        Command::ComponentRemove(args) => SceneCommand::RemoveComponent(args),
        other => panic!("{other:?} does not edit a scene"),
    }
}

fn run_command(scene: &str, name: &str, args: Value) -> Result<(String, CommandResult)> {
    let command = Command::parse(name, args)?;
    let (bytes, result) =
        apply_command("main.scene", scene.as_bytes(), to_scene_command(&command))?;
    Ok((String::from_utf8(bytes).unwrap(), result))
}

fn edit_scene(scene: &str, name: &str, args: Value) -> String {
    run_command(scene, name, args).unwrap().0
}

fn set_fence_field(scene: &str, field: &str, value: u32) -> Result<String> {
    let args = json!({"entity": "Fence", "field": field, "value": value});
    Ok(run_command(scene, "entity.set", args)?.0)
}

fn expect_lookup_error(scene: &str, selector: &str) -> ara_proto::Error {
    let args = json!({"entity": selector, "name": "X"});
    let error = run_command(scene, "entity.rename", args).unwrap_err();
    assert_eq!(error.code, Code::NoSuchEntity);
    error
}

fn build_lf_and_crlf_scenes() -> [String; 2] {
    [
        SCENE.to_owned(),
        format!("\u{feff}{}", SCENE.replace('\n', "\r\n")),
    ]
}

#[test]
fn setting_a_field_changes_no_other_byte() {
    for scene in build_lf_and_crlf_scenes() {
        for (field, value, old, new) in [
            ("Transform.x", 7, "1.0,", "7,"),
            ("Transform.size.1", 9, "[1, 2]", "[1, 9]"),
            ("Transform.to.y", 3, "2] }", r#"2], "to": {"y": 3} }"#),
        ] {
            assert_eq!(
                set_fence_field(&scene, field, value).unwrap(),
                scene.replace(old, new)
            );
        }
    }
}

#[test]
fn setting_a_field_of_a_scalar_is_rejected() {
    for scene in build_lf_and_crlf_scenes() {
        let error = set_fence_field(&scene, "Transform.x.y", 3).unwrap_err();
        assert_eq!(error.code, Code::BadArguments);
    }
}

#[test]
fn common_spellings_of_a_field_path_are_accepted() {
    for (component, field) in [
        (None, "Transform.size[1]"),
        (None, "components.Transform.size.1"),
        (Some("Transform"), "size[1]"),
        (Some("Transform"), "Transform.size.1"),
    ] {
        let args = json!({"entity": "Fence", "component": component, "field": field, "value": 9});
        let expected = SCENE.replace("[1, 2]", "[1, 9]");
        assert_eq!(edit_scene(SCENE, "entity.set", args), expected, "{field}");
    }
}

#[test]
fn a_field_name_may_contain_brackets() {
    let scene = SCENE.replace("\"x\"", "\"x[0]\"");
    let edited = set_fence_field(&scene, "Transform.x[0]", 7).unwrap();
    assert_eq!(edited, scene.replace("1.0,", "7,"));
}

#[test]
fn a_new_component_uses_the_surrounding_formatting() {
    let scene = SCENE.replace('\n', "\r\n");
    let args = json!({"entity": "en_gate", "component": "Light", "value": {"on": true}});
    let light = "{\r\n\t\t\t\t\"Light\": {\r\n\t\t\t\t\t\"on\": true\r\n\t\t\t\t}\r\n\t\t\t}";
    assert_eq!(
        edit_scene(&scene, "component.add", args),
        scene.replace("{}", light)
    );
}

#[test]
fn removing_an_added_component_restores_the_original_bytes() {
    let scene = SCENE.replace('\n', "\r\n");
    let args = json!({"entity": "en_gate", "component": "Light", "value": {"on": true}});
    let edited = edit_scene(&scene, "component.add", args);
    let args = json!({"entity": "Gate", "component": "Light"});
    assert_eq!(edit_scene(&edited, "component.remove", args), scene);
}

#[test]
fn a_compact_scene_stays_compact() {
    let (edited, result) =
        run_command(r#"{"entities":{}}"#, "entity.create", json!({"name": "A"})).unwrap();
    let id = &json!(result)["entity"];
    let expected =
        format!(r#"{{"entities":{{{id}:{{"name":"A","parent":null,"components":{{}}}}}}}}"#);
    assert_eq!(edited, expected);
}

#[test]
fn a_scene_built_by_commands_is_pretty_printed() {
    let mut scene = String::from_utf8(create_scene().0).unwrap();
    for (name, args) in [
        (
            "entity.create",
            json!({"name": "A", "components": {"Transform": {"x": 1}}}),
        ),
        ("entity.create", json!({"name": "B", "parent": "A"})),
        (
            "entity.set",
            json!({"entity": "B", "component": "Light", "field": "color.r", "value": 1}),
        ),
        (
            "entity.rename",
            json!({"entity": "B", "name": "C \"quoted\""}),
        ),
        ("entity.reparent", json!({"entity": "C \"quoted\""})),
    ] {
        scene = edit_scene(&scene, name, args);
        let value: Value = serde_json::from_str(&scene).unwrap();
        assert_eq!(scene, format!("{value:#}\n"));
    }
}

#[test]
fn reparenting_under_a_descendant_is_rejected() {
    let args = json!({"entity": "Fence", "parent": "Gate"});
    let error = run_command(SCENE, "entity.reparent", args).unwrap_err();
    assert_eq!(error.code, Code::BadArguments);
}

#[test]
fn get_entity_lists_children() {
    let entity = get_entity("", SCENE.as_bytes(), "Fence").unwrap();
    assert_eq!(
        entity["children"],
        json!([{"id": "en_gate", "name": "Gate"}])
    );
}

#[test]
fn deleting_an_entity_deletes_its_descendants() {
    let (edited, result) = run_command(SCENE, "entity.delete", json!({"entity": "Fence"})).unwrap();
    assert_eq!(
        get_scene("", edited.as_bytes()).unwrap()["entities"],
        json!({})
    );
    assert_eq!(json!(result)["deleted"], 2);
}

#[test]
fn a_misspelled_name_gets_a_suggestion() {
    let message = expect_lookup_error(SCENE, "Fense").message;
    assert!(message.ends_with("did you mean `Fence`?"), "{message}");
}

#[test]
fn an_ambiguous_name_lists_the_matching_ids() {
    let message = expect_lookup_error(&SCENE.replace("Gate", "Fence"), "Fence").message;
    assert!(message.ends_with("en_fence, en_gate"), "{message}");
}

#[test]
fn a_path_disambiguates_a_name() {
    let scene = SCENE.replace("Gate", "Fence");
    let entity = get_entity("", scene.as_bytes(), "en_fence/Fence").unwrap();
    assert_eq!(entity["id"], "en_gate");
}

#[test]
fn a_missing_child_names_its_parent() {
    let message = expect_lookup_error(SCENE, "Gate/Fence").message;
    assert_eq!(message, "`en_gate` has no child `Fence`");
}

#[test]
fn an_invalid_scene_reports_the_line_and_column() {
    for (old, new, expected_location) in [
        ("\"keep\",", "\"keep\"", "main.scene:9:4"),
        ("en_gate", "en_fence", "main.scene:13:3"),
        ("\"Gate\"", "5", "main.scene:14:12"),
        ("{\n\t\"id\"", "\u{feff}[\n\t\"id\"", "main.scene:1:1"),
    ] {
        let args = json!({"entity": "en_fence"});
        let error = run_command(&SCENE.replace(old, new), "entity.delete", args).unwrap_err();
        assert_eq!(error.code, Code::BadScene, "{}", error.message);
        assert_eq!(error.location.unwrap().to_string(), expected_location);
    }
}

#[test]
fn an_invalid_scene_has_no_id() {
    assert_eq!(read_scene_id(b"{\"id\": \"sc_a\", "), None);
}

#[test]
fn the_main_scene_is_selected_by_precedence() {
    let documents = ["a/b/main.scene", "levels/main.scene", "other.scene"].map(str::to_owned);
    assert_eq!(
        select_main_scene(Some("x.scene"), &documents),
        Some("x.scene")
    );
    assert_eq!(
        select_main_scene(None, &documents),
        Some("levels/main.scene")
    );
    assert_eq!(
        select_main_scene(None, &documents[2..]),
        Some("other.scene")
    );
    assert_eq!(
        select_main_scene(None, &["a.scene", "b.scene"].map(str::to_owned)),
        None
    );
}

#[test]
fn editing_a_mutated_scene_fails_cleanly_or_keeps_it_readable() {
    let commands = [
        (
            "entity.set",
            json!({"entity": "Fence", "field": "Transform.size.1", "value": "marked"}),
        ),
        ("entity.create", json!({"name": "marked", "parent": "Gate"})),
        (
            "component.add",
            json!({"entity": "en_gate", "component": "Light", "value": {"a": "marked"}}),
        ),
        ("entity.reparent", json!({"entity": "Gate"})),
        (
            "component.remove",
            json!({"entity": "en_fence", "component": "Transform"}),
        ),
        ("entity.delete", json!({"entity": "Fence"})),
    ]
    .map(|(name, args)| {
        let writes_marker = args.to_string().contains("marked");
        (Command::parse(name, args).unwrap(), writes_marker)
    });
    crate::mutator::check(SCENE.as_bytes(), |bytes| {
        let is_readable = get_scene("", bytes).is_ok();
        for (command, writes_marker) in &commands {
            match apply_command("", bytes, to_scene_command(command)) {
                Ok((edited, _)) if is_readable => {
                    let has_marker = get_scene("", &edited)
                        .unwrap()
                        .to_string()
                        .contains("marked");
                    assert_eq!(has_marker, *writes_marker, "{command:?}");
                }
                Ok(_) => {}
                Err(error) => assert_ne!(error.code, Code::Internal),
            }
        }
        get_entity("", bytes, "Fence").is_ok()
    });
}
