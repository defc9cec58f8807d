//! The store on one machine.
//!
//! This API is internal to Wakeline and may change in any release.

mod database;
mod store;

pub use self::database::{Database, Fallible};
pub use self::store::SqliteStore;
