//! Enrollment from the settings that a mobile device management (MDM) server installs on a Mac.

use std::path::{Path, PathBuf};

use ara_client::ConnectionConfig;
use ara_proto::{Code, Result, ResultExt, parse_url};
use serde::Deserialize;

use crate::device::Enrollment;

/// The file to which macOS writes a device-wide profile's payload for the `ara.agent` domain. Only root can write it.
pub const MDM_SETTINGS_PATH: &str = "/Library/Managed Preferences/ara.agent.plist";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct MdmPayload {
    #[serde(rename = "URL")]
    url: String,
    invitation: String,
    name: Option<String>,
    proxy: Option<String>,
    #[serde(rename = "CAFile")]
    ca_file: Option<PathBuf>,
}

impl Enrollment {
    /// Reads the property list at `path`. Returns `None` if it does not exist, as on an unmanaged machine.
    pub fn from_mdm_settings(path: &Path) -> Result<Option<Self>> {
        if !path.exists() {
            return Ok(None);
        }
        let payload: MdmPayload = plist::from_file(path)
            .with_code(Code::BadSettings, format!("cannot read {}", path.display()))?;
        let hub = ConnectionConfig {
            ca: payload.ca_file,
            proxy: payload.proxy.as_deref().map(parse_url).transpose()?,
            ..ConnectionConfig::direct(parse_url(&payload.url)?)
        };
        Ok(Some(Self {
            hub,
            invitation: payload.invitation,
            name: payload.name,
        }))
    }
}
