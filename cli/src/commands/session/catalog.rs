//! The lists of commands, queries and session actions in `--help`.

use ara_proto::command::CommandSpec;
use ara_proto::schema::{self, Object};

/// Formats each entry's signature and description under `title`.
///
/// Returns nothing unless help was requested, because building every schema takes longer than a call.
pub fn format_catalog(
    title: &str,
    entries: impl Iterator<Item = (&'static str, Object)>,
) -> String {
    let is_help_option =
        |word: std::ffi::OsString| word == "-h" || word == "--help" || word == "help";
    if !std::env::args_os().any(is_help_option) {
        return String::new();
    }
    let mut text = format!("{title}:");
    for (name, schema) in entries {
        let signature = schema::format_signature(name, &schema);
        text += &format!(
            "\n  {signature}\n      {}",
            schema::get_description(&schema)
        );
    }
    text
}

pub fn format_command_catalog(title: &str, specs: &[CommandSpec]) -> String {
    format_catalog(title, specs.iter().map(|spec| (spec.name, (spec.schema)())))
}

/// Builds the schema of the arguments of `name`. It is empty for an unknown name, which parsing
/// then rejects.
pub fn build_argument_schema(name: &str, specs: &[CommandSpec]) -> Object {
    let spec = specs.iter().find(|spec| spec.name == name);
    spec.map(|spec| (spec.schema)()).unwrap_or_default()
}
