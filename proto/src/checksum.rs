//! Checksums of workers, tokens, bundle chunks and the audit log.

use std::fmt;
use std::str::FromStr;

use sha2::{Digest, Sha256};

use crate::ParseError;

/// A SHA-256 digest, written in hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Checksum(pub [u8; 32]);

impl Checksum {
    pub fn compute(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl FromStr for Checksum {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut digest = [0; 32];
        match hex::decode_to_slice(text.trim_prefix("sha256:"), &mut digest) {
            Ok(()) => Ok(Self(digest)),
            Err(_) => Err(ParseError::malformed(format!(
                "a checksum must be a SHA-256 in 64 hex digits, got `{text:.80}`"
            ))),
        }
    }
}

serialize_as_string!(Checksum, { "type": "string", "pattern": "^[0-9a-f]{64}$" });
