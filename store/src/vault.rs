//! Encryption at rest, with a key that is kept outside the database.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use age::pq::{Identity, Recipient};
use age::secrecy::ExposeSecret;
use ara_proto::Checksum;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use crate::error::{Result, StoreError};

/// JSON or a bundle chunk, encrypted with age and encoded in base64.
#[derive(Clone, Debug)]
pub struct Sealed(pub String);

impl Sealed {
    /// Encrypts the JSON of `value` for `recipient`.
    pub fn for_recipient(recipient: &Recipient, value: &impl Serialize) -> Result<Self> {
        let json = serde_json::to_vec(value).map_err(StoreError::SealedJson)?;
        Self::from_plaintext(recipient, &json)
    }

    fn from_plaintext(recipient: &Recipient, plaintext: &[u8]) -> Result<Self> {
        Ok(Self(BASE64_STANDARD.encode(encrypt(recipient, plaintext)?)))
    }
}

pub fn encrypt(recipient: &Recipient, plaintext: &[u8]) -> Result<Vec<u8>> {
    age::encrypt(recipient, plaintext).map_err(StoreError::Encrypt)
}

/// The keys in the Hub's key file.
pub struct Vault {
    key_file: PathBuf,
    key: Identity,
    key_id: Checksum,
    /// Used only to decrypt values from a backup or from an interrupted rotation.
    previous_keys: Vec<Identity>,
}

enum WriteMode {
    CreateNew,
    Replace,
}

impl Vault {
    /// Reads `key_file`, and creates it first if it does not exist.
    ///
    /// `peer_keys` has the key file and the key id of each other replica. `sample` is any sealed value from the
    /// database. A new file is a copy of a peer's key file if one is readable here, or else has a new key, unless
    /// `sample` shows that the database needs a key that is missing.
    pub fn open(
        key_file: &Path,
        peer_keys: Vec<(PathBuf, Checksum)>,
        sample: Option<Sealed>,
    ) -> Result<Self> {
        let io_error = |source| key_file_error(key_file, source);
        if !key_file.try_exists().map_err(io_error)? {
            let vault = match Self::find_peer_vault(&peer_keys) {
                Some(vault) => vault,
                None if sample.is_some() => {
                    let path = key_file.to_owned();
                    return Err(StoreError::MissingKeyFile { path });
                }
                None => Self::new(key_file, Identity::generate(), Vec::new()),
            };
            vault
                .write_keys(key_file, WriteMode::CreateNew)
                .map_err(io_error)?;
        }
        let vault = Self::read_keys(key_file)?;
        // A wrong key is only logged: starting with a new key is how an admin recovers from a lost one.
        if let Some(sample) = sample
            && let Err(cause) = vault.unseal_bytes(&sample)
        {
            let error = ara_proto::Error::from(cause);
            tracing::error!(code = %error.code, "{}. {}", error.message, error.hint);
        }
        Ok(vault)
    }

    /// Generates a key, and writes it to `key_file` ahead of the existing keys.
    pub fn rotate_key(key_file: &Path) -> Result<Self> {
        let old_vault = Self::read_keys(key_file)?;
        let mut previous_keys = old_vault.previous_keys;
        previous_keys.insert(0, old_vault.key);
        let vault = Self::new(key_file, Identity::generate(), previous_keys);
        key_file
            .canonicalize()
            .and_then(|path| vault.write_keys(&path, WriteMode::Replace))
            .map_err(|source| StoreError::ReplaceKeyFile {
                path: key_file.to_owned(),
                source,
            })?;
        Ok(vault)
    }

    fn new(key_file: &Path, key: Identity, previous_keys: Vec<Identity>) -> Self {
        Self {
            key_file: key_file.to_owned(),
            key_id: Checksum::compute(key.to_public().to_string()),
            key,
            previous_keys,
        }
    }

    fn find_peer_vault(peer_keys: &[(PathBuf, Checksum)]) -> Option<Self> {
        for (key_file, key_id) in peer_keys {
            if let Ok(vault) = Self::read_keys(key_file)
                && vault.key_id == *key_id
            {
                return Some(vault);
            }
        }
        None
    }

