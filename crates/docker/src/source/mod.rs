//! The containers' labels as a source of definitions, for Wakeline and for Traefik.

mod compose;
mod documents;
mod publisher;
pub(crate) mod traefik;

pub(crate) use self::publisher::Publisher;
