//! One try of a call or of a callback, and what follows from it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode, header};
use wakeline_core::{AttemptResult, RetryDecision};
use wakeline_gateway::Rejection;
use wakeline_model::{Time, WorkloadId};
use wakeline_platform::{clock, watchdog};

use super::Queue;
use super::records::{Loaded, NextStep, Record, RowMeta, Stage};
use crate::call::{Address, CALL_ID, CallId, CallMode, Message};
use crate::callback::{self, Destination, Report};

/// Of an answer that is passed on to a callback.
const MAX_ANSWER: usize = 8 << 20;
/// While the store cannot be written to.
const PAUSE: Duration = Duration::from_secs(1);
const UNREADABLE_PAUSE: Duration = Duration::from_secs(30);

impl Queue {
    /// Returns what is left to do.
    pub(super) async fn carry(self: &Arc<Self>, id: &WorkloadId, meta: RowMeta) -> Option<RowMeta> {
        let closing = &self.function_index.background.closing;
        let _claim = self.claim(meta.row)?;
        let next_step = match (self.records.load(meta.row).await, meta.stage) {
            (Ok(Loaded::Cancelled), _) => return None,
            (Ok(Loaded::Whole(record)), Stage::Call) => self.call(id, *record).await?,
            (Ok(Loaded::Whole(record)), Stage::Callback) => self.call_back(id, *record).await,
            (Ok(Loaded::Damaged), _) => {
                tracing::error!(
                    "{id} has an async call whose record is damaged; it is left on disk"
                );
                return None;
            }
            (Err(error), _) => {
                tracing::error!("{id}: {error}");
                return Some(RowMeta { due: clock::wall() + UNREADABLE_PAUSE, ..meta });
            }
        };
        // The outcome is kept until it can be written, so that a full disk repeats no call.
        let mut has_complained = false;
        loop {
            match self.records.settle(meta, next_step.clone()).await {
                Ok(None) => {
                    self.nack(meta.row).await;
                    return None;
                }
                Ok(rest) => return rest,
                Err(_) if std::mem::replace(&mut has_complained, true) => {}
                Err(error) => tracing::error!("{id}: {error}"),
            }
            closing.run_until_cancelled(tokio::time::sleep(PAUSE)).await?;
        }
    }

    /// `None` leaves the call as it is, for the next run.
    async fn call(&self, id: &WorkloadId, record: Record) -> Option<NextStep> {
        let Record { message, called, callback, failures, .. } = record;
        let function = self.function_index.get(id);
        let began = Instant::now();
        let kept = if callback.is_some() { MAX_ANSWER } else { 0 };
        let outcome = match &function {
            Some(function) => function.deliver(message.clone(), kept).await,
            // It may be back in a moment, as after `faas-cli deploy --replace`.
            None => Err(Rejection::NoRoute),
        };
        let tried = match &outcome {
            Ok(answer) if watchdog::is_child_absent(answer.status(), answer.headers()) => {
                AttemptResult::NotRun
            }
            Ok(answer) => tried(answer),
            // The shutdown itself may have stopped the instance.
            Err(_) if self.function_index.background.closing.is_cancelled() => return None,
            Err(Rejection::Paused) => AttemptResult::Undelivered { age: Duration::ZERO },
            Err(
                Rejection::QueueFull
                | Rejection::CannotStart
                | Rejection::RolloutFailed
                | Rejection::HoldTimeout,
            ) => AttemptResult::Undelivered { age: CallId::age(&message.headers) },
            Err(Rejection::NoRoute | Rejection::Overloaded) => AttemptResult::NotRun,
            Err(_) => AttemptResult::Unanswered,
        };
        let settings =
            function.and_then(|function| function.workload().function.clone()).unwrap_or_default();
        let failures = match wakeline_core::after_attempt(&settings.retry, tried, failures) {
            RetryDecision::Again { wait, failures } => {
                return Some(NextStep::Again { failures, due: clock::wall() + wait });
            }
            RetryDecision::Done => failures,
            RetryDecision::GiveUp => {
                let cause = outcome.as_ref().map_or_else(
                    |rejection| rejection.code().to_owned(),
                    |answer| answer.status().to_string(),
                );
                tracing::warn!(
                    "{id} gives up on {} at try {}: {cause}",
                    name(&message),
                    failures + 1
                );
                failures + 1
            }
        };
        let Some(target) = callback else { return Some(NextStep::Over) };
        let attempts =
            if settings.retry.repeats_calls() { settings.retry.attempts.get() } else { 1 };
        let report = Report {
            call: &message.headers,
            called: &called,
            took: began.elapsed(),
            failures,
            attempts,
        };
        Some(NextStep::CallBack(report.with(outcome.unwrap_or_else(unanswered), target)))
    }

