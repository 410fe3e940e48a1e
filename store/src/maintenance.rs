//! What an admin does to the Hub's database directly, without a running Hub.

use std::io::{BufRead, Write};
use std::path::Path;

use ara_proto::method::admin::{AuditEvent, Role, User, UserState};
use ara_proto::{Clock, Result};

use crate::db::Store;
use crate::db::audit::AuditedTransaction;
use crate::db::tokens::{NewToken, TokenKind};
use crate::error::StoreError;
use crate::failure_detector::require_no_replicas;
use crate::vault::Vault;

/// Administrative access to the database. Being able to open the database is the only authorization.
pub struct Maintenance {
    store: Store,
}

impl Maintenance {
    pub async fn open(database_url: &str) -> Result<Self> {
        let store = Store::open(database_url, Clock::system()).await?;
        Ok(Self { store })
    }

    pub async fn write_backup(&self, output: &mut impl Write) -> Result<()> {
        self.require_first_admin().await?;
        Ok(self.store.write_backup(output).await?)
    }

    pub async fn restore_backup(&self, backup: impl BufRead) -> Result<()> {
        self.store.restore_backup(backup).await?;
        let event = build_audit_event("server.restore");
        Ok(self.store.record_audit_event(event).await?)
    }

    /// Issues a token for the first admin, after a restore or when every other token is lost.
    pub async fn create_admin_token(&self) -> Result<String> {
        let admin = self.require_first_admin().await?;
        issue_admin_token(self.store.begin_audited().await?, admin).await
    }

    /// Encrypts every sealed value with a new key, and returns the number of values that no key could decrypt.
    ///
    /// `key_file` has both keys before the database changes, so an interruption at any point loses nothing.
    pub async fn rotate_key(&self, key_file: &Path) -> Result<usize> {
        self.require_first_admin().await?;
        // These keep a Hub from starting with the old key.
        let _file_lock = self.store.lock_database_file().await?;
        let _membership_lock = require_no_replicas(&self.store).await?;
        let vault = Vault::rotate_key(key_file)?;
        let mut transaction = self.store.begin_audited().await?;
        let undecryptable_count = transaction.reseal_values(&vault).await?;
        transaction
            .commit([build_audit_event("server.rotate")])
            .await?;
        Ok(undecryptable_count)
    }

    /// Returns the oldest active admin. A database that a Hub has used always has one.
    async fn require_first_admin(&self) -> Result<User, StoreError> {
        let users = self.store.list_users().await?;
        users
            .into_iter()
            .find(|user| user.role == Role::Admin && user.state == UserState::Active)
            .ok_or(StoreError::EmptyDatabase)
    }
}

/// Adds a token for `admin` that never expires, commits `transaction`, and returns the token's secret.
pub async fn issue_admin_token(
    mut transaction: AuditedTransaction<'_>,
    admin: User,
) -> Result<String> {
    let token = NewToken {
        name: Some("on the server".to_owned()),
        ..NewToken::new(admin.id, TokenKind::Bearer, None)
    };
    let (id, secret) = transaction.insert_token(&token).await?;
    let event = AuditEvent {
        user: admin.name,
        subject: id.to_string(),
        ..build_audit_event("server.login")
    };
    transaction.commit([event]).await?;
    Ok(secret)
}

fn build_audit_event(action: &str) -> AuditEvent {
    AuditEvent {
        action: action.to_owned(),
        ..AuditEvent::default()
    }
}
