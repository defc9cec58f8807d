//! Waits for the signal to stop, and takes the parts down in order.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout};
use wakeline_controller::Controller;
use wakeline_ha::Replicas;
use wakeline_openfaas::{FunctionIndex, OpenFaas};

use super::access_log::AccessLog;
use crate::admin::Api;

const MIN_DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Signals(Vec<Signal>);

impl Signals {
    pub(super) fn listen(with_hangup: bool) -> std::io::Result<Self> {
        let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
        if with_hangup {
            kinds.push(SignalKind::hangup());
        }
        kinds.into_iter().map(signal).collect::<Result<_, _>>().map(Self)
    }

    pub(super) async fn next(&mut self) {
        futures_util::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv())))
            .await;
    }
}

/// A server that is running.
pub(super) struct Server {
    pub(super) controller: Arc<Controller>,
    pub(super) api: Arc<Api>,
    pub(super) functions: Arc<FunctionIndex>,
    pub(super) openfaas: Option<Arc<OpenFaas>>,
    pub(super) replicas: Option<Arc<Replicas>>,
    /// The tasks that follow files and the platform's documents.
    pub(super) watchers: Vec<AbortHandle>,
    /// How long it may take to give its async calls to a peer. With zero it keeps them.
    pub(super) handover_timeout: Duration,
    pub(super) leaves_running: bool,
    /// It writes its last lines when it is dropped.
    pub(super) _access_log: Option<AccessLog>,
}

impl Server {
    /// Drains the requests and then the instances. A further signal ends the wait.
    pub(super) async fn shut_down(self, signals: &mut Signals) {
        self.api.set_ready(false);
        let handover_deadline = Instant::now() + self.handover_timeout;
        if let Some(replicas) = &self.replicas {
            replicas.resign().await;
        }
        for watcher in &self.watchers {
            watcher.abort();
        }
        tracing::info!("shutting down; signal again to stop waiting");
        tokio::select! {
            () = self.drain(handover_deadline) => {}
            () = signals.next() => {}
        }
        if let Some(replicas) = &self.replicas {
            replicas.leave().await;
        }
        if !self.leaves_running {
            // Whatever is left is killed by its shim or by Docker, after its stop timeout.
            self.controller.signal_all().await;
        }
    }

    /// Held requests are still woken for and served, so the controller outlives the gateway.
    async fn drain(&self, handover_deadline: Instant) {
        let controller = &self.controller;
        if !self.leaves_running {
            controller.start_no_more_jobs().await;
        }
        let drain_timeout = self.drain_timeout();
        let requests = async { tokio::join!(controller.gateway().drain(), self.functions.drain()) };
        let timed_out = async { timeout(drain_timeout, requests).await.is_err() }.shared();
        let handover = async {
            if let (Some(openfaas), Some(replicas)) = (&self.openfaas, &self.replicas)
                && !self.handover_timeout.is_zero()
            {
                openfaas.hand_over(replicas, timed_out.clone().map(drop), handover_deadline).await;
            }
        };
        let (has_open_requests, ()) = tokio::join!(timed_out.clone(), handover);
        if has_open_requests {
            tracing::warn!("some requests are still open after drainTimeout");
        }
        if !self.leaves_running {
            controller.stop_all(has_open_requests).await;
        }
        let _ = timeout(drain_timeout, controller.gateway().drain_ports()).await;
    }

    /// Returns the longest that a request which has arrived may still take.
    fn drain_timeout(&self) -> Duration {
        let mut longest = MIN_DRAIN_TIMEOUT;
        for reconciler in self.controller.reconcilers() {
            if let Some(route) = &reconciler.workload().route {
                let hold =
                    if reconciler.traffic().held > 0 { route.hold.timeout } else { Duration::ZERO };
                longest = longest.max(route.drain_timeout + hold);
            }
        }
        longest
    }
}
