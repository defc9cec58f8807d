//! The identity of a definition that is kept on a platform.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The object on a platform that defines one or more workloads, and so owns their names.
///
/// Of two documents with equal priority, the one that sorts first wins a clash. So the order of the
/// variants and of their fields must not change.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum DocumentId {
    ComposeProject(Arc<str>),
    Container(Arc<str>),
    NomadJob {
        /// The job's id, with quotes and control characters escaped.
        id: Arc<str>,
        namespace: Arc<str>,
    },
    KubernetesObject {
        kind: Arc<str>,
        namespace: Arc<str>,
        name: Arc<str>,
    },
}

// These make up the stored form, which never changes, however the messages are worded.
const COMPOSE_PROJECT: &str = "the labels of Compose project ";
const CONTAINER: &str = "the labels of container ";
const NOMAD_JOB: &str = "the settings of the Nomad job ";
const NOMAD_NAMESPACE: &str = " in namespace ";
const KUBERNETES_OBJECT: &str = "the settings of ";

const DEFAULT_NAMESPACE: &str = "default";

impl From<DocumentId> for String {
    fn from(document: DocumentId) -> Self {
        match document {
            DocumentId::ComposeProject(name) => format!("{COMPOSE_PROJECT}{name}"),
            DocumentId::Container(name) => format!("{CONTAINER}{name}"),
            DocumentId::NomadJob { namespace, id } if *namespace == *DEFAULT_NAMESPACE => {
                format!("{NOMAD_JOB}{id}")
            }
            DocumentId::NomadJob { namespace, id } => {
                format!("{NOMAD_JOB}{id}{NOMAD_NAMESPACE}{namespace}")
            }
            DocumentId::KubernetesObject { kind, namespace, name } => {
                format!("{KUBERNETES_OBJECT}{kind} {namespace}/{name}")
            }
        }
    }
}

impl TryFrom<String> for DocumentId {
    type Error = &'static str;

    fn try_from(stored: String) -> Result<Self, Self::Error> {
        if let Some(name) = stored.strip_prefix(COMPOSE_PROJECT) {
            return Ok(Self::ComposeProject(name.into()));
        }
        if let Some(name) = stored.strip_prefix(CONTAINER) {
            return Ok(Self::Container(name.into()));
        }
        if let Some(job) = stored.strip_prefix(NOMAD_JOB) {
            let (id, namespace) =
                job.split_once(NOMAD_NAMESPACE).unwrap_or((job, DEFAULT_NAMESPACE));
            return Ok(Self::NomadJob { namespace: namespace.into(), id: id.into() });
        }
        let kubernetes_object = || {
            let (kind, path) = stored.strip_prefix(KUBERNETES_OBJECT)?.split_once(' ')?;
            let (namespace, name) = path.split_once('/')?;
            Some(Self::KubernetesObject {
                kind: kind.into(),
                namespace: namespace.into(),
                name: name.into(),
            })
        };
        kubernetes_object().ok_or("it names no kind of document that this release knows")
    }
}

impl fmt::Display for DocumentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ComposeProject(name) => write!(f, "the labels of Compose project {name}"),
            Self::Container(name) => write!(f, "the labels of container {name}"),
            Self::NomadJob { namespace, id } if **namespace == *DEFAULT_NAMESPACE => {
                write!(f, "the settings of the Nomad job {id}")
            }
            Self::NomadJob { namespace, id } => {
                write!(f, "the settings of the Nomad job {id} in namespace {namespace}")
            }
            Self::KubernetesObject { kind, namespace, name } => {
                write!(f, "the settings of {kind} {namespace}/{name}")
            }
        }
    }
}
