//! Routes, counts, holds and proxies requests and TCP connections.
//!
//! Each routed workload has a [`Service`]. Its controller reads demand from the service and tells it
//! which instances may serve; the gateway never learns how that was decided.
//!
//! This API is internal to Wakeline and may change in any release.

mod access;
mod body;
mod certificates;
mod connection;
mod dial;
mod dispatch;
mod downstream;
mod fallback;
mod handler;
mod headers;
mod keys;
mod limits;
mod listener;
mod needs_ports;
mod pacer;
mod proxy;
mod quiet;
mod replay;
mod response;
mod router;
mod service;
mod socket;
mod stats;
mod tcp;
mod threads;
mod tunnel;
mod upstream;

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use ipnet::IpNet;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use wakeline_model::{ReservedHost, Route};

pub use self::access::{Access, RequestLine};
pub use self::certificates::{Certificate, Certificates};
pub use self::dial::Dialer;
pub use self::handler::{Handler, PathMatch, RequestHandle};
pub use self::keys::ROUTE_HEADER;
use self::limits::Limit;
pub use self::limits::Limits;
pub use self::listener::bind;
pub use self::needs_ports::NeedsPort;
pub use self::proxy::OverloadPredicate;
pub use self::response::{ERROR_HEADER, Rejection, ResponseBody};
use self::router::Router;
pub use self::service::{Counters, Service};
pub use self::stats::ResponseStats;
pub use self::threads::Threads;

pub struct Settings {
    pub trusted_proxies: Vec<IpNet>,
    pub limits: Limits,
    /// A DNS label that outlives a restart. It is the end of every workload's key.
    pub secret: String,
    /// Whether a host's other paths are kept from the other namespaces' routes for any host.
    pub has_tenants: bool,
    pub reserved_hosts: Vec<ReservedHost>,
    /// A shadow leaves them to whoever it compares itself with.
    pub opens_ports: bool,
    /// Hears of each request when it is over, and must not wait.
    pub access_log: Option<Arc<dyn Fn(Access) + Send + Sync>>,
}

pub struct Gateway {
    settings: Settings,
    router: Router,
    handler: OnceLock<Arc<dyn Handler>>,
    threads: Threads,
    /// By a workload's key, the digests of the rules that a proxy may have applied.
    proxy_rules: papaya::HashMap<Box<str>, Vec<u64>>,
    ports: Mutex<HashMap<SocketAddr, tcp::Port>>,
    /// Of ports that have been given up, for as long as they have connections.
    former_ports: Mutex<Vec<Weak<tcp::Destination>>>,
    open: Limit,
    held: Limit,
    reserve: listener::SpareFds,
    /// The first client whose forwarded headers were dropped.
    untrusted_proxy: OnceLock<IpAddr>,
    /// Cancelled when the gateway begins to serve.
    serving: CancellationToken,
    is_closing: AtomicBool,
    unrouted: AtomicU64,
    shed: AtomicU64,
    http: TaskGroup,
    tcp: TaskGroup,
}

/// Listeners and connections that are closed together.
#[derive(Default)]
struct TaskGroup {
    closing: CancellationToken,
    tasks: TaskTracker,
}

impl Gateway {
    pub fn new(settings: Settings, threads: Threads) -> Arc<Self> {
        Arc::new(Self {
            router: Router::default(),
            handler: OnceLock::new(),
            threads,
            proxy_rules: papaya::HashMap::new(),
            ports: Mutex::default(),
            former_ports: Mutex::default(),
            open: Limit::new(settings.limits.connections),
            held: Limit::new(settings.limits.held),
            reserve: listener::SpareFds::default(),
            untrusted_proxy: OnceLock::new(),
            serving: CancellationToken::new(),
            is_closing: AtomicBool::new(false),
            unrouted: AtomicU64::new(0),
            shed: AtomicU64::new(0),
            http: TaskGroup::default(),
            tcp: TaskGroup::default(),
            settings,
        })
    }

    /// There is one handler, and it stays.
    pub fn mount(&self, handler: Arc<dyn Handler>) {
        self.handler.get_or_init(|| handler);
    }

    /// Sends the hosts and paths of `route` to `service`, whoever had them before.
    pub fn route(self: &Arc<Self>, route: &Route, service: &Arc<Service>) {
        service.configure(route, &self.held);
        for rule in &route.matches {
            for claim in rule.keys() {
                match claim.host.tcp() {
                    Some(address) => self.open_port(address, service),
                    None => self.router.insert(claim, rule.is_local, service),
                }
            }
        }
    }

    /// Withdraws those hosts and paths of `old` that `service` still has and `kept` does not list.
    /// Routing first and withdrawing afterwards leaves no moment with a 404.
    pub fn withdraw(&self, old: &Route, kept: Option<&Route>, service: &Arc<Service>) {
        let is_kept = |claim| kept.is_some_and(|kept| kept.keys().any(|other| other == claim));
        for claim in old.keys().filter(|claim| !is_kept(*claim)) {
            match claim.host.tcp() {
                Some(address) => self.close_port(address, service),
                None => self.router.remove(claim, service),
            }
        }
    }

    pub fn reserved_hosts(&self) -> &[ReservedHost] {
        &self.settings.reserved_hosts
    }

    /// What is wrong with no one workload.
    pub fn warning(&self) -> Option<String> {
        let address = self.untrusted_proxy.get()?;
        Some(format!(
            "the forwarded headers of {address} are dropped, so apps see its address and scheme in \
             place of its clients'; if that is your proxy, name it in --trusted-proxies"
        ))
    }

    /// How many requests matched no route.
    pub fn unrouted(&self) -> u64 {
        self.unrouted.load(Ordering::Relaxed)
    }

    pub fn open_connections(&self) -> usize {
        self.open.count()
    }

    /// How many connections were refused for want of room.
    pub fn shed_connections(&self) -> u64 {
        self.shed.load(Ordering::Relaxed)
    }

    fn is_closing(&self) -> bool {
        self.is_closing.load(Ordering::Acquire)
    }

    /// Stops accepting requests, and returns when the last has been answered. TCP routes stay open, since
    /// those requests may need them.
    pub async fn drain(&self) {
        self.is_closing.store(true, Ordering::Release);
        self.end_former_ports();
        self.http.end().await;
    }

    pub async fn drain_ports(&self) {
        self.tcp.end().await;
    }
}

impl TaskGroup {
    async fn end(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
