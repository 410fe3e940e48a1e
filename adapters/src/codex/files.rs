//! The executor's `fs/*` methods, served by the worker.

use ara_proto::command::file::{self, EntryKind};
use ara_proto::{Code, Error, Result, limits};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::rpc::parse_file_url;
use crate::session::AgentSession;

/// The limit of one `file.read`.
const MAX_READ_BYTES: usize = 16 * limits::MIB;

#[derive(Deserialize)]
pub struct PathParams {
    path: Url,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WriteParams {
    path: Url,
    data_base64: String,
}

#[derive(Deserialize)]
pub struct RemoveParams {
    path: Url,
    recursive: Option<bool>,
}

#[derive(Deserialize)]
pub struct WalkParams {
    path: Url,
    options: WalkOptions,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WalkOptions {
    max_depth: usize,
    max_entries: usize,
}

enum PathKind {
    File { size: u64 },
    Directory,
}

fn resolve_url(session: &AgentSession, url: &Url) -> Result<String> {
    Ok(session.to_project_path(&parse_file_url(url)?))
}

async fn read_bytes(session: &AgentSession, url: &Url, limit: usize) -> Result<file::ReadResult> {
    let query = file::Read {
        path: resolve_url(session, url)?,
        limit: Some(limit as u64),
        ..file::Read::default()
    };
    session.query(query).await
}

/// A path that the session may not read does not exist: Codex probes each ancestor of the project.
async fn get_path_kind(session: &AgentSession, url: &Url) -> Result<PathKind> {
    if session.root().starts_with(parse_file_url(url)?) {
        return Ok(PathKind::Directory);
    }
    match read_bytes(session, url, 1).await {
        Ok(result) => Ok(PathKind::File { size: result.size }),
        Err(error) => match error.code {
            Code::WrongKindOfPath => Ok(PathKind::Directory),
            Code::OutsideProject | Code::MissingScope | Code::ProtectedPath => Err(Error {
                code: Code::NoSuchFile,
                ..error
            }),
            _ => Err(error),
        },
    }
}

pub async fn get_metadata(session: &AgentSession, params: PathParams) -> Result<Value> {
    let (is_file, size) = match get_path_kind(session, &params.path).await? {
        PathKind::File { size } => (true, size),
        PathKind::Directory => (false, 0),
    };
    Ok(json!({
        "isFile": is_file, "isDirectory": !is_file, "isSymlink": false,
        "size": size, "createdAtMs": 0, "modifiedAtMs": 0,
    }))
}

/// Returns an existing path unchanged. The worker resolves its links on each use.
pub async fn canonicalize_path(session: &AgentSession, params: PathParams) -> Result<Value> {
    get_path_kind(session, &params.path).await?;
    Ok(json!({"path": params.path}))
}

pub async fn read_file(session: &AgentSession, params: PathParams) -> Result<Value> {
    let result = read_bytes(session, &params.path, MAX_READ_BYTES).await?;
    // `apply_patch` writes back what it has read, so the content must be exact.
    if result.truncated {
        let message = format!(
            "the file is larger than {} MiB",
            MAX_READ_BYTES / limits::MIB
        );
        return Err(Error::new(Code::TooLarge, message).with_hint("Use a shell command"));
    }
    if result.masked {
        return Err(Error::new(Code::Forbidden, "the file contains a secret")
            .with_hint("Use a shell command, whose output is masked"));
    }
    let encode_content = || BASE64_STANDARD.encode(result.content.unwrap_or_default());
    Ok(json!({"dataBase64": result.base64.unwrap_or_else(encode_content)}))
}

pub async fn write_file(session: &AgentSession, params: WriteParams) -> Result<Value> {
    let write = file::Write {
        path: resolve_url(session, &params.path)?,
        content: None,
        base64: Some(params.data_base64),
    };
    session.apply(write).await?;
    Ok(json!({}))
}

pub async fn remove_path(session: &AgentSession, params: RemoveParams) -> Result<Value> {
    if params.recursive == Some(false)
        && let Ok(PathKind::Directory) = get_path_kind(session, &params.path).await
    {
        let message = "`path` is a directory, and `recursive` is false";
        return Err(Error::new(Code::WrongKindOfPath, message));
    }
    let path = resolve_url(session, &params.path)?;
    session.apply(file::Delete { path }).await?;
    Ok(json!({}))
}

pub async fn read_directory(session: &AgentSession, params: PathParams) -> Result<Value> {
    let mut query = file::List {
        path: Some(resolve_url(session, &params.path)?),
        depth: Some(1),
        ..file::List::default()
    };
    let mut entries = Vec::new();
    loop {
        let page: file::ListResult = session.query(query.clone()).await?;
        entries.extend(page.files.iter().map(|entry| {
            json!({
                "fileName": entry.path.trim_suffix("/").rsplit('/').next(),
                "isDirectory": entry.kind == EntryKind::Directory,
                "isFile": entry.kind == EntryKind::File,
            })
        }));
        if page.cursor.is_none() {
            return Ok(json!({"entries": entries}));
        }
        query.cursor = page.cursor;
    }
}

/// Lists the files below a directory, in which Codex looks for skills.
pub async fn walk_directory(session: &AgentSession, params: WalkParams) -> Result<Value> {
    let query = file::List {
        path: Some(resolve_url(session, &params.path)?),
        depth: Some(params.options.max_depth.saturating_add(1)),
        limit: Some(params.options.max_entries),
        ..file::List::default()
    };
    let page: file::ListResult = session.query(query).await?;
    let files = page
        .files
        .iter()
        .filter(|entry| entry.kind != EntryKind::Directory);
    let entries: Vec<_> = files
        .filter_map(|entry| Url::from_file_path(session.root().join(&entry.path)).ok())
        .map(|url| json!({"path": url, "kind": "file"}))
        .collect();
    Ok(json!({"entries": entries, "errors": [], "truncated": page.truncated}))
}
