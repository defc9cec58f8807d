//! One controller, and short ways to use it.

use std::fmt::Debug;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use wakeline_controller::{Admission, AdmitOptions, Controller, Dependencies, Reconciler};
use wakeline_gateway::{Gateway, Limits, Settings, Threads};
use wakeline_manifest::{ReadContext, Source};
use wakeline_model::{InstanceState, Name, Origin, Severity, WorkloadId};
use wakeline_platform::LeaderLease;

use crate::fakes::{FakeEngine, FakeStore, Unused};

/// It is long enough that only a fault runs into it.
const TIMEOUT: Duration = Duration::from_mins(1);
/// The keys of a workload that has no route, and so needs no socket to be ready.
pub(crate) const WORKER: &str = "route: false";

pub(crate) struct Rig {
    pub(crate) controller: Arc<Controller>,
    pub(crate) engine: Arc<FakeEngine>,
    pub(crate) store: Arc<FakeStore>,
    pub(crate) lease: Arc<LeaderLease>,
}

pub(crate) fn id(name: &str) -> WorkloadId {
    WorkloadId { namespace: Name::default_namespace(), name: name.parse().unwrap() }
}

impl Rig {
    pub(crate) async fn start() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let engine = Arc::new(FakeEngine::new(listener.local_addr().unwrap()));
        tokio::spawn(answer_all(listener));
        Self::open(engine, Arc::default(), true).await
    }

    /// Starts another controller on the same engine and store.
    pub(crate) async fn peer(&self, leads: bool) -> Self {
        Self::open(Arc::clone(&self.engine), Arc::clone(&self.store), leads).await
    }

    async fn open(engine: Arc<FakeEngine>, store: Arc<FakeStore>, leads: bool) -> Self {
        let settings = Settings {
            trusted_proxies: Vec::new(),
            limits: Limits {
                connections: 100,
                held: 100,
                header_timeout: TIMEOUT,
                idle_timeout: TIMEOUT,
            },
            secret: "secret".into(),
            has_tenants: false,
            reserved_hosts: Vec::new(),
            opens_ports: false,
            access_log: None,
            inherited: Vec::new(),
        };
        let lease = Arc::<LeaderLease>::default();
        if leads {
            lease.make_permanent();
        }
        let controller = Controller::load(Dependencies {
            engine: engine.clone(),
            store: store.clone(),
            poller: Arc::new(Unused),
            trigger_types: Vec::new(),
            gateway: Gateway::new(settings, Threads::start().unwrap()),
            observer: Arc::new(Unused),
            routes_by_key: false,
            advertised: Ipv4Addr::LOCALHOST.into(),
            needs_host: None,
            is_shadow: false,
            predecessor: Arc::default(),
            peer_id: "peer".parse().unwrap(),
            leader_lease: Arc::clone(&lease),
        });
        let controller = controller.await.unwrap();
        controller.resume(|origin| *origin == wakeline_model::Origin::Api).await;
        controller.remove_orphans().await;
        Self { controller, engine, store, lease }
    }

    /// Admits a workload with these `keys` besides its `run`, and returns the codes of the errors.
    pub(crate) async fn admit(
        &self,
        name: &str,
        keys: &str,
        origin: Origin,
        options: AdmitOptions<'_>,
    ) -> Vec<String> {
        let text = format!("workloads: {{{name}: {{run: {{command: app}}, {keys}}}}}");
        let sources = [Source::new("app.yaml", "/".into(), text)];
        let admission = Admission::read(&self.controller, &sources, &ReadContext::default(), &[]);
        let outcome = admission.admit(|_| origin.clone(), options).await.unwrap();
        let errors = outcome.findings.iter().filter(|finding| finding.severity == Severity::Error);
        errors.map(|finding| finding.code.to_string()).collect()
    }

    pub(crate) async fn apply(&self, name: &str, keys: &str) {
        assert_eq!(self.admit(name, keys, Origin::Api, AdmitOptions::default()).await, [""; 0]);
    }

    /// Admits a workload as a watched file would, which waits for no engine call.
    pub(crate) async fn load_file(&self, name: &str, keys: &str) {
        assert_eq!(self.admit(name, keys, file(), AdmitOptions::default()).await, [""; 0]);
    }

    pub(crate) fn reconciler(&self, name: &str) -> Arc<Reconciler> {
        self.controller.reconciler(&id(name)).unwrap()
    }

    pub(crate) async fn request(&self, name: &str) {
        let request = http::Request::get("/").header("host", name).body(Default::default());
        let service = Arc::clone(&self.reconciler(name).service);
        assert_eq!(service.deliver(request.unwrap(), None).await.unwrap().status(), 204);
    }

    pub(crate) async fn wait_until_ready(&self, name: &str, count: usize) {
        wait_for(|| self.reconciler(name).snapshot().status.count(InstanceState::Ready), count)
            .await;
    }
}

pub(crate) fn file() -> Origin {
    Origin::File(std::path::Path::new("/app.yaml").into())
}

async fn answer_all(listener: TcpListener) {
    while let Ok((mut stream, _)) = listener.accept().await {
        tokio::spawn(async move {
            while let Ok(1..) = stream.read(&mut [0; 1024]).await {
                let _ = stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await;
            }
        });
    }
}

pub(crate) async fn wait_for<T: Debug + PartialEq>(read: impl Fn() -> T, expected: T) {
    let reached = async {
        while read() != expected {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    if tokio::time::timeout(TIMEOUT, reached).await.is_err() {
        assert_eq!(read(), expected);
    }
}
