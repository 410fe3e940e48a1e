//! The envelope of the executor protocol, which is JSON-RPC without the `jsonrpc` field.

use std::path::PathBuf;

use ara_proto::{Code, Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use url::Url;

use crate::session::format_error;

const METHOD_NOT_FOUND: i64 = -32601;
const INTERNAL_ERROR: i64 = -32603;
const FILE_NOT_FOUND: i64 = -32004;

#[derive(Deserialize)]
pub struct Request {
    /// Absent in a notification.
    pub id: Option<Value>,
    pub method: String,
    #[serde(default)]
    pub params: Value,
}

/// Queues messages for one connection. Once it has closed, they are discarded.
#[derive(Clone)]
pub struct Sender(pub mpsc::Sender<Value>);

impl Sender {
    pub async fn send_response(&self, id: Value, result: Result<Value>) {
        let message = match result {
            Ok(result) => json!({"id": id, "result": result}),
            Err(error) => {
                let code = match error.code {
                    Code::UnknownCommand => METHOD_NOT_FOUND,
                    Code::NoSuchFile => FILE_NOT_FOUND,
                    _ => INTERNAL_ERROR,
                };
                json!({"id": id, "error": {"code": code, "message": format_error(&error)}})
            }
        };
        let _ = self.0.send(message).await;
    }

    pub async fn send_notification(&self, method: &str, params: Value) {
        let _ = self
            .0
            .send(json!({"method": method, "params": params}))
            .await;
    }

    pub async fn wait_until_closed(&self) {
        self.0.closed().await;
    }
}

pub fn parse_file_url(url: &Url) -> Result<PathBuf> {
    url.to_file_path()
        .map_err(|()| Error::new(Code::BadArguments, format!("`{url}` is not a file URL")))
}
