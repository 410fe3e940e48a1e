//! The environment, secrets and script that a machine starts with.

use std::collections::BTreeMap;
use std::fmt;

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, Serializer};

use crate::{MachineId, ProjectId, SessionId, Timestamp};

response_types! {
    /// Identifies one version of a session's setup.
    #[derive(PartialEq, Eq)]
    pub struct SetupKey {
        pub session: SessionId,
        /// If `None`, the worker only learns which values to mask.
        pub machine: Option<MachineId>,
        /// Increases with each change, so that a new secret is masked from the next call on.
        pub version: u64,
    }
}

/// A machine's setup. The device pulls it encrypted, and holds it only in memory.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Setup {
    pub key: SetupKey,
    pub project: ProjectId,
    pub expires_at: Timestamp,
    pub env: BTreeMap<String, String>,
    /// Variables whose values are masked in everything that the worker returns or stores.
    #[serde(serialize_with = "serialize_secrets")]
    pub secrets: BTreeMap<String, SecretString>,
    /// Runs confined, once per machine, before the machine's first command.
    pub script: Option<String>,
    /// The repository to fetch, if the project is a git URL.
    pub origin: Option<Origin>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub url: url::Url,
    /// A branch, tag or commit. Default: the repository's default branch.
    pub reference: Option<String>,
    /// `USER:PASSWORD`. Only the fetch receives it.
    pub credential: Option<String>,
}

/// Omits everything but the key: the variables, the script and the origin can hold credentials too.
impl fmt::Debug for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Setup")
            .field("key", &self.key)
            .finish_non_exhaustive()
    }
}

fn serialize_secrets<S: Serializer>(
    secrets: &BTreeMap<String, SecretString>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let entries = secrets
        .iter()
        .map(|(name, value)| (name, value.expose_secret()));
    serializer.collect_map(entries)
}
