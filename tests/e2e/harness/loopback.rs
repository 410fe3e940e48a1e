//! Loopback ports and in-process HTTP servers.

use std::fmt;
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;
use std::sync::LazyLock;

use axum::Router;
use tokio::runtime::Runtime;

/// Runs the in-process servers of all tests.
pub(super) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// Below the default ephemeral port ranges of Linux and macOS, so the kernel assigns none of these
/// to a socket that binds port 0 or that connects.
const RESERVABLE_PORTS: Range<u16> = 20_000..32_000;

/// A loopback TCP port that no other test uses until this value is dropped.
///
/// Use it for a server that must know its port before it starts, or that restarts on the same port.
pub struct ReservedPort {
    pub number: u16,
    /// The UDP port with the same number, which serves as a lock across test processes.
    _lock: UdpSocket,
}

impl ReservedPort {
    pub fn new() -> Self {
        (0..100)
            .find_map(|_| Self::try_reserve(rand::random_range(RESERVABLE_PORTS)).ok())
            .expect("no free loopback port after 100 attempts")
    }

    fn try_reserve(number: u16) -> std::io::Result<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let lock = UdpSocket::bind(address)?;
        // The probe never listens, so a copy that a concurrent fork inherits cannot block a server.
        let probe = tokio::net::TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(address)?;
        Ok(Self {
            number,
            _lock: lock,
        })
    }
}

impl fmt::Display for ReservedPort {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(formatter)
    }
}

/// Builds the HTTP client with which an in-process server forwards requests.
pub(super) fn build_forwarding_client() -> reqwest::Client {
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
        .unwrap()
}

/// Serves `router` until the test process exits, and returns its URL.
pub fn serve_router(router: Router) -> String {
    let listener = RUNTIME
        .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
        .unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    RUNTIME.spawn(axum::serve(listener, router).into_future());
    url
}

/// Starts a minimal HTTP server, and returns its address as `HOST:PORT`. `build_body` receives that
/// address and the request path.
pub fn start_web_server(build_body: impl Fn(&str, &str) -> Vec<u8> + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let server_address = address.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request_head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = request_head.first().and_then(|line| line.split(' ').nth(1));
            let body = build_body(&server_address, path.unwrap_or_default());
            let response_head = format!(
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            );
            let _ = stream.write_all(&[response_head.as_bytes(), &body].concat());
        }
    });
    address
}
