//! When a queued call of a function is made, and when it is made again.

use std::time::Duration;

use wakeline_model::{Retry, Signal, Workload};

/// The longest `Retry-After` that is obeyed.
const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);
/// How long a call waits for a function that cannot take it, and how often it asks.
const MAX_UNDELIVERED: Duration = Duration::from_hours(24);
const UNDELIVERED_PAUSE: Duration = Duration::from_secs(1);
/// The number of queued calls for one instance, where the workload names no number.
const DEFAULT_CALLS_PER_INSTANCE: u32 = 10;

/// How one try of a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttemptResult {
    Answered {
        status: u16,
        retry_after: Option<Duration>,
    },
    /// It may have run, and no whole answer came.
    Unanswered,
    /// It is known not to have run: the function was missing, or had no room for it.
    NotRun,
    /// No instance got it, so it has used up no try.
    Undelivered {
        age: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryDecision {
    Done,
    Again { wait: Duration, failures: u32 },
    GiveUp,
}

/// Decides what follows an attempt. `failures` is how many attempts came before it.
pub fn after_attempt(retry: &Retry, result: AttemptResult, failures: u32) -> RetryDecision {
    let retry_after = match result {
        AttemptResult::Undelivered { age } if age >= MAX_UNDELIVERED => {
            return RetryDecision::GiveUp;
        }
        AttemptResult::Undelivered { .. } => {
            return RetryDecision::Again { wait: UNDELIVERED_PAUSE, failures };
        }
        AttemptResult::NotRun => None,
        AttemptResult::Answered { status, .. } if !retry.codes.contains(&status) => {
            return RetryDecision::Done;
        }
        AttemptResult::Answered { status: 429, retry_after } => retry_after,
        _ if !retry.repeats_calls() => return RetryDecision::GiveUp,
        AttemptResult::Answered { status: 503, retry_after } => retry_after,
        AttemptResult::Answered { .. } | AttemptResult::Unanswered => None,
    };
    if failures >= retry.attempts.get() - 1 {
        return RetryDecision::GiveUp;
    }
    let doubled = retry.min_wait.saturating_mul(2_u32.saturating_pow(failures));
    let wait = retry_after
        .map_or(doubled.min(retry.max_wait), |retry_after| retry_after.min(MAX_RETRY_AFTER));
    RetryDecision::Again { wait: wait.max(retry.min_wait), failures: failures + 1 }
}

/// Returns how many queued calls may be out at once. The rest wait on disk and not in the hold queue, where
/// they would be in the way of callers who are waiting. With no instance, one goes to wake it.
pub fn call_window(workload: &Workload, ready: u32) -> u32 {
    let targets = workload.triggers.iter().filter_map(|trigger| match trigger.signal {
        Signal::Http { concurrency, .. } => Some(concurrency?.ceil() as u32),
        _ => None,
    });
    let limit = workload.route.as_ref().and_then(|route| route.max_in_flight).map(u32::from);
    let each = limit.or(targets.min()).unwrap_or(DEFAULT_CALLS_PER_INSTANCE);
    each.saturating_mul(ready).max(1)
}
