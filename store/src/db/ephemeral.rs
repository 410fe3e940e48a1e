//! Key-value rows with a TTL, which one request leaves for a later request that may reach another replica.

use std::fmt::Display;
use std::time::Duration;

use ara_proto::string_enum;

use super::Store;
use crate::error::Result;
use crate::sql::{impl_text_column, sql};

string_enum! {
    /// The namespace of a key.
    pub enum EphemeralKind {
        /// A sealed token, keyed by the hash of a secret that only the terminal which is signing in has.
        Terminal,
        /// A terminal that is waiting for a browser's approval, with the same key.
        WaitingTerminal,
        /// The URL that a submitted form redirected to.
        FormRedirect,
        /// A sealed result of a form, for the page that it redirected to.
        FormResult,
        /// The name that an MCP client gave at initialization, keyed by its connection id.
        McpClient,
        /// A turn that was reported as running, and whose end has not been observed yet.
        AwaitedTurn,
        /// A revoked token whose use was logged recently.
        #[serde(rename = "deadToken")]
        RevokedToken,
    }
}
impl_text_column!(EphemeralKind);

impl Store {
    pub async fn put_ephemeral(
        &self,
        kind: EphemeralKind,
        key: impl Display,
        value: &str,
        ttl: Duration,
    ) -> Result<()> {
        let expires_at = self.clock.now() + ttl;
        let upsert = sql!(
            "INSERT INTO slips (kind, name, text, expires_at) VALUES ($1, $2, $3, $4)
             ON CONFLICT (kind, name) DO UPDATE SET text = $3, expires_at = $4",
            kind,
            key.to_string(),
            value,
            expires_at
        );
        upsert.execute(&self.pool).await
    }

    pub async fn get_ephemeral(
        &self,
        kind: EphemeralKind,
        key: impl Display,
    ) -> Result<Option<String>> {
        let select = "SELECT text FROM slips WHERE kind = $1 AND name = $2 AND expires_at > $3";
        sql!(select, kind, key.to_string(), self.clock.now())
            .fetch_optional(&self.pool)
            .await
    }

    /// Deletes and returns a value. Of any number of concurrent callers, only one receives it.
    pub async fn take_ephemeral(
        &self,
        kind: EphemeralKind,
        key: impl Display,
    ) -> Result<Option<String>> {
        let delete =
            "DELETE FROM slips WHERE kind = $1 AND name = $2 AND expires_at > $3 RETURNING text";
        sql!(delete, kind, key.to_string(), self.clock.now())
            .fetch_optional(&self.pool)
            .await
    }
}
