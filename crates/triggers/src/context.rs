//! What triggers have in common: the platform, and whatever they keep between reads.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use wakeline_model::Time;
use wakeline_platform::{Allocations, Pods, clock};

use crate::Identity;

/// What has not been used for this long is forgotten, and its connections are closed.
const UNUSED_AFTER: Duration = Duration::from_mins(15);

/// What the place where Wakeline runs offers to triggers.
#[derive(Default)]
pub struct Platform {
    pub allocations: Option<Arc<dyn Allocations>>,
    pub pods: Option<Arc<dyn Pods>>,
    pub identity: Identity,
}

pub(crate) struct ScalerContext {
    pub(crate) platform: Platform,
    hash_keys: RandomState,
    clients: Arc<Mutex<ClientCache>>,
    unused_after: Duration,
}

/// Each entry has the time of its last use.
type ClientCache = HashMap<u64, (Arc<dyn Any + Send + Sync>, Time)>;

/// Runs for as long as the cache has anything, so that a Wakeline without triggers has no timer.
async fn sweep(clients: Arc<Mutex<ClientCache>>, unused_after: Duration) {
    loop {
        tokio::time::sleep(unused_after).await;
        let mut clients = clients.lock();
        clients.retain(|_, (_, used)| clock::now().since(*used) < unused_after);
        if clients.is_empty() {
            return;
        }
    }
}

impl ScalerContext {
    pub(crate) fn new(platform: Platform) -> Self {
        Self {
            platform,
            hash_keys: RandomState::new(),
            clients: Arc::default(),
            unused_after: UNUSED_AFTER,
        }
    }

    /// It is keyed, so nobody can choose settings that collide.
    pub(crate) fn fingerprint(&self, thing: &impl Hash) -> u64 {
        self.hash_keys.hash_one(thing)
    }

    /// The same `T` for all who bring the same key, which must cover their credentials.
    pub(crate) fn get_or_create<T: Default + Send + Sync + 'static>(
        &self,
        key: &impl Hash,
    ) -> Arc<T> {
        let key = self.fingerprint(&(TypeId::of::<T>(), key));
        let now = clock::now();
        let mut clients = self.clients.lock();
        if clients.is_empty() {
            tokio::spawn(sweep(Arc::clone(&self.clients), self.unused_after));
        }
        let (thing, used) = clients.entry(key).or_insert_with(|| (Arc::<T>::default(), now));
        *used = now;
        Arc::clone(thing).downcast().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_client_is_dropped_though_no_trigger_is_read_any_more() {
        let unused_after = Duration::from_millis(10);
        let context = ScalerContext { unused_after, ..ScalerContext::new(Platform::default()) };
        let client = Arc::downgrade(&context.get_or_create::<String>(&"redis:6379"));
        assert_eq!(client.strong_count(), 1);
        let dropped = async {
            while client.strong_count() > 0 {
                tokio::time::sleep(unused_after).await;
            }
        };
        tokio::time::timeout(Duration::from_mins(1), dropped).await.unwrap();
    }
}
