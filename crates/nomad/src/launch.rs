//! Asks a node whether a container has started, which the servers hear up to 400 ms later.
//!
//! Docker opens a container's port before its network is up. A probe in that gap is lost, and the kernel
//! then holds up every other for a second. So a container is probed only once it has started.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::Method;
use tokio::time::{Instant, sleep};

use crate::NomadEngine;
use crate::allocation::Placement;
use crate::api::{Error, Priority, escaped};
use crate::cache::Cache;
use crate::names::JobKey;

const ASK_EVERY: Duration = Duration::from_millis(10);
/// After this it is a pull, beside which the servers' delay is nothing.
const ASK_FOR: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Launch {
    is_asked_for: AtomicBool,
    has_happened: AtomicBool,
}

impl Launch {
    pub(crate) fn has_happened(&self) -> bool {
        self.has_happened.load(Ordering::Relaxed)
    }
}

impl NomadEngine {
    /// Only for the first allocation of a group, which requests are waiting for.
    pub(crate) fn ask_for_launches(&self, cache: &Cache, key: &JobKey) {
        let services = cache.watchers(key).filter_map(|watch| cache.service(watch));
        for service in services.filter(|service| {
            service.reach.is_forwarded() && service.watch.workload().route.is_some()
        }) {
            let first = service
                .allocations()
                .find(|allocation| allocation.is_wanted() && !allocation.has_ended());
            let Some((first, engine)) = first
                .filter(|allocation| !allocation.has_started(service.task()))
                .zip(self.me.upgrade())
            else {
                continue;
            };
            if !first.placement.launch.is_asked_for.swap(true, Ordering::Relaxed) {
                // A task has a log from the moment that it starts.
                let path = format!(
                    "client/fs/logs/{}?task={}&type=stdout&origin=end",
                    first.id,
                    escaped(service.task())
                );
                self.runtime.spawn(engine.await_launch(
                    key.clone(),
                    path,
                    Arc::clone(&first.placement),
                ));
            }
        }
    }

    async fn await_launch(self: Arc<Self>, key: JobKey, path: String, placement: Arc<Placement>) {
        let began = Instant::now();
        while began.elapsed() < ASK_FOR {
            match self
                .api
                .on(Priority::Node, &key.namespace)
                .call(Method::GET, &path, Default::default())
                .await
            {
                Ok(_) => {
                    placement.launch.has_happened.store(true, Ordering::Relaxed);
                    return self.cache.lock().notify(&key);
                }
                Err(Error::Refused(..)) => sleep(ASK_EVERY).await,
                Err(_) => return,
            }
        }
    }
}
