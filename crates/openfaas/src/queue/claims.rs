//! Claims, which keep a row from being delivered and handed to a peer at the same time.

use std::collections::HashSet;

use parking_lot::Mutex;

use super::record::Row;

#[derive(Default)]
pub(super) struct Claims(Mutex<HashSet<Row>>);

/// The right to act on a row, until this is dropped.
pub(super) struct Claim<'c> {
    claims: &'c Claims,
    row: Row,
}

impl Claims {
    pub(super) fn rows(&self) -> HashSet<Row> {
        self.0.lock().clone()
    }

    pub(super) fn try_claim(&self, row: Row) -> Option<Claim<'_>> {
        let is_free = self.0.lock().insert(row);
        if is_free { Some(Claim { claims: self, row }) } else { None }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.claims.0.lock().remove(&self.row);
    }
}
