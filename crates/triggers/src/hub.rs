//! Reads triggers, once for all that ask the same question at about the same time.

use std::collections::HashMap;
use std::hash::RandomState;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use wakeline_core::{Human, Outcome, Reading, Time};
use wakeline_io::{Poller, Query, clock};

use crate::settings::Reader;
use crate::{Connections, Prepared, TYPES};

/// What has not been used for this long is forgotten, and its connections are closed.
const UNUSED_AFTER: Duration = Duration::from_mins(2);

/// Locked during a read, so that others who ask wait for its result.
type Latest = Arc<tokio::sync::Mutex<Option<Reading>>>;

#[derive(Default)]
pub struct Hub {
    connections: Connections,
    fingerprint_keys: RandomState,
    latest: Recent<u64, Latest>,
}

impl Hub {
    pub fn new(allocations: Option<Arc<dyn wakeline_io::Allocations>>) -> Self {
        Self {
            connections: Connections { allocations, ..Connections::default() },
            ..Self::default()
        }
    }

    fn prepare(&self, query: &Query) -> Result<(Prepared, Duration), String> {
        let entry = TYPES.iter().find(|entry| entry.described.kind == query.kind.as_str());
        let entry =
            entry.ok_or_else(|| format!("this version has no trigger of type {}", query.kind))?;
        let mut reader = Reader::resolved(&query.settings);
        let prepared = ((entry.prepare)(&mut reader, &self.fingerprint_keys), reader.timeout());
        reader
            .finish()
            .map(|()| prepared)
            .map_err(|errors| format!("`{}`: {}", errors[0].key, errors[0].message))
    }
}

#[async_trait]
impl Poller for Hub {
    async fn read(&self, query: Query, since: Time) -> Reading {
        let (prepared, timeout) = match self.prepare(&query) {
            Ok(prepared) => prepared,
            Err(cause) => {
                return Reading { began: clock::now(), outcome: Outcome::Failed(cause.into()) };
            }
        };
        let latest = self.latest.get(prepared.fingerprint);
        let mut latest = latest.lock().await;
        if let Some(reading) = latest.as_ref().filter(|reading| reading.began >= since) {
            return reading.clone();
        }
        let began = clock::now();
        let outcome = match tokio::time::timeout(timeout, (prepared.ask)(&self.connections)).await {
            Ok(Ok(Some(value))) if value.is_finite() => Outcome::Value(value),
            Ok(Ok(_)) if prepared.takes_empty_for_zero => Outcome::EmptyAsZero,
            Ok(Ok(_)) => Outcome::NoData,
            Ok(Err(cause)) => Outcome::Failed(one_line(&cause).into()),
            Err(_) => Outcome::Failed(format!("no answer within {}", Human(timeout)).into()),
        };
        latest.insert(Reading { began, outcome }).clone()
    }
}

/// Part of a cause is the server's words, and it ends up in logs and terminals.
fn one_line(cause: &str) -> String {
    cause.chars().take(300).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// A map that makes its own values, and drops those that have gone out of use.
pub(crate) struct Recent<K, V> {
    /// Each with its last use.
    values: Mutex<HashMap<K, (V, Time)>>,
    swept: Mutex<Time>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { values: Mutex::default(), swept: Mutex::default() }
    }
}

impl<K: Eq + std::hash::Hash, V: Clone + Default> Recent<K, V> {
    pub(crate) fn get(&self, key: K) -> V {
        let (now, mut values, mut swept) = (clock::now(), self.values.lock(), self.swept.lock());
        if now.since(*swept) > UNUSED_AFTER {
            values.retain(|_, (_, used)| now.since(*used) < UNUSED_AFTER);
            *swept = now;
        }
        let (value, used) = values.entry(key).or_default();
        *used = now;
        value.clone()
    }
}
