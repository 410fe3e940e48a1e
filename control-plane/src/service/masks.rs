//! Keeps the values of a project's secrets out of what the Hub logs and shows.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use ara_proto::secret::Mask;
use ara_proto::{Error, ProjectId, Result};
use ara_store::{Session, Store, Vault};
use parking_lot::Mutex;

use super::Infrastructure;

pub struct Masks {
    store: Arc<Store>,
    vault: Arc<Vault>,
    /// Decrypting a project's secrets takes longer than the rest of a call, so the result is cached.
    cache: Mutex<HashMap<ProjectId, CachedMask>>,
}

struct CachedMask {
    setup_version: u64,
    mask: Mask,
}

impl Masks {
    pub(super) fn new(base: &Infrastructure) -> Self {
        Self {
            store: base.store.clone(),
            vault: base.vault.clone(),
            cache: Mutex::default(),
        }
    }

    /// Returns the mask to apply to text that the author of `session` wrote.
    pub async fn get_mask(&self, session: &Session) -> Result<Mask> {
        let Some(project) = &session.project else {
            return Ok(Mask::default());
        };
        if project.setup_version == 0 {
            return Ok(Mask::default());
        }
        if let Some(cached) = self.cache.lock().get(&project.id)
            && cached.setup_version >= project.setup_version
        {
            return Ok(cached.mask.clone());
        }
        let secrets = self.decrypt_secrets(&project.id).await?;
        let mask = Mask::new(secrets.values().map(String::as_str));
        let cached = CachedMask {
            setup_version: project.setup_version,
            mask: mask.clone(),
        };
        self.cache.lock().insert(project.id.clone(), cached);
        Ok(mask)
    }

    /// Masks an optional label or `why` that the author of `session` wrote.
    pub(super) async fn mask_note(
        &self,
        session: &Session,
        note: Option<&str>,
    ) -> Result<Option<String>> {
        let mask = self.get_mask(session).await?;
        Ok(note.map(|note| mask.mask_text(note)))
    }

    /// Returns the values of the project's secrets, by name.
    pub(super) async fn decrypt_secrets(
        &self,
        project: &ProjectId,
    ) -> Result<BTreeMap<String, String>> {
        let mut secrets = BTreeMap::new();
        for secret in self.store.list_secrets(project).await? {
            let value = self
                .vault
                .unseal(&secret.sealed_value)
                .map_err(|error| Error::from(error).at(format!("the secret {}", secret.name)))?;
            secrets.insert(secret.name, value);
        }
        Ok(secrets)
    }
}
