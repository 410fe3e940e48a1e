//! Accepts Codex's WebSocket connections, and routes their requests.

use std::sync::Arc;

use ara_proto::{Code, Error, Result, ResultExt, generate_random_text};
use futures_util::{SinkExt, StreamExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server as handshake;
use tokio_tungstenite::tungstenite::http::StatusCode;
use url::Url;

use super::files;
use super::processes::Processes;
use super::rpc::{Request, Sender};
use crate::session::AgentSession;

const SEND_QUEUE_LENGTH: usize = 16;
const SESSION_ID_CHARS: usize = 20;

struct Connection {
    session: Arc<AgentSession>,
    processes: Processes,
    sender: Sender,
}

/// Serves each client that requests `url_path`, and then sets `connected`.
pub async fn serve(
    session: Arc<AgentSession>,
    mut listener: TcpListener,
    url_path: String,
    connected: watch::Sender<bool>,
) {
    loop {
        let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
        // After an error the connection closes, and Codex fails its tool calls.
        tokio::spawn(serve_connection(
            session.clone(),
            stream,
            url_path.clone(),
            connected.clone(),
        ));
    }
}

async fn serve_connection(
    session: Arc<AgentSession>,
    stream: TcpStream,
    url_path: String,
    connected: watch::Sender<bool>,
) -> Result<()> {
    const CONTEXT: &str = "the connection to Codex failed";
    stream.set_nodelay(true)?;
    let accepted = tokio_tungstenite::accept_hdr_async(stream, PathCheck(url_path)).await;
    let mut socket = accepted.with_code(Code::Io, CONTEXT)?;
    connected.send_replace(true);
    let (sender, mut outgoing) = mpsc::channel(SEND_QUEUE_LENGTH);
    let sender = Sender(sender);
    let connection = Arc::new(Connection {
        processes: Processes::new(session.clone(), sender.clone()),
        session,
        sender,
    });
    loop {
        tokio::select! {
            Some(message) = outgoing.recv() => {
                let frame = Message::text(message.to_string());
                socket.send(frame).await.with_code(Code::Io, CONTEXT)?;
            }
            frame = socket.next() => match frame.transpose().with_code(Code::Io, CONTEXT)? {
                Some(frame @ (Message::Text(_) | Message::Binary(_))) => {
                    let request = serde_json::from_slice(&frame.into_data())?;
                    tokio::spawn(connection.clone().handle_request(request));
                }
                Some(_) => {}
                None => return Ok(()),
            },
        }
    }
}

/// Rejects a handshake for any other path.
struct PathCheck(String);

impl handshake::Callback for PathCheck {
    fn on_request(
        self,
        request: &handshake::Request,
        response: handshake::Response,
    ) -> Result<handshake::Response, handshake::ErrorResponse> {
        if request.uri().path() == self.0 {
            return Ok(response);
        }
        let mut rejection = handshake::ErrorResponse::new(None);
        *rejection.status_mut() = StatusCode::FORBIDDEN;
        Err(rejection)
    }
}

impl Connection {
    async fn handle_request(self: Arc<Self>, request: Request) {
        if let Some(id) = request.id {
            let result = self.dispatch(&request.method, request.params).await;
            self.sender.send_response(id, result).await;
        }
    }

    async fn dispatch(&self, method: &str, params: Value) -> Result<Value> {
        let session = &self.session;
        match method {
            "initialize" => Ok(json!({
                "sessionId": generate_random_text(SESSION_ID_CHARS),
                "environmentInfo": self.describe_environment(),
            })),
            "environment/info" => Ok(self.describe_environment()),
            "environment/status" => Ok(json!({"status": "ready"})),
            "process/start" => self.processes.start(parse_params(params)?).await,
            "process/write" => self.processes.write(parse_params(params)?).await,
            "process/signal" | "process/terminate" => {
                Ok(self.processes.stop(parse_params(params)?))
            }
            "fs/getMetadata" => files::get_metadata(session, parse_params(params)?).await,
            "fs/canonicalize" => files::canonicalize_path(session, parse_params(params)?).await,
            "fs/readFile" => files::read_file(session, parse_params(params)?).await,
            "fs/readDirectory" => files::read_directory(session, parse_params(params)?).await,
            "fs/walk" => files::walk_directory(session, parse_params(params)?).await,
            "fs/writeFile" => files::write_file(session, parse_params(params)?).await,
            "fs/remove" => files::remove_path(session, parse_params(params)?).await,
            _ => {
                let message = format!("Ara's executor has no method `{method:.80}`");
                Err(Error::new(Code::UnknownCommand, message).with_hint("Use a shell command"))
            }
        }
    }

    /// Declares no optional capability, so Codex uses only the protocol's basic methods.
    fn describe_environment(&self) -> Value {
        json!({
            "shell": {"name": "bash", "path": "/bin/bash"},
            "cwd": Url::from_file_path(self.session.root()).ok(),
        })
    }
}

fn parse_params<T: DeserializeOwned>(params: Value) -> Result<T> {
    serde_json::from_value(params).with_code(Code::BadArguments, "unexpected request from Codex")
}
