//! The device's private keys, stored as one keychain item or one file.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;

use age::secrecy::ExposeSecret;
use ara_proto::device::PublicKeys;
use ara_proto::signature::SecretKey;
use ara_proto::{Code, Error, Result, string_enum};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::config_file;
use crate::home::Home;

const KEY_STORE_VARIABLE: &str = "ARA_KEY_STORE";
const KEYCHAIN_SERVICE: &str = "ara";
/// The timeout without a terminal, where a locked keychain may wait for a dialog that no user sees.
const KEYCHAIN_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout at a terminal, where the user needs time to type a password.
const INTERACTIVE_KEYCHAIN_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("the device's decryption key is corrupt: {0}")]
    CorruptKey(String),
    #[error("the keychain is locked or does not respond")]
    KeychainTimeout,
    #[error("the keychain is locked or cannot be used")]
    Keychain(#[source] keyring_core::Error),
    #[error("the keychain did not store the key")]
    NotStored,
    #[error("the key is in the {actual} store, but {KEY_STORE_VARIABLE} is {requested}")]
    StoreMismatch {
        actual: KeyStore,
        requested: KeyStore,
    },
    #[error("the {0} store has no key for this device")]
    Missing(KeyStore),
}

impl From<KeyError> for Error {
    fn from(cause: KeyError) -> Self {
        let error = Self::from_error(Code::KeyUnavailable, &cause);
        match cause {
            KeyError::StoreMismatch { .. } => {
                error.with_hint("Unset it, or enroll again with `--force` to switch")
            }
            KeyError::Missing(_) => {
                error.with_hint("Enroll again with `ara enroll URL --token TOKEN --force`")
            }
            _ => error,
        }
    }
}

string_enum! {
    pub enum KeyStore { Keyring, File }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct KeyPair {
    pub signing: SecretKey,
    /// An age identity.
    decryption: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StoredKeys {
    pub current: Option<KeyPair>,
    /// A key that is stored before it is sent to the Hub, so that an enrollment or a rotation can be interrupted at
    /// any point.
    pub next: Option<KeyPair>,
}

impl StoredKeys {
    pub fn from_current(key_pair: KeyPair) -> Self {
        Self {
            current: Some(key_pair),
            next: None,
        }
    }
}

impl KeyPair {
    pub fn generate() -> Self {
        let identity = age::pq::Identity::generate();
        Self {
            signing: SecretKey::generate(),
            decryption: identity.to_string().expose_secret().into(),
        }
    }

    pub fn parse_identity(&self) -> Result<age::pq::Identity, KeyError> {
        self.decryption
            .parse::<age::pq::Identity>()
            .map_err(|cause| KeyError::CorruptKey(cause.to_string()))
    }

    pub fn to_public_keys(&self) -> Result<PublicKeys, KeyError> {
        Ok(PublicKeys {
            signing: self.signing.public_key(),
            recipient: self.parse_identity()?.to_public().to_string(),
        })
    }
}

impl KeyStore {
    /// Returns the store that `ARA_KEY_STORE` selects, if it is set.
    pub fn from_env() -> Result<Option<Self>> {
        let name = std::env::var(KEY_STORE_VARIABLE).unwrap_or_default();
        if name.is_empty() {
            return Ok(None);
        }
        match name.parse() {
            Ok(store) => Ok(Some(store)),
            Err(error) => Err(Error::from(error).at(KEY_STORE_VARIABLE)),
        }
    }

    pub fn platform_default() -> Self {
        if cfg!(target_os = "macos") {
            Self::Keyring
        } else {
            Self::File
        }
    }

    /// Loads the keys. Returns no keys only if the store confirms that it has none. An inaccessible store is an
    /// error.
    pub(crate) fn load(self, home: &Home) -> Result<StoredKeys> {
        if self == Self::File {
            return Ok(config_file::read(&prepare_key_file_path(home)?)?.unwrap_or_default());
        }
        let text = access_keychain(home, |entry| match entry.get_password() {
            Ok(text) => Ok(Some(text)),
            Err(keyring_core::Error::NoEntry) => Ok(None),
            Err(error) => Err(error),
        })?;
        match text {
            Some(text) => config_file::parse(&text, Path::new("the keychain")),
            None => Ok(StoredKeys::default()),
        }
    }

    pub(crate) fn save(self, home: &Home, keys: &StoredKeys) -> Result<()> {
        if self == Self::File {
            return config_file::write(&prepare_key_file_path(home)?, keys);
        }
        let text = config_file::serialize(keys)?;
        let is_stored = access_keychain(home, move |entry| {
            entry.set_password(&text)?;
            Ok(entry.get_password()? == text)
        })?;
        if !is_stored {
            return Err(KeyError::NotStored.into());
        }
        Ok(())
    }
}

/// Returns the path of the key file, after creating its directory.
fn prepare_key_file_path(home: &Home) -> Result<PathBuf> {
    Ok(home.create_directory("device")?.join("key.toml"))
}

/// Opens the item of `account`. Connects on every call, to find a keyring service that starts late or restarts.
fn open_keychain_entry(account: &str) -> keyring_core::Result<keyring_core::Entry> {
    #[cfg(target_os = "macos")]
    use apple_native_keyring_store::keychain::Store;
    use keyring_core::api::CredentialStoreApi;
    #[cfg(target_os = "linux")]
    use zbus_secret_service_keyring_store::Store;

    Store::new()?.build(KEYCHAIN_SERVICE, account, None)
}

/// Runs `operation` on the keychain item of `home`, on a thread that is abandoned after a timeout. While an
/// abandoned thread is still blocked, fails without starting another.
fn access_keychain<T: Send + 'static>(
    home: &Home,
    operation: impl FnOnce(keyring_core::Entry) -> keyring_core::Result<T> + Send + 'static,
) -> Result<T> {
    static ABANDONED_THREAD: Mutex<Option<JoinHandle<()>>> = Mutex::new(None);
    let mut abandoned_thread = ABANDONED_THREAD.lock();
    if abandoned_thread
        .as_ref()
        .is_some_and(|thread| !thread.is_finished())
    {
        return Err(KeyError::KeychainTimeout.into());
    }
    let account = format!("device-{}", home.compute_path_hash()?);
    let (sender, receiver) = mpsc::channel();
    let thread = std::thread::spawn(move || {
        let _ = sender.send(open_keychain_entry(&account).and_then(operation));
    });
    let timeout = if std::io::stdin().is_terminal() {
        INTERACTIVE_KEYCHAIN_TIMEOUT
    } else {
        KEYCHAIN_TIMEOUT
    };
    let Ok(result) = receiver.recv_timeout(timeout) else {
        *abandoned_thread = Some(thread);
        return Err(KeyError::KeychainTimeout.into());
    };
    Ok(result.map_err(KeyError::Keychain)?)
}

/// Makes the macOS Keychain return an error instead of showing a dialog, until this process exits.
pub(crate) fn disable_keychain_dialogs() {
    #[cfg(target_os = "macos")]
    std::mem::forget(
        security_framework::os::macos::keychain::SecKeychain::disable_user_interaction(),
    );
}
