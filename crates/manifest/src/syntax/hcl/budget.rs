//! The limit on the work that the expressions of one file may cause.

use std::cell::Cell;

use super::value::{EvalError, STEP};

/// The most that one file's expressions may expand to, in bytes of text plus [`STEP`] for each step
/// and value.
const BUDGET: usize = 64 << 20;

/// The amount of work that is left.
pub(crate) struct Budget(Cell<usize>);

impl Budget {
    pub(super) fn for_file(text: &str) -> Self {
        Self(Cell::new(BUDGET + text.len() * STEP))
    }

    pub(crate) fn is_exhausted(&self) -> bool {
        self.0.get() == 0
    }

    /// Pays for one step and `bytes` of output, and fails once nothing is left.
    pub(crate) fn spend(&self, bytes: usize) -> Result<(), EvalError> {
        self.0.set(self.0.get().saturating_sub(bytes.saturating_add(STEP)));
        if self.is_exhausted() { Err(EvalError::Unknown) } else { Ok(()) }
    }
}
