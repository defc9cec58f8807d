//! The tasks that keep the cache up to date.

mod discovery;
mod fetcher;
mod timer;
mod watcher;

pub(crate) use self::fetcher::Fetcher;
pub(crate) use self::timer::run_timer_loop;
pub(crate) use self::watcher::{START_TIMEOUT, start_watchers};
