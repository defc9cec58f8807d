//! Authentication with servers: cloud credentials, SASL, and the use of Wakeline's own identity.

pub(crate) mod aws;
pub(crate) mod azure;
mod cache;
pub(crate) mod identity;
pub(crate) mod policy;
pub(crate) mod sasl;
