//! Keys, by which a proxy that has applied its own rules names the workload that it has chosen.

use http::HeaderName;
use wakeline_model::WorkloadId;

use crate::rejection::Rejection;

/// The header in which a proxy sends a workload's proxy key.
pub const ROUTE_HEADER: HeaderName = HeaderName::from_static("wakeline-route");

pub(crate) struct Keys {
    secret: String,
    /// The digests of the rules that a proxy may have applied, by a workload's key.
    proxy_rules: papaya::HashMap<Box<str>, Vec<u64>>,
}

impl Keys {
    pub(super) fn new(secret: String) -> Self {
        Self { secret, proxy_rules: papaya::HashMap::new() }
    }

    pub(crate) fn secret(&self) -> &str {
        &self.secret
    }

    /// Returns a host name that a stranger cannot guess, and so cannot use to bypass a proxy's
    /// rules.
    pub(crate) fn key(&self, id: &WorkloadId) -> String {
        format!("{}.{}.{}", id.name, id.namespace, self.secret)
    }

    /// Returns the workload's key, prefixed with the digest of a proxy's rules.
    pub(crate) fn proxy_key(&self, id: &WorkloadId, rules: u64) -> String {
        format!("{rules:x}_{}", self.key(id))
    }

    pub(crate) fn set_proxy_rules(&self, id: &WorkloadId, rules: Vec<u64>) {
        self.proxy_rules.pin().insert(self.key(id).into(), rules);
    }

    pub(super) fn remove_proxy_rules(&self, id: &WorkloadId) {
        self.proxy_rules.pin().remove(&*self.key(id));
    }

    /// Returns the workload's key within a proxy key, or `None` if that is not this gateway's.
    pub(crate) fn check_proxy_key<'k>(&self, value: &'k str) -> Result<Option<&'k str>, Rejection> {
        if !value.ends_with(&self.secret) {
            return Ok(None);
        }
        let (rules, key) = value.split_once('_').ok_or(Rejection::StaleRoute)?;
        let rules = u64::from_str_radix(rules, 16).map_err(|_| Rejection::StaleRoute)?;
        // Until the platform has answered, no rules are known to be newer.
        let is_current =
            self.proxy_rules.pin().get(key).is_none_or(|current| current.contains(&rules));
        if is_current { Ok(Some(key)) } else { Err(Rejection::StaleRoute) }
    }
}
