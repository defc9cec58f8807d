//! The settings and the shutdown state that all client connections share.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use ipnet::IpNet;
use tokio_util::sync::CancellationToken;

use crate::access_log::AccessLog;
use crate::limits::{Limit, Limits};
use crate::task_group::TaskGroup;

/// The side of the gateway that faces clients.
pub(crate) struct Frontend {
    pub(crate) limits: Limits,
    /// The open connections of all listeners.
    pub(crate) connections: Limit,
    pub(crate) trusted_proxies: TrustedProxies,
    pub(crate) access_log: Option<AccessLog>,
    /// The public listeners, their connections, and the tunnels of upgraded connections.
    pub(crate) task_group: TaskGroup,
    /// It is set once another Wakeline has the listeners. Streams then go on until it is cancelled.
    pub(crate) stream_reprieve: OnceLock<CancellationToken>,
    /// Whether `task_group` is closing. Unlike its token, this can be read without a lock.
    is_closing: AtomicBool,
}

impl Frontend {
    pub(crate) fn new(limits: Limits, trusted: Vec<IpNet>, access_log: Option<AccessLog>) -> Self {
        Self {
            limits,
            connections: Limit::new(limits.connections),
            trusted_proxies: TrustedProxies { networks: trusted, first_untrusted: OnceLock::new() },
            access_log,
            task_group: TaskGroup::default(),
            stream_reprieve: OnceLock::new(),
            is_closing: AtomicBool::new(false),
        }
    }

    pub(crate) fn set_closing(&self) {
        self.is_closing.store(true, Ordering::Release);
    }

    pub(super) fn is_closing(&self) -> bool {
        self.is_closing.load(Ordering::Acquire)
    }
}

/// The clients whose forwarded headers are believed.
pub(crate) struct TrustedProxies {
    networks: Vec<IpNet>,
    /// The first client whose forwarded headers were dropped.
    first_untrusted: OnceLock<IpAddr>,
}

impl TrustedProxies {
    pub(super) fn contains(&self, address: IpAddr) -> bool {
        self.networks.iter().any(|network| network.contains(&address))
    }

    /// Records that a client's forwarded headers were dropped, and logs a warning the first time.
    pub(super) fn record_untrusted(&self, address: IpAddr) {
        if self.first_untrusted.set(address).is_ok()
            && let Some(warning) = self.warning()
        {
            tracing::warn!("{warning}");
        }
    }

    pub(crate) fn warning(&self) -> Option<String> {
        let address = self.first_untrusted.get()?;
        Some(format!(
            "the forwarded headers of {address} are dropped, so apps see its address and scheme in \
             place of its clients'; if that is your proxy, name it in --trusted-proxies"
        ))
    }
}
