//! `/system/`, the part of the API that manages functions, secrets and namespaces.
//!
//! Whatever succeeds answers 200 or 202, since faas-cli takes any other status for a failure.

mod extract;
mod functions;
mod logs;
mod namespaces;
mod router;
mod scaling;
mod secrets;
mod state;

pub(crate) use self::router::router;
