//! The helpers that the SQL triggers share.

use std::time::Duration;

use crate::settings::Parsed;

const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns the number in the only column of the first row.
pub(crate) fn row_to_number(row: Option<Vec<Option<String>>>) -> Parsed<f64> {
    match &row.ok_or("the query gives no row")?[..] {
        [Some(text)] => {
            text.trim().parse().map_err(|_| "the query gives something other than a number")
        }
        [None] => Err("the query gives NULL; wrap it in COALESCE"),
        _ => Err("the query must give one column"),
    }
}

/// Awaits `query`, and starts `cancel` if it is dropped first. A server does not notice that its
/// client has gone, so slow queries would pile up there, one for each read.
pub(crate) async fn cancelling<T>(
    query: impl Future<Output = T>,
    cancel: impl Future<Output = Option<()>> + Send + 'static,
) -> T {
    struct Guard<F: Future<Output = Option<()>> + Send + 'static>(Option<F>);

    impl<F: Future<Output = Option<()>> + Send + 'static> Drop for Guard<F> {
        fn drop(&mut self) {
            if let (Some(cancel), Ok(runtime)) =
                (self.0.take(), tokio::runtime::Handle::try_current())
            {
                runtime.spawn(tokio::time::timeout(CANCEL_TIMEOUT, cancel));
            }
        }
    }

    let mut guard = Guard(Some(cancel));
    let result = query.await;
    guard.0 = None;
    result
}
