//! Keeps the controller's workloads the same as their definitions, in files or on a platform.
//!
//! This API is internal to Wakeline and may change in any release.

mod files;
pub mod input;
mod platform;
mod removals;

pub use self::files::FileWatcher;
pub use self::platform::PlatformWatcher;
