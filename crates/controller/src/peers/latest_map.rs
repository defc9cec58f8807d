//! The latest value for each workload, for readers that may fall behind and need only the last.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;
use wakeline_model::WorkloadId;

/// A workload with no entry has the default value, so a sleeping one costs nothing.
#[derive(Default)]
pub struct LatestMap<T>(Mutex<Inner<T>>);

#[derive(Default)]
struct Inner<T> {
    latest: HashMap<WorkloadId, T>,
    readers: Vec<Weak<Reader<T>>>,
}

pub struct Reader<T> {
    unread: Mutex<HashMap<WorkloadId, T>>,
    changed: Notify,
}

impl<T: Clone + Default + PartialEq> LatestMap<T> {
    pub(super) fn set(&self, id: &WorkloadId, value: T) {
        let Inner { latest, readers } = &mut *self.0.lock();
        if !set_sparse(latest, id, value.clone()) {
            return;
        }
        readers.retain(|reader| reader.strong_count() > 0);
        for reader in readers.iter().filter_map(Weak::upgrade) {
            reader.unread.lock().insert(id.clone(), value.clone());
            reader.changed.notify_one();
        }
    }

    pub(super) fn clear(&self) {
        self.0.lock().latest.clear();
    }

    /// Returns a reader for which every present entry is unread.
    pub fn reader(&self) -> Arc<Reader<T>> {
        let Inner { latest, readers } = &mut *self.0.lock();
        let reader = Arc::new(Reader { unread: latest.clone().into(), changed: Notify::new() });
        readers.retain(|reader| reader.strong_count() > 0);
        readers.push(Arc::downgrade(&reader));
        reader
    }
}

impl<T> Reader<T> {
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    pub fn take(&self) -> Vec<(WorkloadId, T)> {
        std::mem::take(&mut *self.unread.lock()).into_iter().collect()
    }
}

/// Sets a value in a map that holds no defaults, and returns whether it has changed.
pub(super) fn set_sparse<T: Default + PartialEq>(
    map: &mut HashMap<WorkloadId, T>,
    id: &WorkloadId,
    value: T,
) -> bool {
    if value == T::default() {
        return map.remove(id).is_some();
    }
    if map.get(id) == Some(&value) {
        return false;
    }
    map.insert(id.clone(), value);
    true
}
