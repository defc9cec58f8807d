//! Reads triggers, once for all that make the same query at about the same time.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::Mutex;
use wakeline_model::{DisplayDuration, KeyErrorKind, MetricValue, Reading, Time};
use wakeline_platform::{Poller, Query, clock, hide_secrets, secret_lines};

use crate::context::ScalerContext;
use crate::scaler::AnyScaler;
use crate::settings::SettingsParser;
use crate::{Platform, scalers};

const MAX_CAUSE: usize = 300;
/// Pushes that come within this time of a read are taken together.
const PUSH_GAP: Duration = Duration::from_millis(100);
const MAX_PUSHES_AT_ONCE: usize = 1024;

pub struct TriggerPoller(ScalerContext);

struct Prepared {
    scaler: Box<dyn AnyScaler>,
    timeout: Duration,
    hidden: Vec<String>,
}

impl TriggerPoller {
    pub fn new(platform: Platform) -> Self {
        Self(ScalerContext::new(platform))
    }

    fn prepare(&self, query: &Query) -> Result<Prepared, String> {
        let entry = scalers::ALL.iter().find(|entry| entry.described.kind == query.kind.as_str());
        let entry =
            entry.ok_or_else(|| format!("this version has no trigger of type {}", query.kind))?;
        let mut reader = SettingsParser::resolved(query, &self.0.platform.identity);
        let scaler = (entry.parse)(&mut reader);
        let timeout = reader.timeout();
        match reader.errors.iter().find(|error| error.kind != KeyErrorKind::Unused) {
            Some(error) => Err(format!("`{}`: {}", error.key, error.message)),
            None => Ok(Prepared { scaler, timeout, hidden: reader.hidden }),
        }
    }

    async fn read(&self, prepared: &Prepared) -> Reading {
        let began = clock::now();
        let outcome = match prepared.bounded(prepared.scaler.read(&self.0)).await {
            Ok(outcome) if outcome.value().is_ok_and(|value| !value.is_finite()) => {
                MetricValue::NoData
            }
            Ok(outcome) => outcome,
            Err(cause) => MetricValue::Failed(cause.into()),
        };
        Reading { began, result: outcome }
    }

    async fn relay(
        &self,
        prepared: &Prepared,
        report: &(dyn Fn(Reading) + Sync),
    ) -> Result<(), String> {
        let pushes = prepared.bounded(prepared.scaler.subscribe(&self.0)).await?;
        let mut batches = pushes.ready_chunks(MAX_PUSHES_AT_ONCE);
        while let Some(batch) = batches.next().await {
            if let Some(pushed) = batch.iter().flatten().max() {
                let mut reading = self.read(prepared).await;
                match &mut reading.result {
                    MetricValue::WithActivity { active, .. } => *active = *pushed,
                    nothing @ MetricValue::NoData if *pushed => {
                        *nothing =
                            MetricValue::WithActivity { value: 0.0, target: None, active: true }
                    }
                    _ => {}
                }
                report(reading);
            }
            batch.into_iter().try_for_each(|push| push.map(drop))?;
            tokio::time::sleep(PUSH_GAP).await;
        }
        Ok(())
    }
}

#[async_trait]
impl Poller for TriggerPoller {
    async fn read(&self, query: &Query, since: Time) -> Reading {
        let prepared = match self.prepare(query) {
            Ok(prepared) => prepared,
            Err(cause) => {
                return Reading { began: clock::now(), result: MetricValue::Failed(cause.into()) };
            }
        };
        let key = (prepared.scaler.fingerprint(&self.0), prepared.timeout, &prepared.hidden);
        let latest = self.0.get_or_create::<Mutex<Option<Reading>>>(&key);
        // Held during a read, so that others who ask wait for its result.
        let mut latest = latest.lock().await;
        match latest.as_ref().filter(|reading| reading.began >= since) {
            Some(reading) => reading.clone(),
            None => latest.insert(self.read(&prepared).await).clone(),
        }
    }

    async fn listen(&self, query: &Query, report: &(dyn Fn(Reading) + Sync)) -> Result<(), String> {
        let prepared = self.prepare(query)?;
        self.relay(&prepared, report).await.map_err(|cause| prepared.sanitize(cause))
    }
}

impl Prepared {
    async fn bounded<T>(&self, work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
        match tokio::time::timeout(self.timeout, AssertUnwindSafe(work).catch_unwind()).await {
            Ok(Ok(done)) => done.map_err(|cause| self.sanitize(cause)),
            // Not every client library expects nonsense from its server.
            Ok(Err(_)) => Err("the answer cannot be understood".into()),
            Err(_) => Err(format!("no answer within {}", DisplayDuration(self.timeout))),
        }
    }

    /// Part of a cause is the server's words, which may quote what it was sent, and it ends up in logs
    /// and terminals.
    fn sanitize(&self, cause: String) -> String {
        let cause = hide_secrets(cause, &secret_lines(self.hidden.iter().map(String::as_bytes)));
        cause.chars().take(MAX_CAUSE).map(|c| if c.is_control() { ' ' } else { c }).collect()
    }
}
