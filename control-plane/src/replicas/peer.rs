//! The HTTPS client for one other replica.

use std::time::Duration;

use ara_proto::frame::Frame;
use ara_proto::{Code, Error, Execution, Result, ResultExt};
use ara_store::{Replica, Vault};
use axum::http::HeaderMap;
use bytes::Bytes;
use reqwest::{Body, Certificate, Client};
use tokio_util::sync::CancellationToken;

use super::message::{MESSAGE_ROUTE, Message, PeerErrorResponse};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Peer {
    address: String,
    password: String,
    /// Trusts only this replica's certificate.
    client: Client,
    /// Cancelled when the replica has left or has been evicted.
    departed: CancellationToken,
}

impl Peer {
    pub(super) fn new(replica: &Replica, vault: &Vault) -> Result<Self> {
        let context = format!(
            "cannot build an HTTP client for the replica at {}",
            replica.address
        );
        Ok(Self {
            address: replica.address.clone(),
            password: vault.unseal(&replica.sealed_password)?,
            client: build_client(&replica.certificate).with_code(Code::Internal, context)?,
            departed: CancellationToken::new(),
        })
    }

    /// Fails every pending and future request to this replica.
    pub(super) fn mark_departed(&self) {
        self.departed.cancel();
    }

    pub(super) async fn send(&self, message: &Frame<Message>) -> Result<Bytes> {
        let mut body = Vec::new();
        message.encode(&mut body)?;
        self.post(MESSAGE_ROUTE, HeaderMap::new(), body.into())
            .await
    }

    /// Sends a request, and waits for as long as the replica is a member. A `HubUnreachable` error is `NotStarted`
    /// only if no connection could be made.
    pub async fn post(&self, path: &str, headers: HeaderMap, body: Body) -> Result<Bytes> {
        let request = self
            .client
            .post(format!("https://{}{path}", self.address))
            .headers(headers)
            .bearer_auth(&self.password)
            .body(body);
        let exchange = async {
            let response = request.send().await?;
            reqwest::Result::Ok((response.status(), response.bytes().await?))
        };
        let Some(result) = self.departed.run_until_cancelled(exchange).await else {
            let message = format!("the Hub's replica at {} has left the cluster", self.address);
            return Err(Error::new(Code::HubUnreachable, message)
                .with_hint("Try again")
                .with_execution(Execution::MayHaveRun));
        };
        let (status, body) = result.map_err(|cause| self.transport_error(cause))?;
        if status.is_success() {
            return Ok(body);
        }
        let PeerErrorResponse { mut error } = serde_json::from_slice(&body)?;
        if error.code == Code::HubUnreachable && error.execution == Execution::NotStarted {
            error.execution = Execution::MayHaveRun;
        }
        Err(error)
    }

    fn transport_error(&self, cause: reqwest::Error) -> Error {
        let was_sent = !cause.is_connect();
        let execution = if was_sent {
            Execution::MayHaveRun
        } else {
            Execution::NotStarted
        };
        let context = format!("cannot reach the Hub's replica at {}", self.address);
        Error::from_cause(Code::HubUnreachable, context, &cause.without_url())
            .with_hint("Give each replica a `--replica-address` that the others can reach")
            .with_details(|details| details.sent = Some(was_sent))
            .with_execution(execution)
    }
}

fn build_client(certificate_pem: &str) -> reqwest::Result<Client> {
    Client::builder()
        .no_proxy()
        .tls_certs_only([Certificate::from_pem(certificate_pem.as_bytes())?])
        .connect_timeout(CONNECT_TIMEOUT)
        .build()
}
