//! The limits on waiting calls. A [`BudgetPermit`] is one call's share, from its first byte to its
//! end.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::record::Stage;

pub(super) const MAX_TOTAL_BYTES: u64 = 1 << 30;
/// The limit for each function, so that one cannot crowd out the others.
const MAX_FUNCTION_BYTES: u64 = 256 << 20;

/// The budget of one function.
pub(super) struct Budget {
    max_calls: u64,
    /// The usage of each stage.
    used: Mutex<[Usage; 2]>,
    total_bytes: Arc<AtomicU64>,
}

#[derive(Clone, Copy, Default)]
struct Usage {
    rows: u64,
    bytes: u64,
}

pub(super) struct BudgetPermit {
    budget: Arc<Budget>,
    stage: Stage,
    bytes: u64,
}

/// The source of a call.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Client,
    /// The call is a callback or comes from NATS, so it is stored already. Other callbacks must not
    /// keep it out, since they may be waiting for it to go.
    Internal,
}

impl Budget {
    pub(super) fn new(max_calls: u64, total_bytes: &Arc<AtomicU64>) -> Arc<Self> {
        Arc::new(Self { max_calls, used: Mutex::default(), total_bytes: Arc::clone(total_bytes) })
    }

    pub(super) fn is_unused(&self) -> bool {
        self.used.lock().iter().all(|usage| usage.rows == 0)
    }

    /// Returns whether more responses may be stored. A response cannot be refused once it is there,
    /// so this limit has to hold calls back.
    pub(super) fn has_capacity_for_responses(&self) -> bool {
        self.used.lock()[Stage::Callback as usize].bytes < MAX_FUNCTION_BYTES
    }

    /// Counts one more call, of no bytes yet, even beyond the limits.
    pub(super) fn acquire(self: &Arc<Self>) -> BudgetPermit {
        self.used.lock()[Stage::Call as usize].rows += 1;
        BudgetPermit { budget: Arc::clone(self), stage: Stage::Call, bytes: 0 }
    }
}

impl BudgetPermit {
    pub(super) fn set(&mut self, stage: Stage, bytes: u64) {
        let mut used = self.budget.used.lock();
        used[self.stage as usize].rows -= 1;
        used[self.stage as usize].bytes -= self.bytes;
        used[stage as usize].rows += 1;
        used[stage as usize].bytes += bytes;
        self.budget.total_bytes.fetch_add(bytes.wrapping_sub(self.bytes), Ordering::SeqCst);
        self.stage = stage;
        self.bytes = bytes;
    }

    /// Makes this a call of `bytes`, and returns whether that is within the limits.
    #[must_use]
    pub(super) fn resize_call(&mut self, bytes: u64, source: Source) -> bool {
        self.set(Stage::Call, bytes);
        let [calls, callbacks] = *self.budget.used.lock();
        let (others, total_bytes) = match source {
            Source::Client => (callbacks, self.budget.total_bytes.load(Ordering::SeqCst)),
            Source::Internal => (Usage::default(), 0),
        };
        calls.rows + others.rows <= self.budget.max_calls
            && calls.bytes + others.bytes <= MAX_FUNCTION_BYTES
            && total_bytes <= MAX_TOTAL_BYTES
    }
}

impl Drop for BudgetPermit {
    fn drop(&mut self) {
        self.set(self.stage, 0);
        self.budget.used.lock()[self.stage as usize].rows -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_function_and_all_together_are_bounded_and_get_their_room_back() {
        let total_bytes = Arc::default();
        let budgets: Vec<_> = (0..5).map(|_| Budget::new(2, &total_bytes)).collect();
        let mut permits: Vec<_> = budgets.iter().map(Budget::acquire).collect();
        assert!(!permits[0].resize_call(MAX_FUNCTION_BYTES + 1, Source::Client));
        let results: Vec<_> = permits
            .iter_mut()
            .map(|permit| permit.resize_call(MAX_FUNCTION_BYTES, Source::Client))
            .collect();
        assert_eq!(results, [true, true, true, true, false]);
        drop(permits);
        assert!(
            budgets[4].is_unused()
                && budgets[4].acquire().resize_call(MAX_FUNCTION_BYTES, Source::Client)
        );
    }

    #[test]
    fn responses_that_fill_the_budget_keep_out_clients_and_more_responses_but_not_each_other() {
        let budget = Budget::new(1, &Arc::default());
        let mut response = budget.acquire();
        response.set(Stage::Callback, MAX_FUNCTION_BYTES);
        assert!(
            !budget.has_capacity_for_responses()
                && !budget.acquire().resize_call(1, Source::Client)
        );
        assert!(budget.acquire().resize_call(1, Source::Internal));
        drop(response);
        assert!(budget.has_capacity_for_responses());
    }
}
