//! The bounds on what waits. A [`BudgetPermit`] is one call's share, from its first byte to its end.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::records::Stage;

pub(super) const BYTES_IN_ALL: u64 = 1 << 30;
/// So that one function cannot crowd out the others.
const BYTES_FOR_ONE: u64 = 256 << 20;

/// One function's.
pub(super) struct Budget {
    most_calls: u64,
    /// By stage.
    used: Mutex<[Share; 2]>,
    bytes_in_all: Arc<AtomicU64>,
}

#[derive(Clone, Copy, Default)]
struct Share {
    rows: u64,
    bytes: u64,
}

pub(super) struct BudgetPermit {
    budget: Arc<Budget>,
    stage: Stage,
    bytes: u64,
}

/// Who brings a call.
#[derive(Clone, Copy)]
pub(super) enum Sender {
    Client,
    /// It is on disk already, and other callbacks must not keep it out: they may be waiting for it to go.
    Callback,
}

impl Budget {
    pub(super) fn new(most_calls: u64, bytes_in_all: &Arc<AtomicU64>) -> Arc<Self> {
        Arc::new(Self {
            most_calls,
            used: Mutex::default(),
            bytes_in_all: Arc::clone(bytes_in_all),
        })
    }

    pub(super) fn is_unused(&self) -> bool {
        self.used.lock().iter().all(|share| share.rows == 0)
    }

    /// An answer cannot be refused once it is there, so the bound on answers has to hold calls back.
    pub(super) fn has_room_for_answers(&self) -> bool {
        self.used.lock()[Stage::Callback as usize].bytes < BYTES_FOR_ONE
    }

    pub(super) fn charge(self: &Arc<Self>) -> BudgetPermit {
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
        self.budget.bytes_in_all.fetch_add(bytes.wrapping_sub(self.bytes), Ordering::SeqCst);
        self.stage = stage;
        self.bytes = bytes;
    }

    /// Makes this a call of `bytes`, and says whether that is within the bounds.
    #[must_use]
    pub(super) fn fits(&mut self, bytes: u64, sender: Sender) -> bool {
        self.set(Stage::Call, bytes);
        let [calls, callbacks] = *self.budget.used.lock();
        let (others, in_all) = match sender {
            Sender::Client => (callbacks, self.budget.bytes_in_all.load(Ordering::SeqCst)),
            Sender::Callback => (Share::default(), 0),
        };
        calls.rows + others.rows <= self.budget.most_calls
            && calls.bytes + others.bytes <= BYTES_FOR_ONE
            && in_all <= BYTES_IN_ALL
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
        let in_all = Arc::default();
        let budgets: Vec<_> = (0..5).map(|_| Budget::new(2, &in_all)).collect();
        let mut charges: Vec<_> = budgets.iter().map(Budget::charge).collect();
        assert!(!charges[0].fits(BYTES_FOR_ONE + 1, Sender::Client));
        let fits: Vec<_> =
            charges.iter_mut().map(|charge| charge.fits(BYTES_FOR_ONE, Sender::Client)).collect();
        assert_eq!(fits, [true, true, true, true, false]);
        drop(charges);
        assert!(budgets[4].is_unused() && budgets[4].charge().fits(BYTES_FOR_ONE, Sender::Client));
    }

    #[test]
    fn answers_that_fill_the_budget_keep_out_clients_and_more_answers_but_not_each_other() {
        let budget = Budget::new(1, &Arc::default());
        let mut answer = budget.charge();
        answer.set(Stage::Callback, BYTES_FOR_ONE);
        assert!(!budget.has_room_for_answers() && !budget.charge().fits(1, Sender::Client));
        assert!(budget.charge().fits(1, Sender::Callback));
        drop(answer);
        assert!(budget.has_room_for_answers());
    }
}
