//! Keeps connections between reads, for protocols that take one query at a time.

use std::hash::Hash;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::context::ScalerContext;

/// For one server and one login. Further reads wait, within their timeouts.
const MAX_CONNECTIONS: usize = 8;

pub(crate) trait Server: Hash + Sync {
    type Connection: Send + 'static;

    fn connect(
        &self,
        context: &ScalerContext,
    ) -> impl Future<Output = Result<Self::Connection, String>> + Send;
}

struct Pool<C> {
    turns: Semaphore,
    idle: Mutex<Vec<C>>,
}

impl<C> Default for Pool<C> {
    fn default() -> Self {
        Self { turns: Semaphore::new(MAX_CONNECTIONS), idle: Mutex::default() }
    }
}

/// `ask` hands the connection back only if it succeeds, so one that failed or timed out is never used again.
pub(crate) async fn with<S: Server, T, F>(
    context: &ScalerContext,
    server: &S,
    read: impl Fn(S::Connection) -> F,
) -> Result<T, String>
where
    F: Future<Output = Result<(S::Connection, T), String>>,
{
    let pool = context.get_or_create::<Pool<S::Connection>>(server);
    let _turn = pool.turns.acquire().await;
    let keep = |(connection, answer)| {
        pool.idle.lock().push(connection);
        answer
    };
    let idle = pool.idle.lock().pop();
    // The server may have restarted since the last read, which is no outage.
    if let Some(connection) = idle
        && let Ok(done) = read(connection).await
    {
        return Ok(keep(done));
    }
    read(server.connect(context).await?).await.map(keep)
}