    fn read_keys(key_file: &Path) -> Result<Self> {
        let text =
            std::fs::read_to_string(key_file).map_err(|source| key_file_error(key_file, source))?;
        let invalid = |reason| StoreError::InvalidKeyFile {
            path: key_file.to_owned(),
            reason,
        };
        let mut keys = Vec::new();
        for line in text.trim_prefix('\u{feff}').lines().map(str::trim) {
            if line.starts_with("AGE-SECRET-KEY-") {
                keys.push(line.parse().map_err(invalid)?);
            }
        }
        if keys.is_empty() {
            return Err(invalid("the file contains no age key"));
        }
        let key = keys.remove(0);
        Ok(Self::new(key_file, key, keys))
    }

    /// Writes the keys atomically and durably, because whatever is sealed next is lost without them.
    fn write_keys(&self, path: &Path, mode: WriteMode) -> io::Result<()> {
        let path = std::path::absolute(path)?;
        let directory = path.parent().unwrap_or(&path);
        let mut temp_file = NamedTempFile::new_in(directory)?;
        for key in self.iter_keys() {
            writeln!(temp_file, "{}", key.to_string().expose_secret())?;
        }
        // The owner and the mode are kept, because the Hub's account may read the key through its group.
        if let Ok(metadata) = path.metadata() {
            fchown(&temp_file, Some(metadata.uid()), Some(metadata.gid()))?;
            temp_file
                .as_file()
                .set_permissions(metadata.permissions())?;
        }
        temp_file.as_file().sync_all()?;
        match mode {
            WriteMode::CreateNew => temp_file.persist_noclobber(&path)?,
            WriteMode::Replace => temp_file.persist(&path)?,
        };
        File::open(directory)?.sync_all()
    }

    fn iter_keys(&self) -> impl Iterator<Item = &Identity> {
        std::iter::once(&self.key).chain(&self.previous_keys)
    }

    /// Returns the hash of the current public key, which identifies the key without revealing it.
    pub fn key_id(&self) -> Checksum {
        self.key_id
    }

    pub fn seal(&self, value: &impl Serialize) -> Result<Sealed> {
        Sealed::for_recipient(&self.key.to_public(), value)
    }

    pub fn seal_bytes(&self, plaintext: &[u8]) -> Result<Sealed> {
        Sealed::from_plaintext(&self.key.to_public(), plaintext)
    }

    pub fn unseal<T: DeserializeOwned>(&self, sealed: &Sealed) -> Result<T> {
        serde_json::from_slice(&self.unseal_bytes(sealed)?).map_err(StoreError::SealedJson)
    }

    pub fn unseal_bytes(&self, sealed: &Sealed) -> Result<Vec<u8>> {
        let ciphertext = BASE64_STANDARD
            .decode(&sealed.0)
            .map_err(StoreError::SealedEncoding)?;
        self.iter_keys()
            .find_map(|key| age::decrypt(key, &ciphertext).ok())
            .ok_or_else(|| StoreError::NoMatchingKey {
                path: self.key_file.clone(),
            })
    }
}

fn key_file_error(key_file: &Path, source: io::Error) -> StoreError {
    StoreError::KeyFileIo {
        path: key_file.to_owned(),
        source,
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    fn open_vault(key_file: &Path) -> Vault {
        Vault::open(key_file, Vec::new(), None).unwrap()
    }

    #[test]
    fn rotated_vault_unseals_values_of_the_previous_key() {
        let directory = tempfile::tempdir().unwrap();
        let key_file = directory.path().join("key");
        let old_vault = open_vault(&key_file);
        let sealed = old_vault.seal(&"secret").unwrap();
        Vault::rotate_key(&key_file).unwrap();
        let new_vault = open_vault(&key_file);
        assert_ne!(new_vault.key_id(), old_vault.key_id());
        assert_eq!(new_vault.unseal::<String>(&sealed).unwrap(), "secret");
    }

    #[test]
    fn missing_key_file_is_rejected_when_the_database_has_sealed_values() {
        let directory = tempfile::tempdir().unwrap();
        let sample = open_vault(&directory.path().join("lost")).seal(&1).unwrap();
        let result = Vault::open(&directory.path().join("key"), Vec::new(), Some(sample));
        assert_matches!(result.err(), Some(StoreError::MissingKeyFile { .. }));
    }

    #[test]
    fn missing_key_file_is_copied_from_a_peer() {
        let directory = tempfile::tempdir().unwrap();
        let peer_file = directory.path().join("peer");
        let key_id = open_vault(&peer_file).key_id();
        let vault = Vault::open(
            &directory.path().join("key"),
            vec![(peer_file, key_id)],
            None,
        );
        assert_eq!(vault.unwrap().key_id(), key_id);
    }
}
