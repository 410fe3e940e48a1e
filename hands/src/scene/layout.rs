//! Writes values into a document in the document's own formatting.
//!
//! A *line prefix* is a line break followed by the indentation of the next line. An empty line
//! prefix means that the value is written inline.

use ara_merge::json::{Container, Member};
use serde_json::{Value, json};

use super::error::SceneError;

pub(super) struct Layout {
    /// One level of indentation.
    indent: String,
    /// The whitespace after a colon, and after a comma within a line.
    separator_space: &'static str,
}

impl Layout {
    /// Infers the formatting from the document's `root` object.
    pub fn detect(root: &Container) -> Self {
        let first_member = root.members.first();
        let is_compact = first_member.is_some_and(|member| member.key_text.ends_with(':'));
        let indent = root
            .leading_space
            .rsplit_once('\n')
            .map_or("  ", |(_, indent)| indent);
        Self {
            indent: indent.to_owned(),
            separator_space: if is_compact { "" } else { " " },
        }
    }

    /// Sets the value at `keys`, creating intermediate objects, or removes it if `value` is `None`.
    /// `outer_prefix` is the line prefix of `container` itself.
    pub fn update(
        &self,
        container: &mut Container,
        outer_prefix: &str,
        keys: &[&str],
        value: Option<&Value>,
    ) -> Result<(), SceneError> {
        let [key, nested_keys @ ..] = keys else {
            return Ok(());
        };
        let index = find_member_index(container, key);
        if index.is_none() && !container.is_object {
            return Err(SceneError::InvalidIndex {
                key: (*key).to_owned(),
                length: container.members.len(),
            });
        }
        let member_prefix = self.get_member_prefix(container, outer_prefix);
        let old_text = index
            .map(|index| &*container.members[index].value)
            .filter(|text| *text != "null");

        let new_text = if let Some(old_text) = old_text
            && let Some(nested_key) = nested_keys.first()
        {
            let Ok(mut nested) = Container::parse(old_text) else {
                return Err(SceneError::NotAContainer {
                    key: (*key).to_owned(),
                    field: (*nested_key).to_owned(),
                });
            };
            let has_multiline_member = container
                .members
                .iter()
                .any(|member| member.value.contains('\n'));
            let is_inline = !has_multiline_member && old_text != "{}";
            let nested_prefix = if is_inline { "" } else { &member_prefix };
            self.update(&mut nested, nested_prefix, nested_keys, value)?;
            nested.to_text()
        } else if let Some(value) = value {
            let mut value = value.clone();
            for nested_key in nested_keys.iter().rev() {
                value = json!({*nested_key: value});
            }
            if should_write_inline(container, old_text) {
                self.format_value(&value, "")
            } else {
                self.format_value(&value, &member_prefix)
            }
        } else {
            container.members.retain(|member| member.key != *key);
            return Ok(());
        };
        self.set_member_text(container, outer_prefix, key, new_text);
        Ok(())
    }

    /// Sets the source text of the member `key`, appending the member if it is absent.
    pub fn set_member_text(
        &self,
        container: &mut Container,
        outer_prefix: &str,
        key: &str,
        text: String,
    ) {
        if let Some(index) = find_member_index(container, key) {
            container.members[index].value = text.into();
            return;
        }
        if container.members.is_empty() {
            container.leading_space = self.get_member_prefix(container, outer_prefix).into();
            container.trailing_space = extract_line_prefix(outer_prefix).to_owned().into();
        }
        container.members.push(Member {
            key: key.to_owned().into(),
            separator: "",
            key_text: format!("{}:{}", json!(key), self.separator_space).into(),
            value: text.into(),
        });
    }

    /// Returns the line prefix of the members of `container`.
    fn get_member_prefix(&self, container: &Container, outer_prefix: &str) -> String {
        if container.members.is_empty() {
            self.indent_prefix(extract_line_prefix(outer_prefix))
        } else {
            extract_line_prefix(&container.leading_space).to_owned()
        }
    }

    fn indent_prefix(&self, line_prefix: &str) -> String {
        if line_prefix.is_empty() {
            return String::new();
        }
        format!("{line_prefix}{}", self.indent)
    }

    /// Formats `value` for a line that starts with `line_prefix`. An array of scalars stays inline.
    fn format_value(&self, value: &Value, line_prefix: &str) -> String {
        let is_scalar = |item: &Value| !item.is_object() && !item.is_array();
        let is_scalar_array = value
            .as_array()
            .is_some_and(|items| items.iter().all(is_scalar));
        let line_prefix = if is_scalar_array { "" } else { line_prefix };
        let member_prefix = self.indent_prefix(line_prefix);
        let separator = if member_prefix.is_empty() {
            format!(",{}", self.separator_space)
        } else {
            format!(",{member_prefix}")
        };

        let mut members = Vec::new();
        match value {
            Value::Array(items) if !items.is_empty() => {
                for item in items {
                    members.push(self.format_value(item, &member_prefix));
                }
                format!("[{member_prefix}{}{line_prefix}]", members.join(&separator))
            }
            Value::Object(fields) if !fields.is_empty() => {
                for (key, field) in fields {
                    let text = self.format_value(field, &member_prefix);
                    members.push(format!("{}:{}{text}", json!(key), self.separator_space));
                }
                format!(
                    "{{{member_prefix}{}{line_prefix}}}",
                    members.join(&separator)
                )
            }
            _ => value.to_string(),
        }
    }
}

/// Returns whether the value being replaced, or else the last non-empty sibling container, is on
/// one line.
fn should_write_inline(container: &Container, old_text: Option<&str>) -> bool {
    let is_nonempty_container = |text: &str| text.len() > 2 && text.starts_with(['{', '[']);
    if let Some(old_text) = old_text
        && is_nonempty_container(old_text)
    {
        return !old_text.contains('\n');
    }
    let sibling = container
        .members
        .iter()
        .rfind(|member| is_nonempty_container(&member.value));
    sibling.is_some_and(|member| !member.value.contains('\n'))
}

fn find_member_index(container: &Container, key: &str) -> Option<usize> {
    if container.is_object {
        return container
            .members
            .iter()
            .rposition(|member| member.key == key);
    }
    key.parse()
        .ok()
        .filter(|index| *index < container.members.len())
}

/// Returns the last line break in `whitespace`, with the indentation that follows it.
fn extract_line_prefix(whitespace: &str) -> &str {
    let Some(newline) = whitespace.rfind('\n') else {
        return "";
    };
    let start = whitespace[..newline].trim_end_matches('\r').len();
    &whitespace[start..]
}
