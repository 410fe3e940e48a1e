//! Changes to JSON documents: field by field, and for a scene, entity by entity.

use std::collections::BTreeMap;

use ara_proto::change::{ChangeKind, FieldChange};
use maud::{Html, html};
use serde_json::Value;

use super::badge::render_state_badge;

pub fn render_value(value: &Value) -> Html {
    match value {
        Value::Null => html! { span.note { "none" } },
        Value::String(text) if text.contains('\n') => html! { pre { (text) } },
        other => html! { code { (other) } },
    }
}

pub fn render_field_changes(changes: &[FieldChange]) -> Html {
    html! {
        dl.values {
            @for change in changes {
                dt { (format_field_name(&change.pointer)) }
                dd { del { (render_value(&change.old)) } " → " ins { (render_value(&change.new)) } }
            }
        }
    }
}

/// Formats a JSON pointer as a dotted name: `/components/light/color` becomes `light.color`.
fn format_field_name(pointer: &str) -> String {
    pointer
        .trim_prefix("/components/")
        .trim_start_matches('/')
        .replace('/', ".")
}

/// Renders `changes` grouped by entity. `entity_names` maps entity ids to names.
pub fn render_entity_changes(
    changes: &[FieldChange],
    entity_names: &BTreeMap<String, String>,
) -> Html {
    html! {
        @for group in changes.chunk_by(|left, right| left.entity == right.entity) {
            section.entity { (render_entity_group(group, entity_names)) }
        }
    }
}

fn render_entity_group(changes: &[FieldChange], entity_names: &BTreeMap<String, String>) -> Html {
    let Some(entity_id) = changes.first().and_then(|change| change.entity.as_deref()) else {
        return render_field_changes(changes);
    };
    // The empty pointer refers to the whole entity.
    if let [change] = changes
        && change.pointer.is_empty()
    {
        if change.old.is_null() {
            return render_whole_entity(ChangeKind::Added, entity_id, &change.new);
        }
        if change.new.is_null() {
            return render_whole_entity(ChangeKind::Deleted, entity_id, &change.old);
        }
    }
    let name = entity_names.get(entity_id).map(String::as_str);
    html! {
        (render_entity_heading(ChangeKind::Modified, entity_id, name))
        (render_field_changes(changes))
    }
}

fn render_entity_heading(kind: ChangeKind, entity_id: &str, name: Option<&str>) -> Html {
    html! {
        p {
            (render_state_badge(kind)) " "
            @if let Some(name) = name { strong { (name) } " " }
            span.note { (entity_id) }
        }
    }
}

fn render_whole_entity(kind: ChangeKind, entity_id: &str, entity: &Value) -> Html {
    html! {
        (render_entity_heading(kind, entity_id, entity["name"].as_str()))
        dl.values {
            @if !entity["parent"].is_null() { dt { "parent" } dd { (render_value(&entity["parent"])) } }
            @if let Some(components) = entity["components"].as_object() {
                @for (name, value) in components { dt { (name) } dd { (render_value(value)) } }
            }
            @for (key, value) in entity.as_object().into_iter().flatten() {
                @if !matches!(key.as_str(), "name" | "parent" | "components") { dt { (key) } dd { (render_value(value)) } }
            }
        }
    }
}
