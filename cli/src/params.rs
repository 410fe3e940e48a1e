//! `-p key=value` and `--args`, as one JSON object.

use std::io::Read;

use ara_proto::decode::{decode_params, parse_json};
use ara_proto::schema::{self, Object};
use ara_proto::{Code, Error, Result, ResultExt, limits};
use clap::Args;
use serde_json::Value;

#[derive(Args)]
pub struct Params {
    /// One argument, typed by its schema. A list is JSON or comma-separated; `env.NAME=x` sets one key of an object
    #[arg(
        short = 'p',
        long = "param",
        value_name = "KEY=VALUE",
        allow_hyphen_values = true
    )]
    pairs: Vec<String>,
    /// All arguments as JSON; `@FILE` reads them from a file, `@-` from standard input
    #[arg(long, value_name = "JSON|@FILE")]
    args: Option<String>,
    /// What this is for. Required of agents
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub why: Option<String>,
    #[arg(hide = true, value_name = "ARGUMENT", value_parser = reject_positional)]
    _positional: Option<String>,
}

/// Rejects a positional argument, with a more helpful message than clap's.
fn reject_positional(_: &str) -> Result<String, &'static str> {
    Err("give each argument by name, as in `-p command='ls -l'` or `-p path=README.md`")
}

/// Reads the file at `path` or, for `-`, standard input, up to the size limit of a request.
pub fn read_input(path: &str) -> Result<Vec<u8>> {
    let max_bytes = limits::MAX_REQUEST_BYTES as u64 + 1;
    let mut bytes = Vec::new();
    let result = match path {
        "-" => std::io::stdin().take(max_bytes).read_to_end(&mut bytes),
        _ => {
            std::fs::File::open(path).and_then(|file| file.take(max_bytes).read_to_end(&mut bytes))
        }
    };
    result.with_code(Code::BadArguments, format!("cannot read {path}"))?;
    limits::check_request_size(bytes.len())?;
    Ok(bytes)
}

/// Like [`read_input`], but returns text without its byte order mark.
pub fn read_text(path: &str) -> Result<String> {
    let text = String::from_utf8(read_input(path)?)
        .with_code(Code::BadArguments, format!("{path} is not UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

impl Params {
    /// Merges `--args` and each `-p` into one object, with the types that `schema` gives.
    pub fn read_object(&self, schema: &Object) -> Result<Object> {
        let mut object: Object =
            decode_params(self.parse_args()?).map_err(|error| error.at("--args"))?;
        for pair in &self.pairs {
            let Some((key, text)) = pair.split_once('=') else {
                let message = format!("`-p` must be KEY=VALUE, got `{pair}`");
                return Err(Error::new(Code::BadArguments, message).at("-p"));
            };
            insert_pair(&mut object, schema, key, text);
        }
        Ok(object)
    }

    fn parse_args(&self) -> Result<Value> {
        let Some(args) = &self.args else {
            return Ok(Value::Null);
        };
        match args.strip_prefix('@') {
            Some(path) => parse_json(&read_input(path)?, path),
            None => parse_json(args.as_bytes(), "`--args`"),
        }
    }
}

/// Sets `key` in `object`. `NAME.KEY` sets one key of an object field, and a repeated key of an
/// array field appends to it.
fn insert_pair(object: &mut Object, schema: &Object, key: &str, text: &str) {
    let field = schema::list_fields(schema).find(|field| Some(field.name) == key.split('.').next());
    if let Some(field) = &field
        && field.json_type() == "object"
        && let Some((name, inner_key)) = key.split_once('.')
    {
        let value_type = field.schema["additionalProperties"]["type"].as_str();
        let inner_object = object.entry(name).or_insert(Value::Null);
        if !inner_object.is_object() {
            *inner_object = Object::new().into();
        }
        inner_object[inner_key] = parse_value(text, value_type.unwrap_or("any"));
        return;
    }
    let json_type = field.as_ref().map_or("any", |field| field.json_type());
    match (object.get_mut(key), parse_value(text, json_type)) {
        (Some(Value::Array(items)), Value::Array(new_items)) => items.extend(new_items),
        (_, value) => {
            object.insert(key.to_owned(), value);
        }
    }
}

/// Parses `text` as `json_type`. An invalid value stays a string, which decoding then rejects.
fn parse_value(text: &str, json_type: &str) -> Value {
    match (json_type, serde_json::from_str(text)) {
        ("string", _) => text.into(),
        ("array", Ok(list @ Value::Array(_))) => list,
        ("array", _) if !text.starts_with('[') => text
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .collect(),
        (_, parsed) => parsed.unwrap_or_else(|_| text.into()),
    }
}
