//! The [`Poller`], which reads a trigger once for all that make the same query at about the same
//! time.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::Mutex;
use wakeline_model::{DisplayDuration, KeyErrorKind, MetricValue, Reading, Time};
use wakeline_platform::{Poller, Query, clock, hide_secrets, secret_lines};

use crate::context::{Platform, ScalerContext};
use crate::scaler::AnyScaler;
use crate::scalers;
use crate::settings::SettingsParser;

const MAX_ERROR_CHARS: usize = 300;
/// Pushes that arrive within this time of a read are handled as one.
const PUSH_DEBOUNCE: Duration = Duration::from_millis(100);
const MAX_PUSHES_AT_ONCE: usize = 1024;

pub struct TriggerPoller {
    context: ScalerContext,
}

/// A scaler with its settings parsed, ready to be read.
struct Prepared {
    scaler: Box<dyn AnyScaler>,
    timeout: Duration,
    secrets: Vec<String>,
}

impl TriggerPoller {
    pub fn new(platform: Platform) -> Self {
        Self { context: ScalerContext::new(platform) }
    }

    fn prepare(&self, query: &Query) -> Result<Prepared, String> {
        let entry =
            scalers::ALL.iter().find(|entry| entry.trigger_type.kind == query.kind.as_str());
        let entry =
            entry.ok_or_else(|| format!("this version has no trigger of type {}", query.kind))?;
        let mut parser = SettingsParser::for_query(query, &self.context.platform.identity);
        let scaler = (entry.parse)(&mut parser);
        let timeout = parser.timeout();
        match parser.errors.iter().find(|error| error.kind != KeyErrorKind::Unused) {
            Some(error) => Err(format!("`{}`: {}", error.key, error.message)),
            None => Ok(Prepared { scaler, timeout, secrets: parser.secrets }),
        }
    }

    async fn read_scaler(&self, prepared: &Prepared) -> Reading {
        let began = clock::now();
        let result = match prepared.run_guarded(prepared.scaler.read(&self.context)).await {
            Ok(metric) if metric.value().is_ok_and(|value| !value.is_finite()) => {
                MetricValue::NoData
            }
            Ok(metric) => metric,
            Err(error) => MetricValue::Failed(error.into()),
        };
        Reading { began, result }
    }

    /// Reads the scaler after each batch of pushes, and reports the reading with the pushed
    /// activity.
    async fn forward_pushes(
        &self,
        prepared: &Prepared,
        report: &(dyn Fn(Reading) + Sync),
    ) -> Result<(), String> {
        let pushes = prepared.run_guarded(prepared.scaler.subscribe(&self.context)).await?;
        let mut batches = pushes.ready_chunks(MAX_PUSHES_AT_ONCE);
        while let Some(batch) = batches.next().await {
            if let Some(pushed) = batch.iter().flatten().max() {
                let mut reading = self.read_scaler(prepared).await;
                match &mut reading.result {
                    MetricValue::WithActivity { active, .. } => *active = *pushed,
                    no_data @ MetricValue::NoData if *pushed => {
                        *no_data =
                            MetricValue::WithActivity { value: 0.0, target: None, active: true }
                    }
                    _ => {}
                }
                report(reading);
            }
            if let Some(error) = batch.into_iter().find_map(Result::err) {
                return Err(error);
            }
            tokio::time::sleep(PUSH_DEBOUNCE).await;
        }
        Ok(())
    }
}

#[async_trait]
impl Poller for TriggerPoller {
    async fn read(&self, query: &Query, since: Time) -> Reading {
        let prepared = match self.prepare(query) {
            Ok(prepared) => prepared,
            Err(error) => {
                return Reading { began: clock::now(), result: MetricValue::Failed(error.into()) };
            }
        };
        let key = (prepared.scaler.fingerprint(&self.context), prepared.timeout, &prepared.secrets);
        let latest = self.context.get_or_create::<Mutex<Option<Reading>>>(&key);
        // The lock is held during a read, so that other callers wait for its result.
        let mut latest = latest.lock().await;
        match latest.as_ref().filter(|reading| reading.began >= since) {
            Some(reading) => reading.clone(),
            None => latest.insert(self.read_scaler(&prepared).await).clone(),
        }
    }

    async fn listen(&self, query: &Query, report: &(dyn Fn(Reading) + Sync)) -> Result<(), String> {
        let prepared = self.prepare(query)?;
        self.forward_pushes(&prepared, report).await.map_err(|error| prepared.sanitize(error))
    }
}

impl Prepared {
    /// Runs `work` within the trigger's timeout, and turns a panic into an error.
    async fn run_guarded<T>(
        &self,
        work: impl Future<Output = Result<T, String>>,
    ) -> Result<T, String> {
        match tokio::time::timeout(self.timeout, AssertUnwindSafe(work).catch_unwind()).await {
            Ok(Ok(done)) => done.map_err(|error| self.sanitize(error)),
            // A client library may panic on a malformed response.
            Ok(Err(_)) => Err("the answer cannot be understood".into()),
            Err(_) => Err(format!("no answer within {}", DisplayDuration(self.timeout))),
        }
    }

    /// Hides secrets and control characters. An error may include the server's message, which may
    /// quote the request, and it ends up in logs and terminals.
    fn sanitize(&self, error: String) -> String {
        let error = hide_secrets(error, &secret_lines(self.secrets.iter().map(String::as_bytes)));
        error.chars().take(MAX_ERROR_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
    }
}
