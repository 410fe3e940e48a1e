//! Parses a request to the proxy, and serializes it for the next hop.

use std::io::{self, Read};

use url::{Position, Url};

use crate::upstream::UpstreamRoute;

const MAX_HEAD_BYTES: usize = 64 << 10;
/// The headers that are not forwarded. `Max-Forwards` would make an upstream proxy echo the request, including its
/// password.
const REMOVED_HEADERS: [&str; 6] = [
    "host",
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
    "max-forwards",
];

pub struct ProxyRequest {
    pub host: String,
    pub port: u16,
    /// `None` for a `CONNECT` request.
    http_head: Option<RequestHead>,
    /// The bytes that were received after the head.
    body: Vec<u8>,
}

struct RequestHead {
    method: String,
    authority: String,
    path: String,
    minor_version: u8,
    headers: Vec<u8>,
}

impl ProxyRequest {
    pub fn is_tunnel(&self) -> bool {
        self.http_head.is_none()
    }

    /// Returns the bytes to send to the server, or to the upstream proxy of `route`, before relaying begins.
    pub fn serialize(&self, route: Option<&UpstreamRoute>) -> Vec<u8> {
        let Some(RequestHead {
            method,
            authority,
            path,
            minor_version,
            headers,
        }) = &self.http_head
        else {
            return self.body.clone();
        };
        let target = match route {
            Some(_) => format!("http://{authority}{path}"),
            None => path.clone(),
        };
        // Allow one request per connection, because the next one could be for another host.
        let mut bytes = format!(
            "{method} {target} HTTP/1.{minor_version}\r\nHost: {authority}\r\nConnection: close\r\n"
        )
        .into_bytes();
        if let Some(route) = route {
            bytes.extend(route.format_authorization_header());
        }
        bytes.extend(headers);
        bytes.extend(b"\r\n");
        bytes.extend(&self.body);
        bytes
    }
}

pub fn read_request(client: &mut impl Read) -> io::Result<ProxyRequest> {
    let mut received = Vec::new();
    loop {
        let mut chunk = [0; 4096];
        let byte_count = client.read(&mut chunk)?;
        if byte_count == 0 || received.len() > MAX_HEAD_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        received.extend(&chunk[..byte_count]);
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut head = httparse::Request::new(&mut headers);
        let status = head.parse(&received).map_err(io::Error::other)?;
        if let httparse::Status::Complete(head_length) = status {
            return parse_request(&head, &received[head_length..])
                .ok_or(io::ErrorKind::InvalidData.into());
        }
    }
}

fn parse_request(head: &httparse::Request, body: &[u8]) -> Option<ProxyRequest> {
    let method = head.method?;
    let target = head.path?;
    let url;
    let mut http_head = None;
    if method == "CONNECT" {
        url = Url::parse(&format!("https://{target}")).ok()?;
    } else {
        url = Url::parse(target).ok()?;
        http_head = Some(RequestHead {
            method: method.to_owned(),
            authority: url[Position::BeforeHost..Position::AfterPort].to_owned(),
            path: url[Position::BeforePath..Position::AfterQuery].to_owned(),
            minor_version: head.version?,
            headers: serialize_forwarded_headers(head.headers),
        });
    }
    Some(ProxyRequest {
        host: url.host_str()?.to_owned(),
        port: url.port_or_known_default()?,
        http_head,
        body: body.to_vec(),
    })
}

fn serialize_forwarded_headers(headers: &[httparse::Header]) -> Vec<u8> {
    headers
        .iter()
        .filter(|header| !REMOVED_HEADERS.contains(&header.name.to_lowercase().as_str()))
        .flat_map(|header| [header.name.as_bytes(), b": ", header.value, b"\r\n"].concat())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn url_overrides_the_host_header() {
        let input = "POST http://A.test:81/x?y HTTP/1.1\r\nHost: b.test\r\nProxy-Connection: on\r\nX: 1\r\n\r\nbody";
        let request = read_request(&mut input.as_bytes()).unwrap();
        assert_eq!(request.host, "a.test");
        assert_eq!(request.port, 81);
        let expected =
            "POST /x?y HTTP/1.1\r\nHost: a.test:81\r\nConnection: close\r\nX: 1\r\n\r\nbody";
        assert_eq!(
            String::from_utf8(request.serialize(None)).unwrap(),
            expected
        );
    }
}
