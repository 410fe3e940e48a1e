//! Whether this replica can serve calls.

use std::sync::Arc;

use ara_proto::{Code, Error, Result};
use ara_store::Store;

use super::Infrastructure;
use crate::replicas::Replicas;

pub struct Health {
    store: Arc<Store>,
    replicas: Arc<Replicas>,
}

impl Health {
    pub(super) fn new(base: &Infrastructure) -> Self {
        Self {
            store: base.store.clone(),
            replicas: base.replicas.clone(),
        }
    }

    /// Fails unless the database responds and this replica's heartbeats reach it.
    pub async fn check_database(&self) -> Result<()> {
        if self.replicas.is_lease_expired() {
            return Err(Error::new(Code::Database, "the database does not respond"));
        }
        Ok(self.store.ping().await?)
    }
}
