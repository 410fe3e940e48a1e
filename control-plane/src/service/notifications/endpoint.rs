//! A webhook's URL and key: which addresses it may have, and how a request to it is signed.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use ara_proto::{Code, Error, Result, ResultExt, Timestamp, generate_random_text, is_loopback};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use url::{Host, Url};

const MAX_URL_BYTES: usize = 2048;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub enum AddressPolicy {
    Any,
    /// Only https to the internet, so that a member cannot reach the Hub's own network through it.
    PublicOnly,
}

#[derive(Serialize, Deserialize)]
pub struct Endpoint {
    pub url: String,
    key: String,
}

pub struct WebhookRequest {
    /// The same in every attempt, so that a receiver can discard a duplicate.
    pub id: String,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl Endpoint {
    /// Validates `url`, and generates a key for it.
    pub async fn create(url: &str, policy: AddressPolicy) -> Result<Self> {
        let endpoint = Self {
            url: url.trim().to_owned(),
            key: generate_random_text(48),
        };
        let url = endpoint.parse_url()?;
        if policy == AddressPolicy::PublicOnly {
            resolve_public_addresses(&url).await?;
        }
        Ok(endpoint)
    }

    fn parse_url(&self) -> Result<Url> {
        match Url::parse(&self.url) {
            Ok(url)
                if matches!(url.scheme(), "http" | "https") && self.url.len() <= MAX_URL_BYTES =>
            {
                Ok(url)
            }
            _ => {
                let message =
                    format!("`url` must be an http or https URL of at most {MAX_URL_BYTES} bytes");
                Err(Error::new(Code::BadArguments, message).at_parameter("url"))
            }
        }
    }

    pub fn format_origin(&self) -> Result<String> {
        Ok(self.parse_url()?.origin().ascii_serialization())
    }

    /// Formats the key as the Standard Webhooks specification does.
    pub fn format_secret(&self) -> String {
        format!("whsec_{}", BASE64_STANDARD.encode(&self.key))
    }

    /// Sends `request`, and fails unless the status is 2xx. No error contains the URL's path.
    pub async fn post(
        &self,
        policy: AddressPolicy,
        request: WebhookRequest,
        now: Timestamp,
    ) -> Result<()> {
        let url = self.parse_url()?;
        let origin = self.format_origin()?;
        let WebhookRequest { id, headers, body } = request;
        let timestamp = now.as_second();
        let signature = self.compute_signature(&format!("{id}.{timestamp}.{body}"))?;
        let mut builder = build_client(&url, policy)
            .await?
            .post(url)
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp)
            .header("webhook-signature", format!("v1,{signature}"));
        for (name, value) in headers {
            builder = builder.header(name, value);
        }
        let response = builder
            .body(body)
            .send()
            .await
            .map_err(reqwest::Error::without_url);
        let status = response
            .with_code(Code::WebhookFailed, format!("cannot reach {origin}"))?
            .status();
        if !status.is_success() {
            return Err(Error::new(
                Code::WebhookFailed,
                format!("{origin} responded with HTTP {status}"),
            ));
        }
        Ok(())
    }

    fn compute_signature(&self, content: &str) -> Result<String> {
        let mut mac = Hmac::<Sha256>::new_from_slice(self.key.as_bytes())
            .with_code(Code::Internal, "invalid HMAC key")?;
        mac.update(content.as_bytes());
        Ok(BASE64_STANDARD.encode(mac.finalize().into_bytes()))
    }
}

/// Builds a client that follows no redirect. Under `PublicOnly` it connects only to the addresses
/// that were checked, so neither a second DNS response nor a proxy can lead it elsewhere.
async fn build_client(url: &Url, policy: AddressPolicy) -> Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(REQUEST_TIMEOUT);
    if policy == AddressPolicy::PublicOnly {
        let addresses = resolve_public_addresses(url).await?;
        builder = builder
            .no_proxy()
            .resolve_to_addrs(url.host_str().unwrap_or_default(), &addresses);
    } else if is_loopback(url) {
        builder = builder.no_proxy();
    }
    builder
        .build()
        .with_code(Code::Internal, "cannot build the HTTP client")
}

/// Resolves `url`, and fails unless it uses https and all of its addresses are public.
async fn resolve_public_addresses(url: &Url) -> Result<Vec<SocketAddr>> {
    let build_error = || {
        Error::new(
            Code::Forbidden,
            "only an admin's webhook may use http, or a private address",
        )
        .with_hint("Give a public https address")
    };
    let port = url.port_or_known_default().unwrap_or_default();
    let addresses: Vec<SocketAddr> = match url.host() {
        _ if url.scheme() != "https" => return Err(build_error()),
        Some(Host::Ipv4(address)) => vec![(address, port).into()],
        Some(Host::Ipv6(address)) => vec![(address, port).into()],
        // A name that does not resolve gets the same error, which reveals nothing about private names.
        Some(Host::Domain(name)) => tokio::net::lookup_host((name, port))
            .await
            .map_or_default(Iterator::collect),
        None => Vec::new(),
    };
    if addresses.is_empty()
        || !addresses
            .iter()
            .all(|address| is_public_address(address.ip()))
    {
        return Err(
            build_error().with_hint("Give an https address whose name resolves on the internet")
        );
    }
    Ok(addresses)
}

fn is_public_address(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_ipv4_address(address),
        // Global unicast, without the ranges for protocols (Teredo among them), 6to4 and documentation.
        IpAddr::V6(address) => match address.segments() {
            [0x2001, 0..0x200 | 0xdb8, ..] | [0x2002 | 0x3fff, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

fn is_public_ipv4_address(address: Ipv4Addr) -> bool {
    // "This network", shared address space, protocol assignments, benchmarking, multicast and reserved.
    let is_special = matches!(
        address.octets(),
        [0, ..] | [100, 64..128, ..] | [192, 0, 0, _] | [198, 18 | 19, ..] | [224..=255, ..]
    );
    !(is_special
        || address.is_private()
        || address.is_loopback()
        || address.is_link_local()
        || address.is_documentation())
}

#[cfg(test)]
mod tests {
    use super::is_public_address;

    #[test]
    fn only_global_unicast_addresses_are_public() {
        let private = "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.0.1 169.254.0.1 100.64.0.1 224.0.0.1 \
                       ::1 :: fd00::1 fe80::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::";
        for address in private.split(' ') {
            assert!(!is_public_address(address.parse().unwrap()), "{address}");
        }
        for address in ["100.128.0.1", "172.32.0.1", "2600::1"] {
            assert!(is_public_address(address.parse().unwrap()), "{address}");
        }
    }
}
