//! The authentication of device requests: one fixed profile of HTTP Message Signatures (RFC 9421) with
//! Ed25519, over a `Content-Digest` (RFC 9530).

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use sfv::{Dictionary, ListEntry, Parser};
use sha2::{Digest, Sha256};

use crate::{Code, Error, ParseError, Result, Timestamp, generate_random_text};

const LABEL: &str = "ara";
const MAX_NONCE_BYTES: usize = 64;

/// The largest accepted difference between a signature's time and the Hub's.
pub const MAX_SKEW_SECONDS: u64 = 120;

/// The private half of a device's key.
#[derive(Clone)]
pub struct SecretKey(SigningKey);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey(VerifyingKey);

/// The parts of a request that a signature covers, besides its body.
pub struct SignedComponents<'a> {
    pub method: &'a str,
    /// The host, and the port unless it is the scheme's default.
    pub authority: &'a str,
    pub path: &'a str,
    pub query: Option<&'a str>,
}

/// The values of the three headers that authenticate a request.
#[derive(Clone, Debug)]
pub struct SignatureHeaders {
    pub content_digest: String,
    pub signature_input: String,
    pub signature: String,
}

/// The parameters of a signature. They are untrusted until [`SignatureHeaders::verify`] succeeds.
#[derive(Debug)]
pub struct SignatureParams {
    pub key_id: String,
    pub created: i64,
    pub nonce: String,
}

impl SecretKey {
    pub fn generate() -> Self {
        Self(SigningKey::from_bytes(&rand::random()))
    }

    pub fn public_key(&self) -> PublicKey {
        PublicKey(self.0.verifying_key())
    }

    pub fn sign(
        &self,
        key_id: &str,
        now: Timestamp,
        components: &SignedComponents,
        body: &[u8],
    ) -> SignatureHeaders {
        let params = SignatureParams {
            key_id: key_id.to_owned(),
            created: now.as_second(),
            nonce: generate_random_text(20),
        };
        let content_digest = compute_content_digest(body);
        let base = build_signature_base(components, &content_digest, &params);
        let signature = BASE64_STANDARD.encode(self.0.sign(base.as_bytes()).to_bytes());
        SignatureHeaders {
            content_digest,
            signature_input: format!("{LABEL}={}", params.serialize()),
            signature: format!("{LABEL}=:{signature}:"),
        }
    }
}

impl SignatureParams {
    /// Parses a `Signature-Input` header, without checking which components it covers.
    fn parse(header: &str) -> Option<Self> {
        let ListEntry::InnerList(list) = parse_labelled_member(header)? else {
            return None;
        };
        let get_string = |name: &str| Some(list.params.get(name)?.as_string()?.as_str().to_owned());
        Some(Self {
            key_id: get_string("keyid")?,
            created: list.params.get("created")?.as_integer()?.into(),
            nonce: get_string("nonce")?,
        })
    }

    fn serialize(&self) -> String {
        let components = r#"("@method" "@authority" "@path" "@query" "content-digest")"#;
        format!(
            r#"{components};created={};keyid="{}";nonce="{}""#,
            self.created, self.key_id, self.nonce
        )
    }

    /// Fails if `created` is more than [`MAX_SKEW_SECONDS`] from `now`. The error carries `now`.
    pub fn check_time(&self, now: Timestamp) -> Result<()> {
        let skew_seconds = now.as_second().abs_diff(self.created);
        if skew_seconds <= MAX_SKEW_SECONDS {
            return Ok(());
        }
        let message = format!("the device's clock is {skew_seconds} s off");
        Err(Error::new(Code::ClockSkew, message).with_details(|details| details.now = Some(now)))
    }
}

impl SignatureHeaders {
    pub const NAMES: [&str; 3] = ["content-digest", "signature-input", "signature"];

    /// Parses `Signature-Input`. Anything but Ara's exact profile is rejected, so that a signature
    /// can never cover fewer components.
    pub fn parse_params(&self) -> Result<SignatureParams> {
        if let Some(params) = SignatureParams::parse(&self.signature_input)
            && params.nonce.len() <= MAX_NONCE_BYTES
            && self.signature_input == format!("{LABEL}={}", params.serialize())
        {
            return Ok(params);
        }
        Err(signature_error(
            "`Signature-Input` is missing, or does not match the profile of Ara's devices",
        ))
    }

    /// Verifies the headers alone, so that a forgery is rejected before its body is read.
    pub fn verify(
        &self,
        params: &SignatureParams,
        key: &PublicKey,
        components: &SignedComponents,
    ) -> Result<()> {
        let base = build_signature_base(components, &self.content_digest, params);
        match self.parse_signature() {
            Some(signature) if key.0.verify_strict(base.as_bytes(), &signature).is_ok() => Ok(()),
            _ => Err(signature_error("the signature does not match the request")),
        }
    }

