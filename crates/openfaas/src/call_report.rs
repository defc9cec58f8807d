//! The message about async calls that a Wakeline sends to the one that replaces it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// What a Wakeline that has been replaced says of its calls.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallReport {
    /// The rows whose calls or callbacks it is making.
    pub(crate) out: BTreeSet<i64>,
    /// The rows that it has added since it stopped delivering, in order.
    pub(crate) added: Vec<i64>,
}
