//! Stops the instances of all workloads, in the order of their needs.

use std::sync::Arc;
use std::time::Duration;

use wakeline_model::Kind;

use crate::catalog::{Catalog, signal_instances};
use crate::environment::Environment;
use crate::reconciler::Reconciler;

/// How long the last step of a shutdown waits for the engine calls that are under way.
const LAST_ACTIONS_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) async fn start_no_more_jobs(catalog: &Catalog) {
    for reconciler in catalog.reconcilers() {
        if reconciler.workload().kind == Kind::Job {
            reconciler.terminate().await;
        }
    }
}

pub(crate) async fn stop_all(catalog: &Catalog, cut_requests: bool) {
    let _no_changes = catalog.lock().await;
    let reconcilers = catalog.reconcilers();
    for reconciler in &reconcilers {
        let workload = reconciler.workload();
        let is_needed = catalog.env.directory.dependencies(&workload).needed_by.is_some();
        if cut_requests && !workload.has_open_ended_work() && !is_needed {
            reconciler.terminate_now().await;
        } else {
            reconciler.terminate().await;
        }
        if let Some(work) = reconciler.snapshot().work_left() {
            tracing::info!("{}: {work}", workload.id);
        }
    }
    let all_empty = async {
        for reconciler in &reconcilers {
            reconciler.wait_until_empty().await;
        }
    };
    tokio::join!(
        all_empty,
        close_tcp_routes(&catalog.env, &reconcilers),
        catalog.wait_for_cleanups(|_| true)
    );
}

/// Closes each TCP route when the last workload that needs it has stopped.
async fn close_tcp_routes(env: &Environment, reconcilers: &[Arc<Reconciler>]) {
    let workloads = reconcilers.iter().map(|reconciler| reconciler.workload());
    let mut open: Vec<_> = workloads
        .filter_map(|workload| Some((workload.route.as_ref()?.tcp()?, workload)))
        .collect();
    let mut changes = env.directory.changes();
    loop {
        let unneeded = open.extract_if(.., |(_, workload)| {
            env.directory.dependencies(workload).needed_by.is_none()
        });
        for (address, _) in unneeded {
            env.gateway.close_port(address);
        }
        if open.is_empty() || changes.changed().await.is_err() {
            return;
        }
    }
}

pub(crate) async fn signal_all(catalog: &Catalog) {
    // An instance that started after the signals would outlive Wakeline unnoticed.
    let reconcilers = catalog.reconcilers();
    for reconciler in &reconcilers {
        reconciler.stop_acting();
    }
    let flushed = async {
        for reconciler in &reconcilers {
            reconciler.flush().await;
        }
    };
    let _ = tokio::time::timeout(LAST_ACTIONS_TIMEOUT, flushed).await;

    let env = &catalog.env;
    for id in env.engine.workloads() {
        signal_instances(&*env.engine, &id).await;
    }
}
