//! The cache of temporary credentials.

use std::hash::Hash;
use std::time::Duration;

use tokio::sync::Mutex;
use wakeline_model::Time;
use wakeline_platform::clock;

use crate::context::ScalerContext;

/// Returns the credential for `key`. What `fetch` returns is kept for half of its lifetime.
pub(crate) async fn cached<T: Clone + Send + 'static>(
    context: &ScalerContext,
    key: &(impl Hash + Sync),
    fetch: impl Future<Output = Result<(T, Duration), String>>,
) -> Result<T, String> {
    let entry = context.get_or_create::<Mutex<Option<(T, Time)>>>(key);
    let mut entry = entry.lock().await;
    if let Some((credential, _)) =
        entry.as_ref().filter(|(_, refresh_at)| clock::wall() < *refresh_at)
    {
        return Ok(credential.clone());
    }
    let (credential, lifetime) = fetch.await?;
    *entry = Some((credential.clone(), clock::wall() + lifetime / 2));
    Ok(credential)
}
