//! Wakeline's own cloud identity, and who may use it.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::time::Duration;

use tokio::sync::Mutex;
use wakeline_model::{HostPattern, Name, Time};
use wakeline_platform::{Query, clock};

use crate::context::ScalerContext;
use crate::settings::{self, SettingsParser};

#[derive(Default)]
pub struct Identity {
    pub grant: IdentityPolicy,
    /// Hosts that may be sent its tokens, besides those of the cloud's own services.
    pub hosts: Vec<HostPattern>,
    /// Wakeline's own. Only they say where its tokens are, and who exchanges them.
    pub variables: BTreeMap<String, String>,
}

#[derive(Default)]
pub enum IdentityPolicy {
    /// To what is in files or was applied, whose author can run programs as Wakeline anyway. Not to
    /// labels and tags.
    #[default]
    Operator,
    /// Only to triggers that ask by `podIdentity`, in these namespaces.
    Listed(Vec<Name>),
}

impl IdentityPolicy {
    pub fn new(listed: Vec<Name>, has_tenants: bool) -> Self {
        if has_tenants || !listed.is_empty() { Self::Listed(listed) } else { Self::Operator }
    }
}

impl Identity {
    pub fn from_environment(grant: IdentityPolicy, hosts: Vec<HostPattern>) -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        let mut variables: BTreeMap<_, _> = std::env::vars_os().filter_map(text).collect();
        variables.retain(|name, _| name.starts_with("AWS_") || name.starts_with("AZURE_"));
        Self { grant, hosts, variables }
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(crate) fn require(&self, name: &str) -> Result<&str, String> {
        self.variable(name).ok_or_else(|| format!("Wakeline's own environment has no {name}"))
    }

    /// From the file that `variable` names. The platform renews it there.
    pub(crate) async fn token(&self, variable: &str) -> Result<String, String> {
        let token = tokio::fs::read_to_string(self.require(variable)?).await;
        Ok(token.map_err(|error| format!("cannot read {variable}: {error}"))?.trim().to_owned())
    }
}

/// Whether the trigger asks for the identity that `provider` gives.
pub(crate) fn is_asked_for(reader: &mut SettingsParser<'_>, provider: &str) -> bool {
    match reader.literal("podIdentity", settings::text) {
        Some(written) if written == provider => return true,
        Some(written) if written != "none" => {
            reader.lack("podIdentity", format!("this trigger takes only {provider}"));
        }
        _ => {}
    }
    false
}

/// To be called for every trigger that would use the identity.
pub(crate) fn claim(reader: &mut SettingsParser<'_>) {
    let Some((Query { workload, is_from_tenant, .. }, identity)) = reader.asker else { return };
    let namespaces = match &identity.grant {
        IdentityPolicy::Operator if !is_from_tenant => return,
        IdentityPolicy::Operator => &[][..],
        IdentityPolicy::Listed(namespaces) => namespaces,
    };
    if reader.peek("podIdentity").is_none_or(|provider| provider == "none") {
        reader.object(
            "podIdentity",
            "the trigger has no credentials, and Wakeline's own are lent only through this",
        );
    } else if !namespaces.contains(&workload.namespace) {
        let message = format!(
            "Wakeline lends its identity only to --identity-namespaces, and {} is not among them",
            workload.namespace
        );
        reader.object("podIdentity", message);
    }
}

/// To be called with each host that a trigger would send the identity's token to. `domains` are
/// those of the service that the token is for, and `key` is the setting that names the host.
pub(crate) fn confine(
    reader: &mut SettingsParser<'_>,
    key: &'static str,
    host: &str,
    domains: &[&str],
) {
    let Some((_, identity)) = reader.asker else { return };
    let host = host.trim_end_matches('.').to_ascii_lowercase();
    let is_within = |domain: &&str| host == *domain || host.ends_with(&format!(".{domain}"));
    if !domains.iter().any(is_within) && !identity.hosts.iter().any(|listed| listed.covers(&host)) {
        let message =
            "Wakeline sends its own identity only to the cloud's service, and to --identity-hosts";
        reader.object(key, message);
    }
}

/// The same for a URL.
pub(crate) fn confine_url(
    reader: &mut SettingsParser<'_>,
    key: &'static str,
    url: &str,
    domains: &[&str],
) {
    let url = url.parse::<http::Uri>().unwrap_or_default();
    confine(reader, key, url.host().unwrap_or_default(), domains);
}

/// What `fetch` gave, for half of the time that it said it would last.
pub(crate) async fn cached<T: Clone + Send + 'static>(
    context: &ScalerContext,
    key: &(impl Hash + Sync),
    fetch: impl Future<Output = Result<(T, Duration), String>>,
) -> Result<T, String> {
    let stored = context.get_or_create::<Mutex<Option<(T, Time)>>>(key);
    let mut stored = stored.lock().await;
    if let Some((credential, _)) = stored.as_ref().filter(|(_, until)| clock::wall() < *until) {
        return Ok(credential.clone());
    }
    let (credential, lasts) = fetch.await?;
    *stored = Some((credential.clone(), clock::wall() + lasts / 2));
    Ok(credential)
}
