//! What Nomad's jobs say to other readers: documents for `manifest`, and services for Traefik.

mod adoption;
mod documents;
pub(crate) mod traefik;

pub use self::adoption::Adoption;
pub(crate) use self::documents::DocumentPublisher;
