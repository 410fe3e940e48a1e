//! The stdio transport. rmcp drops a line that it cannot parse, and so leaves the client waiting.
//! Other languages write such JSON, for example `NaN` or a string with an unpaired surrogate.

use std::io;

use ara_proto::{Code, Error};
use bytes::Bytes;
use rmcp::RoleServer;
use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, ErrorData, JsonRpcMessage, RequestId, ServerJsonRpcMessage,
};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::{AsyncRwTransport, DEFAULT_MAX_LINE_LENGTH};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::task::JoinSet;
use tokio_util::io::StreamReader;

/// The method of the request that stands in for an unparsable line.
const UNPARSABLE_REQUEST_METHOD: &str = "ara/unparsable";

#[derive(Serialize, Deserialize)]
struct ParseFailure {
    id: Option<RequestId>,
    cause: String,
}

/// Responds to each unparsable line with a parse error, before and after the handshake.
struct ParseErrorResponder<T> {
    inner: T,
    /// Responses are sent by tasks, because `receive` can be cancelled.
    pending_responses: JoinSet<io::Result<()>>,
}

pub fn open_transport() -> impl Transport<RoleServer, Error = io::Error> + 'static {
    ParseErrorResponder {
        inner: AsyncRwTransport::<RoleServer, _, _>::new(open_stdin(), tokio::io::stdout()),
        pending_responses: JoinSet::new(),
    }
}

impl<T: Transport<RoleServer, Error = io::Error>> Transport<RoleServer> for ParseErrorResponder<T> {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.inner.send(message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            while self.pending_responses.join_next().await.is_some() {}
            let message = self.inner.receive().await?;
            let Some(response) = build_parse_error(&message) else {
                return Some(message);
            };
            self.pending_responses.spawn(self.inner.send(response));
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.inner.close().await
    }
}

/// Returns the response to `message`, if that stands in for an unparsable line.
fn build_parse_error(message: &ClientJsonRpcMessage) -> Option<ServerJsonRpcMessage> {
    let JsonRpcMessage::Request(request) = message else {
        return None;
    };
    let ClientRequest::CustomRequest(request) = &request.request else {
        return None;
    };
    if request.method != UNPARSABLE_REQUEST_METHOD {
        return None;
    }
    let ParseFailure { id, cause } = ParseFailure::deserialize(request.params.as_ref()?).ok()?;
    let message = format!("the request could not be parsed, and did not run: {cause}");
    let error = Error::new(Code::BadArguments, message).with_hint(
        "Send one JSON object per line, without `NaN` or half a surrogate pair, and nest less than 128 deep",
    );
    Some(JsonRpcMessage::error(
        ErrorData::parse_error(error.format_with_details(), None),
        id,
    ))
}

/// Returns standard input with each unparsable request replaced. A line over rmcp's length limit
/// passes through in parts, and rmcp rejects it.
fn open_stdin() -> impl AsyncRead + Unpin {
    let stdin = BufReader::new(tokio::io::stdin());
    let lines =
        futures_util::stream::try_unfold((stdin, false), async |(mut stdin, is_continuation)| {
            let mut line = Vec::new();
            (&mut stdin)
                .take(DEFAULT_MAX_LINE_LENGTH as u64)
                .read_until(b'\n', &mut line)
                .await?;
            if line.is_empty() {
                return io::Result::Ok(None);
            }
            let is_partial = line.len() == DEFAULT_MAX_LINE_LENGTH && !line.ends_with(b"\n");
            if !is_continuation && !is_partial {
                line = replace_unparsable_request(&line).unwrap_or(line);
            }
            Ok(Some((Bytes::from(line), (stdin, is_partial))))
        });
    StreamReader::new(Box::pin(lines))
}

/// If `line` is not JSON, returns the request that stands in for it.
fn replace_unparsable_request(line: &[u8]) -> Option<Vec<u8>> {
    let cause = serde_json::from_slice::<Value>(line.trim_prefix("\u{feff}".as_bytes()))
        .err()?
        .to_string();
    if line.trim_ascii().is_empty() {
        return None;
    }
    let failure = ParseFailure {
        id: find_request_id(line),
        cause,
    };
    let request =
        json!({"jsonrpc": "2.0", "id": 0, "method": UNPARSABLE_REQUEST_METHOD, "params": failure});
    Some(format!("{request}\n").into())
}

/// Finds the top-level `id` by tracking only strings and brackets, so the rest may be invalid.
fn find_request_id(line: &[u8]) -> Option<RequestId> {
    let mut depth = 0_usize;
    let mut is_in_string = false;
    let mut bytes = line.iter().enumerate();
    while let Some((offset, byte)) = bytes.next() {
        match byte {
            b'\\' if is_in_string => _ = bytes.next(),
            b'"' => {
                if !is_in_string
                    && depth == 1
                    && let Some(after_key) = line[offset..].strip_prefix(b"\"id\"")
                    && let Some(value) = after_key.trim_ascii_start().strip_prefix(b":")
                {
                    return RequestId::deserialize(&mut serde_json::Deserializer::from_slice(
                        value,
                    ))
                    .ok();
                }
                is_in_string = !is_in_string;
            }
            b'{' | b'[' if !is_in_string => depth += 1,
            b'}' | b']' if !is_in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}
