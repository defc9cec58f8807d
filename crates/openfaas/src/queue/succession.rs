//! The rows that two Wakelines share while one replaces the other on the same data folder.
//!
//! The old one finishes the calls that it has out, and may still accept a few. The new one takes up
//! each of those rows when the old one is done with it.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::watch;
use wakeline_platform::StoreError;

use super::record::Row;
use super::store::CallStore;
use crate::call_report::CallReport;

pub(super) fn report(store: &CallStore) -> CallReport {
    let mut out = store.awaited.lock().clone();
    out.extend(store.claims.rows());
    let added = store.undelivered.lock().iter().map(|row| row.0).collect();
    CallReport { out: out.into_iter().map(|row| row.0).collect(), added }
}

/// Queues the calls that the last run left on disk: now, or when `predecessor` is done with them.
pub(super) fn resume(
    store: &Arc<CallStore>,
    mut predecessor: watch::Receiver<CallReport>,
) -> Result<(), StoreError> {
    let out: BTreeSet<_> = predecessor.borrow_and_update().out.iter().copied().map(Row).collect();
    let rows = store.table.recover()?;
    if !rows.is_empty() {
        tracing::info!("async calls left from the last run: {}", rows.len());
    }
    let newest = rows.last().map(|(_, meta)| meta.row);
    for (id, meta) in rows.into_iter().filter(|(_, meta)| !out.contains(&meta.row)) {
        store.enqueue(store.backlog.reserve(id), meta);
    }
    *store.awaited.lock() = out;
    store.background().spawn(follow(Arc::clone(store), predecessor, newest));
    Ok(())
}

/// `newest` is the last row that was on disk at the start.
async fn follow(
    store: Arc<CallStore>,
    mut reports: watch::Receiver<CallReport>,
    newest: Option<Row>,
) {
    let mut seen = 0;
    loop {
        let has_exited = reports.changed().await.is_err();
        let CallReport { out, added } = reports.borrow_and_update().clone();
        let mut rows = store.awaited.lock().clone();
        rows.extend(added.iter().skip(seen).copied().map(Row).filter(|row| Some(*row) > newest));
        rows.retain(|row| has_exited || !out.contains(&row.0));
        seen = added.len();
        for row in rows {
            match store.table.find(row).await {
                Ok(Some((id, meta))) => store.enqueue(store.backlog.reserve(id), meta),
                Ok(None) => {}
                Err(error) => tracing::warn!("an async call waits for the next start: {error}"),
            }
            store.awaited.lock().remove(&row);
        }
        if has_exited {
            return;
        }
    }
}