    async fn call_back(self: &Arc<Self>, id: &WorkloadId, record: Record) -> NextStep {
        let Record { message, failures, .. } = record;
        // The rest of the URL may be a secret.
        let call = name(&message);
        let host = message.target.host().unwrap_or("this gateway").to_owned();
        let outcome = match self.guard.way_to(&message.target).await {
            Ok(Destination::Here) => self.call_here(message).await,
            Ok(Destination::To(addresses)) => {
                callback::send(message, addresses).await.map(|answer| tried(&answer))
            }
            Ok(Destination::Refused) => {
                tracing::warn!(
                    "{id} does not call {host} back for {call}, since that is not public; list it in --callback-hosts"
                );
                return NextStep::Over;
            }
            Err(cause) => Err(cause),
        };
        let retry = callback::retry();
        if let RetryDecision::Again { wait, failures } = wakeline_core::after_attempt(
            &retry,
            *outcome.as_ref().unwrap_or(&AttemptResult::Unanswered),
            failures,
        ) {
            // A stranger's `Retry-After` must not keep its answer on this disk for hours.
            return NextStep::Again { failures, due: clock::wall() + wait.min(retry.max_wait) };
        }
        match outcome {
            Ok(AttemptResult::Answered { status: 300..400, .. }) => tracing::warn!(
                "{id}: {host} redirects the callback for {call}, which is not followed"
            ),
            Ok(AttemptResult::Answered { status: status @ 400.., .. }) => {
                tracing::warn!("{id}: {host} refuses the callback for {call} with {status}")
            }
            Ok(_) => {}
            Err(cause) => tracing::warn!("{id} gives up calling {host} back for {call}: {cause}"),
        }
        NextStep::Over
    }

    async fn call_here(self: &Arc<Self>, message: Message) -> Result<AttemptResult, String> {
        let answered = |status: StatusCode| AttemptResult::Answered {
            status: status.as_u16(),
            retry_after: None,
        };
        match Address::of(&message.target).ok_or("the URL names no function")? {
            (CallMode::Queued, address) => Ok(answered(
                self.take_over(address, message)
                    .await
                    .map_or_else(|error| error.status, |()| StatusCode::ACCEPTED),
            )),
            (CallMode::AtOnce, Address { called, target }) => {
                let function = self.function_index.find(&called).map_err(|error| error.text)?;
                let answer = function.deliver(Message { target, ..message }, 0).await;
                answer.map(|answer| tried(&answer)).map_err(|rejection| rejection.code().to_owned())
            }
        }
    }
}

/// For the log. A caller may have chosen the id.
fn name(message: &Message) -> String {
    let id = message.headers.get(CALL_ID).and_then(|id| id.to_str().ok()).unwrap_or("?");
    format!("the async call {id:.64}")
}

fn unanswered(rejection: Rejection) -> Response<Bytes> {
    let mut answer = Response::<Bytes>::default();
    *answer.status_mut() = if rejection == Rejection::NoRoute {
        StatusCode::NOT_FOUND
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    };
    answer
        .headers_mut()
        .insert(wakeline_gateway::ERROR_HEADER, http::HeaderValue::from_static(rejection.code()));
    answer
}

fn tried<B>(answer: &Response<B>) -> AttemptResult {
    AttemptResult::Answered {
        status: answer.status().as_u16(),
        retry_after: retry_after(answer.headers(), clock::wall()),
    }
}

/// In seconds, or as a date.
fn retry_after(headers: &HeaderMap, wall: Time) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let date = || jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok();
    text.parse().ok().map(Duration::from_secs).or_else(|| Some(Time::from(date()?).since(wall)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_in_both_of_its_forms() {
        let read = |text: &str| {
            let headers = HeaderMap::from_iter([(header::RETRY_AFTER, text.parse().unwrap())]);
            retry_after(&headers, Time::from_micros(60_000_000)).map(|wait| wait.as_secs())
        };
        let texts =
            ["7", "Thu, 01 Jan 1970 00:03:00 GMT", "Thu, 01 Jan 1970 00:00:00 GMT", "-1", "soon"];
        assert_eq!(texts.map(read), [Some(7), Some(120), Some(0), None, None]);
    }
}
