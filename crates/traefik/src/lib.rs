//! A document for Traefik's HTTP provider. Traefik drops the routers and middlewares of a container or an
//! allocation that is stopped, so this has a copy of each, with Wakeline as the service.
//!
//! A copy must never let in a request that the original would not. In doubt, there is none.
//!
//! This API is internal to Wakeline and may change in any release.

mod digest;
mod document;
mod grammar;
mod labels;
mod priority;
mod service;
#[cfg(test)]
mod tests;

pub use self::digest::rules;
pub use self::document::{Client, ProviderDocument, provider_document};
pub use self::service::{Service, ServiceSource};
