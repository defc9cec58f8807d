//! A pool of connections, for protocols that take one query at a time.

use std::hash::Hash;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::context::ScalerContext;

/// The most connections for one server and one login. Further reads wait, within their timeouts.
const MAX_CONNECTIONS: usize = 8;

pub(crate) trait Server: Hash + Sync {
    type Connection: Send + 'static;

    fn connect(
        &self,
        context: &ScalerContext,
    ) -> impl Future<Output = Result<Self::Connection, String>> + Send;
}

struct Pool<C> {
    permits: Semaphore,
    idle: Mutex<Vec<C>>,
}

impl<C> Default for Pool<C> {
    fn default() -> Self {
        Self { permits: Semaphore::new(MAX_CONNECTIONS), idle: Mutex::default() }
    }
}

/// Calls `read` with a pooled connection. `read` returns the connection only if it succeeds, so one
/// that failed or timed out is never reused.
pub(crate) async fn with<S: Server, T, F>(
    context: &ScalerContext,
    server: &S,
    read: impl Fn(S::Connection) -> F,
) -> Result<T, String>
where
    F: Future<Output = Result<(S::Connection, T), String>>,
{
    let pool = context.get_or_create::<Pool<S::Connection>>(server);
    let _permit = pool.permits.acquire().await;
    let release = |(connection, response)| {
        pool.idle.lock().push(connection);
        response
    };
    let idle = pool.idle.lock().pop();
    // The server may have restarted since the last read, which is no outage.
    if let Some(connection) = idle
        && let Ok(done) = read(connection).await
    {
        return Ok(release(done));
    }
    read(server.connect(context).await?).await.map(release)
}
