//! A bounded cache of the rows that every call reads.

use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::Result;

const CAPACITY: usize = 50_000;

/// Keeps each row until a write invalidates it, or until it is evicted to stay within [`CAPACITY`].
pub struct Cache<K, V> {
    /// `None` if the cache is disabled.
    state: Option<Mutex<CacheState<K, V>>>,
}

struct CacheState<K, V> {
    rows: quick_cache::unsync::Cache<K, Arc<V>>,
    /// Incremented by each invalidation. A load that overlaps a write may have read the old row, so it is not cached.
    write_count: u64,
}

impl<K: Hash + Eq + Clone, V> Cache<K, V> {
    pub fn new() -> Self {
        let state = CacheState {
            rows: quick_cache::unsync::Cache::new(CAPACITY),
            write_count: 0,
        };
        Self {
            state: Some(Mutex::new(state)),
        }
    }

    /// Returns a cache that keeps nothing, for a database that other replicas write too.
    pub fn disabled() -> Self {
        Self { state: None }
    }

    /// Returns the cached row for `key`, or else awaits `load`. The absence of a row is not cached.
    pub async fn get_or_load(
        &self,
        key: &K,
        load: impl Future<Output = Result<Option<V>>>,
    ) -> Result<Option<Arc<V>>> {
        let mut write_count = 0;
        if let Some(state) = &self.state {
            let state = state.lock();
            if let Some(row) = state.rows.get(key) {
                return Ok(Some(row.clone()));
            }
            write_count = state.write_count;
        }
        let Some(row) = load.await?.map(Arc::new) else {
            return Ok(None);
        };
        if let Some(state) = &self.state {
            let mut state = state.lock();
            if state.write_count == write_count {
                state.rows.insert(key.clone(), row.clone());
            }
        }
        Ok(Some(row))
    }

    pub fn invalidate(&self, key: &K) {
        if let Some(state) = &self.state {
            let mut state = state.lock();
            state.rows.remove(key);
            state.write_count += 1;
        }
    }

    pub fn invalidate_all(&self) {
        if let Some(state) = &self.state {
            let mut state = state.lock();
            state.rows.clear();
            state.write_count += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn get_row(cache: &Cache<u8, &'static str>, stored: &'static str) -> &'static str {
        let row = cache.get_or_load(&1, async { Ok(Some(stored)) }).await;
        *row.unwrap().unwrap()
    }

    #[tokio::test]
    async fn row_is_cached_until_invalidated() {
        let cache = Cache::new();
        assert_eq!(get_row(&cache, "old").await, "old");
        assert_eq!(get_row(&cache, "new").await, "old");
        cache.invalidate(&1);
        assert_eq!(get_row(&cache, "new").await, "new");
    }

    #[tokio::test]
    async fn load_that_overlaps_a_write_is_not_cached() {
        let cache = Cache::new();
        let load = async {
            cache.invalidate(&1);
            Ok(Some("old"))
        };
        cache.get_or_load(&1, load).await.unwrap();
        assert_eq!(get_row(&cache, "new").await, "new");
    }

    #[tokio::test]
    async fn disabled_cache_always_loads() {
        let cache = Cache::disabled();
        get_row(&cache, "old").await;
        assert_eq!(get_row(&cache, "new").await, "new");
    }
}