    pub fn verify_body(&self, body: &[u8]) -> Result<()> {
        if self.content_digest != compute_content_digest(body) {
            return Err(signature_error("the body does not match `Content-Digest`"));
        }
        Ok(())
    }

    fn parse_signature(&self) -> Option<Signature> {
        let ListEntry::Item(item) = parse_labelled_member(&self.signature)? else {
            return None;
        };
        Signature::from_slice(item.bare_item.as_byte_sequence()?).ok()
    }
}

pub fn signature_error(message: impl Into<String>) -> Error {
    Error::new(Code::BadSignature, message)
}

/// Parses `header` as a structured dictionary, and returns its member named [`LABEL`].
fn parse_labelled_member(header: &str) -> Option<ListEntry> {
    let mut dictionary = Parser::new(header).parse::<Dictionary>().ok()?;
    dictionary.swap_remove(LABEL)
}

fn compute_content_digest(body: &[u8]) -> String {
    format!("sha-256=:{}:", BASE64_STANDARD.encode(Sha256::digest(body)))
}

fn build_signature_base(
    components: &SignedComponents,
    content_digest: &str,
    params: &SignatureParams,
) -> String {
    format!(
        "\"@method\": {}\n\"@authority\": {}\n\"@path\": {}\n\"@query\": ?{}\n\
         \"content-digest\": {content_digest}\n\"@signature-params\": {}",
        components.method,
        components.authority.to_ascii_lowercase(),
        components.path,
        components.query.unwrap_or_default(),
        params.serialize(),
    )
}

fn decode_key(text: &str) -> Result<[u8; 32], ParseError> {
    let bytes = BASE64_STANDARD.decode(text).unwrap_or_default();
    bytes
        .try_into()
        .map_err(|_| ParseError::malformed("a key must be 32 bytes in base64"))
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64_STANDARD.encode(self.0))
    }
}

impl FromStr for PublicKey {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        VerifyingKey::from_bytes(&decode_key(text)?)
            .map(Self)
            .map_err(|_| ParseError::malformed("the key is not a valid Ed25519 public key"))
    }
}

serialize_as_string!(PublicKey, { "type": "string" });

// No `Display`, so that it cannot be logged by accident.
impl serde::Serialize for SecretKey {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(self.0.as_bytes()))
    }
}

impl<'de> serde::Deserialize<'de> for SecretKey {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes =
            decode_key(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)?;
        Ok(Self(SigningKey::from_bytes(&bytes)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REQUEST: SignedComponents = SignedComponents {
        method: "POST",
        authority: "hub.test",
        path: "/v1/device/hello",
        query: None,
    };

    fn verify_request(
        headers: &SignatureHeaders,
        key: &SecretKey,
        request: &SignedComponents,
    ) -> Result<()> {
        headers.verify(&headers.parse_params()?, &key.public_key(), request)
    }

    #[test]
    fn content_digest_matches_the_example_in_rfc_9530() {
        assert_eq!(
            compute_content_digest(br#"{"hello": "world"}"#),
            "sha-256=:X48E9qOokqqrvdts8nOJRJN3OWDUoyWxBf7kbu9DBPE=:"
        );
    }

    #[test]
    fn altering_any_signed_component_fails_verification() {
        let key = SecretKey::generate();
        let headers = key.sign("dev_1", Timestamp::now(), &REQUEST, b"body");
        verify_request(&headers, &key, &REQUEST).unwrap();
        headers.verify_body(b"body").unwrap();

        assert!(headers.verify_body(b"Body").is_err());
        assert!(verify_request(&headers, &SecretKey::generate(), &REQUEST).is_err());
        for altered in [
            SignedComponents {
                method: "PUT",
                ..REQUEST
            },
            SignedComponents {
                authority: "other.test",
                ..REQUEST
            },
            SignedComponents {
                path: "/v1/device/rotate",
                ..REQUEST
            },
            SignedComponents {
                query: Some("a"),
                ..REQUEST
            },
        ] {
            assert!(verify_request(&headers, &key, &altered).is_err());
        }
        for (from, to) in [
            (" \"content-digest\"", ""),
            ("dev_1", "dev_2"),
            ("nonce=\"", "nonce=\"x"),
        ] {
            let altered = SignatureHeaders {
                signature_input: headers.signature_input.replace(from, to),
                ..headers.clone()
            };
            assert!(verify_request(&altered, &key, &REQUEST).is_err(), "{from}");
        }
    }
}
