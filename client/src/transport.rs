//! The HTTP connection pool for one Hub.

use std::path::Path;
use std::time::Duration;

use ara_proto::method::admin::{IssuedToken, TerminalSignIn};
use ara_proto::{Error, ErrorResponse, Result};
use bytes::Bytes;
use reqwest::{Certificate, Proxy, RequestBuilder, StatusCode};
use url::Url;

use crate::config::ConnectionConfig;
use crate::error::ClientError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a pending call checks that the Hub still responds.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Transport {
    config: ConnectionConfig,
    http_client: reqwest::Client,
}

impl Transport {
    pub fn new(config: ConnectionConfig) -> Result<Self> {
        let http_client = build_http_client(&config)?;
        Ok(Self {
            config,
            http_client,
        })
    }

    pub fn config(&self) -> &ConnectionConfig {
        &self.config
    }

    /// Checks that a Hub responds at the configured URL and can reach its database.
    pub async fn check_ready(&self) -> Result<()> {
        let request = self.http_client.get(self.build_url("readyz"));
        self.send(request.timeout(CONNECT_TIMEOUT)).await?;
        Ok(())
    }

    /// Requests the token for `sign_in`. Returns `None` until a user approves the terminal in a browser.
    pub async fn poll_sign_in(&self, sign_in: &TerminalSignIn) -> Result<Option<IssuedToken>> {
        let request = self.build_post(self.build_url("v1/signin")).json(sign_in);
        Ok(serde_json::from_slice(&self.send(request).await?)?)
    }

    pub(crate) fn build_url(&self, route: &str) -> Url {
        let base_path = self.config.url.path().trim_end_matches('/');
        let mut url = self.config.url.clone();
        url.set_path(&format!("{base_path}/{route}"));
        url
    }

    pub(crate) fn build_post(&self, url: Url) -> RequestBuilder {
        self.http_client.post(url)
    }

    /// Sends `request` once, and returns the body of a successful response.
    pub(crate) async fn send(&self, request: RequestBuilder) -> Result<Bytes> {
        let to_client_error = |source: reqwest::Error| ClientError::Unreachable {
            config: Box::new(self.config.clone()),
            source: source.without_url(),
        };
        let response = request.send().await.map_err(to_client_error)?;
        let status = response.status();
        let body = response.bytes().await.map_err(to_client_error)?;
        if !status.is_success() {
            return Err(self.parse_error_response(status, &body));
        }
        Ok(body)
    }

    /// Like [`Self::send`], for a request that may take any time. Fails if the Hub stops responding to health checks.
    pub(crate) async fn send_while_responsive(&self, request: RequestBuilder) -> Result<Bytes> {
        tokio::select! {
            biased;
            result = self.send(request) => result,
            () = self.wait_until_unresponsive() => {
                let address = self.config.address().to_owned();
                Err(ClientError::Unresponsive { address, timeout: PROBE_TIMEOUT }.into())
            }
        }
    }

    /// Only a timeout counts: a Hub that is draining refuses new connections, and still completes its calls.
    async fn wait_until_unresponsive(&self) {
        loop {
            tokio::time::sleep(PROBE_INTERVAL).await;
            let probe = self.http_client.get(self.build_url("healthz")).send();
            match tokio::time::timeout(PROBE_TIMEOUT, probe).await {
                Ok(Err(error)) if error.is_timeout() => return,
                Ok(_) => {}
                Err(_) => return,
            }
        }
    }

    fn parse_error_response(&self, status: StatusCode, body: &[u8]) -> Error {
        if let Ok(ErrorResponse { error }) = serde_json::from_slice(body) {
            return error;
        }
        let address = self.config.address().to_owned();
        ClientError::UnexpectedResponse { address, status }.into()
    }
}

