//! Tasks that run for as long as Wakeline does.

use std::sync::OnceLock;

use tokio::task::AbortHandle;

static FAILED: OnceLock<&'static str> = OnceLock::new();

/// Spawns a task that Wakeline cannot do without. Its state is unknown after a panic, so it is not
/// started again: the health check fails instead, and the platform replaces the process.
pub fn spawn_essential(
    name: &'static str,
    task: impl Future<Output = ()> + Send + 'static,
) -> AbortHandle {
    let task = tokio::spawn(task);
    let handle = task.abort_handle();
    tokio::spawn(async move {
        if task.await.is_err_and(|error| error.is_panic()) {
            tracing::error!("the task that {name} has panicked; restart Wakeline");
            FAILED.get_or_init(|| name);
        }
    });
    handle
}

/// Returns the name of the first essential task that has panicked.
pub fn failed() -> Option<&'static str> {
    FAILED.get().copied()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn a_panic_is_reported_and_an_ordinary_end_is_not() {
        spawn_essential("ends", async {});
        spawn_essential("panics", async { panic!("as the test asks") });
        let reported = async {
            while failed().is_none() {
                tokio::task::yield_now().await;
            }
        };
        tokio::time::timeout(Duration::from_mins(1), reported).await.unwrap();
        assert_eq!(failed(), Some("panics"));
    }
}
