//! The bounds on what waits. A [`Charge`] is one call's share, from its first byte to its end.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

const BYTES_IN_ALL: u64 = 1 << 30;
/// So that one function cannot crowd out the others.
const BYTES_FOR_ONE: u64 = 256 << 20;

pub(super) struct Budget {
    most_calls: u64,
    calls: AtomicU64,
    bytes: AtomicU64,
    bytes_in_all: Arc<AtomicU64>,
}

pub(super) struct Charge {
    budget: Arc<Budget>,
    bytes: u64,
}

impl Budget {
    pub(super) fn new(most_calls: u64, bytes_in_all: &Arc<AtomicU64>) -> Arc<Self> {
        Arc::new(Self {
            most_calls,
            calls: 0.into(),
            bytes: 0.into(),
            bytes_in_all: Arc::clone(bytes_in_all),
        })
    }

    pub(super) fn is_unused(&self) -> bool {
        self.calls.load(Ordering::SeqCst) == 0
    }

    pub(super) fn is_full(&self) -> bool {
        self.calls.load(Ordering::SeqCst) >= self.most_calls
    }

    pub(super) fn charge(self: &Arc<Self>) -> Charge {
        self.calls.fetch_add(1, Ordering::SeqCst);
        Charge { budget: Arc::clone(self), bytes: 0 }
    }
}

impl Charge {
    /// Says whether that is within the bounds. What has been accepted stays even if it is not.
    pub(super) fn resize(&mut self, bytes: u64) -> bool {
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
        let changed =
            |total: &AtomicU64| total.fetch_add(change, Ordering::SeqCst).wrapping_add(change);
        let (own, in_all) = (changed(&self.budget.bytes), changed(&self.budget.bytes_in_all));
        own <= BYTES_FOR_ONE && in_all <= BYTES_IN_ALL
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.resize(0);
        self.budget.calls.fetch_sub(1, Ordering::SeqCst);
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
        assert!(!charges[0].resize(BYTES_FOR_ONE + 1));
        let fits: Vec<_> = charges.iter_mut().map(|charge| charge.resize(BYTES_FOR_ONE)).collect();
        assert_eq!(fits, [true, true, true, true, false]);
        drop(charges);
        assert!(budgets[4].is_unused() && budgets[4].charge().resize(BYTES_FOR_ONE));
    }
}
