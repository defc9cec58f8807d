//! Slows down jobs that succeed at once and leave their queue as it was.

use std::time::Duration;

use wakeline_model::{ChangeKind, Time};

use crate::deadlines::Deadlines;
use crate::instances::{TrackedInstance, retry_delay};

/// A job that succeeds sooner than this may have found nothing to do.
const EARLY_EXIT: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct StallDetector {
    /// Whether a job has exited early, and no reading has shown yet if it did any work.
    has_early_exit: bool,
    /// How many such exits in a row have left the depth unchanged.
    rounds: u32,
    last_round: Time,
}

impl StallDetector {
    pub(super) fn is_stalled(&self) -> bool {
        self.rounds > 1
    }

    pub(super) fn reset(&mut self) {
        self.has_early_exit = false;
        self.rounds = 0;
    }

    pub(super) fn record_success(&mut self, job: &TrackedInstance, now: Time) {
        if job.launched.is_none_or(|launched| now.since(launched) < EARLY_EXIT) {
            self.has_early_exit = true;
        } else {
            self.reset();
        }
    }

    /// Records that every depth has been read since the last exit.
    pub(super) fn record_fresh_depths(&mut self, now: Time) {
        if std::mem::take(&mut self.has_early_exit) {
            self.rounds += 1;
            self.last_round = now;
        }
    }

    pub(super) fn allows_start(&self, now: &mut Deadlines) -> bool {
        // The next reading, a moment away, will tell whether the last job did any work.
        let is_waiting_for_reading = self.has_early_exit && self.rounds > 0;
        !is_waiting_for_reading
            && now.is_due(self.last_round + retry_delay(self.rounds), ChangeKind::Retry)
    }
}
