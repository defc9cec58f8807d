//! The old Wakeline's side: a gateway with no controller, which routes as its successor says.

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::protocol::{Link, Report, Stage, TIMEOUT, Update};
use crate::server::parts::Parts;
use crate::server::sockets::Role;

/// The time after the drain timeout in which streams are closed.
const LAST_STREAMS: Duration = Duration::from_secs(7);

pub(crate) struct Retired {
    parts: Parts,
    /// They are kept until a successor is ready, since the first may fail.
    sockets: Mutex<Vec<(Role, Arc<TcpListener>)>>,
    end_streams: CancellationToken,
}

/// The link to a successor that is ready.
pub(crate) struct Successor(Link);

impl Retired {
    /// The tasks of the parts' controller have to have ended.
    pub(crate) fn new(parts: Parts, mut sockets: Vec<(Role, Arc<TcpListener>)>) -> Arc<Self> {
        parts.controller.engine().detach();
        let of_workloads = parts.controller.gateway().workload_sockets();
        sockets.extend(of_workloads.into_iter().map(|socket| (Role::Other, socket)));
        Arc::new(Self { parts, sockets: sockets.into(), end_streams: CancellationToken::new() })
    }

    /// Sends the sockets, and serves on until the successor is ready. It fails if that exits first.
    pub(crate) async fn hand_over(&self, stream: UnixStream) -> io::Result<Successor> {
        let mut link = Link::new(stream);
        let sockets = self.sockets.lock().clone();
        link.send_sockets(&sockets).await?;
        link.send(&self.first_report()).await?;
        while self.exchange(&mut link).await? == Stage::Starting {}
        self.sockets.lock().clear();
        Ok(Successor(link))
    }

    /// Stops accepting, and returns when the last connection and the last async call have ended.
    pub(crate) async fn finish(&self, Successor(mut link): Successor) {
        let is_drained = CancellationToken::new();
        let drain = async {
            self.drain().await;
            is_drained.cancel();
        };
        let follow = async {
            loop {
                // The last report has to be from after the last call was accepted.
                let is_last = is_drained.is_cancelled();
                match timeout(TIMEOUT, self.exchange(&mut link)).await {
                    Ok(Ok(_)) if !is_last => {}
                    _ => break,
                }
            }
            self.end_streams.cancel();
        };
        tokio::join!(drain, follow);
    }

    async fn drain(&self) {
        let Parts { controller, functions, predecessor, .. } = &self.parts;
        let all = async {
            let gateway = controller.gateway().retire(self.end_streams.clone());
            tokio::join!(gateway, functions.drain(), predecessor.closed());
        };
        let overdue = async {
            sleep(self.parts.drain_timeout()).await;
            self.end_streams.cancel();
            sleep(LAST_STREAMS).await;
        };
        tokio::select! {
            () = all => {}
            () = overdue => tracing::warn!("some requests are still open after drainTimeout"),
        }
    }

    /// Applies the next update and answers it. Returns how far the successor is.
    async fn exchange(&self, link: &mut Link) -> io::Result<Stage> {
        let Update { routes, stage } = link.receive().await?;
        for (id, routes) in &routes {
            self.parts.controller.follow_successor(id, routes);
        }
        if stage == Stage::Stopping {
            self.end_streams.cancel();
            self.parts.predecessor.set_stopping();
        }
        link.send(&self.report()).await?;
        Ok(stage)
    }

    fn report(&self) -> Report {
        let Parts { controller, openfaas, .. } = &self.parts;
        Report {
            demand: controller.demand_for_successor(),
            calls: openfaas.as_ref().map(|openfaas| openfaas.call_report()).unwrap_or_default(),
            workloads: Vec::new(),
        }
    }

    fn first_report(&self) -> Report {
        let reconcilers = self.parts.controller.reconcilers();
        let served = reconcilers.iter().filter(|reconciler| !reconciler.is_deleted());
        let workloads = served.map(|reconciler| reconciler.workload().id.clone()).collect();
        Report { workloads, ..self.report() }
    }
}
