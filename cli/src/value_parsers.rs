//! Parsers for the values of options that several commands share.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

/// The address that the Hub of the default home listens on.
pub const DEFAULT_LISTEN_ADDRESS: &str = "127.0.0.1:7420";

/// Parses `90s`, `15m`, `30d` or a bare number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, humantime::DurationError> {
    if let Ok(seconds) = text.parse()
        && let Ok(duration) = Duration::try_from_secs_f64(seconds)
    {
        return Ok(duration);
    }
    humantime::parse_duration(text)
}

/// Parses `HOST:PORT`, preferring IPv4, or a bare port, which is on loopback.
pub fn parse_listen_address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.trim_prefix(':').parse() {
        return Ok(SocketAddr::from(([127, 0, 0, 1], port)));
    }
    text.to_socket_addrs()
        .ok()
        .and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6))
        .ok_or_else(|| format!("must be HOST:PORT, such as {DEFAULT_LISTEN_ADDRESS}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bare_number_is_a_duration_in_seconds() {
        assert_eq!(parse_duration("1.5").unwrap(), Duration::from_millis(1500));
        assert_eq!(parse_duration("2m").unwrap(), Duration::from_secs(120));
    }

    #[test]
    fn bare_port_is_on_loopback() {
        for text in ["80", ":80"] {
            assert_eq!(
                parse_listen_address(text).unwrap().to_string(),
                "127.0.0.1:80"
            );
        }
    }
}
