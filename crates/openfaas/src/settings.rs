//! The settings of the OpenFaaS API.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use wakeline_ha::Replicas;
use wakeline_model::HostPattern;

use crate::call_report::CallReport;
use crate::callback::ListedHost;
use crate::login::Login;
use crate::queue::Nats;

pub struct Settings {
    /// Whether the whole API is on. Otherwise `/system/` is closed, and calls are not taken until
    /// the first function is defined.
    pub always_on: bool,
    /// The hosts at which the API is served, besides addresses and its usual names.
    pub hosts: Vec<HostPattern>,
    pub database: PathBuf,
    /// The reports of the Wakeline that this one replaces. The channel closes when that has exited.
    pub predecessor: tokio::sync::watch::Receiver<CallReport>,
    pub logins: Vec<Login>,
    /// The address on which the gateway listens.
    pub listen: SocketAddr,
    pub callback_hosts: Vec<ListedHost>,
    /// How many async calls one function may have waiting.
    pub backlog: u64,
    /// The codes of the findings to ignore in a deployment.
    pub allow: Vec<String>,
    /// The engine's name, for `/system/info`.
    pub orchestration: String,
    pub replicas: Option<Arc<Replicas>>,
    /// The NATS stream that keeps async calls in place of this peer's disk.
    pub nats: Option<Nats>,
}
