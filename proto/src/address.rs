//! The URLs of Hubs, proxies and model providers.

use url::{Host, Url};

use crate::{Code, Error, Result};

/// Parses an `http` or `https` URL.
pub fn parse_url(text: &str) -> Result<Url> {
    match Url::parse(text.trim()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => {
            let message = format!("`{text:.200}` is not an http or https URL");
            Err(Error::new(Code::BadArguments, message)
                .with_hint("Write it as https://HOST[:PORT]"))
        }
    }
}

/// Returns whether traffic to `url` stays on this machine, and so needs neither TLS nor a proxy.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}
