//! What triggers have in common: the platform, and whatever they keep between reads.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use wakeline_core::Time;
use wakeline_io::{Allocations, Pods, clock};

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
    clients: Mutex<ClientCache>,
}

#[derive(Default)]
struct ClientCache {
    /// Each with its last use.
    entries: HashMap<u64, (Arc<dyn Any + Send + Sync>, Time)>,
    swept: Time,
}

impl ScalerContext {
    pub(crate) fn new(platform: Platform) -> Self {
        Self { platform, hash_keys: RandomState::new(), clients: Mutex::default() }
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
        let (now, ClientCache { entries, swept }) = (clock::now(), &mut *self.clients.lock());
        if now.since(*swept) > UNUSED_AFTER {
            entries.retain(|_, (_, used)| now.since(*used) < UNUSED_AFTER);
            *swept = now;
        }
        let (thing, used) = entries.entry(key).or_insert_with(|| (Arc::<T>::default(), now));
        *used = now;
        Arc::clone(thing).downcast().unwrap_or_default()
    }
}
