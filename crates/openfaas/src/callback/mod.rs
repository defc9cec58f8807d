//! Callbacks, which tell a caller how its async call ended.

mod guard;
mod request;
mod resolve;

pub use self::guard::ListedHost;
pub(crate) use self::guard::{DEFAULT_NAMES, Destination, Guard};
pub(crate) use self::request::{Report, retry_policy, send};
pub(crate) use self::resolve::{requested_url, resolve};
