//! The `Config` object, which both containers and images have.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::json::or_default;

const DEFAULT_HEALTH_INTERVAL: Duration = Duration::from_secs(30);
/// This stands in for a grace period that has no end.
const MAX_GRACE_PERIOD: Duration = Duration::from_hours(24);
/// Linux's numbers, since containers run on Linux whatever this machine is.
const SIGNALS: [(&str, u8); 9] = [
    ("HUP", 1),
    ("INT", 2),
    ("QUIT", 3),
    ("USR1", 10),
    ("USR2", 12),
    ("TERM", SIGTERM),
    ("WINCH", 28),
    ("PWR", 30),
    ("RTMIN+3", 37),
];
const SIGTERM: u8 = 15;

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
    stop_timeout: Option<i64>,
    #[serde(deserialize_with = "or_default")]
    stop_signal: String,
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

    /// Returns the end of the command line of its health check.
    pub(super) fn health_command(&self) -> Option<String> {
        let words = self.healthcheck.test.get(1..)?;
        (!words.is_empty()).then(|| words.join(" "))
    }

    /// Returns the time between its stop signal and a kill, if it has one of its own.
    pub(crate) fn grace_period(&self) -> Option<Duration> {
        let written = u64::try_from(self.stop_timeout?).map(Duration::from_secs);
        Some(written.unwrap_or(MAX_GRACE_PERIOD).min(MAX_GRACE_PERIOD))
    }

    /// Returns the number of the signal that `docker stop` sends.
    pub(crate) fn stop_signal(&self) -> u8 {
        let written = self.stop_signal.to_uppercase();
        let named = SIGNALS.iter().find(|(name, _)| *name == written.trim_start_matches("SIG"));
        written.parse().ok().or(named.map(|(_, number)| *number)).unwrap_or(SIGTERM)
    }

    pub(crate) fn exposed_ports(&self) -> BTreeSet<u16> {
        tcp_ports(&self.exposed_ports)
    }
}

/// Returns the TCP ports among keys such as `80/tcp`.
pub(super) fn tcp_ports<T>(ports: &BTreeMap<String, T>) -> BTreeSet<u16> {
    ports.keys().filter_map(|port| port.trim_end_matches("/tcp").parse().ok()).collect()
}
