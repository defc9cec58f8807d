//! Keys, by which a proxy that has applied its own rules names the workload that it has chosen.

use std::sync::Arc;

use http::HeaderName;
use wakeline_model::{HostPattern, Match, WorkloadId};

use crate::{Gateway, Rejection, Service};

/// Its value is a [`Gateway::proxy_key`].
pub const ROUTE_HEADER: HeaderName = HeaderName::from_static("wakeline-route");

impl Gateway {
    /// A name that a stranger cannot guess, and so cannot use to get past a proxy's rules.
    pub(crate) fn key(&self, id: &WorkloadId) -> String {
        format!("{}.{}.{}", id.name, id.namespace, self.settings.secret)
    }

    /// For a proxy that applies the rules with this digest.
    pub fn proxy_key(&self, id: &WorkloadId, rules: u64) -> String {
        format!("{rules:x}_{}", self.key(id))
    }

    /// From now on, refuses the workload's keys that were made for any other rules. A proxy that has
    /// kept an old document would otherwise go on letting in what a new login keeps out.
    pub fn set_proxy_rules(&self, id: &WorkloadId, rules: Vec<u64>) {
        self.proxy_rules.pin().insert(self.key(id).into(), rules);
    }

    /// The workload's own key within a proxy's. It is `None` for one that is not this gateway's.
    pub(crate) fn check_proxy_key<'k>(&self, value: &'k str) -> Result<Option<&'k str>, Rejection> {
        if !value.ends_with(&self.settings.secret) {
            return Ok(None);
        }
        let (rules, key) = value.split_once('_').ok_or(Rejection::StaleRoute)?;
        let rules = u64::from_str_radix(rules, 16).map_err(|_| Rejection::StaleRoute)?;
        // Until the platform has answered, no rules are known to be newer.
        let is_current = self.proxy_rules.pin().get(key).is_none_or(|all| all.contains(&rules));
        if is_current { Ok(Some(key)) } else { Err(Rejection::StaleRoute) }
    }

    pub fn route_by_key(&self, id: &WorkloadId, service: &Arc<Service>) {
        self.whole_host(id).keys().for_each(|claim| self.router.insert(claim, false, service));
    }

    pub fn withdraw_key(&self, id: &WorkloadId, service: &Arc<Service>) {
        self.whole_host(id).keys().for_each(|claim| self.router.remove(claim, service));
        self.proxy_rules.pin().remove(&*self.key(id));
    }

    fn whole_host(&self, id: &WorkloadId) -> Match {
        Match::host(HostPattern::Exact(self.key(id)))
    }
}
