//! Reads and resolves a callback's URL, and has the guard check where it leads.

use std::time::Duration;

use http::{HeaderMap, Uri, header};
use if_addrs::IfAddr;
use ipnet::IpNet;
use tokio::net::lookup_host;
use tokio::time::timeout;

use super::guard::{Destination, Guard, Url};
use crate::call::CALLBACK_URL;
use crate::error::{ApiError, ApiResult};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(30);
const REFUSED: &str = "A callback may reach only this gateway's functions, public addresses outside its own networks, and the hosts that its operator lists.";

/// Returns the callback that a request asks for, as a bare path if it is for this gateway. A name
/// is not looked up yet, since the result would tell a stranger which ones exist here.
pub(crate) fn requested_url(guard: &Guard, headers: &HeaderMap) -> ApiResult<Option<Uri>> {
    let Some(text) = headers.get(CALLBACK_URL).filter(|value| !value.is_empty()) else {
        return Ok(None);
    };
    let bad_callback = |text| ApiError::bad_request(text).with_code("bad-callback");
    let not_a_url = || bad_callback("X-Callback-Url is not an HTTP or HTTPS URL.");
    let uri = Uri::try_from(text.as_bytes()).map_err(|_| not_a_url())?;
    let url = Url::of(&uri).ok_or_else(not_a_url)?;
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let destination = if guard.is_local_by_name(&url, host) {
        Destination::Local
    } else if let Some(address) = url.literal() {
        guard.check(&url, &[address], &own_networks().map_err(ApiError::internal)?)
    } else {
        return Ok(Some(uri));
    };
    match destination {
        Destination::Local => Ok(uri.path_and_query().cloned().map(Uri::from)),
        Destination::Remote(_) => Ok(Some(uri)),
        Destination::Refused => Err(bad_callback(REFUSED)),
    }
}

/// Looks the target's host up, and checks the addresses that it has now.
pub(crate) async fn resolve(guard: &Guard, target: &Uri) -> Result<Destination, String> {
    let Some(url) = Url::of(target) else { return Ok(Destination::Local) };
    let lookup = timeout(LOOKUP_TIMEOUT, lookup_host((&*url.host, url.port))).await;
    let lookup = lookup.unwrap_or_else(|elapsed| Err(elapsed.into()));
    let addresses: Vec<_> =
        lookup.map_err(|error| error.to_string())?.map(|address| address.ip()).collect();
    Ok(guard.check(&url, &addresses, &own_networks()?))
}

/// Lists this machine's networks. They are read each time, since a machine's addresses change.
fn own_networks() -> Result<Vec<IpNet>, String> {
    let interfaces = if_addrs::get_if_addrs()
        .map_err(|error| format!("cannot list this machine's addresses: {error}"))?;
    let networks = interfaces.iter().map(|interface| match &interface.addr {
        IfAddr::V4(address) => IpNet::new(address.ip.into(), address.prefixlen),
        IfAddr::V6(address) => IpNet::new(address.ip.into(), address.prefixlen),
    });
    Ok(networks.flatten().collect())
}
