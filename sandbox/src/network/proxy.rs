//! An HTTP proxy that connects only to the hosts that a policy allows, and records the denied ones.

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Weak;
use std::time::Duration;

use http::StatusCode;
use http::uri::Scheme;

use super::address::{is_external, is_host_local};
use super::request::{ProxyRequest, read_request};
use super::{Loopback, relay};
use crate::error::format_with_sources;
use crate::policy::Network;
use crate::upstream::{TunnelError, UpstreamRoute};

const HEADER_READ_TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// The reason that the proxy did not connect. The command receives it as the response body.
#[derive(Debug, thiserror::Error)]
enum ProxyError {
    #[error("the sandbox does not allow this host")]
    HostNotAllowed,
    #[error("a cloud sandbox can reach the internet, but not its host or a private network")]
    NotExternal,
    #[error("the name resolves to this machine, which the sandbox does not allow")]
    ResolvesToThisHost,
    #[error("cannot resolve the host name")]
    Resolve(#[source] io::Error),
    #[error("the host name has no addresses")]
    NoAddresses,
    #[error("cannot connect")]
    Connect(#[source] io::Error),
    #[error(transparent)]
    Tunnel(#[from] TunnelError),
}

impl ProxyError {
    fn to_status_code(&self) -> StatusCode {
        match self {
            Self::HostNotAllowed | Self::NotExternal | Self::ResolvesToThisHost => {
                StatusCode::FORBIDDEN
            }
            Self::Connect(source) if source.kind() == io::ErrorKind::PermissionDenied => {
                StatusCode::FORBIDDEN
            }
            Self::Resolve(_) | Self::NoAddresses | Self::Connect(_) | Self::Tunnel(_) => {
                StatusCode::BAD_GATEWAY
            }
        }
    }
}

pub fn serve_connection(mut client: TcpStream, loopback: &Weak<Loopback>) -> io::Result<()> {
    client.set_read_timeout(Some(HEADER_READ_TIMEOUT))?;
    let request = read_request(&mut client)?;
    client.set_read_timeout(None)?;

    let loopback = loopback.upgrade().ok_or(io::ErrorKind::NotConnected)?;
    let connection = connect(&request, &loopback);
    // An open connection must not keep the loopback alive.
    drop(loopback);
    let (mut server, route) = match connection {
        Ok(connection) => connection,
        Err(error) => {
            let status = error.to_status_code();
            let body = format!("{}: {}\n", request.host, format_with_sources(&error));
            let length = body.len();
            return write!(
                client,
                "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}"
            );
        }
    };
    if request.is_tunnel() {
        client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
    }
    server.write_all(&request.serialize(route.as_ref()))?;
    relay::copy_bidirectional(&client, &server)
}

/// Checks the policy and connects. Also returns the route, if the connection is to an upstream proxy.
fn connect(
    request: &ProxyRequest,
    loopback: &Loopback,
) -> Result<(TcpStream, Option<UpstreamRoute>), ProxyError> {
    let host = request.host.as_str();
    let port = request.port;
    let is_loopback = is_loopback_host(host);
    if is_loopback {
        if let Some(server) = loopback.connect_to_own_server(port) {
            return Ok((server, None));
        }
        if loopback.is_isolated {
            return Err(ProxyError::NotExternal);
        }
    }
    if let Network::Hosts(patterns) = &*loopback.network.lock()
        && !patterns
            .iter()
            .any(|pattern| matches_host(pattern, host, port))
    {
        let denied_host = if is_loopback {
            format!("{host}:{port}")
        } else {
            host.to_owned()
        };
        loopback.record_denied_host(denied_host);
        return Err(ProxyError::HostNotAllowed);
    }
    loopback.record_allowed_request();

    // A resolution failure is not final, because an upstream proxy may be able to resolve the name.
    let mut resolution = resolve_host(host, port);
    if loopback.is_isolated {
        // Use no upstream proxy: it would resolve the name again, and could get a different address.
        let mut addresses = resolution?;
        addresses.retain(|address| is_external(address.ip()));
        if addresses.is_empty() {
            return Err(ProxyError::NotExternal);
        }
        return Ok((connect_to_any(&addresses)?, None));
    }
    // The owner of an allowed name must not be able to point it at this host's services.
    if !is_loopback
        && parse_ip_literal(host).is_none()
        && let Ok(addresses) = &mut resolution
    {
        addresses.retain(|address| !is_host_local(address.ip()));
        if addresses.is_empty() {
            return Err(ProxyError::ResolvesToThisHost);
        }
    }

    let upstream_proxy = loopback.upstream_proxy.lock().clone();
    let scheme = if request.is_tunnel() {
        Scheme::HTTPS
    } else {
        Scheme::HTTP
    };
    if !is_loopback
        && let Some(upstream_proxy) = upstream_proxy
        && let Some(route) = upstream_proxy.find_route(&scheme, host)
    {
        return Ok((connect_upstream(request, &route)?, Some(route)));
    }
    Ok((connect_to_any(&resolution?)?, None))
}

fn connect_upstream(
    request: &ProxyRequest,
    route: &UpstreamRoute,
) -> Result<TcpStream, ProxyError> {
    let (proxy_host, proxy_port) = route.address();
    let stream = connect_to_any(&resolve_host(proxy_host, proxy_port)?)?;
    if request.is_tunnel() {
        stream
            .set_read_timeout(Some(HEADER_READ_TIMEOUT))
            .map_err(TunnelError::Io)?;
        route.open_tunnel(&stream, &format!("{}:{}", request.host, request.port))?;
        stream.set_read_timeout(None).map_err(TunnelError::Io)?;
    }
    Ok(stream)
}

fn resolve_host(host: &str, port: u16) -> Result<Vec<SocketAddr>, ProxyError> {
    let addresses = (strip_brackets(host), port)
        .to_socket_addrs()
        .map_err(ProxyError::Resolve)?;
    Ok(addresses.collect())
}

/// Connects to the first of `addresses` that accepts, or returns the last error.
fn connect_to_any(addresses: &[SocketAddr]) -> Result<TcpStream, ProxyError> {
    let mut last_error = ProxyError::NoAddresses;
    for address in addresses {
        match TcpStream::connect_timeout(address, CONNECT_TIMEOUT) {
            Ok(stream) => return Ok(stream),
            Err(source) => last_error = ProxyError::Connect(source),
        }
    }
    Err(last_error)
}

/// Splits `HOST` or `HOST:PORT`. An IPv6 host must be in brackets.
pub fn split_host_port(pattern: &str) -> (&str, Option<u16>) {
    if let Some((host, port)) = pattern.rsplit_once(':')
        && let Ok(port) = port.parse()
    {
        return (host, Some(port));
    }
    (pattern, None)
}

fn matches_host(pattern: &str, host: &str, port: u16) -> bool {
    let (allowed_host, allowed_port) = split_host_port(pattern);
    allowed_host == host && allowed_port.is_none_or(|allowed_port| allowed_port == port)
}

fn strip_brackets(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

fn parse_ip_literal(host: &str) -> Option<IpAddr> {
    strip_brackets(host).parse().ok()
}

pub fn is_loopback_host(host: &str) -> bool {
    host == "localhost" || parse_ip_literal(host).is_some_and(|address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pattern_without_a_port_matches_exactly_its_host() {
        assert!(matches_host("a.test", "a.test", 443));
        assert!(matches_host("[::1]", "[::1]", 80));
        assert!(!matches_host("a.test", "b.a.test", 443));
    }

    #[test]
    fn pattern_with_a_port_matches_only_that_port() {
        assert!(matches_host("a.test:80", "a.test", 80));
        assert!(!matches_host("a.test:80", "a.test", 81));
    }
}
