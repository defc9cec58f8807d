//! Hears the signal to stop, and takes the parts down in order.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::Instant;
use wakeline_controller::Controller;
use wakeline_ha::Replicas;
use wakeline_openfaas::{FunctionIndex, OpenFaas};

/// Whose async calls go to whom, and by when.
pub(super) struct Handover<'a> {
    pub(super) openfaas: &'a OpenFaas,
    pub(super) replicas: &'a Replicas,
    pub(super) deadline: Instant,
}

pub(super) struct Signals(Vec<Signal>);

impl Signals {
    pub(super) fn listen(hangup_too: bool) -> std::io::Result<Self> {
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()]
            .into_iter()
            .chain(hangup_too.then(SignalKind::hangup));
        kinds.map(signal).collect::<Result<_, _>>().map(Self)
    }

    pub(super) async fn next(&mut self) {
        futures_util::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv())))
            .await;
    }
}

/// Held requests are still woken for and served, so the controller outlives the gateway.
pub(super) async fn shut_down(
    controller: &Controller,
    functions: &FunctionIndex,
    handover: Option<Handover<'_>>,
    leave_running: bool,
) {
    if !leave_running {
        controller.start_no_more_jobs().await;
    }
    let patience = controller.reconcilers().into_iter().filter_map(|reconciler| {
        let route = reconciler.view().definition.workload.route.clone()?;
        Some(
            route.drain_timeout
                + if reconciler.traffic().held > 0 { route.hold.timeout } else { Duration::ZERO },
        )
    });
    let patience = patience.fold(Duration::from_secs(1), Duration::max);
    let drained = async { tokio::join!(controller.gateway().drain(), functions.drain()) };
    let drained = async { tokio::time::timeout(patience, drained).await.is_err() }.shared();
    let handed_over = async {
        if let Some(Handover { openfaas, replicas, deadline }) = handover {
            openfaas.hand_over(replicas, drained.clone().map(drop), deadline).await;
        }
    };
    let (overdue, ()) = tokio::join!(drained.clone(), handed_over);
    if overdue {
        tracing::warn!("some requests are still open after drainTimeout");
    }
    if !leave_running {
        controller.stop_all(overdue).await;
    }
    let _ = tokio::time::timeout(patience, controller.gateway().drain_ports()).await;
}
