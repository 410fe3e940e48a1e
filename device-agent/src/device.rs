//! The signed calls of an enrolled device: enrollment, key rotation, settings reports and encrypted downloads.

use ara_client::{ConnectionConfig, DeviceClient, Signer, Transport};
use ara_proto::device::{
    DeviceCall, EnrollRequest, EnrollResponse, NEW_DEVICE_KEY_ID, SealedSetup,
};
use ara_proto::hands::{Setup, SetupKey};
use ara_proto::{Code, Error, ProjectId, Result, ResultExt, Scopes};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use rustix::process::Signal;

use crate::home::Home;
use crate::keys::{KeyError, KeyPair, KeyStore, StoredKeys};
use crate::lock::{LockOwner, Role};
use crate::settings::Settings;

/// The lock that serializes key changes. Without it, one could overwrite the key that the Hub accepted from another.
const KEY_LOCK_DIRECTORY: &str = "run/key";

/// An invalid encrypted response from the Hub.
#[derive(Debug, thiserror::Error)]
enum DownloadError {
    #[error("the setup is not valid base64")]
    DecodeSetup(#[source] base64::DecodeError),
    #[error("cannot decrypt the setup with this device's key")]
    DecryptSetup(#[source] age::DecryptError),
    #[error("the setup has expired, or is for another session")]
    StaleSetup,
    #[error("cannot decrypt the bundle with this device's key")]
    DecryptBundle(#[source] age::DecryptError),
}

impl From<DownloadError> for Error {
    fn from(error: DownloadError) -> Self {
        match error {
            DownloadError::DecodeSetup(_) | DownloadError::DecryptSetup(_) => {
                Self::from_error(Code::SetupFailed, &error)
            }
            DownloadError::StaleSetup => {
                Self::from_error(Code::SetupFailed, &error).with_hint("Try again")
            }
            DownloadError::DecryptBundle(_) => Self::from_error(Code::HistoryDamaged, &error),
        }
    }
}

pub struct Enrollment {
    pub hub: ConnectionConfig,
    pub invitation: String,
    /// Default: the machine's host name.
    pub name: Option<String>,
}

/// A client for the Hub, with the key pair that it signs and decrypts with.
pub struct Device {
    pub(crate) client: DeviceClient,
    key_pair: KeyPair,
}

impl Device {
    fn new(hub: &ConnectionConfig, key_id: &str, key_pair: KeyPair) -> Result<Self> {
        let signer = Signer {
            key_id: key_id.to_owned(),
            key: key_pair.signing.clone(),
        };
        Ok(Self {
            client: DeviceClient::new(Transport::new(hub.clone())?, signer),
            key_pair,
        })
    }

    /// Registers a new key with the Hub. A previous enrollment stays intact until the Hub accepts this one, which
    /// then inherits its projects, scope ceiling and pause state.
    pub async fn enroll(home: &Home, enrollment: Enrollment) -> Result<EnrollResponse> {
        let _key_lock = home.lock_directory(KEY_LOCK_DIRECTORY)?;
        let previous_settings = Settings::find(home)?;
        let key_store = KeyStore::from_env()?
            .or(previous_settings
                .as_ref()
                .map(|previous| previous.key_store))
            .unwrap_or_else(KeyStore::platform_default);
        let mut keys = key_store.load(home)?;
        if previous_settings
            .as_ref()
            .is_some_and(|previous| previous.revoked)
        {
            keys.next = None;
        }
        let key_pair = keys.next.get_or_insert_with(KeyPair::generate).clone();
        let device = Self::new(&enrollment.hub, NEW_DEVICE_KEY_ID, key_pair.clone())?;
        key_store.save(home, &keys)?;
        let request = EnrollRequest {
            invitation: enrollment.invitation,
            name: enrollment.name.unwrap_or_else(get_host_name),
            keys: key_pair.to_public_keys()?,
        };
        let response = device.client.call(&request).await?;

        let mut settings = Settings {
            device: response.device.clone(),
            name: response.name.clone(),
            owner: response.owner.clone(),
            pool: response.pool,
            revision: 0,
            key_store,
            scope_ceiling: Scopes::all(),
            paused: false,
            revoked: false,
            hub: enrollment.hub,
            projects: Vec::new(),
        };
        if let Some(previous) = previous_settings {
            settings.scope_ceiling = previous.scope_ceiling;
            settings.paused = previous.paused;
            settings.projects = previous.projects;
        }
        for project in &mut settings.projects {
            project.id = ProjectId::random();
        }
        home.create_directory("device")?;
        settings.save(home)?;
        key_store.save(home, &StoredKeys::from_current(key_pair))?;
        Self::report_settings(home).await?;
        Ok(response)
    }

    pub(crate) async fn load_keys(home: &Home, settings: &Settings) -> Result<StoredKeys> {
        let key_store = settings.key_store;
        if let Some(requested) = KeyStore::from_env()?
            && requested != key_store
        {
            return Err(KeyError::StoreMismatch {
                actual: key_store,
                requested,
            }
            .into());
        }
        let home = home.clone();
        tokio::task::spawn_blocking(move || key_store.load(&home))
            .await
            .with_code(Code::Internal, "cannot read the device's key")?
    }

    /// Sends `request` with whichever key the Hub accepts. After an interrupted rotation, that may be `keys.next`.
    pub(crate) async fn connect<C: DeviceCall>(
        settings: &Settings,
        keys: &StoredKeys,
        request: &C,
    ) -> Result<(Self, C::Response)> {
        let mut last_error = Error::from(KeyError::Missing(settings.key_store));
        for key_pair in [&keys.current, &keys.next] {
            let Some(key_pair) = key_pair else {
                continue;
            };
            let device = Self::new(&settings.hub, settings.device.as_str(), key_pair.clone())?;
            match device.client.call(request).await {
                Ok(response) => return Ok((device, response)),
                Err(error) if error.code == Code::BadSignature => last_error = error,
                Err(error) => return Err(error),
            }
        }
        Err(last_error)
    }

    /// Notifies the running agent that the settings have changed, and then sends them to the Hub.
    pub async fn report_settings(home: &Home) -> Result<Self> {
        notify_agent(home);
        let settings = Settings::load(home)?;
        let keys = Self::load_keys(home, &settings).await?;
        let (device, ()) = Self::connect(&settings, &keys, &settings.to_report())
            .await
            .inspect_err(|error| record_revocation(home, &settings, error))?;
        Ok(device)
    }

    /// Stores `hub` as the connection settings, after checking that the Hub accepts this device through them.
    /// Returns the previous connection settings.
    pub async fn set_hub_url(home: &Home, hub: ConnectionConfig) -> Result<ConnectionConfig> {
        let candidate = Settings {
            hub,
            ..Settings::load(home)?
        };
        let keys = Self::load_keys(home, &candidate).await?;
        Self::connect(&candidate, &keys, &candidate.to_report()).await?;
        let previous_hub = Settings::update(home, |settings| {
            Ok(std::mem::replace(&mut settings.hub, candidate.hub))
        })?;
        notify_agent(home);
        Ok(previous_hub)
    }

    pub async fn rotate_key(home: &Home) -> Result<()> {
        let _key_lock = home.lock_directory(KEY_LOCK_DIRECTORY)?;
        let device = Self::report_settings(home).await?;
        let key_store = Settings::load(home)?.key_store;
        let new_key_pair = KeyPair::generate();
        let transitional_keys = StoredKeys {
            current: Some(device.key_pair),
            next: Some(new_key_pair.clone()),
        };
        key_store.save(home, &transitional_keys)?;
        device.client.call(&new_key_pair.to_public_keys()?).await?;
        key_store.save(home, &StoredKeys::from_current(new_key_pair))
    }

    /// Returns how far the Hub's clock is ahead, or 0 if the difference has not needed correcting.
    pub fn clock_skew_seconds(&self) -> i64 {
        self.client.clock_skew_seconds()
    }

    /// Downloads and decrypts the setup that `key` identifies, and checks that it is the one requested.
    pub(crate) async fn pull_setup(&self, key: &SetupKey, project: &ProjectId) -> Result<Setup> {
        let SealedSetup { sealed } = self.client.call(key).await?;
        let ciphertext = BASE64_STANDARD
            .decode(sealed)
            .map_err(DownloadError::DecodeSetup)?;
        let identity = self.key_pair.parse_identity()?;
        let json = age::decrypt(&identity, &ciphertext).map_err(DownloadError::DecryptSetup)?;
        let setup: Setup = serde_json::from_slice(&json)?;
        if setup.key != *key
            || setup.project != *project
            || setup.expires_at < self.client.get_hub_time()
        {
            return Err(DownloadError::StaleSetup.into());
        }
        Ok(setup)
    }

    /// Sends a worker's encoded bundle `request` to the Hub, and decrypts the response.
    pub(crate) async fn send_bundle_request(&self, request: Bytes) -> Result<Bytes> {
        let ciphertext = self.client.post(ara_proto::bundle::ROUTE, request).await?;
        if ciphertext.is_empty() {
            return Ok(Bytes::new());
        }
        let identity = self.key_pair.parse_identity()?;
        let plaintext =
            age::decrypt(&identity, &ciphertext).map_err(DownloadError::DecryptBundle)?;
        Ok(plaintext.into())
    }
}

fn get_host_name() -> String {
    let uname = rustix::system::uname();
    uname
        .nodename()
        .to_string_lossy()
        .trim_suffix(".local")
        .to_owned()
}

/// Makes the running agent, if there is one, reload the settings.
fn notify_agent(home: &Home) {
    if let Some(agent) = LockOwner::find(home, Role::Agent) {
        agent.send_signal(Signal::HUP);
    }
}

/// If `error` says that the device of `rejected_settings` is revoked, stores that for `ara agent status` and
/// `ara enroll`. Revocation is permanent.
pub(crate) fn record_revocation(home: &Home, rejected_settings: &Settings, error: &Error) {
    if error.code != Code::DeviceRevoked {
        return;
    }
    let result = Settings::update(home, |settings| {
        // The machine may have enrolled again since the rejected request.
        if settings.device == rejected_settings.device {
            settings.revoked = true;
        }
        Ok(())
    });
    if let Err(error) = result {
        tracing::warn!("cannot record the revocation: {}", error.message);
    }
}
