//! A workload together with its owner.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{DocumentId, Workload};

/// A workload, and who may change it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub origin: Origin,
    pub workload: Arc<Workload>,
    /// The text that was submitted, if an API has to give it back.
    pub text: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// A file that `up` watches, by absolute path.
    File(Arc<std::path::Path>),
    Api,
    Platform(Arc<DocumentId>),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "the watched file {}", path.display()),
            Self::Api => f.write_str("`wakeline apply` or an API call"),
            Self::Platform(document) => document.fmt(f),
        }
    }
}