fn build_http_client(config: &ConnectionConfig) -> Result<reqwest::Client, ClientError> {
    if config.is_plain_http() && !config.is_loopback() && !config.allow_http {
        let address = config.address().to_owned();
        return Err(ClientError::UnencryptedUrl { address });
    }
    let mut builder = reqwest::Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(format!("ara/{}", ara_proto::VERSION));
    if let Some(proxy_url) = &config.proxy {
        builder = builder.proxy(Proxy::all(proxy_url.clone()).map_err(ClientError::InvalidProxy)?);
    } else if config.is_loopback() {
        builder = builder.no_proxy();
    }
    if let Some(path) = &config.ca {
        builder = builder.tls_certs_merge(read_ca_certificates(path)?);
    } else if config.is_plain_http() && config.is_loopback() && config.proxy.is_none() {
        // Loading the system's CA certificates would take longer than the rest of a CLI call.
        builder = builder.tls_certs_only([]);
    }
    builder.build().map_err(ClientError::BuildHttpClient)
}

fn read_ca_certificates(path: &Path) -> Result<Vec<Certificate>, ClientError> {
    let pem = std::fs::read(path).map_err(|source| ClientError::ReadCaFile {
        path: path.to_owned(),
        source,
    })?;
    Certificate::from_pem_bundle(&pem).map_err(|source| ClientError::ParseCaFile {
        path: path.to_owned(),
        source,
    })
}

#[cfg(test)]
mod tests {
    use ara_proto::{Code, Execution};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    fn build_transport(url: &str) -> Result<Transport> {
        Transport::new(ConnectionConfig::direct(url.parse().unwrap()))
    }

    /// Returns the error of a request to a loopback server that sends `response` and closes the connection.
    async fn get_error_for_response(response: &[u8]) -> Error {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let transport =
            build_transport(&format!("http://{}", listener.local_addr().unwrap())).unwrap();
        let server = async {
            let (mut stream, _) = listener.accept().await.unwrap();
            let mut request = Vec::new();
            while !request.ends_with(b"\r\n\r\n") {
                request.push(stream.read_u8().await.unwrap());
            }
            stream.write_all(response).await.unwrap();
        };
        let (result, ()) = tokio::join!(transport.check_ready(), server);
        result.unwrap_err()
    }

    #[tokio::test]
    async fn refused_connection_did_not_start() {
        // A bound socket that does not listen reserves the port and refuses connections.
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let transport =
            build_transport(&format!("http://{}", socket.local_addr().unwrap())).unwrap();
        let error = transport.check_ready().await.unwrap_err();
        assert_eq!(error.code, Code::HubUnreachable);
        assert_eq!(error.execution, Execution::NotStarted);
        assert_eq!(error.details.sent, Some(false));
    }

    #[tokio::test]
    async fn connection_closed_without_a_response_may_have_run() {
        let error = get_error_for_response(b"").await;
        assert_eq!(error.code, Code::HubUnreachable);
        assert_eq!(error.execution, Execution::MayHaveRun);
        assert_eq!(error.details.sent, Some(true));
    }

    #[tokio::test]
    async fn gateway_error_may_have_run() {
        let error = get_error_for_response(b"HTTP/1.1 502 Bad Gateway\r\n\r\n").await;
        assert_eq!(error.code, Code::HubUnreachable);
        assert_eq!(error.execution, Execution::MayHaveRun);
        assert_eq!(error.details.status, Some(502));
    }

    #[tokio::test]
    async fn request_over_the_proxy_limit_did_not_start() {
        let error = get_error_for_response(b"HTTP/1.1 413 Payload Too Large\r\n\r\n").await;
        assert_eq!(error.code, Code::TooLarge);
        assert_eq!(error.execution, Execution::NotStarted);
        assert_eq!(error.details.status, Some(413));
    }

    #[tokio::test]
    async fn tls_alert_for_a_plain_request_suggests_https() {
        let error = get_error_for_response(b"\x15\x03\x03\x00\x02\x02\x32").await;
        assert_eq!(error.code, Code::HubUnreachable);
        assert_eq!(error.hint.to_string(), "Try https:// in place of http://");
    }

    #[test]
    fn plain_http_to_a_remote_host_is_rejected() {
        let error = build_transport("http://hub.test").err().unwrap();
        assert_eq!(error.code, Code::NeedsTls);
    }
}
