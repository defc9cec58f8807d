//! The checks on a trigger that would use Wakeline's own identity.

use wakeline_model::is_below;
use wakeline_platform::Query;

use crate::auth::identity::IdentityPolicy;
use crate::settings::{self, SettingsParser};

/// Returns whether the trigger requests the identity that `provider` gives.
pub(crate) fn is_requested(parser: &mut SettingsParser<'_>, provider: &str) -> bool {
    match parser.literal("podIdentity", settings::text) {
        Some(requested) if requested == provider => return true,
        Some(requested) if requested != "none" => {
            parser.report_unsupported("podIdentity", format!("this trigger takes only {provider}"));
        }
        _ => {}
    }
    false
}

/// Reports an error unless the trigger may use the identity. Every trigger that would use it must
/// call this.
pub(crate) fn authorize(parser: &mut SettingsParser<'_>) {
    let Some((Query { workload, is_from_tenant, .. }, identity)) = parser.caller else { return };
    let namespaces = match &identity.policy {
        IdentityPolicy::Operator if !is_from_tenant => return,
        IdentityPolicy::Operator => &[][..],
        IdentityPolicy::Listed(namespaces) => namespaces,
    };
    if parser.peek("podIdentity").is_none_or(|provider| provider == "none") {
        parser.report_invalid(
            "podIdentity",
            "the trigger has no credentials, and Wakeline's own are lent only through this",
        );
    } else if !namespaces.contains(&workload.namespace) {
        let message = format!(
            "Wakeline lends its identity only to --identity-namespaces, and {} is not among them",
            workload.namespace
        );
        parser.report_invalid("podIdentity", message);
    }
}

/// Reports an error unless `host` may be sent the identity's token. It must be called with every
/// host that a trigger would send the token to. `domains` are those of the service that the token
/// is for, and `key` is the setting that names the host.
pub(crate) fn restrict_host(
    parser: &mut SettingsParser<'_>,
    key: &'static str,
    host: &str,
    domains: &[&str],
) {
    let Some((_, identity)) = parser.caller else { return };
    let host = host.trim_end_matches('.').to_ascii_lowercase();
    let is_within = |domain: &&str| host == *domain || is_below(&host, domain);
    if !domains.iter().any(is_within) && !identity.hosts.iter().any(|listed| listed.covers(&host)) {
        let message =
            "Wakeline sends its own identity only to the cloud's service, and to --identity-hosts";
        parser.report_invalid(key, message);
    }
}

/// Applies [`restrict_host`] to the host of `url`.
pub(crate) fn restrict_url(
    parser: &mut SettingsParser<'_>,
    key: &'static str,
    url: &str,
    domains: &[&str],
) {
    let url = url.parse::<http::Uri>().unwrap_or_default();
    restrict_host(parser, key, url.host().unwrap_or_default(), domains);
}
