//! The new Wakeline's side: it asks for the folder, and then follows the old one until that exits.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use wakeline_controller::Predecessor;
use wakeline_model::WorkloadId;
use wakeline_openfaas::CallReport;
use wakeline_platform::with_socket_path;

use super::protocol::{Link, Report, Request, Stage, TIMEOUT, Update};
use crate::data_dir::DataDir;
use crate::server::sockets::Inherited;

/// A request that is held at the old Wakeline waits up to twice this much longer than it would here.
const EXCHANGE_INTERVAL: Duration = Duration::from_millis(50);

/// What a Wakeline starts from, besides its data folder.
#[derive(Default)]
pub(crate) struct Inheritance {
    pub(crate) sockets: Inherited,
    pub(crate) predecessor: PredecessorLink,
    /// The workloads that the old Wakeline serves.
    pub(crate) workloads: Vec<WorkloadId>,
}

/// The link to the old Wakeline, which breaks when this is dropped. By default there is none.
pub(crate) struct PredecessorLink {
    pub(crate) demand: Arc<Predecessor>,
    /// The channel closes with the link.
    pub(crate) calls: watch::Receiver<CallReport>,
    stage: watch::Sender<Stage>,
    guard: Option<DropGuard>,
}

impl Default for PredecessorLink {
    fn default() -> Self {
        Self {
            demand: Arc::default(),
            calls: watch::Sender::default().subscribe(),
            stage: watch::Sender::new(Stage::Starting),
            guard: None,
        }
    }
}

/// Asks the Wakeline that has the folder to hand over. It fails if that refuses.
pub(crate) async fn ask(data_dir: &DataDir, replaces: bool) -> io::Result<Inheritance> {
    let connect = |path: &std::path::Path| std::os::unix::net::UnixStream::connect(path);
    let stream = with_socket_path(&data_dir.handover_socket(), connect)?;
    stream.set_nonblocking(true)?;
    let mut link = Link::new(UnixStream::from_std(stream)?);
    link.send(&Request { replaces }).await?;
    Inheritance::receive(link.into_stream()).await
}

impl Inheritance {
    /// Receives the sockets and the first report, and follows the later ones in a task.
    pub(crate) async fn receive(stream: UnixStream) -> io::Result<Self> {
        let mut link = Link::new(stream);
        let sockets = timeout(TIMEOUT, link.receive_sockets()).await??;
        let first: Report = timeout(TIMEOUT, link.receive()).await??;
        let (calls, calls_receiver) = watch::channel(first.calls);
        let cancel = CancellationToken::new();
        let predecessor = PredecessorLink {
            calls: calls_receiver,
            guard: Some(cancel.clone().drop_guard()),
            ..PredecessorLink::default()
        };
        predecessor.demand.update(first.demand);

        let demand = Arc::clone(&predecessor.demand);
        let stage = predecessor.stage.subscribe();
        tokio::spawn(async move {
            cancel.run_until_cancelled(follow(link, &demand, &calls, stage)).await;
            demand.update(Vec::new());
        });
        Ok(Self { sockets, predecessor, workloads: first.workloads })
    }
}

impl PredecessorLink {
    pub(crate) fn exists(&self) -> bool {
        self.guard.is_some()
    }

    /// Has the old Wakeline stop accepting connections.
    pub(crate) fn set_serving(&self) {
        self.stage.send_replace(Stage::Serving);
    }

    /// Has the old Wakeline close its streams too.
    pub(crate) fn set_stopping(&self) {
        self.stage.send_replace(Stage::Stopping);
    }

    pub(crate) async fn closed(&self) {
        let mut calls = self.calls.clone();
        while calls.changed().await.is_ok() {}
    }
}

/// Exchanges routes for reports until the link breaks. One exchange is under way at a time, so each
/// report is of a gateway that has all the routes that were sent.
async fn follow(
    mut link: Link,
    demand: &Predecessor,
    calls: &watch::Sender<CallReport>,
    stage: watch::Receiver<Stage>,
) -> io::Result<()> {
    loop {
        sleep(EXCHANGE_INTERVAL).await;
        let update = Update { routes: demand.take_routes(), stage: *stage.borrow() };
        let exchange = async {
            link.send(&update).await?;
            link.receive::<Report>().await
        };
        let report = timeout(TIMEOUT, exchange).await??;
        demand.update(report.demand);
        calls.send_if_modified(|known| std::mem::replace(known, report.calls) != *known);
    }
}
