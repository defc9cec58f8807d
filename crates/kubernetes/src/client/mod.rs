//! Calls to the API server.

mod api;
mod error;
mod key;

pub(crate) use self::api::{Api, JSON, Lines, MANAGER, MAX_CALLS, Permit, Priority, parse};
pub(crate) use self::error::{Error, ignore_not_found};
pub(crate) use self::key::{Key, Kind, api_root, collection, is_name};
