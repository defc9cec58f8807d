//! Keeps the cache up to date. The `Watcher` finds out which jobs have changed, and the `Refresher`
//! reads each of them again.

mod child;
mod detail;
mod launch;
mod listing;
mod locks;
mod refresh;
mod watcher;

pub(crate) use self::refresh::Refresher;
pub(crate) use self::watcher::Watcher;
