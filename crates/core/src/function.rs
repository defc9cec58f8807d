//! A service that can be called by its name: at once, from a queue, or on a schedule.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{CronSchedule, Signal, Workload};

/// However long an answer asks to be left alone.
const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);
/// How long a call waits for a function that cannot take it, and how often it asks.
const MAX_UNDELIVERED: Duration = Duration::from_hours(24);
const UNDELIVERED_PAUSE: Duration = Duration::from_secs(1);
/// Queued calls for one instance, where the workload names no number.
const DEFAULT_CALLS_PER_INSTANCE: u32 = 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Function {
    /// For queued calls.
    pub retry: Retry,
    pub schedules: Vec<CronSchedule>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retry {
    /// The first one included.
    pub attempts: NonZeroU32,
    /// The HTTP statuses that are worth another try.
    pub codes: Vec<u16>,
    pub min_wait: Duration,
    pub max_wait: Duration,
    /// Whether the owner has asked for retries, though perhaps with the default of each setting.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_requested: bool,
}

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
    TurnedAway,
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

impl Default for Retry {
    fn default() -> Self {
        Self {
            attempts: const { NonZeroU32::new(10).expect("it is not 0") },
            codes: vec![408, 429, 500, 502, 504],
            min_wait: Duration::from_secs(10),
            max_wait: Duration::from_mins(2),
            is_requested: false,
        }
    }
}

impl Retry {
    /// Whether a call that may have run is made again. That repeats its effects, such as a charge
    /// to a card, so it takes the owner's word.
    pub fn repeats_calls(&self) -> bool {
        *self != Self::default()
    }

    /// `failures` is how many tries came before this one.
    pub fn after(&self, tried: AttemptResult, failures: u32) -> RetryDecision {
        let asked = match tried {
            AttemptResult::Undelivered { age } if age >= MAX_UNDELIVERED => {
                return RetryDecision::GiveUp;
            }
            AttemptResult::Undelivered { .. } => {
                return RetryDecision::Again { wait: UNDELIVERED_PAUSE, failures };
            }
            AttemptResult::TurnedAway => None,
            AttemptResult::Answered { status, .. } if !self.codes.contains(&status) => {
                return RetryDecision::Done;
            }
            AttemptResult::Answered { status: 429, retry_after } => retry_after,
            _ if !self.repeats_calls() => return RetryDecision::GiveUp,
            AttemptResult::Answered { status: 503, retry_after } => retry_after,
            AttemptResult::Answered { .. } | AttemptResult::Unanswered => None,
        };
        if failures >= self.attempts.get() - 1 {
            return RetryDecision::GiveUp;
        }
        let doubled = self.min_wait.saturating_mul(2_u32.saturating_pow(failures));
        let wait = asked.map_or(doubled.min(self.max_wait), |asked| asked.min(MAX_RETRY_AFTER));
        RetryDecision::Again { wait: wait.max(self.min_wait), failures: failures + 1 }
    }
}

impl Workload {
    /// How many queued calls may be out at once. The rest wait on disk and not in the hold queue, where
    /// they would be in the way of callers who are waiting. With no instance, one goes to wake it.
    pub fn call_window(&self, ready: u32) -> u32 {
        let targets = self.triggers.iter().filter_map(|trigger| match trigger.signal {
            Signal::Http { concurrency, .. } => Some(concurrency?.ceil() as u32),
            _ => None,
        });
        let limit = self.route.as_ref().and_then(|route| route.max_in_flight).map(u32::from);
        let each = limit.or(targets.min()).unwrap_or(DEFAULT_CALLS_PER_INSTANCE);
        each.saturating_mul(ready).max(1)
    }
}
