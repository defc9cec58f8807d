//! The latest word on each workload, for readers that may fall behind and need only the last.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;
use wakeline_model::WorkloadId;

/// What it lacks is the default.
#[derive(Default)]
pub struct LatestMap<T>(Mutex<Inner<T>>);

#[derive(Default)]
struct Inner<T> {
    latest: HashMap<WorkloadId, T>,
    readers: Vec<Weak<Reader<T>>>,
}

pub struct Reader<T> {
    unread: Mutex<HashMap<WorkloadId, T>>,
    notifier: Notify,
}

impl<T: Clone + Default + PartialEq> LatestMap<T> {
    pub(crate) fn pin(&self, id: &WorkloadId, word: T) {
        let Inner { latest, readers } = &mut *self.0.lock();
        if set(latest, id, word.clone()) {
            readers.retain(|reader| {
                let Some(reader) = reader.upgrade() else { return false };
                reader.unread.lock().insert(id.clone(), word.clone());
                reader.notifier.notify_one();
                true
            });
        }
    }

    pub(crate) fn clear(&self) {
        self.0.lock().latest.clear();
    }

    /// It begins with all that is there.
    pub fn reader(&self) -> Arc<Reader<T>> {
        let Inner { latest, readers } = &mut *self.0.lock();
        let reader = Arc::new(Reader { unread: latest.clone().into(), notifier: Notify::new() });
        readers.retain(|reader| reader.strong_count() > 0);
        readers.push(Arc::downgrade(&reader));
        reader
    }
}

impl<T> Reader<T> {
    pub async fn changed(&self) {
        self.notifier.notified().await;
    }

    pub fn take(&self) -> Vec<(WorkloadId, T)> {
        std::mem::take(&mut *self.unread.lock()).into_iter().collect()
    }
}

/// Keeps no default, and says whether anything has changed.
pub(crate) fn set<T: Default + PartialEq>(
    words: &mut HashMap<WorkloadId, T>,
    id: &WorkloadId,
    word: T,
) -> bool {
    match word {
        word if word == T::default() => words.remove(id).is_some(),
        word if words.get(id) == Some(&word) => false,
        word => {
            words.insert(id.clone(), word);
            true
        }
    }
}
