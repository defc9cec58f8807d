//! The controller with the real decisions and the real gateway, on a fake engine and store.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod fakes;

use std::fmt::Debug;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use wakeline_controller::{Admission, AdmitOptions, Controller, Dependencies, Reconciler};
use wakeline_gateway::{Gateway, Limits, Settings, Threads};
use wakeline_manifest::{ReadContext, Source};
use wakeline_model::{Command, InstanceState, Name, Origin, Phase, WorkloadId};
use wakeline_platform::{LeaderLease, StoreError};

use self::fakes::{FakeEngine, FakeStore, Unused};

/// Long enough that only a fault runs into it.
const TIMEOUT: Duration = Duration::from_mins(1);

/// It has one workload, `app`.
struct Rig {
    controller: Arc<Controller>,
    engine: Arc<FakeEngine>,
    store: Arc<FakeStore>,
    id: WorkloadId,
}

impl Rig {
    async fn start() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let engine = Arc::new(FakeEngine::new(listener.local_addr().unwrap()));
        tokio::spawn(answer_all(listener));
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
        };
        let store = Arc::<FakeStore>::default();
        let leader_lease = Arc::<LeaderLease>::default();
        leader_lease.make_permanent();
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
            replica: "only".parse().unwrap(),
            leader_lease,
        });
        let id = WorkloadId { namespace: Name::default_namespace(), name: "app".parse().unwrap() };
        Self { controller: controller.await.unwrap(), engine, store, id }
    }

    /// `keys` are the workload's, besides its `run`.
    async fn apply(&self, keys: &str) {
        let text = format!("workloads: {{app: {{run: {{command: app}}, {keys}}}}}");
        let sources = [Source::new("app.yaml", "/".into(), text)];
        let admission = Admission::read(&self.controller, &sources, &ReadContext::default(), &[]);
        let outcome = admission.admit(|_| Origin::Api, AdmitOptions::default()).await.unwrap();
        assert!(outcome.accepted.is_some(), "{:?}", outcome.findings);
    }

    fn reconciler(&self) -> Arc<Reconciler> {
        self.controller.reconciler(&self.id).unwrap()
    }

    async fn request(&self) {
        let request = http::Request::get("/").header("host", "app").body(Default::default());
        let service = Arc::clone(&self.reconciler().service);
        assert_eq!(service.deliver(request.unwrap(), None).await.unwrap().status(), 204);
    }

    async fn wait_until_ready(&self, count: usize) {
        wait_for(|| self.reconciler().view().status.count(InstanceState::Ready), count).await;
    }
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

async fn wait_for<T: Debug + PartialEq>(look: impl Fn() -> T, expected: T) {
    let reached = async {
        while look() != expected {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    if tokio::time::timeout(TIMEOUT, reached).await.is_err() {
        assert_eq!(look(), expected);
    }
}

#[tokio::test]
async fn a_workload_that_is_applied_again_while_it_stops_does_not_scale_on_its_old_requests() {
    let rig = Rig::start().await;
    let keys = "scale: {max: 6}, triggers: [{type: http, rate: 1000000}]";
    rig.apply(keys).await;
    for _ in 0..300 {
        rig.request().await;
    }
    rig.controller.delete(&rig.id, &Origin::Api).await.unwrap();
    wait_for(|| rig.engine.phases(&rig.id), vec![Phase::Stopping]).await;

    rig.apply(&keys.replace("1000000", "1")).await;
    rig.reconciler().decide_now().await;
    let votes = rig.reconciler().view().status.votes.clone();
    assert_eq!(votes[0].wants, Some(0), "{votes:?}");
}

#[tokio::test]
async fn a_deleted_workload_is_forgotten_once_its_instances_have_ended() {
    let rig = Rig::start().await;
    rig.apply("scale: {min: 2}").await;
    rig.wait_until_ready(2).await;
    rig.controller.delete(&rig.id, &Origin::Api).await.unwrap();
    wait_for(|| rig.engine.phases(&rig.id), vec![Phase::Stopping; 2]).await;
    assert!(rig.reconciler().view().deleted);

    rig.engine.end_all(&rig.id);
    wait_for(|| rig.controller.reconciler(&rig.id).is_none(), true).await;
    wait_for(|| rig.engine.phases(&rig.id), Vec::new()).await;
}

#[tokio::test]
async fn a_panic_in_a_decision_does_not_freeze_the_workload() {
    let rig = Rig::start().await;
    rig.apply("scale: {min: 1}").await;
    rig.wait_until_ready(1).await;
    *rig.engine.panics.lock() = 1;
    rig.engine.notify(&rig.id);
    wait_for(|| *rig.engine.panics.lock(), 0).await;

    rig.request().await;
    rig.engine.end_all(&rig.id);
    wait_for(|| rig.engine.phases(&rig.id).contains(&Phase::Live), true).await;
}

#[tokio::test]
async fn a_revision_that_cannot_be_saved_does_not_start_until_it_can() {
    let rig = Rig::start().await;
    rig.apply("scale: {min: 1, max: 2}").await;
    rig.wait_until_ready(1).await;
    *rig.store.failure.lock() = Some(StoreError("the disk is full".into()));
    let error = rig.reconciler().command(Command::Restart).await.unwrap_err();
    assert_eq!(error.to_string(), "the disk is full");
    assert_eq!(rig.engine.phases(&rig.id), [Phase::Live]);

    *rig.store.failure.lock() = None;
    rig.reconciler().command(Command::Restart).await.unwrap();
    wait_for(|| rig.engine.phases(&rig.id).len(), 2).await;
}
