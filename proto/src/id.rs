//! Typed ids: a prefix and random Crockford base32. An id never grants access.

use std::fmt;
use std::str::FromStr;

use crate::ParseError;

const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";

/// Sixty random bits: short enough to type, with no collision expected among a hundred million.
const RANDOM_CHARS: usize = 12;
const MAX_CHARS: usize = 64;

/// Generates `length` characters of Crockford base32 with a cryptographic generator.
pub fn generate_random_text(length: usize) -> String {
    (0..length)
        .map(|_| char::from(ALPHABET[rand::random_range(..ALPHABET.len())]))
        .collect()
}

/// Accepts more than Ara generates, since people write ids into scenes, but only texts that are
/// safe as file names.
fn validate_id(text: &str, prefix: &str, description: &str) -> Result<(), ParseError> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
    if let Some(suffix) = text.strip_prefix(prefix)
        && (1..=MAX_CHARS).contains(&suffix.len())
        && suffix.bytes().all(is_allowed)
    {
        return Ok(());
    }
    Err(ParseError::malformed(format!(
        "`{text:.80}` is not the id of {description}, which looks like `{prefix}47xqph7g`"
    )))
}

macro_rules! ids {
    ($($name:ident = $prefix:literal, $description:literal;)*) => {$(
        #[doc = concat!("Identifies ", $description, ".")]
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Box<str>);

        impl $name {
            pub fn random() -> Self {
                Self(format!("{}{}", $prefix, generate_random_text(RANDOM_CHARS)).into())
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = ParseError;

            fn from_str(text: &str) -> Result<Self, ParseError> {
                validate_id(text, $prefix, $description)?;
                Ok(Self(text.into()))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }

        serialize_as_string!($name, { "type": "string", "pattern": concat!("^", $prefix, "[0-9A-Za-z_-]+$") });
    )*};
}

ids! {
    ApprovalId = "apr_", "a request for scopes";
    BranchId = "br_", "a branch";
    CheckpointId = "cp_", "a checkpoint";
    DeviceId = "dev_", "a device";
    EntityId = "en_", "an entity";
    InvitationId = "inv_", "an invitation";
    ConnectionId = "lnk_", "an agent's connection to the Hub";
    MachineId = "mac_", "a machine";
    OperationId = "op_", "an operation";
    ProcessId = "pr_", "a process";
    ProjectId = "prj_", "a project";
    ReplicaId = "rep_", "one process of the Hub";
    RunId = "run_", "a run";
    SceneId = "sc_", "a scene";
    SessionId = "ses_", "a session";
    TokenId = "tok_", "a token";
    TransactionId = "tx_", "a transaction";
    UserId = "usr_", "a user";
    WebhookId = "whk_", "a webhook";
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn id_parses_only_as_its_own_type() {
        let session = SessionId::random();
        assert_eq!(session.as_str().parse::<SessionId>().unwrap(), session);
        assert!(session.as_str().parse::<CheckpointId>().is_err());
    }

    #[test]
    fn id_cannot_contain_a_path() {
        for text in ["ses_", "ses_../x", "ses_a/b", "ses_a\0"] {
            assert!(text.parse::<SessionId>().is_err(), "{text}");
        }
    }
}
