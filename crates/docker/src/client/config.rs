//! The `Config` object, which both containers and images have.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::json::or_default;

const DEFAULT_HEALTH_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Config {
    pub(crate) tty: bool,
    #[serde(deserialize_with = "or_default")]
    pub(crate) labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    exposed_ports: BTreeMap<String, IgnoredAny>,
    #[serde(deserialize_with = "or_default")]
    pub(crate) volumes: BTreeMap<String, IgnoredAny>,
    #[serde(deserialize_with = "or_default")]
    pub(crate) entrypoint: serde_json::Value,
    /// The grace period in seconds. A negative one has no end.
    pub(crate) stop_timeout: Option<i64>,
    #[serde(deserialize_with = "or_default")]
    healthcheck: Healthcheck,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Healthcheck {
    #[serde(deserialize_with = "or_default")]
    test: Vec<String>,
    #[serde(rename = "Interval")]
    interval_nanos: i64,
}

impl Config {
    /// Returns the time between health checks, or `None` if there is no check.
    pub(crate) fn health_interval(&self) -> Option<Duration> {
        if self.healthcheck.test.first()? == "NONE" {
            return None;
        }
        match u64::try_from(self.healthcheck.interval_nanos) {
            Ok(nanos @ 1..) => Some(Duration::from_nanos(nanos)),
            _ => Some(DEFAULT_HEALTH_INTERVAL),
        }
    }

    pub(crate) fn exposed_ports(&self) -> BTreeSet<u16> {
        tcp_ports(&self.exposed_ports)
    }
}

/// Returns the TCP ports among keys such as `80/tcp`.
pub(super) fn tcp_ports(ports: &BTreeMap<String, IgnoredAny>) -> BTreeSet<u16> {
    ports.keys().filter_map(|port| port.trim_end_matches("/tcp").parse().ok()).collect()
}
