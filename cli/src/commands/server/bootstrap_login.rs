//! The login of a Hub's own home: the first admin's, at the address that the Hub last started on.

use std::path::PathBuf;

use ara_client::ConnectionConfig;
use ara_device_agent::{Home, config_file};
use ara_proto::Result;
use serde::{Deserialize, Serialize};

use crate::login::Login;

/// A token for a Hub that has not started in this home yet, so there is no address to send it to.
#[derive(Serialize, Deserialize)]
struct PendingLogin {
    token: String,
}

/// Points the home's login at `hub`, which has just started. A new database supplies a
/// `first_token`. Returns whether the home has a login.
pub fn update_after_start(
    home: &Home,
    hub: &ConnectionConfig,
    first_token: Option<String>,
) -> Result<bool> {
    let saved_token = Login::load(home)?
        .filter(|login| login.own_hub)
        .map(|login| login.token);
    let pending_path = get_pending_login_path(home)?;
    let pending_token = config_file::read(&pending_path)?.map(|PendingLogin { token }| token);
    let has_pending_token = pending_token.is_some();
    let token = first_token.or(pending_token).or(saved_token);
    let has_login = token.is_some();
    if let Some(token) = token {
        Login {
            token,
            own_hub: true,
            hub: hub.clone(),
        }
        .save(home)?;
    }
    if has_pending_token {
        std::fs::remove_file(pending_path)?;
    }
    config_file::write(&get_address_path(home)?, hub)?;
    Ok(has_login)
}

/// Replaces the home's token. Returns `false` if it takes effect only at the Hub's first start.
pub fn replace_token(home: &Home, token: String) -> Result<bool> {
    let Some(hub) = config_file::read(&get_address_path(home)?)? else {
        config_file::write(&get_pending_login_path(home)?, &PendingLogin { token })?;
        return Ok(false);
    };
    Login {
        token,
        own_hub: true,
        hub,
    }
    .save(home)?;
    Ok(true)
}

fn get_pending_login_path(home: &Home) -> Result<PathBuf> {
    Ok(home.create_directory("hub")?.join("login.toml"))
}

fn get_address_path(home: &Home) -> Result<PathBuf> {
    Ok(home.create_directory("hub")?.join("address.toml"))
}
