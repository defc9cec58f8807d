//! A folder of a container whose contents outlast it.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use crate::Name;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    /// Identifies the data within the workload. Without a name, the path does.
    pub name: Option<Name>,
    /// Where it is mounted. It is absolute, and has no slash at its end.
    pub path: String,
    /// What to ask for on a platform that wants a size.
    pub bytes: Option<NonZeroU64>,
}

impl Volume {
    pub fn at(path: &str) -> Self {
        Self { name: None, path: path.trim_end_matches('/').to_owned(), bytes: None }
    }
}
