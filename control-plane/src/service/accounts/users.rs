//! Adding, disabling and listing users.

use ara_proto::method::admin::{AddUser, DisabledUser, Role, SetRole, User};
use ara_proto::{Code, Error, Result, limits};
use ara_store::issue_admin_token;

use super::Accounts;
use crate::locks::LockKey;
use crate::service::Caller;

const ADD_ADMIN_HINT: &str = "Add another admin first";

impl Accounts {
    /// Creates the first admin and returns their token. Returns `None` if there are users already.
    pub async fn create_first_admin(&self, name: &str) -> Result<Option<String>> {
        let _first_admin_lock = self.locks.acquire(LockKey::FirstAdmin).await?;
        if !self.store.list_users().await?.is_empty() {
            return Ok(None);
        }
        let mut transaction = self.store.begin_audited().await?;
        let admin = transaction.insert_user(name, Role::Admin).await?;
        Ok(Some(issue_admin_token(transaction, admin).await?))
    }

    pub async fn get_own_user(&self, caller: &Caller) -> Result<User> {
        Ok(self.store.require_user(caller.user.as_str()).await?)
    }

    pub async fn list_users(&self) -> Result<Vec<User>> {
        Ok(self.store.list_users().await?)
    }

    pub async fn add_user(&self, caller: &Caller, params: AddUser) -> Result<User> {
        limits::check_name("a user's name", &params.name)?;
        let role = params.role.unwrap_or(Role::Member);
        let mut transaction = self.store.begin_audited().await?;
        let user = transaction.insert_user(params.name.trim(), role).await?;
        let event = caller.build_audit_event("user.add", format!("{} ({role})", user.name));
        transaction.commit([event]).await?;
        Ok(user)
    }

    /// Disables the user, revokes their devices and ends their sessions.
    pub async fn disable_user(&self, caller: &Caller, name: String) -> Result<DisabledUser> {
        let user = self.store.require_user(&name).await?;
        let mut transaction = self.store.begin_audited().await?;
        if !transaction.disable_user(&user.id).await? {
            let message = "the last admin cannot be disabled";
            return Err(Error::new(Code::Forbidden, message).with_hint(ADD_ADMIN_HINT));
        }
        let mut events = Vec::new();
        let mut revocations = Vec::new();
        for device in transaction.list_unrevoked_devices(&user.id).await? {
            let revoked_tokens = transaction.revoke_device(&device).await?;
            events.push(caller.build_device_event(&device, "device.revoke"));
            revocations.push((device.id, revoked_tokens));
        }
        events.push(caller.build_audit_event("user.disable", &user.name));
        transaction.commit(events).await?;

        let mut devices = Vec::new();
        for (device, revoked_tokens) in revocations {
            let details = self
                .devices
                .clean_up_revoked_device(caller, &device, revoked_tokens);
            devices.push(details.await?);
        }
        self.terminator.end_expired_sessions().await?;
        Ok(DisabledUser {
            remaining: self.store.list_derived_tokens(user.id.as_str()).await?,
            user: self.store.require_user(&name).await?,
            devices,
        })
    }

    /// Returns what `user.disable` reports about a user, whatever their state: their devices, and the
    /// valid tokens that are theirs or were made with theirs.
    pub async fn describe_access(&self, caller: &Caller, name: &str) -> Result<DisabledUser> {
        caller.require_admin("review a user's access")?;
        let user = self.store.require_user(name).await?;
        let mut devices = Vec::new();
        for device in self.store.list_devices(Some(user.id.clone())).await? {
            devices.push(
                self.devices
                    .show_device(caller, device.id.to_string())
                    .await?,
            );
        }
        let remaining = self.store.list_derived_tokens(user.id.as_str()).await?;
        Ok(DisabledUser {
            user,
            devices,
            remaining,
        })
    }

    pub async fn enable_user(&self, caller: &Caller, name: String) -> Result<User> {
        let user = self.store.require_user(&name).await?;
        let mut transaction = self.store.begin_audited().await?;
        transaction.enable_user(&user.id).await?;
        let event = caller.build_audit_event("user.enable", &user.name);
        transaction.commit([event]).await?;
        Ok(self.store.require_user(&name).await?)
    }

    pub async fn set_role(&self, caller: &Caller, params: SetRole) -> Result<User> {
        let role = params.role;
        let user = self.store.require_user(&params.user).await?;
        let mut transaction = self.store.begin_audited().await?;
        if !transaction.set_user_role(&user.id, role).await? {
            let message = "the last admin must keep the role `admin`";
            return Err(Error::new(Code::Forbidden, message).with_hint(ADD_ADMIN_HINT));
        }
        let event = caller.build_audit_event("user.role", format!("{} ({role})", user.name));
        transaction.commit([event]).await?;
        Ok(User { role, ..user })
    }
}
