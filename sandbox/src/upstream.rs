//! The proxy through which the host itself reaches the network, as is common in companies.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use http::uri::Scheme;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

const MAX_RESPONSE_HEAD_BYTES: u64 = 64 << 10;

#[derive(Debug)]
pub struct UpstreamProxy(Matcher);

/// The upstream proxy that serves one host.
pub struct UpstreamRoute(Intercept);

#[derive(Debug, thiserror::Error)]
pub enum TunnelError {
    #[error("cannot open a tunnel through the upstream proxy")]
    Io(#[from] io::Error),
    #[error("the upstream proxy responded with {status}")]
    Rejected { status: String },
    #[error("the upstream proxy sent no HTTP response")]
    NoResponse,
}

impl UpstreamProxy {
    /// Reads `HTTPS_PROXY` and the related variables from `env`. Uses the system's settings if none is set.
    pub fn from_env(env: &BTreeMap<String, String>) -> Self {
        let get_variable = |name: &str| {
            env.get(name)
                .or_else(|| env.get(&name.to_uppercase()))
                .cloned()
        };
        let urls = ["all_proxy", "http_proxy", "https_proxy"].map(get_variable);
        if urls.iter().all(Option::is_none) {
            return Self(Matcher::from_system());
        }
        let [all_proxy, http_proxy, https_proxy] = urls.map(Option::unwrap_or_default);
        let matcher = Matcher::builder()
            .all(all_proxy)
            .http(http_proxy)
            .https(https_proxy)
            .no(get_variable("no_proxy").unwrap_or_default())
            .build_lossy();
        Self(matcher)
    }

    /// Returns the proxy for `host`, or `None` to connect directly. Only plain HTTP proxies are used.
    pub(crate) fn find_route(&self, scheme: &Scheme, host: &str) -> Option<UpstreamRoute> {
        let target: http::Uri = format!("{scheme}://{host}/").parse().ok()?;
        self.0
            .intercept(&target)
            .filter(|proxy| proxy.uri().scheme_str() == Some("http"))
            .map(UpstreamRoute)
    }
}

impl UpstreamRoute {
    pub fn address(&self) -> (&str, u16) {
        let uri = self.0.uri();
        (uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(80))
    }

    /// Returns the `Proxy-Authorization` header line, or no bytes if the proxy has no credentials.
    pub fn format_authorization_header(&self) -> Vec<u8> {
        match self.0.basic_auth() {
            Some(value) => [b"Proxy-Authorization: ", value.as_bytes(), b"\r\n"].concat(),
            None => Vec::new(),
        }
    }

    /// Sends `CONNECT` for `target`, and waits for success. The command must not get `stream` before that,
    /// because the proxy would treat its bytes as a new request for any host.
    pub fn open_tunnel(&self, mut stream: &TcpStream, target: &str) -> Result<(), TunnelError> {
        let request_head = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n");
        let authorization = self.format_authorization_header();
        stream.write_all(&[request_head.as_bytes(), &authorization, b"\r\n"].concat())?;
        // Read one byte at a time, because the bytes after the response head belong to the tunnel.
        let response_head: Vec<_> =
            BufReader::with_capacity(1, stream.take(MAX_RESPONSE_HEAD_BYTES))
                .lines()
                .take_while(|line| !line.as_ref().is_ok_and(String::is_empty))
                .collect::<io::Result<_>>()?;
        match response_head.first().and_then(|line| line.split_once(' ')) {
            Some((_, status)) if status.starts_with('2') => Ok(()),
            Some((_, status)) => Err(TunnelError::Rejected {
                status: status.to_owned(),
            }),
            None => Err(TunnelError::NoResponse),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn rejected_tunnel_is_an_error() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let env = [(
            "HTTPS_PROXY".to_owned(),
            listener.local_addr().unwrap().to_string(),
        )];
        let route = UpstreamProxy::from_env(&env.into())
            .find_route(&Scheme::HTTPS, "a.test")
            .unwrap();
        let client = TcpStream::connect(route.address()).unwrap();
        let (mut server, _) = listener.accept().unwrap();
        server
            .write_all(b"HTTP/1.1 407 Sign in\r\nConnection: keep-alive\r\n\r\n")
            .unwrap();
        let error = route.open_tunnel(&client, "a.test:443").unwrap_err();
        assert_eq!(
            error.to_string(),
            "the upstream proxy responded with 407 Sign in"
        );
    }
}
