//! The options with which `ara login` and `ara enroll` reach a Hub.

use std::path::PathBuf;

use ara_client::ConnectionConfig;
use ara_device_agent::{Home, Settings};
use ara_proto::{Code, Error, Result, parse_url};
use clap::Args;

use crate::login::Login;

#[derive(Args)]
pub struct HubArgs {
    /// The Hub's address. Default: the one that this home knows
    url: Option<String>,
    /// A PEM file with the private authority that signed the Hub's certificate
    #[arg(long, value_name = "FILE", env = "ARA_CA")]
    ca: Option<PathBuf>,
    /// Reach the Hub through this proxy. It is saved, since a service does not see your shell's variables. Empty removes it
    #[arg(long, value_name = "URL")]
    proxy: Option<String>,
    /// Accept plain HTTP beyond loopback
    #[arg(long)]
    allow_http: bool,
}

impl HubArgs {
    /// Applies these options to the settings that `home` has saved for the same Hub, if any.
    pub fn resolve(&self, home: &Home) -> Result<ConnectionConfig> {
        let login_hub = Login::load(home)?.map(|login| login.hub);
        let enrolled_hub = Settings::find(home)?.map(|settings| settings.hub);
        let saved_config = match &self.url {
            Some(text) => {
                let url = parse_url(text)?;
                let mut saved_configs = [login_hub, enrolled_hub].into_iter().flatten();
                saved_configs
                    .find(|config| config.url == url)
                    .unwrap_or_else(|| ConnectionConfig::direct(url))
            }
            None => enrolled_hub.or(login_hub).ok_or_else(|| {
                Error::new(Code::BadArguments, "this home has no saved Hub")
                    .with_hint("Give its address, as https://HOST")
            })?,
        };
        self.apply_to(saved_config)
    }

    /// Overrides `config` with the options that were given.
    pub fn apply_to(&self, mut config: ConnectionConfig) -> Result<ConnectionConfig> {
        if let Some(ca_path) = &self.ca {
            config.ca = Some(std::path::absolute(ca_path)?);
        }
        match self.proxy.as_deref() {
            None => {}
            Some("") => config.proxy = None,
            Some(url) => config.proxy = Some(parse_url(url)?),
        }
        if let Some(url) = &self.url {
            config.url = parse_url(url)?;
        }
        config.allow_http |= self.allow_http;
        Ok(config)
    }
}
