//! The Hub that the CLI calls, and the token that it sends.

use std::path::PathBuf;

use ara_client::{Client, ConnectionConfig, Transport};
use ara_device_agent::{Home, Settings, config_file};
use ara_proto::{Code, Error, Result, ResultExt, parse_url};
use serde::{Deserialize, Serialize};

use crate::environment::get_variable;

#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    pub token: String,
    /// Whether the Hub runs from this home, so that its address may change between starts.
    pub own_hub: bool,
    pub hub: ConnectionConfig,
}

fn get_login_path(home: &Home) -> PathBuf {
    home.root().join("login.toml")
}

impl Login {
    /// Reads the login that is saved in `home`.
    pub fn load(home: &Home) -> Result<Option<Self>> {
        config_file::read(&get_login_path(home))
    }

    pub fn save(&self, home: &Home) -> Result<()> {
        home.create_directory("")?;
        config_file::write(&get_login_path(home), self)
    }

    pub fn delete(home: &Home) -> Result<()> {
        let path = get_login_path(home);
        std::fs::remove_file(&path).with_code(Code::Io, format!("cannot remove {}", path.display()))
    }

    /// Returns the Hub at `ARA_URL`, or else the one that `home` is signed in to or enrolled with.
    pub fn resolve_hub(home: &Home) -> Result<Option<ConnectionConfig>> {
        let mut hub = match Self::load(home)? {
            Some(login) => Some(login.hub),
            None => Settings::find(home)?.map(|settings| settings.hub),
        };
        if let Some(text) = get_variable("ARA_URL") {
            let url = parse_url(&text).map_err(|error| error.at("ARA_URL"))?;
            if hub.as_ref().is_none_or(|saved| saved.url != url) {
                hub = Some(ConnectionConfig::direct(url));
            }
        }
        if let Some(hub) = &mut hub
            && let Some(ca_path) = get_variable("ARA_CA")
        {
            hub.ca = Some(ca_path.into());
        }
        Ok(hub)
    }

    /// Returns the Hub and token to use, from the environment or from the saved login.
    pub fn resolve(home: &Home) -> Result<Self> {
        let hub = Self::resolve_hub(home)?.ok_or_else(|| {
            Error::new(Code::HubUnreachable, "no Hub is configured")
                .with_hint("Start one with `ara up`, or sign in with `ara login URL`")
        })?;
        let token = match get_variable("ARA_TOKEN") {
            Some(token) => token,
            None => Self::load_token(home, &hub)?,
        };
        Ok(Self {
            token,
            own_hub: false,
            hub,
        })
    }

    /// Returns the saved token, but only for the Hub that issued it.
    fn load_token(home: &Home, hub: &ConnectionConfig) -> Result<String> {
        if let Some(saved) = Self::load(home)?
            && saved.hub.url == hub.url
        {
            return Ok(saved.token);
        }
        let address = hub.address();
        Err(
            Error::new(Code::NotSignedIn, format!("not signed in to {address}"))
                .with_hint(format!("Run `ara login {address}`, or set ARA_TOKEN")),
        )
    }

    pub fn create_client(&self) -> Result<Client> {
        Client::new(Transport::new(self.hub.clone())?, &self.token)
    }
}
