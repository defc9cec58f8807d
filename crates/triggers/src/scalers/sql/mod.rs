//! The triggers that run an SQL query.

mod libpq;
pub(super) mod mysql;
pub(super) mod postgresql;
mod query;
