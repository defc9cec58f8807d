//! A folder of a container whose contents outlast it.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use crate::Name;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    /// The name that identifies the data within the workload. Without one, the path does.
    pub name: Option<Name>,
    /// The mount point. It is absolute, and has no slash at its end.
    pub path: String,
    /// The size to request on a platform that needs one.
    pub bytes: Option<NonZeroU64>,
}

impl Volume {
    pub fn at(path: &str) -> Self {
        Self { name: None, path: path.trim_end_matches('/').to_owned(), bytes: None }
    }
}
