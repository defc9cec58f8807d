//! A lock for each record, so that a slow write holds up only the changes of its own records.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};

type RecordLock = tokio::sync::Mutex<()>;

#[derive(Default)]
pub(super) struct RecordLocks {
    /// It is shared by those who lock some records, and exclusive to one who locks all.
    all: RwLock<()>,
    /// The locks that are held or awaited, by the name of their record.
    by_name: Mutex<HashMap<String, Weak<RecordLock>>>,
}

pub(super) struct RecordGuard<'a> {
    _records: Vec<OwnedMutexGuard<()>>,
    _all: RwLockReadGuard<'a, ()>,
}

impl RecordLocks {
    pub(super) async fn lock_all(&self) -> RwLockWriteGuard<'_, ()> {
        self.all.write().await
    }

    /// Locks the records in the order of their names, so that no two callers can deadlock.
    pub(super) async fn lock(&self, names: BTreeSet<String>) -> RecordGuard<'_> {
        let all = self.all.read().await;
        let mut records = Vec::new();
        for name in names {
            records.push(self.lock_of(name).lock_owned().await);
        }
        RecordGuard { _records: records, _all: all }
    }

    fn lock_of(&self, name: String) -> Arc<RecordLock> {
        let mut by_name = self.by_name.lock();
        if let Some(lock) = by_name.get(&name).and_then(Weak::upgrade) {
            return lock;
        }
        // Unused locks are dropped only when the map would grow, so that each call costs little.
        if by_name.len() == by_name.capacity() {
            by_name.retain(|_, lock| lock.strong_count() > 0);
        }
        let lock = Arc::default();
        by_name.insert(name, Arc::downgrade(&lock));
        lock
    }
}
