//! Whether KEDA itself runs in the cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::watches::{WatchHealth, WatchScope};
use crate::client::Key;
use crate::objects::names::Namespaces;

#[derive(Default)]
pub(crate) struct KedaInstallation {
    /// The Deployments of KEDA's operator. One that is scaled to 0 counts too, since requests still
    /// go to KEDA's interceptor. It is `None` until they can be listed.
    operators: Option<BTreeSet<Key>>,
    /// The namespace of KEDA's metrics adapter.
    pub(crate) adapter_namespace: Option<Arc<str>>,
}

impl KedaInstallation {
    /// Returns the state of a cluster that the user says has no KEDA.
    pub(crate) fn absent() -> Self {
        Self { operators: Some(BTreeSet::new()), adapter_namespace: None }
    }

    /// Records whether a Deployment of the operator exists, and returns whether that is a change.
    pub(crate) fn set_operator(&mut self, key: &Key, exists: bool) -> bool {
        let operators = self.operators.get_or_insert_default();
        if exists { operators.insert(key.clone()) } else { operators.remove(key) }
    }

    pub(crate) fn retain_operators(&mut self, listed: &BTreeSet<Key>) {
        self.operators.get_or_insert_default().retain(|key| listed.contains(key));
    }

    /// Returns whether KEDA runs, which is assumed where it cannot be known.
    ///
    /// Anyone may give a Deployment the operator's name, so one counts only in a namespace that the
    /// cluster's administrators have chosen.
    pub(crate) fn is_running(&self, namespaces: &Namespaces, watches: &WatchHealth) -> bool {
        let counts = |key: &Key| {
            *key.namespace == namespaces.cluster_objects
                || self.adapter_namespace.as_ref() == Some(&key.namespace)
                || watches.is_denied(&WatchScope::Adapter)
        };
        self.operators.as_ref().is_none_or(|operators| operators.iter().any(counts))
    }
}
